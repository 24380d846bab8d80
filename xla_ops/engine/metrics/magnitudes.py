"""Sizes in an array function's output: its usual value, each error, and what underflow may take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import norm

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat

_BLOCK = 1 << 20
# A flushed intermediate of 1e-38 may be multiplied by large inputs afterwards, and summed.
_FLUSHED_AND_SCALED = 1e-26
# The same for one of 1e-308.
_FLUSHED_AND_SCALED_FLOAT64 = 1e-296
# A mask such as -1e30 is at least this large, and this many binades above all real values.
_MASK_EXPONENT, _MASK_GAP = 12, 10


def _finite_sizes(values: Array) -> Iterator[Array]:
    """In blocks, so that a large output is not copied."""
    flat = values.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        sizes = np.abs(flat[start : start + _BLOCK].astype(float, copy=False))
        is_finite = np.isfinite(sizes)
        yield sizes if is_finite.all() else sizes[is_finite]


@dataclass(frozen=True)
class Magnitude:
    """Of the finite values of a whole output, even where only a piece of it is being judged."""

    usual: float
    """Their root mean square, without those that are masks."""
    largest: float

    @classmethod
    def of(cls, want: Array) -> "Magnitude":
        largest = max((float(sizes.max(initial=0)) for sizes in _finite_sizes(want)), default=0.0)
        blocks = _finite_sizes(want)
        if largest > 2.0**_MASK_EXPONENT:
            found = [np.unique(np.frexp(sizes[sizes > 0])[1]) for sizes in _finite_sizes(want)]
            exponents = np.unique(np.concatenate(found))
            is_gap = (np.diff(exponents) > _MASK_GAP) & (exponents[1:] > _MASK_EXPONENT)
            if is_gap.any():
                blocks = (
                    sizes[sizes / 2 < 2.0 ** (exponents[is_gap.argmax()] - 1)] for sizes in blocks
                )
        length, count = 0.0, 0
        for sizes in blocks:
            # Unlike a sum of squares, these neither overflow nor underflow.
            length = math.hypot(length, norm(sizes / _BLOCK, check_finite=False))
            count += sizes.size
        return cls(length / math.sqrt(max(count, 1)) * _BLOCK, largest)


def usual_size(want: Array) -> float:
    return Magnitude.of(want).usual


def distance(got: Array, want: Array) -> Array:
    """|got - want| for finite true values. An overflow is as far off as the largest number would be,
    unless the true value is that very number, as it is where the formula saturates."""
    wide, fmt = formats.widen(got), formats.FORMATS.get(got.dtype)
    error = np.asarray(abs(wide.astype(float, copy=False) - want))
    if fmt is None:
        return np.where(wide == want, 0, np.maximum(error, 1))
    if not fmt.has_nan:
        # It saturates, so its largest number is the right result for all that lies beyond.
        return np.asarray(abs(wide - np.minimum(np.maximum(want, fmt.min), fmt.max)))
    if np.isfinite(error).all():
        return error
    overflowed = np.isinf(wide) if fmt.has_inf else np.isnan(wide)
    side = np.sign(wide if fmt.has_inf else want)
    error = np.where(overflowed, np.maximum(fmt.max - side * want, 0), error)
    return np.where(np.isnan(error) | (overflowed & (abs(want) == fmt.max)), np.inf, error)


def smallest_kept(fmt: FloatFormat, magnitude: Magnitude, flushes: bool) -> float:
    """The absolute error that underflow, of the result or of an intermediate, may cause."""
    least = fmt.tiny if flushes else fmt.smallest
    if fmt.dtype == formats.FLOAT64:
        return least + min(FLOAT64_ROUNDOFF**2 * magnitude.largest, _FLUSHED_AND_SCALED_FLOAT64)
    return least + min(FLOAT32_ROUNDOFF**2 * magnitude.largest, _FLUSHED_AND_SCALED)
