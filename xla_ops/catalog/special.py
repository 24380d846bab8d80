"""Records of the error functions, the gamma functions and zeta."""

from math import inf

import jax
import numpy as np
from flint import arb
from scipy import special

from xla_ops import ops
from xla_ops.catalog.exponential import clamped
from xla_ops.catalog.record import (
    Op,
    at_gamma_poles,
    at_unit_size,
    both_signs,
    exponent_limits,
    smooth,
)
from xla_ops.catalog.trigonometric import ODD_WITHIN_ONE, near_one, saturation
from xla_ops.numbers import reals
from xla_ops.numbers.enclosures import DECAY, ODD, Curve, away_from
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.functions import gamma
from xla_ops.numbers.reference import Reference, beside, cancelling_error, library_error, short_of

_LEVELS_OFF = saturation(special.erfcinv)


def _erf_slope(x: jax.Array) -> jax.Array:
    return 2 / np.sqrt(np.pi) * ops.exp(-(x**2))


def _erfc(x: Array) -> Array:
    return short_of(beside(special.erfc(clamped(x, 25)), 1, -np.sign(x)), 2, x)


def _erf_inv(x: Array) -> Array:
    # SciPy takes microseconds over each input outside the domain.
    inside = np.abs(x) <= 1
    return np.where(inside, np.copysign(special.erfinv(np.where(inside, x, 0)), x), np.nan)


def _erfc_tail(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    underflow = np.sqrt(-np.log(2) * exponent_limits(fmt)[:3])
    return both_signs(*_LEVELS_OFF(fmt, rng), underflow + rng.uniform(-0.4, 0.1, (32, 3)))


def _digamma(x: Array) -> Array:
    # SciPy multiplies by pi before it has reduced x fully, and loses half its bits near a pole.
    offset = x - np.rint(x)
    reflected = np.where(
        offset == 0, np.nan, special.psi(1 - np.minimum(x, 0)) - np.pi / np.tan(np.pi * offset)
    )
    return np.where(x < 0, reflected, np.where(x == 0, -1 / x, special.psi(np.abs(x))))


def _between_poles(low: Array, high: Array) -> Array:
    """Whether a block is smooth: it is narrow, so a pole lies at its end, or holds only poles."""
    return ~((low < 0) & (high - low > 0.125) & (high > -(2.0**23)))


def _poles_and_zeros(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    digamma_zeros = [1.4616321449683623, -0.5040830082644554, -1.5734984731623904]
    negative_lgamma_zeros = [-2.4570247382208006, -2.7476826467274127]
    centres = np.concatenate([[1, 2], digamma_zeros, negative_lgamma_zeros, -np.arange(20.0)])
    sides = rng.choice([-1, 1], (8, 1))
    nearby = centres + sides * 2.0 ** -rng.uniform(2, fmt.precision, (8, centres.size))
    halves = 2.0 ** np.arange(fmt.precision) + 0.5
    overflow = fmt.max / np.log(fmt.max) * rng.uniform(0.9, 1.3, 32)
    return both_signs(centres, nearby, halves, overflow)


def _zeta(x: Array, q: Array) -> Array:
    # SciPy adds up a term for each unit that q is below zero.
    return np.where(
        (x < 1) | ((q <= 0) & (x != np.rint(x))),
        np.nan,
        special.zeta(x, np.where(q > 0, q, np.nan)),
    )


def _zeta_error(value: Array, x: Array, q: Array) -> Array:
    undefined = (x < 1) | ((q <= 0) & (x != np.rint(x)))
    # SciPy stops at the first negligible term, but near x = 1 the rest add up to 1 / (x - 1) such.
    error = library_error(value) * (1 + 2.0**-6 / (x - 1))
    return np.where(undefined, 0.0, np.where(np.isfinite(value) & (value > 1e-290), error, inf))


def _zeta_poles(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    orders, shifts = np.meshgrid([1, 2, 3, 4, 7, 2.5], np.arange(-40, 4) / 2)
    return [
        np.concatenate(
            [
                orders.ravel(),
                rng.integers(2, 12, 128),
                1 + 2.0 ** -rng.uniform(0, fmt.precision, 128),
            ]
        ),
        np.concatenate([shifts.ravel(), rng.uniform(-30, 0, 128), rng.uniform(0, 30, 128)]),
    ]


OPS = (
    Op(
        ops.erf,
        smooth(
            lambda x: np.copysign(short_of(special.erf(np.abs(x)), 1, x), x),
            reals.analytic(arb.erf, limits=(-1, 1)),
            -1,
            1,
        ),
        hard=_LEVELS_OFF,
        slopes=(_erf_slope,),
        contexts_when_quick=True,
        enclose=ODD,
        on_arrays=special.erf,
    ),
    Op(
        ops.erfc,
        smooth(_erfc, reals.analytic(arb.erfc, limits=(2, 0.0)), 0, 2),
        hard=_erfc_tail,
        slopes=(lambda x: -_erf_slope(x),),
        enclose=DECAY,
        on_arrays=special.erfc,
    ),
    Op(
        ops.erf_inv,
        smooth(_erf_inv, reals.analytic(arb.erfinv, domain=(-1, 1), poles={-1: -inf, 1: inf})),
        hard=near_one,
        breaks=(at_unit_size,),
        slopes=(lambda x: 1 / _erf_slope(ops.erf_inv(x)),),
        poles=True,
        enclose=ODD_WITHIN_ONE,
    ),
    Op(
        ops.lgamma,
        Reference(
            fast=lambda x: np.where(np.isinf(x), inf, special.gammaln(x)),
            exact=gamma.lgamma,
            error=cancelling_error,
            smooth=_between_poles,
        ),
        hard=_poles_and_zeros,
        breaks=(at_gamma_poles,),
        slopes=(ops.digamma,),
        poles=True,
        enclose=Curve(lambda a: a.low > 1.5, away_from(0)),
    ),
    Op(
        ops.digamma,
        Reference(
            fast=_digamma, exact=gamma.digamma, error=cancelling_error, smooth=_between_poles
        ),
        hard=_poles_and_zeros,
        breaks=(at_gamma_poles,),
        slopes=(lambda x: ops.zeta(2.0, x),),
        poles=True,
        enclose=Curve(lambda a: a.low > 0, away_from(0)),
    ),
    Op(
        ops.zeta,
        Reference(fast=_zeta, exact=gamma.zeta, error=_zeta_error),
        hard=_zeta_poles,
        breaks=(lambda x, q: (x == 1) | (q <= 0), lambda x, q: at_gamma_poles(q)),
        slopes=(None, lambda x, q: -x * ops.zeta(x + 1, q)),
        poles=True,
        on_arrays=lambda x, q: special.zeta(x.astype(float), q.astype(float)),
    ),
)
