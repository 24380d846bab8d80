"""The largest error and the kinds of fault on a coarse grid of inputs, small enough to store.

A measurement keeps such a grid as its `profile`. Plots draw it, and `diff` uses it to see whether
faults have moved. An axis is linear over a narrow domain. Otherwise it is logarithmic in the
magnitude, for each sign, and squeezes the extremes so that ordinary values get most of the room.
"""

import math
from collections.abc import Sequence
from typing import Literal, Self, SupportsFloat

import msgspec
import numpy as np

from xla_ops.numbers.formats import Array, FloatFormat

# In the order of their bits in a grid.
FaultKind = Literal["flushed", "nan", "inf", "zero_sign", "wrong", "range"]
# On a logarithmic axis, sizes between these powers of two get half of the room.
_ORDINARY_EXPONENTS = (-6.0, 7.0)
_SHARES = (0, 0.25, 0.75, 1)
# From this size on, arithmetic on a linear axis could overflow.
_MAX_LINEAR = 1e300


class Axis(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    low: float
    high: float
    cells: int
    exponents: tuple[float, float] | None
    """The base-2 logarithms of the format's smallest and largest size. None on a linear axis."""

    def __post_init__(self) -> None:
        if self.low > self.high or (
            not self.exponents and max(-self.low, self.high) >= _MAX_LINEAR
        ):
            raise ValueError(f"an axis cannot run from {self.low} to {self.high}")

    @classmethod
    def over(
        cls,
        name: str,
        fmt: FloatFormat,
        domain: tuple[SupportsFloat, SupportsFloat] | None,
        *,
        cells: int,
    ) -> Self:
        low, high = (
            float(np.clip(float(end), fmt.min, fmt.max)) for end in domain or (-np.inf, np.inf)
        )
        nearest = 0 if low <= 0 <= high else min(abs(low), abs(high))
        farthest = max(abs(low), abs(high))
        linear = (
            domain is not None
            and farthest < _MAX_LINEAR
            and (farthest <= 100 * nearest or (not nearest and farthest <= 1000))
        )
        exponents = None if linear else (float(np.log2(fmt.smallest)) - 1, float(np.log2(fmt.max)))
        return cls(name=name, low=low, high=high, cells=cells, exponents=exponents)

    @np.errstate(all="ignore")
    def position(self, values: Array) -> Array:
        """Maps values to the range from 0 at `low` to 1 at `high`. NaN goes with the largest."""
        warped = self._warp(np.append(values, [self.low, self.high]))
        return np.clip(
            np.nan_to_num((warped[:-2] - warped[-2]) / (warped[-1] - warped[-2]), nan=1), 0, 1
        )

    def edge(self, cell: int) -> float:
        """Returns the value at which a cell begins. The outer cells reach to infinity."""
        if not 0 < cell < self.cells:
            return -np.inf if cell <= 0 else np.inf
        ends = np.array([self.low, self.high])
        if self.exponents is None:
            return float(np.interp(cell, [0, self.cells], ends))
        place = np.interp(cell, [0, self.cells], self._warp(ends))
        return float(np.sign(place) * 2.0 ** np.interp(abs(place), _SHARES, self._knots))

    @property
    def _knots(self) -> list[float]:
        assert self.exponents
        smallest, largest = self.exponents
        if smallest < _ORDINARY_EXPONENTS[0] and _ORDINARY_EXPONENTS[1] < largest:
            return [smallest, *_ORDINARY_EXPONENTS, largest]
        return [smallest + share * (largest - smallest) for share in _SHARES]

    @np.errstate(all="ignore")
    def _warp(self, values: Array) -> Array:
        if self.exponents is None:
            return values
        return np.copysign(np.interp(np.log2(np.abs(values)), self._knots, _SHARES), values)

    def cell(self, values: Array) -> Array:
        return np.minimum((self.position(values) * self.cells).astype(np.intp), self.cells - 1)


class ErrorGrid(msgspec.Struct, frozen=True, kw_only=True):
    """A grid over one or two real operands, or a complex one. Cells are in row-major order."""

    axes: tuple[Axis, ...]
    errors: bytes
    """The base-2 logarithm of each cell's largest error, as little-endian float16; NaN for none."""
    faults: bytes
    """A byte for each cell, with a bit for each kind of fault."""

    def __post_init__(self) -> None:
        cells = math.prod(axis.cells for axis in self.axes)
        if (
            len(self.axes) not in (1, 2)
            or min(axis.cells for axis in self.axes) < 1
            or (len(self.errors), len(self.faults)) != (2 * cells, cells)
        ):
            raise ValueError("the profile does not match its axes")

    def __repr__(self) -> str:
        return f"Profile({', '.join(axis.name for axis in self.axes)})"

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, axes: Sequence[Axis], errors: Array, faults: Array) -> Self:
        logarithms = np.where(errors < 0, np.nan, np.log2(errors))
        return cls(
            axes=tuple(axes), errors=logarithms.astype("<f2").tobytes(), faults=faults.tobytes()
        )

    def grids(self) -> tuple[Array, Array]:
        """The errors in ULPs and the fault bits, in the shape of the axes."""
        shape = [axis.cells for axis in self.axes]
        errors = 2.0 ** np.minimum(np.frombuffer(self.errors, "<f2").astype(np.float64), 1000)
        return errors.reshape(shape), np.frombuffer(self.faults, np.uint8).reshape(shape)
