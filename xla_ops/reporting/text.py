"""Findings and results in plain words."""

import re
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from typing import get_args

from xla_ops.numbers import notation
from xla_ops.records.measurements import UNITS, Finding, Measurement, Report, Result, Verdict, label

WIDTH = 100

FAULTS = {
    "flushed": "a subnormal was flushed to zero",
    "nan": "a NaN is missing or unexpected",
    "inf": "an infinity is missing, unexpected or of the wrong sign",
    "zero_sign": "a zero has the wrong sign",
    "wrong": "the result is wrong",
    "range": "the result lies outside the function's range",
}


def name(result: Result) -> str:
    if not result.test:
        return f"{label(result)} {result.dtype}"
    gives, number = result.result_dtype, re.search(r"#\d+$", result.id)
    where = f"on {result.backend}" * (result.backend != "xla")
    parts = label(result), result.dtype, gives and f"to {gives}", where, number and number[0]
    return notation.one_line(f"{result.test}: {' '.join(filter(None, parts))}".removesuffix(": "))


def error(result: Result) -> str:
    """For a table's cell. What is not in ULPs is a multiple of something, and marked so."""
    if result.margin is not None:
        return f"{notation.ulps(result.margin)}x"
    if result.max_ulp == sys.float_info.max:
        return "inf"
    return notation.ulps(result.max_ulp) + "x" * (result.unit != "ulp") if result.worst else ""


def bound(result: Result) -> str:
    if result.margin is not None:
        return "1x"
    if result.bound is None and result.test:
        return ""
    return f"{result.bound:g}" + "x" * (result.unit != "ulp") if result.bound else "exact"


def setting(report: Report) -> str:
    """What ran where, and when."""
    env = report.environment
    kind = f" ({env.device_kind})" * (env.device_kind != env.platform)
    where = (
        f"{env.platform}{kind}" if env.backend == "xla" else f"{env.backend} {env.backend_version}"
    )
    parts = [f"jax {env.jax} on {where.strip()}"]
    parts += [f"config {env.config}", f"depth {env.depth}"] * bool(env.config)
    parts += [f"{report.date.astimezone(UTC):%Y-%m-%d %H:%M} UTC"] if report.date else []
    lines = [", ".join(parts), env.xla_flags and f"XLA_FLAGS={env.xla_flags}", env.config_note]
    if env.max_inputs:
        lines.append(
            f"It is slow, so it takes at most {env.max_inputs:,} inputs, and small arrays."
        )
    return "\n".join(notation.one_line(line) for line in lines if line)


def headline(finding: Finding) -> str:
    if finding.kind in FAULTS:
        return f"{finding.kind} fault: {FAULTS[finding.kind]}"
    assert finding.witness.ulp is not None
    error = notation.ulps(finding.witness.ulp)
    if finding.limit is not None and float(error) <= finding.limit:
        error = f"just over {finding.limit:g}"
    return f"{error} {UNITS[finding.kind]}, against a bound of {finding.limit:g}"


def describe(finding: Finding, title: str | None = None) -> str:
    """A finding with its witness in decimal and hex, its cause and its command."""
    witness = finding.witness
    count = len(witness.inputs)
    names = "xyzw"[:count] if count <= 4 else [f"x{number}" for number in range(count)]
    values = [
        *zip(names, witness.inputs, strict=True),
        ("got", witness.got),
        ("want", witness.want),
    ]
    width = max(len(notation.decimal(value)) for _, value in values)
    lines = [title or headline(finding)]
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
    return "\n".join(lines)


def details(result: Result, *, strict: bool) -> str:
    """Why a result does not pass. Empty if it does."""
    if why := result.reason or result.failure:
        return "\n".join(filter(None, (why, result.explanation, result.command)))
    return "\n".join(
        describe(finding) for finding in result.findings if strict or not finding.cause
    )


def totals(report: Report) -> str:
    counts = Counter(result.verdict for result in report.results)
    parts = [f"{len(report.results)} case{'s' * (len(report.results) != 1)}"]
    parts += [f"{counts[verdict]} {verdict}" for verdict in get_args(Verdict) if counts[verdict]]
    scope = ["strict"] * report.strict
    scope += [f"only shard {report.shard.index}/{report.shard.count}"] if report.shard else []
    remark = f" ({', '.join(scope)})" * bool(scope)
    return f"{'OK' if report.ok else 'FAILED'}: {', '.join(parts)}{remark}"


def broken(measurement: Measurement) -> list[str]:
    """A line for each property that does not hold."""
    found = measurement.properties.items()
    return [f"{name}: {each.describe(name)}" for name, each in found if each.count]


def problems(measurement: Measurement, findings: Sequence[Finding]) -> str:
    """Why a measurement does not pass. Empty if it does."""
    over = None
    if measurement.margin is not None:
        share = notation.ulps(measurement.margin)
        over = f"{share if float(share) > 1 else 'just over 1'} times the allowance, {measurement.allowance}"
    lines = [describe(finding, over if finding.kind == "ulp" else None) for finding in findings]
    lines += broken(measurement)
    if measurement.undecided:
        lines.append(
            f"the right result is undecided at {measurement.undecided:,} inputs, which cannot pass"
        )
    if not measurement.count:
        why = "JAX promises a result" if measurement.unspecified else "the formula has a derivative"
        lines.append(f"nothing was judged, since {why} at none of the inputs")
    return "\n".join(lines)
