"""The forms of the ops that combine many elements: reductions, windows and products.

Their operands are small integers, so that every order of summation gives the same result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import NUMBERS, WITH_SETTINGS, Choices, Form, Structural
from xla_ops.catalog.layouts import Shape
from xla_ops.catalog.primitives.windows import extreme
from xla_ops.numbers.formats import COMPLEXES, FLOATS, INTEGERS, Array

Padding = tuple[tuple[int, int], ...]


def _reduced(c: Choices, shape: Shape, terms: int, reduce: Callable[..., Any]) -> Form:
    """The form of `reduce(operands, initial values, computation)`."""
    x = c.small_integers(shape, terms)
    name = c.one_of("reducer", "add", "max", "min", "add_and_max")
    starts = {"add": 0, "max": extreme(x, -1), "min": extreme(x, 1)}
    if name in starts:
        start = np.array(starts[name], c.dtype)
        return Form(lambda x: reduce(x, start, getattr(lax, name)), [x], [], terms, neutral=start)
    both = tuple(np.array(starts[part], c.dtype) for part in ("add", "max"))

    def computation(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        return a[0] + b[0], lax.max(a[1], b[1])

    operands = [x, c.small_integers(shape)]
    return Form(lambda *operands: reduce(operands, both, computation), operands, terms=terms)


def reduce(c: Choices) -> Form:
    """Combines the elements along some axes, of one array or of several at once."""
    shape = c.shape()
    axes = tuple(range(len(shape)))
    chosen = c.one_of("dimensions", axes[-1:], axes[:1], axes, axes[::2], axes[1:2], ())
    terms = max(math.prod(shape[axis] for axis in chosen), 1)
    return _reduced(c, shape, terms, partial(lax.reduce, dimensions=chosen))


def _padding(c: Choices, shape: Sequence[int]) -> Padding:
    """After a neighbour there is padding by default, for a compiler to fold that one's into."""
    usual, other = ((1, 1), (0, 0)) if c.has_neighbours else ((0, 0), (1, 1))
    padding = c.per_axis(
        "padding", len(shape), usual, other, (0, 2), (-1, 0), (1, -2), (-2, 1), crossed=True
    )
    c.require(all(length + sum(pads) >= 0 for length, pads in zip(shape, padding, strict=True)))
    return padding


def _window(c: Choices, shape: Shape) -> tuple[Shape, Shape, Padding]:
    """A window's lengths, strides and padding. The default pools all axes but the channels."""
    rank, ones = len(shape), (1,) * (len(shape) - 1)
    pooling = (*(2,) * (rank - 1), 1) if rank > 1 else (2,)
    lengths = c.one_of("window", pooling, (*ones, 3), (3, *ones), (2,) * rank, (*ones, 33))
    if c.one_of("single_element", False, True, crossed=True):
        lengths = (1,) * rank
    strides = c.one_of("strides", lengths, (1,) * rank, (2,) * rank, (3, *ones))
    return lengths, strides, _padding(c, shape)


def reduce_window(c: Choices) -> Form:
    """Combines the elements of each window, as pooling does."""
    shape = c.shape()
    window = _window(c, shape)
    base = c.per_axis("base_dilation", len(shape), 1, 2, 3)
    gaps = c.per_axis("window_dilation", len(shape), 1, 2)
    terms = math.prod(window[0])
    return _reduced(
        c, shape, terms, lambda x, start, f: lax.reduce_window(x, start, f, *window, base, gaps)
    )


def select_and_scatter(c: Choices) -> Form:
    """Adds a value at the largest or smallest element of each window: the gradient of pooling."""
    shape = c.shape()
    lengths, strides, padding = _window(c, shape)
    # JAX lowers no negative padding here.
    c.require(min(shape) and np.min(padding) >= 0)
    # A window of padding alone would have nothing to select.
    lengths = tuple(max(n, max(pads) + 1) for n, pads in zip(lengths, padding, strict=True))
    pooled = lax.reduce_window_shape_tuple(shape, lengths, strides, padding)
    options = {"window_dimensions": lengths, "window_strides": strides, "padding": tuple(padding)}
    # Of equal elements the first is selected, since the comparison holds for them.
    comparison = getattr(lax, c.one_of("select", "ge", "le") + "_p")
    x = c.small_integers(shape) if c.flag("ties") else c.distinct(shape)

    def function(x: jax.Array, source: jax.Array) -> jax.Array:
        return lax.select_and_scatter_add_p.bind(source, x, select_prim=comparison, **options)

    return Form(function, [x, c.small_integers(pooled)], terms=math.prod(lengths))


def _product_options(c: Choices) -> dict[str, Any]:
    wider = {"f": np.float32, "V": np.float32, "i": np.int32, "u": np.uint32}
    is_widened = c.flag("wider_result") and c.dtype.itemsize < 4
    return {
        "precision": c.one_of("precision", "default", "highest"),
        "preferred_element_type": wider[c.dtype.kind] if is_widened else None,
    }


def _arranged(x: Array, places: Shape) -> Array:
    """The array with its axis i moved to `places[i]`."""
    return x.transpose(np.argsort(places)).copy()


def dot_general(c: Choices) -> Form:
    """Sums products along some axes of two arrays, for each index of their batch axes."""
    *free, length = c.shape(1, 3)
    batch = c.one_of("batch", (), (3,), (1,), (2, 3))
    summed = (*c.one_of("also_contracted", (), (2,), (3, 1)), length)
    columns = c.one_of("columns", (5,), (), (1,), (2, 3), (67,))
    if c.flag("outer_product"):
        free, summed = [*free, length], ()
    terms, axes = max(math.prod(summed), 1), []
    operands: list[Array] = []
    for side, rest in (("lhs_order", free), ("rhs_order", columns)):
        shape = (*batch, *summed, *rest) if operands else (*batch, *rest, *summed)
        places, first = c.order(side, len(shape)), len(batch) + (0 if operands else len(rest))
        operands.append(_arranged(c.small_integers(shape, terms), places))
        axes.append((places[first : first + len(summed)], places[: len(batch)]))
    numbers: Any = tuple(zip(*axes, strict=True))
    options = _product_options(c)

    def function(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.dot_general(a, b, numbers, **options)

    return Form(function, operands[:1], operands[1:], terms)


def conv_general_dilated(c: Choices) -> Form:
    """A convolution with any strides, padding, dilation, groups and order of axes."""
    batch, *space, channels = c.shape(3, 4)
    rank = len(space)
    window = c.per_axis("window", rank, 2, 3, 1)
    strides = c.per_axis("strides", rank, 1, 2)
    padding = _padding(c, space)
    dilations = c.per_axis("lhs_dilation", rank, 1, 2), c.per_axis("rhs_dilation", rank, 1, 2)
    c.require(min(space))
    grouping = c.one_of("groups", "none", "features", "depthwise", "batch")
    by_feature = {"features": 2, "depthwise": max(channels, 1)}.get(grouping, 1)
    by_batch = 2 if grouping == "batch" else 1
    each = 1 if grouping == "depthwise" else channels
    filters = c.one_of("filters", 3, 1, 16) * by_feature * by_batch
    terms = max(each * math.prod(window), 1)
    # The place of the batch or output axis, of the channels, and of each spatial axis.
    first, last = tuple(range(rank + 2)), (0, rank + 1, *range(1, rank + 1))
    numbers = lax.ConvDimensionNumbers(
        c.one_of("lhs_spec", last, first, first[::-1]),
        c.one_of("rhs_spec", (rank + 1, rank, *range(rank)), first, last),
        c.one_of("out_spec", last, first, first[::-1]),
    )
    x = c.small_integers((batch * by_batch, each * by_feature, *space), terms)
    kernel = c.small_integers((filters, each, *window), terms)
    options = _product_options(c)

    def function(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return lax.conv_general_dilated(
            x, kernel, strides, padding, *dilations, numbers, by_feature, by_batch, **options
        )

    operand, weights = _arranged(x, (*numbers.lhs_spec,)), _arranged(kernel, (*numbers.rhs_spec,))
    return Form(function, [operand], [weights], terms)


_REAL = (*FLOATS, *INTEGERS)
OPS = (
    Structural(reduce, takes=_REAL, contexts=("jit", "constant", "fused")),
    Structural(reduce_window, takes=_REAL, contexts=("jit", "constant", "fused")),
    Structural(
        select_and_scatter, aliases=("select_and_scatter_add",), takes=FLOATS, compiles_slowly=True
    ),
    Structural(dot_general, takes=NUMBERS, contexts=(*WITH_SETTINGS, "fused")),
    Structural(
        conv_general_dilated,
        takes=(*FLOATS, *COMPLEXES, *INTEGERS[:3]),
        contexts=(*WITH_SETTINGS, "fused"),
    ),
)
