"""The primitives that slide a window over an array: pooling, its gradients, and convolution."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Disturb, Primitive, Rounding
from xla_ops.program.program import Equation


def _windows(
    x: Array,
    fill: Any,
    lengths: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    spread: Sequence[int] | None,
    gaps: Sequence[int] | None,
) -> Array:
    """Every window over the last axes of x, with the windows' positions before the places in one.

    `spread` is the dilation of x, and `gaps` that of the window.
    """
    ones, axes = [1] * len(lengths), tuple(range(-len(lengths), 0))
    spread, gaps = spread or ones, gaps or ones
    inner = [max((x.shape[axis] - 1) * by + 1, 0) for axis, by in zip(axes, spread, strict=True)]
    padded: Any = np.full((*x.shape[: x.ndim - len(axes)], *inner), fill, x.dtype)
    padded[(..., *(slice(None, None, by) for by in spread))] = x
    widths = [(0, 0)] * (x.ndim - len(axes)) + [(max(a, 0), max(b, 0)) for a, b in padding]
    padded = np.pad(padded, widths, constant_values=fill)
    padded = padded[(..., *(slice(max(-a, 0), b if b < 0 else None) for a, b in padding))]
    reach = [(length - 1) * gap + 1 for length, gap in zip(lengths, gaps, strict=True)]
    if any(n < k for n, k in zip(padded.shape[x.ndim - len(axes) :], reach, strict=True)):
        fits = zip(axes, reach, strides, strict=True)
        counts = (max((padded.shape[axis] - k) // by + 1, 0) for axis, k, by in fits)
        return np.zeros((*x.shape[: x.ndim - len(axes)], *counts, *lengths), x.dtype)
    view: Any = quad.sliding_windows(padded, reach, axes)
    return view[(..., *(slice(None, None, by) for by in (*strides, *gaps)))]


def _pooled(equation: Equation, x: Array, fill: Any) -> Array:
    """Each window's values along one last axis."""
    p = equation.params
    shape = p["window_dimensions"], p["window_strides"], p["padding"]
    view = _windows(x, fill, *shape, p.get("base_dilation"), p.get("window_dilation"))
    return view.reshape(*view.shape[: x.ndim], math.prod(shape[0]))


def extreme(x: Array, sign: int) -> Any:
    """The largest value of the dtype of x, or for a negative `sign` the smallest."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).max if sign > 0 else np.iinfo(x.dtype).min
    return sign > 0 if x.dtype.kind == "b" else sign * np.inf


def _chosen(equation: Equation, x: Array) -> Array:
    """The flat index of each window's largest or smallest value, or -1 if that is padding."""
    largest = equation.params["select_prim"].name == "ge"
    # Padding must lose to every integer, and an unsigned one has no negative.
    x = x.astype(float) if x.dtype.kind in "iub" else x
    best = _pooled(equation, x if largest else -x, -np.inf).argmax(-1, keepdims=True)
    numbered = _pooled(equation, np.arange(x.size).reshape(x.shape), -1)
    return np.take_along_axis(numbered, best, -1)[..., 0]


def _scattered(equation: Equation, source: Array, x: Array) -> Array:
    result = np.zeros(x.size + 1, source.dtype)
    np.add.at(result, _chosen(equation, x), source)
    return result[:-1].reshape(x.shape)


def _scattered_with_noise(
    equation: Equation, disturb: Disturb, source: Array, x: Array
) -> list[Array]:
    """Where windows overlap, an element is a sum, whose terms may cancel."""
    result = _scattered(equation, source, x)
    if not equation.result.is_float:
        return [result]
    return [disturb(result, _scattered(equation, abs(source), x))]


def convolution(equation: Equation, x: Array, kernel: Array) -> Array:
    p = equation.params
    left, right, out = p["dimension_numbers"]
    x, kernel = x.transpose(left), kernel.transpose(right)
    shape = kernel.shape[2:], p["window_strides"], p["padding"]
    view = _windows(x, 0, *shape, p["lhs_dilation"], p["rhs_dilation"])
    by_batch = p["batch_group_count"] > 1
    groups = p["batch_group_count"] * p["feature_group_count"]

    def product(windows: Array, filters: Array) -> Array:
        windows, terms = np.moveaxis(windows, 1, x.ndim - 1), math.prod(filters.shape[1:])
        places = windows.shape[: x.ndim - 1]
        rows = windows.reshape(math.prod(places), terms)
        return quad.matmul(rows, filters.reshape(len(filters), terms).T).reshape(
            *places, len(filters)
        )

    pairs = zip(np.split(view, groups, int(not by_batch)), np.split(kernel, groups), strict=True)
    result = np.concatenate([product(*pair) for pair in pairs], -1)
    return np.moveaxis(result, -1, 1).transpose(np.argsort(out))


def _window_size(equation: Equation) -> int:
    return math.prod(equation.params["window_dimensions"])


def _gathered(equation: Equation, tangents: Array, x: Array) -> Array:
    return np.append(tangents, 0)[_chosen(equation, x)]


RECORDS = (
    Primitive(
        "reduce_window_sum", Rounding.SUM, lambda e, x: _pooled(e, x, 0).sum(-1), _window_size
    ),
    Primitive(
        "reduce_window_max",
        Rounding.EXACT,
        lambda e, x: _pooled(e, x, extreme(x, -1)).max(-1),
        _window_size,
    ),
    Primitive(
        "reduce_window_min",
        Rounding.EXACT,
        lambda e, x: _pooled(e, x, extreme(x, 1)).min(-1),
        _window_size,
    ),
    Primitive(
        "select_and_scatter_add", Rounding.NORMWISE, _scattered, with_noise=_scattered_with_noise
    ),
    Primitive("select_and_gather_add", Rounding.EXACT, _gathered),
)
