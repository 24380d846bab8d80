"""Gathers the largest error and the kinds of fault in each cell of a grid over the inputs.

The `Ulps` metric fills the cells, which add up with its tallies. Their sum becomes the
measurement's `ErrorGrid`, from which the plot of error against input is drawn.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from xla_ops.engine.inputs.spaces import Space
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import Axis, FaultKind


@dataclass(frozen=True)
class Cells:
    """Each cell's largest error (-1 if it has none), and a bit for each kind of fault in it."""

    axes: Sequence[Axis]
    errors: Array
    faults: Array

    def __add__(self, other: "Cells") -> "Cells":
        return Cells(self.axes, np.maximum(self.errors, other.errors), self.faults | other.faults)


class Grid:
    """Its axes are the first two real quantities among the operands and their parts."""

    def __init__(self, spaces: Sequence[Space] = ()):
        self.spaces = spaces
        sources = [
            (index, part, space, name + suffix)
            for index, (space, name) in enumerate(zip(spaces, "xyz", strict=False))
            if formats.is_inexact(space.dtype)
            for part, suffix in enumerate((".real", ".imag") if space.dtype.kind == "c" else ("",))
        ][:2]
        cells = 256 if len(sources) == 1 else 40
        self._sources = [(index, part) for index, part, _, _ in sources]
        self._axes = [
            Axis.over(name, formats.format_of(space.dtype), space.domain, cells=cells)
            for _, _, space, name in sources
        ]

    @np.errstate(all="ignore")
    def cells(
        self, operands: Sequence[Array], errors: Array, faults: Mapping[FaultKind, Array]
    ) -> Cells | None:
        if not self._axes:
            return None
        cell: Array | int = 0
        for axis, (index, part) in zip(self._axes, self._sources, strict=True):
            values = formats.split(operands[index])[part]
            # Consecutive inputs mostly share a cell.
            low, high = axis.cell(np.array([values.min(), values.max()]))
            shared = low == high and not np.isnan(values[0] + values.min())
            cell = cell * axis.cells + (int(low) if shared else axis.cell(values))
        count = math.prod(axis.cells for axis in self._axes)
        cells = Cells(self._axes, np.full(count, -1.0), np.zeros(count, np.uint8))
        np.maximum.at(cells.errors, cell, errors.max() if isinstance(cell, int) else errors)
        for kind, mask in faults.items():
            bit = 1 << get_args(FaultKind).index(kind)
            cells.faults[cell if isinstance(cell, int) else cell[mask]] |= bit
        return cells
