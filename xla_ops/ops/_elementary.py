"""Elementary and special functions, each as XLA lowers it."""

import jax
from jax import lax

from xla_ops.formats import FLOATS
from xla_ops.ops._operands import Operand, op


@op(*FLOATS)
def exp(x: Operand, /) -> jax.Array:
    """e to the power x."""
    return lax.exp(x)


@op(*FLOATS)
def log(x: Operand, /) -> jax.Array:
    """The natural logarithm: -inf at either zero, NaN below."""
    return lax.log(x)


@op(*FLOATS)
def pow(x: Operand, y: Operand, /) -> jax.Array:
    """x to the power y, with C99's special cases: pow(x, 0) and pow(1, y) are always 1."""
    return lax.pow(x, y)


@op(*FLOATS)
def sin(x: Operand, /) -> jax.Array:
    """The sine of x radians."""
    return lax.sin(x)


@op(*FLOATS)
def cos(x: Operand, /) -> jax.Array:
    """The cosine of x radians."""
    return lax.cos(x)


@op(*FLOATS)
def atan2(x: Operand, y: Operand, /) -> jax.Array:
    """The angle of the point (y, x), from -pi to pi: atan(x / y) in the right quadrant."""
    return lax.atan2(x, y)


@op(*FLOATS)
def tanh(x: Operand, /) -> jax.Array:
    """The hyperbolic tangent."""
    return lax.tanh(x)


@op(*FLOATS)
def erf(x: Operand, /) -> jax.Array:
    """The error function: 2 / sqrt(pi) times the integral of exp(-t^2) from 0 to x."""
    return lax.erf(x)
