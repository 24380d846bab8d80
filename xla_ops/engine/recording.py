"""Keeps each measurement and comparison of a run as a case, while a report of them is wanted."""

import inspect
import math
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import structs

from xla_ops.records.comparisons import Comparison
from xla_ops.records.measurements import Finding, Measurement, Result, Witness

_OURS = ("xla_ops", "pytest_xla_ops", "contextlib")
# A test may change the working directory.
_START = os.getcwd()


@dataclass
class Recording:
    origin: Callable[[], tuple[str, str | None]]
    """The name of the test that is running, or `call_site()`, and the command that runs it again."""
    results: list[Result] = field(default_factory=list)
    device: Any = None
    """That of the first case, among those on XLA if there are any."""
    _is_on_xla: bool = False
    _repeats: Counter[str] = field(default_factory=Counter)

    def add(self, result: Result) -> None:
        test, command = self.origin()
        parts: tuple[str | None, ...] = result.op, result.dtype, result.result_dtype, result.context
        parts += (result.backend,) * (result.backend != "xla")
        name = f"{test}::{'/'.join(filter(None, parts))}"
        self._repeats[name] += 1
        name += f"#{self._repeats[name]}" * (self._repeats[name] > 1)
        self.results.append(structs.replace(result, id=name, test=test, command=command))

    def ran_on(self, device: Any, backend: str) -> None:
        if device and (not self.device or (backend == "xla" and not self._is_on_xla)):
            self.device, self._is_on_xla = device, backend == "xla"

    def take(self) -> list[Result]:
        """A test that is run again then gets the same names again."""
        taken, self.results, self._repeats = self.results, [], Counter()
        return taken


def call_site() -> str:
    """The user's function that made the call: a name for one that belongs to no single test."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
    assert frame is not None
    return f"{os.path.relpath(frame.f_code.co_filename, _START)}::{frame.f_code.co_qualname}"


def concluded(results: Iterable[Result], failures: Mapping[str, str]) -> tuple[Result, ...]:
    """In step with the tests that failed, and why. One that passed has expected what it raised."""
    kept = {r.id: r for r in results if r.verdict != "error" or r.dtype or r.test in failures}
    told = {r.test for r in kept.values() if r.verdict in ("fail", "error")}
    for test in failures.keys() - told:
        kept[test] = Result(
            id=test, test=test, op="", dtype="", verdict="error", reason=failures[test]
        )
    return tuple(kept[name] for name in sorted(kept))


_recordings: list[Recording] = []
_thread = threading.local()


@contextmanager
def into(recording: Recording) -> Iterator[Recording]:
    _recordings.append(recording)
    try:
        yield recording
    finally:
        _recordings.pop()


@dataclass
class Entry:
    """One case in the making."""

    wanted: bool
    result: Result | None = None
    device: Any = None

    def measured(self, measurement: Measurement, device: Any) -> None:
        fields = structs.asdict(measurement)
        self.result, self.device = Result(**fields, id="", verdict="measured"), device

    def held(self, findings: Sequence[Finding], failure: str) -> None:
        """`failure` is empty if it passes."""
        verdict = "fail" if failure else "pass"
        self.add(verdict=verdict, findings=tuple(findings), failure=failure or None)

    def compared(self, found: Comparison, dtypes: Sequence[Any], grad: bool, device: Any) -> None:
        def finite(score: float) -> float:
            return sys.float_info.max if math.isinf(score) else score

        witness, score = None, finite(found.score)
        if (worst := found.worst) and isinstance(worst.got, np.generic) and found.count:
            place = f"{worst.output} {list(worst.index)}, on {worst.family} inputs"
            witness = Witness(inputs=(), got=worst.got, want=worst.want, ulp=score, place=place)
        self.device = device
        self.result = Result(
            id="",
            op=found.name,
            dtype=",".join(dict.fromkeys(map(str, dtypes))),
            context="grad" if grad else "jit",
            backend=found.backend,
            verdict="pass" if found else "fail",
            failure=None if found else str(found),
            summary=str(found),
            count=found.count,
            undecided=found.undecided,
            unit="noise",
            max_ulp=score,
            bound=found.limit,
            worst=witness,
            scores={family: finite(each) for family, each in found.scores.items()},
            mean_score=found._mean,
            inputs_digest=found._digests[0],
            outputs_digest=found._digests[1],
        )

    def add(self, **fields: Any) -> None:
        self.result = self.result and structs.replace(self.result, **fields)


@contextmanager
def entry(fn: Any) -> Iterator[Entry]:
    """What is called inside another entry fills that one."""
    if outer := getattr(_thread, "entry", None):
        yield outer
        return
    _thread.entry = found = Entry(wanted=bool(_recordings))
    start = time.perf_counter()
    try:
        yield found
    except Exception as error:
        if found.result is None:
            name = fn if isinstance(fn, str) else getattr(fn, "__name__", type(fn).__name__)
            reason = f"{type(error).__name__}: {error}"
            found.result = Result(id="", op=name, dtype="", verdict="error", reason=reason)
        raise
    finally:
        _thread.entry = None
        found.add(seconds=round(time.perf_counter() - start, 3))
        if found.wanted and found.result:
            _recordings[-1].add(found.result)
            _recordings[-1].ran_on(found.device, found.result.backend)
