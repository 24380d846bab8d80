"""Records of the primitives that only move values about.

Where that is intricate, as in a gather or a pad, JAX is asked to move an array of the values' indices,
and NumPy then picks the values. So no value passes through XLA.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Primitive, Rounding
from xla_ops.program.program import Equation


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


def _rearranged(equation: Equation, *args: Array) -> Any:
    """Any primitive whose results hold only values of its operands, or a gather's fill value."""
    params, values, indices = dict(equation.params), args, args[len(args) :]
    if equation.name == "gather":
        fill, params["fill_value"] = params["fill_value"], 0
        values, indices = args[:1], args[1:]
    pool = np.concatenate([np.zeros(1, args[0].dtype), *(array.ravel() for array in values)])
    if equation.name == "gather" and fill is not None:
        pool[0] = fill

    def places() -> Any:
        ends = itertools.pairwise(np.cumsum([1, *(array.size for array in values)]))
        numbered = (np.arange(*pair).reshape(a.shape) for pair, a in zip(ends, values, strict=True))
        assert equation.source
        return equation.source.primitive.bind(
            *map(jax.numpy.asarray, (*numbered, *indices)), **params
        )

    return jax.tree.map(pool.__getitem__, _remembered(equation, indices, places))


def scatter(combine: np.ufunc | None) -> Callable[..., Array]:
    """The meaning of a scatter that combines updates with this function, or with None sets them."""

    def rule(equation: Equation, x: Array, indices: Array, updates: Array) -> Array:
        def places() -> Any:
            """Where each update goes, or -1: what the matching gather would read."""
            dims, mode = equation.params["dimension_numbers"], equation.params["mode"]
            lengths = (updates.shape[axis] for axis in dims.update_window_dims)
            single = (*dims.inserted_window_dims, *dims.operand_batching_dims)
            sizes = [1 if axis in single else next(lengths) for axis in range(x.ndim)]
            mode = "clip" if mode == lax.GatherScatterMode.CLIP else "fill"
            numbered = np.arange(x.size).reshape(x.shape)
            same = lax.GatherDimensionNumbers(*dims)
            return lax.gather(numbered, indices, same, sizes, mode=mode, fill_value=-1)

        if not x.size:
            return x
        result = np.append(x, np.zeros(1, updates.dtype))
        where = _remembered(equation, [indices], places)
        if combine:
            combine.at(result, where, updates)
        else:
            result[where] = updates
        return result[:-1].reshape(x.shape)

    return rule


def _sort(equation: Equation, *args: Array) -> list[Array]:
    axis = equation.params["dimension"]
    order = np.lexsort(args[: equation.params["num_keys"]][::-1], axis)
    return [np.take_along_axis(array, order, axis) for array in args]


def _top_k(equation: Equation, x: Array) -> list[Array]:
    axis = equation.params.get("axis", -1)
    flipped = np.flip(x, axis)
    # Unlike a sort, it puts 0 above -0.
    backwards = np.flip(np.lexsort([~np.signbit(flipped), flipped], axis), axis)
    order = x.shape[axis] - 1 - np.take(backwards, np.arange(equation.params["k"]), axis)
    return [np.take_along_axis(x, order, axis), order]


_UNCHANGED = (
    *("copy", "device_put", "name", "optimization_barrier", "stage", "stop_gradient"),
    *("sharding_constraint", "layout_constraint", "reshard", "relayout", "xla_metadata_value"),
    *("multiple_of", "max_contiguous"),
)
_MEANINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNCHANGED, lambda _, *args: [*args]),
    **dict.fromkeys(("pad", "gather", "split", "stack", "unstack", "tile"), _rearranged),
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    **dict.fromkeys(("empty", "empty2"), lambda equation: np.zeros(equation.result.shape)),
    "broadcast_in_dim": _broadcast,
    "broadcast_to": lambda equation, x: np.broadcast_to(x, equation.result.shape, subok=True),
    "concatenate": lambda equation, *args: np.concatenate(args, equation.params["dimension"]),
    "dynamic_slice": lambda equation, x, *starts: x[_window(x, starts, equation.result.shape)],
    "dynamic_update_slice": _updated,
    "iota": _iota,
    "rev": lambda equation, x: np.flip(x, equation.params["dimensions"]),
    "select_n": _select,
    "slice": _slice,
    "sort": _sort,
    "top_k": _top_k,
    # `xla_ops.rounded` uses this one to add up the two gradients of a value itself.
    "twice": lambda _, x: [x, x],
    "transpose": lambda equation, x: x.transpose(equation.params["permutation"]),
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
