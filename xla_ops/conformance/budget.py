"""The error that a function is allowed, and the ways in which a measurement exceeds it.

A `Budget` is a bound on the error, the kinds of fault that pass, and an `Exemption` for each known
deviation. It comes from a config, or from the arguments of `measure` and of the assertions. Before
a run, `focus` tells the metric to tally the results of each exemption apart, in a *zone* whose key
has one bit for each exemption that applies. After the run, `findings` compares each zone's worst
error and faults with what those exemptions allow.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np
from msgspec import structs

from xla_ops.catalog.layouts import Layout
from xla_ops.conformance.lowerings import ArraySymptom
from xla_ops.conformance.symptoms import Symptom
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.judge import Judgement, Results
from xla_ops.engine.metrics.metric import NEGLIGIBLE, Focus, Section
from xla_ops.engine.metrics.noise import Scored
from xla_ops.engine.metrics.regions import InputRegion, quantities
from xla_ops.engine.metrics.tally import Tally, Zone
from xla_ops.engine.metrics.zones import ArrayResults
from xla_ops.errors import UsageTypeError, unknown
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import Finding, Measurement, Unit

_ALL_FAULTS = frozenset(get_args(FaultKind))

# The operands of an elementwise op, or the one layout of an op on arrays.
WitnessInput = tuple[np.generic | Layout, ...]


@dataclass(frozen=True, kw_only=True)
class Exemption:
    """What a known deviation allows inside its region."""

    region: InputRegion
    max_ulp: float
    faults: frozenset[str]
    cause: str
    symptom: Symptom | ArraySymptom | None = None
    """A closer description of the fault. If there is one, it replaces `max_ulp`."""
    attributes: Sequence[str] = ()
    """For a structural op, what a form must have for this to apply. See `Layout.has`."""
    witness: WitnessInput = ()
    """An input that should show the deviation in the case that this exemption was made for."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    max_ulp: float
    faults: frozenset[str] = frozenset()
    exemptions: Sequence[Exemption] = ()
    allowance: Allowance | None = None
    """The tolerance that a caller gave. A result within it passes, whatever its error or fault."""
    detailed: bool = False
    """Whether the measurement also gets peaks, regions and a histogram."""

    def focus(self, *extra: Section) -> Focus:
        """Asks the metric for a section for each exemption, followed by the `extra` ones."""
        sections = [
            Section(
                e.region, partial(self._showing_symptom, e) if e.symptom or e.attributes else None
            )
            for e in self.exemptions
        ]
        bounds = [self.max_ulp, *(e.max_ulp for e in self.exemptions if e.max_ulp)]
        return Focus(
            [*sections, *extra], bounds, self.allowance or Allowance(), detailed=self.detailed
        )

    def hold(self, experiment: Experiment) -> tuple[Measurement, list[Finding]]:
        """Runs the experiment, and returns its measurement with all that exceeds this budget."""
        return self.review(experiment, experiment.run(self.focus()))

    def review(self, experiment: Experiment, tally: Tally) -> tuple[Measurement, list[Finding]]:
        bound = self.allowance.max_ulp if self.allowance else self.max_ulp
        measurement = structs.replace(experiment.summary(tally), bound=bound)
        findings = self.findings(tally, measurement.unit)
        if (worst := measurement.worst_margin) and (measurement.margin or 0) > 1:
            # Show the result furthest outside the tolerance. The one with the most ULPs may be
            # only just outside it.
            findings = [
                structs.replace(f, witness=worst) if f.kind == "ulp" else f for f in findings
            ]
        return measurement, findings

    def findings(self, tally: Tally, unit: Unit = "ulp") -> list[Finding]:
        """All that exceeds the bound. A finding that an exemption covers carries its cause."""
        findings: dict[tuple[str, str | None], Finding] = {}
        for key, zone in sorted(tally.zones.items(), key=lambda item: -item[1].error):
            if key == NEGLIGIBLE:
                continue
            # The section of an exemption with a symptom holds only results that show the symptom,
            # so that exemption covers all of them.
            applying = [
                replace(e, max_ulp=math.inf, faults=_ALL_FAULTS) if e.symptom else e
                for bit, e in enumerate(self.exemptions)
                if key >> bit & 1
            ]
            for finding in self._zone_findings(zone, applying, unit):
                findings.setdefault((finding.kind, finding.cause), finding)
        return list(findings.values())

    def failures(self, results: Results | Scored) -> dict[str, Array]:
        """For each kind of failure, a mask of the results that have it and are not exempt.

        The kinds are the faults, and "ulp" or "noise" for an error over the bound.
        """
        if isinstance(results, Scored):
            unit, error, values = "noise", results.scores.score.ravel(), results.quantities
            failing = self._forbidden(results.faults)
            failing[unit] = np.isfinite(error) & (error > self.max_ulp)
        else:
            unit, error = "ulp", results.judged.error
            values = quantities(results.operands, results.judged.want)
            failing = self._over_bound(results.judged, error)
        for exemption in self.exemptions:
            inside = exemption.region.contains(values)
            if exemption.symptom:
                excused = dict.fromkeys(failing, self._showing_symptom(exemption, results, inside))
            else:
                excused = dict.fromkeys(exemption.faults, inside)
                excused[unit] = inside & (error <= exemption.max_ulp)
            for kind in failing.keys() & excused.keys():
                failing[kind] = failing[kind] & ~excused[kind]
        return failing

    def verdicts(self, results: Results) -> Array:
        """Gives "pass", "known" or "fail" for each result. Their errors must be exact."""
        over = np.any([*self._over_bound(results.judged, results.judged.error).values()], axis=0)
        failing = np.any([*self.failures(results).values()], axis=0)
        return np.where(failing, "fail", np.where(over, "known", "pass"))

    def _forbidden(self, faults: Mapping[FaultKind, Array]) -> dict[str, Array]:
        return {kind: mask.ravel() for kind, mask in faults.items() if kind not in self.faults}

    def _over_bound(self, judged: Judgement, error: Array) -> dict[str, Array]:
        return {"ulp": error > self.max_ulp} | self._forbidden(judged.faults)

    def _showing_symptom(
        self, exemption: Exemption, results: Results | Scored | ArrayResults, inside: Array
    ) -> Array:
        """Narrows `inside`, the mask of an exemption's region, to results with its symptom."""
        symptom = exemption.symptom
        if isinstance(results, ArrayResults):
            inside = inside & results.layout.has(exemption.attributes)
        if symptom is None:
            return inside
        if not isinstance(results, Results):
            assert isinstance(symptom, ArraySymptom)
            return inside & symptom.shown_by(results)
        assert isinstance(symptom, Symptom)
        # A model is expensive, so it is evaluated only for results that may be over the bound.
        over = self._over_bound(results.judged, results.judged.ceiling)
        indices = np.flatnonzero(inside & np.any([*over.values()], axis=0))
        showing = np.zeros_like(inside)
        if indices.size:
            suspects = results.at(indices)
            described = ~over.pop("ulp")[indices] | symptom.is_within_limits(suspects)
            for kind in over.keys() - exemption.faults:
                described &= ~over[kind][indices]
            showing[indices] = described | symptom.is_predicted(suspects)
        return showing

    def _zone_findings(
        self, zone: Zone, exemptions: Sequence[Exemption], unit: Unit
    ) -> Iterator[Finding]:
        if zone.worst and zone.error > self.max_ulp:
            covering = [exemption for exemption in exemptions if exemption.max_ulp >= zone.error]
            if covering:
                cause = min(covering, key=lambda exemption: exemption.max_ulp).cause
                yield Finding(kind=unit, witness=zone.worst, limit=self.max_ulp, cause=cause)
            else:
                limit = max([self.max_ulp, *(exemption.max_ulp for exemption in exemptions)])
                yield Finding(kind=unit, witness=zone.worst, limit=limit)
        for kind, fault in zone.faults.items():
            if kind not in self.faults:
                causes = (exemption.cause for exemption in exemptions if kind in exemption.faults)
                yield Finding(kind=kind, witness=fault.witness, cause=next(causes, None))


def plain_budget(allowance: Allowance, allow: Iterable[str] | str) -> Budget:
    """The budget for a caller's tolerance and allowed kinds of fault, with no exemptions."""
    if allowance.max_ulp is None and not allowance.tolerant:
        raise UsageTypeError("say how far off a result may be, with max_ulp, atol or rtol")
    return Budget(
        max_ulp=allowance.max_ulp or 0.0,
        faults=fault_kinds([allow] if isinstance(allow, str) else allow),
        allowance=allowance,
        detailed=True,
    )


def fault_kinds(names: Iterable[str]) -> frozenset[str]:
    kinds = frozenset(name.strip().lower() for name in names)
    for kind in kinds.difference(get_args(FaultKind)):
        raise unknown("fault kind", kind, get_args(FaultKind))
    return kinds
