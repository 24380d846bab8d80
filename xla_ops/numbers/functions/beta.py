"""Exact forms of the beta function, its logarithm and polygamma, over all real operands.

The catalogue's references call them. An operand is a `Real`: an Arb ball, or a float if it is a
zero, an infinity or NaN.
"""

from math import inf, nan

from flint import arb, ctx

from xla_ops.numbers import reals
from xla_ops.numbers.functions import gamma
from xla_ops.numbers.reals import EitherSign, Real, Undecided, is_integer

# An integer operand up to this makes beta a short product, which is exact where that is possible.
_FEW_FACTORS = 32
# Above this order, polygamma is left undecided rather than summed by Arb's slow zeta.
_MAX_ORDER = 1 << 14


def is_pole(x: Real) -> bool:
    """Tests for a pole of the gamma function: zero or a negative integer."""
    return x == 0 if isinstance(x, float) else not x > 0 and is_integer(x)


def gamma_sign(x: arb) -> float:
    """Returns the sign of gamma(x), for an x that is not a pole."""
    return 1.0 if x > 0 else reals.sign(x.sin_pi())


def beta(a: Real, b: Real) -> Real:
    sign, magnitude = _sign_and_magnitude(a, b, logarithm=False)
    return sign * magnitude if sign else EitherSign(magnitude)


def betaln(a: Real, b: Real) -> Real:
    return _sign_and_magnitude(a, b, logarithm=True)[1]


def _sign_and_magnitude(a: Real, b: Real, *, logarithm: bool) -> tuple[int, Real]:
    """Returns beta's sign, and its magnitude or the logarithm of that.

    The sign is 0 at a zero or a pole across which it changes.
    """
    vanished = -inf if logarithm else 0.0
    if reals.is_nan(a) or reals.is_nan(b) or (reals.is_inf(a) and a == b == inf):
        return 1, nan
    a, b = (b, a) if reals.is_inf(b) or (is_pole(b) and not reals.is_inf(a)) else (a, b)
    if isinstance(a, float) or isinstance(b, float):
        if isinstance(b, arb) and a == inf and not is_pole(b):
            return int(gamma_sign(b)), vanished if reals.sign(b) > 0 else inf
        return int(not (reals.is_negative(a) or reals.is_negative(b))), inf
    if is_pole(a):
        if not (reals.sign(b) > 0 and is_integer(b) and is_pole(a + b)):
            return 0, inf
        # The poles of gamma(a) and gamma(a + b) cancel.
        return 1 if is_integer(b / 2) else -1, _sign_and_magnitude(
            1 - a - b, b, logarithm=logarithm
        )[1]
    if is_pole(a + b):
        return 0, vanished
    for count, other in ((a, b), (b, a)):
        if count <= _FEW_FACTORS and count.is_integer():
            value = count.gamma() / other.rising(count)
            return int(reals.sign(value)), reals.log(abs(value)) if logarithm else abs(value)
    log = gamma.lgamma(a) + gamma.lgamma(b) - reals.ball(gamma.lgamma(a + b))
    return int(gamma_sign(a) * gamma_sign(b) * gamma_sign(a + b)), log if logarithm else log.exp()


def polygamma(n: Real, x: Real) -> Real:
    if isinstance(n, float):
        return gamma.digamma(x) if n == 0 else nan
    if reals.is_nan(x) or reals.sign(n) < 0 or not is_integer(n):
        return nan
    sign = -1 if is_integer(n / 2) else 1
    if is_pole(x) or reals.is_inf(x):
        if sign < 0 and reals.is_zero(x) and reals.is_negative(x):
            return EitherSign(-inf)
        return sign * (0.0 if reals.is_inf(x) and x > 0 else inf)
    if sign < 0 and x < 0 and (2 * reals.ball(x)).is_integer():
        x = 1 - x
    factor = sign * (n + 1).gamma()
    value = factor * gamma.zeta(n + 1, x)
    # Zeta is rough where no format could hold it, but the factorial may bring it back into range.
    if x > 0 and value.rel_accuracy_bits() < ctx.prec // 2 and _may_be_in_range(value):
        if n > _MAX_ORDER:
            raise Undecided
        return factor * (n + 1).zeta(x)
    return value


def _may_be_in_range(value: arb) -> bool:
    return not (abs(value) < arb((1, -1300)) or abs(value) > arb((1, 1300)))
