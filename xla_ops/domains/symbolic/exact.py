"""Evaluates an expression in Arb's ball arithmetic, at the precision in force.

A value that this precision cannot decide is None, and `Undecided` is raised if the result needs it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from flint import arb

from xla_ops.domains.symbolic import complex_ops, integer_ops
from xla_ops.domains.symbolic.expressions import CONSTANTS, Expression, in_order
from xla_ops.numbers import reals
from xla_ops.numbers.reals import Real, Undecided


def _select(condition: Real | None, if_true: Real | None, if_false: Real | None) -> Real | None:
    if condition is None:
        return None
    return if_false if reals.is_zero(condition) else if_true


def _chain(slope: Real | None, rate: Real | None) -> Real | None:
    """slope * rate, except that a zero rate gives zero even if the slope is infinite."""
    if rate is not None and reals.is_zero(rate):
        return 0.0
    return None if slope is None or rate is None else reals.mul(slope, rate)


def _same(a: Real | None, b: Real | None) -> bool:
    """Whether they are known to be equal."""
    return a is not None and b is not None and bool(a == b)


def _limit(
    find: Callable[..., Real], singular: Real | None, value: Real | None, *operands: Real
) -> Real | None:
    if singular is None:
        return None
    return value if reals.is_zero(singular) else find(*operands)


# These may do without an argument that is undecided, which is None.
_LENIENT: dict[str, Callable[..., Any]] = {
    "select": _select,
    "chain": _chain,
    "same": _same,
    "limit": _limit,
}


def function_of(expr: Expression) -> Callable[..., Any]:
    """The function that computes one expression from the values of its arguments."""
    if expr.op == "number":
        value = reals.lift(expr.value)
        return lambda: value
    if expr.op == "constant":
        name, factor, _ = expr.value
        return lambda: CONSTANTS[name]() * factor
    if expr.op == "ratio":
        return lambda: arb(expr.value.numerator) / expr.value.denominator
    if expr.op == "nearly_one":
        return lambda: arb(1, 2.0**-52)
    if expr.op == "limit":
        return partial(_limit, expr.value)
    if expr.op == "square":
        return reals.square
    if expr.op == "open":
        return lambda: 0.0
    if expr.op == "pair":
        return lambda *parts: parts
    if expr.op == "part":
        return complex_ops.exact_part(*expr.value)
    if expr.op == "integer":
        return integer_ops.exact(*expr.value)
    return _LENIENT.get(expr.op) or expr.reference.exact


def evaluator(root: Expression) -> Callable[..., Any]:
    """The function that evaluates `root`. A complex operand is a pair, and counts as two inputs."""
    ordered = in_order(root)
    place = {expr: index for index, expr in enumerate(ordered)}
    inputs = [(place[expr], expr.value) for expr in ordered if expr.op == "input"]
    program = [
        (place[expr], function_of(expr), [place[arg] for arg in expr.args], expr.op in _LENIENT)
        for expr in ordered
        if expr.op != "input"
    ]

    def evaluate(*given: Any) -> Any:
        operands = [part for z in given for part in (z if isinstance(z, tuple) else (z,))]
        values: list[Any] = [None] * len(ordered)
        for index, operand in inputs:
            values[index] = operands[operand]
        for index, function, sources, lenient in program:
            args = [values[source] for source in sources]
            if not lenient and any(arg is None for arg in args):
                continue
            try:
                value = function(*args)
            except Undecided:
                continue
            if isinstance(value, bool):
                value = arb(1) if value else 0.0
            values[index] = value if not isinstance(value, arb) or value.is_finite() else None
        if values[-1] is None:
            raise Undecided
        return values[-1]

    return evaluate
