"""The values that TensorFlow's tests of binary ops fill their operands with."""

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

Pair = tuple[Array, Array]

_NEGATIVE_FLOATS = [-18, -9, -0.7, -0.5, -0.3, -0.2, -0.1, -1e-6, -0.0]
_FLOATS = [*_NEGATIVE_FLOATS, 0.0, 1e-6, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 18]
_INTEGERS = [-18, -9, -1, 0, 0, 1, 1, 2, 3, 5, 7, 9, 9, 18]
_NON_ZERO_FLOATS = [18, 9, 1e-6, -0.1, 0.1, 1e-6, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 9, 18]
_NON_ZERO_INTEGERS = [-18, -9, -1, 1, 3, 4, 5, 7, 9, 10, 18]


def _values(dtype: DType, floats: list[float], integers: list[int]) -> Array:
    if dtype.kind == "b":
        return np.array([True, False, True, True, False])
    if dtype.kind == "c":
        return formats.join(np.array([floats, np.roll(floats, 5)]), dtype)
    if dtype in formats.FORMATS:
        return formats.rounded(floats, dtype)
    return np.array(integers).astype(dtype)


def default(dtype: DType) -> Pair:
    values = _values(dtype, _FLOATS, _INTEGERS)
    return values, values


def non_zero_divisors(dtype: DType) -> Pair:
    return default(dtype)[0], _values(dtype, _NON_ZERO_FLOATS, _NON_ZERO_INTEGERS)


def quotients(dtype: DType) -> Pair:
    return default(dtype) if formats.is_inexact(dtype) else non_zero_divisors(dtype)


def powers(dtype: DType) -> Pair:
    values = _values(dtype, [0, 0.1, 0.2, 0.3, 1, 2, 3], [-2, -1, -1, 1, 1, 3])
    return values, values


def shifts(dtype: DType) -> Pair:
    return default(dtype)[0], np.arange(formats.width(dtype)).astype(dtype)
