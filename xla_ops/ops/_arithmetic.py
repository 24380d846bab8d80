"""Arithmetic, signs and roundings."""

import jax
from jax import lax

from xla_ops.formats import FLOATS
from xla_ops.ops._operands import Operand, op


@op(*FLOATS)
def abs(x: Operand, /) -> jax.Array:
    """|x|."""
    return lax.abs(x)


@op(*FLOATS)
def neg(x: Operand, /) -> jax.Array:
    """-x. The sign of a zero changes too."""
    return lax.neg(x)


@op(*FLOATS)
def sign(x: Operand, /) -> jax.Array:
    """-1 for x < 0 and 1 for x > 0. A zero keeps its sign, and NaN stays NaN."""
    return lax.sign(x)


@op(*FLOATS)
def floor(x: Operand, /) -> jax.Array:
    """The largest whole number that is not above x."""
    return lax.floor(x)


@op(*FLOATS)
def ceil(x: Operand, /) -> jax.Array:
    """The smallest whole number that is not below x."""
    return lax.ceil(x)


@op(*FLOATS)
def round(x: Operand, /) -> jax.Array:
    """The nearest whole number. Halves go away from zero, unlike in `jnp.round`."""
    return lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO)


@op(*FLOATS)
def add(x: Operand, y: Operand, /) -> jax.Array:
    """x + y."""
    return lax.add(x, y)


@op(*FLOATS)
def sub(x: Operand, y: Operand, /) -> jax.Array:
    """x - y."""
    return lax.sub(x, y)


@op(*FLOATS)
def mul(x: Operand, y: Operand, /) -> jax.Array:
    """x * y."""
    return lax.mul(x, y)


@op(*FLOATS)
def div(x: Operand, y: Operand, /) -> jax.Array:
    """x / y."""
    return lax.div(x, y)


@op(*FLOATS)
def maximum(x: Operand, y: Operand, /) -> jax.Array:
    """The larger operand, with -0 below +0. NaN if either is NaN."""
    return lax.max(x, y)


@op(*FLOATS)
def minimum(x: Operand, y: Operand, /) -> jax.Array:
    """The smaller operand, with -0 below +0. NaN if either is NaN."""
    return lax.min(x, y)
