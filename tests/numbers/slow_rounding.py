"""Rounding by a search of all values. It reads a dtype's bit patterns, and never its record."""

import bisect
import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np


@functools.cache
@np.errstate(all="ignore")
def every_value(dtype):
    patterns = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}")
    return patterns.view(dtype).astype(np.float64)


@functools.cache
def _ladder(dtype):
    """The finite sizes in order, and then the one that would follow."""
    values = every_value(dtype)
    sizes = [Fraction(v) for v in np.unique(np.abs(values[np.isfinite(values)])).tolist()]
    top_gap = sizes[-1] - sizes[-2] if ml_dtypes.finfo(dtype).nmant else sizes[-1]
    return [*sizes, sizes[-1] + top_gap]


def probes(dtype):
    """Each value and tie with its neighbours, and what lies beyond both ends."""
    sizes = np.array(_ladder(dtype), float)
    marks = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2, sizes[:2] / 2, sizes[-1:] * 5])
    nudged = np.outer([1, 1 - 2.0**-52, 1 + 2.0**-52, 1 - 2.0**-22, 1 + 2.0**-22], marks)
    positive = np.concatenate([nudged.ravel(), [0, 1e-300, 1e300, math.inf, math.nan]])
    return np.concatenate([positive, -positive])


def to_float(value, dtype, saturate=False):
    """For a Python float or int. None where the dtype has no result for it."""
    values, sizes = every_value(dtype), _ladder(dtype)
    nan = math.nan if np.isnan(values).any() else None
    if value != value:
        return nan
    if saturate:
        finite = values[np.isfinite(values)]
        value = min(float(finite.max()), max(float(finite.min()), value))
    sign = math.copysign(1, value)
    if (sign < 0 and not (values < 0).any()) or (value == 0 and sizes[0]):
        return None
    size = Fraction(min(abs(value), sizes[-1]))
    above = bisect.bisect_left(sizes, size)
    low, high = sizes[max(above - 1, 0)], sizes[above]
    is_tie = high - size == size - low != 0
    goes_up = (low / (high - low)) % 2 if is_tie else high - size < size - low
    nearest = high if goes_up else low
    if nearest == sizes[-1]:
        return sign * math.inf if np.isinf(values).any() else nan or sign * float(sizes[-2])
    return sign * float(nearest) if nearest or (values == 0).sum() == 2 else 0.0


def to_integer(value, dtype, saturate=False):
    info = ml_dtypes.iinfo(dtype)
    low, high = int(info.min), int(info.max)
    if saturate:
        return 0 if value != value else round(Fraction(min(high, max(low, value))))
    if isinstance(value, int):
        return (value - low) % 2**info.bits + low
    return int(value) if math.isfinite(value) and low <= int(value) <= high else None
