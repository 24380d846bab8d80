"""Evaluates a formula in Arb."""

from collections.abc import Callable
from functools import partial
from typing import Any

from flint import arb

from xla_ops.domains.symbolic import complex_ops, integer_ops
from xla_ops.domains.symbolic.expressions import CONSTANTS, Expression, in_order
from xla_ops.numbers import reals
from xla_ops.numbers.reals import Real, Undecided


def _select(condition: Real | None, if_true: Real | None, if_false: Real | None) -> Real | None:
    return None if condition is None else if_false if reals.is_zero(condition) else if_true


def _chain(slope: Real | None, rate: Real | None) -> Real | None:
    """A product in which what does not move has no effect, even through an infinite slope."""
    if rate is not None and reals.is_zero(rate):
        return 0.0
    return None if slope is None or rate is None else reals.mul(slope, rate)


def _same(a: Real | None, b: Real | None) -> bool:
    """Whether they are known to be equal."""
    return a is not None and b is not None and bool(a == b)


def _limit(
    find: Callable[..., Real], rough: Real | None, value: Real | None, *operands: Real
) -> Real | None:
    return None if rough is None else value if reals.is_zero(rough) else find(*operands)


# These may do without an argument that is undecided, which is None.
_LENIENT: dict[str, Callable[..., Any]] = {
    "select": _select,
    "chain": _chain,
    "same": _same,
    "limit": _limit,
}


def function_of(step: Expression) -> Callable[..., Any]:
    """The exact form of one step."""
    if step.op == "number":
        value = reals.lift(step.value)
        return lambda: value
    if step.op == "constant":
        name, factor, _ = step.value
        return lambda: CONSTANTS[name]() * factor
    if step.op == "ratio":
        return lambda: arb(step.value.numerator) / step.value.denominator
    if step.op == "nearly_one":
        return lambda: arb(1, 2.0**-52)
    if step.op == "limit":
        return partial(_limit, step.value)
    if step.op == "square":
        return reals.square
    if step.op == "open":
        return lambda: 0.0
    if step.op == "pair":
        return lambda *parts: parts
    if step.op in ("part", "whole"):
        return (complex_ops.exact_part if step.op == "part" else integer_ops.exact)(*step.value)
    return _LENIENT.get(step.op) or step.reference.exact


def evaluator(root: Expression) -> Callable[..., Any]:
    """A complex operand is a pair, and two of the graph's inputs."""
    steps = in_order(root)
    place = {step: index for index, step in enumerate(steps)}
    inputs = [(place[step], step.value) for step in steps if step.op == "input"]
    program = [
        (place[step], function_of(step), [place[arg] for arg in step.args], step.op in _LENIENT)
        for step in steps
        if step.op != "input"
    ]

    def evaluate(*given: Any) -> Any:
        operands = [part for z in given for part in (z if isinstance(z, tuple) else (z,))]
        values: list[Any] = [None] * len(steps)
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
