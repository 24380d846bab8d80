"""Exact sums, means and maxima, to which the rounded reductions are lowered.

Every float is an integer multiple of its format's smallest subnormal. The terms are added as such
integers, in *limbs* of 24 bits (see `_limbs`), so their order cannot change the result. The total
is rounded once. `_products` also sums here the elements that its bounds leave in doubt.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.rounded import _limbs as limbs
from xla_ops.rounded import _words as words
from xla_ops.rounded._elementwise import bits_of, float_of, pattern_of
from xla_ops.rounded._floats import (
    INF,
    NAN,
    Unpacked,
    from_fixed_point,
    is_nan,
    is_negative,
    magnitude_of,
    packed,
    signed_pattern,
    significand,
    widened,
)
from xla_ops.rounded._limbs import BITS, DIGIT, TERMS, Limbs
from xla_ops.rounded._roots import corrected
from xla_ops.rounded._words import TOP, ZERO, Mask, Word, signed, unsigned, where

MAX_TERMS = 1 << 31


def _grouped(x: jax.Array, filler: int) -> jax.Array:
    """Splits the last axis into groups whose sums fit a limb, and pads them with `filler`."""
    length = x.shape[-1]
    groups = max(-(-length // TERMS), 1)
    size = max(-(-length // groups), 1)
    padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, groups * size - length, 0)]
    return lax.pad(x, x.dtype.type(filler), padding).reshape(*x.shape[:-1], groups, size)


def _terms(bits: Word, fmt: formats.FloatFormat) -> Limbs:
    """Converts the bits of each float to limbs, of which two neighbouring ones hold its value."""
    stored, sign = fmt.precision - 1, 8 * fmt.dtype.itemsize - 1
    magnitude = signed(bits & (1 << sign) - 1)
    place = words.maximum(magnitude >> stored, 1) - 1
    integer = magnitude - (place << stored)
    integer = where(bits >> sign != 0, -integer, integer)
    index, count = limbs.position(place)
    digits = [integer << count & DIGIT, integer >> (BITS - count)]
    return limbs.placed(digits, index, (fmt.emax - fmt.emin + 1) // BITS + 2)


def _sum_groups(total: Limbs, exponent: int) -> tuple[Unpacked, Mask]:
    """Sums limbs along the last axis, and returns what `limbs.total_of` does."""
    # Room for the carries of `MAX_TERMS` terms.
    total = [*total, *[jnp.zeros_like(total[0])] * 2]
    while total[0].shape[-1] > 1:
        total = [*_grouped(jnp.stack(limbs.carried(total)), 0).sum(-1, np.int32)]
    return limbs.total_of([limb[..., 0] for limb in total], exponent)


def of_products(a: Word, b: Word, dtype: DType) -> Word:
    """The exact sum of a * b along the last axis, rounded once, for finite float32 patterns."""
    a, b = _grouped(a, 0), _grouped(b, 0)
    left, left_field = significand(magnitude_of(a))
    right, right_field = significand(magnitude_of(b))
    # A product has 48 bits, at one of 507 places from 2^-298 up. So it lies in three of 24 limbs.
    index, count = limbs.position(left_field + right_field - 2)
    top, middle, low = words.shifted_left([ZERO, *words.product([left], [right], 2)], count)
    magnitudes = map(
        signed, [low & DIGIT, (middle << 8 | low >> 24) & DIGIT, top << 16 | middle >> 16]
    )
    digits = [where(is_negative(a ^ b), -digit, digit) for digit in magnitudes]
    terms = limbs.placed(digits, signed(index), 24)
    total = lax.reduce(
        terms, [np.int32(0)] * len(terms), lambda x, y: [*map(lax.add, x, y)], (a.ndim - 1,)
    )
    return signed_pattern(*_sum_groups(total, -298), dtype)


def _total(rows: jax.Array) -> tuple[Unpacked, Mask, Word, Word]:
    """Returns each row's |sum|, whether the sum is negative, and two extreme patterns.

    Those are the row's largest pattern when read as an int32 and as a uint32. They show any
    infinity or NaN among the terms.
    """
    fmt = formats.FORMATS[rows.dtype]
    bits = unsigned(_grouped(bits_of(rows), 1 << 8 * rows.dtype.itemsize - 1))
    terms, leading = _terms(bits, fmt), bits << (32 - 8 * rows.dtype.itemsize)

    def combined(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
        return *map(lax.max, left[:2], right[:2]), *map(lax.add, left[2:], right[2:])

    start = np.int32(-(1 << 31)), np.uint32(0), *[np.int32(0)] * len(terms)
    signed_max, unsigned_max, *total = lax.reduce(
        (signed(leading), leading, *terms), start, combined, (bits.ndim - 1,)
    )
    value, negative = _sum_groups(total, fmt.emin - fmt.precision + 1)
    extremes = (
        unsigned(extreme.max(-1)) >> (32 - 8 * rows.dtype.itemsize)
        for extreme in (signed_max, unsigned_max)
    )
    highest, lowest = (widened(extreme, rows.dtype) for extreme in extremes)
    return value, negative, highest, lowest


def _divided(value: Unpacked, count: int) -> Unpacked:
    """Returns the first 28 bits of value / count, corrected by the exact remainder."""
    length = count.bit_length()
    inverse = np.uint32(((1 << 31 + length) - 1) // count)
    estimate = words.high_product(value.fraction[0], inverse) >> 4
    _, last, *lost = words.scaled_down(value.fraction, np.int32(37 - length), sticky=True)
    divisor = np.uint32(count)
    quotient = corrected(estimate, last - estimate * divisor, divisor, words.any_set(lost))
    return from_fixed_point([quotient], value.exponent - length + 4)


@np.errstate(over="ignore")
def summed(x: jax.Array, axes: Sequence[int], *, mean: bool) -> jax.Array:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, count = [x.shape[axis] for axis in kept], math.prod(x.shape[axis] for axis in axes)
    if not count:
        return jnp.full(shape, np.nan if mean else 0, x.dtype)
    value, negative, highest, lowest = _total(x.transpose(*kept, *axes).reshape(*shape, count))
    magnitude = packed(_divided(value, count) if mean else value, x.dtype)
    # The highest pattern is that of -0 only if every term is -0, and then so is the sum.
    result = where(
        value.fraction[0] == 0, where(highest == TOP, TOP, 0), magnitude | where(negative, TOP, 0)
    )
    has_plus_inf, has_minus_inf = highest == INF, lowest == INF | TOP
    result = where(has_plus_inf, INF, where(has_minus_inf, INF | TOP, result))
    return float_of(
        where(is_nan(highest) | is_nan(lowest) | (has_plus_inf & has_minus_inf), NAN, result),
        x.dtype,
    )


def largest(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Finds the maximum by comparing bits, since a float comparison may flush. NaN is the largest."""

    def ordered(word: Word) -> Word:
        return word ^ (word >> 31 & 0x7FFFFFFF)

    pattern = pattern_of(x)
    keys = ordered(signed(where(is_nan(pattern), NAN, pattern)))
    top = keys.max(tuple(axes), initial=ordered(signed(INF | TOP)))
    return float_of(unsigned(ordered(top)), x.dtype)
