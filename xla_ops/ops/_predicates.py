"""Comparisons and tests. Their results are bool."""

import jax
import jax.numpy as jnp
from jax import lax

from xla_ops.numbers.formats import ALL_INTEGERS, BOOL, COMPLEXES, FLOAT8S, FLOATS
from xla_ops.ops._operands import Operand, op


@op(*FLOAT8S, *FLOATS)
def is_finite(x: Operand, /) -> jax.Array:
    """Whether x is neither infinite nor NaN."""
    return lax.is_finite(x)


@op(*FLOAT8S, *FLOATS)
def is_nan(x: Operand, /) -> jax.Array:
    """Whether x is NaN."""
    return jnp.isnan(x)


@op(*FLOAT8S, *FLOATS)
def is_inf(x: Operand, /) -> jax.Array:
    """Whether x is an infinity of either sign."""
    return jnp.isinf(x)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES, BOOL)
def equal(x: Operand, y: Operand, /) -> jax.Array:
    """x == y. The two zeros are equal, and NaN equals nothing."""
    return lax.eq(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES, BOOL)
def not_equal(x: Operand, y: Operand, /) -> jax.Array:
    """x != y. True if either is NaN."""
    return lax.ne(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, BOOL)
def greater(x: Operand, y: Operand, /) -> jax.Array:
    """x > y. False if either is NaN."""
    return lax.gt(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, BOOL)
def greater_equal(x: Operand, y: Operand, /) -> jax.Array:
    """x >= y. False if either is NaN."""
    return lax.ge(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, BOOL)
def less(x: Operand, y: Operand, /) -> jax.Array:
    """x < y. False if either is NaN."""
    return lax.lt(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, BOOL)
def less_equal(x: Operand, y: Operand, /) -> jax.Array:
    """x <= y. False if either is NaN."""
    return lax.le(x, y)
