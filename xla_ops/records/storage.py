"""Reads files up to a size limit, and writes them atomically, one run at a time.

Every command and test runner writes its outputs through this module. A run moves the old report to
`NAME.set-aside` before it starts, and removes that file only once it has written a complete report.
So however the run ends, the old data is kept and cannot pass for the new.
"""

import argparse
import codecs
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from xla_ops.errors import UsageError
from xla_ops.records import serialization
from xla_ops.records.file_kinds import FileKind, descriptor, has_content, is_stream
from xla_ops.records.reports import Report
from xla_ops.records.results import why_not_passed

if sys.platform != "win32":
    import fcntl

MAX_REPORT_BYTES = 64 << 20
# The reason of the `error` case that marks the report of tests that were cut short.
UNFINISHED = "the run did not finish"
REPORT = FileKind(
    "a report that can be read",
    lambda data: bool(serialization.report_from_json(data.removeprefix(codecs.BOM_UTF8))),
)


@contextmanager
def errors_prefixed(*place: object) -> Iterator[None]:
    """Turns an error in the block into a `UsageError` that starts with a file, and a key or line."""
    try:
        yield
    except (ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, UnicodeError):
            cause = "it is not UTF-8 text; save it as that"
        raise UsageError(": ".join(map(str, (*place, cause)))) from None


def read(path: Path, limit: int) -> bytes:
    with errors_prefixed(path), path.open("rb") as file:
        data = file.read(limit + 1)
        if len(data) > limit:
            raise UsageError(f"it is larger than the limit of {limit >> 20} MiB")
    return data


def read_text(path: Path, limit: int) -> str:
    data = read(path, limit)
    with errors_prefixed(path):
        return data.decode("utf-8-sig")


def read_report(path: Path) -> Report:
    if not (has_content(path) or is_stream(path)) and has_content(aside(path)):
        raise UsageError(missing_run(path))
    text = read_text(path, MAX_REPORT_BYTES)
    with errors_prefixed(path):
        return serialization.report_from_json(text)


def require_writable(path: Path, kind: FileKind) -> None:
    """Raises if an output could not be written, so that a run fails before its work is done."""
    with errors_prefixed(f"cannot write {path}"):
        if path.is_dir():
            raise UsageError("it is a directory")
        if not is_stream(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    kind.require_replaceable(path)


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keeps other runs from writing `path`. The system ends the claim of a process that is killed."""
    if is_stream(path) or sys.platform == "win32":
        yield
        return
    with errors_prefixed(f"cannot write {path}"):
        target = path.resolve()
        lock = target.with_name(f".{target.name}.lock")
        file = _locked(lock)
    with file:
        try:
            yield
        finally:
            if not has_content(lock):
                lock.unlink(missing_ok=True)


def _locked(lock: Path) -> BinaryIO:
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(lock.open("ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError("another run is writing it; wait, or name another file") from None
            except OSError:
                pass  # Some network file systems have no locks, and must stay usable.
            # The last holder may have removed the file since it was opened.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    stack.pop_all()
                    return file


def write(path: Path, data: bytes, kind: FileKind) -> None:
    """Replaces a file atomically. Its kind is checked again, since it may be new since the start."""
    kind.require_replaceable(path)
    with errors_prefixed(f"cannot write {path}"):
        if is_stream(path):
            # Opening /dev/stdout anew would empty the file that the shell has sent it to.
            number = descriptor(path)
            sys.stdout.flush()
            with open(path if number is None else os.dup(number), "wb") as stream:
                stream.write(data)
            return
        target = path.resolve()
        temporary = target.with_name(f".xla_ops.{os.getpid()}.tmp")
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def aside(path: Path) -> Path:
    """Where the old report is kept until a run has written a complete one to `path`."""
    return Path(f"{os.path.realpath(path)}.set-aside")


def missing_run(path: Path) -> str:
    """Explains to a reader of `path` why there is a report set aside."""
    return (
        f"the last run that was to write {path} crashed, was refused, recorded nothing or is still "
        f"running; the report from before it is kept as {aside(path)}"
    )


def is_complete(report: Report) -> bool:
    """Says whether a run ended and measured something, so that its report supersedes an older one."""
    if not report.results:
        return report.shard is not None
    measured = any(result.verdict not in ("error", "skipped") for result in report.results)
    return measured and all(why_not_passed(result) != UNFINISHED for result in report.results)


def _is_blank(report: Report) -> bool:
    return not report.shard and all(
        why_not_passed(result) == UNFINISHED for result in report.results
    )


@contextmanager
def renewing(path: Path) -> Iterator[None]:
    """Claims a report for a run, and sets the old one aside."""
    require_writable(path, REPORT)
    with claim(path):
        set_aside = aside(path)
        if has_content(path):
            old = read_report(path)
            # What one failed run left must not displace the report from before it.
            is_leftover = _is_blank(old) or (has_content(set_aside) and not is_complete(old))
            if not is_leftover:
                REPORT.require_replaceable(set_aside)
            with errors_prefixed(f"cannot write {path}"):
                if is_leftover:
                    path.resolve().unlink()
                else:
                    path.resolve().replace(set_aside)
        yield


def set_aside_early(words: Sequence[str], *flags: str) -> None:
    """Sets aside the report that a command line names, for a run that may never get to claim it.

    What is wrong with the words or the file is left for the run itself to report.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument(*flags, dest="report", type=Path)
    with suppress(argparse.ArgumentError, UsageError):
        if path := parser.parse_known_args(words)[0].report:
            with renewing(path):
                pass


def write_report(path: Path, report: Report) -> str:
    """Ends what `renewing` began, and says for the user what became of the files."""
    set_aside = aside(path)
    if has_content(set_aside) and _is_blank(report):
        return f"recorded nothing, so the old report is kept as {set_aside}"
    write(path, serialization.to_json(report), REPORT)
    outcome = f"wrote {len(report.results)} case(s) to {path}"
    if has_content(set_aside) and not is_complete(report):
        return f"{outcome}; the run is incomplete, so the old report is kept as {set_aside}"
    # A file of another kind that happens to have this name stays.
    with suppress(UsageError, OSError):
        REPORT.require_replaceable(set_aside)
        set_aside.unlink()
    return outcome
