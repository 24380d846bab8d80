"""The `--xla-ops-report` flag for absltest. The plugin for pytest is a package of its own.

Importing `xla_ops.testing` defines the flag. Parsing the flag opens a recording, and the report is
written when the process exits.
"""

import atexit
import os
import sys
import threading
import unittest
from contextlib import ExitStack
from pathlib import Path

from absl import flags
from msgspec import structs

from xla_ops.conformance.workers import machine
from xla_ops.engine import recording
from xla_ops.errors import UsageError
from xla_ops.numbers import notation
from xla_ops.records import shell, storage


class _Absltest:
    """Finds the running test and the outcomes on the call stack, since absltest has no hooks."""

    def __init__(self) -> None:
        self._folder, self._outcomes = os.getcwd(), unittest.TestResult()

    def origin(self) -> tuple[str, str | None]:
        frame, test = sys._current_frames().get(threading.main_thread().ident or 0), None
        while frame:
            names = frame.f_locals if frame.f_code.co_name == "run" else {}
            if isinstance(outcomes := names.get("result"), unittest.TestResult):
                self._outcomes = outcomes
                test = names["self"] if isinstance(names.get("self"), unittest.TestCase) else test
            frame = frame.f_back
        if test is None:
            return recording.call_site(), None
        module = getattr(sys.modules["__main__"].__spec__, "name", None)
        program = ["-m", module] if module else [sys.argv[0]]
        return self._name(test), shell.command(
            ["python", *program, f"{type(test).__name__}.{test._testMethodName}"]
        )

    def failures(self) -> dict[str, str]:
        failed = self._outcomes.failures + self._outcomes.errors
        return {self._name(test): text.strip().splitlines()[-1] for test, text in failed}

    def _name(self, test: object) -> str:
        """Names a test as pytest does, so that the reports of the two runners can be compared."""
        test = getattr(test, "test_case", test)  # A subtest counts as its parent.
        if not isinstance(test, unittest.TestCase):
            return str(test)
        file = getattr(sys.modules[type(test).__module__], "__file__", None) or "."
        return "::".join(
            [os.path.relpath(file, self._folder), type(test).__name__, test._testMethodName]
        )


class _ReportFlag(flags.Flag):  # type: ignore[misc]
    def parse(self, argument: str) -> None:
        if argument and argument != self.value:
            try:
                _record(Path(argument).absolute())
            except UsageError as error:
                raise flags.IllegalFlagValueError(f"--{self.name}: {error}") from None
        super().parse(argument)


def _record(path: Path) -> None:
    stack, runner = ExitStack(), _Absltest()
    stack.enter_context(storage.renewing(path))
    cases = stack.enter_context(recording.into(recording.Recording(runner.origin)))

    @atexit.register
    def write() -> None:
        try:
            with stack:
                report, failures = machine.report_of(cases), runner.failures()
                # Python sets this when an exception, such as that of Ctrl-C, ends the program.
                if hasattr(sys, "last_value"):
                    failures["absltest"] = storage.UNFINISHED
                report = structs.replace(
                    report, results=recording.reconcile_with_failures(report.results, failures)
                )
                outcome = storage.write_report(path, report)
                if not storage.is_complete(report):
                    print(f"xla_ops: {notation.printable(outcome)}", file=sys.stderr)
        except UsageError as error:
            print(f"xla_ops: {notation.printable(str(error))}", file=sys.stderr, flush=True)
            # Python would keep the exit status of the tests.
            os._exit(2)


if "xla-ops-report" not in flags.FLAGS:
    _HELP = "Write each measurement and comparison of the run to this report."
    flags.DEFINE_flag(
        _ReportFlag(
            flags.ArgumentParser(), flags.ArgumentSerializer(), "xla-ops-report", None, _HELP
        )
    )
    flags.DEFINE_alias("xla_ops_report", "xla-ops-report")
    # Flags are parsed only once the test file has been imported, which may fail.
    if "pytest_xla_ops" not in sys.modules:
        storage.set_aside_early(sys.argv[1:], "--xla-ops-report", "--xla_ops_report")
