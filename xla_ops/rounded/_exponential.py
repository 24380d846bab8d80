"""The integer and float64 forms of exp, exp2, expm1 and logistic, with their error analysis.

The ops take and return float32 bit patterns. A *word* is 32 bits of a fixed-point number, and a
*unit* is the weight of its last bit (see `_words`). `_float64` explains the nudge.

In integers, 2^t is 2^floor(t) * 2^(j / 256) * (1 + p), with j from the first eight bits of t's fraction
and p from the series of 2^r - 1 for the rest. Each step rounds down: t and the table by 1 unit, p by
4 and the product by 3. In two words that is 2^-60 of the result.

In float64, e^x is 2^k (1 + p), where p is a polynomial of r = x - k ln 2, and |r| <= ln 2 / 2.
"""

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _tables as tables
from xla_ops.rounded import _words as words
from xla_ops.rounded._floats import (
    NAN,
    Unpacked,
    from_fixed_point,
    is_nan,
    is_negative,
    magnitude_of,
    packed,
    pattern,
    sign_of,
    unpacked_normal,
)
from xla_ops.rounded._roots import inverse_root
from xla_ops.rounded._words import TOP, ZERO, Mask, Wide, Word, signed, where

# Adding it leaves a small integer, with float64's bias, in the last bits.
_TO_EXPONENT = 2.0**52 + 1023
_NEAR_ONE_HALF = pattern(2.0**-14)


def power_of_two(t: Wide, negative: Mask) -> Unpacked:
    """Returns 2^t, or 2^-t where `negative`. The first word of t is its integer part."""
    integer_part, first, *rest = words.negated(t, negative)
    r, length = [first & 0xFFFFFF, *rest], len(t) - 1
    slope = words.series(tables.fractions("exp2"), r, small=8, bits=32 * length - 8)
    start = tables.looked_up(tables.fractions("powers_of_two"), first >> 24, length)
    growth = words.product(start, words.product(r, slope, length), length)
    return Unpacked(words.add(start, growth), signed(integer_part) + 1)


def _clamped(x: Word) -> Word:
    """Clamps |x| to a range beyond which no rounded result changes."""
    return words.clip(magnitude_of(x), pattern(2.0**-40), pattern(200))


def _in_base_two(x: Word) -> Wide:
    """Returns |x| log2(e) in three words, of which the first is the integer part."""
    fraction, exponent = unpacked_normal(_clamped(x))
    halved = words.product(fraction, tables.constant("half_log2_e"), 3)
    return words.scaled_down(halved, 31 - exponent)


def exp(x: Word, dtype: DType) -> Word:
    return where(is_nan(x), NAN, packed(power_of_two(_in_base_two(x), is_negative(x)), dtype))


def exp2(x: Word, dtype: DType) -> Word:
    fraction, exponent = unpacked_normal(_clamped(x))
    t = words.scaled_down(words.padded(fraction, 3), 32 - exponent)
    return where(is_nan(x), NAN, packed(power_of_two(t, is_negative(x)), dtype))


def like_identity(magnitude: Word, x: Word, below: float) -> Word:
    """Finishes a function that has the sign of x, and rounds to x itself where |x| < `below`."""
    return where(is_nan(x), NAN, where(magnitude_of(x) < pattern(below), x, magnitude | sign_of(x)))


def expm1(x: Word, dtype: DType) -> Word:
    """Is within 2^-55 from |x| = 1/32 up, where subtracting 1 cancels at most five bits.

    A smaller x has a series of its own, which is within 2^-60.
    """
    negative, small = is_negative(x), magnitude_of(x) < pattern(2.0**-5)
    power, scale = power_of_two(_in_base_two(x), negative)
    shift = where(negative, -scale, scale - 1)
    lesser = words.scaled_down(words.choose(negative, power, [TOP, ZERO]), shift)
    difference = words.add(words.choose(negative, [ZERO, ZERO], power), words.flipped(lesser))

    fraction, exponent = unpacked_normal(magnitude_of(x))
    fixed = words.scaled_down(words.padded(fraction, 2), -exponent)
    slope = words.series(tables.fractions("half_expm1"), fixed, small=5, bits=62, negative=negative)
    value = from_fixed_point(
        words.choose(small, words.product(fraction, slope, 2), difference),
        where(small, exponent + 1, where(negative, 0, scale)),
    )
    return like_identity(packed(value, dtype), x, 2.0**-25)


def logistic(x: Word, dtype: DType) -> Word:
    """Computes 1 / (1 + u) with u = e^-|x|, times u for a negative x, to within 2^-57.

    Near zero it is 1/2 + x / 4, which can be a tie, less a cube too small to see. There |x| is taken
    down by a little, which breaks each tie the same way and crosses no other.
    """
    shrink = [ZERO, ZERO, where(magnitude_of(x) < _NEAR_ONE_HALF, 1 << 13, 0)]
    u, exponent = power_of_two(words.subtract(_in_base_two(x), shrink), np.True_)
    inverse = inverse_root(words.add(words.scaled_down(u, 1 - exponent), [TOP]), 1, 2)
    negative = is_negative(x)
    value = words.choose(negative, words.product(u, inverse, 2), inverse)
    result = packed(from_fixed_point(value, where(negative, exponent, 0)), dtype)
    return where(is_nan(x), NAN, result)


def _scale_and_expm1(k: jax.Array, r: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns 2^k and e^r - 1."""
    scale = float64.from_bits(float64.bits_of(k + _TO_EXPONENT) << 52)
    return scale, r + r * r * float64.polynomial(tables.doubles("fast_exp"), r)


def _split_exp(value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns 2^k and p for which e^value = 2^k (1 + p).

    The head of ln 2 is short, so that its multiples are subtracted exactly.
    """
    head, tail, log2_e = tables.doubles("fast_ln2")
    k = jnp.rint(value * log2_e)
    return _scale_and_expm1(k, float64.fenced(value - k * head) - k * tail)


def _clamped_value(x: Word) -> jax.Array:
    return float64.value_of_normal(words.minimum(magnitude_of(x), pattern(200)) | sign_of(x))


def float64_expm1(value: jax.Array) -> jax.Array:
    scale, p = _split_exp(value)
    return scale * p + float64.fenced(scale - 1)


def float64_exp2(value: jax.Array) -> jax.Array:
    k = jnp.rint(value)
    scale, p = _scale_and_expm1(k, float64.fenced(value - k) * tables.doubles("fast_ln2")[:2].sum())
    return scale * p + scale


def fast_exp(x: Word, nudge: float64.Nudge) -> Word:
    scale, p = _split_exp(_clamped_value(x))
    return where(is_nan(x), NAN, float64.nearest(scale * p + scale, nudge))


def fast_exp2(x: Word, nudge: float64.Nudge) -> Word:
    return where(is_nan(x), NAN, float64.nearest(float64_exp2(_clamped_value(x)), nudge))


def fast_expm1(x: Word, nudge: float64.Nudge) -> Word:
    result = float64.nearest_normal(float64_expm1(_clamped_value(x)), nudge)
    return like_identity(result, x, 2.0**-25)


def fast_logistic(x: Word, nudge: float64.Nudge) -> Word:
    scale, p = _split_exp(-(value := _clamped_value(x)))
    near_one_half = 0.5 + value * (0.25 - 2.0**-27)
    elsewhere = 1 / (scale * p + scale + 1)
    magnitude = jnp.where(magnitude_of(x) < _NEAR_ONE_HALF, near_one_half, elsewhere)
    return where(is_nan(x), NAN, float64.nearest(magnitude, nudge))


def all_bits(x: Word) -> Word:
    return x


EXP = float64.UnaryForms(exp, fast_exp, 3, all_bits)
EXP2 = float64.UnaryForms(exp2, fast_exp2, 3, all_bits)
EXPM1 = float64.UnaryForms(expm1, fast_expm1, 6, all_bits)
LOGISTIC = float64.UnaryForms(logistic, fast_logistic, 5, all_bits)
