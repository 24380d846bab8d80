"""Quadruple precision, in which the true values of a float64 function are computed.

`numpy-quaddtype` gives NumPy a dtype of 113 bits that is the same on every platform. This module fills
in what that dtype lacks. Its helpers take arrays of any dtype, so their callers need not ask which.
"""

import math
import sys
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
# IEEE 754's binary128: the bits of its fraction, its least power of two, and two bit patterns.
_FRACTION, _LEAST_POWER = PRECISION - 1, -16494
_INFINITY, _SIGN = 0x7FFF << _FRACTION, 1 << 127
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
    patterns = (int.from_bytes(raw, sys.byteorder) for raw in x.view("V16").tolist())
    return [
        _ball(bits) if 0 < bits % _SIGN < _INFINITY else special
        for bits, special in zip(patterns, x.astype(np.float64).tolist(), strict=True)
    ]


def _ball(bits: int) -> arb:
    # A subnormal has the same power of two as the lowest binade, and no leading one.
    binade = max((bits % _SIGN >> _FRACTION) - 1, 0)
    significand = bits % _SIGN - (binade << _FRACTION)
    return arb((-significand if bits >= _SIGN else significand, _LEAST_POWER + binade))


def from_reals(values: Sequence[Real]) -> Array:
    """The midpoints of balls, and floats as they are, in a flat array of quads."""
    floats = np.array([math.nan if isinstance(x, arb) else x for x in values], float)
    patterns = floats.astype(QUAD).view("V16").tolist()
    for index, value in enumerate(values):
        if isinstance(value, arb) and value.is_finite():
            patterns[index] = _bit_pattern(value).to_bytes(16, sys.byteorder)
    return np.array(patterns, "V16").view(QUAD)


def _bit_pattern(value: arb) -> int:
    """Of the quad that is nearest to a ball's midpoint."""
    significand, power = map(int, value.mid().man_exp())
    sign, size = _SIGN if significand < 0 else 0, abs(significand)
    binade = max(power + size.bit_length() - PRECISION - _LEAST_POWER, 0) if size else 0
    dropped = _LEAST_POWER + binade - power
    size = ((size >> (dropped - 1)) + 1) >> 1 if dropped > 0 else size << -dropped
    # The leading one adds to the exponent's field, as does a carry from the rounding.
    return sign | min((binade << _FRACTION) + size, _INFINITY)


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
