"""Evaluates a formula in interval arithmetic: quickly, with a bound on the error.

Over a block of inputs the same evaluation shows whether the formula is smooth.
"""

from collections.abc import Callable, Sequence

import numpy as np

from xla_ops import catalog
from xla_ops.formats import Array
from xla_ops.oracle import intervals
from xla_ops.oracle.intervals import UNKNOWN, Interval
from xla_ops.references.formulas.graph import Node, in_order

_OWN: dict[str, Callable[..., Interval]] = {
    "square": intervals.square,
    "chain": lambda slope, rate: intervals.select(rate.zero, rate, intervals.mul(slope, rate)),
    "select": intervals.choose,
    "same": intervals.equal,
    "limit": lambda rough, value, *_: intervals.choose(rough, UNKNOWN, value),
}


def _step(step: Node, args: Sequence[Interval]) -> Interval:
    if step.op == "number":
        return intervals.between(np.float64(step.value), np.float64(step.value))
    if step.op == "constant":
        return intervals.hull(
            [intervals.between(np.float64(0), np.float64(0))],
            [np.float64(step.value[-1])],
            error=4 * intervals.ROUNDING,
        )
    if step.op in _OWN:
        return _OWN[step.op](*args)
    return catalog.ALL[step.op].enclose(step.reference, *args)


@np.errstate(all="ignore")
def enclose(root: Node, lows: Sequence[Array], highs: Sequence[Array]) -> Interval:
    """What the formula can be while each operand stays from its low to its high."""
    values: dict[Node, Interval] = {}
    for step in in_order(root):
        if step.op == "input":
            values[step] = intervals.between(lows[step.value], highs[step.value])
        else:
            values[step] = _step(step, [values[arg] for arg in step.args])
    return Interval(
        *(np.broadcast_to(field, lows[0].shape) for field in vars(values[root]).values())
    )
