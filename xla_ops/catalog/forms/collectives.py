"""The forms of the collectives, which run on all the devices of the process.

The devices form a grid of two axes, so that a collective also runs within groups of them. An operand's
first two axes say which device holds each part.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import Choices, Form, Structural
from xla_ops.catalog.layouts import Shape
from xla_ops.numbers.formats import FLOATS, INTEGERS, Array

_AXIS = "members"


def devices() -> list[jax.Device]:
    """Those of the platform of the default device."""
    default = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=getattr(default, "platform", default))


def _grid(c: Choices) -> Shape:
    """How many groups there are, and how many members each has."""
    count, is_grouped = len(devices()), c.flag("in_groups")
    c.require(not is_grouped or (count > 2 and count % 2 == 0))
    return (2, count // 2) if is_grouped else (1, count)


def _form(
    c: Choices,
    shape: Shape,
    local: Callable[[jax.Array], jax.Array],
    want: Callable[[Array], Array],
) -> Form:
    """`local` is what each device runs, and `want` gives one group's results from its operands."""
    grid, spec = shape[:2], jax.P("groups", _AXIS)
    is_strided = c.flag("strided_groups")
    order = np.arange(math.prod(grid)).reshape(grid, order="F" if is_strided else "C")
    mesh = jax.sharding.Mesh(np.array(devices())[order], ("groups", _AXIS))
    function = jax.shard_map(
        lambda x: local(x[0, 0])[None, None],
        mesh=mesh,
        in_specs=spec,
        out_specs=spec,
        check_vma=False,
    )
    x = c.small_integers(shape, grid[1])
    return Form(
        function, [x], terms=grid[1], want=lambda x: [np.stack([*map(want, x)]).astype(x.dtype)]
    )


def all_reduce(c: Choices) -> Form:
    """Gives each device the sum, the maximum or the minimum of the operands of its group."""
    shape = (*_grid(c), *c.shape(0, 3))
    name = c.one_of("reducer", "sum", "max", "min")
    local = partial(getattr(lax, f"p{name}"), axis_name=_AXIS)
    return _form(c, shape, local, lambda x: np.broadcast_to(getattr(x, name)(0), x.shape))


def all_gather(c: Choices) -> Form:
    """Gives each device the operands of its group, joined along an axis."""
    grid, shape = _grid(c), c.shape(1, 3)
    axis = c.axis("dimension", len(shape))
    local = partial(lax.all_gather, axis_name=_AXIS, axis=axis, tiled=True)
    return _form(c, (*grid, *shape), local, lambda x: np.stack([np.concatenate(x, axis)] * len(x)))


def _divisible(c: Choices, name: str) -> tuple[Shape, int]:
    """A shape with an axis that can be split among a group, and that axis."""
    grid, shape = _grid(c), [*c.shape(1, 3)]
    axis = c.axis(name, len(shape))
    shape[axis] *= grid[1]
    return (*grid, *shape), axis


def reduce_scatter(c: Choices) -> Form:
    """Adds up the operands of a group, and gives each device a part of the sum."""
    shape, axis = _divisible(c, "dimension")
    local = partial(lax.psum_scatter, axis_name=_AXIS, scatter_dimension=axis, tiled=True)
    return _form(c, shape, local, lambda x: np.stack(np.split(x.sum(0), len(x), axis)))


def all_to_all(c: Choices) -> Form:
    """Splits each operand among the devices of a group, which join the parts that they get."""
    shape, split = _divisible(c, "split_dimension")
    joined = c.axis("concat_dimension", len(shape) - 2)
    local = partial(
        lax.all_to_all, axis_name=_AXIS, split_axis=split, concat_axis=joined, tiled=True
    )

    def want(x: Array) -> Array:
        return np.stack([np.concatenate(parts, joined) for parts in np.split(x, len(x), split + 1)])

    return _form(c, shape, local, want)


def collective_permute(c: Choices) -> Form:
    """Sends each operand to another device. One that gets none gives zeros."""
    shape = (*_grid(c), *c.shape(0, 3))
    step, count = c.one_of("step", 1, -1, 0), shape[1]
    pairs = [(source, (source + step) % count) for source in range(c.flag("partial"), count)]

    def want(x: Array) -> Array:
        sources, targets = map(list, zip(*pairs, strict=True))
        result = np.zeros_like(x)
        result[targets] = x[sources]
        return result

    return _form(c, shape, partial(lax.ppermute, axis_name=_AXIS, perm=pairs), want)


def partition_id(c: Choices) -> Form:
    """Tells each device its own number."""
    shape = (*_grid(c), *c.shape(0, 1))
    places = np.indices(shape[1:])[0]
    return _form(
        c, shape, lambda x: x + lax.axis_index(_AXIS).astype(x.dtype), lambda x: x + places
    )


_record = partial(Structural, takes=(*FLOATS, *INTEGERS), contexts=("jit",), is_collective=True)
OPS = (
    _record(all_reduce, aliases=("psum", "pmax", "pmin")),
    _record(all_gather),
    _record(reduce_scatter, aliases=("psum_scatter",)),
    _record(all_to_all),
    _record(collective_permute, aliases=("ppermute",)),
    _record(partition_id, aliases=("axis_index",)),
)
