"""The files that a report can be written to."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from xla_ops import record_json, recording, shell, storage
from xla_ops.errors import UsageError
from xla_ops.records import Report
from xla_ops.reporting import html, junit
from xla_ops.workers import machine

_FORMS: dict[str, tuple[str, str, Callable[[Report], bytes]]] = {
    "report": ("FILE.json", "write the results as JSON", record_json.to_json),
    "junit": ("FILE.xml", "write the results as JUnit XML", junit.render),
    "html": ("FILE.html", "write the results as one self-contained page", html.render),
}


def add_arguments(parser: argparse.ArgumentParser, *, runs: bool = False) -> None:
    """A command that `runs` cases is a test to Bazel, which says where it wants their XML."""
    for name, (metavar, purpose, _) in _FORMS.items():
        parser.add_argument(f"--{name}", type=Path, metavar=metavar, help=purpose)
    if runs and (path := os.environ.get("XML_OUTPUT_FILE")):
        parser.set_defaults(junit=Path(path))


@contextmanager
def claimed(args: argparse.Namespace, *, keep: Iterable[Path | None] = ()) -> Iterator[list[Path]]:
    """The outputs asked for, which no other run may write meanwhile.

    Each must be writable, and none may replace another or one to `keep`.
    """
    paths = [path for name in _FORMS if (path := getattr(args, name, None))]
    taken = {path.resolve() for path in keep if path}
    with ExitStack() as claims:
        for path in paths:
            storage.require_writable(path)
            if path.resolve() in taken:
                raise UsageError(f"cannot write {path}: it is also an input, or another output")
            taken.add(path.resolve())
            claims.enter_context(storage.claim(path))
        yield paths


def write(args: argparse.Namespace, report: Report) -> None:
    for name, (_, _, render) in _FORMS.items():
        if path := getattr(args, name):
            storage.write(path, render(report))


def command(args: argparse.Namespace) -> str:
    """The one that is running, without the outputs, which a repeat would replace."""
    flags, words, kept = [f"--{name}" for name in _FORMS], iter(args.words), ["xla-ops"]
    for word in words:
        if word in flags:
            next(words, None)
        elif word.partition("=")[0] not in flags:
            kept.append(word)
    return shell.command(kept)


@contextmanager
def recorded(args: argparse.Namespace) -> Iterator[recording.Entry]:
    """The one case of a command, which is written to the outputs unless the call is wrong."""
    kept = recording.Recording(lambda: (f"xla-ops {args.command}", command(args)))
    with claimed(args, keep=[args.plot and Path(args.plot)]) as paths:
        with (
            recording.into(kept) if paths else nullcontext(),
            recording.entry(args.function) as entry,
        ):
            yield entry
        if paths:
            write(args, machine.report_of(kept))
