"""Records of the functions of `jax.numpy` that are more than one primitive, with NumPy's meanings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flint import arb

from xla_ops import ops
from xla_ops.catalog import arithmetic, division, exponential
from xla_ops.catalog.library import library
from xla_ops.catalog.record import (
    Domains,
    Formula,
    Op,
    both_signs,
    by_zero,
    exponent_limits,
    lossless,
    spread,
)
from xla_ops.numbers import reals
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import FLOATS, INTEGERS, Array, DType, FloatFormat, integer_range
from xla_ops.numbers.reals import Real
from xla_ops.numbers.reference import Reference, beside

_OPS_BY_NAME = {op.name: op for op in (*division.OPS, *exponential.OPS, *arithmetic.OPS)}
_NUMBERS = (*FLOATS, *INTEGERS)


def _variant_of(name: str, path: str, meaning: str, **facts: Any) -> Op:
    """The record of JAX's variant of one of our ops. It is listed by its path, as the name is taken."""
    op = _OPS_BY_NAME[name]
    shared = {"real": op.real, "integer": op.integer, "definition": op.function}
    return library(
        path, meaning, listed_as=path, arity=2, takes=_NUMBERS, hard=op.hard, **shared | facts
    )


def _floor_divide(x: jax.Array, y: jax.Array) -> jax.Array:
    below_zero = ops.is_inf(y) & ops.is_finite(x) & (x * y < 0)
    quotient = jnp.where(below_zero, -1.0, ops.floor(x / y))
    return jnp.where(ops.is_inf(x) & (y != 0), np.nan, quotient)


def _copysign(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(jnp.where(y == 0, 1 / y, y) < 0, -abs(x), abs(x))


def _gcd_domain(dtype: DType) -> Domains:
    """Before 0.12.2 JAX's loop need not end if an operand is the most negative integer."""
    low, high = integer_range(dtype)
    return ((low + 1, high),) * 2 if low and jax.__version_info__ < (0, 12, 2) else ()


def _sinc(x: jax.Array) -> jax.Array:
    ratio = jnp.where(ops.is_inf(x), 0.0, ops.sin(np.pi * x) / (np.pi * x))
    return jnp.where(x == 0, 1.0, ratio)


def _fast_sinc(x: Array) -> Array:
    n = np.rint(x)
    value = np.sin(np.pi * (x - n)) * (1 - 2 * (n % 2)) / (np.pi * x)
    return np.where(x == 0, 1, np.where(x == n, 0, beside(value, 1, -1)))


def _exact_sinc(x: Real) -> Real:
    if isinstance(x, float):
        return arb(1) if x == 0 else x if x != x else reals.EitherSign(0)
    return reals.EitherSign(0) if reals.is_integer(x) else x.sinc_pi()


class _UnsignedZeros(Reference):
    def estimate(self, operands: Sequence[Array], dtype: DType) -> ExactValues:
        values = super().estimate(operands, dtype)
        return replace(
            values, either_sign=values.either_sign | ((values.want == 0) & (values.residue == 0))
        )


def _near_integers(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    n = np.concatenate([np.arange(1, 33), np.rint(2.0 ** rng.uniform(5, fmt.precision, 96))])
    return both_signs(n, n + 0.5, n + 2.0 ** -rng.uniform(1, fmt.precision, n.size))


def _exact_ldexp(x: Real, n: Real) -> Real:
    return x if isinstance(x, float) else x * arb(2) ** reals.ball(n)


def _scalings(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Results at the format's limits, from every binade and from subnormals."""
    x = np.concatenate([spread(fmt, rng, 384), fmt.tiny * rng.uniform(-1, 1, 128)])
    wanted = rng.choice([*exponent_limits(fmt), 0], x.size) + rng.integers(-1, 2, x.size)
    return [x, np.rint(wanted) - np.frexp(x)[1]]


def _exponent(x: jax.Array) -> jax.Array:
    return jnp.where((x != 0) & ops.is_finite(x), ops.floor(ops.log2(abs(x))) + 1, 0.0)


def _exact_exponent(x: Real) -> int:
    return math.frexp(float(x))[1]


def _log_of_sum(log1p: Formula, exp: Formula) -> Formula:
    def definition(x: jax.Array, y: jax.Array) -> jax.Array:
        total = jnp.where(x > y, x + log1p(exp(y - x)), y + log1p(exp(x - y)))
        return jnp.where(ops.is_inf(x) & (x == y), x, total)

    return definition


def _adding_up_to_one(log: Callable[[Any], Array]) -> Callable[..., list[Array]]:
    """Pairs whose result is nearly 0, equal ones, and those of which one hardly counts."""

    def hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
        share, x = 2.0 ** -rng.uniform(1, fmt.precision, 128), rng.normal(0, 10, 64)
        far = log(2.0) * rng.choice(exponent_limits(fmt)[:3], 64) + rng.uniform(-2, 2, 64)
        return [np.concatenate([log(share), x, 0 * x]), np.concatenate([log(1 - share), x, far])]

    return hard


def _powers_of_two(fmt: FloatFormat, _: np.random.Generator) -> list[Array]:
    return both_signs(2.0 ** np.arange(fmt.emin - fmt.precision + 1, fmt.emax + 1))


_frexp = partial(library, "jnp.frexp", hard=_powers_of_two)

OPS = (
    _variant_of(
        "pow",
        "jnp.power",
        "As `pow`. An integer to a negative power is left open.",
        open_integers=lambda _, y: y < 0,
    ),
    library(
        "lax.fma",
        "x * y + z, rounded once.",
        arity=3,
        real=arithmetic.FMA,
        definition=lambda x, y, z: x * y + z,
        hard=arithmetic.fused_sums,
        on_arrays=lambda x, y, z: x * y + z,
    ),
    _variant_of(
        "floor_div",
        "jnp.floor_divide",
        "The floor of the exact quotient, as in Python: 1 // 0.1 is 9. Integers by 0 are left open.",
        real=None,
        definition=_floor_divide,
        aliases=("floor_divide",),
        flat=True,
        open_integers=by_zero,
    ),
    _variant_of(
        "floor_mod",
        "jnp.remainder",
        "As `floor_mod`. Integers by 0 are left open.",
        aliases=("jnp.mod", "mod"),
        open_integers=by_zero,
    ),
    library(
        "jnp.square",
        "x^2.",
        takes=(*FLOATS, np.dtype(np.int32)),
        real=replace(arithmetic.SQUARE, native=np.square),
        integer=lambda x: x * x,
        definition=lambda x: x * x,
        hard=lambda fmt, _: both_signs(2.0 ** (exponent_limits(fmt) / 2)),
    ),
    library(
        "jnp.reciprocal",
        "1 / x.",
        real=Reference(
            fast=np.reciprocal, exact=partial(reals.div, arb(1)), error=None, native=np.reciprocal
        ),
        definition=lambda x: 1 / x,
        hard=lambda fmt, _: both_signs(2.0 ** -exponent_limits(fmt)[2:]),
    ),
    library(
        "jnp.trunc",
        "The nearest whole number towards zero.",
        real=lossless(np.trunc, reals.trunc, monotonic=True),
        definition=lambda x: jnp.where(x < 0, ops.ceil(x), ops.floor(x)),
        hard=_OPS_BY_NAME["floor"].hard,
        flat=True,
    ),
    library(
        "jnp.copysign",
        "|x| with the sign of y, which is left open for a NaN.",
        arity=2,
        real=replace(
            lossless(np.copysign, reals.with_sign_of),
            native=None,
            unspecified=lambda _, y: np.isnan(y),
        ),
        definition=_copysign,
        hard=_OPS_BY_NAME["add"].hard,
    ),
    library(
        "jnp.clip",
        "min(max(x, y), z).",
        arity=3,
        takes=(*FLOATS, np.dtype(np.int32)),
        integer=lambda x, y, z: np.minimum(np.maximum(x, y), z),
        definition=lambda x, y, z: ops.minimum(ops.maximum(x, y), z),
        hard=lambda fmt, rng: [*rng.choice([-1.5, -0.0, 0.0, fmt.smallest, 2], (3, 256))],
    ),
    library(
        "jnp.ldexp",
        "x 2^y, for an integer y.",
        arity=2,
        counts=(1,),
        real=Reference(
            fast=lambda x, n: np.ldexp(x, np.clip(n.astype(float), -400, 400).astype(np.int32)),
            exact=_exact_ldexp,
            error=None,
        ),
        definition=lambda x, n: x * ops.exp2(n),
        hard=_scalings,
    ),
    _frexp(
        "The first result: x / 2^e, from 0.5 up to 1 in size. Zeros, infinities and NaN stay.",
        output=0,
        real=lossless(lambda x: np.frexp(x)[0], lambda x: reals.lift(math.frexp(float(x))[0])),
        definition=lambda x: x * ops.exp2(-_exponent(x)),
        # Its jumps crowd towards 0, where no expansion decides it. So `check` leaves its gradient out.
        slopes=(None,),
    ),
    _frexp(
        "The second result, e. It is 0 for a zero, and left open for infinities and NaN.",
        listed_as="frexp_exponent",
        output=1,
        real=Reference(
            fast=lambda x: np.frexp(x)[1].astype(np.int32),
            exact=_exact_exponent,
            unspecified=lambda x: ~np.isfinite(x),
        ),
        result=lambda _: np.dtype(np.int32),
        definition=_exponent,
        flat=True,
    ),
    library(
        "jnp.gcd",
        "The greatest common divisor, which is never negative unless it wraps.",
        arity=2,
        takes=INTEGERS,
        integer=np.gcd,
        integer_domain=_gcd_domain,
        flat=True,
    ),
    library(
        "jnp.sinc",
        "sin(pi x) / (pi x): 1 at 0, and 0 at both infinities. A zero may have either sign.",
        real=_UnsignedZeros(
            fast=_fast_sinc,
            exact=_exact_sinc,
            range=(-1, 1),
            smooth=lambda low, high: ~(high - low > 2.0**-5) | (np.abs(low) > 2.0**24),
        ),
        definition=_sinc,
        hard=_near_integers,
    ),
    library(
        "jnp.logaddexp",
        "log(exp(x) + exp(y)).",
        arity=2,
        definition=_log_of_sum(ops.log1p, ops.exp),
        hard=_adding_up_to_one(np.log),
    ),
    library(
        "jnp.logaddexp2",
        "log2(2^x + 2^y).",
        arity=2,
        definition=_log_of_sum(lambda x: ops.log1p(x) / np.log(2), ops.exp2),
        hard=_adding_up_to_one(np.log2),
    ),
)
