"""Output files, which are written whole or not at all."""

import os
import tempfile
from pathlib import Path

from xla_ops.errors import UsageError


def require_writable(path: Path) -> None:
    """Fails before a run, rather than after it."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        # A device or a pipe must not be replaced.
        path.write_bytes(data)
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
