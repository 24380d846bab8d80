"""The operands with which `check` tests a matrix product.

Each pair of shapes is tried twice: with dense random matrices, and with a left matrix that has one
nonzero element in each row, which shows how many bits of the operands are kept.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xla_ops.engine.inputs.choices import Inputs, Operands
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

# Backends pick their kernel by shape.
_SHAPES = (
    ((2, 2), (2, 2)),
    ((8, 8), (8, 8)),
    ((7, 13), (13, 5)),
    ((64, 64), (64, 64)),
    ((512, 512), (512, 512)),
    ((512, 512), (512,)),
    ((4, 32, 32), (4, 32, 32)),
)


@dataclass(frozen=True)
class Matrices(Inputs):
    dtype: DType
    seed: int
    most: int | None = None
    """How many elements an operand may have."""

    @property
    def count(self) -> int:
        return 2 * len(self._shapes)

    @property
    def _shapes(self) -> list[tuple[tuple[int, ...], ...]]:
        return [pair for pair in _SHAPES if not self.most or math.prod(pair[0]) <= self.most]

    def chunks(self) -> Iterator[Operands]:
        rng = np.random.default_rng(self.seed)

        def draw(shape: tuple[int, ...]) -> Array:
            # Away from zero, so that no float16 product is subnormal.
            parts = rng.choice([-1, 1], (2, *shape)) * rng.uniform(0.25, 2, (2, *shape))
            return parts[0] + 1j * parts[1] if self.dtype.kind == "c" else parts[0]

        for shapes in self._shapes:
            a, b = map(draw, shapes)
            # In a long sum, the bound on its rounding would hide lost operand bits.
            columns = rng.integers(a.shape[-1], size=(*a.shape[:-1], 1))
            for left in (a, a * (np.arange(a.shape[-1]) == columns)):
                yield [formats.rounded(left, self.dtype), formats.rounded(b, self.dtype)]
