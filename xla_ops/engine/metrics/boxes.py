"""Boxes of inputs whose results fail, and how they are joined into a few regions.

A box is an interval of ranks on each axis of the `Ruler`, with a count of its failures and its
worst result. A survey starts with a box for each run of consecutive failing inputs. At the end it
joins boxes across each gap that could be mere chance, and reports what is left as regions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xla_ops.engine.metrics.ruler import Ruler
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

MAX_REGIONS = 12
# A gap separates two regions if, at the lower of their failure rates, it should have held this many
# failures. Without this, a rare failure would be reported as many small regions.
_MISSED = 8


@dataclass(frozen=True, kw_only=True)
class FailureBoxes:
    """The last axis of each array has an entry per box."""

    low: Array
    """The lowest ranks, with a row per axis of the `Ruler`."""
    high: Array
    count: Array
    score: Array
    """The severity of the box's worst result. The fields below describe that result."""
    operands: Sequence[Array]
    got: Array
    places: Array
    shapes: Array

    @classmethod
    def at(cls, outcome: Outcome, score: Array, ruler: Ruler) -> Self:
        """Makes a box for each run of results whose inputs are consecutive."""
        starts = _starts(~_consecutive(outcome.operands))
        counts = np.diff(starts, append=score.size)
        first, last = (
            ruler.ranks([operand[end] for operand in outcome.operands])
            for end in (starts, starts + counts - 1)
        )
        worst_index = argmax_per_run(score, starts)
        worst, shape = outcome.at(worst_index), np.empty((), object)
        shape[()] = outcome.shape
        return cls(
            low=np.minimum(first, last),
            high=np.maximum(first, last),
            count=counts,
            score=score[worst_index],
            operands=worst.operands,
            got=worst.got,
            places=worst.places,
            shapes=np.broadcast_to(shape, worst_index.shape),
        )

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        names = vars(parts[0]).keys() - {"operands"}
        columns = {name: np.concatenate([getattr(p, name) for p in parts], -1) for name in names}
        operands = zip(*(part.operands for part in parts), strict=True)
        return cls(operands=[*map(np.concatenate, operands)], **columns)

    def __len__(self) -> int:
        return self.score.size

    def take(self, which: Array) -> Self:
        columns = {k: v.take(which, -1) for k, v in vars(self).items() if k != "operands"}
        return type(self)(operands=[operand[which] for operand in self.operands], **columns)

    def worst(self, box: int, context: str) -> Outcome:
        one = self.take(np.array([box]))
        return Outcome(one.operands, one.got, one.places, one.shapes[0], context=context)

    def merged(self, separate: Array) -> Self:
        """Merges each box with the next, except where the two are marked `separate`."""
        starts = _starts(separate)
        worst_index = argmax_per_run(self.score, starts)
        return replace(
            self,
            low=np.minimum.reduceat(self.low, starts, 1),
            high=np.maximum.reduceat(self.high, starts, 1),
            count=np.add.reduceat(self.count, starts),
            operands=[operand[worst_index] for operand in self.operands],
            **{
                name: getattr(self, name)[worst_index]
                for name in ("score", "got", "places", "shapes")
            },
        )

    def in_runs(self, ruler: Ruler) -> Self:
        """Merges the boxes that follow one another in the same cell of every axis."""
        cells = [ruler.cell(axis, row) for axis, row in enumerate(self.low)]
        return self.merged(np.any([cell[1:] != cell[:-1] for cell in cells], axis=0))

    def by_cell(self, ruler: Ruler, axis: int) -> Self:
        """Merges the boxes that start in the same cell of one axis, and sorts them."""
        cells = ruler.cell(axis, self.low[axis]).astype(np.uint16)
        order = np.argsort(cells, kind="stable")
        return self.take(order).merged(np.diff(cells[order]) > 0)

    def joined(self, ruler: Ruler, axis: int, tried: Array) -> tuple[Self, float]:
        """Joins the boxes along an axis, and returns the regions and how many inputs they span.

        `tried` counts the inputs in each cell of that axis.
        """
        boxes = self.by_cell(ruler, axis)
        low, high = boxes.low[axis], np.maximum.accumulate(boxes.high[axis])
        before = np.append(0, np.cumsum(tried))
        # Only the cells that lie entirely within a gap are known to hold no failure.
        passing = before[ruler.cell(axis, low[1:])] - before[ruler.cell(axis, high[:-1]) + 1]
        begins, ends = (
            np.interp(ruler.position(axis, *end), np.arange(before.size), before)
            for end in ((low, 0), (high, 1))
        )
        separate = passing > 0
        rate_of_pair: np.ufunc = np.minimum
        while True:
            starts = _starts(separate)
            spans = ends[np.append(starts[1:], len(boxes)) - 1] - begins[starts]
            failures = np.add.reduceat(boxes.count, starts)
            rates, gaps = failures / np.maximum(spans, failures), starts[1:] - 1
            chance = passing[gaps] * rate_of_pair(rates[:-1], rates[1:]) < _MISSED
            if chance.any():
                separate[gaps[chance]] = False
            elif gaps.size >= MAX_REGIONS:
                separate[gaps[np.argsort(-passing[gaps], kind="stable")[MAX_REGIONS - 1 :]]] = False
                # A region that was joined only to meet the limit must not swallow lone failures.
                rate_of_pair = np.maximum
            else:
                return boxes.merged(separate), float(spans.sum())


def _consecutive(operands: Sequence[Array]) -> Array:
    """Tells for each input whether the next differs only by one step of its first operand's bits."""
    if any(operand.dtype not in formats.FORMATS for operand in operands):
        return np.zeros(operands[0].size - 1, bool)
    x, *others = map(formats.bits, operands)
    follows = (x[1:] - x[:-1] == 1) & (x[1:] & (1 << formats.width(operands[0].dtype) - 1) - 1 != 0)
    for other in others:
        follows &= other[1:] == other[:-1]
    return follows


def argmax_per_run(score: Array, starts: Array) -> Array:
    """Returns the index of the first highest score in each run, given where the runs start."""
    best = np.repeat(np.maximum.reduceat(score, starts), np.diff(starts, append=score.size))
    ties = np.flatnonzero(score == best)
    return ties[np.searchsorted(ties, starts)]


def _starts(separate: Array) -> Array:
    return np.append(0, np.flatnonzero(separate) + 1)
