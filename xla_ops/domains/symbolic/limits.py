"""The derivative at one input, from its definition.

f has the derivative d at x if (f(x + t) - f(x)) / t and (f(x) - f(x - t)) / t both tend to d as t
falls to 0. Each is found as a `Series`, whose first term also settles every condition on its side.
There is no derivative if f is not finite on a side, if a quotient diverges, as at a jump, or if the
limits differ. Where the series are too short to tell, it is undecided.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from flint import arb

from xla_ops.domains.symbolic import exact, expansions
from xla_ops.domains.symbolic.expressions import Expression, FrozenIndex, in_order
from xla_ops.numbers import balls, reals, series
from xla_ops.numbers.reals import Real, Undecided
from xla_ops.numbers.series import Series

# A function just to one side of an input: a `Real` if it is constant there, and None if unknown.
Germ = Series | Real | None


def from_both_sides(root: Expression, argnum: int) -> Callable[..., Real]:
    """The derivative at exact operands where `root` is finite, or NaN if there is none."""
    prepared = cache(lambda: (exact.evaluator(root), in_order(root)))

    # The caller asks again at each of its precisions. Text tells the two zeros apart.
    @lru_cache(maxsize=4096)
    def decide(*point: str) -> Real | None:
        evaluate, ordered = prepared()
        operands = [reals.lift(float(text)) for text in point]
        with balls.precision(series.BITS):
            value = series.constant(evaluate(*operands))
            right, left = (_slope(ordered, operands, argnum, side, value) for side in (1, -1))
            if isinstance(right, float) or isinstance(left, float):
                return math.nan
            if right is None or left is None:
                return None
            if series.vanishes(right - left):
                return reals.signed(right)
            return None if right.overlaps(left) else math.nan

    def derivative(*operands: Real) -> Real:
        if (result := decide(*(repr(float(operand)) for operand in operands))) is None:
            raise Undecided
        return result

    return derivative


def _slope(
    ordered: Sequence[Expression], operands: Sequence[Real], argnum: int, side: int, value: Series
) -> Real | None:
    """The derivative from one side: a ball, NaN if there is none, or None if it is not known."""
    offset = series.constant(side) * series.T
    inputs: list[Germ] = [*operands]
    inputs[argnum] = series.constant(operands[argnum]) + offset
    germs: dict[Expression, Germ] = {}
    for expr in ordered:
        if expr.op == "input":
            germs[expr] = (operands if isinstance(expr.value, FrozenIndex) else inputs)[expr.value]
        else:
            germs[expr] = None
            with suppress(Undecided):
                germs[expr] = _simplified(_germ(expr, [germs[arg] for arg in expr.args]))
    if (germ := germs[ordered[-1]]) is None:
        return None
    if _is_special(germ):
        return math.nan
    quotient = (_series(germ) - value) / offset
    try:
        return math.nan if quotient.diverges else quotient.limit
    except Undecided:
        return None


def _is_special(germ: Germ) -> bool:
    return isinstance(germ, float) and germ != 0


def _series(germ: Series | Real) -> Series:
    return germ if isinstance(germ, Series) else series.constant(germ)


def _simplified(germ: Germ | bool) -> Germ:
    if isinstance(germ, bool):
        return reals.lift(float(germ))
    if isinstance(germ, Series):
        if not all(c.is_finite() for _, c in germ.terms):
            return None
        if germ.remainder is None and all(order == series.UNIT for order, _ in germ.terms):
            return reals.signed(germ.limit)
    return None if isinstance(germ, arb) and not germ.is_finite() else germ


def _germ(expr: Expression, args: list[Germ]) -> Germ | bool:
    if expr.op == "limit":
        return _select(args[0], None, args[1])
    if expr.op == "select":
        return _select(*args)
    if expr.op == "chain" and isinstance(args[1], float) and args[1] == 0:
        return 0.0
    known = [arg for arg in args if arg is not None]
    if len(known) < len(args):
        return None
    function = exact.function_of(expr)
    if not any(isinstance(arg, Series) for arg in known):
        return function(*known)
    if expr.op in ("is_finite", "is_inf", "is_nan"):
        return expr.op == "is_finite"
    if any(map(_is_special, known)) or _zero_decides(expr.op, known):
        return _beside_a_special(expr, known)
    expanded = [_series(arg) for arg in known]
    if expr.op in _COMPARISONS:
        return function(reals.lift((expanded[0] - expanded[1]).sign), 0.0)
    if expr.op == "pow" and isinstance(known[1], arb) and known[1].is_exact():
        return expansions.power(expanded[0], series.rational(known[1]))
    return expansions.apply(expr.op, expanded)


_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "same"}


def _zero_decides(op: str, args: Sequence[Series | Real]) -> bool:
    """Whether a constant zero among the operands makes the result a constant."""
    scales = op in ("mul", "chain", "div", "real_div", "pow", "atan2")
    divides = op in ("floor_div", "truncate_div", "remainder", "floor_mod")
    return (scales or divides) and any(isinstance(arg, float) for arg in args)


def _beside_a_special(expr: Expression, args: Sequence[Series | Real]) -> Germ | bool:
    """Beside a zero, an infinity or NaN, a result is the other operand or depends only on its sign."""
    (varying,) = (arg for arg in args if isinstance(arg, Series))
    (special,) = (arg for arg in args if isinstance(arg, float))
    function = exact.function_of(expr)

    def at(value: float) -> Real:
        return function(*(reals.lift(value) if arg is varying else arg for arg in args))

    if expr.op == "pow" and math.isinf(special):
        raise Undecided
    stand_ins = [3 * varying.sign] if varying.terms else [3.0, 0.0, -3.0]
    results = [at(value) for value in stand_ins]
    if all(r == v for r, v in zip(results, stand_ins, strict=True)):
        return varying
    if all(r == results[0] for r in results[1:]) or all(map(reals.is_nan, results)):
        return results[0]
    raise Undecided


def _select(condition: Germ, if_true: Germ, if_false: Germ) -> Germ:
    if condition is not None:
        return if_false if isinstance(condition, float) else if_true
    if if_true is None or if_false is None or _is_special(if_true) or _is_special(if_false):
        return None
    return expansions.one_of(_series(if_true), _series(if_false))
