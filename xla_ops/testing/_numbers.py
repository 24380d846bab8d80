"""Reads the two sides of `assertAllClose` as arrays, without losing a digit in a cast.

A side may be an array, a scalar or nested lists. Python floats are rounded to the other side's
dtype, so that 0.1 equals float32(0.1). Every other value is kept exactly, as a Python object if no
dtype holds it.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType


def arrays(got: object, want: object) -> tuple[Array, Array, DType]:
    """Both as arrays, and the less precise dtype. Python floats take the other side's dtype.

    Numbers that no dtype holds, such as 2**70 + 1, stay Python's own in an array of objects.
    """
    (x, x_roundable, x_dtype), (y, y_roundable, y_dtype) = _read(got), _read(want)
    inexact = [dtype for dtype in (x_dtype, y_dtype) if formats.is_inexact(dtype)]
    return (
        _rounded(x, x_roundable, y_dtype),
        _rounded(y, y_roundable, x_dtype),
        min(inexact, key=lambda d: formats.format_of(d).precision, default=x_dtype),
    )


def largest(given: object) -> float:
    """The largest finite magnitude of a real or imaginary part, or 0 if there is none."""
    values = widened(_read(given)[0])
    sizes = np.abs([values.real, values.imag])
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def widened(values: Array) -> Array:
    """Widens floats and complex numbers exactly, and integers to the nearest finite float64."""
    if values.dtype == object:
        top = sys.float_info.max
        near = [min(max(v, -top), top) * 1.0 if isinstance(v, int) else v for v in values.flat]
        return np.array(near).reshape(values.shape)
    return formats.widen(values) if formats.is_inexact(values.dtype) else values.astype(np.float64)


def _read(given: object) -> tuple[Array, Array, DType]:
    """The values, which of them may be rounded, and the dtype that sets their tolerance."""
    array = np.asarray(given)
    if not isinstance(given, list | tuple) and not _is_python_number(given):
        dtype = formats.dtype_named(array.dtype)
        return array.astype(dtype, copy=False), np.array(False), dtype
    leaves = list(_leaves(given))
    exact = np.array([v if _is_python_number(v) else v.item() for v in leaves], object).reshape(
        array.shape
    )
    if leaves and all(isinstance(v, int) for v in exact.flat):
        if array.dtype == bool or formats.is_integer(array.dtype):
            return array, np.array(False), formats.dtype_named(array.dtype)
        return exact, np.array(False), np.dtype(np.int64)
    array = widened(exact) if array.dtype == object else array
    dtype = formats.dtype_named(array.dtype)
    is_exact = (formats.widen(array).astype(object) == exact) | (exact != exact)
    roundable = np.reshape([*map(_is_python_number, leaves)], array.shape).astype(bool) & is_exact
    return array if np.all(is_exact) else exact, roundable, dtype


def _is_python_number(value: object) -> bool:
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def _leaves(given: object) -> Iterator[Any]:
    if isinstance(given, list | tuple):
        for item in given:
            yield from _leaves(item)
    elif _is_python_number(given):
        yield given
    else:
        yield from _read(given)[0].flat


def _rounded(values: Array, roundable: Array, dtype: DType) -> Array:
    if not roundable.any() or not formats.is_inexact(dtype):
        return values
    near = widened(values)
    if near.dtype.kind not in ("f", dtype.kind):
        return values
    rounded = formats.rounded(near, dtype)
    # Rounding may not make an infinity, a NaN or an end of the range, which would match a fault.
    parts = formats.split(near.astype(formats.widen(rounded).dtype))
    in_range = formats.format_of(dtype).in_range(parts)
    use_rounded = roundable & in_range.all(axis=0)
    return rounded if use_rounded.all() else np.where(use_rounded, formats.widen(rounded), values)
