"""Exact forms of complex arithmetic, exp, log, sqrt and pow, for the catalogue's references.

A complex number is a pair of `Real` (Arb balls, or floats for zeros, infinities and NaN), and the
special values are those of C99's Annex G.
"""

from math import atan2, inf, nan, pi
from typing import TypeAlias

from flint import acb, arb

from xla_ops.numbers import reals
from xla_ops.numbers.reals import EitherSign, Real, is_finite, is_inf, is_nan, is_zero, with_sign_of

Complex: TypeAlias = tuple[Real, Real]

real_log1p = reals.analytic(arb.log1p, limits=(nan, inf))
_real_expm1 = reals.analytic(arb.expm1, limits=(-1, inf))


def _product(z: Complex, w: Complex) -> Complex:
    (a, b), (c, d) = z, w
    return reals.sub(reals.mul(a, c), reals.mul(b, d)), reals.add(reals.mul(a, d), reals.mul(b, c))


def is_infinite(z: Complex) -> bool:
    return any(map(is_inf, z))


def _direction(z: Complex) -> Complex:
    """Shrinks an infinity to parts of ±1 and ±0. In any other number, NaN becomes 0."""
    a, b = (0.0 if is_nan(part) else part for part in z)
    if not is_infinite(z):
        return a, b
    return with_sign_of(arb(1) if is_inf(a) else 0.0, a), with_sign_of(
        arb(1) if is_inf(b) else 0.0, b
    )


def _scaled(z: Complex, factor: Real) -> Complex:
    return reals.mul(z[0], factor), reals.mul(z[1], factor)


def mul(z: Complex, w: Complex) -> Complex:
    product = _product(z, w)
    if all(map(is_nan, product)) and (is_infinite(z) or is_infinite(w)):
        return _scaled(_product(_direction(z), _direction(w)), inf)
    return product


def div(z: Complex, w: Complex) -> Complex:
    conjugate = w[0], -w[1]
    if all(map(is_zero, w)):
        return _scaled(z, with_sign_of(inf, w[0]))
    if is_infinite(w) and all(map(is_finite, z)):
        return EitherSign(0), EitherSign(0)
    norm = _norm(w)
    a, b = (reals.div(part, norm) for part in _product(z, conjugate))
    if is_nan(a) and is_nan(b) and is_infinite(z) and all(map(is_finite, w)):
        return _scaled(_product(_direction(z), conjugate), inf)
    # The standard says nothing of the sign of a zero here.
    return EitherSign(0) if is_zero(a) else a, EitherSign(0) if is_zero(b) else b


def _norm(z: Complex) -> Real:
    return reals.add(reals.square(z[0]), reals.square(z[1]))


def exp(z: Complex) -> Complex:
    x, y = z
    if is_zero(y):
        return reals.exp(x), y
    if is_finite(y):
        return _scaled((y.cos(), y.sin()), reals.exp(x))  # type: ignore[union-attr]
    if is_inf(x):
        return (EitherSign(inf), nan) if x > 0 else (EitherSign(0), EitherSign(0))
    return nan, nan


def log(z: Complex) -> Complex:
    log_magnitude = inf if is_infinite(z) else reals.mul(reals.log(_norm(z)), arb(0.5))
    return log_magnitude, reals.atan2(z[1], z[0])


def sqrt(z: Complex) -> Complex:
    x, y = z
    if is_inf(y):
        return inf, y
    if is_inf(x) and is_nan(y):
        return (inf, nan) if x > 0 else (nan, EitherSign(inf))
    if is_nan(x) or is_nan(y):
        return nan, nan
    if is_zero(x) and is_zero(y):
        return 0.0, y
    larger = reals.sqrt(reals.mul(reals.add(abs(x), reals.hypot(x, y)), arb(0.5)))
    smaller = reals.div(abs(y), reals.mul(larger, arb(2)))
    real, imag = (smaller, larger) if reals.is_negative(x) else (larger, smaller)
    return real, with_sign_of(imag, y)


def expm1(z: Complex) -> Complex:
    x, y = z
    if is_zero(y):
        return _real_expm1(x), y
    real, imag = exp(z)
    if isinstance(real, float) or isinstance(y, float):
        return reals.sub(real, arb(1)), imag
    if not abs(x) < 1:
        return reals.beside(-1, real), imag
    return reals.ball(x).expm1() * y.cos() - 2 * (y / 2).sin() ** 2, imag


def log1p(z: Complex) -> Complex:
    x, y = z
    real, imag = log((reals.add(x, arb(1)), y))
    if not (abs(x) < 0.5 and abs(y) < 1):
        return real, imag
    if is_zero(y):
        return real_log1p(x), imag
    excess = reals.add(reals.mul(x, arb(2)), _norm(z))
    return reals.mul(real_log1p(excess), arb(0.5)), imag


def power(z: Complex, w: Complex) -> Complex:
    """exp(w log z), and 1 if w is zero. Annex G gives no special values, so a zero has either sign."""
    if all(map(is_zero, w)):
        return arb(1), EitherSign(0)
    if not all(map(is_finite, (*z, *w))):
        real, imag = exp(mul(w, log(z)))
    elif all(map(is_zero, z)):
        real, imag = (0.0, 0.0) if w[0] > 0 else (EitherSign(inf) if w[0] < 0 else nan, nan)
    elif is_zero(w[1]) and (any(map(is_zero, z)) or abs(z[0]) == abs(z[1])):
        # The angle is an integer of eighths of a turn, so a part may be exactly zero.
        half_turns = atan2(reals.sign(z[1]), reals.sign(z[0])) / pi
        sine, cosine = (w[0] * arb(round(4 * half_turns)) / 4).sin_cos_pi()
        magnitude = reals.power(_norm(z), w[0] / 2)
        real, imag = _scaled((reals.signed(cosine), reals.signed(sine)), magnitude)
    else:
        # Arb has no -0, and puts the cut on the upper side.
        side = -1 if is_zero(z[1]) and reals.is_negative(z[1]) else 1
        result = acb(*z) ** acb(w[0], side * w[1])
        real, imag = reals.signed(result.real), reals.signed(side * result.imag)
    return EitherSign(0) if is_zero(real) else real, EitherSign(0) if is_zero(imag) else imag
