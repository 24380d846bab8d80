"""A few numbers for an array, by which two programs' values are matched without keeping them.

The *moments* are means, so no reshape, transpose or broadcast changes them. Two further numbers tell
whether arrays with the same moments also hold their values in the same places.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from xla_ops.numbers.formats import FLOAT64, Array, DType

# A mask such as -1e4 or -inf lies below this, and this many times below all other values.
_MASK, _MASK_GAP = -(2.0**13), 16
_SAMPLED = 1 << 10
# Two ways to one value in float64 agree this closely. It is good to about 1e-14.
FLOAT64_AGREEMENT = 1e-12


@dataclass(frozen=True)
class Fingerprint:
    shape: tuple[int, ...]
    """Without the axes of length 1."""
    moments: Array
    """The means of |x|, of x², and of x, and the share of masked elements."""
    arrangement: float
    """A weighted mean that a transpose keeps, and any other move changes."""
    order: float
    """A weighted mean that a reshape keeps, and any other move changes."""
    is_uniform: bool
    """Whether all elements are equal, so that it tells little about what it was made from."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, array: Array, dtype: DType = FLOAT64) -> "Fingerprint":
        """`dtype` is that of the moments."""
        x, masked = unmasked(np.squeeze(array))
        flat, contracted = x.ravel("K"), x
        for length in x.shape[::-1]:
            contracted = contracted @ _weights(length)
        picks = sample(x, _SAMPLED)
        if dtype == FLOAT64:
            sums = [abs(flat).sum(), flat @ flat, flat.sum(), masked]
        else:
            fine = np.where(x == 0, 0, np.squeeze(array).astype(dtype)).ravel()
            sums = [abs(fine).sum(), np.square(fine).sum(), fine.sum(), float(masked)]
        return cls(
            shape=x.shape,
            moments=np.array(sums, dtype) / x.size,
            arrangement=float(contracted) / x.size,
            order=float(picks @ _weights(picks.size)) / picks.size,
            is_uniform=bool(flat.min() == flat.max() and (x.size > 1 or flat[0] in (0, 1))),
        )

    def has_arrangement_of(self, other: "Fingerprint", tolerance: float) -> bool:
        return self._are_near(self.arrangement, other.arrangement, tolerance)

    def has_order_of(self, other: "Fingerprint", tolerance: float) -> bool:
        return self._are_near(self.order, other.order, tolerance)

    def _are_near(self, a: float, b: float, tolerance: float) -> bool:
        return bool(abs(a - b) <= max(tolerance, FLOAT64_AGREEMENT) * self.moments[0])


@cache
def _weights(length: int) -> Array:
    return np.cos(np.arange(length, dtype=float) ** 1.5) + 0.25


def sample(x: Array, count: int) -> Array:
    """About `count` elements from all over. An odd stride does not stay in one column."""
    return x.flat[:: x.size // count | 1]


@np.errstate(all="ignore")
def unmasked(array: Array) -> tuple[Array, int]:
    """An array in float64 with zero in the place of masks and NaNs, and how many those are.

    So scores agree whether their mask is -inf or -1e9, and whether it was added or selected.
    """
    x = np.asarray(array, float)
    if x.min() > _MASK and np.isfinite(x.max()):
        return x, 0
    is_low = np.isfinite(x) & (x <= _MASK)
    is_masked, rest = ~np.isfinite(x), x[np.isfinite(x) & ~is_low]
    if rest.size and x[is_low].max(initial=-np.inf) < _MASK_GAP * rest.min():
        is_masked |= is_low
    return np.where(is_masked, 0.0, x), int(is_masked.sum())


@np.errstate(all="ignore")
def distances(moments: Array, others: Array) -> Array:
    """The relative distance between moments, which lie along the last axis."""
    sizes = np.maximum(moments, others)[..., [0, 1, 0]]
    changes = abs(moments - others)
    relative = np.where(changes[..., :3] == 0, 0, changes[..., :3] / sizes)
    return np.nan_to_num(
        np.asarray(np.maximum(relative.max(-1), changes[..., 3]), float), nan=np.inf
    )
