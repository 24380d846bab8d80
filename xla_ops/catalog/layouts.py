"""The shapes and axes at which reductions are checked. A backend picks its kernel by them."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xla_ops.errors import UsageError

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    shapes: tuple[Shape, ...]
    """The shapes of the operands that have the op's dtype."""
    options: Mapping[str, Any]
    """The op's keyword arguments."""
    axis: int
    """The axis of the first operand along which elements are combined."""
    length: int
    """The most elements that are combined into one result."""
    quick: bool = False

    @property
    def quantities(self) -> dict[str, int]:
        """The quantities that the region of a known deviation can name."""
        return {"length": self.length, "axis": self.axis, "size": math.prod(self.shapes[0])}

    @property
    def attributes(self) -> tuple[str, ...]:
        """Its options, as an entry of a config names them. Numbers are left out, as they vary."""
        return tuple(f"{k}={v}" if isinstance(v, str) else k for k, v in self.options.items())

    def has(self, attributes: Sequence[str]) -> bool:
        """Whether it has each of these, which are "name", "name=value", "name<0" or "not name".

        The `size` of its shape counts as an attribute, so "size=0" holds if an axis is empty.
        """
        options = {**self.options, "size": math.prod(self.shapes[0])}

        def holds(attribute: str) -> bool:
            if attribute.startswith("not "):
                return not holds(attribute.removeprefix("not "))
            name, relation, value = re.split("([=<]|$)", attribute.replace(" ", ""), maxsplit=1)
            if name not in options or not relation:
                return name in options
            if relation == "<":
                return "-" in str(options[name])
            return str(options[name]).replace(" ", "") == value

        return all(map(holds, attributes))

    @classmethod
    def parse(cls, text: str) -> "Layout":
        """The layout of a structural op's form, from its text."""
        option = r"\s+(\w+)=(\([-\d, ()]*\)|-?\w+)"
        advice = UsageError('give a form as a failure names it, such as "[5,7] low=(0, -1)"')
        if not (match := re.fullmatch(rf"\s*\[((?:\d+,\s*)*\d*)\]((?:{option})*)\s*", text)):
            raise advice
        try:
            options = {
                name: value if value[0].islower() else ast.literal_eval(value)
                for name, value in re.findall(option, match[2])
            }
        except (SyntaxError, ValueError, TypeError):
            raise advice from None
        return cls((tuple(map(int, re.findall(r"\d+", match[1]))),), options, axis=0, length=0)

    def __str__(self) -> str:
        shapes = (f"[{','.join(map(str, shape))}]" for shape in self.shapes)
        return " ".join([*shapes, *(f"{key}={value}" for key, value in self.options.items())])


def _along(shape: Shape, axis: int, quick: bool = False) -> Layout:
    return Layout((shape,), {"axis": axis}, axis, shape[axis], quick)


def _segments(shape: Shape, count: int, quick: bool = False) -> Layout:
    return Layout((shape,), {"num_segments": count}, 0, shape[0], quick)


def _windows(x: Shape, kernel: Shape, quick: bool = False, **options: object) -> Layout:
    return Layout((x, kernel), options, 1, math.prod(kernel[1:]), quick)


# Around the widths of vectors and of tiles, and around 4,096, where XLA hands over to a library.
_LENGTHS = (1, 3, 8, 9, 16, 17, 63, 64, 129, 4095)

AXES = (
    _along((5, 33), 1, quick=True),
    _along((4096,), 0, quick=True),
    _along((4097, 3), 0, quick=True),
    *(_along((3, n), 1) for n in _LENGTHS),
    *(_along((n, 17), 0) for n in (7, 32)),
    _along((2, 65, 40), 1),
    _along((4095,), 0),
    _along((4097,), 0),
)
SEGMENTS = (
    _segments((33, 5), 4, quick=True),
    _segments((4096,), 7, quick=True),
    _segments((4097, 3), 129, quick=True),
    *(_segments((n,), 3) for n in _LENGTHS),
    _segments((65, 17), 1),
)
WINDOWS = (
    _windows((2, 3, 9, 8), (5, 3, 3, 3), quick=True, padding="same"),
    _windows((1, 1, 4097), (1, 1, 2), quick=True),
    _windows((1, 512, 9), (2, 512, 8), quick=True),
    *(_windows((2, n, 17), (3, n, 1)) for n in (1, 8, 9, 64, 4095, 4097)),
    _windows((1, 4, 33), (17, 4, 5), stride=2),
    _windows((1, 16, 16, 16), (8, 16, 3, 3), stride=2, padding="same"),
    _windows((1, 2, 5, 6, 7), (3, 2, 2, 3, 2)),
)
