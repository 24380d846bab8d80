"""Inputs with their right results, worked out once for all tests that plant faults."""

import functools

from xla_ops import catalog, derivative
from xla_ops.conformance.selectors import GRADIENTS
from xla_ops.engine.inputs.choices import Sample
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.references.answers import answer


def like_in(name, context):
    return derivative(name, GRADIENTS.index(context)) if "grad" in context else name


@functools.cache
def sample(name, dtype, context):
    """The meaning, and special, hard and random inputs with their right results."""
    op = catalog.ALL[name]
    right = answer(like_in(name, context), op.operands(dtype))
    domains = (op.arity > 1 and op.domains(dtype)) or [None] * op.arity
    spaces = [*map(Space, op.operands(dtype), domains)]
    plan = Sample(spaces, 400, right.hard, 0, grows=dtype.itemsize < 8 and not op.sample)
    operands = next(plan.chunks())
    return right, operands, right.reference.rounded(operands, right.dtype)
