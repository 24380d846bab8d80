"""Complex numbers and their parts."""

import jax
from jax import lax

from xla_ops.numbers.formats import COMPLEXES, FLOAT32, FLOAT64
from xla_ops.ops._operands import Operand, op


@op(FLOAT32, FLOAT64)
def complex(x: Operand, y: Operand, /) -> jax.Array:
    """x + yi, with both parts kept exactly."""
    return lax.complex(x, y)


@op(*COMPLEXES)
def real(x: Operand, /) -> jax.Array:
    """The real part."""
    return lax.real(x)


@op(*COMPLEXES)
def imag(x: Operand, /) -> jax.Array:
    """The imaginary part."""
    return lax.imag(x)


@op(*COMPLEXES)
def conj(x: Operand, /) -> jax.Array:
    """The complex conjugate."""
    return lax.conj(x)
