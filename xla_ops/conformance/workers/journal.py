"""Keeps each finished case of a check on disk, so that `--resume` can continue an interrupted run.

The run appends a line for each case as it ends, and the command deletes the journal once the report
is written. A journal is resumed only in the environment that wrote it.
"""

from collections.abc import Iterable
from pathlib import Path

from xla_ops.conformance.cases import Case
from xla_ops.errors import UsageError
from xla_ops.records import serialization, storage
from xla_ops.records.file_kinds import FileKind, has_content
from xla_ops.records.reports import Environment, Report, differences
from xla_ops.records.results import Result

JOURNAL = FileKind(
    "the journal of a check",
    lambda data: not serialization.report_from_json(data.partition(b"\n")[0]).results,
)


class Journal:
    """A file of JSON lines beside an output: a report without results, and then a result a line."""

    def __init__(self, output: Path):
        self.path = output.with_name(f"{output.name}.partial")
        storage.require_writable(self.path, JOURNAL)

    def recover(
        self, environment: Environment, cases: Iterable[Case], report: Report | None
    ) -> dict[str, Result]:
        """Returns the cases that an earlier run finished, from the journal or else from `report`.

        An `error` does not count as finished, since a crash or a timeout may not happen again.
        """
        if has_content(self.path):
            source = str(self.path)
            # What follows the last line end was torn by the interruption.
            lines = storage.read(self.path, storage.MAX_REPORT_BYTES).split(b"\n")[:-1]
            with storage.errors_prefixed(source):
                earlier = serialization.report_from_json(lines[0] if lines else b"")
                # A check's case has the same keys in every format, but for its optional `kind`.
                results = tuple(serialization.from_json(line, Result) for line in lines[1:])
                serialization.require_consistent(results)
        elif report:
            source, earlier, results = "the earlier report", report, report.measurements
        else:
            return {}
        if differing := differences(earlier.environment, environment):
            raise UsageError(
                f"cannot resume from {source}, since the environment differs: {differing}"
            )
        wanted = {(case.id, case.op, case.dtype.name, case.variant) for case in cases}
        return {
            r.id: r
            for r in results
            if r.verdict != "error" and (r.id, r.op, r.dtype, r.context) in wanted
        }

    def start(self, environment: Environment, finished: Iterable[Result]) -> None:
        lines = [Report(environment=environment, results=()), *finished]
        data = b"".join(serialization.to_json(record, indent=0) for record in lines)
        storage.write(self.path, data, JOURNAL)

    def add(self, result: Result) -> None:
        with storage.errors_prefixed(f"cannot write {self.path}"), self.path.open("ab") as file:
            file.write(serialization.to_json(result, indent=0))

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
