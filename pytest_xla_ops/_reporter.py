"""Collects the cases of a pytest run, and writes them as one report at its end.

Under xdist the tests run in other processes. So each test's cases are attached as JSON to pytest's
own report of its teardown, which xdist brings to the process that writes the file.
"""

import os
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from msgspec import structs

from xla_ops.conformance.workers import machine
from xla_ops.engine import recording
from xla_ops.errors import UsageError
from xla_ops.records import serialization, shell, storage
from xla_ops.records.reports import Report


class Reporter:
    def __init__(self, config: pytest.Config, path: Path):
        self._path, self._config = path, config
        self._writes = not hasattr(config, "workerinput")
        self._test: str | None = None
        self._fixture_suffix = self._outcome = ""
        self._reports: list[Report] = []
        self._failures: dict[str, str] = {}
        stack = ExitStack()
        config.add_cleanup(stack.close)
        if self._writes:
            try:
                stack.enter_context(storage.renewing(path))
            except UsageError as error:
                raise pytest.UsageError(f"--xla-ops-report: {error}") from None
        self._recording = stack.enter_context(recording.into(recording.Recording(self._origin)))

    def _origin(self) -> tuple[str, str | None]:
        if self._test is None:
            return recording.call_site() + self._fixture_suffix, None
        return self._test, shell.command(["python", "-m", "pytest", self._test])

    def _name(self, nodeid: str) -> str:
        """Names a test from the working directory, since pytest's root depends on its arguments."""
        file, *rest = nodeid.split("::", 1)
        path = os.path.relpath(self._config.rootpath / file, self._config.invocation_params.dir)
        return "::".join([path, *rest])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._test = self._name(item.nodeid)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: Any
    ) -> Generator[None, object, object]:
        """Names a shared fixture's cases after the fixture, since any test may set it up."""
        before = self._test, self._fixture_suffix
        if fixturedef.scope != "function":
            self._test = None
            self._fixture_suffix = f"[{request.param_index}]" if fixturedef.params else ""
        try:
            return (yield)
        finally:
            self._test, self._fixture_suffix = before

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        outcome = yield
        if call.when == "teardown" and self._recording.results:
            outcome.xla_ops = serialization.to_json(
                machine.report_of(self._recording), indent=0
            ).decode()
        return outcome

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._writes and (text := getattr(report, "xla_ops", None)):
            self._reports.append(serialization.from_json(text, Report))
        self.pytest_collectreport(report)

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            why = crash.message if crash else report.longreprtext.strip().rpartition("\n")[2]
            self._failures[self._name(report.nodeid)] = why
        elif report.passed and getattr(report, "when", None) == "setup":
            # It is being run again.
            self._failures.pop(self._name(report.nodeid), None)

    def pytest_keyboard_interrupt(self) -> None:
        """Also called for `pytest.exit`, which can choose any exit status."""
        self._failures["pytest"] = storage.UNFINISHED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        """A worker of xdist that crashes takes the cases of its running test with it."""
        if error:
            self._failures["pytest"] = storage.UNFINISHED

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self._writes:
            return
        # An interrupted test has no teardown.
        if self._recording.results or not self._reports:
            self._reports.append(machine.report_of(self._recording))
        if exitstatus not in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED):
            self._failures["pytest"] = storage.UNFINISHED
        cases = (result for report in self._reports for result in report.results)
        results = recording.reconcile_with_failures(cases, self._failures)
        try:
            report = structs.replace(self._reports[-1], results=results)
            self._outcome = storage.write_report(self._path, report)
        except UsageError as error:
            self._outcome, session.exitstatus = str(error), pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outcome:
            terminalreporter.write_line(f"xla_ops: {self._outcome}")
