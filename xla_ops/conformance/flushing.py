"""`flushed` is allowed by default, for devices that flush. A function may do it on its own."""

import numpy as np

from xla_ops import formats
from xla_ops.conformance.budget import Budget
from xla_ops.execution.devices import flushes
from xla_ops.formats import Array
from xla_ops.judging.judge import Results
from xla_ops.judging.metric import NEGLIGIBLE, Section
from xla_ops.judging.regions import EVERYWHERE
from xla_ops.measuring.experiment import Experiment
from xla_ops.oracle.reference import subnormal
from xla_ops.records import Finding, Measurement


def hold_by_default(
    budget: Budget, experiment: Experiment
) -> tuple[Measurement, list[Finding], str]:
    """`budget.hold`, and a warning if it excused flushing that cannot be the device's."""
    target = experiment.target
    floats = [d for d in (*target.dtypes, target.result_dtype) if formats.is_inexact(d)]
    flushing = {dtype for dtype in floats if flushes(target.device, dtype)}
    if flushing.issuperset(floats):
        return *budget.hold(experiment), ""

    def own(results: Results, _: Array) -> Array:
        judged, got = results.judged, results.outcome.got
        picked = judged.faults.get("flushed", np.zeros(got.size, bool)).copy()
        if picked.any() and judged.exact_values:
            picked &= judged.gap(got).max(axis=0) > budget.max_ulp * judged.exact_values.ulp.max(
                axis=0
            )
            if got.dtype in flushing:
                picked &= ~judged.exact_values.underflows(formats.format_of(got.dtype)).any(axis=0)
        for operand in results.operands:
            if operand.dtype in flushing:
                picked &= ~subnormal(operand).any(axis=0)
        return picked

    tally = experiment.run(budget.focus(Section(EVERYWHERE, own)))
    measurement, findings = budget.review(experiment, tally)
    picked = [zone for key, zone in tally.zones.items() if key not in (0, NEGLIGIBLE)]
    if not picked:
        return measurement, findings, ""
    fault = picked[0].faults["flushed"]
    kept = " and ".join(dict.fromkeys(d.name for d in floats if d not in flushing))
    return (
        measurement,
        findings,
        f"{target.name} flushes subnormals itself, since this device keeps those of {kept}: "
        f"{fault.count:,} results pass only because `flushed` is allowed by default, first {fault.witness}",
    )
