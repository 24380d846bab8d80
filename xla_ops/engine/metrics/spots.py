"""Boxes of inputs whose results fall short, and how they are joined into a few regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xla_ops.engine.metrics.ruler import Ruler
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

MAX_REGIONS = 12
# A gap parts two regions if it should have held this many failures, at the lower of their rates.
_MISSED = 8


@dataclass(frozen=True, kw_only=True)
class Spots:
    """The last axis of each array has an entry per box."""

    low: Array
    """Ranks, with a row per axis of the `Ruler`."""
    high: Array
    count: Array
    score: Array
    """How bad the box's worst result is. The other fields are that result's."""
    operands: Sequence[Array]
    got: Array
    places: Array
    shapes: Array

    @classmethod
    def at(cls, outcome: Outcome, score: Array, ruler: Ruler) -> Self:
        """A box for each stretch of results whose inputs follow one another."""
        starts = _starts(~_consecutive(outcome.operands))
        counts = np.diff(starts, append=score.size)
        first, last = (
            ruler.ranks([operand[end] for operand in outcome.operands])
            for end in (starts, starts + counts - 1)
        )
        leads = _leads(score, starts)
        worst, shape = outcome.at(leads), np.empty((), object)
        shape[()] = outcome.shape
        return cls(
            low=np.minimum(first, last),
            high=np.maximum(first, last),
            count=counts,
            score=score[leads],
            operands=worst.operands,
            got=worst.got,
            places=worst.places,
            shapes=np.broadcast_to(shape, leads.shape),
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

    def merged(self, parted: Array) -> Self:
        """Each box joins the next, unless the two are `parted`."""
        starts = _starts(parted)
        leads = _leads(self.score, starts)
        return replace(
            self,
            low=np.minimum.reduceat(self.low, starts, 1),
            high=np.maximum.reduceat(self.high, starts, 1),
            count=np.add.reduceat(self.count, starts),
            operands=[operand[leads] for operand in self.operands],
            **{name: getattr(self, name)[leads] for name in ("score", "got", "places", "shapes")},
        )

    def in_runs(self, ruler: Ruler) -> Self:
        """Merges the boxes that follow one another in the same cell of every axis."""
        cells = [ruler.cell(axis, row) for axis, row in enumerate(self.low)]
        return self.merged(np.any([cell[1:] != cell[:-1] for cell in cells], axis=0))

    def by_cell(self, ruler: Ruler, axis: int) -> Self:
        """A box for each cell of one axis, in order."""
        cells = ruler.cell(axis, self.low[axis]).astype(np.uint16)
        order = np.argsort(cells, kind="stable")
        return self.take(order).merged(np.diff(cells[order]) > 0)

    def joined(self, ruler: Ruler, axis: int, tried: Array) -> tuple[Self, float]:
        """The regions along an axis, given the inputs in its cells; and how many inputs they span."""
        spots = self.by_cell(ruler, axis)
        low, high = spots.low[axis], np.maximum.accumulate(spots.high[axis])
        before = np.append(0, np.cumsum(tried))
        # Only whole cells are known to hold good inputs alone.
        good = before[ruler.cell(axis, low[1:])] - before[ruler.cell(axis, high[:-1]) + 1]
        begins, ends = (
            np.interp(ruler.position(axis, *end), np.arange(before.size), before)
            for end in ((low, 0), (high, 1))
        )
        parted = good > 0
        either: np.ufunc = np.minimum
        while True:
            starts = _starts(parted)
            spans = ends[np.append(starts[1:], len(spots)) - 1] - begins[starts]
            failures = np.add.reduceat(spots.count, starts)
            rates, gaps = failures / np.maximum(spans, failures), starts[1:] - 1
            chance = good[gaps] * either(rates[:-1], rates[1:]) < _MISSED
            if chance.any():
                parted[gaps[chance]] = False
            elif gaps.size >= MAX_REGIONS:
                parted[gaps[np.argsort(-good[gaps], kind="stable")[MAX_REGIONS - 1 :]]] = False
                # What is joined only for want of room must not go on to swallow lone failures.
                either = np.maximum
            else:
                return spots.merged(parted), float(spans.sum())


def _consecutive(operands: Sequence[Array]) -> Array:
    """Whether the next input has the next bit pattern of one sign in its first operand alone."""
    if any(operand.dtype not in formats.FORMATS for operand in operands):
        return np.zeros(operands[0].size - 1, bool)
    x, *others = map(formats.bits, operands)
    follows = (x[1:] - x[:-1] == 1) & (x[1:] & (1 << formats.width(operands[0].dtype) - 1) - 1 != 0)
    for other in others:
        follows &= other[1:] == other[:-1]
    return follows


def _leads(score: Array, starts: Array) -> Array:
    """The first place of the highest score in each stretch."""
    best = np.repeat(np.maximum.reduceat(score, starts), np.diff(starts, append=score.size))
    ties = np.flatnonzero(score == best)
    return ties[np.searchsorted(ties, starts)]


def _starts(parted: Array) -> Array:
    return np.append(0, np.flatnonzero(parted) + 1)
