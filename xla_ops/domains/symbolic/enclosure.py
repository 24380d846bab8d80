"""Evaluates a formula in interval arithmetic: quickly, with a bound on the error.

Over a run (a range of consecutive inputs) the same evaluation shows whether the formula is smooth.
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

# The intermediate values of this many inputs stay in cache.
_CHUNK_SIZE = 1 << 14
# These ops can give -0 and +0 over one range of operands, and nothing else.
_EITHER_ZERO = ("round", "round_nearest_even", "ceil", "floor", "maximum", "minimum")
_WITHOUT_RECORD: dict[str, Callable[..., Interval]] = {
    "square": intervals.square,
    "chain": lambda slope, rate: intervals.select(rate.zero, rate, intervals.mul(slope, rate)),
    "select": intervals.choose,
    "same": intervals.equal,
    "open": lambda: intervals.ZERO,
    "nearly_one": lambda: _around(1.0),
    "part": lambda *_: UNKNOWN,
    "pair": lambda *_: UNKNOWN,
    "limit": lambda singular, value, *_: intervals.choose(singular, UNKNOWN, value),
}


def _around(value: float) -> Interval:
    return intervals.hull([intervals.ZERO], [np.float64(value)], error=4 * intervals.ROUNDING)


def enclose_one(expr: Expression, args: Sequence[Interval]) -> Interval:
    if expr.op == "number":
        return intervals.between(np.float64(expr.value), np.float64(expr.value))
    if expr.op in ("constant", "ratio"):
        return _around(float(expr.value if expr.op == "ratio" else expr.value[-1]))
    if expr.op == "integer":
        return integer_ops.enclosed(*expr.value, *args)
    if expr.op in _WITHOUT_RECORD:
        return _WITHOUT_RECORD[expr.op](*args)
    found = catalog.ALL[expr.op].enclose(expr.reference, *args)
    # An interval from -0 to +0 would pass for one exact zero.
    for arg in args if expr.op in _EITHER_ZERO else ():
        found = intervals.select(found.zero & ~(arg.nonzero | arg.exact), UNKNOWN, found)
    return found


def ends(operands: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """The lows and the highs of the graph's inputs, for operands of any dtype."""
    lows, highs = [], []
    for operand in operands:
        for part in formats.split(operand):
            value = part.astype(np.float64, copy=False)
            rounded = part is not value and (np.abs(value) >= 2**53)
            low = high = value
            if np.any(rounded):
                low = np.where(rounded, np.nextafter(value, -np.inf), value)
                high = np.where(rounded, np.nextafter(value, np.inf), value)
            lows.append(low)
            highs.append(high)
    return lows, highs


def enclose(root: Expression, lows: Sequence[Array], highs: Sequence[Array]) -> Interval:
    """What the formula can be while each input stays from its low to its high."""
    if lows[0].size <= _CHUNK_SIZE:
        return broadcast(enclose_each(root, lows, highs)[root], lows[0].size)
    pieces = (slice(first, first + _CHUNK_SIZE) for first in range(0, lows[0].size, _CHUNK_SIZE))
    parts = [enclose(root, [x[p] for x in lows], [x[p] for x in highs]) for p in pieces]
    return Interval(*map(np.concatenate, zip(*(vars(f).values() for f in parts), strict=True)))


@np.errstate(all="ignore")
def enclose_each(
    root: Expression,
    lows: Sequence[Array],
    highs: Sequence[Array],
    values: dict[Expression, Interval] | None = None,
) -> dict[Expression, Interval]:
    """The interval of each expression under `root`. It adds to `values`, which may hold some."""
    values = {} if values is None else values
    for expr in in_order(root, values):
        if expr.op == "input":
            values[expr] = intervals.between(lows[expr.value], highs[expr.value])
        else:
            values[expr] = enclose_one(expr, [values[arg] for arg in expr.args])
    return values


@np.errstate(all="ignore")
def within_runs(root: Expression, low: Array, high: Array, samples: Array) -> Interval:
    """A unary formula at samples, which have a column for each run from `low` to `high`.

    An expression that is not smooth over a run enters each sample with all that it can be there. So the
    formula is a smooth function, to within the width of these intervals, between the samples too.
    """
    runs, rows = low.size, len(samples) + 1
    values: dict[Expression, Interval] = {}
    for expr in in_order(root):
        if expr.op == "input":
            value = intervals.between(*(np.append(end, samples) for end in (low, high)))
        else:
            value = enclose_one(expr, [values[arg] for arg in expr.args])
        if not np.all(smooth := np.ravel(value.smooth)[:runs]):
            fields = vars(broadcast(value, rows * runs)).values()
            throughout = Interval(*(np.tile(field[:runs], rows) for field in fields))
            value = intervals.select(np.resize(~smooth, rows * runs), throughout, value)
            value = replace(value, smooth=value.smooth | np.isfinite(value.width))
        values[expr] = value
    return Interval(
        *(field[runs:] for field in vars(broadcast(values[root], rows * runs)).values())
    )


def broadcast(interval: Interval, size: int) -> Interval:
    return Interval(*(np.broadcast_to(field, size) for field in vars(interval).values()))
