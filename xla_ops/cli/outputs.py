"""The `--report`, `--junit`, `--html` and `--modules` options that the subcommands share.

A subcommand claims its outputs before it starts, so that a wrong path costs no run and two runs
never write one file. It writes them at its end.
"""

import argparse
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from xla_ops.conformance.workers import machine
from xla_ops.engine import recording
from xla_ops.errors import UsageError
from xla_ops.numbers.notation import printable
from xla_ops.records import shell, storage
from xla_ops.records.file_kinds import FileKind
from xla_ops.records.reports import Report
from xla_ops.reporting import html, junit, text


def _is_our_junit(data: bytes) -> bool:
    start = rb'<\?xml[^>]*>\s*<testsuites name="xla_ops"[^>]*>\s*<testsuite [^>]*>\s*<properties>'
    return bool(re.match(start, data)) and data.rstrip().endswith(b"</testsuites>")


def _is_our_page(data: bytes) -> bool:
    start = rb'<!doctype html>.{0,500}<link rel="icon" href="data:,">\s*<title>xla_ops: '
    return bool(re.match(start, data, re.DOTALL)) and data.rstrip().endswith(b"</html>")


JUNIT = FileKind("a complete JUnit file from xla_ops", _is_our_junit)
PAGE = FileKind("a complete page from xla_ops", _is_our_page)
_OUTPUTS = {
    "report": ("FILE.json", "write the results as JSON", storage.REPORT),
    "junit": ("FILE.xml", "write the results as JUnit XML", JUNIT),
    "html": ("FILE.html", "write the results as one self-contained page", PAGE),
}


def add_arguments(parser: argparse.ArgumentParser, *, runs: bool = False) -> None:
    """A command that `runs` cases is a test to Bazel, which says where it wants their XML."""
    for name, (metavar, purpose, _) in _OUTPUTS.items():
        parser.add_argument(f"--{name}", type=Path, metavar=metavar, help=purpose)
    if runs and (path := os.environ.get("XML_OUTPUT_FILE")):
        parser.set_defaults(junit=Path(path))


@contextmanager
def claimed(
    args: argparse.Namespace, *, inputs: Iterable[Path] = (), new_results: bool = True
) -> Iterator[list[Path]]:
    """Gives the paths of the outputs, and keeps other runs from writing them meanwhile.

    Each must be writable, and none may replace another, an input, or a file of another kind.
    If the command makes `new_results`, the old report is set aside until they are written.
    """
    taken = {path.resolve() for path in inputs}

    def take(path: Path) -> None:
        if path.resolve() in taken:
            raise UsageError(f"cannot write {path}: it is also an input, or another output")
        taken.add(path.resolve())

    paths = []
    with ExitStack() as claims:
        # The report comes first, so that it is set aside even if another output is refused.
        for name, (_, _, kind) in _OUTPUTS.items():
            if path := getattr(args, name, None):
                take(path)
                if name == "report":
                    take(storage.aside(path))
                if name == "report" and new_results:
                    claims.enter_context(storage.renewing(path))
                else:
                    storage.require_writable(path, kind)
                    claims.enter_context(storage.claim(path))
                paths.append(path)
        for name in ("plot", "suggest_config"):
            if path := getattr(args, name, None):
                take(Path(path))
        if folder := getattr(args, "modules", None):
            take(folder)
            with storage.errors_prefixed(f"cannot write in the folder {folder}"):
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
        yield paths


def write(args: argparse.Namespace, report: Report) -> None:
    if args.report:
        storage.write_report(args.report, report)
    if args.junit:
        storage.write(args.junit, junit.render(report), JUNIT)
    if args.html:
        storage.write(args.html, html.render(report), PAGE)
    if folder := getattr(args, "modules", None):
        written = [
            _write_new(folder, text.module_name(result), finding.module.encode())
            for result in report.measurements
            for finding in result.findings
            if finding.module
        ]
        lines = [f"wrote {path}" for path in written] or ["no failure has a module to write"]
        print(printable("\n".join(lines)), file=sys.stderr)


def _write_new(folder: Path, stem: str, module: bytes) -> Path:
    """Takes the first name that is free or holds this very module, since people edit modules."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    path = next(
        path
        for path in (folder / f"{name}.mlir" for name in names)
        if not os.path.lexists(path) or (path.is_file() and path.read_bytes() == module)
    )
    storage.write(path, module, FileKind("this module", module.__eq__))
    return path


def command(args: argparse.Namespace) -> str:
    """Returns the running command, without its outputs, since a repeat would replace those."""
    flags, words, kept = [f"--{name}" for name in _OUTPUTS], iter(args.words), ["xla-ops"]
    for word in words:
        if word in flags:
            next(words, None)
        elif word.partition("=")[0] not in flags:
            kept.append(word)
    return shell.command(kept)


@contextmanager
def recorded(args: argparse.Namespace) -> Iterator[recording.PendingCase]:
    """Records the one case of a command, and writes it to the outputs unless the call is wrong."""
    cases = recording.Recording(lambda: (f"xla-ops {args.command}", command(args)))
    with claimed(args) as paths:
        with (
            recording.into(cases) if paths else nullcontext(),
            recording.entry(args.function) as entry,
        ):
            yield entry
        if paths:
            write(args, machine.report_of(cases))
