"""Bounds each element of an exact matrix product, from a few of the device's own products.

`_products` calls `in_float64` and `in_split_float64` on a CPU, and `in_digits` elsewhere.

Each of these takes float32 patterns shaped [batch, rows, terms] and [batch, terms, columns]. It finds
a lower and an upper bound for each exact element, and rounds both. The bounds hold in any order of
summation. They mean nothing where a row or a column is not finite.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _limbs as limbs
from xla_ops.rounded import _words as words
from xla_ops.rounded._floats import (
    INF,
    Unpacked,
    is_negative,
    magnitude_of,
    narrowed,
    signed_pattern,
    significand,
    unpacked,
)
from xla_ops.rounded._limbs import Limbs
from xla_ops.rounded._words import TOP, ZERO, Mask, Wide, Word, signed, unsigned, where

_DIGITS = 6
_KEPT_BITS = 8 * _DIGITS - 2
# Terms are summed in groups of this size, so that `_DIGITS` sums of digit products fit an int32.
_GROUP = 1 << 13
MAX_TERMS = _GROUP << 14
# The unit roundoff of float64, with room for the terms of second order in `MAX_TERMS` additions.
_ROUNDOFF = 2.0**-53 * (1 + 2.0**-20)


class Estimate(NamedTuple):
    result: Word
    in_doubt: Mask
    """Where the two bounds round differently. Elsewhere the result is correctly rounded."""


def _between(low: Word, high: Word, dtype: DType) -> Estimate:
    return Estimate(low, narrowed(low, dtype) != narrowed(high, dtype))


def dot(a: jax.Array, b: jax.Array, dtype: type[np.generic]) -> jax.Array:
    return jnp.matmul(a, b, precision="highest", preferred_element_type=dtype)


def _lowest_bit(x: Word) -> Word:
    """Returns the exponent of the lowest set bit, or for zero an exponent above all others."""
    integer, field = significand(magnitude_of(x))
    return where(integer == 0, 128, signed(field - words.leading_zeros(integer & -integer)) - 119)


def _values(x: Word) -> jax.Array:
    magnitude = float64.value_of(words.minimum(magnitude_of(x), INF - 1))
    return jnp.where(is_negative(x), -magnitude, magnitude)


def _power_of_two(exponent: Word) -> jax.Array:
    return float64.from_bits(exponent.astype(np.int64) + 1023 << 52)


def _round_bounds(value: jax.Array, error: jax.Array, dtype: DType) -> Estimate:
    def pattern(end: jax.Array) -> Word:
        bits = float64.bits_of(end)
        field = signed(bits >> 52) & 0x7FF
        fraction = [where(field == 0, 0, unsigned(bits >> 21) | TOP), unsigned(bits << 11)]
        return signed_pattern(Unpacked(fraction, field - 1022), bits < 0, dtype)

    return _between(pattern(value - error), pattern(value + error), dtype)


def in_float64(a: Word, b: Word, dtype: DType) -> Estimate:
    """Bounds the product by one float64 product and its worst-case rounding error.

    Each term is exact in float64, and far from its overflow and its subnormals. So the n - 1
    additions, and the one that makes a bound, lose at most n unit roundoffs of |a| |b|.
    """
    left, right = _values(a), _values(b)
    absolute_sum = dot(abs(left), abs(right), np.float64)
    # Every partial sum is a multiple of this unit, so a small one is exact. Without that, the ties
    # and zeros that are common among small integers and in sparse matrices would all be in doubt.
    unit = _power_of_two(_lowest_bit(a).min(2)[..., None] + _lowest_bit(b).min(1)[:, None])
    error = jnp.where(absolute_sum < unit * 2.0**52, 0, a.shape[2] * _ROUNDOFF * absolute_sum)
    return _round_bounds(dot(left, right, np.float64), error, dtype)


def in_split_float64(a: Word, b: Word, dtype: DType) -> Estimate:
    """Gives bounds about 20 bits tighter than `in_float64`, for sums that are long or that cancel.

    Each operand is split into a head, so short that float64 multiplies the heads without error, and
    a tail. Only the terms with a tail are rounded, and the Cauchy-Schwarz inequality bounds those.
    """
    terms = a.shape[2]
    head_bits = (53 - terms.bit_length()) // 2

    def split(x: Word, axis: int) -> tuple[jax.Array, jax.Array]:
        last = signed(magnitude_of(x).max(axis, keepdims=True) >> 23) - 126 - head_bits
        head = jnp.rint(_values(x) * _power_of_two(-last)) * _power_of_two(last)
        return head, _values(x) - head

    def norm(x: jax.Array, axis: int) -> jax.Array:
        return jnp.linalg.norm(x, axis=axis, keepdims=True)

    (a_head, a_tail), (b_head, b_tail) = split(a, 2), split(b, 1)
    pairs = (a_head, b_tail), (a_tail, _values(b))
    # The fence keeps the compiler from adding these small terms to the heads' product one by one.
    tail_terms: Any = sum(dot(left, right, np.float64) for left, right in pairs)
    rest = float64.fenced(tail_terms)
    value = dot(a_head, b_head, np.float64) + rest
    tail_bound = sum(norm(left, 2) * norm(right, 1) for left, right in pairs)
    # The fence may lose two unit roundoffs of `tail_bound`. The last sum and a bound each lose one
    # of `value`.
    return _round_bounds(value, ((terms + 2) * tail_bound + 2 * abs(value)) * _ROUNDOFF, dtype)


def _in_groups(x: Word, axis: int) -> Word:
    """Splits `axis` into groups: [batch, rows, columns] becomes [batch, groups, rows, columns]."""
    groups = -(-x.shape[axis] // _GROUP)
    size = -(-x.shape[axis] // groups)
    x = jnp.pad(x, [(0, groups * size - x.shape[axis] if k == axis else 0) for k in range(3)])
    return jnp.moveaxis(x.reshape(*x.shape[:axis], groups, size, *x.shape[axis + 1 :]), axis, 1)


def _to_digits(x: Word, axis: int) -> tuple[Wide, Word, Word]:
    """Truncates each row or column to integers of `_KEPT_BITS` bits, scaled by its largest element.

    Returns:
        Their int8 digits with the lowest first, the exponent of their unit, and how many of them
        have lost a bit.
    """
    unit = unpacked(magnitude_of(x).max(axis, keepdims=True)).exponent - _KEPT_BITS
    fraction, exponent = unpacked(magnitude_of(x))
    integer = words.scaled_down([*fraction, ZERO], unit - exponent + 64)
    high, low = words.add(
        words.negated(integer, is_negative(x)), [ZERO + 0x8080, ZERO + 0x80808080]
    )
    digits = [
        _in_groups((signed(word & 255) - 128).astype(np.int8), axis)
        for word in (low, low >> 8, low >> 16, low >> 24, high, high >> 8)
    ]
    return digits, unit, (_lowest_bit(x) < unit).sum(axis, np.int32, keepdims=True)


def in_digits(a: Word, b: Word, dtype: DType) -> Estimate:
    """Bounds the product by truncating the operands to integers, and multiplying their int8 digits.

    An element that lost bits is short by under one unit, and its partner is below 2^`_KEPT_BITS`.
    """
    a_digits, a_unit, a_inexact = _to_digits(a, 2)
    b_digits, b_unit, b_inexact = _to_digits(b, 1)
    diagonals: list[Any] = [0] * (2 * _DIGITS - 1)
    for (i, left), (j, right) in itertools.product(enumerate(a_digits), enumerate(b_digits)):
        diagonals[i + j] += dot(left, right, np.int32)
    total: Limbs = [0] * 6
    for k, diagonal in enumerate(diagonals):
        limbs.deposit(total, (diagonal & 0xFFFF).sum(1, np.int32), 8 * k)
        limbs.deposit(total, (diagonal >> 16).sum(1, np.int32), 8 * k + 16)

    def pattern(error: Word) -> Word:
        end = [*total]
        limbs.deposit(end, error, _KEPT_BITS)
        return signed_pattern(*limbs.total_of(end, a_unit + b_unit), dtype)

    return _between(pattern(-a_inexact - b_inexact), pattern(a_inexact + b_inexact), dtype)
