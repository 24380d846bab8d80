"""Meanings of ops on integers and bools: the exact result, wrapped into the dtype."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops.formats import Array, DType
from xla_ops.oracle.reference import Reference


@dataclass(frozen=True, kw_only=True)
class _IntegerReference(Reference):
    def rounded(self, operands: Sequence[Array], dtype: DType) -> Array:
        if operands[0].dtype.itemsize == 8:
            return self.rounded_exactly(operands, dtype)
        # Overflow in int64 loses only bits that the narrower dtype drops too.
        return _wrap(self.fast(*(operand.astype(np.int64) for operand in operands)), dtype)

    def rounded_exactly(self, operands: Sequence[Array], dtype: DType) -> Array:
        unbounded = [np.frompyfunc(int, 1, 1)(operand) for operand in operands]
        return _wrap(self.exact(*unbounded), dtype)

    def flushed(self, operands: Sequence[Array], dtype: DType) -> list[tuple[Array, Array]]:
        return []


def wrapping(function: Callable[..., Array]) -> Reference:
    """From a function that works alike on arrays of int64 and of Python's unbounded integers."""
    return _IntegerReference(fast=function, exact=function)


def _wrap(values: Array, dtype: DType) -> Array:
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
    return pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0


def power(x: Array, y: Array) -> Array:
    return np.asarray(np.frompyfunc(_power, 2, 1)(x, y))


def _distance(y: Array) -> Array:
    return np.where((y < 0) | (y > 64), 64, y)


def left_shift(x: Array, y: Array) -> Array:
    return x << _distance(y)


def right_shift(x: Array, y: Array) -> Array:
    return x >> _distance(y)
