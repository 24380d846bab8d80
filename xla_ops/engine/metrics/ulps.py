"""The metric of elementwise functions: errors in ULPs, and kinds of fault.

It judges all results with the reference's fast form (see `judge.py`), and sorts them into the zones
of the focus. Whatever will be reported, which is each zone's worst error and the first fault of
each kind, is then confirmed with the reference's slow, exact form.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, get_args

import numpy as np

from xla_ops.engine.metrics.distances import Distances
from xla_ops.engine.metrics.grid import Grid
from xla_ops.engine.metrics.judge import NO_DISTANCE, Rerun, Results, judge
from xla_ops.engine.metrics.metric import NEGLIGIBLE, Focus
from xla_ops.engine.metrics.regions import quantities
from xla_ops.engine.metrics.tally import Leaders, Tally, Zone
from xla_ops.engine.metrics.witnesses import witness_at
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers.formats import Array
from xla_ops.numbers.reference import Reference
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import FixedInputs, Unit, Unspecified, Witness

# The judge's float64 temporaries for this many inputs stay in cache.
_PIECE = 1 << 14


@dataclass(frozen=True)
class Ulps:
    reference: Reference
    grid: Grid = field(default_factory=Grid)
    rerun: Rerun | None = None
    unit: ClassVar[Unit] = "ulp"

    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        total = Tally()
        for piece in outcome.pieces(_PIECE):
            total += self.tally_judged(self.judge(piece), focus.after(total))
        return total

    def judge(self, outcome: Outcome, *, exact: bool = False) -> Results:
        return Results(
            outcome,
            judge(self.reference, outcome.operands, outcome.got, exact=exact, rerun=self.rerun),
        )

    def tally_judged(self, results: Results, focus: Focus) -> Tally:
        judged, got = results.judged, results.outcome.got
        # An input's second result can be the worst or a fault, but the input counts only once.
        weight = 0 if results.outcome.repeat else 1
        negligible, severity = focus.allowance.tolerates(results), judged.error
        if focus.allowance.tolerant and judged.exact_values:
            share = focus.allowance.share(Distances.of(results))
            severity = np.where(judged.error < 0, NO_DISTANCE, share)
        zones = {}
        for key, inside in _zones(results, focus, negligible):
            masks = {k: m for k, mask in judged.faults.items() if (m := mask & inside).any()}
            zones[key] = Zone(
                *self._worst(results, inside, focus.worst(key), focus),
                counts={kind: int(np.count_nonzero(mask)) for kind, mask in masks.items()},
                firsts={kind: self._first(kind, results, mask) for kind, mask in masks.items()},
            )
        undecided, no_derivative = map(np.count_nonzero, (judged.undecided, judged.no_derivative))
        errors = severity if focus.leaders else np.zeros(1)
        unspecified = np.flatnonzero(judged.unspecified)
        return Tally(
            count=weight * int(got.size - undecided - no_derivative - unspecified.size),
            unspecified=_unspecified_results(results.at(unspecified)) * weight
            if unspecified.size
            else None,
            undecided=weight * int(undecided),
            no_derivative=weight * int(no_derivative),
            zones=zones,
            cells=self.grid.cells(results.operands, severity, judged.faults),
            leaders=Leaders.among(errors, results.operands) if (errors > 0).any() else None,
            details=focus.survey.details(results, negligible, severity) if focus.survey else None,
            marks=_marks(results, negligible) if focus.marks and weight else b"",
        )

    def _worst(
        self, results: Results, inside: Array | bool, known: float, focus: Focus
    ) -> tuple[float, Witness | None]:
        """Confirms candidates with the exact form, the likeliest first, until none could matter."""
        judged, witness, batch_size = results.judged, None, 1
        candidates = np.flatnonzero((judged.ceiling > known) & inside)
        while candidates.size:
            errors = judged.error[candidates]
            order = (
                errors.argmax(0, keepdims=True)
                if batch_size == 1
                else np.argsort(-errors, kind="stable")[:batch_size]
            )
            confirmed = self.confirm(results.outcome.at(candidates[order]))
            top = int(confirmed.judged.error.argmax())
            if confirmed.judged.error[top] > known:
                known, witness = float(confirmed.judged.error[top]), witness_at(confirmed, top)
            candidates = np.delete(candidates, order)
            candidates = candidates[judged.ceiling[candidates] > focus.harmless(known)]
            batch_size *= 8
        return (known if witness else NO_DISTANCE), witness

    def _first(self, kind: FaultKind, results: Results, mask: Array) -> Witness:
        confirmed = self.confirm(results.outcome.at(mask.argmax(0, keepdims=True)))
        witness = witness_at(confirmed, 0)
        if kind not in confirmed.judged.faults:
            raise AssertionError(
                f"the fast and the exact reference disagree on a {kind} fault {witness}"
            )
        return witness

    def confirm(self, outcome: Outcome) -> Results:
        """Judges an outcome with the reference's exact form."""
        confirmed = self.judge(outcome, exact=True)
        # A formula's intervals can settle what Arb's balls cannot, such as exp(-exp(x)).
        return self.judge(outcome) if confirmed.judged.undecided.any() else confirmed


def _zones(results: Results, focus: Focus, negligible: Array) -> Iterator[tuple[int, Array | bool]]:
    """Yields the key of each zone that has results, with a mask of those results."""
    if not focus.sections and not focus.allowance.tolerant:
        yield 0, True
        return
    values = quantities(results.operands, results.judged.want)
    keys = np.zeros(negligible.size, np.int64)
    for index, section in enumerate(focus.sections):
        inside = section.region.contains(values)
        if section.picks and inside.any():
            inside = section.picks(results, inside)
        keys |= inside.astype(np.int64) << index
    keys[negligible] = NEGLIGIBLE
    for zone in np.unique(keys).tolist() if keys.min() < keys.max() else [int(keys[0])]:
        yield zone, keys == zone


def _marks(results: Results, negligible: Array) -> bytes:
    """Returns a byte for each input, as `FixedInputs` describes them."""
    errors = np.where(negligible, 0, results.judged.error)
    marks = (errors > 4) * FixedInputs.OVER_4_ULP | (errors > 16) * FixedInputs.OVER_16_ULP
    for kind, mask in results.judged.faults.items():
        marks[mask] |= 1 << get_args(FaultKind).index(kind)
    return marks.astype(np.uint8).tobytes()


def _unspecified_results(results: Results) -> Unspecified:
    """Records the distinct results for inputs where the definition allows any."""
    got = results.outcome.got
    firsts = np.sort(np.unique(got.view(f"V{got.itemsize}"), return_index=True)[1])
    examples = (witness_at(results, index) for index in firsts[: Unspecified.MAX_EXAMPLES])
    return Unspecified(count=got.size, examples=tuple(examples))
