"""Sines, cosines and tangents of evenly spaced inputs, by the angle addition formulas.

A sweep over all float32 inputs calls these as a reference's `in_strides`. Reducing a huge argument
is expensive, and here only the first input of each row and the offsets from it are reduced. Each
function returns its values, and a bound on their absolute error.
"""

from functools import lru_cache

import numpy as np

from xla_ops.numbers.formats import Array

# The error of a sum of two products, if each of NumPy's sines and cosines is 8 float64 ULPs off.
_ERROR = 2.0**-47


@lru_cache(maxsize=8)
def _offsets(stride: float, count: int) -> tuple[Array, Array]:
    offsets = stride * np.arange(count)
    return np.cos(offsets), np.sin(offsets)


def _rotated(cosine_factor: Array, sine_factor: Array, stride: float, count: int) -> Array:
    cosines, sines = _offsets(stride, count)
    values = np.multiply.outer(cosine_factor, cosines)
    values += np.multiply.outer(sine_factor, sines)
    return values


def sin(first: Array, stride: float, count: int) -> tuple[Array, float]:
    return _rotated(np.sin(first), np.cos(first), stride, count), _ERROR


def cos(first: Array, stride: float, count: int) -> tuple[Array, float]:
    return _rotated(np.cos(first), -np.sin(first), stride, count), _ERROR


def tan(first: Array, stride: float, count: int) -> tuple[Array, Array]:
    values = sin(first, stride, count)[0] / cos(first, stride, count)[0]
    # No float32 has a cosine below 2^-30, so the quotient's error is linear in those of its parts.
    return values, (values * values + 1) * (2 * _ERROR)
