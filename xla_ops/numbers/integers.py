"""References for ops on integers and bools, which the catalogue builds with `wrapping`.

The right result is the exact one in unbounded integers, wrapped into an integer dtype or rounded
into a float one. The functions below are those whose meaning differs from NumPy's operator, for
example at a zero divisor. Each works on arrays of int64 and on arrays of Python ints.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops.numbers import balls, formats
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import Reference

# Results are clipped to this, so that they convert to float64 without overflow.
_HUGE = 2.0**1000


@dataclass(frozen=True, kw_only=True)
class _IntegerReference(Reference):
    def estimate(self, operands: Sequence[Array], dtype: DType) -> ExactValues:
        values = np.clip(self._unbounded(operands), -_HUGE, _HUGE).astype(np.float64)[np.newaxis]
        magnitude = np.abs(values)
        error = np.where(
            magnitude < 2.0**53, 0.0, np.where(magnitude < _HUGE, magnitude * 2.0**-52, np.inf)
        )
        return ExactValues.near(values, error, formats.FORMATS[dtype])

    def settle(
        self, operands: Sequence[Array], dtype: DType, *, thorough: bool = True
    ) -> ExactValues:
        values, fmt = [self._unbounded(operands)], formats.FORMATS[dtype]
        return balls.settle(lambda x: x, values, fmt, parts=1, bounds=self.range, thorough=thorough)

    def truncates(self, operands: Sequence[Array], dtype: DType) -> bool:
        return False

    def rounded(self, operands: Sequence[Array], dtype: DType) -> Array:
        if formats.is_inexact(dtype):
            return super().rounded(operands, dtype)
        if any(operand.dtype.itemsize == 8 for operand in operands):
            return self.rounded_exactly(operands, dtype)
        # Overflow in int64 loses only bits that the result's dtype drops too.
        return _wrap(self.fast(*(operand.astype(np.int64) for operand in operands)), dtype)

    def rounded_exactly(self, operands: Sequence[Array], dtype: DType) -> Array:
        if formats.is_inexact(dtype):
            return super().rounded_exactly(operands, dtype)
        return _wrap(self._unbounded(operands), dtype)

    def _unbounded(self, operands: Sequence[Array]) -> Array:
        integers = (np.frompyfunc(int, 1, 1)(formats.widen(operand)) for operand in operands)
        return np.asarray(self.exact(*integers)).astype(object, copy=False)

    def flushed(self, operands: Sequence[Array], dtype: DType) -> list[tuple[Array, Array]]:
        return []


def wrapping(function: Callable[..., Array]) -> Reference:
    """Makes a reference of a function that works alike on arrays of int64 and of Python ints."""
    return _IntegerReference(fast=function, exact=function)


def _wrap(values: Array, dtype: DType) -> Array:
    if values.dtype == dtype:
        return values
    if values.dtype == object:
        values = (values % 2**64).astype(np.uint64)
    return (values & 1 if dtype.kind == "b" else values).astype(dtype)


def floor_div(x: Array, y: Array) -> Array:
    return np.where(y == 0, -1, x // np.where(y == 0, 1, y))


def floor_mod(x: Array, y: Array) -> Array:
    return x - y * floor_div(x, y)


def truncate_div(x: Array, y: Array) -> Array:
    return np.where(y == 0, -1, floor_div(abs(x), abs(y)) * np.sign(x) * np.sign(y))


def remainder(x: Array, y: Array) -> Array:
    return x - y * truncate_div(x, y)


def _power(x: int, y: int) -> int:
    if abs(x) <= 1 or 0 <= y * x.bit_length() <= 2200:
        return x ** abs(y) if y >= 0 or x else 0
    if y <= 0:
        return 0
    # The power is beyond 2^1100, so any number with its sign and its low bits wraps and rounds alike.
    sign = -1 if x < 0 and y % 2 else 1
    return pow(x, y, 2**64) + (sign << 1100)


def power(x: Array, y: Array) -> Array:
    if x.dtype == object:
        return np.asarray(np.frompyfunc(_power, 2, 1)(x, y))
    # In int64 it wraps, as the result will.
    return np.where((y < 0) & (np.abs(x) != 1), 0, x ** np.abs(y))


def _shift_count(y: Array) -> Array:
    return np.where((y < 0) | (y > 64), 64, y)


def left_shift(x: Array, y: Array) -> Array:
    return x << _shift_count(y)


def right_shift(x: Array, y: Array) -> Array:
    return x >> _shift_count(y)
