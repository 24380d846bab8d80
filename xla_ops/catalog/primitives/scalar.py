"""Records of the elementwise primitives that are no op of the catalogue, or that have parameters.

All others, from `add` to `zeta`, get their record from their op: see `from_ops`.
"""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array
from xla_ops.precision._rounding import round_p
from xla_ops.program.primitives import Primitive, Rounding
from xla_ops.program.program import Equation, is_float


def _plain(name: str, rounding: Rounding, function: Callable[..., Array]) -> Primitive:
    """The record of a primitive whose meaning needs none of the equation's parameters."""
    return Primitive(name, rounding, lambda _, *operands: function(*operands))


def _in_half_turns(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: function(*operands) / quad.pi(operands[0].dtype)


def _sinpi(x: Array) -> Array:
    """The nearest integer comes off exactly, before pi is rounded in."""
    nearest = np.rint(x)
    sine = np.sin(quad.pi(x.dtype) * (x - nearest))
    return np.where(x == nearest, 0 * x, sine * (1 - 2 * (nearest % 2)))


def _cospi(x: Array) -> Array:
    nearest = np.rint(x)
    return np.sin(quad.pi(x.dtype) * (0.5 - abs(x - nearest))) * (1 - 2 * (nearest % 2)) + 0.0


def _exp2m1(x: Array) -> Array:
    return np.where(abs(x) < 1, np.expm1(x * quad.ln2(x.dtype)), np.exp2(x) - 1)


def _precedes(x: Array, y: Array) -> Array:
    """Whether x comes before y in a sort, where -0 comes before 0, and NaN last."""
    by_sign = (x == y) & np.signbit(x) & ~np.signbit(y)
    return (x < y) | by_sign | (np.isnan(y) & ~np.isnan(x))


def _cast(equation: Equation, x: Array) -> Array:
    """A float becomes an integer as XLA makes it one: cut toward zero, saturated, and 0 for NaN."""
    dtype = equation.result.dtype
    if is_float(dtype) or dtype.kind == "b" or not quad.is_real(x):
        return x
    info = jnp.iinfo(dtype)
    x = np.maximum(np.where(np.isnan(x), 0, x), float(info.min))
    over = x >= info.max + 1.0
    integer = np.where(over, 0, x).astype(np.int64 if info.min else np.uint64)
    return np.where(over, info.max, integer)


def _bitcast(equation: Equation, x: Array) -> Array:
    stored = np.ascontiguousarray(quad.cast(x, equation.operands[0].dtype))
    return stored.view(equation.result.dtype).reshape(equation.result.shape)


def _round(equation: Equation, x: Array) -> Array:
    to_even = equation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    truncated = np.trunc(x)
    return (
        np.rint(x)
        if to_even
        else np.where(abs(np.modf(x)[0]) < 0.5, truncated, truncated + np.sign(x))
    )


def _integer_power(equation: Equation, x: Array) -> Array:
    # NumPy's own power is fifty times slower.
    power = equation.params["y"]
    result = reduce(np.multiply, [x] * abs(power)) if 0 < abs(power) < 9 else x ** abs(power)
    return 1 / result if power < 0 else result


def _polynomial(_: Equation, x: Array, *coefficients: Array) -> Array:
    x, *rising = np.broadcast_arrays(x, *coefficients)
    return reduce(lambda total, coefficient: total * x + coefficient, rising[::-1])


def _logical_shift(x: Array, y: Array) -> Array:
    return formats.bits(x) >> formats.bits(y)


def _arithmetic_shift(x: Array, y: Array) -> Array:
    return x.astype(f"i{x.itemsize}") >> y.astype(f"i{y.itemsize}")


RECORDS = (
    Primitive("convert_element_type", Rounding.CAST, _cast),
    _plain("reduce_precision", Rounding.CAST, lambda x: x),
    _plain(round_p.name, Rounding.CAST, lambda x: x),
    Primitive("bitcast_convert_type", Rounding.EXACT, _bitcast),
    Primitive("round", Rounding.EXACT, _round),
    Primitive("integer_pow", Rounding.ONCE, _integer_power),
    _plain("clamp", Rounding.EXACT, lambda low, x, high: np.minimum(np.maximum(x, low), high)),
    _plain("lt_to", Rounding.EXACT, _precedes),
    _plain("le_to", Rounding.EXACT, lambda x, y: ~_precedes(y, x)),
    _plain("eq_to", Rounding.EXACT, lambda x, y: ~(_precedes(x, y) | _precedes(y, x))),
    _plain("shift_right_logical", Rounding.EXACT, _logical_shift),
    _plain("shift_right_arithmetic", Rounding.EXACT, _arithmetic_shift),
    _plain("one_minus_square", Rounding.ONCE, lambda x: (1 - x) * (1 + x)),
    # These two round more than once, so what cancels inside them counts, as in a sum.
    Primitive("fmuladd", Rounding.SUM, lambda _, a, b, c: a * b + c, lambda _: 2),
    Primitive("polynomial", Rounding.SUM, _polynomial, lambda equation: 2 * len(equation.operands)),
    _plain("sinpi", Rounding.FUNCTION, _sinpi),
    _plain("cospi", Rounding.FUNCTION, _cospi),
    _plain("tanpi", Rounding.FUNCTION, lambda x: _sinpi(x) / _cospi(x)),
    _plain("asinpi", Rounding.FUNCTION, _in_half_turns(np.asin)),
    _plain("acospi", Rounding.FUNCTION, _in_half_turns(np.acos)),
    _plain("atanpi", Rounding.FUNCTION, _in_half_turns(np.atan)),
    _plain("atan2pi", Rounding.FUNCTION, _in_half_turns(np.atan2)),
    _plain("exp2m1", Rounding.FUNCTION, _exp2m1),
    _plain("log2p1", Rounding.FUNCTION, lambda x: np.log1p(x) / quad.ln2(x.dtype)),
)
