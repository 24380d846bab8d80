"""Records of exponentials, logarithms, powers and roots."""

from collections.abc import Callable
from functools import partial
from math import inf, nan

import jax.numpy as jnp
import numpy as np
from flint import arb
from scipy import special

from xla_ops import ops
from xla_ops.catalog import complex_functions, lists
from xla_ops.catalog.record import (
    HardInputs,
    Op,
    at_zero,
    both_signs,
    everywhere,
    exponent_limits,
    smooth,
    spread,
)
from xla_ops.numbers import integers, reals
from xla_ops.numbers.enclosures import DECAY, ODD, Curve, always, away_from, one_side, power
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.reference import Paired, Reference, beside, short_of

# exp(600) fits float64, and is far beyond the range of every narrower format.
EXP_LIMIT = 600


def clamped(x: Array, limit: float) -> Array:
    """Finite values held within ±limit, so that float64 neither overflows nor rounds to zero."""
    return np.where(np.isinf(x), x, np.clip(x, -limit, limit))


def _exponential(fast: Callable[[Array], Array], exact: Callable[[arb], arb]) -> Reference:
    return smooth(
        lambda x: beside(fast(clamped(x, EXP_LIMIT)), 1, np.sign(x)),
        reals.analytic(exact, limits=(0.0, inf)),
        0,
    )


def _exact_exp2(x: arb) -> arb:
    # Arb's power is exact for an integer exponent, but squares once for each of its bits.
    return arb(2) ** x if abs(x) < 4096 else (x * arb.const_log2()).exp()


def _logarithm(fast: Callable[[Array], Array], exact: Callable[[arb], arb]) -> Reference:
    return smooth(fast, reals.analytic(exact, limits=(nan, inf), domain=(0, inf), poles={0: -inf}))


def growth_limits(scale: float) -> HardInputs:
    """Hard inputs of a function that grows like 2^(x / scale)."""

    def hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
        limits = exponent_limits(fmt)
        near_limits = limits + rng.uniform(-2, 2, (32, limits.size))
        return both_signs(scale * limits, scale * near_limits, scale * np.arange(0.5, 32, 0.5))

    return hard


def _near_powers(fmt: FloatFormat, _: np.random.Generator) -> list[Array]:
    steps = 2.0 ** -np.arange(1, fmt.precision)
    return both_signs(
        1 + steps, 1 - steps, 10.0 ** np.arange(23), np.arange(2, 32) ** 6, [np.e, 0.5**0.5]
    )


def _powers(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Results at the format's limits, bases near 1 with large exponents, and negative bases."""
    near_one = 1 + rng.choice([-1, 1], 128) * 2.0 ** -rng.uniform(1, fmt.precision - 1, 128)
    bases = fmt.round(np.concatenate([np.abs(spread(fmt, rng, 128)), near_one])).astype(np.float64)
    at_limits = rng.choice(exponent_limits(fmt), bases.size) / np.log2(bases)
    odd_and_even = 2.0 ** np.arange(2, 66) + rng.integers(-1, 2, 64)
    return [
        np.concatenate([bases, -bases, np.full(64, -1.0), np.full(64, -2.0)]),
        np.concatenate([at_limits, np.rint(at_limits), odd_and_even, odd_and_even]),
    ]


def _pow(x: Array, y: Array) -> Array:
    # C makes these 1 for a quiet NaN only, but we never tell NaNs apart.
    value = np.where((x == 1) | (y == 0), 1.0, np.power(x, y))
    underflow = (value == 0) & (x != 0) & np.isfinite(x) & np.isfinite(y)
    return np.where(underflow, np.copysign(1e-300, value), value)


def _near_minus_one(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    # Implementations of log1p change their method near 1 - sqrt(2) and sqrt(2) - 1.
    return both_signs(_near_powers(fmt, rng)[0] - 1, 2**0.5 - 1 + rng.uniform(-1e-2, 1e-2, 64))


def _right_triangles(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    scale = np.concatenate(
        [2.0 ** np.rint(np.log2(np.abs(spread(fmt, rng, 64)))), [fmt.max / 5, fmt.smallest]]
    )
    return [3 * scale, 4 * scale]


def _logistic(x: Array) -> Array:
    return short_of(beside(1 / (1 + np.exp(-clamped(x, EXP_LIMIT))), 0.5, np.sign(x)), 1, x)


_NEAR_EXP_LIMITS = growth_limits(np.log(2))
_pole_at_zero = partial(
    Op, hard=_near_powers, breaks=(at_zero,), poles=True, enclose=Curve(one_side, away_from(0))
)
_root = partial(
    Op, hard=_near_powers, breaks=(at_zero,), enclose=Curve(one_side, away_from(0), "at_zero")
)

OPS = (
    _root(
        ops.sqrt,
        Reference(
            fast=np.sqrt,
            exact=reals.sqrt,
            error=None,
            range=(0, inf),
            smooth=everywhere,
            native=np.sqrt,
            monotonic=True,
        ),
        complex=complex_functions.SQRT,
        hard_complex=complex_functions.extremes,
        slopes=(lambda x: ops.rsqrt(x) / 2,),
    ),
    _pole_at_zero(
        ops.rsqrt,
        smooth(lambda x: 1 / np.sqrt(x), lambda x: reals.div(arb(1), reals.sqrt(x))),
        slopes=(lambda x: -ops.rsqrt(x) / (2 * x),),
        on_arrays=lambda x: 1 / np.sqrt(x),
    ),
    _root(
        ops.cbrt,
        smooth(np.cbrt, reals.analytic(lambda x: abs(x).root(3) * x.sgn(), limits=(-inf, inf))),
        slopes=(lambda x: 1 / (3 * ops.cbrt(x) ** 2),),
    ),
    Op(
        ops.hypot,
        Reference(
            fast=lambda x, y: np.where(np.isinf(x) | np.isinf(y), inf, np.hypot(x, y)),
            exact=reals.hypot,
            may_signal=True,
            range=(0, inf),
        ),
        hard=_right_triangles,
        breaks=(lambda x, y: (x == 0) & (y == 0),) * 2,
        slopes=(lambda x, y: x / ops.hypot(x, y), lambda x, y: y / ops.hypot(x, y)),
    ),
    Op(
        ops.exp,
        _exponential(np.exp, arb.exp),
        ("Exponential",),
        complex=complex_functions.EXP,
        hard=_NEAR_EXP_LIMITS,
        hard_complex=complex_functions.near_overflow,
        slopes=(ops.exp,),
        enclose=DECAY,
        on_arrays=np.exp,
    ),
    Op(
        ops.exp2,
        _exponential(np.exp2, _exact_exp2),
        hard=growth_limits(1),
        slopes=(lambda x: ops.exp2(x) * np.log(2),),
        enclose=DECAY,
        on_arrays=np.exp2,
    ),
    Op(
        ops.expm1,
        smooth(
            lambda x: short_of(np.expm1(clamped(x, EXP_LIMIT)), -1, x),
            reals.analytic(arb.expm1, limits=(-1, inf)),
            -1,
        ),
        ("ExponentialMinusOne",),
        hard=_NEAR_EXP_LIMITS,
        slopes=(ops.exp,),
        enclose=ODD,
        on_arrays=np.expm1,
    ),
    _pole_at_zero(
        ops.log,
        _logarithm(np.log, arb.log),
        complex=complex_functions.LOG,
        hard_complex=complex_functions.extremes,
        slopes=(lambda x: 1 / x,),
    ),
    Op(
        ops.log1p,
        smooth(
            np.log1p,
            reals.analytic(arb.log1p, limits=(nan, inf), domain=(-1, inf), poles={-1: -inf}),
        ),
        ("LogPlusOne",),
        hard=_near_minus_one,
        breaks=(lambda x: x == -1,),
        slopes=(lambda x: 1 / (1 + x),),
        poles=True,
        enclose=Curve(always, away_from(-1), "at_zero"),
    ),
    _pole_at_zero(
        ops.log2,
        _logarithm(np.log2, lambda x: x.log_base(2)),
        slopes=(lambda x: 1 / (x * np.log(2)),),
    ),
    _pole_at_zero(
        ops.log10,
        _logarithm(np.log10, lambda x: x.log_base(10)),
        slopes=(lambda x: 1 / (x * np.log(10)),),
    ),
    Op(
        ops.logistic,
        smooth(_logistic, reals.analytic(lambda x: 1 / (1 + (-x).exp()), limits=(0.0, 1)), 0, 1),
        ("Sigmoid",),
        hard=_NEAR_EXP_LIMITS,
        slopes=(lambda x: ops.logistic(x) * ops.logistic(-x),),
        enclose=DECAY,
        on_arrays=special.expit,
    ),
    Op(
        ops.pow,
        Paired(fast=_pow, exact=reals.power, may_signal=True),
        ("Power",),
        integer=integers.power,
        hard=_powers,
        listed=lists.powers,
        slopes=(
            lambda x, y: y * ops.pow(x, y - 1),
            lambda x, y: jnp.where(x == 0, 0.0, ops.log(x) * ops.pow(x, y)),
        ),
        breaks=(lambda x, y: x == 0, lambda x, y: (x < 0) | ((x == 0) & (y == 0))),
        jumps=(1,),
        contexts_when_quick=True,
        poles=True,
        enclose=power,
        on_arrays=np.pow,
    ),
)
