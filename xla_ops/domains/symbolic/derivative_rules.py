"""What the catalogue says about a step's derivative, as graphs."""

from xla_ops import catalog
from xla_ops.domains.symbolic.domain import trace
from xla_ops.domains.symbolic.expressions import ZERO, Expression, node
from xla_ops.errors import UsageError


def slope_of(step: Expression, index: int) -> Expression:
    """The derivative in one operand, away from the breaks."""
    op = catalog.ALL[step.op]
    if op.flat:
        return ZERO
    if not op.slopes:
        raise UsageError(
            f"the derivative of {op.name} is not known: its record has no `slopes`, and is not `flat`"
        )
    if (slope := op.slopes[index]) is None:
        raise UsageError(f"{op.name} has no derivative in its operand {index}")
    return trace(slope, step.args)


def break_of(step: Expression, index: int) -> Expression:
    """Whether the step may fail to be analytic in one operand."""
    if step.op == "same":
        return node("same", *step.args)
    op = catalog.ALL.get(step.op)
    return trace(op.breaks[index], step.args) if op and op.breaks else ZERO
