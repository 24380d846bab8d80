"""The forms of the ops that move elements to places which their attributes fix."""

import math
from functools import partial

import jax
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import NUMBERS, WITH_SETTINGS, Choices, Form, Structural
from xla_ops.numbers.formats import BOOL, FLOATS, INTEGERS


def transpose(c: Choices) -> Form:
    """Permutes the axes."""
    shape = c.shape()
    axes = tuple(range(len(shape)))
    swapped = (*axes[:-2], *axes[-2:][::-1])
    order = c.one_of("permutation", axes[::-1], axes[1:] + axes[:1], axes[-1:] + axes[:-1], swapped)
    return Form(partial(lax.transpose, permutation=order), [c.values(shape)])


def reverse(c: Choices) -> Form:
    """Reverses the elements along some axes."""
    shape = c.shape()
    axes = tuple(range(len(shape)))
    chosen = c.one_of("dimensions", axes[-1:], axes[:1], axes, axes[::-2])
    return Form(partial(lax.rev, dimensions=chosen), [c.values(shape)])


def reshape(c: Choices) -> Form:
    """Gives the elements another shape, in row-major order."""
    shape = c.shape()
    size = math.prod(shape)
    sizes = c.one_of("new_sizes", (size,), shape[::-1], (1, size, 1), (shape[-1], *shape[:-1]))
    order = c.order("dimensions", len(shape))
    return Form(lambda x: lax.reshape(x, sizes, order), [c.values(shape)])


def broadcast_in_dim(c: Choices) -> Form:
    """Repeats an array along new axes, and along those of length 1."""
    shape = c.shape()
    axes = tuple(range(len(shape)))
    kept = c.one_of("dimensions", axes[1:], axes[:-1], axes[::2], axes[-1:], axes[:1], (), axes)
    lengths = tuple(shape[axis] for axis in kept)
    source = c.one_of(
        "operand", lengths, (1, *lengths)[: len(kept)][:1] + lengths[1:], (1,) * len(kept)
    )
    return Form(lambda x: lax.broadcast_in_dim(x, shape, kept), [c.values(source)])


def slice_(c: Choices) -> Form:
    """Takes every so many elements from a start to a limit."""
    shape = c.shape()
    starts = np.minimum(c.per_axis("start", len(shape), 0, 1, 2), shape)
    limits = np.maximum(np.subtract(shape, c.per_axis("short_by", len(shape), 1, 0, 2)), starts)
    limits = starts if c.flag("empty") else limits
    strides = c.per_axis("strides", len(shape), 1, 2, 3)
    return Form(
        lambda x: lax.slice(x, starts.tolist(), limits.tolist(), strides), [c.values(shape)]
    )


def concatenate(c: Choices) -> Form:
    """Joins arrays along an axis."""
    shape = c.shape()
    axis = c.axis("dimension", len(shape))
    lengths = c.one_of(
        "other_lengths", (2,), shape[axis : axis + 1], (0, 1), (3, 1, 0, 5), (1,) * 17
    )
    others = [c.values((*shape[:axis], length, *shape[axis + 1 :])) for length in lengths]
    return Form(lambda *parts: lax.concatenate(parts, axis), [c.values(shape), *others])


def pad(c: Choices) -> Form:
    """Adds a value before, after and between the elements. Negative padding removes elements."""
    shape = c.shape()
    low = c.per_axis("low", len(shape), 0, 2, -1)
    high = c.per_axis("high", len(shape), 1, 3, 0, -2)
    interior = c.per_axis("interior", len(shape), 0, 1, 2)
    config = [*zip(low, high, interior, strict=True)]
    for length, (before, after, between) in zip(shape, config, strict=True):
        c.require(before + after + length + max(length - 1, 0) * between >= 0)
    return Form(partial(lax.pad, padding_config=config), [c.values(shape)], [c.values(())])


def iota(c: Choices) -> Form:
    """Counts from 0 along an axis."""
    shape = c.shape()
    axis = c.axis("dimension", len(shape))
    # Beyond this a narrow dtype would overflow, which is not specified.
    c.require(c.dtype.itemsize > 2 or shape[axis] <= 128)
    return Form(lambda: lax.broadcasted_iota(c.dtype, shape, axis), [])


def select(c: Choices) -> Form:
    """Takes each element from one of several arrays, as a predicate or an index says."""
    shape = c.shape(0)
    count = c.one_of("cases", 2, 3, 5)
    which = c.rng.integers(count, size=() if c.flag("scalar_predicate") else shape)

    def function(*operands: jax.Array) -> jax.Array:
        return lax.select_n(operands[-1], *operands[:-1])

    predicate = np.asarray(which, BOOL if count == 2 else np.int32)
    return Form(function, [c.values(shape) for _ in range(count)], [predicate])


def clamp(c: Choices) -> Form:
    """`min(max(x, low), high)`, also where the limits are in the wrong order."""
    shape = c.shape(0)
    of_limits = () if c.flag("scalar_limits") else shape
    low, high = np.sort(c.small_integers((2, *of_limits)), 0)[:: -1 if c.flag("crossed") else 1]
    limits = [np.asarray(low), np.asarray(high)]
    return Form(lambda x, low, high: lax.clamp(low, x, high), [c.small_integers(shape)], limits)


OPS = (
    Structural(transpose),
    Structural(reverse, aliases=("rev",)),
    Structural(reshape),
    Structural(broadcast_in_dim),
    Structural(slice_),
    Structural(concatenate),
    Structural(pad, contexts=WITH_SETTINGS),
    Structural(iota, takes=NUMBERS, contexts=("jit",)),
    Structural(select, aliases=("select_n",), contexts=WITH_SETTINGS),
    Structural(clamp, takes=(*FLOATS, *INTEGERS), contexts=WITH_SETTINGS),
)
