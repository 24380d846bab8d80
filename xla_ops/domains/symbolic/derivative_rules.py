"""Turns the `slopes` and `breaks` of an op's record into expressions."""

from xla_ops import catalog
from xla_ops.domains.symbolic import complex_ops
from xla_ops.domains.symbolic.domain import trace
from xla_ops.domains.symbolic.expressions import ZERO, Expression, node
from xla_ops.errors import UsageError


def slope_of(expr: Expression, index: int) -> Expression:
    """The derivative in one operand, away from the breaks."""
    if expr.op == "part":
        return complex_ops.slope_of_part(expr, index)
    op = catalog.ALL[expr.op]
    if op.flat:
        return ZERO
    if not op.slopes:
        raise UsageError(
            f"the derivative of {op.name} is not known: its record has no `slopes`, and is not `flat`"
        )
    if (slope := op.slopes[index]) is None:
        raise UsageError(f"{op.name} has no derivative in its operand {index}")
    return trace(slope, expr.args)


def break_of(expr: Expression, index: int) -> Expression:
    """Whether the expression may fail to be analytic in one operand."""
    if expr.op == "same":
        return node("same", *expr.args)
    if expr.op == "part":
        return complex_ops.crosses_cut(expr, index)
    op = catalog.ALL.get(expr.op)
    return trace(op.breaks[index], expr.args) if op and op.breaks else ZERO
