"""Turns reports of formats 1 and 2 into the current format, for `serialization`.

Both formats stored every kind of case in one record. A comparison had its score in `max_ulp`, its
limit in `bound`, and its own verdict only in the text of its `summary`. Format 1 had only the cases
of checks, and its commands lacked the flags of the run.
"""

import re
import shlex

from msgspec import structs

from xla_ops.errors import UsageError
from xla_ops.numbers import notation
from xla_ops.records import shell
from xla_ops.records.measurements import Distance, Finding
from xla_ops.records.reports import FORMAT_VERSION, Environment, Report
from xla_ops.records.results import (
    AnyResult,
    ComparisonResult,
    MeasurementResult,
    Result,
    WorstElement,
)

_VERDICT = re.compile(r": (pass|wrong|unstable|undecided)\b")
_PLACE = re.compile(r"(.*?) \[([\d, ]*)\], on (.*) inputs", re.DOTALL)


class OldResult(Result, frozen=True, kw_only=True):
    test: str | None = None
    command: str | None = None
    failure: str | None = None
    explanation: str | None = None
    summary: str | None = None
    scores: dict[str, Distance] = {}
    mean_score: Distance | None = None


class OldReport(Report, frozen=True, kw_only=True):
    results: tuple[OldResult, ...]


def migrate(old: OldReport) -> Report:
    results = []
    for result in old.results:
        if old.format_version == 1:
            findings = (_with_flags(finding, old.environment) for finding in result.findings)
            result = structs.replace(result, findings=tuple(findings))
        results.append(_in_own_record(result))
    fields = structs.asdict(old)
    fields.update(format_version=FORMAT_VERSION, results=tuple(results))
    return Report(**fields)


def _with_flags(finding: Finding, environment: Environment) -> Finding:
    """Adds the run's XLA flags to a finding's command, and the config if it runs a check."""
    if not (command := finding.command):
        return finding
    if command.startswith("xla-ops check") and environment.config != environment.platform:
        command += f" --config {shlex.quote(environment.config)}"
    prefix = shell.settings({"XLA_FLAGS": environment.xla_flags})
    return structs.replace(finding, command=prefix + command)


def _in_own_record(old: OldResult) -> AnyResult:
    if old.summary is not None:
        return _comparison(old, old.summary)
    record = Result if old.test is None else MeasurementResult
    return record(**{name: getattr(old, name) for name in record.__struct_fields__})


def _comparison(old: OldResult, summary: str) -> ComparisonResult:
    # The summary starts with the function's name, which may itself look like a verdict.
    verdict = _VERDICT.search(summary.removeprefix(notation.one_line(old.op)))
    if not verdict or old.test is None or old.bound is None or old.findings:
        raise UsageError(f"the case {old.id} is not a complete comparison")
    if old.verdict != ("fail" if old.failure else "pass"):
        raise UsageError(
            f"the case {old.id} has the verdict {old.verdict}, but its `failure` says otherwise"
        )
    fields = structs.asdict(old)
    fields.update(score=old.max_ulp, limit=old.bound, comparison_verdict=verdict[1])
    fields.update(worst=_worst_element(old), drift=())
    return ComparisonResult(**{name: fields[name] for name in ComparisonResult.__struct_fields__})


def _worst_element(old: OldResult) -> WorstElement | None:
    if old.worst is None:
        return None
    if not (place := _PLACE.fullmatch(old.worst.place or "")):
        raise UsageError(f"the case {old.id} does not say where its worst element is")
    output, index, family = place.groups()
    return WorstElement(
        output=output,
        index=tuple(map(int, re.findall(r"\d+", index))),
        family=family,
        got=old.worst.got,
        want=old.worst.want,
    )
