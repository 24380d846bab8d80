"""Records of the functions of `jax.scipy.special` that have one operand."""

from collections.abc import Callable
from functools import partial
from math import e, inf, pi, sqrt

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from xla_ops import ops
from xla_ops.catalog import named_inputs as hard
from xla_ops.catalog.library import named_call, special_function
from xla_ops.catalog.record import at_gamma_poles, at_zero, everywhere, smooth
from xla_ops.numbers import reals
from xla_ops.numbers.enclosures import (
    DECAY,
    Curve,
    always,
    away_from,
    one_side,
    relative_scale,
    unit_scale,
)
from xla_ops.numbers.formats import FLOAT32, FLOAT64, Array
from xla_ops.numbers.functions import gaussian, integrals
from xla_ops.numbers.intervals import Interval
from xla_ops.numbers.reals import Real
from xla_ops.numbers.reference import Reference

# Older versions run exp1's continued fraction for every positive element of an array. It takes
# about 1 / x steps, and for a small x never ends.
_EXP1_HANGS = jax.__version_info__ < (0, 12, 2)
_DAWSN_PEAK, _I1E_PEAK, _GAMMA_LOW = 0.9241388730045918, 1.5451272579925427, 1.4616321449683623


_of_32_and_64_bits = partial(special_function, takes=(FLOAT32, FLOAT64))
_erfcx, _dawsn, _ndtri, _gamma = map(named_call, ("erfcx", "dawsn", "ndtri", "gamma"))
_i0, _i0e, _i1, _i1e = map(named_call, ("i0", "i0e", "i1", "i1e"))


def _no_extremum_at(place: float) -> Callable[[Interval], Array]:
    """Tests whether an interval avoids `place` and `-place`, the function's only extrema."""
    return lambda a: (a.distance(place) > 1e-9) & (a.distance(-place) > 1e-9)


def _varies_slowly(side: int) -> Callable[[Interval], Array]:
    """The test for a function that is like a power of x on this side of 0, and exp(±x^2) on the other."""
    return lambda a: unit_scale(a) | (relative_scale(a) & (side * a.low > 0) & (side * a.high > 0))


def _gamma_is_smooth(low: Array, high: Array) -> Array:
    """Below -2^23 every float32 is a pole. Above that, one lies only at the end of a narrow block."""
    return (low >= 0) | (high - low <= 0.125) | (high <= -(2.0**23))


def _logit(p: Array) -> Array:
    return np.where(np.abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


def _entr(x: Real) -> Real:
    if reals.is_zero(x):
        return 0.0
    return -inf if reals.sign(x) < 0 else reals.mul(-x, reals.log(x))


_of_a_probability = {
    "breaks": (lambda p: (p == 0) | (p == 1),),
    "poles": True,
    "enclose": Curve(lambda a: (a.low >= 0) & (a.high <= 1) | (a.high < 0) | (a.low > 1), away_from(0, 1)),
}  # fmt: skip

OPS = (
    special_function(
        "erfcx",
        "exp(x^2) erfc(x).",
        smooth(gaussian.fast_erfcx, gaussian.erfcx, 0),
        hard=hard.around(1, 2, 4, 8, 12, 2.0**64, limits=hard.bell_limits(1)),
        slopes=(lambda x: 2 * x * _erfcx(x) - 2 / sqrt(pi),),
        enclose=Curve(always, _varies_slowly(1), "at_infinity"),
        is_approximated=True,
    ),
    special_function(
        "dawsn",
        "exp(-x^2) times the integral of exp(t^2) from 0 to x.",
        smooth(lambda x: np.copysign(special.dawsn(x), x), gaussian.dawsn),
        hard=hard.around(_DAWSN_PEAK, 3.25, 6.25),
        slopes=(lambda x: 1 - 2 * x * _dawsn(x),),
        enclose=Curve(_no_extremum_at(_DAWSN_PEAK), relative_scale),
        is_approximated=True,
    ),
    _of_32_and_64_bits(
        "ndtr",
        "The standard normal distribution function.",
        smooth(gaussian.fast_ndtr, gaussian.ndtr, 0, 1),
        hard=hard.around(
            1, *sqrt(2) * np.array([1, 2, 4, 8, 12]), limits=hard.bell_limits(sqrt(2))
        ),
        slopes=(lambda x: ops.exp(-(x**2) / 2) / sqrt(2 * pi),),
        enclose=DECAY,
        is_approximated=True,
    ),
    _of_32_and_64_bits(
        "log_ndtr",
        "log(ndtr(x)).",
        smooth(gaussian.fast_log_ndtr, gaussian.log_ndtr, high=0),
        hard=hard.around(1, sqrt(2), 5, 8, 10, 20, limits=hard.square_overflows),
        slopes=(lambda x: 2 / sqrt(2 * pi) / _erfcx(-x / sqrt(2)),),
        enclose=Curve(always, _varies_slowly(-1), "at_infinity"),
        is_approximated=True,
    ),
    _of_32_and_64_bits(
        "ndtri",
        "The inverse of ndtr.",
        smooth(special.ndtri, gaussian.ndtri),
        hard=hard.around(0.5, e**-2, 1 - e**-2, e**-32, limits=hard.both_tails),
        slopes=(lambda p: sqrt(2 * pi) * ops.exp(_ndtri(p) ** 2 / 2),),
        **_of_a_probability,
        is_approximated=True,
    ),
    special_function(
        "logit",
        "log(x / (1 - x)).",
        smooth(
            _logit,
            reals.analytic(lambda p: (p / (1 - p)).log(), domain=(0, 1), poles={0: -inf, 1: inf}),
        ),
        hard=hard.around(0.25, 0.5, 0.75, limits=hard.both_tails),
        slopes=(lambda p: 1 / (p * (1 - p)),),
        **_of_a_probability,
    ),
    special_function(
        "entr",
        "-x log(x), which is 0 at 0 and -inf below it.",
        smooth(special.entr, _entr),
        hard=hard.around(1, 1 / e, limits=hard.product_overflows),
        breaks=(at_zero,),
        slopes=(lambda x: -1 - ops.log(x),),
        poles=True,
        enclose=Curve(
            lambda a: (a.high < 0) | (a.low >= 0) & _no_extremum_at(1 / e)(a), away_from(0)
        ),
    ),
    special_function(
        "gamma",
        "The gamma function: ±inf at ±0, and NaN at the negative integers.",
        Reference(fast=integrals.fast_gamma, exact=integrals.gamma, smooth=_gamma_is_smooth),
        hard=hard.around(0.5, 1, 2, _GAMMA_LOW, limits=hard.gamma_limits),
        breaks=(at_gamma_poles,),
        slopes=(lambda x: _gamma(x) * ops.digamma(x),),
        poles=True,
        enclose=Curve(
            lambda a: (a.low > 0) & _no_extremum_at(_GAMMA_LOW)(a),
            lambda a: unit_scale(a) & a.narrow_beside(0),
        ),
        is_approximated=True,
    ),
    special_function(
        "i0",
        "The modified Bessel function of the first kind, of order 0.",
        smooth(integrals.fast_i0, integrals.i0, 1),
        hard=hard.around(8, limits=hard.exp_limits),
        slopes=(lambda x: _i1(x),),
        enclose=Curve(one_side, unit_scale, "at_infinity"),
    ),
    special_function(
        "i0e",
        "exp(-|x|) i0(x).",
        smooth(integrals.fast_i0e, integrals.i0e, 0, 1),
        hard=hard.around(8),
        breaks=(at_zero,),
        slopes=(lambda x: _i1e(x) - ops.sign(x) * _i0e(x),),
        enclose=Curve(one_side, relative_scale, "at_infinity"),
        primitives=("bessel_i0e",),
    ),
    special_function(
        "i1",
        "The modified Bessel function of the first kind, of order 1.",
        smooth(integrals.fast_i1, integrals.i1),
        hard=hard.around(8, limits=hard.exp_limits),
        slopes=(lambda x: jnp.where(x == 0, 0.5, _i0(x) - _i1(x) / x),),
        enclose=Curve(always, unit_scale, "at_zero"),
    ),
    special_function(
        "i1e",
        "exp(-|x|) i1(x).",
        smooth(integrals.fast_i1e, integrals.i1e),
        hard=hard.around(_I1E_PEAK, 8, 2.0**-23, 2.0**-52),
        breaks=(at_zero,),
        slopes=(lambda x: _i0e(x) - _i1e(x) * (ops.sign(x) + 1 / x),),
        enclose=Curve(lambda a: one_side(a) & _no_extremum_at(_I1E_PEAK)(a), relative_scale),
        primitives=("bessel_i1e",),
    ),
    special_function(
        "exp1",
        "The integral of exp(-t) / t from x to inf.",
        smooth(integrals.fast_exp1, integrals.exp1, 0),
        hard=hard.around(1, limits=hard.exp_limits),
        breaks=(at_zero,),
        slopes=(lambda x: -ops.exp(-x) / x,),
        poles=True,
        enclose=Curve(one_side, lambda a: unit_scale(a) & a.narrow_beside(0), "at_infinity"),
        domain=((0.25, inf),) if _EXP1_HANGS else (),
        is_approximated=True,
    ),
    special_function(
        "expi",
        "The principal value of the integral of exp(t) / t from -inf to x.",
        Reference(
            fast=integrals.fast_expi,
            exact=integrals.expi,
            error=integrals.expi_error,
            smooth=everywhere,
        ),
        hard=hard.around(integrals.EXPI_ZERO, *2.0 ** np.arange(7), limits=hard.exp_limits),
        breaks=(at_zero,),
        slopes=(lambda x: ops.exp(x) / x,),
        poles=True,
        enclose=Curve(one_side, lambda a: unit_scale(a) & a.narrow_beside(0)),
        domain=((0, inf),) if _EXP1_HANGS else (),
        is_approximated=True,
    ),
    _of_32_and_64_bits(
        "spence",
        "The integral of log(t) / (1 - t) from 1 to x.",
        smooth(integrals.fast_spence, integrals.spence, high=pi**2 / 6),
        hard=hard.around(0.5, 1, 1.5, 2),
        breaks=(at_zero,),
        slopes=(lambda x: jnp.where(x == 1, -1.0, ops.log(x) / (1 - x)),),
        enclose=Curve(lambda a: (a.low >= 0) | (a.high < 0), away_from(0)),
        is_approximated=True,
    ),
)
