"""Arithmetic, signs and roundings. Integer results wrap around."""

import jax
from jax import lax

from xla_ops.numbers.formats import ALL_INTEGERS, BOOL, COMPLEXES, FLOAT8S, FLOATS
from xla_ops.ops import _integer
from xla_ops.ops._operands import Operand, op


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES)
def abs(x: Operand, /) -> jax.Array:
    """|x|, which is real for a complex x. The most negative integer stays as it is."""
    return _integer.absolute(x) if x.dtype in ALL_INTEGERS else lax.abs(x)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES)
def neg(x: Operand, /) -> jax.Array:
    """-x. The sign of a zero changes too."""
    return lax.neg(x)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS)
def sign(x: Operand, /) -> jax.Array:
    """-1 for x < 0 and 1 for x > 0. A zero keeps its sign, and NaN stays NaN."""
    return lax.sign(x)


@op(*FLOAT8S, *FLOATS)
def floor(x: Operand, /) -> jax.Array:
    """The largest whole number that is not above x."""
    return lax.floor(x)


@op(*FLOAT8S, *FLOATS)
def ceil(x: Operand, /) -> jax.Array:
    """The smallest whole number that is not below x."""
    return lax.ceil(x)


@op(*FLOAT8S, *FLOATS)
def round(x: Operand, /) -> jax.Array:
    """The nearest whole number. Halves go away from zero, unlike in `jnp.round`."""
    return lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO)


@op(*FLOAT8S, *FLOATS)
def round_nearest_even(x: Operand, /) -> jax.Array:
    """The nearest whole number. Halves go to the even one."""
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES)
def add(x: Operand, y: Operand, /) -> jax.Array:
    """x + y."""
    return lax.add(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES)
def sub(x: Operand, y: Operand, /) -> jax.Array:
    """x - y."""
    return lax.sub(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES)
def mul(x: Operand, y: Operand, /) -> jax.Array:
    """x * y."""
    return lax.mul(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS)
def squared_difference(x: Operand, y: Operand, /) -> jax.Array:
    """(x - y) * (x - y), with each step rounded."""
    return lax.square(lax.sub(x, y))


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, BOOL)
def maximum(x: Operand, y: Operand, /) -> jax.Array:
    """The larger operand, with -0 below +0. NaN if either is NaN."""
    return lax.max(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, BOOL)
def minimum(x: Operand, y: Operand, /) -> jax.Array:
    """The smaller operand, with -0 below +0. NaN if either is NaN."""
    return lax.min(x, y)


@op(*FLOATS)
def nextafter(x: Operand, y: Operand, /) -> jax.Array:
    """The neighbour of x in the direction of y, or y if they are equal. Its slope in x is 1."""
    return _nextafter(x, y)


_nextafter = jax.custom_jvp(lax.nextafter)
_nextafter.defjvp(lambda operands, tangents: (_nextafter(*operands), tangents[0]))
