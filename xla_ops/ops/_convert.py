"""The op `convert`, which casts between floats and integers of any format.

A plain conversion is XLA's own. A saturating one also clamps to the target's finite range.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.ops._operands import ABORTING_DTYPES, Operand, checked, compiled, require_x64

CONVERTIBLE = (*formats.FORMATS, *formats.ALL_INTEGERS)


def convert(x: Operand, dtype: DTypeLike, *, saturate: bool = False) -> jax.Array:
    """x in another float or integer dtype.

    To a float it is rounded once, ties to even. Overflow gives infinity, or NaN in a format without
    that, or the largest number in one without either. To an integer, a float loses its fraction
    and an integer wraps around. The device decides what becomes of a float that does not fit an
    integer, and of a NaN, a negative number or a zero in a format that has none.

    With `saturate`, all that lies beyond the dtype's finite range, infinity too, becomes the nearer
    end of it. A float goes to the nearest integer, ties to even. NaN stays NaN, or becomes the
    integer 0.
    """
    target = formats.dtype_named(dtype)
    if target not in CONVERTIBLE:
        raise TypeError(f"convert gives {', '.join(map(str, CONVERTIBLE))}; not {target}")
    if formats.width(target) == 6 and jax.__version_info__ < (0, 11):
        # This jax names the 6-bit floats, but compiling one can abort the process.
        raise TypeError(
            f"convert: jax {jax.__version__} cannot compute with {target}. Use a newer jax"
        )
    require_x64("convert", target)
    # A Python int may be too large for JAX's default integer.
    as_float = type(x) is int and target in formats.FORMATS
    (x,) = checked("convert", [x], tuple(formats.FORMATS) if as_float else CONVERTIBLE)
    return _converter(target, bool(saturate))(x)


def finite_range(dtype: DType) -> tuple[float, float]:
    fmt = formats.FORMATS.get(dtype)
    return (fmt.min, fmt.max) if fmt else formats.integer_range(dtype)


@functools.cache
def _converter(target: DType, saturate: bool) -> Callable[..., jax.Array]:
    if saturate:
        return compiled(f"saturate_to_{target}", lambda x: _saturated(x, target))
    return compiled(f"convert_to_{target}", lambda x: _cast(x, target))


def _cast(x: jax.Array, target: DType) -> jax.Array:
    if target in ABORTING_DTYPES:
        # If x is a constant, XLA must not fold the cast into one of the target dtype.
        x = lax.optimization_barrier(x)
    return lax.convert_element_type(x, target)


def _saturated(x: jax.Array, target: DType) -> jax.Array:
    """Casts and clamps. The limits are selected after the cast, since x's dtype may not hold them."""
    low, high = finite_range(target)
    if target in ABORTING_DTYPES:
        # Float32 holds the ends of these small formats, and every integer between them.
        wide = x.astype(np.float64 if x.dtype == formats.FLOAT64 else np.float32)
        return _cast(jnp.clip(wide, low, high), target)
    if formats.is_integer(x.dtype):
        least, most = formats.integer_range(x.dtype)
        below = x < np.asarray(max(math.ceil(low), least), x.dtype)
        above = x > np.asarray(min(math.floor(high), most), x.dtype)
    else:
        x = x.astype(np.float64 if formats.FLOAT64 in (x.dtype, target) else np.float32)
        if formats.is_integer(target):
            x = jnp.where(jnp.isnan(x), 0, lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN))
        # As a float, an integer's highest value is itself or the power of two after it.
        below, above = x <= float(low), x >= float(high)
    inside = lax.convert_element_type(x, target)
    return jnp.where(
        below, np.asarray(low, target), jnp.where(above, np.asarray(high, target), inside)
    )
