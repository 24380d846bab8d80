"""The matrix product.

Each row of a and each column of b is cut to integers of 38 bits, counted from its largest element.
Their product is exact, and is rounded once. So no order of summation can show, and the integers may
be multiplied in any exact way: in five int8 digits, or on a CPU in two float64 halves.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.rounded import _limbs as limbs
from xla_ops.rounded import _words as words
from xla_ops.rounded._elementwise import float_of, pattern_of
from xla_ops.rounded._floats import INF, NAN, is_negative, packed, significand, size_of, unpacked
from xla_ops.rounded._limbs import Limbs
from xla_ops.rounded._words import TOP, ZERO, Wide, Word, signed, where

KEPT_BITS = 38
# So many products of digits fit an int32, five times over, and so many of halves a float64.
_GROUP = 1 << 13
MAX_TERMS = _GROUP << 14
_HALF = KEPT_BITS // 2
_LIMBS = 5


def _in_groups(x: Word, axis: int) -> Word:
    """From [batch, rows, columns] to [batch, groups, rows, columns]."""
    groups = -(-x.shape[axis] // _GROUP)
    size = -(-x.shape[axis] // groups)
    x = jnp.pad(x, [(0, (groups * size - x.shape[axis]) * (k == axis)) for k in range(3)])
    return jnp.moveaxis(x.reshape(*x.shape[:axis], groups, size, *x.shape[axis + 1 :]), axis, 1)


def _dot(a: Any, b: Any, dtype: Any) -> Any:
    numbers = ((3,), (2,)), ((0, 1), (0, 1))
    return lax.dot_general(a, b, numbers, precision="highest", preferred_element_type=dtype)


def _digits(x: Word, exponent: Word) -> Wide:
    """From -128 to 127, the lowest first."""
    fraction, own = unpacked(size_of(x))
    whole = words.scaled_down([*fraction, ZERO], exponent - own + 64 - KEPT_BITS)
    high, low = words.add(words.negated(whole, is_negative(x)), [ZERO + 0x80, ZERO + 0x80808080])
    return [
        (signed(word & 255) - 128).astype(np.int8)
        for word in (low, low >> 8, low >> 16, low >> 24, high)
    ]


def _in_digits(a: Word, a_exponent: Word, b: Word, b_exponent: Word) -> Limbs:
    diagonals: list[Any] = [0] * 9
    pairs = itertools.product(enumerate(_digits(a, a_exponent)), enumerate(_digits(b, b_exponent)))
    for (i, left), (j, right) in pairs:
        diagonals[i + j] += _dot(left, right, np.int32)
    total: Limbs = [0] * _LIMBS
    for k, diagonal in enumerate(diagonals):
        limbs.deposit(total, (diagonal & 0xFFFF).sum(1, np.int32), 8 * k)
        limbs.deposit(total, (diagonal >> 16).sum(1, np.int32), 8 * k + 16)
    return total


def _halves(x: Word, exponent: Word) -> tuple[Any, Any]:
    whole, field = significand(size_of(x))
    count = signed(field) - 150 + KEPT_BITS - exponent
    up, down = (words.clip(each, 0, 63).astype(np.int64) for each in (count, -count))
    size = whole.astype(np.int64) << up >> down
    halves = ((size >> _HALF).astype(np.int32), size.astype(np.int32) & (1 << _HALF) - 1)
    high, low = (where(is_negative(x), -half, half).astype(np.float64) for half in halves)
    return high, low


def _in_halves(a: Word, a_exponent: Word, b: Word, b_exponent: Word) -> Limbs:
    """Three products do for four, as Karatsuba has it."""
    (a_high, a_low), (b_high, b_low) = _halves(a, a_exponent), _halves(b, b_exponent)
    pairs = (a_high, b_high), (a_low, b_low), (a_high + a_low, b_high + b_low)
    high, low, both = (_dot(*pair, np.float64).astype(np.int64) for pair in pairs)
    total: Limbs = [0] * _LIMBS
    for k, part in enumerate([low, both - high - low, high]):
        limbs.deposit(total, (part & limbs.DIGIT).sum(1), _HALF * k)
        limbs.deposit(total, (part >> limbs.BITS).sum(1), _HALF * k + limbs.BITS)
    return total


def _with_infinities(result: Word, a: Word, b: Word) -> Word:
    """It is infinite if all its terms that are not finite are so, with one sign. Else it is NaN."""

    def signs(x: Word) -> tuple[Any, Any]:
        sign = jnp.where(is_negative(x), np.int8(-1), np.int8(1)) * ((size_of(x) - 1) < INF)
        return sign, sign * (size_of(x) == INF)

    (a_sign, a_infinite), (b_sign, b_infinite) = signs(a), signs(b)
    votes = (_dot(a_infinite, b_sign, np.int32) + _dot(a_sign, b_infinite, np.int32)).sum(
        1, np.int32
    )
    count = (size_of(a) >= INF).sum((1, 3), np.int32)[..., None] + (size_of(b) >= INF).sum(
        (1, 2), np.int32
    )[:, None]
    return where(
        count == 0, result, where(votes == count, INF, where(votes == -count, INF | TOP, NAN))
    )


def _stacked(a: jax.Array, b: jax.Array, multiply: Callable[..., Limbs]) -> Word:
    """For [batch, rows, terms] and [batch, terms, columns]."""
    left, right = _in_groups(pattern_of(a), 2), _in_groups(pattern_of(b), 1)
    a_largest = size_of(left).max((1, 3), keepdims=True)
    b_largest = size_of(right).max((1, 2), keepdims=True)
    a_exponent, b_exponent = unpacked(a_largest).exponent, unpacked(b_largest).exponent
    total = multiply(left, a_exponent, right, b_exponent)
    value, negative = limbs.total_of(total, (a_exponent + b_exponent)[:, 0] - 2 * KEPT_BITS)
    result = where(value.fraction[0] == 0, 0, packed(value, a.dtype) | where(negative, TOP, 0))
    finite = words.maximum(a_largest.max(), b_largest.max()) < INF
    return lax.cond(finite, lambda result, *_: result, _with_infinities, result, left, right)


@np.errstate(over="ignore")
def contracted(a: jax.Array, b: jax.Array, numbers: Any, *, fast: bool) -> jax.Array:
    """As `lax.dot_general`."""
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    rows = [axis for axis in range(a.ndim) if axis not in (*a_summed, *a_batch)]
    columns = [axis for axis in range(b.ndim) if axis not in (*b_summed, *b_batch)]
    shape = [*(a.shape[axis] for axis in (*a_batch, *rows)), *(b.shape[axis] for axis in columns)]
    if not (a.size and b.size):
        return jnp.zeros(shape, a.dtype)

    def arranged(x: jax.Array, *groups: Any) -> jax.Array:
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([*itertools.chain(*groups)]).reshape(sizes)

    stacks = arranged(a, a_batch, rows, a_summed), arranged(b, b_batch, b_summed, columns)
    with jax.enable_x64(fast):
        return float_of(_stacked(*stacks, _in_halves if fast else _in_digits), a.dtype).reshape(
            shape
        )
