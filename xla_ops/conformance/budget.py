"""What a function is allowed, and where a measurement falls short of it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np
from msgspec import structs

from xla_ops.conformance.lowerings import ArraySymptom
from xla_ops.conformance.symptoms import Symptom
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.judge import Judgement, Results
from xla_ops.engine.metrics.metric import NEGLIGIBLE, Focus, Section
from xla_ops.engine.metrics.noise import Scored
from xla_ops.engine.metrics.regions import InputRegion, quantities
from xla_ops.engine.metrics.tally import Tally, Zone
from xla_ops.errors import UsageTypeError, unknown
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import Finding, Measurement, Unit

_ALL_FAULTS = frozenset(get_args(FaultKind))


@dataclass(frozen=True, kw_only=True)
class Exemption:
    """What a known deviation allows inside its region."""

    region: InputRegion
    max_ulp: float
    faults: frozenset[str]
    cause: str
    symptom: Symptom | ArraySymptom | None = None
    """If set, it stands in the place of `max_ulp`."""
    witness: tuple[Any, ...] = ()
    """An input, or a layout, that should show it in this very case."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    max_ulp: float
    faults: frozenset[str] = frozenset()
    exemptions: Sequence[Exemption] = ()
    allowance: Allowance | None = None
    """As a caller stated it. A result within its tolerance passes, whatever its error or fault."""
    detailed: bool = False

    def focus(self, *more: Section) -> Focus:
        """What keeps apart all that this budget tells apart."""
        sections = [
            Section(e.region, partial(self._showing, e) if e.symptom else None)
            for e in self.exemptions
        ]
        bounds = [self.max_ulp, *(e.max_ulp for e in self.exemptions if e.max_ulp)]
        return Focus(
            [*sections, *more], bounds, self.allowance or Allowance(), detailed=self.detailed
        )

    def hold(self, experiment: Experiment) -> tuple[Measurement, list[Finding]]:
        return self.review(experiment, experiment.run(self.focus()))

    def review(self, experiment: Experiment, tally: Tally) -> tuple[Measurement, list[Finding]]:
        bound = self.allowance.max_ulp if self.allowance else self.max_ulp
        measurement = structs.replace(experiment.summary(tally), bound=bound)
        findings = self.findings(tally, measurement.unit)
        if (worst := measurement.worst_margin) and (measurement.margin or 0) > 1:
            # The most ULPs may be only just outside the tolerance.
            findings = [
                structs.replace(f, witness=worst) if f.kind == "ulp" else f for f in findings
            ]
        return measurement, findings

    def findings(self, tally: Tally, unit: Unit = "ulp") -> list[Finding]:
        """All that exceeds the budget. What an exemption covers carries its cause."""
        findings: dict[tuple[str, str | None], Finding] = {}
        for zone, found in sorted(tally.zones.items(), key=lambda item: -item[1].error):
            if zone == NEGLIGIBLE:
                continue
            applying = [
                replace(e, max_ulp=math.inf, faults=_ALL_FAULTS) if e.symptom else e
                for i, e in enumerate(self.exemptions)
                if zone >> i & 1
            ]
            for finding in self._findings(found, applying, unit):
                findings.setdefault((finding.kind, finding.cause), finding)
        return list(findings.values())

    def shortfalls(self, results: Results) -> dict[str, Array]:
        """By kind, the results that are over the bound or faulty, and that no exemption covers."""
        judged, values = results.judged, quantities(results.operands, results.judged.want)
        short = self._over(judged, judged.error)
        for exemption in self.exemptions:
            inside = exemption.region.contains(values)
            if exemption.symptom:
                inside = self._showing(exemption, results, inside)
            for kind, mask in short.items():
                covers = (
                    judged.error <= exemption.max_ulp if kind == "ulp" else kind in exemption.faults
                )
                short[kind] = mask & ~(inside & (bool(exemption.symptom) | covers))
        return short

    def array_shortfalls(self, scored: Scored) -> dict[str, Array]:
        """The same for an op on whole arrays."""
        score = scored.scores.score.ravel()
        short = {str(k): mask.ravel() for k, mask in scored.faults.items() if k not in self.faults}
        short["noise"] = np.isfinite(score) & (score > self.max_ulp)
        for exemption in self.exemptions:
            inside = exemption.region.contains(scored.quantities)
            if exemption.symptom:
                inside = self._showing(exemption, scored, inside)
            for kind, mask in short.items():
                covers = score <= exemption.max_ulp if kind == "noise" else kind in exemption.faults
                short[kind] = mask & ~(inside & (bool(exemption.symptom) | covers))
        return short

    def verdicts(self, results: Results) -> Array:
        """Pass, known or fail for each of some results that were judged exactly."""
        short = np.any([*self._over(results.judged, results.judged.error).values()], axis=0)
        unexcused = np.any([*self.shortfalls(results).values()], axis=0)
        return np.where(unexcused, "fail", np.where(short, "known", "pass"))

    def _over(self, judged: Judgement, error: Array) -> dict[str, Array]:
        faults = {str(k): mask for k, mask in judged.faults.items() if k not in self.faults}
        return {"ulp": error > self.max_ulp} | faults

    def _showing(self, exemption: Exemption, results: Any, inside: Array) -> Array:
        """Of the results in an exemption's region that may fall short, those that it describes."""
        assert exemption.symptom
        if isinstance(exemption.symptom, ArraySymptom):
            return inside & exemption.symptom.shown_by(results)
        over = self._over(results.judged, results.judged.ceiling)
        which = np.flatnonzero(inside & np.any([*over.values()], axis=0))
        showing = np.zeros_like(inside)
        if which.size:
            some = results.at(which)
            facts = some.operands, some.outcome.got, some.judged
            described = ~over.pop("ulp")[which] | exemption.symptom.is_near(*facts)
            for kind in over.keys() - exemption.faults:
                described &= ~over[kind][which]
            showing[which] = described | exemption.symptom.is_listed(*facts)
        return showing

    def _findings(
        self, zone: Zone, exemptions: Sequence[Exemption], unit: Unit
    ) -> Iterator[Finding]:
        if zone.worst and zone.error > self.max_ulp:
            enough = [exemption for exemption in exemptions if exemption.max_ulp >= zone.error]
            if enough:
                cause = min(enough, key=lambda exemption: exemption.max_ulp).cause
                yield Finding(kind=unit, witness=zone.worst, limit=self.max_ulp, cause=cause)
            else:
                limit = max([self.max_ulp, *(exemption.max_ulp for exemption in exemptions)])
                yield Finding(kind=unit, witness=zone.worst, limit=limit)
        for kind, fault in zone.faults.items():
            if kind not in self.faults:
                causes = (exemption.cause for exemption in exemptions if kind in exemption.faults)
                yield Finding(kind=kind, witness=fault.witness, cause=next(causes, None))


def plain_budget(allowance: Allowance, allow: Iterable[str] | str) -> Budget:
    """A budget from a caller's arguments."""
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
