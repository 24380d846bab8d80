"""Collects the boxes of failing inputs (see `boxes.py`) while a run goes on.

A survey keeps one pile for each kind of failure, and joins its boxes into regions at the end. Only
then does it know along which axis they are best joined, so a pile that grows too large is merged
along every axis separately.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xla_ops.engine.metrics.boxes import FailureBoxes
from xla_ops.engine.metrics.ruler import Ruler
from xla_ops.records.measurements import RegionKind

# Boxes are merged by cell only once there are this many, or this many sets of them.
_MAX_BOXES, _MAX_PARTS = 1 << 17, 256


class PileKey(NamedTuple):
    """Boxes may be joined only if they have the same key."""

    kind: RegionKind
    of_nan: bool
    """Whether an operand is NaN, which lies in no interval."""


@dataclass(frozen=True)
class Pile:
    """Boxes with one key. Each entry of `merged` holds the same failures once for every axis."""

    loose: tuple[FailureBoxes, ...] = ()
    merged: tuple[tuple[FailureBoxes, ...], ...] = ()
    size: int = 0

    @classmethod
    def of(cls, boxes: FailureBoxes) -> "Pile":
        return cls((boxes,), (), len(boxes))

    def __add__(self, other: "Pile") -> "Pile":
        size = self.size + other.size
        return Pile(self.loose + other.loose, self.merged + other.merged, size)

    def along(self, axis: int) -> FailureBoxes:
        """Returns all the boxes, with the merged ones in their version for `axis`."""
        return FailureBoxes.stacked([*(by_axis[axis] for by_axis in self.merged), *self.loose])

    def compacted(self, ruler: Ruler) -> "Pile":
        """Merges the boxes by cell if there are many, so that a long run's memory stays bounded."""
        if self.size <= _MAX_BOXES and len(self.loose) <= _MAX_PARTS:
            return self
        merged = tuple(self.along(axis).by_cell(ruler, axis) for axis in range(ruler.axes))
        return Pile((), (merged,), max(map(len, merged)))
