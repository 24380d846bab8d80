"""The integer and float64 forms of tanh and erf, with their error analysis.

The ops take and return float32 bit patterns. A *unit* is the weight of the last bit of a
fixed-point number (see `_words`). `_float64` explains the nudge.

In integers, f(x) / x is a polynomial of degree 7 on each interval of width 1/32, within 2^-60. The
steps add 5 units to a quarter of it, which for tanh falls to 1/40: 2^-55 of the result at worst.

In float64, tanh is E / (E + 2) with E = expm1(2 |x|), and erf is x times one polynomial of x².
"""

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _tables as tables
from xla_ops.rounded import _words as words
from xla_ops.rounded._exponential import float64_expm1, like_identity
from xla_ops.rounded._floats import (
    from_fixed_point,
    is_negative,
    magnitude_of,
    packed,
    pattern,
    unpacked,
)
from xla_ops.rounded._words import ONES, ZERO, Wide, Word

_TERMS = 8
# From these inputs on, each function rounds to 1.
_LAST = {"tanh": pattern(10) - 1, "erf": pattern(4) - 1}


def _piecewise(name: str, x: Word, dtype: DType) -> Word:
    fraction, exponent = unpacked(words.minimum(magnitude_of(x), _LAST[name]))
    integer_part, first, second = words.scaled_down(words.padded(fraction, 3), 32 - exponent)
    piece, h = integer_part << 5 | first >> 27, [first & ONES >> 5, second]
    total: Wide = []
    for k in reversed(range(_TERMS)):
        length = 2 if k < 6 else 1
        coefficient = tables.looked_up(tables.fractions(name)[k::_TERMS], piece, length)
        if total:
            # A negative total reads as 1 more than it is.
            excess = words.choose(is_negative(total[0]), h[:length], [ZERO] * length)
            rest = words.subtract(words.product(h, total, length), excess)
            coefficient = words.add(coefficient, rest)
        total = coefficient
    return packed(from_fixed_point(words.product(fraction, total, 2), exponent + 2), dtype)


def tanh(x: Word, dtype: DType) -> Word:
    return like_identity(_piecewise("tanh", x, dtype), x, 2.0**-13)


def erf(x: Word, dtype: DType) -> Word:
    return like_identity(_piecewise("erf", x, dtype), x, float64.SMALLEST)


def fast_tanh(x: Word, nudge: float64.Nudge) -> Word:
    value = float64.value_of_normal(words.minimum(magnitude_of(x), _LAST["tanh"]))
    growth = float64_expm1(2 * value)
    return like_identity(float64.nearest_normal(growth / (growth + 2), nudge), x, 2.0**-13)


def fast_erf(x: Word, nudge: float64.Nudge) -> Word:
    value = float64.value_of(words.minimum(magnitude_of(x), _LAST["erf"]))
    slope = float64.polynomial(tables.doubles("fast_erf"), value * value * 0.125 - 1)
    return like_identity(float64.nearest(value * slope, nudge), x, float64.SMALLEST)


TANH = float64.UnaryForms(tanh, fast_tanh, 6)
ERF = float64.UnaryForms(erf, fast_erf, 8)
