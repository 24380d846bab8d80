"""What a survey keeps of judged results. Details add up as tallies do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xla_ops.engine.metrics.spots import Spots
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers.formats import Array
from xla_ops.records.measurements import RegionKind

if TYPE_CHECKING:
    from xla_ops.engine.metrics.survey import Survey

# Spots are merged by cell only once there are this many, or this many sets of them.
_MAX_SPOTS, _MAX_PARTS = 1 << 17, 256


class Peak(NamedTuple):
    value: float
    """What the result is sure to reach."""
    outcome: Outcome


class Sort(NamedTuple):
    """Spots that may be joined."""

    kind: RegionKind
    of_nan: bool
    """Whether an operand is NaN, which lies in no interval."""


@dataclass(frozen=True)
class Pile:
    """Spots of one sort: for each axis those that were merged along it, and the rest."""

    loose: tuple[Spots, ...] = ()
    merged: tuple[tuple[Spots, ...], ...] = ()
    size: int = 0

    @classmethod
    def of(cls, spots: Spots) -> "Pile":
        return cls((spots,), (), len(spots))

    def __add__(self, other: "Pile") -> "Pile":
        size = self.size + other.size
        return Pile(self.loose + other.loose, self.merged + other.merged, size)

    def along(self, axis: int) -> Spots:
        return Spots.stacked([*(each[axis] for each in self.merged), *self.loose])


@dataclass(frozen=True)
class Details:
    survey: "Survey"
    peaks: Mapping[str, Peak] = field(default_factory=dict)
    piles: Mapping[Sort, Pile] = field(default_factory=dict)
    histogram: Array | int = 0
    """A count for each bin, and then one of the faults."""
    tried: Array | int = 0
    """As `Ruler.tried` gives it, unless every input is tried."""

    def __add__(self, other: "Details") -> "Details":
        higher = {name: peak for name, peak in other.peaks.items() if peak.value > self.peak(name)}
        piles = {**self.piles}
        for sort, pile in other.piles.items():
            piles[sort] = self._compact(piles.get(sort, Pile()) + pile)
        counts: Any = self.histogram + other.histogram, self.tried + other.tried
        return Details(self.survey, {**self.peaks, **higher}, piles, *counts)

    def peak(self, name: str) -> float:
        return self.peaks[name].value if name in self.peaks else -1.0

    def regions(self) -> Iterator[tuple[RegionKind, Spots]]:
        """Each sort's spots, joined along the axis on which they then span the fewest inputs."""
        ruler, everything = self.survey.ruler, self.survey.everything
        tried = ruler.evenly(everything) if everything else np.asarray(self.tried)
        for sort, pile in sorted(self.piles.items()):
            ways = [pile.along(axis).joined(ruler, axis, row) for axis, row in enumerate(tried)]
            spots, _ = min(ways, key=lambda way: way[1])
            yield sort.kind, spots.merged(np.zeros(len(spots) - 1, bool)) if sort.of_nan else spots

    def with_faults_throughout(self, length: int) -> "Details":
        """As if each fault filled its aligned block of `length` ranks."""

        def stretched(spots: Spots) -> Spots:
            low, high = spots.low & -length, spots.high | (length - 1)
            return replace(spots, low=low, high=high, count=spots.count * length)

        piles = {
            sort: pile if sort.kind == "ulp" else Pile.of(stretched(pile.along(0)))
            for sort, pile in self.piles.items()
        }
        return replace(self, piles=piles)

    def _compact(self, pile: Pile) -> Pile:
        if pile.size <= _MAX_SPOTS and len(pile.loose) <= _MAX_PARTS:
            return pile
        ruler = self.survey.ruler
        merged = tuple(pile.along(axis).by_cell(ruler, axis) for axis in range(ruler.axes))
        return Pile((), (merged,), max(map(len, merged)))
