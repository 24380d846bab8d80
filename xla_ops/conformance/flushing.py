"""The default budget, which excuses only the flushing that the device is measured to do."""

from dataclasses import dataclass, replace

import numpy as np

from xla_ops.conformance.budget import Budget
from xla_ops.engine.metrics.flushing import Flushing
from xla_ops.engine.metrics.judge import Results
from xla_ops.engine.metrics.metric import Focus, Metric, Section
from xla_ops.engine.metrics.regions import EVERYWHERE
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.target import Target
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.numbers.reference import Reference
from xla_ops.records.measurements import Finding, Unit


def as_measured(budget: Budget, target: Target, metric: Metric) -> Budget:
    """`budget`, with `flushed` allowed just where the target's device explains it."""
    budget = replace(budget, faults=budget.faults | {"flushed"})
    flushing = Flushing.of(target)
    if not flushing.keeps_any or not isinstance(metric, Ulps):
        return budget
    return _Measured(**vars(budget), flushing=flushing, reference=metric.reference)


@dataclass(frozen=True, kw_only=True)
class _Measured(Budget):
    """It tallies the function's own flushing in a section after those of its exemptions."""

    flushing: Flushing
    reference: Reference

    def focus(self, *more: Section) -> Focus:
        return super().focus(Section(EVERYWHERE, self._unexcused), *more)

    def findings(self, tally: Tally, unit: Unit = "ulp") -> list[Finding]:
        bit = 1 << len(self.exemptions)
        own = Tally(zones={key: zone for key, zone in tally.zones.items() if key & bit})
        strict = Budget(max_ulp=self.max_ulp, exemptions=self.exemptions)
        flushed = [found for found in strict.findings(own, unit) if found.kind == "flushed"]
        return [*super().findings(tally, unit), *flushed]

    @np.errstate(all="ignore")
    def _unexcused(self, results: Results, _: Array) -> Array:
        own, judged = self.flushing.own(self.reference, results), results.judged
        if not own.any() or not judged.exact_values or self.max_ulp <= 0.5:
            return own
        # A zero beside the smallest subnormal may be no more than a rounding error. A zero of the
        # wrong sign, a NaN and an infinity never are.
        got = results.outcome.got
        gap, ulp = judged.gap(got).max(axis=0), judged.exact_values.ulp.max(axis=0)
        differs = (formats.split(got) != judged.want).any(axis=0)
        return own & ~(differs & np.isfinite(gap) & (gap <= self.max_ulp * ulp))
