"""The files that a report can be written to."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from xla_ops import records, storage
from xla_ops.errors import UsageError
from xla_ops.records import Report
from xla_ops.reporting import html, junit

_FORMS: dict[str, tuple[str, str, Callable[[Report], bytes]]] = {
    "report": ("FILE.json", "write the results as JSON", records.to_json),
    "junit": ("FILE.xml", "write the results as JUnit XML", junit.render),
    "html": ("FILE.html", "write the results as one self-contained page", html.render),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, (metavar, purpose, _) in _FORMS.items():
        parser.add_argument(f"--{name}", type=Path, metavar=metavar, help=purpose)


@contextmanager
def claimed(args: argparse.Namespace, *, keep: Iterable[Path | None] = ()) -> Iterator[list[Path]]:
    """The outputs asked for, which no other run may write meanwhile.

    Each must be writable, and none may replace another or one to `keep`.
    """
    paths = [path for name in _FORMS if (path := getattr(args, name))]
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
