"""What a measurement tells beyond its worst error: other peaks, regions and a histogram."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import Any, get_args

import numpy as np

from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.details import Details, Peak, Pile, Sort
from xla_ops.engine.metrics.distances import LARGEST, Distances
from xla_ops.engine.metrics.judge import Results
from xla_ops.engine.metrics.ruler import Ruler
from xla_ops.engine.metrics.spots import Spots
from xla_ops.engine.metrics.witnesses import witness_at
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.records.measurements import Histogram, Region, RegionKind

_EDGES = (0.5, 1.0, 2.0, 4.0, 16.0, 256.0, 65536.0)
# A region surely ends before a stretch that would have held this many more of its failures.
_REACH = 32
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
    """What a reader must know of its figures."""

    @property
    def bound(self) -> float:
        """In ULPs. If none is stated, it is the loosest that the standard has for the format."""
        if self.allowance.max_ulp is not None or self.allowance.tolerant:
            return self.allowance.max_ulp or 0.0
        return 4.0 if formats.width(self.result_dtype) <= 16 else 16.0

    @np.errstate(all="ignore")
    def details(self, results: Results, tolerated: Array, severity: Array) -> Details:
        """`severity` is each result's error, or under a tolerance its share of the allowance."""
        judged, outcome = results.judged, results.outcome
        short: dict[RegionKind, Array] = {"ulp": judged.error > self.bound}
        short.update(judged.faults.items())
        peaks = {}
        if (distant := judged.error >= 0).any():
            sure = Distances.of(results, at_least=True)
            for name, figures in self.allowance.peaks(sure).items():
                top = np.where(distant, figures, -1).argmax(0, keepdims=True)
                if distant[top[0]] and figures[top[0]] >= 0:
                    peaks[name] = Peak(float(figures[top[0]]), outcome.at(top))
            if self.bound < 0.5:
                # The reference's own doubt must not make an exact result look inexact.
                short["ulp"] &= sure.error > self.bound
        piles = {
            sort: Pile.of(spots)
            for kind, mask in short.items()
            for sort, spots in self._spots(kind, outcome, mask & ~tolerated, severity)
        }
        counts = self.counting and not outcome.repeat
        return Details(
            self,
            peaks,
            piles,
            histogram=_histogram(results) if counts else 0,
            tried=self.ruler.tried(outcome.operands) if counts and not self.everything else 0,
        )

    def _spots(
        self, kind: RegionKind, outcome: Outcome, mask: Array, severity: Array
    ) -> Iterator[tuple[Sort, Spots]]:
        if not mask.any():
            return
        nan = np.any([operand != operand for operand in outcome.operands], axis=0)
        for of_nan, among in ((False, mask & ~nan), (True, mask & nan)):
            if among.any():
                which = slice(None) if among.all() else np.flatnonzero(among)
                spots = Spots.at(outcome.at(which), severity[which], self.ruler)
                yield Sort(kind, of_nan), spots.in_runs(self.ruler)

    def conclude(
        self, details: Details, confirm: Callable[[Outcome], Results], context: str, count: int
    ) -> dict[str, Any]:
        """Fields of the measurement of `count` inputs. Each witness is judged by the exact form."""
        max_ulp, atol, rtol = astuple(self.allowance)
        fields: dict[str, Any] = {"bound": max_ulp, "atol": atol, "rtol": rtol}
        for name, peak in details.peaks.items():
            results, (figure, witness) = confirm(peak.outcome), _FIELDS[name]
            value = self.allowance.peaks(Distances.of(results))[name][0]
            fields |= {figure: float(np.clip(value, 0, LARGEST)), witness: witness_at(results, 0)}
        regions = [
            self._region(kind, spots, box, confirm(spots.worst(box, context)), details)
            for kind, spots in details.regions()
            for box in range(len(spots))
        ]
        order = get_args(RegionKind)
        fields["regions"] = tuple(sorted(filter(None, regions), key=lambda r: order.index(r.kind)))
        if total := int(np.sum(details.histogram)):
            *bins, faulty = np.asarray(details.histogram).tolist()
            fields["histogram"] = Histogram(
                edges=_EDGES, counts=tuple(bins), faulty=faulty, estimated=total < count
            )
            fields["correctly_rounded"] = bins[0] / total
        return fields

    def _region(
        self, kind: RegionKind, spots: Spots, box: int, worst: Results, details: Details
    ) -> Region | None:
        distant, tolerant = kind == "ulp", self.allowance.tolerant
        if distant and worst.judged.error[0] <= self.bound:
            return None
        return Region(
            kind=kind,
            lows=self.ruler.operands(spots.low[:, box]),
            highs=self.ruler.operands(spots.high[:, box]),
            witness=witness_at(worst, 0),
            limit=self.bound if distant and not tolerant else None,
            margin=float(self.allowance.share(Distances.of(worst))[0])
            if distant and tolerant
            else None,
            reach=self._reach(spots, box, details),
        )

    def _reach(self, spots: Spots, box: int, details: Details) -> tuple[Any, Any] | None:
        if self.everything or self.ruler.axes > 1 or not np.ndim(details.tried):
            return None
        (tried,), low, high = np.asarray(details.tried), spots.low[0, box], spots.high[0, box]
        first, last = self.ruler.cell(0, np.array([low, high]))
        spacing = max(tried[first : last + 1].sum() / spots.count[box], 1)
        ranks = self.ruler.reach(low, high, tried, _REACH * spacing)
        return self.ruler.operands(ranks[:1])[0], self.ruler.operands(ranks[1:])[0]


def _histogram(results: Results) -> Array:
    judged = results.judged
    bins = np.searchsorted(_EDGES, judged.error)
    if results.outcome.got.dtype.kind == "c":
        # The error is in ULPs of the larger part, which can hide a misrounded smaller one.
        parts = formats.split(results.outcome.got)
        bins[(bins == 0) & ((parts != judged.want) & np.isfinite(judged.want)).any(axis=0)] = 1
    for mask in judged.faults.values():
        bins[mask] = len(_EDGES) + 1
    counted = ~(judged.undecided | judged.no_derivative | judged.unspecified)
    return np.bincount(bins[counted], minlength=len(_EDGES) + 2)
