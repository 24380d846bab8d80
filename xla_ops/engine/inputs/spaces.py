"""The values that one operand can take: all of a dtype, or those in a domain.

A `Space` numbers its values in ascending order, so that an exhaustive run can walk through them. It
also supplies the special and the random values of a sample. A float's rank is its place in that
order among all the values of its format.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

Range = tuple[float, float]

# Beyond this magnitude few functions do anything new, except in their range reduction.
_ORDINARY = 100.0


@dataclass(frozen=True)
class Space:
    """A dtype and an optional domain, which is inclusive and excludes NaN.

    A domain holds both zeros or neither. For a complex dtype it applies to each part.
    """

    dtype: DType
    domain: Range | None = None

    @cached_property
    def _part(self) -> "Space":
        return Space(formats.format_of(self.dtype).dtype, self.domain)

    @cached_property
    def ranks(self) -> tuple[int, int]:
        """The first and last value of a real dtype, as integers or as ranks in a float format."""
        if self.dtype not in formats.FORMATS:
            first, last = formats.integer_range(self.dtype)
            low, high = self.domain or (first, last)
            low, high = min(max(low, first), last + 1), max(min(high, last), first - 1)
            return math.ceil(low), math.floor(high)
        fmt = formats.FORMATS[self.dtype]
        if self.domain is None:
            return fmt.ranks
        low, high = map(float, self.domain)
        ends = np.array([low or -0.0, high or 0.0])
        held = ends if fmt.has_inf else np.clip(ends, fmt.min, fmt.max)
        nearest = fmt.round(held if fmt.signed else np.abs(held))
        first, last = fmt.rank(nearest).tolist()
        return first + (float(nearest[0]) < low), last - (float(nearest[1]) > high)

    @cached_property
    def size(self) -> int:
        if self.dtype.kind == "c":
            return self._part.size**2
        first, last = self.ranks
        if first > last:
            raise UsageError(f"the domain {self.domain} holds no {self.dtype} value")
        return last - first + 1

    def at(self, indices: Array) -> Array:
        """Returns the values at uint64 indices from 0 to `size` - 1, which are in ascending order."""
        if self.dtype.kind == "c":
            parts = np.divmod(indices, np.uint64(self._part.size))
            return formats.join(np.stack([self._part.at(part) for part in parts]), self.dtype)
        ranks = indices + np.uint64(self.ranks[0] % 2**64)
        if self.dtype in formats.FORMATS:
            return formats.FORMATS[self.dtype].unrank(ranks)
        return ranks.astype(self.dtype)

    @np.errstate(all="ignore")
    def contains(self, values: Array) -> Array:
        if self.domain is None:
            return np.ones(values.shape, bool)
        low, high = self.domain if formats.is_inexact(self.dtype) else self.ranks
        parts = formats.split(values)
        return np.asarray(((low <= parts) & (parts <= high)).all(axis=0))

    def specials(self) -> Array:
        """Zeros, infinities, NaN, small numbers, and the edges of the format and of the domain."""
        if self.dtype.kind == "c":
            fmt = formats.format_of(self.dtype)
            parts = self._part._signed([0, 1, 2.5, fmt.smallest, fmt.tiny, fmt.max, np.inf, np.nan])
            values = formats.join(np.stack(np.meshgrid(parts, parts)).reshape(2, -1), self.dtype)
        elif self.dtype in formats.FORMATS:
            fmt = formats.FORMATS[self.dtype]
            ulp = 2.0 ** (1 - fmt.precision)
            edges = [fmt.smallest, fmt.tiny - fmt.smallest, fmt.tiny, fmt.max / 2, fmt.max]
            roots = [fmt.tiny**0.5, fmt.max**0.5]
            small = [0, 1, 2, 3, 0.5, 1.5, 0.1, 10, 1 + ulp, 1 - ulp / 2]
            values = self._signed([*small, *edges, *roots, np.inf, np.nan])
        else:
            bits = formats.width(self.dtype)
            sizes = [*range(4), 7, bits - 2, bits - 1, bits, bits + 1, 64, 65, 256]
            sizes += [2**k + step for k in (bits // 2, bits - 2, bits - 1) for step in (-1, 0, 1)]
            patterns = [sign * size % 2**64 for size in sizes for sign in (1, -1)]
            values = np.array(patterns, np.uint64).astype(self.dtype)
        if self.domain is not None and self.dtype.kind != "c":
            values = np.concatenate([values, self.at(np.array([0, self.size - 1], np.uint64))])
        return values[self.contains(values)]

    def _signed(self, sizes: list[float]) -> Array:
        # The integer 0 has no sign.
        return formats.rounded([sign * size for size in sizes for sign in (1.0, -1.0)], self.dtype)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draws random values: half evenly from all bit patterns, and half of ordinary size."""
        if self.dtype.kind == "c":
            return formats.join(
                np.stack([self._part.draw(count, rng) for _ in range(2)]), self.dtype
            )
        values = self.at(rng.integers(0, self.size - 1, count, np.uint64, endpoint=True))
        ordinary = self._ordinary(count // 2, rng)
        # Ordinary values stay in the first half, so that they meet in a binary op.
        places = np.flatnonzero(self.contains(ordinary))
        values[places] = ordinary[places]
        return values

    def _ordinary(self, count: int, rng: np.random.Generator) -> Array:
        if self.dtype not in formats.FORMATS:
            widths = rng.integers(64 - formats.width(self.dtype), 64, count)
            return (rng.integers(-(2**63), 2**63, count) >> widths).astype(self.dtype)
        fmt = formats.FORMATS[self.dtype]
        ends = max(-_ORDINARY, fmt.min), min(_ORDINARY, fmt.max)
        low, high = np.clip(self.domain or (-np.inf, np.inf), *ends)
        # One value in each of equal cells leaves no gap wider than two cells.
        cells = 3 * count // 4
        even = low + (high - low) * (rng.permutation(cells) + rng.random(cells)) / max(cells, 1)
        moderate = rng.choice([-1, 1], count - cells) * 2.0 ** rng.uniform(-12, 4, count - cells)
        values = rng.permutation(np.concatenate([even, moderate]))
        return fmt.round(values if fmt.signed else np.abs(values))
