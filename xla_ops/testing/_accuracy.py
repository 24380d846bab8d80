"""The assertion on a function's accuracy."""

from collections.abc import Iterable
from typing import Any

from xla_ops.accuracy.api import Function, prepare
from xla_ops.conformance.budget import plain_budget
from xla_ops.records import Measurement
from xla_ops.reporting import text


def assert_accurate(
    fn: Function,
    *,
    max_ulp: float,
    allow: Iterable[str] = ("flushed",),
    atol: float = 0.0,
    **measure_arguments: Any,
) -> Measurement:
    """Measures `fn`, and fails if an error exceeds `max_ulp` or a fault's kind is not in `allow`.

    The bound has no slack, and 0.5 means correctly rounded. A result within `atol` of the exact
    value passes, and is still reported. Other arguments are `measure`'s.
    """
    __tracebackhide__ = True
    budget = plain_budget(max_ulp, allow, atol)
    measurement, findings = budget.hold(prepare(fn, **measure_arguments))
    if problems := text.problems(measurement, findings):
        raise AssertionError(f"{problems}\n\n{measurement}")
    return measurement
