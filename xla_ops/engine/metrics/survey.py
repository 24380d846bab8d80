"""Gathers what a measurement reports beyond its worst error: peaks, regions and a histogram.

A peak is the largest absolute error, relative error or share of the allowance. A region is a range
of inputs whose results are over the bound or have one kind of fault. A `Survey` holds the settings
of one run. The `Ulps` metric asks it for the `Details` of each piece of results, those add up with
the tallies, and `Survey.conclude` turns their sum into fields of the measurement.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.boxes import FailureBoxes
from xla_ops.engine.metrics.distances import LARGEST, Distances
from xla_ops.engine.metrics.judge import Results
from xla_ops.engine.metrics.piles import Pile, PileKey
from xla_ops.engine.metrics.ruler import Ruler
from xla_ops.engine.metrics.witnesses import witness_at
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.records.measurements import Histogram, Region, RegionKind

# The edges of the histogram's bins, in ULPs.
_BIN_EDGES = (0.5, 1.0, 2.0, 4.0, 16.0, 256.0, 65536.0)
# A region surely ends before a stretch that would have held this many more of its failures.
_REACH = 32
# For each peak, the fields of a `Measurement` that hold its value and its witness.
_FIELDS = {
    "abs": ("max_abs", "worst_abs"),
    "rel": ("max_rel", "worst_rel"),
    "margin": ("margin", "worst_margin"),
}


@dataclass(frozen=True, kw_only=True)
class Survey:
    allowance: Allowance
    ruler: Ruler
    result_dtype: DType
    everything: int | None
    """How many inputs there are, if all are tried."""
    counting: bool = True
    """Whether results enter the histogram."""
    note: str | None = None
    """A caveat about the figures, for the measurement's note."""

    @property
    def bound(self) -> float:
        """The error in ULPs over which a result fails. By default, the standard config's loosest."""
        if self.allowance.max_ulp is not None or self.allowance.tolerant:
            return self.allowance.max_ulp or 0.0
        return 4.0 if formats.width(self.result_dtype) <= 16 else 16.0

    @np.errstate(all="ignore")
    def details(self, results: Results, tolerated: Array, severity: Array) -> "Details":
        """Returns the details of some judged results.

        `severity` is each result's error or, under a tolerance, its share of the allowance.
        """
        judged, outcome = results.judged, results.outcome
        failing: dict[RegionKind, Array] = {"ulp": judged.error > self.bound}
        failing.update(judged.faults.items())
        peaks = {}
        if (has_distance := judged.error >= 0).any():
            lower_bounds = Distances.of(results, at_least=True)
            for name, figures in self.allowance.peaks(lower_bounds).items():
                top = np.where(has_distance, figures, -1).argmax(0, keepdims=True)
                if has_distance[top[0]] and figures[top[0]] >= 0:
                    peaks[name] = Peak(float(figures[top[0]]), outcome.at(top))
            if self.bound < 0.5:
                # The reference's uncertainty must not make an exact result look inexact.
                failing["ulp"] &= lower_bounds.error > self.bound
        piles = {
            key: Pile.of(boxes)
            for kind, mask in failing.items()
            for key, boxes in self._boxes(kind, outcome, mask & ~tolerated, severity)
        }
        counts = self.counting and not outcome.repeat
        return Details(
            self,
            peaks,
            piles,
            histogram=_histogram(results) if counts else 0,
            tried=self.ruler.tried(outcome.operands) if counts and not self.everything else 0,
        )

    def _boxes(
        self, kind: RegionKind, outcome: Outcome, mask: Array, severity: Array
    ) -> Iterator[tuple[PileKey, FailureBoxes]]:
        if not mask.any():
            return
        nan = np.any([operand != operand for operand in outcome.operands], axis=0)
        for of_nan, among in ((False, mask & ~nan), (True, mask & nan)):
            if among.any():
                which = slice(None) if among.all() else np.flatnonzero(among)
                boxes = FailureBoxes.at(outcome.at(which), severity[which], self.ruler)
                yield PileKey(kind, of_nan), boxes.in_runs(self.ruler)

    def conclude(
        self, details: "Details", confirm: Callable[[Outcome], Results], context: str, count: int
    ) -> dict[str, Any]:
        """Returns fields for the measurement of `count` inputs. `confirm` judges each witness
        exactly.
        """
        max_ulp, atol, rtol = astuple(self.allowance)
        fields: dict[str, Any] = {"bound": max_ulp, "atol": atol, "rtol": rtol}
        for name, peak in details.peaks.items():
            results, (figure, witness) = confirm(peak.outcome), _FIELDS[name]
            value = self.allowance.peaks(Distances.of(results))[name][0]
            fields |= {figure: float(np.clip(value, 0, LARGEST)), witness: witness_at(results, 0)}
        regions = [
            self._region(kind, boxes, box, confirm(boxes.worst(box, context)), details)
            for kind, boxes in details.regions()
            for box in range(len(boxes))
        ]
        order = get_args(RegionKind)
        fields["regions"] = tuple(sorted(filter(None, regions), key=lambda r: order.index(r.kind)))
        if total := int(np.sum(details.histogram)):
            *bins, faulty = np.asarray(details.histogram).tolist()
            fields["histogram"] = Histogram(
                edges=_BIN_EDGES, counts=tuple(bins), faulty=faulty, estimated=total < count
            )
            fields["correctly_rounded"] = bins[0] / total
        return fields

    def _region(
        self, kind: RegionKind, boxes: FailureBoxes, box: int, worst: Results, details: "Details"
    ) -> Region | None:
        is_over_bound, tolerant = kind == "ulp", self.allowance.tolerant
        if is_over_bound and worst.judged.error[0] <= self.bound:
            return None
        margin = None
        if is_over_bound and tolerant:
            margin = float(self.allowance.share(Distances.of(worst))[0])
        return Region(
            kind=kind,
            lows=self.ruler.operands(boxes.low[:, box]),
            highs=self.ruler.operands(boxes.high[:, box]),
            witness=witness_at(worst, 0),
            limit=self.bound if is_over_bound and not tolerant else None,
            margin=margin,
            reach=self._reach(boxes, box, details),
        )

    def _reach(
        self, boxes: FailureBoxes, box: int, details: "Details"
    ) -> tuple[np.generic, np.generic] | None:
        """Returns the inputs beyond which a region that was found by sampling surely does not
        extend.
        """
        if self.everything or self.ruler.axes > 1 or not np.ndim(details.tried):
            return None
        (tried,), low, high = np.asarray(details.tried), boxes.low[0, box], boxes.high[0, box]
        first, last = self.ruler.cell(0, np.array([low, high]))
        spacing = max(tried[first : last + 1].sum() / boxes.count[box], 1)
        ranks = self.ruler.reach(low, high, tried, _REACH * spacing)
        return self.ruler.operands(ranks[:1])[0], self.ruler.operands(ranks[1:])[0]


class Peak(NamedTuple):
    value: float
    """A lower bound on the figure that the one result in `outcome` reaches."""
    outcome: Outcome


@dataclass(frozen=True)
class Details:
    """What a survey keeps of some judged results. Details add up as tallies do."""

    survey: Survey
    peaks: Mapping[str, Peak] = field(default_factory=dict)
    piles: Mapping[PileKey, Pile] = field(default_factory=dict)
    histogram: Array | int = 0
    """A count for each bin, and then one of the faults."""
    tried: Array | int = 0
    """As `Ruler.tried` gives it, unless every input is tried."""

    def __add__(self, other: "Details") -> "Details":
        higher = {name: peak for name, peak in other.peaks.items() if peak.value > self.peak(name)}
        piles = {**self.piles}
        for key, pile in other.piles.items():
            piles[key] = (piles.get(key, Pile()) + pile).compacted(self.survey.ruler)
        histogram, tried = self.histogram + other.histogram, self.tried + other.tried
        return Details(self.survey, {**self.peaks, **higher}, piles, histogram, tried)

    def peak(self, name: str) -> float:
        return self.peaks[name].value if name in self.peaks else -1.0

    def regions(self) -> Iterator[tuple[RegionKind, FailureBoxes]]:
        """Yields each pile's boxes, joined along the axis on which they then span the fewest
        inputs.
        """
        ruler, everything = self.survey.ruler, self.survey.everything
        tried = ruler.evenly(everything) if everything else np.asarray(self.tried)
        for key, pile in sorted(self.piles.items()):
            by_axis = [pile.along(axis).joined(ruler, axis, row) for axis, row in enumerate(tried)]
            boxes, _ = min(by_axis, key=lambda joined: joined[1])
            yield key.kind, boxes.merged(np.zeros(len(boxes) - 1, bool)) if key.of_nan else boxes

    def with_faults_throughout(self, length: int) -> "Details":
        """Returns the details as if each fault filled its aligned block of `length` ranks."""

        def stretched(boxes: FailureBoxes) -> FailureBoxes:
            low, high = boxes.low & -length, boxes.high | (length - 1)
            return replace(boxes, low=low, high=high, count=boxes.count * length)

        piles = {
            key: pile if key.kind == "ulp" else Pile.of(stretched(pile.along(0)))
            for key, pile in self.piles.items()
        }
        return replace(self, piles=piles)


def _histogram(results: Results) -> Array:
    judged = results.judged
    bins = np.searchsorted(_BIN_EDGES, judged.error)
    if results.outcome.got.dtype.kind == "c":
        # The error is in ULPs of the larger part, which can hide a misrounded smaller one.
        parts = formats.split(results.outcome.got)
        bins[(bins == 0) & ((parts != judged.want) & np.isfinite(judged.want)).any(axis=0)] = 1
    for mask in judged.faults.values():
        bins[mask] = len(_BIN_EDGES) + 1
    counted = ~(judged.undecided | judged.no_derivative | judged.unspecified)
    return np.bincount(bins[counted], minlength=len(_BIN_EDGES) + 2)
