"""tanh and erf.

In integers, f(x) / x is a polynomial of degree 7 on each interval of width 1/32, within 2^-60. The
steps add 5 units to a quarter of it, which for tanh falls to 1/40: 2^-55 of the result at worst.

In float64, tanh is E / (E + 2) with E = expm1(2 |x|), and erf is x times one polynomial of x².
"""

from typing import Any

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _tables as tables
from xla_ops.rounded import _words as words
from xla_ops.rounded._exponential import float64_expm1, like_identity
from xla_ops.rounded._floats import is_negative, packed, pattern, real, size_of, unpacked
from xla_ops.rounded._words import ONES, ZERO, Wide, Word

_TERMS = 8
# From these on, each rounds to 1.
_LAST = {"tanh": pattern(10) - 1, "erf": pattern(4) - 1}
_SMALLEST = 2.0**-149


def _piecewise(name: str, x: Word, dtype: DType) -> Word:
    fraction, exponent = unpacked(words.minimum(size_of(x), _LAST[name]))
    whole, first, second = words.scaled_down(words.padded(fraction, 3), 32 - exponent)
    piece, h = whole << 5 | first >> 27, [first & ONES >> 5, second]
    total: Wide = []
    for k in reversed(range(_TERMS)):
        length = 2 if k < 6 else 1
        coefficient = tables.looked_up(tables.fractions(name)[k::_TERMS], piece, length)
        if total:
            # A negative total reads as 1 more than it is.
            excess = words.choose(is_negative(total[0]), h[:length], [ZERO] * length)
            coefficient = words.add(
                coefficient, words.subtract(words.product(h, total, length), excess)
            )
        total = coefficient
    return packed(real(words.product(fraction, total, 2), exponent + 2), dtype)


def tanh(x: Word, dtype: DType) -> Word:
    return like_identity(_piecewise("tanh", x, dtype), x, 2.0**-13)


def erf(x: Word, dtype: DType) -> Word:
    return like_identity(_piecewise("erf", x, dtype), x, _SMALLEST)


def fast_tanh(x: Word, nudge: Any) -> Word:
    growth = float64_expm1(2 * float64.value_of_normal(words.minimum(size_of(x), _LAST["tanh"])))
    return like_identity(float64.nearest_normal(growth / (growth + 2), nudge), x, 2.0**-13)


def fast_erf(x: Word, nudge: Any) -> Word:
    value = float64.value_of(words.minimum(size_of(x), _LAST["erf"]))
    slope = float64.polynomial(tables.doubles("fast_erf"), value * value * 0.125 - 1)
    return like_identity(float64.nearest(value * slope, nudge), x, _SMALLEST)


TANH = float64.Function(tanh, fast_tanh, 6)
ERF = float64.Function(erf, fast_erf, 8)
