"""The ops for roots, exponentials, logarithms and trigonometric functions.

Each calls JAX's own function, so its accuracy is that of XLA's lowering. `@op` checks the operands
and jits it.
"""

import jax
import jax.numpy as jnp
from jax import lax

from xla_ops.numbers.formats import ALL_INTEGERS, COMPLEXES, FLOAT8S, FLOATS
from xla_ops.ops import _integer
from xla_ops.ops._operands import Operand, op


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def sqrt(x: Operand, /) -> jax.Array:
    """The square root: -0 at -0, NaN below. Complex: cut along the negative real axis."""
    return lax.sqrt(x)


@op(*FLOAT8S, *FLOATS)
def rsqrt(x: Operand, /) -> jax.Array:
    """1 / sqrt(x): infinite at a zero, with its sign, and NaN below."""
    return lax.rsqrt(x)


@op(*FLOAT8S, *FLOATS)
def cbrt(x: Operand, /) -> jax.Array:
    """The real cube root."""
    return lax.cbrt(x)


@op(*FLOAT8S, *FLOATS)
def hypot(x: Operand, y: Operand, /) -> jax.Array:
    """sqrt(x^2 + y^2), without overflow on the way. Infinite if either is, even beside NaN."""
    return jnp.hypot(x, y)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def exp(x: Operand, /) -> jax.Array:
    """e to the power x."""
    return lax.exp(x)


@op(*FLOAT8S, *FLOATS)
def exp2(x: Operand, /) -> jax.Array:
    """2 to the power x."""
    return lax.exp2(x)


@op(*FLOAT8S, *FLOATS)
def expm1(x: Operand, /) -> jax.Array:
    """exp(x) - 1."""
    return lax.expm1(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def log(x: Operand, /) -> jax.Array:
    """The natural logarithm: -inf at either zero, NaN below. Complex: cut along the negative real axis."""
    return lax.log(x)


@op(*FLOAT8S, *FLOATS)
def log1p(x: Operand, /) -> jax.Array:
    """log(1 + x)."""
    return lax.log1p(x)


@op(*FLOAT8S, *FLOATS)
def log2(x: Operand, /) -> jax.Array:
    """The logarithm to base 2."""
    return jnp.log2(x)


@op(*FLOAT8S, *FLOATS)
def log10(x: Operand, /) -> jax.Array:
    """The logarithm to base 10."""
    return jnp.log10(x)


@op(*FLOAT8S, *FLOATS)
def logistic(x: Operand, /) -> jax.Array:
    """1 / (1 + exp(-x))."""
    return lax.logistic(x)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS)
def pow(x: Operand, y: Operand, /) -> jax.Array:
    """x to the power y, as C99's pow. Integers wrap, and a negative power is 0 unless |x| is 1."""
    return _integer.power(x, y) if x.dtype in ALL_INTEGERS else lax.pow(x, y)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def sin(x: Operand, /) -> jax.Array:
    """The sine of x radians."""
    return lax.sin(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def cos(x: Operand, /) -> jax.Array:
    """The cosine of x radians."""
    return lax.cos(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def tan(x: Operand, /) -> jax.Array:
    """The tangent of x radians."""
    return lax.tan(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def asin(x: Operand, /) -> jax.Array:
    """The inverse sine, from -pi/2 to pi/2. NaN outside [-1, 1]. Complex: cut along the real axis there."""
    return lax.asin(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def acos(x: Operand, /) -> jax.Array:
    """The inverse cosine, from 0 to pi. NaN outside [-1, 1]. Complex: cut along the real axis there."""
    return lax.acos(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def atan(x: Operand, /) -> jax.Array:
    """The inverse tangent, from -pi/2 to pi/2. Complex: cut along the imaginary axis beyond i and -i."""
    return lax.atan(x)


@op(*FLOAT8S, *FLOATS)
def atan2(x: Operand, y: Operand, /) -> jax.Array:
    """The angle of the point (y, x), from -pi to pi: atan(x / y) in the right quadrant."""
    return lax.atan2(x, y)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def sinh(x: Operand, /) -> jax.Array:
    """The hyperbolic sine."""
    return lax.sinh(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def cosh(x: Operand, /) -> jax.Array:
    """The hyperbolic cosine."""
    return lax.cosh(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def tanh(x: Operand, /) -> jax.Array:
    """The hyperbolic tangent."""
    return lax.tanh(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def asinh(x: Operand, /) -> jax.Array:
    """The inverse hyperbolic sine. Complex: cut along the imaginary axis beyond i and -i."""
    return lax.asinh(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def acosh(x: Operand, /) -> jax.Array:
    """The inverse hyperbolic cosine. NaN below 1. Complex: cut along the real axis there."""
    return lax.acosh(x)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def atanh(x: Operand, /) -> jax.Array:
    """The inverse hyperbolic tangent: infinite at 1 and -1, NaN beyond. Complex: cut along the real axis there."""
    return lax.atanh(x)
