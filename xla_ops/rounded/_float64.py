"""Helpers for the fast forms, which compute a rounded op in float64 on a CPU.

A fast form must give the same bits as the op's integer form. Its float64 value is within
`UnaryForms.error_ulps` float64 ULPs of the exact one, however the compiler fuses or reorders it.
That decides the rounding for all but some dozens of the 2^32 inputs, the *hard inputs*. So the
value is *nudged* by that many ULPs before it is rounded, up or down according to a parity of the
input's bits. `scripts/rounded_hard_inputs.py` solves for the masks that select those bits, so that
each hard input is nudged the right way.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers.formats import Array, DType
from xla_ops.rounded._floats import TINY, magnitude_of
from xla_ops.rounded._words import Word, signed, where

Nudge: TypeAlias = jax.Array | np.int64 | int

# Float32's smallest subnormal and smallest normal number.
SMALLEST, _TINY = 2.0**-149, 2.0**-126
# The powers of this number scramble a key's bits, so that each further mask can set 32 more parities.
_SCRAMBLER = 0x9E3779B1


class UnaryForms(NamedTuple):
    """The integer form and the fast form of a unary op. Both map float32 patterns to patterns."""

    in_integers: Callable[[Word, DType], Word]
    in_float64: Callable[[Word, Nudge], Word]
    """The fast form, which takes a pattern and its nudge."""
    error_ulps: int
    """A bound on the error of the fast form's value, in float64 ULPs."""
    key: Callable[[Word], Word] = magnitude_of
    """Maps inputs that need the same nudge, such as x and -x, to one word to take the parity of."""


def scrambled(key: Word, count: int) -> list[Word]:
    return [key * np.uint32(pow(_SCRAMBLER, power, 1 << 32)) for power in range(count)]


def _parity(word: Word) -> Word:
    """Returns -1 where an odd number of bits is set, and else 0. AVX2 has no instruction to count."""
    pairs = word ^ word >> 1
    nibbles = (pairs ^ pairs >> 2) & 0x11111111
    # The product adds the eight nibbles' parities in its top bit, which no carry reaches.
    return signed(nibbles * np.uint32(0x88888888)) >> 31


def nudge_of(function: UnaryForms, x: Word, masks: Sequence[Word]) -> Nudge:
    if not len(masks):
        return np.int64(0)
    picked = map(operator.and_, scrambled(function.key(x), len(masks)), masks)
    is_odd = _parity(functools.reduce(operator.xor, picked))
    return ((is_odd & 2 * function.error_ulps) - function.error_ulps).astype(np.int64)


def bits_of(value: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(value, np.int64)


def from_bits(bits: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(bits, np.float64)


def value_of_normal(x: Word) -> jax.Array:
    return lax.bitcast_convert_type(x, np.float32).astype(np.float64)


def value_of(magnitude: Word) -> jax.Array:
    """Converts the pattern of a magnitude to float64. A plain cast would flush a subnormal."""
    return jnp.where(
        magnitude < TINY,
        signed(magnitude).astype(np.float64) * SMALLEST,
        value_of_normal(magnitude),
    )


def nearest_normal(value: jax.Array, nudge: Nudge) -> Word:
    """Rounds to the pattern of a normal float32. A positive nudge moves away from zero."""
    return lax.bitcast_convert_type(from_bits(bits_of(value) + nudge).astype(np.float32), np.uint32)


def lifted(magnitude: jax.Array) -> tuple[jax.Array, Word]:
    """Moves a subnormal into the lowest normal binade, where a cast cannot flush it.

    That binade has the same spacing, so the rounding is the same. The second result is the offset
    to subtract from the rounded pattern.
    """
    is_subnormal = magnitude < _TINY
    return jnp.where(is_subnormal, magnitude + _TINY, magnitude), where(is_subnormal, TINY, 0)


def nearest(magnitude: jax.Array, nudge: Nudge) -> Word:
    value, offset = lifted(magnitude)
    return nearest_normal(value, nudge) - offset


def fenced(value: jax.Array) -> jax.Array:
    """Keeps fast-math from merging the operations before this call with those after it.

    The fence clears the last bit, which loses nothing where the value is exact with a bit to spare.
    """
    return from_bits(bits_of(value) & -2)


def quotient(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns a / b in such a way that it stays in one loop with the operations around it.

    With jax 0.10.2, XLA writes a quotient to memory if it is used more than once. Here its one use
    is a flip of the sign bit, which XLA does not see through and LLVM cancels.
    """
    return from_bits(bits_of(-a / b) ^ np.int64(-1 << 63))


def polynomial(coefficients: Array, x: jax.Array) -> jax.Array:
    """Evaluates a polynomial by Horner's rule. The constant term comes first."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1])
