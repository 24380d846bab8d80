"""Exact forms of lgamma, digamma and Hurwitz's zeta, over all real operands.

The catalogue's references call them. An operand is a `Real`: an Arb ball, or a float if it is a
zero, an infinity or NaN.
"""

from math import inf, nan

from flint import arb, ctx

from xla_ops.numbers import reals
from xla_ops.numbers.reals import Real, is_integer

# Beyond these no format can hold a result, so a rough one will do.
_NEGLIGIBLE, _ENORMOUS = arb((1, -1300)), arb((1, 1300))


def lgamma(x: Real) -> Real:
    if isinstance(x, float):
        return x if x != x else inf
    if reals.sign(x) > 0:
        return 0.0 if x == 1 or x == 2 else x.lgamma()
    return inf if is_integer(x) else (arb.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma()


def digamma(x: Real) -> Real:
    if isinstance(x, float):
        if x == 0:
            return reals.div(arb(-1), x)
        return x if x > 0 else nan
    if reals.sign(x) > 0:
        return x.digamma()
    return nan if is_integer(x) else (1 - x).digamma() - arb.pi() * x.cot_pi()


def zeta(s: Real, q: Real) -> Real:
    order = reals.compare(s, arb(1))
    if reals.is_nan(q) or not order >= 0:
        return nan
    if order == 0:
        return inf
    if reals.sign(q) > 0:
        return reals.power(q, -s) if isinstance(q, float) or isinstance(s, float) else _zeta(s, q)
    if isinstance(s, float) or reals.is_inf(q) or not is_integer(s):
        return nan
    even = is_integer(s / 2)
    if isinstance(q, float) or is_integer(q):
        return inf if even else nan
    # The terms with q + k < 0 are those of two series with positive terms, one less the other.
    above, below = q - q.floor(), q.ceil() - q
    if even:
        return _zeta(s, above) + _zeta(s, below) - _zeta(s, 1 - q)
    return _zeta(s, 1 - q) + (0 if above == below else _zeta(s, above) - _zeta(s, below))


def _zeta(s: arb, q: arb) -> arb:
    """Computes zeta for s > 1 and q > 0, from simple bounds where those are tight enough.

    Arb's own sum is slow or useless for huge operands.
    """
    first, second = q**-s, (q + 1) ** -s
    tail = second * (q + 1) / (s - 1)
    low, high = first + tail, first + tail + second
    if not (high < _NEGLIGIBLE or low.rel_accuracy_bits() > 32):
        raise reals.Undecided
    if high < _NEGLIGIBLE or low > _ENORMOUS or second < low * arb((1, -ctx.prec)):
        return low.union(high)
    return s.zeta(q)
