"""Reads files up to a limit, and writes them whole or not at all, one run at a time."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from xla_ops import record_json, records
from xla_ops.errors import UsageError

if sys.platform != "win32":
    import fcntl

MAX_REPORT_BYTES = 64 << 20


@contextmanager
def naming(*place: object) -> Iterator[None]:
    """Puts a file, and a key or a line in it, in front of what goes wrong."""
    try:
        yield
    except (ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, UnicodeError):
            cause = "it is not UTF-8 text; save it as that"
        raise UsageError(": ".join(map(str, (*place, cause)))) from None


def read(path: Path, limit: int) -> bytes:
    with naming(path), path.open("rb") as file:
        data = file.read(limit + 1)
        if len(data) > limit:
            raise UsageError(f"it is larger than the limit of {limit >> 20} MiB")
    return data


def read_text(path: Path, limit: int) -> str:
    data = read(path, limit)
    with naming(path):
        return data.decode("utf-8-sig")


def read_report(path: Path) -> records.Report:
    text = read_text(path, MAX_REPORT_BYTES)
    with naming(path):
        return record_json.report_from_json(text)


def is_stream(path: Path) -> bool:
    """Whether it is a device or a pipe, which must not be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def require_writable(path: Path) -> None:
    """Fails before a run, rather than after it."""
    with naming(f"cannot write {path}"):
        if path.is_dir():
            raise UsageError("it is a directory")
        if not is_stream(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keeps other runs from writing `path`. The system ends the claim of a process that is killed."""
    if is_stream(path) or sys.platform == "win32":
        yield
        return
    with naming(f"cannot write {path}"):
        target = path.resolve()
        lock = target.with_name(f".{target.name}.lock")
        file = _locked(lock)
    with file:
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def cleared(path: Path) -> Iterator[None]:
    """Claims and removes a report. After a crash the old one would pass for the new."""
    require_writable(path)
    with claim(path):
        if not is_stream(path):
            path.resolve().unlink(missing_ok=True)
        yield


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


def write(path: Path, data: bytes) -> None:
    with naming(f"cannot write {path}"):
        if is_stream(path):
            path.write_bytes(data)
            return
        target = path.resolve()
        draft = target.with_name(f".xla_ops.{os.getpid()}.tmp")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
