"""Sends each test's cases along with its outcome, which xdist brings to the process that writes."""

import os
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from msgspec import structs

from xla_ops import recording, records, shell, storage
from xla_ops.errors import UsageError
from xla_ops.records import Report, Result
from xla_ops.testing._reports import OUTSIDE
from xla_ops.workers import machine


class Reporter:
    def __init__(self, config: pytest.Config, path: Path):
        self._path, self._writes = path, not hasattr(config, "workerinput")
        self._origin: tuple[str, str | None] = OUTSIDE, None
        self._results: dict[str, Result] = {}
        self._last: Report | None = None
        self._outcome = ""
        stack = ExitStack()
        config.add_cleanup(stack.close)
        if self._writes:
            try:
                storage.require_writable(path)
                stack.enter_context(storage.claim(path))
            except UsageError as error:
                raise pytest.UsageError(f"--xla-ops-report: {error}") from None
        self._kept = stack.enter_context(recording.into(recording.Recording(lambda: self._origin)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        path = os.path.relpath(item.path, item.config.invocation_params.dir)
        again = "::".join([path, *item.nodeid.split("::", 1)[1:]])
        self._origin = item.nodeid, shell.command(["python", "-m", "pytest", again])
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        outcome = yield
        if call.when == "teardown" and self._kept.results:
            outcome.xla_ops = records.to_json(machine.report_of(self._kept), indent=0).decode()
        return outcome

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._writes and (text := getattr(report, "xla_ops", None)):
            self._last = records.from_json(text, Report)
            self._results |= {result.id: result for result in self._last.results}

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        reason = "the process that ran this test crashed"
        self._results[crashitem] = Result(
            id=crashitem, test=crashitem, op="", dtype="", verdict="error", reason=reason
        )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._writes or session.config.getoption("collectonly"):
            return
        # An interrupted test has no teardown.
        last = machine.report_of(self._kept) if self._kept.results or not self._last else self._last
        self._results |= {result.id: result for result in last.results}
        results = tuple(self._results[name] for name in sorted(self._results))
        try:
            storage.write(self._path, records.to_json(structs.replace(last, results=results)))
            self._outcome = f"wrote {len(results)} case(s) to {self._path}"
        except UsageError as error:
            self._outcome, session.exitstatus = str(error), pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outcome:
            terminalreporter.write_line(f"xla_ops: {self._outcome}")
