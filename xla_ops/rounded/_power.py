"""The integer form of pow, on float32 bit patterns, with its error analysis.

It computes 2^(y log2 |x|) in fixed point, in three 32-bit words for float32 and in two for the
16-bit formats. A *unit* is the weight of the last bit.

In three words the logarithm is within 2^-86 of itself, and within 2^-92 outside (1/2, 2). The
exponent is at most 150 in size, so the result is within 2^-79, and mostly within 2^-90. That decides
all but a fraction of one pair among the 2^64, as an estimate. It is no proof.

An exact tie needs y = n / 8 <= 16, or a power of two as x. The latter is computed exactly. For the
former the error is under 2^14 units, so a result that near to a short number is taken to be it.
"""

from xla_ops.numbers.formats import FLOAT32, DType
from xla_ops.rounded import _words as words
from xla_ops.rounded._exponential import power_of_two
from xla_ops.rounded._floats import (
    INF,
    NAN,
    ONE,
    Unpacked,
    is_nan,
    is_negative,
    magnitude_of,
    packed,
    sign_of,
    unpacked,
)
from xla_ops.rounded._logarithm import binary_logarithm
from xla_ops.rounded._words import ONES, TOP, ZERO, Mask, Wide, Word, unsigned, where

# At this scale, |y log2 x| is at least 256, so the result overflows or underflows.
_OUT_OF_RANGE = 10
# The bound, in units, on the error of a result that may be exact.
_NEAR = 1 << 14


def _snapped(fraction: Wide, may_be_exact: Mask) -> Wide:
    """Rounds a fraction to its first word, where it may be exact and is within `_NEAR` units."""
    first, *between, last = words.add(fraction, [*[ZERO] * (len(fraction) - 1), ZERO + _NEAR])
    near = may_be_exact & (first >= TOP) & ~words.any_set([*between, last & ONES - (2 * _NEAR - 1)])
    return words.choose(near, words.padded([first], len(fraction)), fraction)


def pow(x: Word, y: Word, dtype: DType) -> Word:
    length, base, y_magnitude = 3 if dtype == FLOAT32 else 2, magnitude_of(x), magnitude_of(y)
    logarithm, below_one = binary_logarithm(unpacked(words.maximum(base, 1)), length)
    factor = unpacked(y_magnitude)
    extreme = (base == 0) | (base == INF) | (y_magnitude == INF)
    scale = words.minimum(logarithm.exponent + factor.exponent, _OUT_OF_RANGE)
    t = words.product(factor.fraction, logarithm.fraction, length + 1)
    t = words.scaled_down(t, 32 - where(extreme, _OUT_OF_RANGE, scale))
    fraction, exponent = power_of_two(t, below_one ^ is_negative(y))
    result = packed(Unpacked(_snapped(fraction, y & 0xFFFF == 0), exponent), dtype)

    _, *after_point = words.scaled_down(
        [*factor.fraction, ZERO], words.clip(32 - factor.exponent, 0, 63), sticky=True
    )
    y_is_integer = ~words.any_set(after_point)
    y_is_odd = y_is_integer & (
        factor.fraction[0] << unsigned(words.clip(factor.exponent - 1, 0, 31)) == TOP
    )
    invalid = is_nan(x) | is_nan(y) | (is_negative(x) & ~y_is_integer & ~extreme)
    result = where(invalid, NAN, result | where(y_is_odd, sign_of(x), 0))
    return where((x == ONE) | (y_magnitude == 0), ONE, result)
