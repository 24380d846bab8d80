"""Derivatives, made of the rounded ops themselves. Those of 16-bit ops are worked out in float32."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from xla_ops.numbers.formats import FLOAT32
from xla_ops.rounded import _primitives as primitives
from xla_ops.rounded._elementwise import pattern_of
from xla_ops.rounded._floats import INF, TINY, size_of
from xla_ops.rounded._primitives import ELEMENTWISE, apply, contract, convert, sharded_as

add, mul, div, exp, logistic = (
    functools.partial(apply, name) for name in ("add", "mul", "div", "exp", "logistic")
)


def _whole(tangent: Any, *_: Any) -> Any:
    return tangent


def _negated(x: Any) -> Any:
    return mul(x, -1.0)


def _size(x: Any) -> Any:
    return size_of(pattern_of(jax.lax.stop_gradient(x)))


def _slope_by_base(x: Any, y: Any) -> Any:
    """x^0 is flat, even where 1 / x is not finite."""
    flat = (_size(y) == 0) & ((_size(x) < TINY) | (_size(x) > INF))
    return mul(y, apply("pow", jnp.where(flat, 1, x), add(y, -1.0)))


def _slope_by_exponent(power: Any, x: Any) -> Any:
    flat = _size(x) == 0
    return mul(jnp.where(flat, 0, power), apply("log", jnp.where(flat, 1, x)))


@jax.custom_jvp
def _slope_of_logistic(x: Any) -> Any:
    """Unlike y (1 - y), it does not cancel."""
    return mul(logistic(x), logistic(_negated(x)))


@_slope_of_logistic.defjvp
def _bend_of_logistic(operands: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """The product rule would cancel near 0."""
    slope = _slope_of_logistic(*operands)
    return slope, mul(*tangents, mul(slope, apply("tanh", mul(*operands, -0.5))))


# For each operand, its share of the tangent: from its own tangent, the result and the operands.
_SHARES: dict[str, Sequence[Callable[..., Any]]] = {
    "add": [_whole, _whole],
    "sub": [_whole, lambda t, *_: _negated(t)],
    "mul": [lambda t, r, x, y: mul(t, y), lambda t, r, x, y: mul(t, x)],
    "div": [lambda t, r, x, y: div(t, y), lambda t, r, x, y: mul(t, _negated(div(r, y)))],
    "fma": [lambda t, r, x, y, z: mul(t, y), lambda t, r, x, y, z: mul(t, x), _whole],
    "sqrt": [lambda t, r, x: div(t, mul(r, 2.0))],
    "rsqrt": [lambda t, r, x: mul(t, div(mul(r, -0.5), x))],
    "exp": [lambda t, r, x: mul(t, r)],
    "exp2": [lambda t, r, x: mul(t, mul(r, math.log(2)))],
    "expm1": [lambda t, r, x: mul(t, exp(x))],
    "log": [lambda t, r, x: div(t, x)],
    "log2": [lambda t, r, x: div(mul(t, 1 / math.log(2)), x)],
    "log1p": [lambda t, r, x: div(t, add(x, 1.0))],
    "logistic": [lambda t, r, x: mul(t, _slope_of_logistic(x))],
    "tanh": [lambda t, r, x: mul(t, mul(_slope_of_logistic(mul(x, 2.0)), 4.0))],
    "erf": [lambda t, r, x: mul(t, mul(exp(mul(x, _negated(x))), 2 / math.sqrt(math.pi)))],
    "sin": [lambda t, r, x: mul(t, apply("cos", x))],
    "cos": [lambda t, r, x: mul(t, _negated(apply("sin", x)))],
    "pow": [
        lambda t, r, x, y: mul(t, _slope_by_base(x, y)),
        lambda t, r, x, y: mul(t, _slope_by_exponent(r, x)),
    ],
}


def _jvp(name: str, operands: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    result, wide = apply(name, *operands), [convert(x, FLOAT32) for x in operands]
    wide_result = result if result.dtype == FLOAT32 else apply(name, *wide)
    shares = [
        share(convert(tangent, FLOAT32), wide_result, *wide)
        for share, tangent in zip(_SHARES[name], tangents, strict=True)
        if not isinstance(tangent, ad.Zero)
    ]
    total = convert(functools.reduce(add, shares), result.dtype)
    return result, sharded_as(total, jax.typeof(result))


def _transposed(name: str, cotangent: Any, *operands: Any) -> list[Any]:
    """An op that is linear in an operand is its own transpose there."""
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    return [
        sharded_as(share(cotangent, None, *operands), x.aval) if ad.is_undefined_primal(x) else None
        for share, x in zip(_SHARES[name], operands, strict=True)
    ]


for _name in _SHARES:
    ad.primitive_jvps[ELEMENTWISE[_name]] = functools.partial(_jvp, _name)
for _name in ("add", "sub", "mul", "div", "fma"):
    ad.primitive_transposes[ELEMENTWISE[_name]] = functools.partial(_transposed, _name)


def _of_sum(cotangent: Any, x: Any, *, axes: tuple[int, ...]) -> list[Any]:
    kept = [axis for axis in range(x.aval.ndim) if axis not in axes]
    return [sharded_as(primitives.spread(cotangent, x.aval.shape, kept), x.aval)]


def _of_mean(cotangent: Any, x: Any, *, axes: tuple[int, ...]) -> list[Any]:
    count = float(math.prod(x.aval.shape[axis] for axis in axes))
    return _of_sum(convert(div(convert(cotangent, FLOAT32), count), x.aval.dtype), x, axes=axes)


def _of_spread(cotangent: Any, x: Any, *, shape: Any, broadcast_dimensions: Any) -> list[Any]:
    axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return [sharded_as(primitives.sum_p.bind(cotangent, axes=axes), x.aval)]


def _of_twice(cotangents: Sequence[Any], x: Any) -> list[Any]:
    given = [each for each in cotangents if not isinstance(each, ad.Zero)]
    return [functools.reduce(add, given) if given else None]


def _of_left(cotangent: Any, a: Any, b: Any, *, dimension_numbers: Any) -> Any:
    left, right, result = primitives.labels_of(a.aval.ndim, b.ndim, dimension_numbers)
    return sharded_as(contract(cotangent, result, b, right, left), a.aval)


def _of_right(cotangent: Any, a: Any, b: Any, *, dimension_numbers: Any) -> Any:
    left, right, result = primitives.labels_of(a.ndim, b.aval.ndim, dimension_numbers)
    return sharded_as(contract(a, left, cotangent, result, right), b.aval)


def _dot_jvp(operands: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    (a, b), product = operands, functools.partial(primitives.dot_p.bind, **params)
    pairs = [(tangents[0], b), (a, tangents[1])]
    shares = [product(*pair) for pair in pairs if not any(isinstance(x, ad.Zero) for x in pair)]
    return product(a, b), functools.reduce(add, shares)


ad.deflinear2(ELEMENTWISE["convert"], lambda cotangent, x, **_: [convert(cotangent, x.aval.dtype)])
ad.deflinear2(primitives.sum_p, _of_sum)
ad.deflinear2(primitives.mean_p, _of_mean)
ad.deflinear2(primitives.spread_p, _of_spread)
ad.deflinear2(primitives.twice_p, _of_twice)
# It only shifts a softmax or a logsumexp, which do not depend on it.
ad.defjvp(primitives.max_p, None)
ad.defbilinear(primitives.dot_p, _of_left, _of_right)
ad.primitive_jvps[primitives.dot_p] = _dot_jvp
