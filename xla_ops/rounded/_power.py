"""pow, as 2^(y log2 |x|), in three words for float32 and in two for the 16-bit formats.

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
    Real,
    is_nan,
    is_negative,
    packed,
    sign_of,
    size_of,
    unpacked,
)
from xla_ops.rounded._logarithm import binary_logarithm
from xla_ops.rounded._words import ONES, TOP, ZERO, Mask, Wide, Word, unsigned, where

# With it, the exponent of the result is at least 256 in size.
_OUT_OF_RANGE = 10
_NEAR = 1 << 14


def _snapped(fraction: Wide, may_be_exact: Mask) -> Wide:
    first, *between, last = words.add(fraction, [*[ZERO] * (len(fraction) - 1), ZERO + _NEAR])
    near = may_be_exact & (first >= TOP) & ~words.any_set([*between, last & ONES - (2 * _NEAR - 1)])
    return words.choose(near, words.padded([first], len(fraction)), fraction)


def pow(x: Word, y: Word, dtype: DType) -> Word:
    length, base, size = 3 if dtype == FLOAT32 else 2, size_of(x), size_of(y)
    logarithm, below_one = binary_logarithm(unpacked(words.maximum(base, 1)), length)
    factor = unpacked(size)
    extreme = (base == 0) | (base == INF) | (size == INF)
    scale = words.minimum(logarithm.exponent + factor.exponent, _OUT_OF_RANGE)
    t = words.product(factor.fraction, logarithm.fraction, length + 1)
    t = words.scaled_down(t, 32 - where(extreme, _OUT_OF_RANGE, scale))
    fraction, exponent = power_of_two(t, below_one ^ is_negative(y))
    result = packed(Real(_snapped(fraction, y & 0xFFFF == 0), exponent), dtype)

    _, *after_point = words.scaled_down(
        [*factor.fraction, ZERO], words.clip(32 - factor.exponent, 0, 63), sticky=True
    )
    whole = ~words.any_set(after_point)
    odd = whole & (factor.fraction[0] << unsigned(words.clip(factor.exponent - 1, 0, 31)) == TOP)
    invalid = is_nan(x) | is_nan(y) | (is_negative(x) & ~whole & ~extreme)
    result = where(invalid, NAN, result | where(odd, sign_of(x), 0))
    return where((x == ONE) | (size == 0), ONE, result)
