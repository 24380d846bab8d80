"""`assert_accurate`, the assertion on the accuracy of an elementwise function.

It measures the function as `measure` does, and holds the result against the user's bound. A
failure's message has the worst inputs, the arguments that reproduce them, and the top cause.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from xla_ops.conformance import flushing, reproducers
from xla_ops.conformance.budget import plain_budget
from xla_ops.engine import recording
from xla_ops.engine.measure import Function, prepare
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.mixing import checked_elementwise
from xla_ops.engine.properties import properties_named, with_properties
from xla_ops.explaining.api import of_faults, postscript
from xla_ops.records.measurements import Measurement
from xla_ops.reporting import text


class _DefaultFaults(tuple[str, ...]):
    """Tells the default from the same value spelled out."""


_BY_DEFAULT = _DefaultFaults(["flushed"])


def assert_accurate(
    fn: Function,
    *,
    max_ulp: float | None = None,
    allow: Iterable[str] = _BY_DEFAULT,
    atol: float = 0.0,
    rtol: float = 0.0,
    properties: Iterable[str] = (),
    **measure_arguments: Any,
) -> Measurement:
    """Measures `fn`, and fails if an error exceeds `max_ulp` or a fault's kind is not in `allow`.

    The bound has no slack, and 0.5 means correctly rounded. A result within `atol + rtol * |exact|`
    of the exact value passes, and is still reported; with such a tolerance `max_ulp` is optional.
    It also fails if one of `properties` is broken. By default `flushed` is allowed only where the
    device's own arithmetic flushes; spell out `allow=("flushed",)` to allow it everywhere. Other
    arguments are `measure`'s.
    """
    __tracebackhide__ = True
    budget = plain_budget(Allowance.checked(max_ulp, atol, rtol), allow)
    with recording.entry(fn) as entry:
        experiment = replace(prepare(fn, **measure_arguments), digests=entry.wanted)
        wanted_properties = properties_named(properties, experiment)
        any_flushing = allow is not _BY_DEFAULT and "flushed" in budget.faults
        if allow is _BY_DEFAULT:
            budget = flushing.as_measured(budget, experiment.target, experiment.metric)
        measurement, findings = budget.hold(experiment)
        checked_elementwise(measurement, experiment.target)
        measurement = with_properties(
            measurement, experiment, wanted_properties, any_flushing=any_flushing
        )
        write = reproducers.as_arguments(experiment)
        shown = reproducers.attached(findings, experiment, budget, write)
        entry.measured(measurement, experiment.target.device)
        problems = text.problems(measurement, shown)
        entry.judged(shown, problems)
        if problems:
            witnesses = [finding.witness for finding in shown]
            why = shown and postscript(lambda: of_faults(experiment, witnesses, brief=True))
            entry.add(explanation=why.strip() if why else None)
            raise AssertionError(f"{problems}\n\n{measurement}{why or ''}")
    return measurement
