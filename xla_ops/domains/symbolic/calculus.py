"""The true derivative of a formula. JAX's rules are what is tested, so none of them is used.

The chain rule holds at an input if each operation that the result depends on is differentiable there,
or has operands that stay constant nearby. Any other input is *singular*, and `limits` decides it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from xla_ops import catalog
from xla_ops.domains.symbolic import complex_ops, limits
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
class _Behaviour:
    """How an expression behaves near an input. All but `rate` are truth values."""

    rate: Expression = ZERO
    """The derivative, unless the input is singular."""
    varies: Expression = ZERO
    """False only where it is constant nearby, or singular."""
    singular: Expression = ZERO
    jumps: Expression = ZERO
    """True only where it is discontinuous. This spares `limits` the many integers of a format."""


_CONSTANT = _Behaviour()


def differentiate(root: Expression, operands: Sequence[Expression], argnum: int) -> Expression:
    """The derivative, or NaN where there is none.

    For u + iv at x + iy it is du/dx - i du/dy, which is what `jax.vjp` gives for a cotangent of 1. Where
    the function is holomorphic, that is its complex derivative.
    """
    groups = [z.args if z.op == "pair" else (z,) for z in operands]
    flat, real = [x for group in groups for x in group], complex_ops.parts(root)[0]
    slopes = [_partial_derivative(real, flat, flat.index(x)) for x in groups[argnum]]
    if len(slopes) == 1:
        return slopes[0]
    is_missing = either(*(node("is_nan", slope) for slope in slopes))
    slope = complex_ops.pair(slopes[0], node("neg", slopes[1]))
    return complex_ops.select(is_missing, complex_ops.pair(NAN, NAN), slope)


def _partial_derivative(
    root: Expression, operands: Sequence[Expression], argnum: int
) -> Expression:
    behaviour = {operands[argnum]: _Behaviour(rate=ONE, varies=ONE)}
    # The expressions that can be infinite without being singular.
    unbounded: set[Expression] = set()
    for expr in in_order(root):
        inner = [behaviour[arg] for arg in expr.args]
        if any(arg != _CONSTANT for arg in inner):
            behaviour[expr] = _behaviour(expr, inner, unbounded)
        local = behaviour.setdefault(expr, _CONSTANT)
        if (
            (expr.op == "number" and math.isinf(expr.value))
            or (local.varies is not ONE and expr.op in catalog.ALL and catalog.ALL[expr.op].poles)
            or unbounded.intersection(expr.args)
        ):
            unbounded.add(expr)
    local = behaviour[root]
    exists = reduce(both, (node("is_finite", value) for value in (*operands, root)))
    exists = both(exists, negated(local.jumps))
    singular = local.singular
    if any(expr.op == "part" for expr in behaviour):
        # `limits` has no series for complex functions, so a cut, a pole or a kink has no derivative.
        exists = both(both(exists, negated(singular)), node("is_finite", local.rate))
        return node("select", exists, local.rate, NAN)
    if root in unbounded:
        singular = either(singular, negated(node("is_finite", local.rate)))
    return Expression(
        "limit",
        (both(exists, singular), node("select", exists, local.rate, NAN), *operands),
        limits.from_both_sides(root, argnum),
    )


def _behaviour(expr: Expression, inner: list[_Behaviour], unbounded: set[Expression]) -> _Behaviour:
    if expr.op == "select":
        return _of_select(expr.args[0], *inner)
    if expr.op == "limit":
        return _of_select(expr.args[0], inner[0], _Behaviour(singular=ONE), inner[1])
    singular = reduce(either, (arg.singular for arg in inner))
    varies = reduce(either, (arg.varies for arg in inner))
    if expr.op in ("maximum", "minimum"):
        return _of_extremum(expr, *inner, singular=singular, varies=varies)
    for index, arg in enumerate(inner):
        if arg.varies is not ZERO:
            singular = either(singular, both(break_of(expr, index), arg.varies))
    rate = _chain_rule(expr, [arg.rate for arg in inner])
    if rate is ZERO:
        return _Behaviour(singular=singular, jumps=_jumps(expr, inner))
    if len(inner) == 2 and expr.op not in ("add", "sub"):
        for value in (arg for arg in expr.args if arg in unbounded):
            singular = either(singular, both(node("is_inf", value), varies))
    # A factor that stays zero keeps the result constant.
    for index in {"mul": (0, 1), "div": (0,)}.get(expr.op, ()):
        varies = both(varies, either(inner[index].varies, _nonzero(expr.args[index])))
    return _Behaviour(rate, varies, singular, _jumps(expr, inner))


def _nonzero(value: Expression) -> Expression:
    return negated(node("equal", value, ZERO))


def _of_select(condition: Expression, test: _Behaviour, a: _Behaviour, b: _Behaviour) -> _Behaviour:
    return _Behaviour(
        rate=node("select", condition, a.rate, b.rate),
        varies=node("select", condition, a.varies, b.varies),
        singular=either(test.singular, node("select", condition, a.singular, b.singular)),
        jumps=both(node("select", condition, a.jumps, b.jumps), negated(test.singular)),
    )


def _of_extremum(
    expr: Expression, a: _Behaviour, b: _Behaviour, *, singular: Expression, varies: Expression
) -> _Behaviour:
    """Two functions that tie in value and in slope have a differentiable maximum."""
    first, tie = (
        node("greater" if expr.op == "maximum" else "less", *expr.args),
        break_of(expr, 0),
    )
    kink = ZERO if varies is ZERO else both(tie, negated(node("same", a.rate, b.rate)))
    return _Behaviour(
        rate=node("select", first, a.rate, b.rate),
        varies=node("select", tie, varies, node("select", first, a.varies, b.varies)),
        singular=either(singular, kink),
    )


def _chain_rule(expr: Expression, rates: list[Expression]) -> Expression:
    terms = [
        node("chain", slope, rate)
        for index, rate in enumerate(rates)
        if rate is not ZERO and (slope := _slope(expr, index)) is not ZERO
    ]
    return reduce(lambda a, b: node("add", a, b), terms) if terms else ZERO


def _slope(expr: Expression, index: int) -> Expression:
    if expr.op == "square":
        return node("mul", TWO, expr.args[0])
    if expr.op == "chain":
        return expr.args[1 - index]
    if expr.op == "abs":
        return node("select", node("less", expr.args[0], ZERO), node("neg", ONE), ONE)
    return ZERO if expr.op == "same" else slope_of(expr, index)


def _jumps(expr: Expression, inner: list[_Behaviour]) -> Expression:
    """Where one operand alone crosses a jump of the op, or has a jump that the op preserves."""
    jumps = ZERO
    for index, arg in enumerate(inner):
        others = [(expr.args[i], other) for i, other in enumerate(inner) if i != index]
        needs = [negated(other.singular) for _, other in others]
        if expr.op in ("add", "sub", "neg"):
            needs = [arg.jumps, *needs]
        elif expr.op == "mul" or (expr.op, index) == ("div", 0):
            value = others[0][0]
            needs = [arg.jumps, *needs, _nonzero(value), node("is_finite", value)]
        elif expr.op in catalog.ALL and index in catalog.ALL[expr.op].jumps:
            if arg.varies is ZERO:
                continue
            needs = [break_of(expr, index), negated(arg.singular), *needs]
            needs += [negated(other.varies) for _, other in others]
            needs += [_nonzero(value) for value in (arg.rate, *expr.args)]
            needs += [node("is_finite", value) for value in (arg.rate, *expr.args)]
        else:
            continue
        jumps = either(jumps, reduce(both, needs))
    return jumps
