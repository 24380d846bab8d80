"""Gives inputs integer coordinates, so that a survey can join neighbouring failures into regions.

There is an axis for each real operand, and two for a complex one. A value's coordinate is its rank:
its place among all the values of its dtype, in ascending order. Each axis is cut into equal cells,
which bound the memory that a survey needs.
"""

from collections.abc import Sequence

import numpy as np

from xla_ops.engine.inputs.choices import Given, Inputs
from xla_ops.engine.inputs.spaces import Space
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

_SIGN = np.uint64(1 << 63)


class Ruler:
    """The axes of an experiment's inputs, each of which spans the domain of its operand."""

    def __init__(self, spaces: Sequence[Space], inputs: Inputs):
        self._dtypes = [space.dtype for space in spaces]
        if isinstance(inputs, Given):
            ends = [(int(row.min()), int(row.max())) for row in self.ranks(inputs.operands)]
        else:
            ends = [_ends(space) for space in spaces for _ in range(1 + (space.dtype.kind == "c"))]
        bits = 16 if len(ends) == 1 else 12
        self.axes, self.cells = len(ends), 1 << bits
        self._firsts = [np.uint64(first % 2**64) for first, _ in ends]
        self._lengths = [last - first + 1 for first, last in ends]
        self._shifts = [max((length - 1).bit_length() - bits, 0) for length in self._lengths]

    def ranks(self, operands: Sequence[Array]) -> Array:
        """Returns the ranks of some inputs, with a row per axis."""
        parts = [(a.real, a.imag) if a.dtype.kind == "c" else (a,) for a in operands]
        return np.stack([_rank(part) for pair in parts for part in pair])

    def operands(self, ranks: Array) -> tuple[np.generic, ...]:
        """Returns the operands of the input that has one given rank on each axis."""
        rows, values = iter(ranks[:, np.newaxis]), []
        for dtype in self._dtypes:
            if dtype.kind == "c":
                fmt = formats.format_of(dtype)
                value = formats.join(np.stack([fmt.unrank(next(rows)) for _ in range(2)]), dtype)
            else:
                value = _unrank(next(rows), dtype)
            values.append(value[0])
        return tuple(values)

    def cell(self, axis: int, ranks: Array) -> Array:
        cells = self._offsets(axis, ranks) >> np.uint64(self._shifts[axis])
        return np.minimum(cells, self.cells - 1).view(np.int64)

    def position(self, axis: int, ranks: Array, step: int = 0) -> Array:
        """Returns where `ranks + step` lie, in cells and fractions of a cell."""
        return (self._offsets(axis, ranks).astype(np.float64) + step) / 2.0 ** self._shifts[axis]

    def tried(self, operands: Sequence[Array]) -> Array:
        """Counts the inputs that lie in each cell, with a row per axis."""
        rows = enumerate(self.ranks(operands))
        return np.stack([np.bincount(self.cell(*row), minlength=self.cells) for row in rows])

    def reach(self, low: int, high: int, tried: Array, count: float) -> Array:
        """Widens [low, high] on the first axis until each side has gained `count` tried inputs."""
        first, last = self.cell(0, np.array([low, high]))
        before = np.append(0, np.cumsum(tried))
        start = int(np.searchsorted(before, before[first] - count, "right")) - 1
        stop = int(np.searchsorted(before, before[last + 1] + count))
        offsets = [
            min(max(cell, 0) << self._shifts[0], self._lengths[0] - 1) for cell in (start, stop)
        ]
        return (np.array(offsets, np.uint64) + self._firsts[0]).view(np.int64)

    def evenly(self, count: int) -> Array:
        """Returns what `tried` would for an exhaustive run of `count` inputs."""
        return np.outer(
            [count / n * 2.0**shift for n, shift in zip(self._lengths, self._shifts, strict=True)],
            np.ones(self.cells),
        )

    def _offsets(self, axis: int, ranks: Array) -> Array:
        return ranks.view(np.uint64) - self._firsts[axis]


def _ends(space: Space) -> tuple[int, int]:
    if space.dtype.kind == "c":
        return Space(formats.format_of(space.dtype).dtype, space.domain).ranks
    offset = 2**63 if space.dtype == np.uint64 else 0
    return int(space.ranks[0]) - offset, int(space.ranks[1]) - offset


def _rank(values: Array) -> Array:
    if values.dtype in formats.FORMATS:
        return formats.FORMATS[values.dtype].rank(values)
    return (values ^ _SIGN if values.dtype == np.uint64 else values).astype(np.int64)


def _unrank(ranks: Array, dtype: DType) -> Array:
    if dtype in formats.FORMATS:
        return formats.FORMATS[dtype].unrank(ranks)
    return ranks.astype(dtype) ^ _SIGN if dtype == np.uint64 else ranks.astype(dtype)
