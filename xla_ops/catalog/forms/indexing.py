"""The forms of the ops that take indices as operands, or give them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import NUMBERS, WITH_SETTINGS, Choices, Form, Structural
from xla_ops.catalog.layouts import Shape
from xla_ops.catalog.primitives.movement import gathered
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOATS, INTEGERS, Array, DType


def _index_dtype(c: Choices) -> DType:
    return np.dtype(c.one_of("index_dtype", "int32", "uint8", "int8", "uint32", crossed=True))


def _starts(c: Choices, shape: Shape, sizes: Shape) -> list[Array]:
    """The start of a dynamic slice on each axis. One that is out of range is clamped."""
    dtype = _index_dtype(c)
    low, high = formats.integer_range(dtype)
    where = c.one_of("start", "inside", "last", "beyond", "negative", "largest", crossed=True)
    c.require(where != "negative" or low < 0)
    is_long = c.one_of("axis_too_long_for_index", False, True, crossed=True)
    c.require(is_long == (max(shape) > high))
    starts = []
    for last in np.subtract(shape, sizes).tolist():
        places = {"inside": last * 2 // 3, "last": last, "beyond": last + 1, "negative": -1}
        starts.append(np.asarray(min(places.get(where, high), high), dtype))
    return starts


def _sizes(c: Choices, name: str, shape: Shape) -> Shape:
    halves, ones = tuple((n + 1) // 2 for n in shape), tuple(min(n, 1) for n in shape)
    return c.one_of(name, halves, ones, (*ones[:1], *shape[1:]), shape, (0, *shape[1:]))


def dynamic_slice(c: Choices) -> Form:
    """A slice whose starts are operands. They are clamped so that it fits."""
    shape = c.shape()
    sizes = _sizes(c, "slice_sizes", shape)

    def function(x: jax.Array, *starts: jax.Array) -> jax.Array:
        return lax.dynamic_slice(x, starts, sizes, allow_negative_indices=False)

    return Form(function, [c.values(shape)], _starts(c, shape, sizes))


def dynamic_update_slice(c: Choices) -> Form:
    """Overwrites a slice whose starts are operands. They are clamped so that it fits."""
    shape = c.shape()
    sizes, overlaps = _sizes(c, "update", shape), c.flag("update_from_operand")

    def function(x: jax.Array, update: jax.Array, *starts: jax.Array) -> jax.Array:
        # Done in place, this would overwrite what is still to be read.
        update = lax.slice(x, [0] * x.ndim, sizes) if overlaps else update
        return lax.dynamic_update_slice(x, update, starts, allow_negative_indices=False)

    return Form(function, [c.values(shape), c.values(sizes)], _starts(c, shape, sizes))


@dataclass(frozen=True)
class _Slices:
    """The slices that a gather reads, or that a scatter writes."""

    numbers: lax.GatherDimensionNumbers
    sizes: Shape
    indices: Array
    options: dict[str, Any]


def _slices(c: Choices, shape: Shape) -> _Slices:
    axes = tuple(range(len(shape)))
    indexed = c.one_of("start_index_map", axes[:1], axes[-1:], axes[:2], axes[::-1], ())
    batching = tuple(axis for axis in axes if axis not in indexed)[:1] if c.flag("batching") else ()
    width = c.one_of("width", 0, 1, 2)  # Of a slice on an indexed axis. With 0 that is collapsed.
    short_by = c.one_of("short_by", 0, 1)
    sizes = tuple(
        max(width, 1) if axis in indexed else 1 if axis in batching else max(n - short_by, 0)
        for axis, n in enumerate(shape)
    )
    c.require(np.less_equal(sizes, shape).all())
    collapsed = () if width else tuple(sorted(indexed))
    batch = (*c.one_of("batch", (5,), (), (3, 4), (0,), (130,)), *(shape[a] for a in batching))
    count = len(shape) - len(collapsed) - len(batching)
    offsets = range(len(batch), len(batch) + count)
    placed = c.one_of("offset_dims", tuple(offsets), tuple(range(count)), (0, *offsets[1:])[:count])
    paired = (len(batch) - 1,) if batching else ()
    numbers = lax.GatherDimensionNumbers(placed, collapsed, indexed, batching, paired)
    kinds = "repeated", "out_of_range", "sorted", "unique"
    kind, dtype = c.one_of("indices", *kinds, crossed=True), _index_dtype(c)
    mode = c.one_of("mode", "clip", "fill", "promise_in_bounds", crossed=True)
    c.require(kind != "out_of_range" or mode != "promise_in_bounds")
    c.require(kind != "sorted" or not batching)
    indices = _indices(c, kind, dtype, batch, [(shape[axis], sizes[axis]) for axis in indexed])
    promises = {"indices_are_sorted": kind == "sorted", "unique_indices": kind == "unique"}
    return _Slices(numbers, sizes, indices, {"mode": mode, **promises})


def _indices(
    c: Choices, kind: str, dtype: DType, batch: Shape, axes: Sequence[tuple[int, int]]
) -> Array:
    """A start for each slice. `axes` has the length of each indexed axis, and of a slice on it."""
    (low, high), count = formats.integer_range(dtype), math.prod(batch)
    if not axes:
        c.require(kind == "repeated")
        return np.zeros((*batch, 0), dtype)
    lengths, sizes = np.transpose(axes)
    lasts = np.minimum(lengths - sizes, high)
    starts = c.rng.integers(0, lasts, (count, len(axes)), endpoint=True)
    if kind == "unique":
        apart = np.arange(0, lasts[0] + 1, sizes[0])
        c.require(count <= apart.size)
        starts[:, 0] = c.rng.permutation(apart)[:count]
    elif kind == "out_of_range":
        # It is open whether a scatter drops all of a slice that is partly outside, so none is.
        outside = np.resize([lengths[-1], -sizes[-1], high, low], count)
        is_usable = (
            (low <= outside) & (outside <= high) & ((outside < 0) | (outside >= lengths[-1]))
        )
        starts[:, -1] = np.where(is_usable & (np.arange(count) % 5 < 4), outside, starts[:, -1])
    else:
        starts[:1] = starts[-1:] = lasts
    if kind == "sorted":
        starts = np.sort(starts, 0)
    return starts.reshape(*batch, len(axes)).astype(dtype)


def gather(c: Choices) -> Form:
    """Reads a slice at each of many starts. One that is out of range is clamped, or filled."""
    shape = c.shape(1, 3)
    slices = _slices(c, shape)

    def function(x: jax.Array, indices: jax.Array) -> jax.Array:
        return lax.gather(x, indices, slices.numbers, slices.sizes, fill_value=1, **slices.options)

    return Form(function, [c.values(shape)], [slices.indices])


def scatter(c: Choices) -> Form:
    """Sets or combines a slice at each of many starts. One out of range is clamped, or dropped."""
    shape = c.shape(1, 3)
    slices = _slices(c, shape)
    how = c.one_of("combine", "add", "set", "max", "min", "mul", "sub")
    c.require(c.dtype.kind != "c" or how in ("add", "set", "sub"))
    terms = math.prod(slices.indices.shape[:-1])
    make = c.values if how == "set" else partial(c.small_integers, terms=terms)
    # Which of two updates of an element is set is open, so they are equal.
    updates = gathered(make(shape), slices.indices, slices.numbers, slices.sizes)
    if how == "mul":
        updates = c.rng.choice([-1, 1], updates.shape).astype(c.dtype)
    elif how != "set":
        updates = make(updates.shape)
    write: Any = lax.scatter if how == "set" else getattr(lax, f"scatter_{how}")

    def function(x: jax.Array, updates: jax.Array, indices: jax.Array) -> jax.Array:
        numbers = lax.ScatterDimensionNumbers(*slices.numbers)
        return write(x, indices, updates, numbers, **slices.options)

    return Form(
        function, [make(shape), updates], [slices.indices], 0 if how == "set" else terms + 1
    )


def _keys(c: Choices, shape: Shape, *specials: float) -> Array:
    kind = c.one_of("keys", "tied", "special", "distinct", "equal")
    if kind == "distinct":
        return c.distinct(shape)
    keys = c.small_integers(shape) if kind != "equal" else np.ones(shape, c.dtype)
    if kind == "special":
        extremes = specials if c.dtype in FLOATS else formats.integer_range(c.dtype)
        some = c.rng.choice(np.array(extremes, c.dtype), shape)
        return np.where(c.rng.random(shape) < 0.5, some, keys)
    return keys


def sort(c: Choices) -> Form:
    """Sorts arrays along an axis by the first few. NaN comes last, and -0 ties with 0."""
    shape = c.shape(1, 3)
    axis, is_stable = c.axis("dimension", len(shape)), not c.flag("unstable")
    keys = [_keys(c, shape, np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0)]
    if c.flag("second_key"):
        keys.append(c.rng.integers(3, size=shape, dtype=np.int32))
    places = np.indices(shape, np.int32)[axis]
    operands = keys if c.flag("keys_only") else [*keys, places]
    # An unstable sort may leave ties in any order, so their places become a last key.
    count = len(keys) if is_stable else len(operands)

    def function(*operands: jax.Array) -> Sequence[jax.Array]:
        return lax.sort(operands, axis, is_stable, count)

    is_specified = is_stable or len(operands) > len(keys)
    return Form(function, operands, terms=0 if is_specified else 1)


def top_k(c: Choices) -> Form:
    """The largest values along the last axis, and their indices. Of equals, the first comes first."""
    shape = c.shape(1, 3)
    k = c.one_of("k", min(shape[-1], 3), min(shape[-1], 1), 0, shape[-1] // 2, shape[-1])
    return Form(partial(lax.top_k, k=k), [_keys(c, shape, np.inf, -np.inf)])


OPS = (
    Structural(dynamic_slice, contexts=(*WITH_SETTINGS, "fused")),
    Structural(dynamic_update_slice, contexts=(*WITH_SETTINGS, "fused")),
    Structural(gather, contexts=(*WITH_SETTINGS, "fused")),
    Structural(scatter, takes=NUMBERS, contexts=WITH_SETTINGS),
    Structural(sort, takes=(*FLOATS, *INTEGERS)),
    Structural(top_k, takes=(*FLOATS, *INTEGERS)),
)
