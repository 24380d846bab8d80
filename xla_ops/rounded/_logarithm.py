"""The integer and float64 forms of log, log2 and log1p, with their error analysis.

The ops take and return float32 bit patterns. A *word* is 32 bits of a fixed-point number, and a
*unit* is the weight of its last bit (see `_words`). `_float64` explains the nudge.

In integers, m in [1, 2) is multiplied by a nine-bit r from a table, so that z = m r - 1 is exact and
at most 2^-8 in size. Then log m is -log r from a table, short by 1 unit, plus a series in z, off by
2^-60 of itself. Near 1 the table's entry is exactly zero. In two words the result is thus within
2^-55 at 2^-9 from 1, and within 2^-60 nearer to 1 and outside (1/2, 2).

In float64, m lies in [√½, √2), and ln m is an odd polynomial of (m - 1) / (m + 1).
"""

from typing import NamedTuple

import jax
import numpy as np

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _tables as tables
from xla_ops.rounded import _words as words
from xla_ops.rounded._exponential import all_bits, like_identity
from xla_ops.rounded._floats import (
    INF,
    NAN,
    ONE,
    Unpacked,
    from_fixed_point,
    is_negative,
    magnitude_of,
    packed,
    unpacked,
    unpacked_normal,
)
from xla_ops.rounded._words import TOP, ZERO, Mask, Wide, Word, unsigned, where

_ROOT_OF_ONE_HALF = np.sqrt(0.5).view(np.int64)


class _Reduced(NamedTuple):
    """x as 2^power (1 ± z) / r, with minus where `below`, and with r from this `row` of a table."""

    power: Word
    row: Word
    z: Wide
    below: Mask


def _reduced(x: Unpacked) -> _Reduced:
    row = ((x.fraction[0] >> 22 & 511) + 1) >> 1
    r = tables.looked_up(tables.fractions("reciprocals"), row, 1)
    _, *z = words.product(words.shifted_right(x.fraction, 8), r, len(x.fraction) + 1)
    # The last row's r is 1/2, whose logarithm goes here and not in the tables.
    power = unsigned(x.exponent) - 1 + (row >> 8)
    return _Reduced(power, row, words.negated(z, is_negative(z[0])), is_negative(z[0]))


def _magnitude_and_sign(total: Wide) -> tuple[Unpacked, Mask]:
    """Unpacks a signed total whose first word is its integer part. It is 0, or at least 2^-32."""
    negative = is_negative(total[0])
    return from_fixed_point(words.negated(total, negative), 32, 1), negative


def binary_logarithm(x: Unpacked, length: int) -> tuple[Unpacked, Mask]:
    """Returns |log2(x)| in `length` words, and where the logarithm is negative."""
    power, row, z, below = _reduced(x)
    coefficients = tables.fractions("half_log2")
    slope = words.series(coefficients, z, small=8, bits=32 * length - 2, negative=~below)
    small = words.product(words.shifted_left(z, 1), slope, length + 1)
    large = tables.looked_up(tables.fractions("binary_logarithms"), row, length)
    total = words.add(words.negated([ZERO, *small], below), [power, *large])
    (fraction, exponent), negative = _magnitude_and_sign(total)
    return Unpacked(fraction[:length], exponent), negative


def _natural_logarithm(x: Unpacked, dtype: DType) -> Word:
    """Uses ln(1 + z) = z - z² Q(z), which gains bits as z falls. Near zero, log1p needs 64 bits."""
    power, row, z, below = _reduced(x)
    series = words.series(tables.fractions("log"), z, small=8, bits=56, negative=~below)
    square = words.product(words.product(z, z, 2 * len(z))[:3], series, 3)
    ln2 = tables.constant("ln2")[:2]
    twos = words.product([where(is_negative(power), -power, power)], ln2, 3)
    total = words.add(
        words.flipped([ZERO, *square]),
        words.negated([ZERO, *z], below),
        [ZERO, *tables.looked_up(tables.fractions("logarithms"), row, 2)],
        words.negated(twos, is_negative(power)),
    )
    magnitude, negative = _magnitude_and_sign(total)
    return packed(magnitude, dtype) | where(negative, TOP, 0)


def _special_log(result: Word, x: Word) -> Word:
    result = where(x == ONE, 0, where(x == INF, INF, result))
    return where(magnitude_of(x) == 0, INF | TOP, where(x > INF, NAN, result))


def log2(x: Word, dtype: DType) -> Word:
    magnitude, negative = binary_logarithm(unpacked(magnitude_of(x)), 2)
    return _special_log(packed(magnitude, dtype) | where(negative, TOP, 0), x)


def log(x: Word, dtype: DType) -> Word:
    return _special_log(_natural_logarithm(unpacked(magnitude_of(x)), dtype), x)


def _special_log1p(magnitude: Word, x: Word) -> Word:
    result = like_identity(where((x == INF) | (x == ONE | TOP), INF, magnitude), x, 2.0**-25)
    return where(x > ONE | TOP, NAN, result)


def log1p(x: Word, dtype: DType) -> Word:
    """1 + x is exact up to 2^55. Beyond, the 1 is under 2^-60 of the logarithm."""
    fraction, exponent = unpacked_normal(magnitude_of(x))
    common = words.maximum(exponent, 1) + 1
    one = words.scaled_down([TOP, ZERO], common - 1)
    term = words.negated(words.scaled_down([*fraction, ZERO], common - exponent), is_negative(x))
    result = _natural_logarithm(from_fixed_point(words.add(one, term), common), dtype)
    return _special_log1p(result, x)


def _split_log(value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns e and ln m, for value = m 2^e."""
    bits = float64.bits_of(value)
    e = (bits - _ROOT_OF_ONE_HALF) >> 52
    m = float64.from_bits(bits - (e << 52))
    s = float64.quotient(m - 1, m + 1)
    square = s * s
    rest = s * square * float64.polynomial(tables.doubles("fast_log"), square)
    return e.astype(np.int32).astype(np.float64), 2 * s + rest


def _float64_log(value: jax.Array) -> jax.Array:
    e, rest = _split_log(value)
    return e * tables.doubles("fast_ln2")[:2].sum() + rest


def float64_log2(value: jax.Array) -> jax.Array:
    e, rest = _split_log(value)
    return e + rest * tables.doubles("fast_ln2")[2]


def fast_log(x: Word, nudge: float64.Nudge) -> Word:
    value = _float64_log(float64.value_of(magnitude_of(x)))
    return _special_log(float64.nearest_normal(value, nudge), x)


def fast_log2(x: Word, nudge: float64.Nudge) -> Word:
    value = float64_log2(float64.value_of(magnitude_of(x)))
    return _special_log(float64.nearest_normal(value, nudge), x)


def fast_log1p(x: Word, nudge: float64.Nudge) -> Word:
    value = _float64_log(1 + float64.value_of_normal(x))
    return _special_log1p(float64.nearest_normal(value, nudge), x)


LOG = float64.UnaryForms(log, fast_log, 4)
LOG2 = float64.UnaryForms(log2, fast_log2, 4)
LOG1P = float64.UnaryForms(log1p, fast_log1p, 4, all_bits)
