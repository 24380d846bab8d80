"""Records of quotients and remainders."""

from functools import partial

import jax
import numpy as np

from xla_ops import ops
from xla_ops.catalog import complex_functions, lists
from xla_ops.catalog.arithmetic import FLOOR, add_to_odd, quotients
from xla_ops.catalog.record import Op, by_zero, lossless, spread
from xla_ops.numbers import integers, intervals, reals
from xla_ops.numbers.enclosures import directly
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.reference import Reference
from xla_ops.numbers.steps import in_steps
from xla_ops.program.primitives import Rounding

DIV = Reference(fast=np.divide, exact=reals.div, error=None, native=np.divide)
_QUOTIENT_RULE = (lambda x, y: 1 / y, lambda x, y: -x / y**2)


def _divides(x: jax.Array, y: jax.Array) -> jax.Array:
    return (y == 0) | (ops.remainder(x, y) == 0)


def _floor_mod(x: Array, y: Array) -> Array:
    rest = np.fmod(x, y)
    moved = np.where(np.signbit(rest) == np.signbit(y), rest, add_to_odd(rest, y))
    return np.where(rest == 0, np.copysign(0.0, y), moved)


def _multiples(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Integer quotients, exact and nearly so, and quotients at the format's limits."""
    y = np.concatenate(
        [spread(fmt, rng, 128), rng.integers(-50, 50, 128), rng.integers(-50, 50, 128) / 10]
    )
    extreme = quotients(fmt, rng)
    return [
        np.concatenate([y * rng.integers(-9, 10, y.size), extreme[0]]),
        np.concatenate([y, extreme[1]]),
    ]


_quotient = partial(
    Op,
    complex=complex_functions.DIV,
    hard=_multiples,
    hard_complex=complex_functions.cancelling,
    slopes=_QUOTIENT_RULE,
    breaks=(by_zero, by_zero),
    poles=True,
    enclose=directly(intervals.div),
)
_integer_division = partial(
    Op, hard=_multiples, listed=lists.non_zero_divisors, breaks=(_divides, _divides), jumps=(0, 1)
)

OPS = (
    _quotient(
        ops.div,
        DIV,
        ("Divide",),
        integer=integers.truncate_div,
        listed=lists.quotients,
        contexts_when_quick=True,
    ),
    _quotient(ops.real_div, DIV),
    _integer_division(
        ops.truncate_div,
        in_steps(DIV, lossless(np.trunc, reals.trunc)),
        integer=integers.truncate_div,
        flat=True,
        poles=True,
    ),
    _integer_division(
        ops.floor_div, in_steps(DIV, FLOOR), integer=integers.floor_div, flat=True, poles=True
    ),
    _integer_division(
        ops.remainder,
        lossless(np.fmod, reals.remainder),
        ("Rem", "TruncateMod"),
        integer=integers.remainder,
        slopes=(lambda x, y: 1.0, lambda x, y: -ops.truncate_div(x, y)),
        primitives=("rem",),
        rounding=Rounding.ONCE,
    ),
    _integer_division(
        ops.floor_mod,
        Reference(fast=_floor_mod, exact=reals.floor_mod, error=None),
        integer=integers.floor_mod,
        slopes=(lambda x, y: 1.0, lambda x, y: -ops.floor_div(x, y)),
    ),
)
