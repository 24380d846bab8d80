"""Integer kernels for the public ops, with the same result on every backend.

XLA leaves some results open: division by zero, MIN / -1, and shifts by the width or more. These
functions select a stated result there, and never pass XLA a divisor that could trap.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers.formats import INT4S, integer_range, width


def _is_signed(x: jax.Array) -> bool:
    return integer_range(x.dtype)[0] < 0


def absolute(x: jax.Array) -> jax.Array:
    if not _is_signed(x):
        return x
    # `lax.abs` refuses int4.
    return jnp.where(x < 0, -x, x) if x.dtype in INT4S else lax.abs(x)


def _safe_divisor(x: jax.Array, y: jax.Array) -> jax.Array:
    """Puts 1 in place of a divisor that traps, since XLA's constant folder crashes on those."""
    overflows = (x == jnp.iinfo(x.dtype).min) & (y == -1) if _is_signed(x) else False
    return jnp.where((y == 0) | overflows, 1, y)


def div(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(y == 0, ~jnp.zeros_like(x), lax.div(x, _safe_divisor(x, y)))


def rem(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(y == 0, x, lax.rem(x, _safe_divisor(x, y)))


def _truncation_rounds_up(x: jax.Array, y: jax.Array) -> jax.Array:
    return (y != 0) & (rem(x, y) != 0) & ((x < 0) != (y < 0))


def floor_div(x: jax.Array, y: jax.Array) -> jax.Array:
    return div(x, y) - _truncation_rounds_up(x, y).astype(x.dtype)


def floor_mod(x: jax.Array, y: jax.Array) -> jax.Array:
    return rem(x, y) + jnp.where(_truncation_rounds_up(x, y), y, 0)


def power(x: jax.Array, y: jax.Array) -> jax.Array:
    """Squares and multiplies over every bit of the exponent. `jnp.power` stops after six."""

    def step(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        result, square, exponent = state
        return jnp.where(exponent & 1, result * square, result), square * square, exponent >> 1

    result, _, _ = lax.fori_loop(0, width(x.dtype), step, (jnp.ones_like(x), x, y))
    return jnp.where((y < 0) & (absolute(x) != 1), 0, result)


def _is_valid_shift(y: jax.Array) -> jax.Array:
    return (y >= 0) & (y < width(y.dtype))


def left_shift(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(_is_valid_shift(y), lax.shift_left(x, y), 0)


def right_shift(x: jax.Array, y: jax.Array) -> jax.Array:
    if not _is_signed(x):
        return jnp.where(_is_valid_shift(y), lax.shift_right_logical(x, y), 0)
    all_but_the_sign = np.asarray(width(y.dtype) - 1, y.dtype)
    return lax.shift_right_arithmetic(x, jnp.where(_is_valid_shift(y), y, all_but_the_sign))
