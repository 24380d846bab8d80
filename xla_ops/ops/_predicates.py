"""Comparisons and tests. Their results are bool."""

import jax
from jax import lax

from xla_ops.formats import FLOATS
from xla_ops.ops._operands import Operand, op


@op(*FLOATS)
def is_finite(x: Operand, /) -> jax.Array:
    """Whether x is neither infinite nor NaN."""
    return lax.is_finite(x)


@op(*FLOATS)
def equal(x: Operand, y: Operand, /) -> jax.Array:
    """x == y. The two zeros are equal, and NaN equals nothing."""
    return lax.eq(x, y)


@op(*FLOATS)
def not_equal(x: Operand, y: Operand, /) -> jax.Array:
    """x != y. True if either is NaN."""
    return lax.ne(x, y)


@op(*FLOATS)
def greater(x: Operand, y: Operand, /) -> jax.Array:
    """x > y. False if either is NaN."""
    return lax.gt(x, y)


@op(*FLOATS)
def greater_equal(x: Operand, y: Operand, /) -> jax.Array:
    """x >= y. False if either is NaN."""
    return lax.ge(x, y)


@op(*FLOATS)
def less(x: Operand, y: Operand, /) -> jax.Array:
    """x < y. False if either is NaN."""
    return lax.lt(x, y)


@op(*FLOATS)
def less_equal(x: Operand, y: Operand, /) -> jax.Array:
    """x <= y. False if either is NaN."""
    return lax.le(x, y)
