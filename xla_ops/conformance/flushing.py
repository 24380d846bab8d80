"""`flushed` is allowed by default, for devices that flush. A function may do it on its own."""

import numpy as np

from xla_ops import formats
from xla_ops.accuracy.ledger import NEGLIGIBLE, Results, Section
from xla_ops.accuracy.regions import EVERYWHERE
from xla_ops.accuracy.subject import flushes
from xla_ops.accuracy.survey import Survey
from xla_ops.conformance.budget import Budget
from xla_ops.formats import Array
from xla_ops.oracle.meaning import subnormal
from xla_ops.records import Finding, Measurement


def hold_by_default(budget: Budget, survey: Survey) -> tuple[Measurement, list[Finding], str]:
    """`budget.hold`, and a warning if it excused flushing that cannot be the device's."""
    subject = survey.subject
    floats = [d for d in (*subject.dtypes, subject.result_dtype) if formats.is_inexact(d)]
    flushing = {dtype for dtype in floats if flushes(subject.device, dtype)}
    if flushing.issuperset(floats):
        return *budget.hold(survey), ""

    def own(results: Results, _: Array) -> Array:
        judged, got = results.judged, results.outcome.got
        picked = judged.faults.get("flushed", np.zeros(got.size, bool)).copy()
        if picked.any() and judged.truth:
            picked &= judged.gap(got).max(axis=0) > budget.max_ulp * judged.truth.ulp.max(axis=0)
            if got.dtype in flushing:
                picked &= ~judged.truth.underflows(formats.format_of(got.dtype)).any(axis=0)
        for operand in results.operands:
            if operand.dtype in flushing:
                picked &= ~subnormal(operand).any(axis=0)
        return picked

    ledger = budget.ledger(survey.meaning, Section(EVERYWHERE, own))
    measurement, findings = budget.hold(survey, ledger)
    picked = [tally for zone, tally in ledger.zones.items() if zone not in (0, NEGLIGIBLE)]
    if not picked:
        return measurement, findings, ""
    fault = picked[0].faults["flushed"]
    kept = " and ".join(dict.fromkeys(d.name for d in floats if d not in flushing))
    return (
        measurement,
        findings,
        f"{subject.name} flushes subnormals itself, since this device keeps those of {kept}: "
        f"{fault.count:,} results pass only because `flushed` is allowed by default, first {fault.witness}",
    )
