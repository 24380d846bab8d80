"""Gathers the largest error and the faults in each cell of a grid over the inputs."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np

from xla_ops import formats
from xla_ops.error_grid import Axis, ErrorGrid
from xla_ops.formats import Array
from xla_ops.inputs.spaces import Space
from xla_ops.records import FaultKind


class Profiler:
    """Its axes are the first two real quantities among the operands and their parts."""

    def __init__(self, spaces: Sequence[Space]):
        sources = [
            (index, part, space, name + suffix)
            for index, (space, name) in enumerate(zip(spaces, "xyz", strict=False))
            if formats.is_inexact(space.dtype)
            for part, suffix in enumerate((".real", ".imag") if space.dtype.kind == "c" else ("",))
        ][:2]
        self._sources = [(index, part) for index, part, _, _ in sources]
        self._axes = [
            Axis.over(
                name,
                formats.format_of(space.dtype),
                space.domain,
                cells=256 if len(sources) == 1 else 40,
            )
            for _, _, space, name in sources
        ]
        cells = int(np.prod([axis.cells for axis in self._axes]))
        self._errors, self._faults = np.full(cells, -1.0), np.zeros(cells, np.uint8)

    @np.errstate(all="ignore")
    def add(
        self, operands: Sequence[Array], errors: Array, faults: Mapping[FaultKind, Array]
    ) -> None:
        if not self._axes or not errors.size:
            return
        cell: Array | int = 0
        for axis, (index, part) in zip(self._axes, self._sources, strict=True):
            values = formats.split(operands[index])[part]
            # Consecutive inputs mostly share a cell.
            low, high = axis.cell(np.array([values.min(), values.max()]))
            cell = cell * axis.cells + (
                int(low)
                if low == high and not np.isnan(values[0] + values.min())
                else axis.cell(values)
            )
        if isinstance(cell, int):
            self._errors[cell] = max(self._errors[cell], errors.max())
        else:
            np.maximum.at(self._errors, cell, errors)
        for kind, mask in faults.items():
            self._faults[cell if isinstance(cell, int) else cell[mask]] |= 1 << get_args(
                FaultKind
            ).index(kind)

    def profile(self) -> ErrorGrid | None:
        return ErrorGrid.of(self._axes, self._errors, self._faults) if self._axes else None
