"""Sets of inputs, described by intervals of the operands and of the right result.

A config uses them to say where a known deviation applies. Each condition names a quantity, such as
`x`, `|y|` or `want.real`, and an interval for it. Metrics ask which results a region contains, and
the sweep asks which blocks of consecutive inputs its edges may cut.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

Ends = tuple[float, float] | Literal["nan", "subnormal"]

OPERANDS = ("x", "y", "z", "w")
# The quantities of an array op, which describe its shapes and not its operands' values.
LAYOUT_QUANTITIES = ("length", "axis", "size")
_QUANTITY = re.compile(
    r"(?P<abs>\|)?(?P<name>x|y|z|want|w|length|axis|size)(?:\.(?P<part>real|imag|larger|smaller))?(?(abs)\|)"
)


@dataclass(frozen=True)
class _Condition:
    name: str
    part: str
    absolute: bool
    interval: tuple[float, float] | Literal["nan"]

    def select(self, values: Mapping[str, Array]) -> Array:
        parts = values[self.name]
        if self.part in ("larger", "smaller"):
            return np.asarray((np.fmax if self.part == "larger" else np.fmin).reduce(np.abs(parts)))
        chosen = parts[-1 if self.part == "imag" else 0]
        return np.asarray(np.abs(chosen) if self.absolute else chosen)

    def holds(self, values: Mapping[str, Array]) -> Array:
        value = self.select(values)
        if self.interval == "nan":
            return np.asarray(np.isnan(value))
        return (self.interval[0] <= value) & (value <= self.interval[1])

    def may_cross(self, first: Mapping[str, Array], last: Mapping[str, Array]) -> Array:
        ends = self.select(first), self.select(last)
        crosses = np.asarray(np.isnan(ends[0]) != np.isnan(ends[1]))
        if self.interval == "nan":
            return crosses
        low, high = np.minimum(*ends), np.maximum(*ends)
        if self.absolute or self.part in ("larger", "smaller"):
            low = np.where(np.sign(first[self.name][0]) * np.sign(last[self.name][0]) < 0, 0, low)
        start, stop = self.interval
        return crosses | ((low < start) & (start <= high)) | ((low <= stop) & (stop < high))


@dataclass(frozen=True)
class InputRegion:
    """A union of boxes, each a set of conditions that must all hold."""

    boxes: tuple[tuple[_Condition, ...], ...]

    @classmethod
    def parse(cls, boxes: Sequence[Mapping[str, Ends]], dtype: DType) -> Self:
        """Makes a region from a table for each box, such as `{"|x|": (88, 89), "want": (0, 0)}`."""
        return cls(tuple(tuple(_condition(*item, dtype) for item in box.items()) for box in boxes))

    def conditions(self) -> Iterator[_Condition]:
        return (condition for box in self.boxes for condition in box)

    def contains(self, values: Mapping[str, Array]) -> Array:
        """Marks the inputs that lie in the region, given their `quantities`."""
        inside = np.zeros(values["want"].shape[1], bool)
        for box in self.boxes:
            in_box = np.ones_like(inside)
            for condition in box:
                in_box &= condition.holds(values)
            inside |= in_box
        return inside

    def may_cut(self, first: Mapping[str, Array], last: Mapping[str, Array]) -> Array:
        """Marks the blocks that an edge may cross, if each quantity stays from `first` to `last`."""
        cut = np.zeros(first["x"].shape[1], bool)
        for box in self.boxes:
            crossed, possible = np.zeros_like(cut), np.ones_like(cut)
            for condition in box:
                crosses = condition.may_cross(first, last)
                crossed |= crosses
                possible &= crosses | condition.holds(first)
            cut |= crossed & possible
        return cut


EVERYWHERE = InputRegion(((),))


def quantities(operands: Sequence[Array], want: Array) -> dict[str, Array]:
    """Returns by name the values that conditions refer to, with a row per real or imaginary part."""
    values = dict(zip(OPERANDS, map(formats.split, operands), strict=False))
    return values | {"want": np.atleast_2d(want)}


def part_names(name: str, dtype: DType) -> list[str]:
    return [f"{name}.real", f"{name}.imag"] if dtype.kind == "c" else [name]


def _condition(quantity: str, interval: Ends, dtype: DType) -> _Condition:
    match = _QUANTITY.fullmatch(quantity)
    if not match:
        raise UsageError(
            f"{quantity!r} is not a quantity; write x, y, want, |x|, x.real or the like"
        )
    absolute = bool(match["abs"])
    if interval == "subnormal":
        if not formats.is_inexact(dtype):
            raise UsageError(f"{dtype} has no subnormals")
        fmt = formats.format_of(dtype)
        absolute, interval = True, (fmt.smallest, fmt.tiny - fmt.smallest)
    if interval != "nan" and not interval[0] <= interval[1]:
        raise UsageError(f"the interval of {quantity} must be [low, high], got {list(interval)}")
    return _Condition(match["name"], match["part"] or "real", absolute, interval)
