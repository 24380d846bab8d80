"""`--xla-ops-report` for absltest. The plugin for pytest is a package of its own."""

import atexit
import inspect
import os
import sys
import unittest
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from absl import flags

from xla_ops import notation, recording, records, shell, storage
from xla_ops.errors import UsageError
from xla_ops.workers import machine

OUTSIDE = "outside any test"


def _running_test() -> tuple[str, str | None]:
    """Named as pytest names it. Absltest has no hook, so this looks up the stack."""
    frame, test = inspect.currentframe(), None
    while frame:
        found = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        frame, test = frame.f_back, found if isinstance(found, unittest.TestCase) else test
    if test is None:
        return OUTSIDE, None
    names = type(test).__name__, test._testMethodName
    path = os.path.relpath(getattr(sys.modules[type(test).__module__], "__file__", None) or ".")
    module = getattr(sys.modules["__main__"].__spec__, "name", None)
    program = ["-m", module] if module else [sys.argv[0]]
    return "::".join([path, *names]), shell.command(["python", *program, ".".join(names)])


class _ReportFlag(flags.Flag):  # type: ignore[misc]
    def parse(self, argument: Any) -> None:
        if argument and argument != self.value:
            try:
                _record(Path(argument).absolute())
            except UsageError as error:
                raise flags.IllegalFlagValueError(f"--{self.name}: {error}") from None
        super().parse(argument)


def _record(path: Path) -> None:
    storage.require_writable(path)
    stack = ExitStack()
    stack.enter_context(storage.claim(path))
    kept = stack.enter_context(recording.into(recording.Recording(_running_test)))

    @atexit.register
    def write() -> None:
        try:
            with stack:
                storage.write(path, records.to_json(machine.report_of(kept)))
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
