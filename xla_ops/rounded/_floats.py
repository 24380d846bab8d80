"""Floats as bit patterns: taken apart, and rounded back.

Every op works on float32 patterns. A 16-bit operand is widened exactly. Its result is rounded to odd
in float32, which keeps all that the rounding to 16 bits needs to know.
"""

from typing import Any, NamedTuple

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


class Real(NamedTuple):
    """fraction * 2^exponent. The fraction is at least 1/2, unless it is zero."""

    fraction: Wide
    exponent: Word


def real(fraction: Wide, exponent: Any, empty_words: int = 0) -> Real:
    moved, count = normalized(fraction, empty_words)
    return Real(moved, exponent - count)


def pattern(value: float) -> Word:
    return np.float32(value).view(np.uint32)


def size_of(x: Word) -> Word:
    return x & ~TOP


def sign_of(x: Word) -> Word:
    return x & TOP


def is_negative(x: Word) -> Mask:
    return x >= TOP


def is_nan(x: Word) -> Mask:
    return size_of(x) > INF


def unpacked_normal(size: Word) -> Real:
    return Real([size << 8 | TOP], signed(size >> 23) - 126)


def significand(size: Word) -> tuple[Word, Word]:
    """The whole number m and the exponent field e, from 1 up, of m * 2^(e - 150)."""
    field = maximum(size >> 23, 1)
    return size - ((field - 1) << 23), field


def unpacked(size: Word) -> Real:
    """Infinity reads as 2^128."""
    whole, field = significand(size)
    return real([whole], where(size == 0, _NO_EXPONENT, signed(field) - 118))


def _shortened(word: Word, count: Any) -> Word:
    """word / 2^count, to nearest even."""
    return (word + ((np.uint32(1) << (count - 1)) - 1) + (word >> count & 1)) >> count


def _to_odd(word: Word, count: Word) -> Word:
    return word >> count | unsigned(word << (32 - count) != 0)


def packed(value: Real, dtype: DType) -> Word:
    """The float32 pattern of a value that is not zero, on its way to `dtype`."""
    first, *rest = value.fraction
    kept = first >> 2 | unsigned(any_set([first & 3, *rest]))
    field = value.exponent + 126
    count = unsigned(clip(7 - field, 6, 31))
    whole = (_shortened if dtype == FLOAT32 else _to_odd)(kept, count)
    return minimum((unsigned(clip(field, 1, 255) - 1) << 23) + whole, INF)


def signed_pattern(size: Real, negative: Mask, dtype: DType) -> Word:
    """As `packed`, with a sign. An exact zero is +0."""
    return where(size.fraction[0] == 0, 0, packed(size, dtype) | where(negative, TOP, 0))


def widened(bits: Word, dtype: DType) -> Word:
    """From the pattern of a `dtype`, in a uint32, to that of a float32."""
    if dtype != FLOAT16:
        return bits << 16 if dtype == BFLOAT16 else bits
    size = bits & 0x7FFF
    count = maximum(leading_zeros(size), 21) - 21
    wide = (size << (count + 13)) + (where(size >= 0x7C00, 224, 112 - count) << 23)
    return where(size == 0, 0, wide) | bits >> 15 << 31


def narrowed(x: Word, dtype: DType) -> Word:
    """The reverse, to nearest even. A NaN must be `NAN`."""
    if dtype != FLOAT16:
        return _shortened(x, 16) if dtype == BFLOAT16 else x
    size = size_of(x)
    # Below the lowest normal binade the hidden bit is spelt out, and more bits are dropped.
    field = clip(size >> 23, 1, 113)
    short = _shortened(size - ((field - 1) << 23), minimum(126 - field, 31))
    return where(size > INF, 0x7E00, minimum(short, 0x7C00)) | x >> 31 << 15
