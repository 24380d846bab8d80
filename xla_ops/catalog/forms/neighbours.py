"""Puts an op before or after a form, which a compiler may fuse with it or fold into it.

Each op before takes an array from which it makes one of the operand's shape, with values of the same
kind. So the form stays valid, and its sums stay exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import Builder, Choices, Form
from xla_ops.catalog.layouts import Shape
from xla_ops.numbers.formats import BFLOAT16, FLOAT32, Array

# The arrays from which an operand is made, and the function that makes it.
_Made = tuple[Sequence[Array], Callable[..., jax.Array]]


def _on(axes: Shape, x: Array, value: Any, elsewhere: Any) -> list[Any]:
    return [value if axis in axes else elsewhere for axis in range(x.ndim)]


def _padded(x: Array, axes: Shape, value: Any, low: int, high: int, interior: int = 0) -> _Made:
    """Interior padding goes on the axes of length 1 if there are any: a no-op, to be simplified away."""
    config, source, of_units = [], x, interior
    interior = 0 if 1 in x.shape else interior
    for axis, wanted in enumerate(x.shape):
        if axis in axes and wanted > 2:
            length = (wanted - low - high + interior) // (interior + 1)
            config.append((low, wanted - low - length - (length - 1) * interior, interior))
            source = source.take(np.arange(length), axis, mode="wrap")
        else:
            config.append((0, 0, of_units if wanted == 1 else 0))
    return [source], lambda y: lax.pad(y, np.array(value, x.dtype), config)


def _sliced(x: Array, axes: Shape, start: int, stride: int) -> _Made:
    widths = [
        (start, length * (stride - 1) + 1) if axis in axes else (0, 0)
        for axis, length in enumerate(x.shape)
    ]
    return [np.pad(x, widths, "wrap")], lambda y: y[
        *_on(axes, x, slice(start, -1, stride), slice(None))
    ]


def _dynamically_sliced(x: Array, axes: Shape) -> _Made:
    """Its starts are out of range, so that they must be clamped before any others are added."""
    source = np.pad(x, _on(axes, x, (2, 0), (0, 0)), "wrap")
    return [source, np.array(3, np.int32)], lambda y, start: lax.dynamic_slice(
        y, [start] * x.ndim, x.shape, allow_negative_indices=False
    )


def _before(x: Array, axes: Shape, neutral: Any) -> dict[str, Callable[[], _Made]]:
    def cast(y: jax.Array) -> jax.Array:
        return y.astype(x.dtype)

    return {
        "nothing": lambda: ([x], lambda y: y),
        "slice": lambda: _sliced(x, axes, 1, 1),
        "strided_slice": lambda: _sliced(x, axes, 0, 2),
        "dynamic_slice": lambda: _dynamically_sliced(x, axes),
        "pad": lambda: _padded(x, axes, neutral, 1, 1),
        "pad_with_one": lambda: _padded(x, axes, 1, 1, 0),
        "interior_pad": lambda: _padded(x, axes, neutral, 0, 0, 1),
        "crop": lambda: _padded(x, axes, neutral, -1, -2),
        "crop_and_pad": lambda: _padded(x, axes, neutral, -1, 1),
        "crop_and_interior_pad": lambda: _padded(x, axes, neutral, -1, -1, 1),
        "transpose": lambda: ([np.moveaxis(x, -1, 0)], lambda y: jnp.moveaxis(y, 0, -1)),
        "reverse": lambda: ([x], lambda y: lax.rev(y, axes)),
        "reshape": lambda: ([x.reshape(x.shape[::-1])], lambda y: y.reshape(x.shape)),
        "broadcast": lambda: ([x.take([0], axes[0])], lambda y: jnp.broadcast_to(y, x.shape)),
        "concatenate": lambda: ([x], lambda y: jnp.roll(y, 1, axes[0])),
        "cast": lambda: (
            [x.astype(BFLOAT16).astype(FLOAT32 if x.dtype == BFLOAT16 else BFLOAT16)],
            cast,
        ),
        "cast_of_int8": lambda: ([np.where(np.isfinite(x), x, 0).astype(np.int8)], cast),
        "negate": lambda: ([x], lax.neg),
    }


_AFTER: dict[str, Callable[[jax.Array], jax.Array]] = {
    "nothing": lambda y: y,
    "slice": lambda y: y[..., 1:] if y.ndim else y,
    "reshape": lambda y: y[None],
    "transpose": jnp.transpose,
    "reverse": jnp.flip,
    "add": lambda y: y + 1,
}


def with_neighbours(build: Builder, c: Choices) -> Form:
    c.has_neighbours = True
    form = build(c)
    arrays = [*form.operands, *form.settings]
    # Indices are left alone, since the op may have been promised something about them.
    number = c.one_of(
        "fused_operand", 0, max(i for i, x in enumerate(arrays) if x.dtype == c.dtype)
    )
    x = arrays[number]
    c.require(x.ndim and x.size)
    # By default the spatial axes, between the batch and the channels.
    axes = c.one_of("fused_axes", tuple(range(1, x.ndim - 1)) or (0,), (x.ndim - 1,), (0,))
    makers = _before(x, axes, form.neutral)
    sources, make = makers[c.one_of("before", *makers)]()
    after = _AFTER[c.one_of("after", *_AFTER)]
    others = arrays[:number] + arrays[number + 1 :]

    def function(*arguments: jax.Array) -> Any:
        operands = [*arguments[len(sources) :]]
        operands.insert(number, make(*arguments[: len(sources)]))
        return jax.tree.map(after, form.function(*operands))

    return replace(form, function=function, operands=[*sources, *others], settings=())
