"""Keeps each measurement and comparison of a run as a case, while a report of them is wanted.

The command line and the test runners open a `Recording` with `into`. `measure`, `compare` and the
assertions wrap their work in `entry`, and fill the `PendingCase` that it gives them. When the
outermost `entry` ends, its case is named after the running test and added to the recording.
"""

import inspect
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from msgspec import structs

from xla_ops.numbers.formats import DType
from xla_ops.records.comparisons import Comparison
from xla_ops.records.explanations import Explanation
from xla_ops.records.measurements import Finding, Measurement
from xla_ops.records.results import (
    AnyResult,
    ComparisonResult,
    MeasurementResult,
    UserResult,
    WorstElement,
    stored_score,
    user_test,
)

_INTERNAL_PACKAGES = ("xla_ops", "pytest_xla_ops", "contextlib")
# A test may change the working directory.
_START_DIRECTORY = os.getcwd()


@dataclass
class Recording:
    origin: Callable[[], tuple[str, str | None]]
    """Returns the running test's name, or `call_site()`, and the command that runs it again."""
    results: list[UserResult] = field(default_factory=list)
    device: Any = None
    """The device of the first case on XLA, or of the first case if none ran on XLA."""
    _is_on_xla: bool = False
    _repeats: Counter[str] = field(default_factory=Counter)

    def add(self, result: UserResult) -> None:
        test, command = self.origin()
        result_dtype = result.result_dtype if isinstance(result, MeasurementResult) else None
        parts = [result.op, result.dtype, result_dtype, result.context]
        if result.backend != "xla":
            parts.append(result.backend)
        name = f"{test}::{'/'.join(filter(None, parts))}"
        self._repeats[name] += 1
        if self._repeats[name] > 1:
            name += f"#{self._repeats[name]}"
        self.results.append(structs.replace(result, id=name, test=test, command=command))

    def ran_on(self, device: Any, backend: str) -> None:
        if device and (not self.device or (backend == "xla" and not self._is_on_xla)):
            self.device, self._is_on_xla = device, backend == "xla"

    def take(self) -> list[UserResult]:
        """Returns the cases so far and forgets them, so a test that is rerun gets the same names."""
        taken, self.results, self._repeats = self.results, [], Counter()
        return taken


def call_site() -> str:
    """Names the user's function that made the call, for a case that belongs to no single test."""
    frame = inspect.currentframe()
    while (
        frame
        and frame.f_back
        and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL_PACKAGES
    ):
        frame = frame.f_back
    assert frame is not None
    return (
        f"{os.path.relpath(frame.f_code.co_filename, _START_DIRECTORY)}::{frame.f_code.co_qualname}"
    )


def reconcile_with_failures(
    results: Iterable[AnyResult], failures: Mapping[str, str]
) -> tuple[AnyResult, ...]:
    """Brings the cases into line with the test runner's `failures`, which map tests to messages.

    A call that raised is dropped if its test passed, since the test expected the exception. A test
    that failed without a failing case gets an `error` case.
    """
    cases = {
        r.id: r for r in results if r.verdict != "error" or r.dtype or user_test(r) in failures
    }
    accounted_for = {user_test(r) for r in cases.values() if r.verdict in ("fail", "error")}
    for test in failures.keys() - accounted_for:
        cases[test] = _error("", failures[test], test)
    return tuple(cases[name] for name in sorted(cases))


def _error(op: str, reason: str, test: str = "") -> MeasurementResult:
    return MeasurementResult(id=test, test=test, op=op, dtype="", verdict="error", reason=reason)


_recordings: list[Recording] = []
_thread = threading.local()


def is_open() -> bool:
    return bool(_recordings)


@contextmanager
def into(recording: Recording) -> Iterator[Recording]:
    _recordings.append(recording)
    try:
        yield recording
    finally:
        _recordings.pop()


@dataclass
class PendingCase:
    """The case of a call that is still running. `Recording.add` gives it its id and its test."""

    wanted: bool
    """Whether a recording is open. If none is, the caller can skip the digests."""
    result: UserResult | None = None
    device: Any = None

    def measured(self, measurement: Measurement, device: Any) -> None:
        """A check's `Result` is a measurement too, and keeps its verdict."""
        fields: dict[str, Any] = {"id": "", "verdict": "measured"}
        fields |= structs.asdict(measurement)
        self.result, self.device = MeasurementResult(**fields, test=""), device

    def judged(self, findings: Sequence[Finding], failure: str) -> None:
        """Gives the measurement its verdict. It passes if `failure` is empty."""
        verdict = "fail" if failure else "pass"
        self.add(verdict=verdict, findings=tuple(findings), failure=failure or None)

    def compared(
        self, comparison: Comparison, dtypes: Sequence[DType], grad: bool, device: Any
    ) -> None:
        self.device = device
        self.result = ComparisonResult(
            id="",
            test="",
            op=comparison.name,
            dtype=",".join(dict.fromkeys(map(str, dtypes))),
            context="grad" if grad else "jit",
            backend=comparison.backend,
            verdict="pass" if comparison else "fail",
            comparison_verdict=comparison.verdict,
            score=stored_score(comparison.score),
            limit=comparison.limit,
            scores={family: stored_score(score) for family, score in comparison.scores.items()},
            mean_score=comparison._mean,
            worst=_worst_element(comparison),
            count=comparison.count,
            undecided=comparison.undecided,
            inputs_digest=comparison._digests[0],
            outputs_digest=comparison._digests[1],
            summary=str(comparison),
        )

    def explained(
        self, explanation: Explanation, comparison: Comparison, dtypes: Sequence[DType], device: Any
    ) -> None:
        self.compared(comparison, dtypes, False, device)
        text = str(replace(explanation, drift=()))
        self.add(context="explain", mean_score=None, explanation=text, drift=explanation.drift)

    def add(self, **fields: object) -> None:
        if self.result:
            self.result = structs.replace(self.result, **fields)


def _worst_element(comparison: Comparison) -> WorstElement | None:
    worst = comparison.worst
    # If the shapes or the dtypes differ, `worst` holds those and no element was judged.
    if not (worst and comparison.count and isinstance(worst.got, np.generic)):
        return None
    return WorstElement(
        output=worst.output, index=worst.index, family=worst.family, got=worst.got, want=worst.want
    )


@contextmanager
def entry(fn: object) -> Iterator[PendingCase]:
    """Records the case of one call of `fn`. A nested `entry` fills the outer one's case."""
    if outer := getattr(_thread, "entry", None):
        yield outer
        return
    _thread.entry = case = PendingCase(wanted=bool(_recordings))
    start = time.perf_counter()
    try:
        yield case
    except Exception as error:
        if case.result is None:
            name = fn if isinstance(fn, str) else getattr(fn, "__name__", type(fn).__name__)
            case.result = _error(name, f"{type(error).__name__}: {error}")
        raise
    finally:
        _thread.entry = None
        case.add(seconds=round(time.perf_counter() - start, 3))
        if case.wanted and case.result:
            _recordings[-1].add(case.result)
            _recordings[-1].ran_on(case.device, case.result.backend)
