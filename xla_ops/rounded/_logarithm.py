"""log, log2 and log1p.

In integers, m in [1, 2) is multiplied by a nine-bit r from a table, so that z = m r - 1 is exact and
at most 2^-8 in size. Then log m is -log r from a table, short by 1 unit, plus a series in z, off by
2^-60 of itself. Near 1 the table's entry is exactly zero. In two words the result is thus within
2^-55 at 2^-9 from 1, and within 2^-60 nearer to 1 and outside (1/2, 2).

In float64, m lies in [√½, √2), and ln m is an odd polynomial of (m - 1) / (m + 1).
"""

from typing import Any, NamedTuple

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
    Real,
    is_negative,
    packed,
    real,
    size_of,
    unpacked,
    unpacked_normal,
)
from xla_ops.rounded._words import TOP, ZERO, Mask, Wide, Word, unsigned, where

_ROOT_OF_ONE_HALF = np.sqrt(0.5).view(np.int64)


class _Reduced(NamedTuple):
    """x = 2^whole (1 ± z) / r, where r is that of a row of the tables."""

    whole: Word
    row: Word
    z: Wide
    below: Mask


def _reduced(x: Real) -> _Reduced:
    row = ((x.fraction[0] >> 22 & 511) + 1) >> 1
    r = tables.looked_up(tables.fractions("reciprocals"), row, 1)
    _, *z = words.product(words.moved_right(x.fraction, 8), r, len(x.fraction) + 1)
    # The last row's r is 1/2, whose logarithm goes here and not in the tables.
    whole = unsigned(x.exponent) - 1 + (row >> 8)
    return _Reduced(whole, row, words.negated(z, is_negative(z[0])), is_negative(z[0]))


def _size_and_sign(total: Wide) -> tuple[Real, Mask]:
    """The first word is the whole part. The size is zero, or at least 2^-32."""
    negative = is_negative(total[0])
    return real(words.negated(total, negative), 32, 1), negative


def binary_logarithm(x: Real, length: int) -> tuple[Real, Mask]:
    whole, row, z, below = _reduced(x)
    slope = words.series(
        tables.fractions("half_log2"), z, small=8, bits=32 * length - 2, negative=~below
    )
    small = words.product(words.moved_left(z, 1), slope, length + 1)
    large = tables.looked_up(tables.fractions("binary_logarithms"), row, length)
    (fraction, exponent), negative = _size_and_sign(
        words.add(words.negated([ZERO, *small], below), [whole, *large])
    )
    return Real(fraction[:length], exponent), negative


def _natural_logarithm(x: Real, dtype: DType) -> Word:
    """As ln(1 + z) = z - z² Q(z), it gains bits as z falls. Near zero, log1p needs 64 of them."""
    whole, row, z, below = _reduced(x)
    bend = words.series(tables.fractions("log"), z, small=8, bits=56, negative=~below)
    square = words.product(words.product(z, z, 2 * len(z))[:3], bend, 3)
    ln2 = tables.constant("ln2")[:2]
    twos = words.product([where(is_negative(whole), -whole, whole)], ln2, 3)
    total = words.add(
        words.flipped([ZERO, *square]),
        words.negated([ZERO, *z], below),
        [ZERO, *tables.looked_up(tables.fractions("logarithms"), row, 2)],
        words.negated(twos, is_negative(whole)),
    )
    size, negative = _size_and_sign(total)
    return packed(size, dtype) | where(negative, TOP, 0)


def _finished(result: Word, x: Word) -> Word:
    result = where(x == ONE, 0, where(x == INF, INF, result))
    return where(size_of(x) == 0, INF | TOP, where(x > INF, NAN, result))


def log2(x: Word, dtype: DType) -> Word:
    size, negative = binary_logarithm(unpacked(size_of(x)), 2)
    return _finished(packed(size, dtype) | where(negative, TOP, 0), x)


def log(x: Word, dtype: DType) -> Word:
    return _finished(_natural_logarithm(unpacked(size_of(x)), dtype), x)


def _finished_log1p(size: Word, x: Word) -> Word:
    result = like_identity(where((x == INF) | (x == ONE | TOP), INF, size), x, 2.0**-25)
    return where(x > ONE | TOP, NAN, result)


def log1p(x: Word, dtype: DType) -> Word:
    """1 + x is exact up to 2^55. Beyond, the 1 is under 2^-60 of the logarithm."""
    fraction, exponent = unpacked_normal(size_of(x))
    common = words.maximum(exponent, 1) + 1
    one = words.scaled_down([TOP, ZERO], common - 1)
    term = words.negated(words.scaled_down([*fraction, ZERO], common - exponent), is_negative(x))
    return _finished_log1p(_natural_logarithm(real(words.add(one, term), common), dtype), x)


def _parts(value: Any) -> tuple[Any, Any]:
    """e and ln m, for value = m 2^e."""
    bits = float64.bits_of(value)
    e = (bits - _ROOT_OF_ONE_HALF) >> 52
    m = float64.from_bits(bits - (e << 52))
    s = (m - 1) / (m + 1)
    square = s * s
    rest = s * square * float64.polynomial(tables.doubles("fast_log"), square)
    return e.astype(np.int32).astype(np.float64), 2 * s + rest


def _float64_log(value: Any) -> Any:
    e, rest = _parts(value)
    return e * tables.doubles("fast_ln2")[:2].sum() + rest


def fast_log(x: Word, nudge: Any) -> Word:
    return _finished(float64.nearest_normal(_float64_log(float64.value_of(size_of(x))), nudge), x)


def fast_log2(x: Word, nudge: Any) -> Word:
    e, rest = _parts(float64.value_of(size_of(x)))
    return _finished(float64.nearest_normal(e + rest * tables.doubles("fast_ln2")[2], nudge), x)


def fast_log1p(x: Word, nudge: Any) -> Word:
    value = _float64_log(1 + float64.value_of_normal(x))
    return _finished_log1p(float64.nearest_normal(value, nudge), x)


LOG = float64.Function(log, fast_log, 4)
LOG2 = float64.Function(log2, fast_log2, 4)
LOG1P = float64.Function(log1p, fast_log1p, 4, all_bits)
