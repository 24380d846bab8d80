"""Numbers a sweep's inputs and cuts them into blocks, chunks and batches.

An input is a 32-bit pattern: the bits of a float32, or those of a 16-bit y above a 16-bit x. A
block is 4096 consecutive patterns, which share one error bound. A chunk is what one call on the
device takes, and a batch is the chunks that one worker thread filters in one go.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from xla_ops.engine.inputs.spaces import Space
from xla_ops.numbers.formats import Array, DType

BLOCK = 4096
# A batch is one binade of float32.
BATCH = 1 << 23
PATTERNS_16_BIT = 1 << 16
IN_BLOCK = np.arange(BLOCK, dtype=np.uint32)


@dataclass(frozen=True)
class Chunk:
    """The `length` patterns from `start`. Only those from `first` to `last` lie in the domain."""

    start: int
    length: int
    first: int
    last: int

    def block_starts(self) -> Array:
        return np.arange(self.start, self.start + self.length, BLOCK).astype(np.uint32)

    def counts(self, patterns: Array) -> Array:
        return (patterns >= self.first) & (patterns <= self.last)


def length_on(platform: str) -> int:
    """Returns a chunk's length: what stays in a CPU's cache, or hides an accelerator's latency."""
    return 1 << 21 if platform == "cpu" else BATCH


def chunks_of(spaces: Sequence[Space], length: int) -> list[Chunk]:
    """Lists the chunks in the order of their patterns. Only the last operand may have a domain."""
    first, last = spaces[-1].ranks
    sign = 1 << (8 * spaces[-1].dtype.itemsize - 1)
    per_value = PATTERNS_16_BIT if len(spaces) == 2 else 1
    # The positive values come first, and then the negative ones.
    sides = [(max(first, 0), last), (sign + max(-1 - last, 0), sign - 1 - first)]
    spans = [(low * per_value, (high + 1) * per_value - 1) for low, high in sides if low <= high]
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


@cache
@np.errstate(all="ignore")
def in_float32(dtype: DType) -> Array:
    """Returns every value of a 16-bit float as a float32, indexed by its bit pattern."""
    return np.arange(PATTERNS_16_BIT, dtype=np.uint16).view(dtype).astype(np.float32)
