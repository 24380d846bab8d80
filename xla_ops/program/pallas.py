"""The memory and the grid of a `pallas_call`, for the interpreter.

A kernel's arithmetic is that of any other program. Here each of its references is a flat NumPy array
with a view of indices into it, and the grid is walked in order.

What Pallas leaves undefined reads as NaN. A kernel that lets it through is refused, since it would
agree with a reference that did the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from xla_ops.numbers.formats import Array
from xla_ops.program.program import LOADS, Constant, Equation, Variable

_STORES = ("swap", "masked_swap", "addupdate")
_POSITIONS = ("program_id", "num_programs")
# The equations of a kernel that `access` runs.
ACCESSES = (*LOADS, *_STORES, *_POSITIONS)
_ADVICE = "Give the textbook formula as `like`"

# Under each name of `_POSITIONS`, a number for each axis of the grid.
Position = dict[str, list[int]]
_Body = Callable[..., list[Array]]


# Places that hold nothing: in the padding of a last block, and outside the block.
_PADDING, _OUTSIDE = -1, -2


@dataclass(frozen=True)
class _Ref:
    """A kernel's reference: all of an array, and the block of it that is in view."""

    values: Array
    written: Array
    """Which values are defined. Both are flat, and end with the two places that hold nothing."""
    places: Array
    """The part that is in view, as indices."""
    is_input: bool
    undefined_reads: set[Equation]
    """Shared by all references of one call."""


def require_supported(equation: Equation) -> None:
    """Refuses a `pallas_call`, or an access inside one, that `call` and `access` cannot follow."""
    if equation.name == "pallas_call":
        _require_usual_call(equation)
    elif equation.name not in _POSITIONS:
        views = _parts(equation, [object() for _ in equation.operands])[1]
        if any(type(view).__name__ != "NDIndexer" for view in views):
            raise equation.unsupported(_ADVICE, " of a reshaped or reinterpreted reference")


def _require_usual_call(equation: Equation) -> None:
    params, mapping = equation.params, equation.params["grid_mapping"]
    kinds = {type(d).__name__ for block in mapping.block_mappings for d in block.block_shape}
    variables = [*equation.operands, *equation.bodies[0].parameters]
    if mapping.num_dynamic_grid_bounds:
        trouble = "a grid of dynamic size"
    elif params["input_output_aliases"]:
        trouble = "`input_output_aliases`"
    elif kinds - {"Blocked", "Squeezed"}:
        trouble = "blocks that are not indexed by number"
    elif any(getattr(block, "transforms", ()) for block in mapping.block_mappings):
        trouble = "transformed blocks"
    elif not all(isinstance(each.dtype, np.dtype) and each.dtype != object for each in variables):
        trouble = "keys or semaphores"
    else:
        return
    raise equation.unsupported(_ADVICE, f" with {trouble}")


def grid_size(equation: Equation) -> int:
    return math.prod(equation.params["grid_mapping"].grid)


def call(
    equation: Equation, args: list[Any], constant: Callable[[Constant], Array], *programs: _Body
) -> list[Array]:
    """Runs the kernel at each point of the grid. `programs` are the kernel and the index maps."""
    mapping, (kernel, *maps) = equation.params["grid_mapping"], programs
    undefined: set[Equation] = set()

    def reference(x: Array, is_input: bool) -> _Ref:
        written = np.append(np.full(x.size, is_input), [False, False])
        # Inputs keep their subclass of array, which may say that nothing has rounded them.
        values = np.append(x, np.zeros(2, x.dtype)).view(type(x) if is_input else np.ndarray)
        return _Ref(values, written, np.arange(x.size).reshape(x.shape), is_input, undefined)

    def blank(variable: Variable) -> _Ref:
        return reference(constant(Constant.of(np.zeros(variable.shape, variable.dtype))), False)

    inputs, outputs = [reference(x, True) for x in args], [*map(blank, equation.results)]
    scalars, blocked = inputs[: mapping.num_index_operands], inputs[mapping.num_index_operands :]
    scratch = [*map(blank, equation.bodies[0].parameters[len(inputs) + len(outputs) :])]
    # `vmap` adds axes to the grid that the kernel does not count.
    own = [axis for axis in range(len(mapping.grid)) if axis not in mapping.vmapped_dims]
    for point in np.ndindex(*mapping.grid):
        at = {"program_id": [point[a] for a in own], "num_programs": [mapping.grid[a] for a in own]}
        indices = [*(np.asarray(index, np.int32) for index in point), *scalars]
        blocks = [
            _block(equation, ref, block.block_shape, index_map(indices, position=at))
            for ref, block, index_map in zip(
                blocked + outputs, mapping.block_mappings, maps, strict=True
            )
        ]
        kernel([*scalars, *blocks, *scratch], position=at)
    if not all(ref.written[:-2].all() for ref in outputs):
        raise equation.unsupported(_ADVICE, " that leaves part of its result unwritten")
    leaks = undefined and any(np.isnan(ref.values).any() for ref in outputs)
    if leaks and all(np.isfinite(x).all() for x in args):
        raise equation.unsupported(_ADVICE, " whose result depends on unwritten memory or padding")
    return [ref.values[:-2].reshape(ref.places.shape) for ref in outputs]


def _block(equation: Equation, ref: _Ref, shape: Any, numbers: list[Array]) -> _Ref:
    sizes = [getattr(dimension, "block_size", None) for dimension in shape]
    pairs = zip(map(int, numbers), sizes, strict=True)
    axes = [np.asarray(n) if size is None else range(n * size, (n + 1) * size) for n, size in pairs]
    places = _indexed(ref.places, axes, _PADDING)
    if (places == _PADDING).all():
        raise equation.unsupported(_ADVICE, " with a block that is out of bounds")
    return replace(ref, places=places)


def _indexed(places: Array, axes: list[Any], beyond: int) -> Array:
    """As NumPy would with ranges for slices, but `beyond` wherever an index is out of bounds."""
    arrays = [axis for axis, index in enumerate(axes) if not isinstance(index, range)]
    common = np.broadcast_shapes(*(axes[axis].shape for axis in arrays))
    first = arrays[0] if arrays and arrays[-1] - arrays[0] == len(arrays) - 1 else 0
    after = len(axes) - len(arrays)
    mesh, inside, ranges = [], np.asarray(True), 0
    for index, length in zip(axes, places.shape, strict=True):
        trailing = after - first
        if isinstance(index, range):
            ranges += 1
            trailing = after - ranges + (len(common) if ranges <= first else 0)
        index = np.asarray(index, np.int64)[(..., *[None] * trailing)]
        inside = inside & (index >= 0) & (index < length)
        mesh.append(np.clip(index, 0, length - 1))
    return np.where(inside, places[tuple(mesh)], beyond)


def _parts(equation: Equation, args: list[Any]) -> tuple[Any, Any, Any, Any, Any]:
    """The reference, the views of it, the value to store, the mask, and what masked loads give."""
    if equation.name.startswith("masked"):
        ref, views, a, b = equation.params["args_tree"].unflatten(args)
        return (ref, views, None, a, b) if equation.name in LOADS else (ref, views, a, b, None)
    stores = equation.name in _STORES
    views = jax.tree.unflatten(equation.params["tree"], args[1 + stores :])
    return args[0], views, args[1] if stores else None, None, None


def access(
    equation: Equation, args: list[Any], position: Position, is_used: bool, *add: _Body
) -> list[Any]:
    """Runs a load, a store or a query of the grid. `add` is the body of an `addupdate`."""
    if equation.name in _POSITIONS:
        return [np.asarray(position[equation.name][equation.params["axis"]], equation.result.dtype)]
    ref, views, value, mask, other = _parts(equation, args)
    places = ref.places
    for view in views:
        axes = [
            range(int(i.start), int(i.start) + int(i.size) * i.stride, i.stride)
            if hasattr(i, "stride")
            else np.asarray(i)
            for i in view.indices
        ]
        places = _indexed(places, axes, _OUTSIDE)
    active = np.broadcast_to(True if mask is None else mask, places.shape)
    outside = (places[active] == _OUTSIDE).any()
    if outside or (value is not None and ref.is_input):
        raise equation.unsupported(_ADVICE, " out of bounds" if outside else " into an input")
    old, defined = ref.values[places[None]][0, ...], active & ref.written[places]
    if (is_used or add) and not (defined if other is None else defined | ~active).all():
        if old.dtype.kind != "f":
            raise equation.unsupported(_ADVICE, " of integers from unwritten memory or padding")
        ref.undefined_reads.add(equation)
        old = np.where(defined, old, np.nan)
    if value is not None:
        new, kept = add[0]([old, value])[0] if add else value, active & (places >= 0)
        ref.values[places[kept]] = np.broadcast_to(new, places.shape)[kept]
        ref.written[places[kept]] = True
    return [old if other is None else np.where(active, old, other)][: len(equation.results)]
