"""The default budget of `measure` and the assertions, which excuses only the device's flushing.

Many devices flush subnormals to zero, and a user's function cannot help that. But a function may
also lose a subnormal that the device would have kept. `as_measured` allows the fault `flushed` only
where the measured behaviour of the device explains it, so the function's own flushing still fails.
"""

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
    """Returns `budget` with `flushed` allowed only where the target's device explains it."""
    budget = replace(budget, faults=budget.faults | {"flushed"})
    flushing = Flushing.of(target)
    if not flushing.keeps_any or not isinstance(metric, Ulps):
        return budget
    return _DeviceFlushingBudget(**vars(budget), flushing=flushing, reference=metric.reference)


@dataclass(frozen=True, kw_only=True)
class _DeviceFlushingBudget(Budget):
    """A budget with one more section, after those of its exemptions, for unexplained flushing."""

    flushing: Flushing
    reference: Reference

    def focus(self, *extra: Section) -> Focus:
        return super().focus(Section(EVERYWHERE, self._unexplained), *extra)

    def findings(self, tally: Tally, unit: Unit = "ulp") -> list[Finding]:
        bit = 1 << len(self.exemptions)
        unexplained = Tally(zones={key: zone for key, zone in tally.zones.items() if key & bit})
        strict = Budget(max_ulp=self.max_ulp, exemptions=self.exemptions)
        flushed = [f for f in strict.findings(unexplained, unit) if f.kind == "flushed"]
        return [*super().findings(tally, unit), *flushed]

    @np.errstate(all="ignore")
    def _unexplained(self, results: Results, _: Array) -> Array:
        unexplained, judged = self.flushing.own(self.reference, results), results.judged
        if not unexplained.any() or not judged.exact_values or self.max_ulp <= 0.5:
            return unexplained
        # A zero beside the smallest subnormal may be no more than a rounding error. A zero of the
        # wrong sign, a NaN and an infinity never are.
        got = results.outcome.got
        gap, ulp = judged.gap(got).max(axis=0), judged.exact_values.ulp.max(axis=0)
        differs = (formats.split(got) != judged.want).any(axis=0)
        return unexplained & ~(differs & np.isfinite(gap) & (gap <= self.max_ulp * ulp))
