"""Exact forms of the regularised incomplete gamma and beta functions, and of `expn`.

The catalogue's references call them with `Real` operands: Arb balls, or floats for zeros,
infinities and NaN. Each function first tries cheap bounds, which decide a far tail however large
the operands are, and only then sums a series.
"""

from collections.abc import Callable
from itertools import count
from math import inf, nan

from flint import arb, ctx

from xla_ops.numbers import reals
from xla_ops.numbers.functions.beta import betaln
from xla_ops.numbers.reals import Real, Undecided, is_inf, is_zero

# Near the middle of a distribution a series has about the square root of this many terms.
_MAX_SHAPE = 1 << 24
_MAX_TERMS = 1 << 18


def _negligible(value: arb) -> bool:
    """Tests whether a value underflows: float32 at the first precision, and float64 at the second."""
    return bool(value < arb((1, -2 * ctx.prec)))


def _any_negative_or_nan(*operands: Real) -> bool:
    return not all(reals.sign(operand) >= 0 for operand in operands)


def _series(ratio: Callable[[int], arb], limit: arb) -> arb:
    """1 + r(1) + r(1) r(2) + ..., for positive ratios that move one way, to a `limit` below 1.

    Arb's own bound on the rest needs more terms than the shape is large.
    """
    total, term, small = arb(0), arb(1), arb((1, -ctx.prec))
    for start in count(1, 16):
        for k in range(start, start + 16):
            total, term = total + term, term * (step := ratio(k))
        if term < total * small and (room := 1 - step.max(limit)) > 0:
            return total + term.union(term / room)
        if start > _MAX_TERMS:
            break
    raise Undecided


def gammainc(a: Real, x: Real) -> Real:
    return _gamma_tails(a, x)[0]


def gammaincc(a: Real, x: Real) -> Real:
    return _gamma_tails(a, x)[1]


def _gamma_tails(a: Real, x: Real) -> tuple[Real, Real]:
    """Returns the lower and the upper regularised incomplete gamma function.

    Let f = x^a e^-x / gamma(a). If x < a, the lower lies between f / a and that divided by 1 - x /
    (a + 1). Otherwise the upper lies between f / x and f / (x + 1 - a).
    """
    if _any_negative_or_nan(a, x) or (isinstance(a, float) and isinstance(x, float) and a == x):
        return nan, nan
    if isinstance(a, float) or isinstance(x, float):
        return (0.0, arb(1)) if is_zero(x) or is_inf(a) else (arb(1), 0.0)
    prefactor = (a * x.log() - x - a.lgamma()).exp()
    if x < a:
        lower = (prefactor / a).union(prefactor / a * (a + 1) / (a - x + 1))
        if _negligible(lower):
            return lower, 1 - lower
    elif x >= a and _negligible(upper := (prefactor / x).union(prefactor / (x - a + 1))):
        return 1 - upper, upper
    if not a <= _MAX_SHAPE or not prefactor.rel_accuracy_bits() > 16:
        raise Undecided
    lower = prefactor / a * _series(lambda k: x / (a + k), arb(0))
    return lower, 1 - lower


def betainc(a: Real, b: Real, x: Real) -> Real:
    rest = reals.sub(arb(1), x)
    if _any_negative_or_nan(a, b, x, rest) or (
        isinstance(a, float) and isinstance(b, float) and a == b
    ):
        return nan
    if isinstance(x, float) or isinstance(rest, float):
        return 0.0 if is_zero(x) else arb(1)
    if isinstance(a, float) or isinstance(b, float):
        return arb(1) if is_zero(a) or is_inf(b) else 0.0
    if b == 1:
        return x**a
    if a == 1:
        return 1 - rest**b if b <= 64 and b.is_integer() else -(b * (-x).log1p()).expm1()
    if a == b and x == 0.5:
        return x
    prefactor = (a * x.log() + b * (-x).log1p() - betaln(a, b)).exp()
    if _negligible(lower := _beta_tail_bounds(prefactor, a, b, x, rest)):
        return lower
    if _negligible(upper := _beta_tail_bounds(prefactor, b, a, rest, x)):
        return 1 - upper
    if x <= 0.5:
        return _beta_tail(prefactor, a, b, x)
    return 1 - _beta_tail(prefactor, b, a, rest)


def _beta_tail_bounds(prefactor: arb, a: arb, b: arb, x: arb, rest: arb) -> arb:
    """The ratios of the terms in `_beta_tail` lie between x and x (a + b) / (a + 1)."""
    room = rest + x * (1 - b) / (a + 1)
    return (prefactor / a / rest).union(prefactor / a / room) if room > 0 else arb(0.5, 0.5)


def _beta_tail(prefactor: arb, a: arb, b: arb, x: arb) -> arb:
    if not (a + b) * x <= _MAX_SHAPE or not prefactor.rel_accuracy_bits() > 16:
        raise Undecided
    return prefactor / a * _series(lambda k: (a + b + (k - 1)) * x / (a + k), x)


def expn(n: Real, x: Real) -> Real:
    """Computes E_n(x), which for n >= 1 lies between e^-x / (x + n) and e^-x / (x + n - 1)."""
    if _any_negative_or_nan(n, x) or is_inf(n):
        return nan
    n = reals.ball(reals.floor(n))
    if isinstance(x, float):
        if x:
            return 0.0
        return 1 / (n - 1) if n > 1 else inf
    decay = (-x).exp()
    if n == 0:
        return decay / x
    if _negligible(rough := (decay / (x + n)).union(decay / (x + (n - 1)))):
        return rough
    if not x < 2 * ctx.prec:
        raise Undecided
    if not n > 4 * (x + ctx.prec):
        return x.expint(n)
    # Arb would add up n terms. Each step of (n - 1) E(n) = e^-x - x E(n - 1) gains over a bit.
    total, weight = arb(0), arb(1)
    while not abs(weight) < arb((1, -ctx.prec)):
        n -= 1
        total, weight = total + weight / n, -weight * x / n
    return decay * (total + weight * arb(0, 1) / (n - 1))
