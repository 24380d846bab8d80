"""The hypergeometric functions 1F1 and 2F1, for the catalogue's references.

`hyp1f1` and `hyp2f1` are the exact forms, on Arb balls, and `series` is the float64 form of both.
Like SciPy, they give infinity at a pole and on the branch cut.
"""

from collections.abc import Sequence
from math import inf, nan

import numpy as np
from flint import acb, arb, ctx

from xla_ops.numbers import reals
from xla_ops.numbers.formats import Array
from xla_ops.numbers.functions.beta import gamma_sign, is_pole
from xla_ops.numbers.reals import EitherSign, Real, Undecided, ball, is_inf, is_zero

# Beyond this size of a parameter Arb's choice of method can take minutes.
_MAX_PARAMETER = 1 << 12
_MAX_TERMS = 1024
_POLE = EitherSign(inf)


def hyp1f1(a: Real, b: Real, x: Real) -> Real:
    if any(map(reals.is_nan, (a, b, x))):
        return nan
    if is_pole(b) and not (isinstance(a, arb) and is_pole(a) and a >= b):
        return _POLE
    if is_zero(a) or is_zero(x) or (is_inf(b) and b > 0 and not is_inf(a) and not is_inf(x)):
        return arb(1)
    if isinstance(a, float) or isinstance(b, float):
        return nan
    if is_pole(a):
        return _polynomial(a, [], b, x)
    if isinstance(x, float):
        if x > 0:
            return gamma_sign(a) * gamma_sign(b) * inf
        if is_pole(b - a):
            return EitherSign(0.0)
        return gamma_sign(b - a) * gamma_sign(b) * (0.0 if reals.sign(a) > 0 else inf)
    if is_pole(b - a) and a - b <= _MAX_PARAMETER:
        return _times(x.exp(), _polynomial(b - a, [], b, -x))
    return x.hypgeom_1f1(a, b) if _moderate(a, b) else _first_terms([a], b, x)


def hyp2f1(a: Real, b: Real, c: Real, x: Real) -> Real:
    if is_zero(x) or ((is_zero(a) or is_zero(b)) and not is_zero(c)):
        return arb(1)
    if any(map(reals.is_nan, (a, b, c, x))) or any(map(is_inf, (a, b, c))):
        return nan
    a, b, c = ball(a), ball(b), ball(c)
    if is_pole(b) and not (is_pole(a) and a >= b):
        a, b = b, a
    if is_pole(c) and not (is_pole(a) and c <= a < 0):
        return _POLE
    if is_pole(a):
        return _polynomial(a, [b], c, x)
    if isinstance(x, float):
        return inf if x > 0 else _far_left(a, b, c)
    excess, side = c - a - b, reals.compare(x, arb(1))
    if side == 0:
        if not reals.sign(reals.signed(excess)) > 0:
            return _POLE
        if is_pole(c - a) or is_pole(c - b):
            return EitherSign(0.0)
        return c.gamma() * excess.gamma() * (c - a).rgamma() * (c - b).rgamma()
    for first, second in ((c - a, c - b), (c - b, c - a)):
        # Euler's transformation terminates, and has no cut if its power is an integer.
        if is_pole(first) and (side < 0 or is_pole(excess + 1)):
            return _times((1 - x) ** excess, _polynomial(first, [second], c, x))
    if side > 0:
        return inf
    return x.hypgeom_2f1(a, b, c) if _moderate(a, b, c) else _first_terms([a, b], c, x)


def _moderate(*parameters: arb) -> bool:
    return all(abs(parameter) <= _MAX_PARAMETER for parameter in parameters)


def _first_terms(above: Sequence[arb], below: arb, x: arb) -> arb:
    """Sums the first terms, with Arb's bound on the rest, which is finite once they fall."""
    value = acb(x).hypgeom(above, [below], n=ctx.prec).real
    if not value.is_finite():
        raise Undecided
    return value


def _far_left(a: arb, b: arb, c: arb) -> Real:
    """Returns the limit at -inf, where 2F1 goes as |x|^-a for the smaller a with a nonzero factor."""
    a, b = (a, b) if a <= b else (b, a)
    if is_pole(c - a):
        a, b = b, a
    if is_pole(c - a) or (is_pole(b - a) and a != b):
        raise Undecided
    sign = gamma_sign(c) * gamma_sign(b) * gamma_sign(c - a) * (1 if a == b else gamma_sign(b - a))
    return sign * (0.0 if reals.sign(a) > 0 else inf)


def _times(factor: arb, value: Real) -> Real:
    return value if isinstance(value, float) else factor * value


def _polynomial(a: arb, others: Sequence[arb], below: arb, x: Real) -> Real:
    """Sums a series that terminates at the power -a, for an integer a <= 0."""
    if not -a <= _MAX_PARAMETER:
        if isinstance(x, float):
            raise Undecided
        return _first_terms([a, *others], below, x)
    total = term = arb(1)
    at = arb(np.sign(x)) if isinstance(x, float) else x
    for k in range(-int(a.unique_fmpz())):
        for above in (a, *others):
            term *= above + k
        term = term * at / ((below + k) * (k + 1))
        total += term
    if isinstance(x, float):
        return reals.sign(term) * inf
    return EitherSign(0.0) if total.is_zero() else total


@np.errstate(all="ignore")
def series(*operands: Array) -> tuple[Array, Array]:
    """Sums the series of 1F1 or 2F1 in float64, and bounds its error, which may be infinite.

    Each term adds at most nine roundings. From a k over the lower parameter's size on, no ratio of
    terms is larger than `ratio`, so the rest is at most a geometric series.
    """
    table = np.array(np.broadcast_arrays(*operands), np.float64)
    value, error = np.full(table.shape[1], nan), np.full(table.shape[1], inf)
    # Within these sizes no term that matters is lost to underflow.
    safe = (np.abs(table) > 1e-60).all(axis=0)
    active = np.flatnonzero((np.abs(table) <= 128).all(axis=0))
    rows = table[:, active]
    total, term, absolute_sum = np.zeros(active.size), np.ones(active.size), np.zeros(active.size)
    for k in range(1, _MAX_TERMS + 1):
        if not active.size:
            break
        *above, below, x = rows
        total, absolute_sum = total + term, absolute_sum + np.abs(term)
        term = term * (np.prod(np.add(above, k - 1), axis=0) * x / ((below + (k - 1)) * k))
        if k % 16 == 0:
            ratio = np.abs(x) * np.prod(np.abs(above) + k, axis=0) / ((k - np.abs(below)) * k)
            rest = np.where((ratio >= 0) & (ratio < 1), np.abs(term) / (1 - ratio), inf)
            value[active], error[active] = total, 2 * rest + 10 * k * 2.0**-53 * absolute_sum
            unconverged = rest > 2.0**-53 * absolute_sum
            active, rows = active[unconverged], rows[:, unconverged]
            total, term = total[unconverged], term[unconverged]
            absolute_sum = absolute_sum[unconverged]
    return value, np.where(safe & np.isfinite(value) & np.isfinite(error), error, inf)
