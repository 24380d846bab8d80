"""The true derivative of a formula. JAX's rules are what is tested, so none of them is used."""

from collections.abc import Sequence
from functools import reduce

from xla_ops import catalog
from xla_ops.accuracy.formulas.graph import (
    MINUS_ONE,
    NAN,
    ONE,
    TWO,
    ZERO,
    Node,
    both,
    in_order,
    node,
)
from xla_ops.accuracy.formulas.tracing import trace
from xla_ops.errors import UsageError

_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_KINKED = {"abs", "maximum", "minimum", "select"}


def differentiate(root: Node, operands: Sequence[Node], argnum: int) -> Node:
    """The derivative, or NaN where there is none: at a kink, a pole, or outside the domain."""
    right = _rate(root, operands[argnum], ONE)
    checks = [node("is_finite", value) for value in (root, right, *operands)]
    if any(step.op in _KINKED for step in in_order(root)):
        checks.append(node("agree", right, node("neg", _rate(root, operands[argnum], MINUS_ONE))))
    return node("select", reduce(both, checks), right, NAN)


def _rate(root: Node, variable: Node, direction: Node) -> Node:
    """How fast `root` changes as `variable` starts to move in one direction."""
    rates = {variable: direction}
    # What each condition becomes as soon as the variable has moved.
    moved: dict[Node, Node] = {}
    for step in in_order(root):
        inner = [rates.get(arg, ZERO) for arg in step.args]
        if step.op in _COMPARISONS:
            tied = node("equal", *step.args)
            moved[step] = node("select", tied, node(step.op, *inner), step)
        elif step.op == "select":
            rates[step] = node("select", moved.get(step.args[0], step.args[0]), *inner[1:])
        elif step.op != "agree" and any(rate is not ZERO for rate in inner):
            rates[step] = _chain_rule(step, inner)
        elif any(arg in moved for arg in step.args):
            moved[step] = node(step.op, *(moved.get(arg, arg) for arg in step.args))
    return rates.get(root, ZERO)


def _chain_rule(step: Node, rates: list[Node]) -> Node:
    args = step.args
    if step.op == "abs":
        args, rates = (args[0], node("neg", args[0])), [rates[0], node("neg", rates[0])]
    if step.op in ("abs", "maximum", "minimum"):
        wins, pick = ("less", "minimum") if step.op == "minimum" else ("greater", "maximum")
        tied_or_second = node("select", node(wins, args[1], args[0]), rates[1], node(pick, *rates))
        return node("select", node(wins, *args), rates[0], tied_or_second)
    terms = [
        node("chain", slope, rate)
        for index, rate in enumerate(rates)
        if rate is not ZERO and (slope := _slope(step, index)) is not ZERO
    ]
    return reduce(lambda a, b: node("add", a, b), terms) if terms else ZERO


def _slope(step: Node, index: int) -> Node:
    if step.op == "square":
        return node("mul", TWO, step.args[0])
    if step.op == "chain":
        return step.args[1 - index]
    slopes = catalog.ALL[step.op].slopes
    if not slopes:
        return ZERO
    if (slope := slopes[index]) is None:
        raise UsageError(f"{step.op} has no derivative in its operand {index}")
    return trace(slope, step.args)
