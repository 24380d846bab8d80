"""erfcx, Dawson's integral and the normal distribution, for the catalogue's references.

The `fast_` forms take float64 arrays, and the exact forms take single Arb balls.

A fast form clamps its operand where the result is beyond 1e150 or below 1e-150, so that only an
exact result is a zero or an infinity.
"""

from math import inf

import numpy as np
from flint import arb
from scipy import special

from xla_ops.numbers import reals
from xla_ops.numbers.formats import Array
from xla_ops.numbers.reference import beside, short_of


def held(x: Array, low: float, high: float) -> Array:
    """Clips finite values to [low, high], and leaves infinities as they are."""
    return np.where(np.isinf(x), x, np.clip(x, low, high))


def fast_erfcx(x: Array) -> Array:
    return beside(special.erfcx(held(x, -20, inf)), 1, -np.sign(x))


def fast_ndtr(x: Array) -> Array:
    return short_of(beside(special.ndtr(held(x, -27, inf)), 0.5, np.sign(x)), 1, x)


def fast_log_ndtr(x: Array) -> Array:
    return special.log_ndtr(held(x, -1e150, 27))


def _erfcx(x: arb) -> arb:
    # Far out, the two factors would each need as many more bits as x^2 has.
    if x > 16:
        return (x * x).hypgeom_u(0.5, 0.5) / arb.const_sqrt_pi()
    return (x * x).exp() * x.erfc()


def _dawsn(x: arb) -> arb:
    return x * (-x * x).hypgeom_1f1(1, 1.5)


def _ndtr(x: arb) -> arb:
    if x > 16:
        return 1 - _ndtr(-x)
    scaled = -x / arb(2).sqrt()
    return (_erfcx(scaled) * (-x * x / 2).exp() if x < -16 else scaled.erfc()) / 2


def _log_ndtr(x: arb) -> arb:
    if x < -16:
        return (_erfcx(-x / arb(2).sqrt()) / 2).log() - x * x / 2
    return (-_ndtr(-x)).log1p() if x > 0 else _ndtr(x).log()


def _ndtri(p: arb) -> arb:
    return arb(2).sqrt() * ((2 * p - 1).erfinv() if p > 0.25 else -(2 * p).erfcinv())


erfcx = reals.analytic(_erfcx, limits=(inf, 0.0))
dawsn = reals.analytic(_dawsn, limits=(-0.0, 0.0))
ndtr = reals.analytic(_ndtr, limits=(0.0, 1))
log_ndtr = reals.analytic(_log_ndtr, limits=(-inf, -0.0))
ndtri = reals.analytic(_ndtri, domain=(0, 1), poles={0: -inf, 1: inf})
