"""Reads intermediate values that were recorded elsewhere, from a dict, an .npz or a safetensors file."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.explaining.fingerprints import unmasked
from xla_ops.explaining.traces import Value
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array

Source = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(eq=False)
class Recorded:
    name: str
    array: Array
    """In float64, with zero for its masks."""
    distances: dict[Value | None, float] = field(default_factory=dict)
    """To each related value of the function. None stands for its arguments."""

    @property
    def nearest(self) -> Value | None:
        return min(self.distances, key=self.distances.__getitem__, default=None)

    @property
    def distance(self) -> float:
        return min(self.distances.values(), default=np.inf)


def load(source: Source) -> tuple[list[Recorded], bool]:
    """The float arrays, and whether they are in the order of their making."""
    arrays, is_ordered = (source, True) if isinstance(source, Mapping) else _read(source)
    found = []
    for name, value in arrays.items():
        try:
            array = np.asarray(value)
        except Exception as error:
            raise UsageTypeError(f"the recorded value {name!r} is no array: {error}") from error
        if array.dtype.kind in "OUSc":
            raise UsageTypeError(f"the recorded value {name!r} is no array of real numbers")
        if array.dtype in formats.FORMATS and array.size:
            found.append(Recorded(str(name), unmasked(array)[0]))
    if not found:
        raise UsageError("recorded holds no array of floats")
    return found, is_ordered


def _read(source: object) -> tuple[Mapping[str, Any], bool]:
    if not isinstance(source, str | os.PathLike):
        raise UsageTypeError(
            f"recorded is a dict of arrays, or the path of an .npz or safetensors file; got {type(source).__name__}"
        )
    path = Path(source).expanduser()
    try:
        if zipfile.is_zipfile(path):
            with np.load(path) as file:
                return {name: file[name] for name in file.files}, True
        with safetensors.safe_open(path, "numpy") as file:
            # The format sorts its arrays by name.
            order = json.loads((file.metadata() or {}).get("order", "[]"))
            names = dict.fromkeys([*order, *file.keys()])
            return {name: file.get_tensor(name) for name in names}, len(order) == len(names)
    except (
        OSError,
        ValueError,
        TypeError,
        zipfile.BadZipFile,
        safetensors.SafetensorError,
    ) as error:
        raise UsageError(
            f"{notation.path(str(path))} cannot be read as an .npz or safetensors file: {error}"
        ) from error
