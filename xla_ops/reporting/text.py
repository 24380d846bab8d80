"""Puts findings and results into words, for the terminal, JUnit, the page and the assertions.

A *finding* is one way in which a case misses its bound: a fault, or an error that is too large. The
functions here return plain strings, and each view escapes them for its own medium.
"""

import re
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from typing import get_args

from xla_ops.numbers import formats, notation
from xla_ops.records import coverage as stablehlo
from xla_ops.records import measurements
from xla_ops.records.comparisons import INFINITE_SCORE, score_text
from xla_ops.records.measurements import AGAIN_WITH, PASSES_ALONE, UNITS, Finding, Measurement
from xla_ops.records.plots import fault_name
from xla_ops.records.reports import Report
from xla_ops.records.results import (
    AnyResult,
    ComparisonResult,
    Result,
    UserResult,
    Verdict,
    user_test,
    why_not_passed,
)

WIDTH = 100

FAULTS = {
    "flushed": "a subnormal operand or result became zero",
    "nan": "a NaN is missing or unexpected",
    "inf": "an infinity is missing, unexpected or of the wrong sign",
    "zero_sign": "a zero has the wrong sign",
    "wrong": "the result differs, and rounding cannot be the cause",
    "range": "the result lies outside the function's range",
}


def label(result: AnyResult) -> str:
    return measurements.label(result.op, result.context)


def name(result: AnyResult) -> str:
    """Names a case in one line. A user's case starts with its test."""
    if not isinstance(result, UserResult):
        return f"{label(result)} {result.dtype}"
    parts = [label(result), result.dtype]
    if isinstance(result, Result) and result.result_dtype:
        parts.append(f"to {result.result_dtype}")
    if result.backend != "xla":
        parts.append(f"on {result.backend}")
    parts += re.findall(r"#\d+$", result.id)
    return notation.one_line(f"{result.test}: {' '.join(filter(None, parts))}".removesuffix(": "))


def coverage(result: AnyResult) -> str:
    """Says for a table's cell how many inputs or elements were judged."""
    if not result.count:
        return ""
    exhaustive = isinstance(result, Result) and result.exhaustive
    return measurements.coverage(result.count, exhaustive)


def error(result: AnyResult) -> str:
    """Gives the largest error for a table's cell. An "x" marks a figure that is not in ULPs."""
    if isinstance(result, ComparisonResult):
        score = score_text(result.score, result.limit)
        if result.score == INFINITE_SCORE:
            return score
        return f"{score}x" if result.worst else ""
    if result.margin is not None:
        return f"{notation.ulps(result.margin, 1)}x"
    if result.max_ulp == sys.float_info.max:
        return "infinite"
    return notation.ulps(result.max_ulp, result.bound) + _unit_mark(result) if result.worst else ""


def faults(result: AnyResult) -> list[str]:
    """Names the kinds of fault in a case."""
    if isinstance(result, Result):
        return [*map(fault_name, result.faults)]
    # A comparison keeps only its worst element, but a fault at any element makes its score infinite.
    if result.score < INFINITE_SCORE or not result.worst:
        return []
    if not formats.is_inexact(result.worst.got.dtype):
        return [fault_name("wrong")]
    values = " ".join(map(notation.decimal, (result.worst.got, result.worst.want)))
    return [next((kind for kind in ("nan", "inf") if kind in values), "nan or inf")]


def fails(result: AnyResult, *, strict: bool) -> bool:
    """Whether a case makes its run fail."""
    return result.verdict in ("fail", "error") or (strict and result.verdict == "known")


def bound(result: AnyResult) -> str:
    if isinstance(result, ComparisonResult):
        return f"{result.limit:g}x"
    if result.margin is not None:
        return "1x"
    if result.bound is None and user_test(result):
        return ""
    return f"{result.bound:g}{_unit_mark(result)}" if result.bound else "exact"


def _unit_mark(result: Result) -> str:
    return "" if result.unit == "ulp" else "x"


def setting(report: Report) -> str:
    """Says what ran where, and when."""
    env = report.environment
    kind = "" if env.device_kind == env.platform else f" ({env.device_kind})"
    where = (
        f"{env.platform}{kind}" if env.backend == "xla" else f"{env.backend} {env.backend_version}"
    )
    parts = [f"jax {env.jax} on {where.strip()}"]
    if env.config:
        parts += [f"config {env.config}", f"depth {env.depth}"]
    if report.date:
        parts.append(f"{report.date.astimezone(UTC):%Y-%m-%d %H:%M} UTC")
    lines = [", ".join(parts), env.xla_flags and f"XLA_FLAGS={env.xla_flags}", env.config_note]
    if env.max_inputs:
        lines.append(
            f"It is slow, so it takes at most {env.max_inputs:,} inputs, and small arrays."
        )
    return "\n".join(notation.one_line(line) for line in lines if line)


def headline(finding: Finding, measurement: Measurement | None = None) -> str:
    """Says in one line what a finding of `measurement` is, in terms of the bound that was set."""
    if finding.kind == "flushed" and finding.cause:
        # The kind's name suggests a cause, and the known one may be another, such as double rounding.
        return f"{FAULTS['flushed']}, which is counted as flushed whatever the cause"
    if finding.kind in FAULTS:
        return f"{fault_name(finding.kind)} fault: {FAULTS[finding.kind]}"
    if finding.kind == "ulp" and measurement and measurement.margin is not None:
        return f"{_excess(measurement.margin, 1)} times the allowance, {measurement.allowance}"
    assert finding.witness.ulp is not None
    error = _excess(finding.witness.ulp, finding.limit)
    return f"{error} {UNITS[finding.kind]}, against a bound of {finding.limit:g}"


def _excess(error: float, bound: float | None) -> str:
    """Writes an error that is known to be over its bound, though as a float it may equal that."""
    if bound is not None and error <= bound:
        return f"just over {bound:g}"
    return notation.ulps(error, bound).replace(">", "just over ")


def describe(finding: Finding, measurement: Measurement | None = None) -> str:
    """Describes a finding: its witness in decimal and hex, its cause and its command."""
    witness = finding.witness
    count = len(witness.inputs)
    names = "xyzw"[:count] if count <= 4 else [f"x{number}" for number in range(count)]
    values = [
        *zip(names, witness.inputs, strict=True),
        ("got", witness.got),
        ("want", witness.want),
    ]
    width = max(len(notation.decimal(value)) for _, value in values)
    lines = [headline(finding, measurement)]
    if witness.context not in (None, "jit"):
        lines.append(f"  in    the {witness.context} context, {witness.setting}")
    if witness.place:
        lines.append(f"  at    {witness.place}")
    elif witness.index:
        lines.append(f"  at    index {list(witness.index)}")
    for name, value in values:
        start = f"  {name:<5} {notation.decimal(value):<{width}}"
        hexadecimal = notation.hexadecimal(value)
        too_wide = len(start) + len(hexadecimal) + 4 > WIDTH
        lines += (
            [start.rstrip(), " " * 8 + hexadecimal] if too_wide else [f"{start}  {hexadecimal}"]
        )
    if finding.cause:
        lines += textwrap.wrap(
            finding.cause, WIDTH - 2, initial_indent="  known ", subsequent_indent=" " * 8
        )
    if finding.command:
        lines.append(f"  {finding.command}")
    if finding.module:
        lines.append("  --modules DIR writes it as a StableHLO module, with inputs and results")
    return "\n".join(lines)


def runnable(finding: Finding) -> tuple[str, str] | None:
    """Returns a caption and the code, for a shell or for Python, that shows a finding again."""
    if not finding.command or finding.command == PASSES_ALONE:
        return None
    if not finding.command.startswith(AGAIN_WITH):
        return "Shell: show it again", finding.command
    # NumPy knows the name "bfloat16" only once ml_dtypes is imported.
    code = (
        f"import ml_dtypes, numpy as np\nagain = dict({finding.command.removeprefix(AGAIN_WITH)})"
    )
    return (
        "Python: to try this input alone, give the test's call **again in place of its inputs",
        code,
    )


def details(result: AnyResult, *, strict: bool) -> str:
    """Says why a result does not pass. The text is empty if it passes."""
    if why := why_not_passed(result):
        if isinstance(result, UserResult):
            return "\n".join(filter(None, (why, result.explanation, result.command)))
        return why
    findings = result.findings if isinstance(result, Result) else ()
    return "\n".join(describe(finding) for finding in findings if strict or not finding.cause)


def cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count} cases"


def totals(report: Report) -> str:
    counts = Counter(result.verdict for result in report.results)
    parts = [cases(len(report.results))]
    parts += [f"{counts[verdict]} {verdict}" for verdict in get_args(Verdict) if counts[verdict]]
    scope = ["strict"] if report.strict else []
    if report.shard:
        scope.append(f"only shard {report.shard.index}/{report.shard.count}")
    remark = f" ({', '.join(scope)})" if scope else ""
    return f"{'OK' if report.ok else 'FAILED'}: {', '.join(parts)}{remark}"


def ops_by_status(report: Report) -> dict[stablehlo.Status, dict[str, str]]:
    """Groups the ops of StableHLO, each with what checks it, or with the reason that nothing does."""
    groups: dict[stablehlo.Status, dict[str, str]] = {s: {} for s in get_args(stablehlo.Status)}
    reasons = report.environment.unreached
    for op, status in report.coverage.items():
        groups[status][op] = reasons.get(op) or f"by {', '.join(stablehlo.CHECKED_BY[op])}"
    return {status: ops for status, ops in groups.items() if ops}


def coverage_totals(report: Report) -> str:
    counts = ", ".join(f"{len(ops)} {status}" for status, ops in ops_by_status(report).items())
    return f"{len(stablehlo.OPS)} ops: {counts}"


def module_name(result: AnyResult) -> str:
    """The stem of the file for a finding's module. A stored case's names may be any text."""
    return re.sub(r"[^A-Za-z0-9_]", "-", f"{result.op}-{result.dtype}-{result.context}")[:200]


def broken_properties(measurement: Measurement) -> list[str]:
    """A line for each property that does not hold."""
    outcomes = measurement.properties.items()
    return [f"{name}: {outcome.describe(name)}" for name, outcome in outcomes if outcome.count]


def problems(measurement: Measurement, findings: Sequence[Finding]) -> str:
    """Says why a measurement does not pass. The text is empty if it passes."""
    lines = [describe(finding, measurement) for finding in findings]
    lines += broken_properties(measurement)
    if measurement.undecided:
        lines.append(
            f"the right result is undecided at {measurement.undecided:,} inputs, which cannot pass"
        )
    if not measurement.count:
        why = "JAX promises a result" if measurement.unspecified else "the formula has a derivative"
        lines.append(f"nothing was judged, since {why} at none of the inputs")
    return "\n".join(lines)
