"""Sums and products. Each is exact before its one rounding, but for a sticky last bit."""

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _words as words
from xla_ops.rounded._floats import (
    INF,
    NAN,
    Real,
    is_nan,
    is_negative,
    packed,
    real,
    sign_of,
    size_of,
    unpacked,
)
from xla_ops.rounded._words import TOP, ZERO, Word, where


def _sum(a: Real, a_sign: Word, b: Real, b_sign: Word, dtype: DType) -> Word:
    """The fractions are at least 1/4, and end in eight zeros or more.

    So bits are lost only from a term that is too small to cancel over two bits of the other.
    """
    exponent = words.maximum(a.exponent, b.exponent) + 1
    left, right = (
        words.scaled_down(x.fraction, exponent - x.exponent, sticky=True) for x in (a, b)
    )
    opposed = is_negative(a_sign ^ b_sign)
    total = words.add(left, words.negated(right, opposed))
    turned = opposed & is_negative(total[0])
    size = packed(real(words.negated(total, turned), exponent, len(total) - 1), dtype)
    return where(words.any_set(total), size | where(turned, b_sign, a_sign), a_sign & b_sign)


def _unless_infinite(total: Word, x: Word, y: Word) -> Word:
    """The sum of x and y wherever one of them is not finite."""
    invalid = is_nan(x) | is_nan(y) | ((x ^ y == TOP) & (size_of(x) == INF))
    return where(invalid, NAN, where(size_of(x) == INF, x, where(size_of(y) == INF, y, total)))


def _unless_extreme(size: Word, x: Word, y: Word) -> Word:
    """The product of x and y, from its size where both are finite and not zero."""
    low, high = words.minimum(size_of(x), size_of(y)), words.maximum(size_of(x), size_of(y))
    size = where(high == INF, INF, where(low == 0, 0, size))
    return where((high > INF) | ((high == INF) & (low == 0)), NAN, size | sign_of(x ^ y))


def _product(x: Word, y: Word) -> Real:
    """Its fraction is at least 1/4."""
    a, b = unpacked(size_of(x)), unpacked(size_of(y))
    return Real(words.product(a.fraction, b.fraction, 2), a.exponent + b.exponent)


def add(x: Word, y: Word, dtype: DType) -> Word:
    total = _sum(unpacked(size_of(x)), sign_of(x), unpacked(size_of(y)), sign_of(y), dtype)
    return _unless_infinite(total, x, y)


def sub(x: Word, y: Word, dtype: DType) -> Word:
    return add(x, y ^ TOP, dtype)


def mul(x: Word, y: Word, dtype: DType) -> Word:
    return _unless_extreme(packed(real(*_product(x, y)), dtype), x, y)


def fma(x: Word, y: Word, z: Word, dtype: DType) -> Word:
    fraction, exponent = unpacked(size_of(z))
    addend = Real([*fraction, ZERO], exponent)
    total = _sum(_product(x, y), sign_of(x ^ y), addend, sign_of(z), dtype)
    return _unless_infinite(total, _unless_extreme(ZERO, x, y), z)


def convert(x: Word, _: DType) -> Word:
    return where(is_nan(x), NAN, x)
