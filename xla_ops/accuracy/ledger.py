"""Keeps the worst error and the faults seen so far, apart for each combination of regions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from xla_ops import formats
from xla_ops.accuracy.judge import NO_DISTANCE, Judgement, judge
from xla_ops.accuracy.regions import Region, quantities
from xla_ops.formats import Array, DType
from xla_ops.oracle.meaning import Meaning
from xla_ops.records import Fault, FaultKind, Witness

# An input that beats the worst error by less than this need not be found.
SLACK = 0.009
# The judge's float64 temporaries for this many inputs stay in cache.
_PIECE = 1 << 14


@dataclass
class Tally:
    """What was found in one zone: the inputs that lie in exactly the same regions."""

    max_ulp: float = NO_DISTANCE
    worst: Witness | None = None
    faults: dict[FaultKind, Fault] = field(default_factory=dict)

    def add_fault(self, kind: FaultKind, fault: Fault) -> None:
        earlier = self.faults.get(kind)
        self.faults[kind] = (
            Fault(count=earlier.count + fault.count, witness=earlier.witness) if earlier else fault
        )


class Ledger:
    """Whether a zone's `max_ulp` exceeds one of `thresholds` is exact, with no slack."""

    def __init__(
        self, meaning: Meaning, regions: Sequence[Region] = (), thresholds: Iterable[float] = ()
    ):
        self.meaning = meaning
        self.regions = regions
        self.thresholds = sorted(thresholds)
        self.count = 0
        self.undecided = 0
        self.zones: dict[int, Tally] = {}
        """Bit i of a key says that the zone lies in region i."""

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
        worst = max(map(self.worst, list(self.zones)), default=NO_DISTANCE)
        return worst + SLACK >= error and all(threshold >= error for threshold in self.thresholds)

    def zone_keys(self, values: Mapping[str, Array]) -> Array:
        keys = np.zeros(values["x"].shape[1], np.int64)
        for index, region in enumerate(self.regions):
            keys |= region.contains(values).astype(np.int64) << index
        return keys

    def add(self, operands: Sequence[Array], got: Array) -> None:
        """Judges results on the host and takes them in."""
        for start in range(0, got.size, _PIECE):
            piece = slice(start, start + _PIECE)
            self._add_piece([operand[piece] for operand in operands], got[piece])

    def _add_piece(self, operands: Sequence[Array], got: Array) -> None:
        judged = judge(self.meaning, operands, got)
        undecided = int(judged.undecided.sum())
        self.count += got.size - undecided
        self.undecided += undecided
        for zone, inside in self._split(operands, judged):
            tally = self.zones.setdefault(zone, Tally())
            for kind, mask in judged.faults.items():
                if count := int(np.count_nonzero(mask := mask & inside)):
                    earlier = tally.faults.get(kind)
                    witness = (
                        earlier.witness
                        if earlier
                        else self._fault_witness(kind, operands, got, mask)
                    )
                    tally.add_fault(kind, Fault(count=count, witness=witness))
            self._find_worst(zone, operands, got, judged, inside)

    def _split(
        self, operands: Sequence[Array], judged: Judgement
    ) -> Iterator[tuple[int, Array | bool]]:
        if not self.regions:
            yield 0, True
            return
        keys = self.zone_keys(quantities(operands, judged.want))
        for zone in np.unique(keys).tolist():
            yield zone, keys == zone

    def _find_worst(
        self,
        zone: int,
        operands: Sequence[Array],
        got: Array,
        judged: Judgement,
        inside: Array | bool,
    ) -> None:
        """Confirms candidates with the exact form, the likeliest first, until none could matter."""
        tally = self.zones[zone]
        candidates = np.flatnonzero((judged.ceiling > tally.max_ulp) & inside)
        batch_size = 1
        while candidates.size:
            errors = judged.error[candidates]
            order = (
                errors.argmax(0, keepdims=True)
                if batch_size == 1
                else np.argsort(-errors, kind="stable")[:batch_size]
            )
            batch = candidates[order]
            chosen = [operand[batch] for operand in operands]
            confirmed = judge(self.meaning, chosen, got[batch], exact=True)
            top = int(confirmed.error.argmax())
            if confirmed.error[top] > tally.max_ulp:
                tally.max_ulp = float(confirmed.error[top])
                tally.worst = _witness(chosen, got[batch], confirmed, top)
            candidates = np.delete(candidates, order)
            candidates = candidates[judged.ceiling[candidates] > self.harmless(zone)]
            batch_size *= 8

    def _fault_witness(
        self, kind: FaultKind, operands: Sequence[Array], got: Array, mask: Array
    ) -> Witness:
        first = mask.argmax(0, keepdims=True)
        chosen = [operand[first] for operand in operands]
        confirmed = judge(self.meaning, chosen, got[first], exact=True)
        witness = _witness(chosen, got[first], confirmed, 0)
        if kind not in confirmed.faults:
            raise AssertionError(
                f"the fast and the exact reference disagree on a {kind} fault {witness}"
            )
        return witness


def _witness(operands: Sequence[Array], got: Array, judged: Judgement, index: int) -> Witness:
    want = formats.join(judged.want, got.dtype) if formats.is_inexact(got.dtype) else judged.want
    error = float(judged.error[index])
    return Witness(
        inputs=tuple(operand[index] for operand in operands),
        got=got[index],
        want=want[index],
        ulp=None if error == NO_DISTANCE else error,
    )
