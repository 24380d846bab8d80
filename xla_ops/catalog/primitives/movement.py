"""Records of the primitives that only move values about.

Their indexing is written in NumPy, from the StableHLO specification. Only the order of ties in an
unstable sort, which that leaves open, is taken from the device.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Primitive, Rounding
from xla_ops.program.program import Equation, Program

_TIES_AS_ON_DEVICE = "ties as on the device"


def _broadcast(equation: Equation, x: Array) -> Array:
    shape = [1] * equation.result.ndim
    for axis, length in zip(equation.params["broadcast_dimensions"], x.shape, strict=True):
        shape[axis] = length
    return np.broadcast_to(x.reshape(shape), equation.result.shape, subok=True)


def _reshape(equation: Equation, x: Array) -> Array:
    order = equation.params.get("dimensions") if equation.name == "reshape" else None
    return (x.transpose(order) if order else x).reshape(equation.result.shape)


def _slice(equation: Equation, x: Any) -> Array:
    p = equation.params
    return x[
        (*map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim), ...)
    ]


def _window(x: Array, starts: Sequence[Array], shape: Sequence[int]) -> tuple[Any, ...]:
    """The index of a dynamic slice, whose starts are clamped so that it fits."""
    firsts = (min(max(int(s), 0), n - k) for s, n, k in zip(starts, x.shape, shape, strict=True))
    return (*(slice(first, first + k) for first, k in zip(firsts, shape, strict=True)), ...)


def _updated(_: Equation, x: Array, update: Array, *starts: Array) -> Array:
    result = x.astype(np.result_type(x, update))
    result[_window(x, starts, update.shape)] = update
    return result


def _iota(equation: Equation) -> Array:
    axis, shape = equation.params["dimension"], equation.result.shape
    counts = np.arange(shape[axis]).astype(
        float if equation.result.is_float else equation.result.dtype
    )
    return np.broadcast_to(counts.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)


def _select(_: Equation, which: Array, *cases: Array) -> Array:
    if len(cases) == 2:
        return np.where(which, cases[1], cases[0])
    return np.stack(cases)[
        (np.clip(which, 0, len(cases) - 1), *np.indices(cases[0].shape, sparse=True))
    ]


def _remembered(equation: Equation, indices: Sequence[Array], work: Callable[[], Any]) -> Any:
    """The result of `work`, which is kept for as long as the equation gets the same indices."""
    key = tuple(array.tobytes() for array in indices)
    if (last := equation.cache.get("indices")) is None or last[0] != key:
        with jax.enable_x64(True):
            last = equation.cache["indices"] = key, jax.tree.map(np.asarray, work())
    return last[1]


def _pad(equation: Equation, x: Array, padding: Array) -> Array:
    dtype = np.result_type(x, padding)
    result = np.broadcast_to(padding, equation.result.shape).astype(dtype)
    sources: list[Any] = []
    targets: list[Any] = []
    for axis, (low, _, interior) in enumerate(equation.params["padding_config"]):
        places = low + np.arange(x.shape[axis]) * (interior + 1)
        kept = np.flatnonzero((places >= 0) & (places < result.shape[axis]))
        if not kept.size:
            return result
        sources.append(slice(kept[0], kept[-1] + 1))
        targets.append(slice(places[kept[0]], places[kept[-1]] + 1, interior + 1))
    result[*targets] = x[*sources]
    return result


def gathered(
    x: Array,
    indices: Array,
    dims: lax.GatherDimensionNumbers,
    sizes: Sequence[int],
    fill: Any = None,
) -> Array:
    """StableHLO's gather, whose starts are clamped. With a `fill`, such a slice is that instead."""
    batch, dropped = indices.shape[:-1], (*dims.collapsed_slice_dims, *dims.operand_batching_dims)
    shape = [*batch, *(size for axis, size in enumerate(sizes) if axis not in dropped)]
    starts, is_inside = [np.zeros(batch, np.int64)] * x.ndim, np.ones(batch, bool)
    for column, axis in enumerate(dims.start_index_map):
        wanted, last = indices[..., column], x.shape[axis] - sizes[axis]
        is_inside &= (wanted >= 0) & (wanted <= last)
        starts[axis] = np.where(wanted > last, last, np.maximum(wanted, 0).astype(np.int64))
    places = np.indices(batch, sparse=True)
    for axis, of_indices in zip(
        dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True
    ):
        starts[axis] = np.broadcast_to(places[of_indices], batch)
    if 0 in shape:
        slices = np.zeros(shape, x.dtype)
    else:
        # This view has an axis for each coordinate of a start, and then the axes of the slice there.
        slices = np.array(quad.sliding_windows(x, sizes)[*starts], copy=None if batch else True)
    if fill is not None:
        slices[~is_inside] = fill
    return np.moveaxis(slices.reshape(shape), range(len(batch), len(shape)), dims.offset_dims)


def _gather(equation: Equation, x: Array, indices: Array) -> Array:
    p, fill = equation.params, None
    if p["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        fill = 0 if p["fill_value"] is None else p["fill_value"]
    return gathered(x, indices, p["dimension_numbers"], p["slice_sizes"], fill)


def _split(equation: Equation, x: Array) -> list[Array]:
    return np.split(x, np.cumsum(equation.params["sizes"])[:-1], equation.params["axis"])


def scatter_places(equation: Equation, x: Array, indices: Array, updates: Array) -> Array:
    """The flat index in x at which each update lands, or -1: what the matching gather would read."""

    def places() -> Any:
        dims, mode = equation.params["dimension_numbers"], equation.params["mode"]
        lengths = (updates.shape[axis] for axis in dims.update_window_dims)
        single = (*dims.inserted_window_dims, *dims.operand_batching_dims)
        sizes = [1 if axis in single else next(lengths) for axis in range(x.ndim)]
        fill = None if mode == lax.GatherScatterMode.CLIP else -1
        numbered = np.arange(x.size).reshape(x.shape)
        return gathered(numbered, indices, lax.GatherDimensionNumbers(*dims), sizes, fill)

    return _remembered(equation, [indices], places)


def scatter(combine: np.ufunc | None) -> Callable[..., Array]:
    """The meaning of a scatter that combines updates with this function, or with None sets them."""

    def rule(equation: Equation, x: Array, indices: Array, updates: Array) -> Array:
        if not x.size:
            return x
        result = np.append(x, np.zeros(1, updates.dtype))
        where = scatter_places(equation, x, indices, updates)
        if combine:
            combine.at(result, where, updates)
        else:
            result[where] = updates
        return result[:-1].reshape(x.shape)

    return rule


def _sort(equation: Equation, *args: Array) -> list[Array]:
    axis = equation.params["dimension"]
    order = np.lexsort(args[: equation.params["num_keys"]][::-1], axis)
    if equation.cache.get(_TIES_AS_ON_DEVICE):
        order = _with_ties_as_on_device(equation, args[: equation.params["num_keys"]], order)
    return [np.take_along_axis(array, order, axis) for array in args]


def _with_ties_as_on_device(equation: Equation, keys: Sequence[Array], order: Array) -> Array:
    """An unstable sort may leave equal keys in any order, so the device's is taken if it is a right one."""
    axis, is_step = equation.params["dimension"], np.zeros(order.shape, bool)
    for key in (np.take_along_axis(key, order, axis) for key in keys):
        before = np.roll(key, 1, axis)
        is_step |= (key != before) & ((key == key) | (before == before))
    rising = np.cumsum(is_step, axis, np.int32)
    ranks = np.take_along_axis(rising, np.argsort(order, axis), axis)
    places = np.indices(order.shape, np.int32)[axis]
    operands: Any = ranks, places
    theirs = _remembered(equation, [ranks], lambda: lax.sort(operands, axis, is_stable=False)[1])
    is_permutation = np.array_equal(np.sort(theirs, axis), places)
    is_right = is_permutation and np.array_equal(np.take_along_axis(ranks, theirs, axis), rising)
    return theirs if is_right else order


def follow_unstable_sorts(own: Program, formulas: Sequence[Program]) -> None:
    """If a function leaves the order of ties to the device, so do the formulas that leave it open."""

    def unstable(program: Program) -> list[Equation]:
        sorts = (each for each in program.all_equations() if each.name == "sort")
        return [each for each in sorts if not each.params["is_stable"] and len(each.operands) > 1]

    for program in (own, *formulas) if unstable(own) else ():
        for equation in unstable(program):
            equation.cache[_TIES_AS_ON_DEVICE] = True


def _top_k(equation: Equation, x: Array) -> list[Array]:
    axis = equation.params.get("axis", -1)
    flipped = np.flip(x, axis)
    # Unlike a sort, it puts 0 above -0, and a negative NaN below all else.
    is_positive = ~np.signbit(flipped)
    keys = [is_positive, flipped, is_positive | (flipped == flipped)]
    backwards = np.flip(np.lexsort(keys, axis), axis)
    order = x.shape[axis] - 1 - np.take(backwards, np.arange(equation.params["k"]), axis)
    return [np.take_along_axis(x, order, axis), order]


_UNCHANGED = (
    *("copy", "device_put", "name", "optimization_barrier", "stage", "stop_gradient"),
    *("sharding_constraint", "layout_constraint", "reshard", "relayout", "xla_metadata_value"),
    *("multiple_of", "max_contiguous"),
)
_MEANINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNCHANGED, lambda _, *args: [*args]),
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    **dict.fromkeys(("empty", "empty2"), lambda equation: np.zeros(equation.result.shape)),
    "broadcast_in_dim": _broadcast,
    "broadcast_to": lambda equation, x: np.broadcast_to(x, equation.result.shape, subok=True),
    "concatenate": lambda equation, *args: np.concatenate(args, equation.params["dimension"]),
    "dynamic_slice": lambda equation, x, *starts: x[_window(x, starts, equation.result.shape)],
    "dynamic_update_slice": _updated,
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "rev": lambda equation, x: np.flip(x, equation.params["dimensions"]),
    "select_n": _select,
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "stack": lambda equation, *args: np.stack(args, equation.params["axis"]),
    "tile": lambda equation, x: np.tile(x, equation.params["reps"]),
    "top_k": _top_k,
    # `xla_ops.rounded` uses this one to add up the two gradients of a value itself.
    "twice": lambda _, x: [x, x],
    "transpose": lambda equation, x: x.transpose(equation.params["permutation"]),
    "unstack": lambda equation, x: [*np.moveaxis(x, equation.params["axis"], 0)],
}
RECORDS = (
    *(Primitive(name, Rounding.MOVE, meaning) for name, meaning in _MEANINGS.items()),
    # With a function of its own, as from `x.at[i].apply(f)`, a scatter does more than move.
    Primitive(
        "scatter",
        Rounding.MOVE,
        scatter(None),
        supports=lambda equation: equation.params["update_jaxpr"] is None,
    ),
)
