"""The ops for quotients and remainders.

Floats go to XLA's own division. Integers go to `_integer`, which fixes the results that XLA leaves
open.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from xla_ops.numbers.formats import ALL_INTEGERS, COMPLEXES, FLOAT8S, FLOATS
from xla_ops.ops import _integer
from xla_ops.ops._operands import Operand, op


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS, *COMPLEXES)
def div(x: Operand, y: Operand, /) -> jax.Array:
    """x / y. Integers round toward zero; x / 0 has all bits set, and MIN / -1 is MIN."""
    return _integer.div(x, y) if x.dtype in ALL_INTEGERS else lax.div(x, y)


@op(*FLOAT8S, *FLOATS, *COMPLEXES)
def real_div(x: Operand, y: Operand, /) -> jax.Array:
    """x / y, for float and complex operands only."""
    return lax.div(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS)
def truncate_div(x: Operand, y: Operand, /) -> jax.Array:
    """The rounded quotient x / y, then rounded toward zero. For integers it is `div`."""
    return _integer.div(x, y) if x.dtype in ALL_INTEGERS else jnp.trunc(lax.div(x, y))


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS)
def floor_div(x: Operand, y: Operand, /) -> jax.Array:
    """The floor of the rounded quotient, unlike `jnp.floor_divide`. Integer x / 0 has all bits set."""
    return _integer.floor_div(x, y) if x.dtype in ALL_INTEGERS else lax.floor(lax.div(x, y))


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS)
def remainder(x: Operand, y: Operand, /) -> jax.Array:
    """x - y * trunc(x / y), exactly, with the sign of x, as C's fmod. Integer x % 0 is x."""
    return _integer.rem(x, y) if x.dtype in ALL_INTEGERS else lax.rem(x, y)


@op(*FLOAT8S, *FLOATS, *ALL_INTEGERS)
def floor_mod(x: Operand, y: Operand, /) -> jax.Array:
    """x - y * floor(x / y), with the sign of y even if it is zero. Integer x % 0 is x."""
    return _integer.floor_mod(x, y) if x.dtype in ALL_INTEGERS else _floor_mod(x, y)


@jax.custom_jvp
def _floor_mod(x: jax.Array, y: jax.Array) -> jax.Array:
    if x.dtype in FLOAT8S:
        # Not all of these have a sign bit to read. Float32 is too wide to round a sum twice.
        return _floor_mod(x.astype(jnp.float32), y.astype(jnp.float32)).astype(x.dtype)
    rest = lax.rem(x, y)
    rest_bits, y_bits = (
        lax.bitcast_convert_type(z, f"int{8 * z.dtype.itemsize}") for z in (rest, y)
    )
    zero = lax.bitcast_convert_type(y_bits & jnp.iinfo(y_bits.dtype).min, y.dtype)
    return jnp.where(rest_bits ^ y_bits < 0, jnp.where(rest == 0, zero, rest + y), rest)


# The selects above would lose the gradient where the result is zero.
@functools.partial(_floor_mod.defjvp, symbolic_zeros=True)
def _floor_mod_jvp(
    operands: tuple[jax.Array, ...], tangents: tuple[Any, ...]
) -> tuple[jax.Array, jax.Array]:
    (x, y), (dx, dy) = operands, tangents
    if isinstance(dy, SymbolicZero):
        return _floor_mod(x, y), dx
    along_y = -lax.floor(x / y) * dy
    return _floor_mod(x, y), along_y if isinstance(dx, SymbolicZero) else dx + along_y
