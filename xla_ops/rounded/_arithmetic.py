"""The integer forms of `add`, `sub`, `mul`, `fma` and `convert`, which `_elementwise` lists.

Each takes and returns float32 bit patterns. The result is computed exactly, except for a sticky
last bit that records any bits shifted out, and is then rounded once.
"""

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _words as words
from xla_ops.rounded._floats import (
    INF,
    NAN,
    Unpacked,
    from_fixed_point,
    is_nan,
    is_negative,
    magnitude_of,
    packed,
    sign_of,
    unpacked,
)
from xla_ops.rounded._words import TOP, ZERO, Word, where


def _sum(a: Unpacked, a_sign: Word, b: Unpacked, b_sign: Word, dtype: DType) -> Word:
    """Returns the rounded sum of two signed values.

    Their fractions are at least 1/4, and end in eight zeros or more. So bits are lost only from a
    term that is too small to cancel more than two bits of the other.
    """
    exponent = words.maximum(a.exponent, b.exponent) + 1
    left, right = (
        words.scaled_down(x.fraction, exponent - x.exponent, sticky=True) for x in (a, b)
    )
    signs_differ = is_negative(a_sign ^ b_sign)
    total = words.add(left, words.negated(right, signs_differ))
    b_is_larger = signs_differ & is_negative(total[0])
    magnitude = packed(
        from_fixed_point(words.negated(total, b_is_larger), exponent, len(total) - 1), dtype
    )
    larger_sign = where(b_is_larger, b_sign, a_sign)
    return where(words.any_set(total), magnitude | larger_sign, a_sign & b_sign)


def _special_sum(total: Word, x: Word, y: Word) -> Word:
    """Replaces `total` by IEEE 754's sum wherever x or y is not finite."""
    invalid = is_nan(x) | is_nan(y) | ((x ^ y == TOP) & (magnitude_of(x) == INF))
    unless_x_is_infinite = where(magnitude_of(y) == INF, y, total)
    return where(invalid, NAN, where(magnitude_of(x) == INF, x, unless_x_is_infinite))


def _special_product(magnitude: Word, x: Word, y: Word) -> Word:
    """Gives the product its sign, and IEEE 754's result wherever x or y is zero or not finite."""
    low = words.minimum(magnitude_of(x), magnitude_of(y))
    high = words.maximum(magnitude_of(x), magnitude_of(y))
    magnitude = where(high == INF, INF, where(low == 0, 0, magnitude))
    return where((high > INF) | ((high == INF) & (low == 0)), NAN, magnitude | sign_of(x ^ y))


def _product(x: Word, y: Word) -> Unpacked:
    """Returns the exact |x * y|, with a fraction of at least 1/4."""
    a, b = unpacked(magnitude_of(x)), unpacked(magnitude_of(y))
    return Unpacked(words.product(a.fraction, b.fraction, 2), a.exponent + b.exponent)


def add(x: Word, y: Word, dtype: DType) -> Word:
    total = _sum(
        unpacked(magnitude_of(x)), sign_of(x), unpacked(magnitude_of(y)), sign_of(y), dtype
    )
    return _special_sum(total, x, y)


def sub(x: Word, y: Word, dtype: DType) -> Word:
    return add(x, y ^ TOP, dtype)


def mul(x: Word, y: Word, dtype: DType) -> Word:
    return _special_product(packed(from_fixed_point(*_product(x, y)), dtype), x, y)


def fma(x: Word, y: Word, z: Word, dtype: DType) -> Word:
    fraction, exponent = unpacked(magnitude_of(z))
    addend = Unpacked([*fraction, ZERO], exponent)
    total = _sum(_product(x, y), sign_of(x ^ y), addend, sign_of(z), dtype)
    return _special_sum(total, _special_product(ZERO, x, y), z)


def convert(x: Word, _: DType) -> Word:
    return where(is_nan(x), NAN, x)
