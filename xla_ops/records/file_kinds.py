"""Decides by its content whether an existing file may be replaced by an output.

A slip such as `--report kernels.py` must not destroy a user's file. So each output has a
`FileKind`, and `storage` and the plots replace only a file that is empty or of that same kind.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from xla_ops.errors import UsageError

# No output of ours comes near this size, so the rest of a larger file need not be read.
_MAX_BYTES = 256 << 20
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


@dataclass(frozen=True)
class FileKind:
    """What one output writes, and so the only thing that it may replace."""

    name: str
    recognises: Callable[[bytes], bool]
    """Whether a file's content is of this kind. It may raise a `UsageError` that says why not."""

    def require_replaceable(self, path: Path) -> None:
        """Raises unless the file is absent, empty, a stream or of this kind."""
        if not has_content(path):
            return
        try:
            with path.open("rb") as file:
                if self.recognises(file.read(_MAX_BYTES)):
                    return
            cause = ""
        except (UsageError, OSError) as error:
            cause = f" ({error})"
        raise UsageError(
            f"cannot write {path}: it exists and is not {self.name}{cause}; "
            "name another file, or remove this one"
        )


def descriptor(path: Path) -> int | None:
    """Returns the file descriptor that a name such as /dev/stdout stands for, if there is one."""
    name = os.path.abspath(path)
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    return int(match[1]) if match else _STANDARD_STREAMS.get(name)


def is_stream(path: Path) -> bool:
    """Says whether a path is a device, a pipe or a descriptor, which cannot be replaced."""
    if descriptor(path) is not None:
        return path.exists()
    return path.exists() and not path.is_file() and not path.is_dir()


def has_content(path: Path) -> bool:
    """Whether replacing the file would lose anything."""
    return path.is_file() and not is_stream(path) and path.stat().st_size > 0
