"""Keeps arrays for later, in a temporary file once they would take much memory.

A replay keeps the error of every equation. Without this, its memory would grow with a model's layers.
"""

import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import IO

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers.formats import Array

_BYTES_IN_MEMORY = 1 << 26


class Shelf:
    def __init__(self) -> None:
        self._held, self._lock = 0, threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def put(self, array: Array) -> Callable[[], Array]:
        """Returns the function that fetches the array, on any thread."""
        self._held += array.nbytes
        if self._held <= _BYTES_IN_MEMORY:
            return lambda: array
        try:
            start = self._file.seek(0, 2)
            np.save(self._file, array)
        except OSError as error:
            raise UsageError(
                f"the errors of its equations do not fit in {tempfile.gettempdir()}: {error}"
            ) from error
        return lambda: self._fetch(start)

    def _fetch(self, start: int) -> Array:
        with self._lock:
            self._file.seek(start)
            return np.load(self._file)
