"""Gamma, the modified Bessel functions, the exponential integrals and Spence's function.

The catalogue's references use the `fast_` forms on float64 arrays, and the exact forms on single
Arb balls. A fast form clamps its operand, so that only an exact result is a zero or an infinity. At
an infinity each function has its limit, even where SciPy gives NaN.
"""

from math import inf, nan

import numpy as np
from flint import arb
from scipy import special

from xla_ops.numbers import reals
from xla_ops.numbers.formats import Array
from xla_ops.numbers.functions.gaussian import held
from xla_ops.numbers.reals import Real
from xla_ops.numbers.reference import FAST_ERROR, beside, cancelling_error, library_error

EXPI_ZERO = 0.3725074107813666


def fast_gamma(x: Array) -> Array:
    # A step of 2 keeps the sign and the poles.
    moved = np.where(x < -120, np.fmod(x, 2) - 120, held(x, -inf, 120))
    pole = (x < 0) & (x == np.floor(x))
    return np.where(pole, nan, np.where(x == 0, 1 / x, special.gamma(moved)))


def gamma(x: Real) -> Real:
    if isinstance(x, float):
        if x == 0:
            return reals.div(arb(1), x)
        return x if x > 0 else nan
    return nan if reals.sign(x) < 0 and reals.is_integer(x) else x.gamma()


def _off_the_tie(value: Array, x: Array, side: float) -> Array:
    """Moves a value that starts as x / 2 to its true `side` of that.

    x / 2 is a tie for millions of tiny float32 inputs, which would each need Arb.
    """
    return np.where(np.abs(x) < 2.0**-100, x / 2 * (1 + side * 1.25 * FAST_ERROR), value)


def _unscaled(scaled: np.ufunc, x: Array) -> Array:
    magnitude = np.minimum(np.abs(x), 400)
    return np.where(np.isinf(x), inf, scaled(magnitude) * np.exp(magnitude))


def fast_i0(x: Array) -> Array:
    return beside(_unscaled(special.i0e, x), 1, np.abs(np.sign(x)))


def fast_i0e(x: Array) -> Array:
    return beside(special.i0e(x), 1, -np.abs(np.sign(x)))


def fast_i1(x: Array) -> Array:
    return _off_the_tie(np.copysign(_unscaled(special.i1e, x), x), x, 1)


def fast_i1e(x: Array) -> Array:
    return _off_the_tie(np.copysign(special.i1e(x), x), x, -1)


def _scaled_bessel(order: int, x: arb) -> arb:
    if x < 0:
        return (-1) ** order * _scaled_bessel(order, -x)
    return x.bessel_i(order, scaled=True) if x > 0 else x.bessel_i(order) * (-abs(x)).exp()


def _bessel(order: int, x: arb) -> arb:
    return _scaled_bessel(order, x) * abs(x).exp() if abs(x) > 1 else x.bessel_i(order)


i0 = reals.analytic(lambda x: _bessel(0, x), limits=(inf, inf))
i1 = reals.analytic(lambda x: _bessel(1, x), limits=(-inf, inf))
i0e = reals.analytic(lambda x: _scaled_bessel(0, x), limits=(0.0, 0.0))
i1e = reals.analytic(lambda x: _scaled_bessel(1, x), limits=(-0.0, 0.0))


def fast_exp1(x: Array) -> Array:
    return np.where(x == inf, 0.0, np.where(x < 0, nan, special.exp1(np.minimum(np.abs(x), 400))))


def fast_expi(x: Array) -> Array:
    return np.where(np.isinf(x), np.maximum(x, -0.0), special.expi(np.clip(x, -400, 400)))


def expi_error(value: Array, x: Array) -> Array:
    return np.where(np.abs(x - EXPI_ZERO) < 0.1, cancelling_error(value), library_error(value))


def _exp1(x: arb) -> arb:
    return x.hypgeom_u(1, 1) * (-x).exp() if x > 128 else -(-x).ei()


exp1 = reals.analytic(_exp1, limits=(nan, 0.0), domain=(0, inf), poles={0: inf})
expi = reals.analytic(
    lambda x: -_exp1(-x) if x < 0 else x.ei(), limits=(-0.0, inf), poles={0: -inf}
)


def fast_spence(x: Array) -> Array:
    return np.where(x == inf, -inf, special.spence(x))


def _spence(x: arb) -> arb:
    if x.is_zero():
        return arb.pi() ** 2 / 6
    # Euler's reflection, since 1 - x would lose a tiny x and land on the branch point.
    if x < 0.5:
        return arb.pi() ** 2 / 6 - x.log() * (-x).log1p() - x.polylog(2)
    return (1 - x).polylog(2)


spence = reals.analytic(_spence, limits=(nan, -inf), domain=(0, inf))
