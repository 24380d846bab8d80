"""Steps that slide a window over an array: pooling and convolution."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xla_ops.numbers.formats import Array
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
    """A view with the position of a window first, and then the place in it, over the last axes."""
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
    view: Any = sliding_window_view(padded, reach, axes)
    return view[(..., *(slice(None, None, by) for by in (*strides, *gaps)))]


def _pooled(step: Equation, x: Array, fill: Any) -> Array:
    """Each window's values along one last axis."""
    p = step.eqn.params
    shape = p["window_dimensions"], p["window_strides"], p["padding"]
    view = _windows(x, fill, *shape, p.get("base_dilation"), p.get("window_dilation"))
    return view.reshape(*view.shape[: x.ndim], math.prod(shape[0]))


def extreme(x: Array, sign: int) -> Any:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).max if sign > 0 else np.iinfo(x.dtype).min
    return sign > 0 if x.dtype.kind == "b" else sign * np.inf


def _chosen(step: Equation, x: Array) -> Array:
    """The flat index of each window's largest or smallest value, or -1 if that is padding."""
    largest = step.eqn.params["select_prim"].name == "ge"
    best = _pooled(step, x if largest else -x, -np.inf).argmax(-1, keepdims=True)
    numbered = _pooled(step, np.arange(x.size).reshape(x.shape), -1)
    return np.take_along_axis(numbered, best, -1)[..., 0]


def _scattered(step: Equation, source: Array, x: Array) -> Array:
    result = np.zeros(x.size + 1, source.dtype)
    np.add.at(result, _chosen(step, x), source)
    return result[:-1].reshape(x.shape)


def _convolution(step: Equation, x: Array, kernel: Array) -> Array:
    p = step.eqn.params
    left, right, out = p["dimension_numbers"]
    x, kernel = x.transpose(left), kernel.transpose(right)
    shape = kernel.shape[2:], p["window_strides"], p["padding"]
    view = _windows(x, 0, *shape, p["lhs_dilation"], p["rhs_dilation"])
    by_batch = p["batch_group_count"] > 1
    groups = p["batch_group_count"] * p["feature_group_count"]
    terms = (1, *range(x.ndim, view.ndim)), range(1, kernel.ndim)
    pairs = zip(np.split(view, groups, int(not by_batch)), np.split(kernel, groups), strict=True)
    result = np.concatenate([np.tensordot(*pair, terms) for pair in pairs], -1)
    return np.moveaxis(result, -1, 1).transpose(np.argsort(out))


def convolution_terms(step: Equation) -> int:
    shape = step.eqn.invars[1].aval.shape
    return math.prod(shape[axis] for axis in step.eqn.params["dimension_numbers"].rhs_spec[1:])


RULES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _convolution,
    "reduce_window_sum": lambda step, x: _pooled(step, x, 0).sum(-1),
    "reduce_window_max": lambda step, x: _pooled(step, x, extreme(x, -1)).max(-1),
    "reduce_window_min": lambda step, x: _pooled(step, x, extreme(x, 1)).min(-1),
    "select_and_scatter_add": _scattered,
    "select_and_gather_add": lambda step, tangents, x: np.append(tangents, 0)[_chosen(step, x)],
}
