"""Quadruple precision, in which the true values of a float64 function are computed.

`numpy-quaddtype` gives NumPy a dtype of 113 bits that is the same on every platform. This module fills
in what that dtype lacks. Its helpers take arrays of any dtype, so their callers need not ask which.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy_quaddtype
from flint import arb
from numpy.lib.stride_tricks import sliding_window_view

from xla_ops.numbers import balls, matrix_slices
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reals import Real, Undecided

QUAD: DType = numpy_quaddtype.QuadPrecDType()
PRECISION = 113
# The key under which an equation's cache holds the `Tangent` of its last exact run, if it has one.
TANGENT = "tangent"
# A significand goes to and from Arb as two integers of so many bits.
_HALF = 60
# Beyond this power of two, and below its reciprocal, quad has only infinity and zero.
_OUT_OF_RANGE = 17_000
# As shares of an operand: the step of a tangent's difference quotient, and how far the tangent is used.
_STEP, _NEAR = 2.0**-50, 2.0**-32
# Arb's working precisions, of which the first nearly always does.
_PRECISIONS = (160, *balls.PRECISIONS[1:])


def is_real(x: Array) -> bool:
    """Whether an array holds NumPy's own floats or quads, whose `dtype.kind` is not "f"."""
    return x.dtype.kind == "f" or x.dtype == QUAD


def wide(x: Array) -> Array:
    """Quads as they are, and any other values in float64."""
    return x if x.dtype == QUAD else x.astype(np.float64, copy=False)


def cast(x: Array, dtype: DType) -> Array:
    """`astype`, which has no direct way between quad and formats such as bfloat16."""
    if x.dtype != dtype and QUAD in (x.dtype, dtype):
        other = dtype if x.dtype == QUAD else x.dtype
        if other.kind not in "iub":
            x = x.astype(np.float64, copy=False)
    return x.astype(dtype)


def pi(dtype: DType) -> Any:
    return numpy_quaddtype.pi if dtype == QUAD else math.pi


def ln2(dtype: DType) -> Any:
    return numpy_quaddtype.ln2 if dtype == QUAD else math.log(2)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for matrices or stacks of them.

    In numpy-quaddtype 1.0 that is right only for a single pair of contiguous matrices.
    """
    if QUAD not in (a.dtype, b.dtype):
        return a @ b
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = np.zeros((*batch, a.shape[-2], b.shape[-1]), QUAD)
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])).astype(QUAD, order="C") for x in (a, b))
    for index in np.ndindex(batch) if a.size and b.size else ():
        sliced = matrix_slices.product(a[index], b[index])
        result[index] = a[index] @ b[index] if sliced is None else sliced
    return result


def sliding_windows(x: Array, shape: Any, axes: Any = None) -> Array:
    """NumPy's `sliding_window_view`, which takes quads only as raw bytes."""
    if x.dtype != QUAD:
        return sliding_window_view(x, shape, axes)
    return sliding_window_view(x.view(f"V{QUAD.itemsize}"), shape, axes).view(QUAD)


def to_reals(x: Array) -> list[Real]:
    """Each element exactly, in a flat list: as a ball, or as a float if it is zero or not finite."""
    x = cast(np.ravel(x), QUAD)
    is_ball = np.isfinite(x) & (x != 0)
    significand, exponent = np.frexp(np.where(is_ball, x, 1))
    scaled = significand * 2.0**_HALF
    high = scaled.astype(np.int64)
    low = ((scaled - high.astype(QUAD)) * 2.0**_HALF).astype(np.int64)
    columns = (is_ball, high, low, exponent - 2 * _HALF, x.astype(np.float64))
    return [
        arb(((upper << _HALF) + lower, power)) if is_number else special
        for is_number, upper, lower, power, special in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def from_reals(values: Sequence[Real]) -> Array:
    """The midpoints of balls, and floats as they are, in a flat array of quads."""
    rows, floats = [], np.zeros(len(values))
    for index, value in enumerate(values):
        if isinstance(value, arb) and value.is_finite():
            mantissa, exponent = map(int, value.mid().man_exp())
            excess = mantissa.bit_length() - 2 * _HALF
            mantissa = mantissa >> excess if excess > 0 else mantissa << -excess
            power = min(max(exponent + excess, -_OUT_OF_RANGE), _OUT_OF_RANGE)
            rows.append((*divmod(mantissa, 1 << _HALF), power))
        else:
            rows.append((0, 0, 0))
            floats[index] = math.nan if isinstance(value, arb) else value
    high, low, power = np.array(rows, np.int64).reshape(-1, 3).T.astype(QUAD)
    # In two steps, since the power alone may be out of range where the value is not.
    half = np.floor(power / 2)
    numbers = (high * 2.0**_HALF + low) * np.exp2(half) * np.exp2(power - half)
    return np.where(high != 0, numbers, floats.astype(QUAD))


def by_exact_form(exact: Callable[..., Real], *operands: Array) -> Array:
    """An elementwise function in quad, from its form in Arb. It is NaN where Arb cannot tell."""
    operands = np.broadcast_arrays(*operands)
    inputs = [*zip(*map(to_reals, operands), strict=True)]
    values: list[Real] = [math.nan] * len(inputs)
    pending = set(range(len(inputs)))
    for bits in _PRECISIONS:
        with balls.precision(bits):
            for index in [*pending]:
                with suppress(Undecided):
                    value = exact(*inputs[index])
                    if not isinstance(value, arb) or _is_decided(value, bits):
                        values[index] = value
                        pending.remove(index)
    return from_reals(values).reshape(operands[0].shape)


@dataclass(frozen=True)
class Tangent:
    """An elementwise function's values at some operands, from which those close by follow without Arb.

    Their error is a small share of how far they have moved, so they serve for noise and nothing else.
    """

    function: Callable[..., Array]
    operands: Sequence[Array]
    values: Array

    @cached_property
    def _changes(self) -> list[Array]:
        """For each operand, how far the values move when it grows by the share `_STEP`."""
        changes = []
        for number, x in enumerate(self.operands):
            moved = [*self.operands]
            moved[number] = cast(x, QUAD) * (1 + _STEP)
            changes.append(self.function(*moved) - self.values)
        return changes

    def at(self, operands: Sequence[Array]) -> Array:
        operands = np.broadcast_arrays(*operands, self.values)[:-1]
        values = np.broadcast_to(self.values, operands[0].shape).copy()
        for number, (x, start) in enumerate(zip(operands, self.operands, strict=True)):
            share = np.asarray((cast(x, QUAD) - start) / start)
            is_near, change = np.asarray(abs(share)) < _NEAR, np.full(share.shape, np.nan)
            if is_near.any():
                change = np.where(is_near, self._changes[number] * share / _STEP, np.nan)
            values += np.where(x == start, 0, change)
        if (is_far := ~np.isfinite(values)).any():
            values[is_far] = self.function(*(x[is_far] for x in operands))
        return values


def _is_decided(value: arb, bits: int) -> bool:
    if value.rel_accuracy_bits() >= PRECISION:
        return True
    # No precision gives digits to a root of the function, or to a value far out of range.
    size = abs(value)
    is_root = bits == _PRECISIONS[-1] and size < arb((1, -bits // 2))
    return bool(is_root or size < arb((1, -_OUT_OF_RANGE)) or size > arb((1, _OUT_OF_RANGE)))
