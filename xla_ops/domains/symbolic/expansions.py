"""Applies the ops of a formula to series in a small t > 0, for `limits`.

An op that is undefined for such t gives the float NaN in place of a series.
"""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from math import inf, nan
from typing import Any

from flint import arb, arb_series

from xla_ops import catalog
from xla_ops.domains.symbolic import exact
from xla_ops.domains.symbolic.derivative_rules import break_of, slope_of
from xla_ops.domains.symbolic.expressions import Expression, node, operand
from xla_ops.numbers import reals, series
from xla_ops.numbers.reals import Real, Undecided
from xla_ops.numbers.series import Series, constant

_ONE, _HALF = constant(1), Fraction(1, 2)


def apply(op: str, args: Sequence[Series]) -> Series | Real:
    if function := _RING.get(op) or _SINGULAR.get(op):
        return function(*args)
    if catalog.ALL[op].flat:
        return _locally_constant(op, *args)
    return _analytic(op, *args)


def one_of(a: Series, b: Series) -> Series:
    """A function that is a or b at each t: what the two have in common."""
    return a + series.BOUNDED * (a - b)


def power(u: Series, exponent: Fraction) -> Series | float:
    return nan if exponent.denominator > 1 and u.sign < 0 else series.power(u, exponent)


def _abs(u: Series) -> Series:
    return -u if u.terms and u.sign < 0 else u


def _maximum(a: Series, b: Series) -> Series:
    gap = a - b
    if not gap.terms:
        return one_of(a, b)
    return a if gap.sign > 0 else b


def _log(u: Series, base: int | None = None) -> Series | float:
    return nan if u.sign < 0 else series.log(u) * constant(1 / arb(base).log() if base else 1)


def _pow(u: Series, v: Series) -> Series | float:
    if u.sign < 0:
        # A varying exponent is an integer at isolated points only.
        fixed = v.tail.size is None and not v.diverges
        if (fixed and v.limit.contains_integer()) or not (fixed or v.diverges or v.tail.sign):
            raise Undecided
        return nan
    exponent = v * series.log(u)
    if exponent.diverges and exponent.lead[0] == (0, -1) and not exponent.lead[1].is_exact():
        # An irrational power of t is bounded by a rational one.
        return Series((), (series.rational((-exponent.lead[1] - 2.0**-60).lower()), 0))
    return series.exp(exponent)


def _atan2(y: Series, x: Series) -> Series:
    if (ratio := y / x).diverges:
        return constant(arb.pi() / 2 * y.sign) - _analytic("atan", x / y)
    return _analytic("atan", ratio) + constant(0 if x.sign > 0 else arb.pi() * y.sign)


def _root(u: Series, then: Callable[[Series], Series | float]) -> Series | float:
    return nan if u.sign < 0 else then(series.power(u, _HALF))


def _atanh(u: Series) -> Series | float:
    ratio = (_ONE + u) / (_ONE - u)
    return nan if ratio.sign < 0 else series.log(ratio) * constant(0.5)


def _locally_constant(op: str, u: Series) -> Real:
    """The value of a rounding op, which is constant between multiples of a half."""
    centre = u.limit
    nearest = (2 * centre + 0.5).floor().mid() / 2
    if series.vanishes(centre - nearest):
        centre = nearest + u.tail.sign / 4
    return exact.function_of(node(op, operand(0)))(reals.signed(centre))


def _quotient(u: Series, v: Series, *, truncate: bool) -> Series:
    ratio = u / v
    return constant(_locally_constant("ceil" if truncate and ratio.sign < 0 else "floor", ratio))


_RING: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "mul": operator.mul,
    "chain": operator.mul,
    "div": operator.truediv,
    "real_div": operator.truediv,
    "square": lambda u: u * u,
}
# Ops with two varying operands, or with a singular point, in terms of simpler ones.
_SINGULAR: dict[str, Callable[..., Any]] = {
    "abs": _abs,
    "sign": lambda u: reals.lift(u.sign),
    "maximum": _maximum,
    "minimum": lambda a, b: -_maximum(-a, -b),
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "sqrt": lambda u: power(u, _HALF),
    "rsqrt": lambda u: power(u, -_HALF),
    "cbrt": lambda u: series.power(_abs(u), Fraction(1, 3)) * constant(u.sign if u.terms else 1),
    "hypot": lambda a, b: series.power(a * a + b * b, _HALF),
    "pow": _pow,
    "exp": series.exp,
    "expm1": lambda u: series.exp(u) - _ONE,
    "log": _log,
    "log2": lambda u: _log(u, 2),
    "log10": lambda u: _log(u, 10),
    "log1p": lambda u: _log(_ONE + u),
    "atan": lambda u: _atan2(u, _ONE),
    "atan2": _atan2,
    "asin": lambda u: _root(_ONE - u * u, lambda root: _atan2(u, root)),
    "acos": lambda u: _root(_ONE - u * u, lambda root: constant(arb.pi() / 2) - _atan2(u, root)),
    "acosh": lambda u: _root(u * u - _ONE, lambda root: _log(u + root)),
    "atanh": _atanh,
    "entr": lambda u: -inf if u.sign < 0 else -u * series.log(u),
    "i0e": lambda u: _analytic("i0", u) * series.exp(-_abs(u)),
    "i1e": lambda u: _analytic("i1", u) * series.exp(-_abs(u)),
    "spence": lambda u: nan if u.sign < 0 else _analytic("spence", u),
    "floor_div": lambda u, v: _quotient(u, v, truncate=False),
    "truncate_div": lambda u, v: _quotient(u, v, truncate=True),
    "floor_mod": lambda u, v: u - v * _quotient(u, v, truncate=False),
    "remainder": lambda u, v: u - v * _quotient(u, v, truncate=True),
}


def _analytic(op: str, *args: Series) -> Any:
    """Taylor's series in the last operand. Any other must be constant."""
    *fixed, u = args
    expr = node(op, *map(operand, range(len(args))))
    if u.diverges:
        if op in ("sin", "cos"):
            return series.BOUNDED
        if op in ("tanh", "logistic", "erf", "erfc") and u.lead[0][0] < 0:
            return constant(exact.function_of(expr)(u.sign * inf)) + series.FLAT
    point = [arg.limit for arg in args]
    at_a_break = exact.evaluator(break_of(expr, len(fixed)))(*map(reals.signed, point))
    if any(arg.tail.size for arg in fixed):
        raise Undecided
    if not reals.is_zero(at_a_break):
        # Breaks lie far apart, so a NaN just beside one is the edge of the domain.
        beside = [*point[:-1], point[-1] + arb((1, -100)) * u.tail.sign]
        if reals.is_nan(exact.function_of(expr)(*map(reals.signed, beside))):
            return nan
        raise Undecided
    if reals.is_nan(exact.function_of(expr)(*map(reals.signed, point))):
        return nan
    return series.compose(_taylor(expr, point), u.tail)


def _taylor(root: Expression, point: Sequence[arb]) -> list[arb]:
    """Taylor coefficients, each from f(u) = f(u(0)) + the integral of f'(u) du, with the record's f'."""

    @cache
    def expand(expr: Expression, length: int) -> arb_series:
        if expr.op == "input":
            return arb_series([point[expr.value], int(expr.value == len(point) - 1)], prec=length)
        if expr.op == "select":
            # A slope chooses only to fill a removable gap. In the gap, just its value is known.
            gap, filling, elsewhere = expr.args
            if reals.is_zero(exact.evaluator(gap)(*map(reals.signed, point))):
                return expand(elsewhere, length)
            return expand(filling, 1)
        args = [expand(arg, length) for arg in expr.args]
        if expr.op in _RING:
            return _RING[expr.op](*args)
        value = exact.function_of(expr)(*(reals.signed(arg[0]) for arg in args))
        if not reals.is_finite(value):
            raise Undecided
        result = arb_series([value], prec=length)
        if args and length > 1:
            slope = expand(slope_of(expr, len(args) - 1), length - 1)
            result += (slope * args[-1].derivative()).integral()
        return result

    try:
        taylor_series = expand(root, series.TERMS)
    except (ValueError, ZeroDivisionError) as error:
        # Arb will not divide by a series whose first ball holds zero.
        raise Undecided from error
    return [taylor_series[k] for k in range(taylor_series.prec)]
