"""Puts an op before or after a form, which a compiler may fuse with it or fold into it.

Each op before takes an array from which it makes one of the operand's shape, with values of the same
kind. So the form stays valid, and its sums stay exact.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import Builder, Choices, Form
from xla_ops.numbers.formats import BFLOAT16, FLOAT32, Array

# The source of an operand, and the function that makes the operand of it.
_Made = tuple[Array, Callable[[jax.Array], jax.Array]]


def _on_axis(x: Array, axis: int, value: Any, elsewhere: Any) -> list[Any]:
    return [value if each == axis else elsewhere for each in range(x.ndim)]


def _longer(x: Array, axis: int, before: int, after: int) -> Array:
    return np.pad(x, _on_axis(x, axis, (before, after), (0, 0)), constant_values=1)


def _padded(x: Array, axis: int, value: Any, low: int, high: int, interior: int = 0) -> _Made:
    length = (x.shape[axis] - low - high + interior) // (interior + 1)
    high = x.shape[axis] - low - length - max(length - 1, 0) * interior
    source = x.take(np.arange(length), axis, mode="wrap")
    config = _on_axis(x, axis, (low, high, interior), (0, 0, 0))
    return source, lambda source: lax.pad(source, np.array(value, x.dtype), config)


def _sliced(x: Array, axis: int, start: int, stride: int) -> _Made:
    source = _longer(x.repeat(stride, axis), axis, start, 1)
    return source, lambda y: lax.slice_in_dim(y, start, source.shape[axis] - 1, stride, axis)


def _before(x: Array, axis: int, neutral: Any) -> dict[str, Callable[[], _Made]]:
    length, rotated = x.shape[axis], (*range(1, x.ndim), 0)
    is_float32 = x.dtype == FLOAT32
    return {
        "slice": lambda: _sliced(x, axis, 1, 1),
        "strided_slice": lambda: _sliced(x, axis, 0, 2),
        "crop": lambda: _padded(x, axis, neutral, -1, -2),
        "crop_and_pad": lambda: _padded(x, axis, neutral, -1, 1),
        "pad": lambda: _padded(x, axis, neutral, 1, 1),
        "pad_with_one": lambda: _padded(x, axis, 1, 1, 0),
        "interior_pad": lambda: _padded(x, axis, neutral, 0, 0, 1),
        "dynamic_slice": lambda: (
            _longer(x, axis, 2, 0),
            lambda y: lax.dynamic_slice_in_dim(y, 5, length, axis),
        ),
        "transpose": lambda: (np.moveaxis(x, -1, 0), partial(lax.transpose, permutation=rotated)),
        "reverse": lambda: (x, lambda y: lax.rev(y, [axis])),
        "reshape": lambda: (x.reshape(x.shape[::-1]), lambda y: y.reshape(x.shape)),
        "broadcast": lambda: (x.take([0], axis), lambda y: jnp.broadcast_to(y, x.shape)),
        "concatenate": lambda: (x, lambda y: jnp.roll(y, 1, axis)),
        "cast": lambda: (
            x.astype(BFLOAT16 if is_float32 else x.real.dtype),
            lambda y: y.astype(x.dtype),
        ),
        "cast_of_int8": lambda: (x.real.astype(np.int8), lambda y: y.astype(x.dtype)),
        "negate": lambda: (x, lax.neg),
    }


_AFTER: dict[str, Callable[[jax.Array], jax.Array]] = {
    "nothing": lambda y: y,
    "slice": lambda y: y[(slice(1, None),) * y.ndim],
    "transpose": jnp.transpose,
    "reverse": jnp.flip,
    "add": lambda y: y + 1,
}


def with_neighbours(build: Builder, c: Choices) -> Form:
    form = build(c)
    arrays = [*form.operands, *form.settings]
    number = c.one_of("fused_operand", 0, len(arrays) - 1)
    x = arrays[number]
    c.require(x.ndim and x.size)
    axis = c.one_of("fused_axis", max(x.ndim - 2, 0), x.ndim - 1, 0)
    makers = _before(x, axis, form.neutral)
    before = c.one_of("before", "nothing", *makers)
    after = _AFTER[c.one_of("after", *_AFTER)]
    c.require(x.shape[axis] > 1 or "pad" not in before)
    arrays[number], make = makers.get(before, lambda: (x, lambda y: y))()

    def function(*operands: jax.Array) -> Any:
        made = [make(y) if index == number else y for index, y in enumerate(operands)]
        return jax.tree.map(after, form.function(*made))

    return replace(form, function=function, operands=arrays, settings=())
