"""Evaluates a formula in interval arithmetic: quickly, with a bound on the error.

Over a run of inputs the same evaluation shows whether the formula is smooth.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xla_ops import catalog
from xla_ops.domains.symbolic import integer_ops
from xla_ops.domains.symbolic.expressions import Expression, in_order
from xla_ops.numbers import formats, intervals
from xla_ops.numbers.formats import Array
from xla_ops.numbers.intervals import UNKNOWN, Interval

# The steps of this many inputs stay in cache.
_PIECE = 1 << 14
_OWN: dict[str, Callable[..., Interval]] = {
    "square": intervals.square,
    "chain": lambda slope, rate: intervals.select(rate.zero, rate, intervals.mul(slope, rate)),
    "select": intervals.choose,
    "same": intervals.equal,
    "open": lambda: intervals.ZERO,
    "nearly_one": lambda: _around(1.0),
    "part": lambda *_: UNKNOWN,
    "pair": lambda *_: UNKNOWN,
    "limit": lambda rough, value, *_: intervals.choose(rough, UNKNOWN, value),
}


def _around(value: float) -> Interval:
    return intervals.hull([intervals.ZERO], [np.float64(value)], error=4 * intervals.ROUNDING)


def _step(step: Expression, args: Sequence[Interval]) -> Interval:
    if step.op == "number":
        return intervals.between(np.float64(step.value), np.float64(step.value))
    if step.op in ("constant", "ratio"):
        return _around(float(step.value if step.op == "ratio" else step.value[-1]))
    if step.op == "whole":
        return integer_ops.enclosed(*step.value, *args)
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


def enclose(root: Expression, lows: Sequence[Array], highs: Sequence[Array]) -> Interval:
    """What the formula can be while each input stays from its low to its high."""
    if lows[0].size <= _PIECE:
        return _spread(each_step(root, lows, highs)[root], lows[0].size)
    pieces = (slice(first, first + _PIECE) for first in range(0, lows[0].size, _PIECE))
    found = [enclose(root, [x[p] for x in lows], [x[p] for x in highs]) for p in pieces]
    return Interval(*map(np.concatenate, zip(*(vars(f).values() for f in found), strict=True)))


@np.errstate(all="ignore")
def each_step(
    root: Expression,
    lows: Sequence[Array],
    highs: Sequence[Array],
    values: dict[Expression, Interval] | None = None,
) -> dict[Expression, Interval]:
    """It adds to `values`, which may hold some steps already."""
    values = {} if values is None else values
    for step in in_order(root, values):
        if step.op == "input":
            values[step] = intervals.between(lows[step.value], highs[step.value])
        else:
            values[step] = _step(step, [values[arg] for arg in step.args])
    return values


@np.errstate(all="ignore")
def within_runs(root: Expression, low: Array, high: Array, samples: Array) -> Interval:
    """A unary formula at samples, which have a column for each run from `low` to `high`.

    A step that is not smooth over a run enters each sample with all that it can be there. So the
    formula is a smooth function, to within the width of these intervals, between the samples too.
    """
    runs, rows = low.size, len(samples) + 1
    values: dict[Expression, Interval] = {}
    for step in in_order(root):
        if step.op == "input":
            value = intervals.between(*(np.append(end, samples) for end in (low, high)))
        else:
            value = _step(step, [values[arg] for arg in step.args])
        if not np.all(smooth := np.ravel(value.smooth)[:runs]):
            fields = vars(_spread(value, rows * runs)).values()
            throughout = Interval(*(np.tile(field[:runs], rows) for field in fields))
            value = intervals.select(np.resize(~smooth, rows * runs), throughout, value)
            value = replace(value, smooth=value.smooth | np.isfinite(value.width))
        values[step] = value
    return Interval(*(field[runs:] for field in vars(_spread(values[root], rows * runs)).values()))


def _spread(interval: Interval, size: int) -> Interval:
    return Interval(*(np.broadcast_to(field, size) for field in vars(interval).values()))
