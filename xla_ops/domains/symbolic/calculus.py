"""The true derivative of a formula. JAX's rules are what is tested, so none of them is used.

The chain rule holds at an input if each step that the result depends on is differentiable there, or
has operands that stay constant nearby. Any other input is *rough*, and `limits` decides it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from xla_ops import catalog
from xla_ops.domains.symbolic import limits
from xla_ops.domains.symbolic.derivative_rules import break_of, slope_of
from xla_ops.domains.symbolic.expressions import (
    NAN,
    ONE,
    TWO,
    ZERO,
    Expression,
    both,
    either,
    in_order,
    negated,
    node,
)


@dataclass(frozen=True)
class _Local:
    """How a step behaves near an input. All but `rate` are truth values."""

    rate: Expression = ZERO
    """Its derivative, unless it is rough."""
    moves: Expression = ZERO
    """False only where it is constant nearby, or rough."""
    rough: Expression = ZERO
    jumps: Expression = ZERO
    """True only where it is discontinuous. This spares `limits` the many integers of a format."""


_CONSTANT = _Local()


def differentiate(root: Expression, operands: Sequence[Expression], argnum: int) -> Expression:
    """The derivative, or NaN where there is none."""
    near = {operands[argnum]: _Local(rate=ONE, moves=ONE)}
    # The steps that can be infinite without being rough.
    unbounded: set[Expression] = set()
    for step in in_order(root):
        inner = [near[arg] for arg in step.args]
        if any(arg != _CONSTANT for arg in inner):
            near[step] = _local(step, inner, unbounded)
        local = near.setdefault(step, _CONSTANT)
        if (
            (step.op == "number" and math.isinf(step.value))
            or (local.moves is not ONE and step.op in catalog.ALL and catalog.ALL[step.op].poles)
            or unbounded.intersection(step.args)
        ):
            unbounded.add(step)
    local = near[root]
    exists = reduce(both, (node("is_finite", value) for value in (*operands, root)))
    exists = both(exists, negated(local.jumps))
    rough = local.rough
    if root in unbounded:
        rough = either(rough, negated(node("is_finite", local.rate)))
    return Expression(
        "limit",
        (both(exists, rough), node("select", exists, local.rate, NAN), *operands),
        limits.from_both_sides(root, argnum),
    )


def _local(step: Expression, inner: list[_Local], unbounded: set[Expression]) -> _Local:
    if step.op == "select":
        return _chosen(step.args[0], *inner)
    if step.op == "limit":
        return _chosen(step.args[0], inner[0], _Local(rough=ONE), inner[1])
    rough = reduce(either, (arg.rough for arg in inner))
    moves = reduce(either, (arg.moves for arg in inner))
    if step.op in ("maximum", "minimum"):
        return _picked(step, *inner, rough=rough, moves=moves)
    for index, arg in enumerate(inner):
        if arg.moves is not ZERO:
            rough = either(rough, both(break_of(step, index), arg.moves))
    rate = _chain_rule(step, [arg.rate for arg in inner])
    if rate is ZERO:
        return _Local(rough=rough, jumps=_jumps(step, inner))
    if len(inner) == 2 and step.op not in ("add", "sub"):
        for value in (arg for arg in step.args if arg in unbounded):
            rough = either(rough, both(node("is_inf", value), moves))
    # A factor that stays zero holds the result still.
    for index in {"mul": (0, 1), "div": (0,)}.get(step.op, ()):
        moves = both(moves, either(inner[index].moves, _nonzero(step.args[index])))
    return _Local(rate, moves, rough, _jumps(step, inner))


def _nonzero(value: Expression) -> Expression:
    return negated(node("equal", value, ZERO))


def _chosen(condition: Expression, test: _Local, a: _Local, b: _Local) -> _Local:
    return _Local(
        rate=node("select", condition, a.rate, b.rate),
        moves=node("select", condition, a.moves, b.moves),
        rough=either(test.rough, node("select", condition, a.rough, b.rough)),
        jumps=both(node("select", condition, a.jumps, b.jumps), negated(test.rough)),
    )


def _picked(
    step: Expression, a: _Local, b: _Local, *, rough: Expression, moves: Expression
) -> _Local:
    """Two functions that tie in value and in slope have a differentiable maximum."""
    first, tie = (
        node("greater" if step.op == "maximum" else "less", *step.args),
        break_of(step, 0),
    )
    kink = ZERO if moves is ZERO else both(tie, negated(node("same", a.rate, b.rate)))
    return _Local(
        rate=node("select", first, a.rate, b.rate),
        moves=node("select", tie, moves, node("select", first, a.moves, b.moves)),
        rough=either(rough, kink),
    )


def _chain_rule(step: Expression, rates: list[Expression]) -> Expression:
    terms = [
        node("chain", slope, rate)
        for index, rate in enumerate(rates)
        if rate is not ZERO and (slope := _slope(step, index)) is not ZERO
    ]
    return reduce(lambda a, b: node("add", a, b), terms) if terms else ZERO


def _slope(step: Expression, index: int) -> Expression:
    if step.op == "square":
        return node("mul", TWO, step.args[0])
    if step.op == "chain":
        return step.args[1 - index]
    if step.op == "abs":
        return node("select", node("less", step.args[0], ZERO), node("neg", ONE), ONE)
    return ZERO if step.op == "same" else slope_of(step, index)


def _jumps(step: Expression, inner: list[_Local]) -> Expression:
    """Where one operand alone crosses a jump of the op, or has a jump that the op preserves."""
    found = ZERO
    for index, arg in enumerate(inner):
        others = [(step.args[i], other) for i, other in enumerate(inner) if i != index]
        needs = [negated(other.rough) for _, other in others]
        if step.op in ("add", "sub", "neg"):
            needs = [arg.jumps, *needs]
        elif step.op == "mul" or (step.op, index) == ("div", 0):
            value = others[0][0]
            needs = [arg.jumps, *needs, _nonzero(value), node("is_finite", value)]
        elif step.op in catalog.ALL and index in catalog.ALL[step.op].jumps:
            if arg.moves is ZERO:
                continue
            needs = [break_of(step, index), negated(arg.rough), *needs]
            needs += [negated(other.moves) for _, other in others]
            needs += [_nonzero(value) for value in (arg.rate, *step.args)]
            needs += [node("is_finite", value) for value in (arg.rate, *step.args)]
        else:
            continue
        found = either(found, reduce(both, needs))
    return found
