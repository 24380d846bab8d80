"""Ops on bits and on truth values."""

import jax
from jax import lax

from xla_ops.numbers.formats import ALL_INTEGERS, BOOL
from xla_ops.ops import _integer
from xla_ops.ops._operands import Operand, op


@op(*ALL_INTEGERS, BOOL)
def bitwise_and(x: Operand, y: Operand, /) -> jax.Array:
    """The bits that are set in both."""
    return lax.bitwise_and(x, y)


@op(*ALL_INTEGERS, BOOL)
def bitwise_or(x: Operand, y: Operand, /) -> jax.Array:
    """The bits that are set in either."""
    return lax.bitwise_or(x, y)


@op(*ALL_INTEGERS, BOOL)
def bitwise_xor(x: Operand, y: Operand, /) -> jax.Array:
    """The bits that are set in exactly one."""
    return lax.bitwise_xor(x, y)


@op(*ALL_INTEGERS, BOOL)
def bitwise_not(x: Operand, /) -> jax.Array:
    """Every bit flipped."""
    return lax.bitwise_not(x)


@op(*ALL_INTEGERS)
def left_shift(x: Operand, y: Operand, /) -> jax.Array:
    """x * 2^y, wrapped. A negative or oversized y shifts everything out."""
    return _integer.left_shift(x, y)


@op(*ALL_INTEGERS)
def right_shift(x: Operand, y: Operand, /) -> jax.Array:
    """floor(x / 2^y), which keeps the sign. A negative or oversized y shifts everything out."""
    return _integer.right_shift(x, y)


@op(BOOL)
def logical_and(x: Operand, y: Operand, /) -> jax.Array:
    """Whether both are true."""
    return lax.bitwise_and(x, y)


@op(BOOL)
def logical_or(x: Operand, y: Operand, /) -> jax.Array:
    """Whether either is true."""
    return lax.bitwise_or(x, y)


@op(BOOL)
def logical_not(x: Operand, /) -> jax.Array:
    """Whether x is false."""
    return lax.bitwise_not(x)
