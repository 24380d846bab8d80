"""The ops for the error, gamma and zeta functions.

Each calls JAX's own function, so its accuracy is that of XLA's lowering. `@op` checks the operands
and jits it.
"""

from typing import Any

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero

from xla_ops.numbers.formats import FLOATS
from xla_ops.ops._operands import Operand, op


@op(*FLOATS)
def erf(x: Operand, /) -> jax.Array:
    """The error function: 2 / sqrt(pi) times the integral of exp(-t^2) from 0 to x."""
    return lax.erf(x)


@op(*FLOATS)
def erfc(x: Operand, /) -> jax.Array:
    """1 - erf(x)."""
    return lax.erfc(x)


@op(*FLOATS)
def erf_inv(x: Operand, /) -> jax.Array:
    """The inverse of erf: infinite at 1 and -1, NaN beyond."""
    return lax.erf_inv(x)


@op(*FLOATS)
def lgamma(x: Operand, /) -> jax.Array:
    """log|gamma(x)|: +inf at zero, at the negative integers and at both infinities."""
    return lax.lgamma(x)


@op(*FLOATS)
def digamma(x: Operand, /) -> jax.Array:
    """The derivative of lgamma: -inf at +0, +inf at -0, NaN at the negative integers."""
    return lax.digamma(x)


@op(*FLOATS)
def zeta(x: Operand, q: Operand, /) -> jax.Array:
    """Hurwitz's zeta: the sum of (q + k)^-x over k from 0.

    It is +inf at x = 1 and NaN below. q may be negative only for a whole x. At the poles q = 0, -1,
    -2 and so on, it is +inf for an even x and otherwise NaN. Only q has a gradient.
    """
    return _zeta(x, q)


def _zeta_jvp(
    operands: tuple[jax.Array, ...], tangents: tuple[Any, ...]
) -> tuple[jax.Array, jax.Array]:
    (x, q), (dx, dq) = operands, tangents
    if not isinstance(dx, SymbolicZero):
        raise NotImplementedError("zeta has a gradient in q, but none in x")
    return _zeta(x, q), -x * _zeta(x + 1, q) * dq


_zeta = jax.custom_jvp(lax.zeta)
_zeta.defjvp(_zeta_jvp, symbolic_zeros=True)
