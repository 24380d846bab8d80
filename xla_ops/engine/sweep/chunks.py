"""A sweep's inputs as 32-bit patterns: a float32, or a 16-bit y above a 16-bit x."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops.engine.inputs.spaces import Space
from xla_ops.numbers.formats import Array, DType

BLOCK = 4096
# The host's work is shared out a binade at a time.
BATCH = 1 << 23
HALF = 1 << 16
IN_BLOCK = np.arange(BLOCK, dtype=np.uint32)


@dataclass(frozen=True)
class Chunk:
    """`length` patterns from `start`, of which those from `first` to `last` count."""

    start: int
    length: int
    first: int
    last: int

    def block_starts(self) -> Array:
        return np.arange(self.start, self.start + self.length, BLOCK).astype(np.uint32)

    def counts(self, patterns: Array) -> Array:
        return (patterns >= self.first) & (patterns <= self.last)


def length_on(platform: str) -> int:
    """Inputs per call: what stays in a CPU's cache, or enough to hide an accelerator's latency."""
    return 1 << 21 if platform == "cpu" else BATCH


def chunks_of(spaces: Sequence[Space], length: int) -> list[Chunk]:
    """In the order of the patterns. Only the last operand may have a domain."""
    first, last = spaces[-1].ranks
    sign, each = 1 << 8 * spaces[-1].dtype.itemsize - 1, HALF if len(spaces) == 2 else 1
    sides = [(max(first, 0), last), (sign + max(-1 - last, 0), sign - 1 - first)]
    spans = [(low * each, (high + 1) * each - 1) for low, high in sides if low <= high]
    return [
        Chunk(start, length, max(start, low), min(start + length - 1, high))
        for low, high in spans
        for start in range(low - low % length, high + 1, length)
    ]


def operands_at(patterns: Array, dtypes: Sequence[DType]) -> list[Array]:
    if len(dtypes) == 1:
        return [patterns.view(dtypes[0])]
    halves = (patterns, patterns >> 16)
    return [half.astype(np.uint16).view(dtype) for half, dtype in zip(halves, dtypes, strict=True)]
