"""Exact sums and means. Each term is an integer multiple of the smallest that there can be."""

import math
from collections.abc import Sequence
from typing import Any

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
    Real,
    is_nan,
    is_negative,
    packed,
    real,
    signed_pattern,
    significand,
    size_of,
    widened,
)
from xla_ops.rounded._limbs import BITS, DIGIT, TERMS, Limbs
from xla_ops.rounded._roots import corrected
from xla_ops.rounded._words import TOP, ZERO, Word, signed, unsigned, where

MAX_TERMS = 1 << 31


def _grouped(x: jax.Array, filler: int) -> jax.Array:
    """With its last axis split into groups whose sums fit a limb."""
    length = x.shape[-1]
    groups = max(-(-length // TERMS), 1)
    size = max(-(-length // groups), 1)
    padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, groups * size - length, 0)]
    return lax.pad(x, x.dtype.type(filler), padding).reshape(*x.shape[:-1], groups, size)


def _terms(bits: Word, fmt: formats.FloatFormat) -> Limbs:
    """Each float lies in two neighbouring limbs."""
    stored, sign = fmt.precision - 1, 8 * fmt.dtype.itemsize - 1
    size = signed(bits & (1 << sign) - 1)
    place = words.maximum(size >> stored, 1) - 1
    whole = size - (place << stored)
    whole = where(bits >> sign != 0, -whole, whole)
    index, count = limbs.position(place)
    digits = [whole << count & DIGIT, whole >> (BITS - count)]
    return limbs.placed(digits, index, (fmt.emax - fmt.emin + 1) // BITS + 2)


def _of_groups(total: Limbs, exponent: int) -> tuple[Real, Any]:
    """As `limbs.total_of`, for the sum along the last axis."""
    # Room for the carries of `MAX_TERMS` terms.
    total = [*total, *[jnp.zeros_like(total[0])] * 2]
    while total[0].shape[-1] > 1:
        total = [*_grouped(jnp.stack(limbs.carried(total)), 0).sum(-1, np.int32)]
    return limbs.total_of([limb[..., 0] for limb in total], exponent)


def of_products(a: Word, b: Word, dtype: DType) -> Word:
    """The exact sum of a * b along the last axis, rounded once, for finite float32 patterns."""
    a, b = _grouped(a, 0), _grouped(b, 0)
    (left, left_field), (right, right_field) = significand(size_of(a)), significand(size_of(b))
    # A product has 48 bits, at one of 507 places from 2^-298 up. So it lies in three of 24 limbs.
    index, count = limbs.position(left_field + right_field - 2)
    top, middle, low = words.moved_left([ZERO, *words.product([left], [right], 2)], count)
    sizes = map(signed, [low & DIGIT, (middle << 8 | low >> 24) & DIGIT, top << 16 | middle >> 16])
    digits = [where(is_negative(a ^ b), -size, size) for size in sizes]
    terms = limbs.placed(digits, signed(index), 24)
    total = lax.reduce(
        terms, [np.int32(0)] * len(terms), lambda x, y: [*map(lax.add, x, y)], (a.ndim - 1,)
    )
    return signed_pattern(*_of_groups(total, -298), dtype)


def _total(rows: jax.Array) -> tuple[Real, Any, Word, Word]:
    """Also whether it is negative, and the largest pattern read with a sign and without one."""
    fmt = formats.FORMATS[rows.dtype]
    bits = unsigned(_grouped(bits_of(rows), 1 << 8 * rows.dtype.itemsize - 1))
    terms, leading = _terms(bits, fmt), bits << (32 - 8 * rows.dtype.itemsize)

    def combined(left: Sequence[Any], right: Sequence[Any]) -> tuple[Any, ...]:
        return *map(lax.max, left[:2], right[:2]), *map(lax.add, left[2:], right[2:])

    start = np.int32(-(1 << 31)), np.uint32(0), *[np.int32(0)] * len(terms)
    with_sign, without, *total = lax.reduce(
        (signed(leading), leading, *terms), start, combined, (bits.ndim - 1,)
    )
    value, negative = _of_groups(total, fmt.emin - fmt.precision + 1)
    extremes = (
        unsigned(each.max(-1)) >> (32 - 8 * rows.dtype.itemsize) for each in (with_sign, without)
    )
    highest, lowest = (widened(each, rows.dtype) for each in extremes)
    return value, negative, highest, lowest


def _divided(value: Real, count: int) -> Real:
    """The first 28 bits of the quotient, which its exact remainder corrects."""
    length = count.bit_length()
    inverse = np.uint32(((1 << 31 + length) - 1) // count)
    estimate = words.high_product(value.fraction[0], inverse) >> 4
    _, last, *lost = words.scaled_down(value.fraction, np.int32(37 - length), sticky=True)
    divisor = np.uint32(count)
    quotient = corrected(estimate, last - estimate * divisor, divisor, words.any_set(lost))
    return real([quotient], value.exponent - length + 4)


@np.errstate(over="ignore")
def summed(x: jax.Array, axes: Sequence[int], *, mean: bool) -> jax.Array:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, count = [x.shape[axis] for axis in kept], math.prod(x.shape[axis] for axis in axes)
    if not count:
        return jnp.full(shape, np.nan if mean else 0, x.dtype)
    value, negative, highest, lowest = _total(x.transpose(*kept, *axes).reshape(*shape, count))
    size = packed(_divided(value, count) if mean else value, x.dtype)
    # Only a sum of -0 alone has that for its highest.
    result = where(
        value.fraction[0] == 0, where(highest == TOP, TOP, 0), size | where(negative, TOP, 0)
    )
    up, down = highest == INF, lowest == INF | TOP
    result = where(up, INF, where(down, INF | TOP, result))
    return float_of(where(is_nan(highest) | is_nan(lowest) | (up & down), NAN, result), x.dtype)


def largest(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """By its bits, since a comparison may flush. A NaN is the largest."""

    def ordered(word: Word) -> Word:
        return word ^ (word >> 31 & 0x7FFFFFFF)

    pattern = pattern_of(x)
    keys = ordered(signed(where(is_nan(pattern), NAN, pattern)))
    top = keys.max(tuple(axes), initial=ordered(signed(INF | TOP)))
    return float_of(unsigned(ordered(top)), x.dtype)
