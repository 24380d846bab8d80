"""Exact forms of the complex circular and hyperbolic functions and their inverses.

A complex number is a pair of `Real` (Arb balls, or floats for zeros, infinities and NaN), and the
special values are those of C99's Annex G.

Each part is built from terms of one sign, so it is accurate however small it is beside the other.
On a cut, the sign of the zero part picks the side.
"""

from collections.abc import Callable
from math import inf, nan

from flint import arb

from xla_ops.numbers import reals
from xla_ops.numbers.functions import complexes
from xla_ops.numbers.functions.complexes import Complex, is_infinite, real_log1p
from xla_ops.numbers.reals import (
    EitherSign,
    Real,
    add,
    is_finite,
    is_inf,
    is_nan,
    is_zero,
    mul,
    square,
    sub,
    with_sign_of,
)

_sin = reals.analytic(arb.sin)
_cos = reals.analytic(arb.cos)
_sinh = reals.analytic(arb.sinh, limits=(-inf, inf))
_cosh = reals.analytic(arb.cosh, limits=(inf, inf))
_asinh = reals.analytic(arb.asinh, limits=(-inf, inf))


def _rotated(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """Returns z -> -i f(iz). For an odd f that is real on the real axis, this only swaps the parts."""

    def rotated(z: Complex) -> Complex:
        imag, real = function((z[1], z[0]))
        return real, imag

    return rotated


def _signed_like(magnitude: Real, source: Real) -> Real:
    """Copies the sign of `source`. If that is NaN, a zero or an infinity may have either sign."""
    if is_nan(source):
        return EitherSign(magnitude) if is_zero(magnitude) or is_inf(magnitude) else nan
    return with_sign_of(magnitude, source)


def sinh(z: Complex) -> Complex:
    x, y = z
    if is_zero(y):
        return _sinh(x), y
    if not is_finite(y):
        return EitherSign(x) if is_zero(x) or is_inf(x) else nan, nan
    return mul(_sinh(x), _cos(y)), mul(_cosh(x), _sin(y))


def cosh(z: Complex) -> Complex:
    x, y = z
    if is_zero(y):
        return _cosh(x), EitherSign(0) if is_nan(x) else mul(reals.signum(x), y)
    if is_finite(y):
        return mul(_cosh(x), _cos(y)), mul(_sinh(x), _sin(y))
    if is_inf(x):
        return inf if is_nan(y) else EitherSign(inf), nan
    return nan, EitherSign(0) if is_zero(x) else nan


def tanh(z: Complex) -> Complex:
    """Computes (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y)."""
    x, y = z
    if is_nan(x):
        return nan, y if is_zero(y) else nan
    if not is_finite(y):
        return (reals.signum(x), EitherSign(0)) if is_inf(x) else (nan, nan)
    cosine = reals.ball(y).cos()
    if is_inf(x):
        return reals.signum(x), mul(mul(_sin(y), cosine), 0.0)
    sinh_x = reals.ball(x).sinh()
    divisor = sinh_x * sinh_x + cosine * cosine
    if not divisor > 0:
        raise reals.Undecided
    imag = mul(_sin(y), cosine / divisor)
    if isinstance(x, float) or not abs(x) > 1:
        return mul(_sinh(x), reals.ball(x).cosh() / divisor), imag
    limit = reals.sign(x)
    shortfall = ((2 * reals.ball(y)).cos() + (-2 * abs(x)).exp()) / (2 * divisor)
    return reals.beside(limit, -limit * shortfall), imag


def _roots(z: Complex) -> tuple[Complex, Complex]:
    """Returns Kahan's sqrt(1 - conj z) and sqrt(1 + z), whose imaginary parts have the sign of z's."""
    x, y = z
    return complexes.sqrt((sub(arb(1), x), y)), complexes.sqrt((add(arb(1), x), y))


def _asin_imag(first: Complex, second: Complex) -> Real:
    """The imaginary part of asin, from `_roots`."""
    return _asinh(add(mul(first[0], second[1]), mul(first[1], second[0])))


def asin(z: Complex) -> Complex:
    x, y = z
    if is_infinite(z):
        return reals.atan2(x, abs(y)), _signed_like(inf, y)
    if is_nan(x) or is_nan(y):
        return x if is_zero(x) else nan, nan
    first, second = _roots(z)
    run = add(mul(first[0], second[0]), mul(first[1], second[1]))
    return reals.atan2(x, run), _asin_imag(first, second)


def acos(z: Complex) -> Complex:
    x, y = z
    if is_infinite(z):
        return reals.atan2(abs(y), x), reals.neg(_signed_like(inf, y))
    if is_nan(x) or is_nan(y):
        return arb.pi() / 2 if is_zero(x) else nan, nan
    first, second = _roots(z)
    return mul(reals.atan2(first[0], second[0]), arb(2)), -_asin_imag(first, second)


def acosh(z: Complex) -> Complex:
    angle, imag_part = acos(z)
    return abs(imag_part), nan if is_nan(z[1]) else with_sign_of(angle, z[1])


def atanh(z: Complex) -> Complex:
    """log1p(4x / ((1 - x)^2 + y^2)) / 4 + i atan2(2y, 1 - x^2 - y^2) / 2, for x from 0 up."""
    x, y = z
    if is_infinite(z):
        return _signed_like(0.0, x), _signed_like(arb.pi() / 2, y)
    if is_nan(x) or is_nan(y):
        return x if is_zero(x) else nan, nan
    magnitude = abs(x)
    gap = sub(arb(1), magnitude)
    growth = real_log1p(reals.div(mul(magnitude, arb(4)), add(square(gap), square(y))))
    angle = reals.atan2(mul(y, arb(2)), sub(mul(gap, add(arb(1), magnitude)), square(y)))
    return with_sign_of(mul(growth, arb(0.25)), x), mul(angle, arb(0.5))


def cos(z: Complex) -> Complex:
    return cosh((-z[1], z[0]))


sin, tan, asinh, atan = map(_rotated, (sinh, tanh, asin, atanh))
