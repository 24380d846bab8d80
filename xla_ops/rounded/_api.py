"""The public functions of `xla_ops.rounded`.

Each function checks the dtypes and shapes of its operands, and then binds a primitive from
`_primitives`. `_derivatives` is imported only because it registers the rules for `grad`.
"""

import math
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.lib.array_utils import normalize_axis_tuple

from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32
from xla_ops.ops._matmul import require_multipliable
from xla_ops.ops._operands import Operand, common_dtype, in_dtype, require_broadcast
from xla_ops.ops._reductions import Axes
from xla_ops.rounded import _derivatives, _softmax, _sums  # noqa: F401
from xla_ops.rounded import _primitives as primitives
from xla_ops.rounded._floats import DTYPES


def _checked(name: str, *operands: Operand) -> list[jax.Array]:
    name = f"rounded.{name}"
    dtype = common_dtype(name, operands, DTYPES)
    # The device's own cast of a traced Python scalar could flush it.
    arrays = [
        primitives.convert(x, dtype)
        if getattr(x, "dtype", None) in DTYPES
        else in_dtype(name, x, dtype)
        for x in operands
    ]
    primitives.require_static(arrays)
    return arrays


def _apply(name: str, *operands: Operand) -> jax.Array:
    arrays = _checked(name, *operands)
    require_broadcast(f"rounded.{name}", arrays)
    return primitives.apply(name, *arrays)


def add(x: Operand, y: Operand, /) -> jax.Array:
    """x + y."""
    return _apply("add", x, y)


def sub(x: Operand, y: Operand, /) -> jax.Array:
    """x - y."""
    return _apply("sub", x, y)


def mul(x: Operand, y: Operand, /) -> jax.Array:
    """x * y."""
    return _apply("mul", x, y)


def div(x: Operand, y: Operand, /) -> jax.Array:
    """x / y."""
    return _apply("div", x, y)


def fma(x: Operand, y: Operand, z: Operand, /) -> jax.Array:
    """x * y + z, rounded once."""
    return _apply("fma", x, y, z)


def sqrt(x: Operand, /) -> jax.Array:
    """The square root."""
    return _apply("sqrt", x)


def rsqrt(x: Operand, /) -> jax.Array:
    """1 / sqrt(x), rounded once."""
    return _apply("rsqrt", x)


def exp(x: Operand, /) -> jax.Array:
    """e^x."""
    return _apply("exp", x)


def exp2(x: Operand, /) -> jax.Array:
    """2^x."""
    return _apply("exp2", x)


def expm1(x: Operand, /) -> jax.Array:
    """e^x - 1."""
    return _apply("expm1", x)


def log(x: Operand, /) -> jax.Array:
    """The natural logarithm."""
    return _apply("log", x)


def log2(x: Operand, /) -> jax.Array:
    """The logarithm to base 2."""
    return _apply("log2", x)


def log1p(x: Operand, /) -> jax.Array:
    """log(1 + x)."""
    return _apply("log1p", x)


def logistic(x: Operand, /) -> jax.Array:
    """1 / (1 + e^-x)."""
    return _apply("logistic", x)


def tanh(x: Operand, /) -> jax.Array:
    """The hyperbolic tangent."""
    return _apply("tanh", x)


def erf(x: Operand, /) -> jax.Array:
    """The error function."""
    return _apply("erf", x)


def sin(x: Operand, /) -> jax.Array:
    """The sine, for any size of x."""
    return _apply("sin", x)


def cos(x: Operand, /) -> jax.Array:
    """The cosine, for any size of x."""
    return _apply("cos", x)


def pow(x: Operand, y: Operand, /) -> jax.Array:
    """x^y, with C's special cases. In float32 its rounding has been searched, not proved."""
    return _apply("pow", x, y)


def convert(x: Operand, /, dtype: DTypeLike) -> jax.Array:
    """x in another of the three dtypes. The compiler cannot skip this rounding."""
    if (target := formats.dtype_named(dtype)) not in DTYPES:
        raise TypeError(f"rounded.convert gives {', '.join(map(str, DTYPES))}; not {target}")
    given = in_dtype("rounded.convert", x, target) if type(x) in (int, float) else x
    return primitives.ELEMENTWISE["convert"].bind(*_checked("convert", given), new_dtype=target)


def _checked_reduction(name: str, x: Operand, axis: Axes) -> tuple[jax.Array, tuple[int, ...]]:
    (x,) = _checked(name, x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, f"rounded.{name}")
    if math.prod(x.shape[index] for index in axes) > _sums.MAX_TERMS:
        raise ValueError(
            f"rounded.{name} takes at most {_sums.MAX_TERMS:,} terms, got shape {x.shape}"
        )
    return x, tuple(sorted(axes))


def _with_keepdims(result: jax.Array, axes: tuple[int, ...], keepdims: bool) -> jax.Array:
    if not keepdims:
        return result
    rank, sizes = result.ndim + len(axes), iter(result.shape)
    shape = [1 if axis in axes else next(sizes) for axis in range(rank)]
    return primitives.spread(result, shape, [axis for axis in range(rank) if axis not in axes])


def sum(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """The exact sum over `axis`, or over all axes, rounded once. It is the same in any order."""
    x, axes = _checked_reduction("sum", x, axis)
    return _with_keepdims(primitives.sum_p.bind(x, axes=axes), axes, keepdims)


def mean(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """The exact sum divided by the number of its terms, rounded once."""
    x, axes = _checked_reduction("mean", x, axis)
    return _with_keepdims(primitives.mean_p.bind(x, axes=axes), axes, keepdims)


def softmax(x: Operand, /, axis: Axes = -1) -> jax.Array:
    """Reproducible, but not correctly rounded: e / sum(e) with e = exp(x - max(x)).

    Each step is rounded to float32, and the result to x's dtype.
    """
    x, axes = _checked_reduction("softmax", x, axis)
    return primitives.convert(_softmax.softmax(axes, primitives.convert(x, FLOAT32)), x.dtype)


def logsumexp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Reproducible, but not correctly rounded: log(sum(exp(x - max(x)))) + max(x).

    Each step is rounded to float32, and the result to x's dtype.
    """
    x, axes = _checked_reduction("logsumexp", x, axis)
    result = _softmax.logsumexp(axes, primitives.convert(x, FLOAT32))
    return _with_keepdims(primitives.convert(result, x.dtype), axes, keepdims)


def matmul(a: Operand, b: Operand, /) -> jax.Array:
    """The exact matrix product, rounded once. It is batched and broadcast as in `np.matmul`.

    An element that is exactly zero is +0.
    """
    a, b = _checked("matmul", a, b)
    require_multipliable("rounded.matmul", a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def labelled(x: jax.Array, matrix_labels: list[Hashable]) -> tuple[jax.Array, list[Hashable]]:
        """Drops the batch axes along which x is broadcast, and labels the remaining axes."""
        names = range(2 - x.ndim, 0)
        broadcast_axes = [axis for axis, name in enumerate(names) if x.shape[axis] != batch[name]]
        kept = [name for axis, name in enumerate(names) if axis not in broadcast_axes]
        return jnp.squeeze(x, tuple(broadcast_axes)), kept + matrix_labels

    rows = ["row"] if a.ndim > 1 else []
    columns = ["column"] if b.ndim > 1 else []
    left, right = labelled(a, [*rows, "term"]), labelled(b, ["term", *columns])
    return primitives.contract(*left, *right, [*range(-len(batch), 0), *rows, *columns])
