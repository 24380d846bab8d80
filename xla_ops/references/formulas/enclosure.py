"""Evaluates a formula in interval arithmetic: quickly, with a bound on the error.

Over a block of inputs the same evaluation shows whether the formula is smooth.
"""

from collections.abc import Callable, Sequence

import numpy as np

from xla_ops import catalog, formats
from xla_ops.formats import Array
from xla_ops.oracle import intervals
from xla_ops.oracle.intervals import UNKNOWN, Interval
from xla_ops.references.formulas import whole
from xla_ops.references.formulas.graph import Node, in_order

_OWN: dict[str, Callable[..., Interval]] = {
    "square": intervals.square,
    "chain": lambda slope, rate: intervals.select(rate.zero, rate, intervals.mul(slope, rate)),
    "select": intervals.choose,
    "same": intervals.equal,
    "open": lambda: intervals.between(np.float64(0), np.float64(0)),
    "part": lambda *_: UNKNOWN,
    "pair": lambda *_: UNKNOWN,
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
    if step.op == "whole":
        return whole.enclosed(*step.value, *args)
    if step.op in _OWN:
        return _OWN[step.op](*args)
    return catalog.ALL[step.op].enclose(step.reference, *args)


def ends(operands: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """The lows and the highs of the graph's inputs, for operands of any dtype."""
    lows, highs = [], []
    for operand in operands:
        for part in formats.split(operand):
            value = part.astype(np.float64, copy=False)
            rounded = part is not value and (np.abs(value) >= 2**53)
            lows.append(
                np.where(rounded, np.nextafter(value, -np.inf), value) if np.any(rounded) else value
            )
            highs.append(
                np.where(rounded, np.nextafter(value, np.inf), value) if np.any(rounded) else value
            )
    return lows, highs


def enclose(root: Node, lows: Sequence[Array], highs: Sequence[Array]) -> Interval:
    """What the formula can be while each input stays from its low to its high."""
    found = each_step(root, lows, highs)[root]
    return Interval(*(np.broadcast_to(field, lows[0].shape) for field in vars(found).values()))


@np.errstate(all="ignore")
def each_step(root: Node, lows: Sequence[Array], highs: Sequence[Array]) -> dict[Node, Interval]:
    values: dict[Node, Interval] = {}
    for step in in_order(root):
        if step.op == "input":
            values[step] = intervals.between(lows[step.value], highs[step.value])
        else:
            values[step] = _step(step, [values[arg] for arg in step.args])
    return values
