"""The records of a report's cases. A *case* is one function in one dtype and one context.

A check of the catalogue gives a `Result` for each case. A user's test or command gives a
`MeasurementResult` or a `ComparisonResult` for each of its calls, and those also say which test
made them. In JSON, the key `kind` tells the three apart.
"""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from xla_ops.numbers import notation
from xla_ops.records import comparisons
from xla_ops.records.drift import ScopeDrift
from xla_ops.records.measurements import Count, Distance, Finding, Measurement

Verdict = Literal["pass", "known", "fail", "error", "skipped", "measured"]


class Result(Measurement, frozen=True, kw_only=True, tag_field="kind", tag="check"):
    """A measurement with its verdict, as a check gives it for a case of the catalogue."""

    id: str
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    reason: str | None = None
    """Why the verdict is `error` or `skipped`, or `fail` if the compiler refused the case."""
    stale: tuple[str, ...] = ()
    """A note for each entry of the config that describes a failure which no longer occurs."""
    drafts: tuple[str, ...] = ()
    """With `--suggest-config`: the region, the size and the witness of each failure, as TOML. If
    only some forms of a structural op are refused, their attributes."""
    seconds: Distance | None = None

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason or Measurement.__str__(self)}"


class MeasurementResult(Result, frozen=True, kw_only=True, tag="measurement"):
    """A measurement in a user's test or command, or an error that ended the test."""

    test: str
    command: str | None = None
    """The shell command that runs the test again."""
    failure: str | None = None
    """The message with which the test failed."""
    explanation: str | None = None


class WorstElement(msgspec.Struct, frozen=True, kw_only=True):
    """The element of a comparison with the largest score, without the arguments that gave it."""

    output: str
    index: tuple[int, ...]
    family: str
    got: np.generic
    want: np.generic

    def __str__(self) -> str:
        got, want = map(notation.decimal, (self.got, self.want))
        return (
            f"at {self.output} {list(self.index)}, on {self.family} inputs: got {got}, want {want}"
        )


class ComparisonResult(
    msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="comparison"
):
    """A comparison in a user's test or command. See `Comparison` for the meaning of its figures."""

    id: str
    op: str
    dtype: str
    """The distinct dtypes of the arguments, joined by commas."""
    context: str
    backend: str
    verdict: Literal["pass", "fail"]
    comparison_verdict: comparisons.Verdict
    score: Distance
    limit: Distance
    scores: dict[str, Distance]
    mean_score: Distance | None
    """The mean over all elements, each capped at `limit`. Early reports of format 2 lack it."""
    worst: WorstElement | None
    count: Count
    undecided: Count
    inputs_digest: str | None
    outputs_digest: str | None
    summary: str
    """The comparison as it was printed."""
    test: str
    command: str | None = None
    explanation: str | None = None
    drift: tuple[ScopeDrift, ...] = ()
    """The error by scope, if the function was explained."""
    seconds: Distance | None = None

    @property
    def failure(self) -> str | None:
        return self.summary if self.verdict == "fail" else None

    def __str__(self) -> str:
        return self.summary


UserResult = MeasurementResult | ComparisonResult
AnyResult = Result | MeasurementResult | ComparisonResult


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    """A check's case is `known` if the config gives a cause for every one of its findings."""
    if not findings:
        return "pass"
    return "known" if all(finding.cause for finding in findings) else "fail"


def stored_score(score: float) -> float:
    return comparisons.INFINITE_SCORE if math.isinf(score) else score


def user_test(result: AnyResult) -> str | None:
    """Returns the name of the test or command that made a case, or None for a check's case."""
    return result.test if isinstance(result, UserResult) else None


def largest_error(result: AnyResult) -> float:
    """Returns a case's largest error, in the case's own unit."""
    return result.score if isinstance(result, ComparisonResult) else result.max_ulp


def why_not_passed(result: AnyResult) -> str | None:
    """Returns the stored reason or failure message. A check's case may have findings instead."""
    if isinstance(result, Result) and result.reason:
        return result.reason
    return result.failure if isinstance(result, UserResult) else None
