"""The `Outcome`: what a target hands to a metric.

It holds the operands and the results of some calls, and where in its array each result lay, since
that place is needed to reproduce a result that depends on it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array


@dataclass(frozen=True)
class Outcome:
    """Flat arrays with an entry per result. Only an array function's operands keep their shapes."""

    operands: Sequence[Array]
    got: Array
    places: Array
    """Each result's flat index in its call's arrays, plus any multiple of their size."""
    shape: tuple[int, ...]
    """The shape of the arrays that the function was called on."""
    repeat: bool = False
    """Whether these inputs have had another result already."""
    context: str = "jit"
    output: int = 0
    """Which of a function's results it is."""

    def at(self, which: Array | slice) -> Self:
        operands = [operand[which] for operand in self.operands]
        return replace(self, operands=operands, got=self.got[which], places=self.places[which])

    def pieces(self, length: int) -> Iterator[Self]:
        return (self.at(slice(start, start + length)) for start in range(0, self.got.size, length))

    def index(self, which: int) -> tuple[int, ...]:
        place = int(self.places[which]) % math.prod(self.shape)
        return tuple(map(int, np.unravel_index(place, self.shape)))


@np.errstate(all="ignore")
def other_results(inputs: Array, got: Array, first: Array) -> Array:
    """Finds the results that differ from the `first` result of their input.

    `inputs` holds the index of each result's input. Each distinct pair of the two is returned once.
    """
    a, b = (
        values.view(formats.format_of(got.dtype).dtype) if got.dtype.kind == "c" else values
        for values in (got, first)
    )
    same = formats.identical(a, b).reshape(got.size, -1).all(axis=1)
    differing = np.flatnonzero(~same)
    pairs = np.rec.fromarrays([inputs[differing], got[differing].view(f"V{got.itemsize}")])
    return differing[np.sort(np.unique(pairs.view(f"V{pairs.itemsize}"), return_index=True)[1])]
