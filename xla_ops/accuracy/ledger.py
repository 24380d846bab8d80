"""Keeps the worst error and the faults seen so far, apart for each combination of sections."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np

from xla_ops import formats
from xla_ops.accuracy.judge import NO_DISTANCE, Judgement, Rerun, judge
from xla_ops.accuracy.outcome import Outcome
from xla_ops.accuracy.profiles import Profiler
from xla_ops.accuracy.regions import Region, quantities
from xla_ops.formats import Array, DType
from xla_ops.oracle.meaning import Meaning
from xla_ops.records import Fault, FaultKind, Witness

# An input that beats the worst error by less than this need not be found.
SLACK = 0.009
# The judge's float64 temporaries for this many inputs stay in cache.
PIECE = 1 << 14
NEGLIGIBLE = -1
_LEADERS = 24


@dataclass(frozen=True)
class Results:
    outcome: Outcome
    judged: Judgement

    @property
    def operands(self) -> Sequence[Array]:
        return self.outcome.operands

    def at(self, which: Array) -> "Results":
        return Results(self.outcome.at(which), self.judged.at(which))


@dataclass(frozen=True)
class Section:
    """Results that are tallied apart: those in a region, and of them only those that `picks` does."""

    region: Region
    picks: Callable[[Results, Array], Array] | None = None
    """From some results and which of them lie in the region."""


@dataclass
class Tally:
    """What was found in one zone: the results that lie in exactly the same sections."""

    max_ulp: float = NO_DISTANCE
    worst: Witness | None = None
    faults: dict[FaultKind, Fault] = field(default_factory=dict)

    def add_fault(self, kind: FaultKind, fault: Fault) -> None:
        earlier = self.faults.get(kind)
        self.faults[kind] = (
            Fault(count=earlier.count + fault.count, witness=earlier.witness) if earlier else fault
        )


class BlockZones(NamedTuple):
    keys: Array
    """The zone of each block's results, but for those that a section picks."""
    cut: Array
    """Whether the block may lie in several zones."""
    picked: Array
    """Whether a section may pick some of its results."""


class Ledger:
    """Whether a zone's `max_ulp` exceeds one of `thresholds` is exact, with no slack."""

    def __init__(
        self,
        meaning: Meaning,
        sections: Sequence[Section] = (),
        thresholds: Iterable[float] = (),
        atol: float = 0.0,
    ):
        self.meaning = meaning
        self.sections = sections
        self.thresholds = sorted(thresholds)
        self.atol = atol
        self.context = "jit"
        self.rerun: Rerun | None = None
        self.profiler = Profiler([])
        self.count = 0
        self.undecided = 0
        self.no_derivative = 0
        self.zones: dict[int, Tally] = {}
        """Bit i of a key says that the zone lies in section i. Results within `atol` are `NEGLIGIBLE`."""
        self.leaders: list[Array] = []
        """The operands of the largest errors, for a search to start from."""
        self._leading_errors = np.empty(0)

    @property
    def seen(self) -> int:
        return self.count + self.undecided + self.no_derivative

    def total(self) -> Tally:
        total = Tally()
        for _, tally in sorted(self.zones.items()):
            if tally.max_ulp > total.max_ulp:
                total.max_ulp, total.worst = tally.max_ulp, tally.worst
            for kind, fault in tally.faults.items():
                total.add_fault(kind, fault)
        total.faults = {
            kind: total.faults[kind] for kind in get_args(FaultKind) if kind in total.faults
        }
        return total

    def worst(self, zone: int) -> float:
        return self.zones[zone].max_ulp if zone in self.zones else NO_DISTANCE

    def harmless(self, zone: int) -> float:
        """The error up to which a result changes nothing that is reported of `zone`."""
        worst = self.worst(zone)
        if worst == NO_DISTANCE:
            return NO_DISTANCE
        return min([worst + max(SLACK, worst * 9e-4), *(t for t in self.thresholds if t >= worst)])

    def ignores_right_results(self, dtype: DType) -> bool:
        """Whether one more correctly rounded result could change nothing but the count."""
        if not formats.is_inexact(dtype):
            return True
        error = 0.0 if self.meaning.lossless else 0.5
        if not self.sections and not self.atol:
            return self.harmless(0) >= error
        worst = max(map(self.worst, list(self.zones)), default=NO_DISTANCE)
        return worst + SLACK >= error and all(threshold >= error for threshold in self.thresholds)

    def block_zones(self, first: Mapping[str, Array], last: Mapping[str, Array]) -> BlockZones:
        """For blocks over which each quantity stays from `first` to `last`."""
        keys = np.zeros(first["x"].shape[1], np.int64)
        cut, picked = np.zeros((2, keys.size), bool)
        for index, section in enumerate(self.sections):
            inside, crossed = section.region.contains(first), section.region.may_cut(first, last)
            if section.picks:
                picked |= inside | crossed
            else:
                keys |= inside.astype(np.int64) << index
                cut |= crossed
        return BlockZones(keys, cut, picked)

    def add(self, outcome: Outcome, *, weight: int = 1) -> None:
        """Judges results on the host and takes them in."""
        for piece in outcome.pieces(PIECE):
            self.take(self.judge(piece), weight=weight)

    def judge(self, outcome: Outcome, *, exact: bool = False) -> Results:
        return Results(
            outcome,
            judge(self.meaning, outcome.operands, outcome.got, exact=exact, rerun=self.rerun),
        )

    def take(self, results: Results, *, weight: int = 1) -> None:
        """Each result stands for `weight` of them."""
        judged, got = results.judged, results.outcome.got
        if not results.outcome.repeat:
            undecided = int(np.count_nonzero(judged.undecided))
            no_derivative = int(np.count_nonzero(judged.no_derivative))
            self.count += weight * (got.size - undecided - no_derivative)
            self.undecided += weight * undecided
            self.no_derivative += weight * no_derivative
        negligible = np.zeros(got.size, bool)
        if self.atol and judged.truth:
            negligible = judged.gap(got).max(axis=0) <= self.atol
        self.profiler.add(results.operands, judged.error, judged.faults)
        self._update_leaders(results, np.where(negligible, NO_DISTANCE, judged.error))
        for zone, inside in self._split(results, negligible):
            tally = self.zones.setdefault(zone, Tally())
            for kind, mask in judged.faults.items():
                if count := weight * int(np.count_nonzero(mask := mask & inside)):
                    earlier = tally.faults.get(kind)
                    witness = (
                        earlier.witness if earlier else self._fault_witness(kind, results, mask)
                    )
                    tally.add_fault(kind, Fault(count=count, witness=witness))
            self._find_worst(zone, results, inside)

    def _split(self, results: Results, negligible: Array) -> Iterator[tuple[int, Array | bool]]:
        if not self.sections and not self.atol:
            yield 0, True
            return
        values = quantities(results.operands, results.judged.want)
        keys = np.zeros(negligible.size, np.int64)
        for index, section in enumerate(self.sections):
            inside = section.region.contains(values)
            if section.picks and inside.any():
                inside = section.picks(results, inside)
            keys |= inside.astype(np.int64) << index
        keys[negligible] = NEGLIGIBLE
        for zone in np.unique(keys).tolist() if keys.min() < keys.max() else [int(keys[0])]:
            yield zone, keys == zone

    def _update_leaders(self, results: Results, errors: Array) -> None:
        better = np.flatnonzero(
            errors > (self._leading_errors[-1] if self._leading_errors.size == _LEADERS else 0)
        )
        if not better.size:
            return
        earlier = self.leaders or [operand[:0] for operand in results.operands]
        errors = np.concatenate([self._leading_errors, errors[better]])
        order = np.argsort(-errors, kind="stable")[:_LEADERS]
        self._leading_errors = errors[order]
        self.leaders = [
            np.concatenate([old, new[better]])[order]
            for old, new in zip(earlier, results.operands, strict=True)
        ]

    def _find_worst(self, zone: int, results: Results, inside: Array | bool) -> None:
        """Confirms candidates with the exact form, the likeliest first, until none could matter."""
        tally, judged = self.zones[zone], results.judged
        candidates = np.flatnonzero((judged.ceiling > tally.max_ulp) & inside)
        batch_size = 1
        while candidates.size:
            errors = judged.error[candidates]
            order = (
                errors.argmax(0, keepdims=True)
                if batch_size == 1
                else np.argsort(-errors, kind="stable")[:batch_size]
            )
            confirmed = self._confirm(results, candidates[order])
            top = int(confirmed.judged.error.argmax())
            if confirmed.judged.error[top] > tally.max_ulp:
                tally.max_ulp = float(confirmed.judged.error[top])
                tally.worst = self._witness(confirmed, top)
            candidates = np.delete(candidates, order)
            candidates = candidates[judged.ceiling[candidates] > self.harmless(zone)]
            batch_size *= 8

    def _fault_witness(self, kind: FaultKind, results: Results, mask: Array) -> Witness:
        confirmed = self._confirm(results, mask.argmax(0, keepdims=True))
        witness = self._witness(confirmed, 0)
        if kind not in confirmed.judged.faults:
            raise AssertionError(
                f"the fast and the exact reference disagree on a {kind} fault {witness}"
            )
        return witness

    def _confirm(self, results: Results, indices: Array) -> Results:
        outcome = results.outcome.at(indices)
        confirmed = self.judge(outcome, exact=True)
        # A formula's intervals can settle what Arb's balls cannot, such as exp(-exp(x)).
        return self.judge(outcome) if confirmed.judged.undecided.any() else confirmed

    def _witness(self, results: Results, index: int) -> Witness:
        judged, outcome, got = results.judged, results.outcome, results.outcome.got
        want = (
            formats.join(judged.want, got.dtype) if formats.is_inexact(got.dtype) else judged.want
        )
        error = float(judged.error[index])
        return Witness(
            inputs=tuple(operand[index] for operand in results.operands),
            got=got[index],
            want=want[index],
            ulp=None if error == NO_DISTANCE else error,
            context=self.context,
            size=math.prod(outcome.shape) if outcome.shape else 0,
            index=outcome.index(index),
        )
