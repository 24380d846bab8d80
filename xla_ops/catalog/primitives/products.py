"""Records of the matrix products: dots, ragged dots and convolutions."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from xla_ops.catalog.primitives import windows
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Primitive, Rounding
from xla_ops.program.program import Equation

# Axes of the left operand, and the matching ones of the right.
_AxisPairs = tuple[Sequence[int], Sequence[int]]


def _promoting(function: Callable[..., Array]) -> Callable[..., Array]:
    """Widens integer operands first, since they may be narrower than the product."""

    def evaluate(equation: Equation, a: Array, b: Array, *rest: Array) -> Array:
        if not (quad.is_real(a) or quad.is_real(b)):
            wide = np.float64 if equation.result.is_float else np.int64
            a, b = a.astype(wide), b.astype(wide)
        return function(equation, a, b, *rest)

    return evaluate


def _contract(a: Array, b: Array, summed: _AxisPairs, batch: _AxisPairs) -> Array:
    """A dot as one batched matmul, with its axes in the order batch, left, right."""

    def stack(x: Array, side: int) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*batch[side], *summed[side])]
        groups = batch[side], free, summed[side]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([axis for group in groups for axis in group]).reshape(sizes)

    return quad.matmul(stack(a, 0), stack(b, 1).mT)


def _dot(equation: Equation, a: Array, b: Array) -> Array:
    return _contract(a, b, *equation.params["dimension_numbers"]).reshape(equation.result.shape)


def _ragged_dot(equation: Equation, a: Array, b: Array, sizes: Array) -> Array:
    numbers = equation.params["ragged_dot_dimension_numbers"]
    summed, batch = numbers.dot_dimension_numbers
    (axis,), grouped = numbers.lhs_ragged_dimensions, numbers.rhs_group_dimensions
    groups = np.searchsorted(np.cumsum(sizes), np.arange(a.shape[axis]), "right")
    result = np.zeros(equation.result.shape, np.result_type(a, b))
    for group in range(len(sizes)):
        rows = np.flatnonzero(groups == group)
        if grouped:
            part = _contract(a.take(rows, axis), b.take([group], *grouped), summed, batch)
            place = axis - sum(k < axis for k in summed[0])
            shape = (*result.shape[:place], len(rows), *result.shape[place + 1 :])
            result.swapaxes(0, place)[rows] = part.reshape(shape).swapaxes(0, place)
        else:
            same = summed[1][summed[0].index(axis)]
            part = _contract(a.take(rows, axis), b.take(rows, same), summed, batch)
            result[group] = part.reshape(result.shape[1:])
    return result


def _dot_terms(equation: Equation) -> int:
    (summed, _), _ = equation.params["dimension_numbers"]
    return math.prod(equation.operands[0].shape[axis] for axis in summed)


def _ragged_terms(equation: Equation) -> int:
    summed, _ = equation.params["ragged_dot_dimension_numbers"].dot_dimension_numbers
    return math.prod(equation.operands[0].shape[axis] for axis in summed[0])


def _has_no_batch(equation: Equation) -> bool:
    _, (batch, _) = equation.params["ragged_dot_dimension_numbers"].dot_dimension_numbers
    has_offset = equation.params["group_offset"] is not None
    return not (batch or equation.operands[2].ndim > 1 or has_offset)


def _convolution_terms(equation: Equation) -> int:
    shape = equation.operands[1].shape
    return math.prod(shape[axis] for axis in equation.params["dimension_numbers"].rhs_spec[1:])


RECORDS = (
    Primitive("dot_general", Rounding.SUM, _promoting(_dot), _dot_terms, "dot"),
    Primitive(
        "ragged_dot_general",
        Rounding.SUM,
        _promoting(_ragged_dot),
        _ragged_terms,
        "ragged dot",
        _has_no_batch,
    ),
    Primitive(
        "conv_general_dilated",
        Rounding.SUM,
        _promoting(windows.convolution),
        _convolution_terms,
        "convolution",
    ),
    # An audit lists these, but a formula cannot use them.
    Primitive("dot_general_ext", Rounding.SUM, None, matrix_product="dot"),
    *(
        Primitive(name, Rounding.SUM, None, matrix_product="scaled dot")
        for name in ("scaled_dot", "scaled_matmul", "scaled_matmul_wrapper")
    ),
)
