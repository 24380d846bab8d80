"""What the fast paths share. They run on a CPU alone, and give the bits of the integer forms.

A fast form has a float64 value that is within `Function.doubt` float64 ULPs of the exact one, however
the compiler fuses or reorders its steps. That decides the rounding for all but some dozens of the
2^32 inputs. So the value is nudged by that many ULPs before it is rounded, up or down by a parity of
the input's bits. The parity's masks are solved for, so that each hard input goes the right way.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers.formats import DType
from xla_ops.rounded._floats import TINY, size_of
from xla_ops.rounded._words import Word, signed, where

_SMALLEST, _TINY = 2.0**-149, 2.0**-126
# Its powers stir a key's bits, so that each further mask can set 32 more parities.
_STIR = 0x9E3779B1


class Function(NamedTuple):
    """A unary function on float32 patterns."""

    in_integers: Callable[[Word, DType], Word]
    in_float64: Callable[[Word, Any], Word]
    """Also takes the nudge."""
    doubt: int
    key: Callable[[Word], Word] = size_of
    """What is the same for inputs that are hard in the same way."""


def stirred(key: Word, count: int) -> list[Word]:
    return [key * np.uint32(pow(_STIR, power, 1 << 32)) for power in range(count)]


def nudge_of(function: Function, x: Word, masks: Sequence[Word]) -> Any:
    if not len(masks):
        return np.int64(0)
    picked = map(operator.and_, stirred(function.key(x), len(masks)), masks)
    parity = signed(lax.population_count(functools.reduce(operator.xor, picked)) & 1)
    return (parity * (2 * function.doubt) - function.doubt).astype(np.int64)


def bits_of(value: Any) -> Any:
    return lax.bitcast_convert_type(value, np.int64)


def from_bits(bits: Any) -> Any:
    return lax.bitcast_convert_type(bits, np.float64)


def value_of_normal(x: Word) -> Any:
    return lax.bitcast_convert_type(x, np.float32).astype(np.float64)


def value_of(size: Word) -> Any:
    """A cast would flush a subnormal."""
    return jnp.where(
        size < TINY, signed(size).astype(np.float64) * _SMALLEST, value_of_normal(size)
    )


def nearest_normal(value: Any, nudge: Any) -> Word:
    """The float32 pattern. A positive nudge moves away from zero."""
    return lax.bitcast_convert_type(from_bits(bits_of(value) + nudge).astype(np.float32), np.uint32)


def lifted(size: Any) -> tuple[Any, Word]:
    """A subnormal moved into the binade above, which is spaced alike, and what its pattern gains."""
    low = size < _TINY
    return jnp.where(low, size + _TINY, size), where(low, TINY, 0)


def nearest(size: Any, nudge: Any) -> Word:
    value, gained = lifted(size)
    return nearest_normal(value, nudge) - gained


def fenced(value: Any) -> Any:
    """Fast-math may not merge the steps before this with those after it.

    It clears the last bit, which costs nothing where the value is exact and has one to spare.
    """
    return from_bits(bits_of(value) & -2)


def polynomial(coefficients: Any, x: Any) -> Any:
    """With the constant term first."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1])
