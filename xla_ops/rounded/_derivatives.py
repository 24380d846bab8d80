"""Registers the JVP and transpose rules of the rounded primitives.

The rules are made of rounded ops themselves, so a gradient is as reproducible as a value. The
derivative of a 16-bit elementwise op is computed in float32.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from xla_ops.numbers.formats import FLOAT32
from xla_ops.rounded import _primitives as primitives
from xla_ops.rounded._elementwise import pattern_of
from xla_ops.rounded._floats import INF, TINY, magnitude_of
from xla_ops.rounded._primitives import ELEMENTWISE, apply, contract, convert, sharded_as

add, mul, div, exp, logistic = (
    functools.partial(apply, name) for name in ("add", "mul", "div", "exp", "logistic")
)


def _unchanged(tangent: jax.Array, *_: object) -> jax.Array:
    return tangent


def _negated(x: jax.Array) -> jax.Array:
    return mul(x, -1.0)


def _magnitude(x: jax.Array) -> jax.Array:
    return magnitude_of(pattern_of(lax.stop_gradient(x)))


def _is_zero(x: jax.Array) -> jax.Array:
    """LLVM may turn a test of the bits into a float comparison, for which a subnormal is zero too.
    So subnormals are first scaled into the normal range."""
    return _magnitude(mul(lax.stop_gradient(x), 2.0**24)) < TINY


def _slope_by_base(x: jax.Array, y: jax.Array) -> jax.Array:
    """Returns the derivative of x^y in x. That of x^0 is zero, even where 1 / x is not finite."""
    flat = _is_zero(y) & ((_magnitude(x) < TINY) | (_magnitude(x) > INF))
    return mul(y, apply("pow", jnp.where(flat, 1, x), add(y, -1.0)))


def _slope_by_exponent(power: jax.Array, x: jax.Array) -> jax.Array:
    flat = _is_zero(x)
    return mul(jnp.where(flat, 0, power), apply("log", jnp.where(flat, 1, x)))


@jax.custom_jvp
def _slope_of_logistic(x: jax.Array) -> jax.Array:
    """Returns the derivative of logistic, in a form that does not cancel as y (1 - y) does."""
    return mul(logistic(x), logistic(_negated(x)))


@_slope_of_logistic.defjvp
def _slope_of_logistic_jvp(
    operands: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Gives the second derivative directly, since the product rule would cancel near 0."""
    slope = _slope_of_logistic(*operands)
    return slope, mul(*tangents, mul(slope, apply("tanh", mul(*operands, -0.5))))


# For each operand of an op, its term of the output tangent. The rule takes that operand's tangent t,
# the op's result r, and all the operands.
_TANGENT_RULES: dict[str, Sequence[Callable[..., jax.Array]]] = {
    "add": [_unchanged, _unchanged],
    "sub": [_unchanged, lambda t, *_: _negated(t)],
    "mul": [lambda t, r, x, y: mul(t, y), lambda t, r, x, y: mul(t, x)],
    "div": [lambda t, r, x, y: div(t, y), lambda t, r, x, y: mul(t, _negated(div(r, y)))],
    "fma": [lambda t, r, x, y, z: mul(t, y), lambda t, r, x, y, z: mul(t, x), _unchanged],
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


def _jvp(
    name: str, operands: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    result, wide = apply(name, *operands), [convert(x, FLOAT32) for x in operands]
    wide_result = result if result.dtype == FLOAT32 else apply(name, *wide)
    terms = [
        rule(convert(tangent, FLOAT32), wide_result, *wide)
        for rule, tangent in zip(_TANGENT_RULES[name], tangents, strict=True)
        if not isinstance(tangent, ad.Zero)
    ]
    total = convert(functools.reduce(add, terms), result.dtype)
    return result, sharded_as(total, jax.typeof(result))


def _transposed(name: str, cotangent: Any, *operands: Any) -> list[Any]:
    """An op that is linear in an operand is its own transpose there."""
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    return [
        sharded_as(rule(cotangent, None, *operands), x.aval) if ad.is_undefined_primal(x) else None
        for rule, x in zip(_TANGENT_RULES[name], operands, strict=True)
    ]


for _name in _TANGENT_RULES:
    ad.primitive_jvps[ELEMENTWISE[_name]] = functools.partial(_jvp, _name)
for _name in ("add", "sub", "mul", "div", "fma"):
    ad.primitive_transposes[ELEMENTWISE[_name]] = functools.partial(_transposed, _name)


def _transpose_sum(
    cotangent: jax.Array, x: ad.UndefinedPrimal, *, axes: tuple[int, ...]
) -> list[jax.Array]:
    kept = [axis for axis in range(x.aval.ndim) if axis not in axes]
    return [sharded_as(primitives.spread(cotangent, x.aval.shape, kept), x.aval)]


def _transpose_mean(
    cotangent: jax.Array, x: ad.UndefinedPrimal, *, axes: tuple[int, ...]
) -> list[jax.Array]:
    count = float(math.prod(x.aval.shape[axis] for axis in axes))
    share = div(convert(cotangent, FLOAT32), count)
    return _transpose_sum(convert(share, x.aval.dtype), x, axes=axes)


def _transpose_broadcast(
    cotangent: jax.Array,
    x: ad.UndefinedPrimal,
    *,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
) -> list[jax.Array]:
    axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return [sharded_as(primitives.sum_p.bind(cotangent, axes=axes), x.aval)]


def _transpose_twice(cotangents: Sequence[jax.Array], x: jax.Array) -> list[jax.Array | None]:
    nonzero = [cotangent for cotangent in cotangents if not isinstance(cotangent, ad.Zero)]
    return [functools.reduce(add, nonzero) if nonzero else None]


def _transpose_dot_left(
    cotangent: jax.Array,
    a: ad.UndefinedPrimal,
    b: jax.Array,
    *,
    dimension_numbers: lax.DotDimensionNumbers,
) -> jax.Array:
    left, right, result = primitives.labels_of(a.aval.ndim, b.ndim, dimension_numbers)
    return sharded_as(contract(cotangent, result, b, right, left), a.aval)


def _transpose_dot_right(
    cotangent: jax.Array,
    a: jax.Array,
    b: ad.UndefinedPrimal,
    *,
    dimension_numbers: lax.DotDimensionNumbers,
) -> jax.Array:
    left, right, result = primitives.labels_of(a.ndim, b.aval.ndim, dimension_numbers)
    return sharded_as(contract(a, left, cotangent, result, right), b.aval)


def _dot_jvp(
    operands: Sequence[jax.Array], tangents: Sequence[jax.Array], **params: object
) -> tuple[jax.Array, jax.Array]:
    (a, b), product = operands, functools.partial(primitives.dot_p.bind, **params)
    pairs = [(tangents[0], b), (a, tangents[1])]
    terms = [product(*pair) for pair in pairs if not any(isinstance(x, ad.Zero) for x in pair)]
    return product(a, b), functools.reduce(add, terms)


ad.deflinear2(ELEMENTWISE["convert"], lambda cotangent, x, **_: [convert(cotangent, x.aval.dtype)])
ad.deflinear2(primitives.sum_p, _transpose_sum)
ad.deflinear2(primitives.mean_p, _transpose_mean)
ad.deflinear2(primitives.spread_p, _transpose_broadcast)
ad.deflinear2(primitives.twice_p, _transpose_twice)
# The maximum only shifts the operand of softmax or logsumexp, whose results do not depend on it.
ad.defjvp(primitives.max_p, None)
ad.defbilinear(primitives.dot_p, _transpose_dot_left, _transpose_dot_right)
ad.primitive_jvps[primitives.dot_p] = _dot_jvp
