"""Reads the two sides of an assertion as arrays, and loses no digit in a cast."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType


def arrays(got: Any, want: Any) -> tuple[Array, Array, DType]:
    """Both as arrays, and the less precise dtype. Python floats take the other side's dtype.

    Numbers that no dtype holds, such as 2**70 + 1, stay Python's own in an array of objects.
    """
    (x, x_plain, x_dtype), (y, y_plain, y_dtype) = _read(got), _read(want)
    inexact = [dtype for dtype in (x_dtype, y_dtype) if formats.is_inexact(dtype)]
    return (
        _rounded(x, x_plain, y_dtype),
        _rounded(y, y_plain, x_dtype),
        min(inexact, key=lambda d: formats.format_of(d).precision, default=x_dtype),
    )


def largest(given: Any) -> float:
    """The largest finite magnitude of a real or imaginary part, or 0 if there is none."""
    values = wide(_read(given)[0])
    sizes = np.abs([values.real, values.imag])
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def wide(values: Array) -> Array:
    """The nearest finite float64 to each integer. Floats and complex numbers keep their values."""
    if values.dtype == object:
        top = sys.float_info.max
        near = [min(max(v, -top), top) * 1.0 if isinstance(v, int) else v for v in values.flat]
        return np.array(near).reshape(values.shape)
    return formats.widen(values) if formats.is_inexact(values.dtype) else values.astype(np.float64)


def _read(given: Any) -> tuple[Array, Array, DType]:
    """The values, which of them may be rounded, and the dtype that sets their tolerance."""
    array = np.asarray(given)
    if not isinstance(given, list | tuple) and not _is_plain(given):
        dtype = formats.dtype_named(array.dtype)
        return array.astype(dtype, copy=False), np.array(False), dtype
    leaves = list(_leaves(given))
    exact = np.array([v if _is_plain(v) else v.item() for v in leaves], object).reshape(array.shape)
    if leaves and all(isinstance(v, int) for v in exact.flat):
        if array.dtype == bool or formats.is_integer(array.dtype):
            return array, np.array(False), formats.dtype_named(array.dtype)
        return exact, np.array(False), np.dtype(np.int64)
    array = wide(exact) if array.dtype == object else array
    dtype = formats.dtype_named(array.dtype)
    held = (formats.widen(array).astype(object) == exact) | (exact != exact)
    plain = np.reshape([*map(_is_plain, leaves)], array.shape).astype(bool) & held
    return array if np.all(held) else exact, plain, dtype


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def _leaves(given: Any) -> Iterator[Any]:
    if isinstance(given, list | tuple):
        for item in given:
            yield from _leaves(item)
    elif _is_plain(given):
        yield given
    else:
        yield from _read(given)[0].flat


def _rounded(values: Array, plain: Array, dtype: DType) -> Array:
    if not plain.any() or not formats.is_inexact(dtype):
        return values
    near = wide(values)
    if near.dtype.kind not in ("f", dtype.kind):
        return values
    rounded = formats.rounded(near, dtype)
    # Rounding may not make an infinity, a NaN or an end of the range, which would match a fault.
    parts = formats.split(near.astype(formats.widen(rounded).dtype))
    reached = formats.format_of(dtype).reaches(parts)
    taken = plain & reached.all(axis=0)
    return rounded if taken.all() else np.where(taken, formats.widen(rounded), values)
