"""Unpacks float32 bit patterns into fraction and exponent, and rounds such values back.

The integer form of each rounded op begins and ends here. A *pattern* is the bits of a float32 in a
uint32, and a *magnitude* is a pattern without its sign bit.

Every op works on float32 patterns. A 16-bit operand is widened exactly. Its result is rounded to odd
in float32, which keeps all that the rounding to 16 bits needs to know.
"""

from typing import NamedTuple

import numpy as np

from xla_ops.numbers.formats import BFLOAT16, FLOAT16, FLOAT32, DType
from xla_ops.rounded._words import (
    TOP,
    Mask,
    Wide,
    Word,
    any_set,
    clip,
    leading_zeros,
    maximum,
    minimum,
    normalized,
    signed,
    unsigned,
    where,
)

DTYPES = (BFLOAT16, FLOAT16, FLOAT32)
INF, NAN, ONE = np.uint32(0x7F800000), np.uint32(0x7FC00000), np.uint32(0x3F800000)
TINY = np.uint32(1 << 23)
# The exponent of zero, which is below that of any product.
_NO_EXPONENT = -1000


class Unpacked(NamedTuple):
    """The number fraction * 2^exponent. The fraction is at least 1/2, unless it is zero."""

    fraction: Wide
    exponent: Word


def from_fixed_point(fraction: Wide, exponent: Word, empty_words: int = 0) -> Unpacked:
    """Normalizes fraction * 2^exponent, of which at most `empty_words` leading words are zero."""
    moved, count = normalized(fraction, empty_words)
    return Unpacked(moved, exponent - count)


def pattern(value: float) -> Word:
    return np.float32(value).view(np.uint32)


def magnitude_of(x: Word) -> Word:
    return x & ~TOP


def sign_of(x: Word) -> Word:
    return x & TOP


def is_negative(x: Word) -> Mask:
    return x >= TOP


def is_nan(x: Word) -> Mask:
    return magnitude_of(x) > INF


def unpacked_normal(magnitude: Word) -> Unpacked:
    return Unpacked([magnitude << 8 | TOP], signed(magnitude >> 23) - 126)


def significand(magnitude: Word) -> tuple[Word, Word]:
    """Returns the integer m and the exponent field e >= 1 for which the value is m * 2^(e - 150)."""
    field = maximum(magnitude >> 23, 1)
    return magnitude - ((field - 1) << 23), field


def unpacked(magnitude: Word) -> Unpacked:
    """Unpacks any magnitude, subnormals included. Infinity reads as 2^128."""
    integer, field = significand(magnitude)
    return from_fixed_point([integer], where(magnitude == 0, _NO_EXPONENT, signed(field) - 118))


def _shift_to_nearest(word: Word, count: Word) -> Word:
    """Returns word / 2^count, rounded to nearest with ties to even."""
    return (word + ((np.uint32(1) << (count - 1)) - 1) + (word >> count & 1)) >> count


def _shift_to_odd(word: Word, count: Word) -> Word:
    return word >> count | unsigned(word << (32 - count) != 0)


def packed(value: Unpacked, dtype: DType) -> Word:
    """Rounds a nonzero value to a float32 pattern: to nearest, or to odd for a 16-bit `dtype`."""
    first, *rest = value.fraction
    kept = first >> 2 | unsigned(any_set([first & 3, *rest]))
    field = value.exponent + 126
    count = unsigned(clip(7 - field, 6, 31))
    integer = (_shift_to_nearest if dtype == FLOAT32 else _shift_to_odd)(kept, count)
    return minimum((unsigned(clip(field, 1, 255) - 1) << 23) + integer, INF)


def signed_pattern(magnitude: Unpacked, negative: Mask, dtype: DType) -> Word:
    """Rounds as `packed` does, and sets the sign. An exact zero is +0."""
    return where(magnitude.fraction[0] == 0, 0, packed(magnitude, dtype) | where(negative, TOP, 0))


def widened(bits: Word, dtype: DType) -> Word:
    """Converts the bits of a `dtype`, held in a uint32, to the float32 pattern of the same value."""
    if dtype != FLOAT16:
        return bits << 16 if dtype == BFLOAT16 else bits
    magnitude = bits & 0x7FFF
    count = maximum(leading_zeros(magnitude), 21) - 21
    wide = (magnitude << (count + 13)) + (where(magnitude >= 0x7C00, 224, 112 - count) << 23)
    return where(magnitude == 0, 0, wide) | bits >> 15 << 31


def narrowed(x: Word, dtype: DType) -> Word:
    """Rounds a float32 pattern to the bits of a `dtype`, ties to even. A NaN must be `NAN`."""
    if dtype != FLOAT16:
        return _shift_to_nearest(x, 16) if dtype == BFLOAT16 else x
    magnitude = magnitude_of(x)
    # Below the lowest normal binade the hidden bit is spelt out, and more bits are dropped.
    field = clip(magnitude >> 23, 1, 113)
    short = _shift_to_nearest(magnitude - ((field - 1) << 23), minimum(126 - field, 31))
    return where(magnitude > INF, 0x7E00, minimum(short, 0x7C00)) | x >> 31 << 15
