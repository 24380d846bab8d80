"""The memory and the grid of a `pallas_call`. Its arithmetic is that of any other program.

What Pallas leaves undefined reads as NaN. A kernel that lets it through is refused, since it would
agree with a reference that did the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import lax

from xla_ops.numbers.formats import Array
from xla_ops.program import jaxprs

if TYPE_CHECKING:
    from xla_ops.program.program import Equation

LOADS = ("get", "masked_load")
_STORES = ("swap", "masked_swap", "addupdate")
_POSITIONS = ("program_id", "num_programs")
# The steps of a kernel that `access` runs.
ACCESSES = (*LOADS, *_STORES, *_POSITIONS)
_ADVICE = "Give the textbook formula as `like`"

# Under each name of `_POSITIONS`, a number for each axis of the grid.
Position = dict[str, list[int]]


# Places that hold nothing: in the padding of a last block, and outside the block.
_PADDING, _OUTSIDE = -1, -2


@dataclass(frozen=True)
class _Ref:
    values: Array
    written: Array
    """Like `values`, it is flat, and ends with the two places that hold nothing."""
    places: Array
    """The part that is in view, as indices."""
    is_input: bool
    undefined_reads: set["Equation"]
    """Shared by all references of one call."""


def is_ref(atom: Any) -> bool:
    return hasattr(atom.aval, "inner_aval")


def bodies(step: "Equation") -> list[Any]:
    """The closed jaxprs of a call's kernel and index maps, or of the sum in an `addupdate`."""
    params = step.eqn.params
    if step.name == "pallas_call":
        _require_usual_call(step)
        maps = [block.index_map_jaxpr for block in params["grid_mapping"].block_mappings]
        return [jaxprs.as_closed(params["jaxpr"]), *maps]
    if step.name in _POSITIONS:
        return []
    views = _parts(step, [object() for _ in step.eqn.invars])[1]
    if any(type(view).__name__ != "NDIndexer" for view in views):
        raise step.refusal(_ADVICE, " of a reshaped or reinterpreted reference")
    if step.name != "addupdate":
        return []
    added, _ = jaxprs.trace(lax.add, *[step.eqn.invars[1].aval] * 2)
    eqns = [eqn.replace(source_info=step.eqn.source_info) for eqn in added.jaxpr.eqns]
    return [jaxprs.as_closed(added.jaxpr.replace(eqns=eqns))]


def _require_usual_call(step: "Equation") -> None:
    params, mapping = step.eqn.params, step.eqn.params["grid_mapping"]
    kinds = {type(d).__name__ for block in mapping.block_mappings for d in block.block_shape}
    unusual = {
        "a grid of dynamic size": mapping.num_dynamic_grid_bounds,
        "`input_output_aliases`": params["input_output_aliases"],
        "blocks that are not indexed by number": kinds - {"Blocked", "Squeezed"},
        "transformed blocks": any(
            getattr(block, "transforms", ()) for block in mapping.block_mappings
        ),
        "keys or semaphores": not all(
            isinstance(getattr(v.aval, "dtype", None), np.dtype)
            for v in (*step.eqn.invars, *params["jaxpr"].invars)
        ),
    }
    for what in filter(unusual.get, unusual):
        raise step.refusal(_ADVICE, f" with {what}")


def repeats(step: "Equation") -> int:
    return math.prod(step.eqn.params["grid_mapping"].grid)


def call(
    step: "Equation", args: list[Any], lift: Callable[[Any], Any], *programs: Any
) -> list[Any]:
    mapping, (kernel, *maps) = step.eqn.params["grid_mapping"], programs
    undefined: set[Equation] = set()

    def whole(x: Array, is_input: bool) -> _Ref:
        written = np.append(np.full(x.size, is_input), [False, False])
        # Inputs keep their subclass of array, which may say that nothing has rounded them.
        values = np.append(x, np.zeros(2, x.dtype)).view(type(x) if is_input else np.ndarray)
        return _Ref(values, written, np.arange(x.size).reshape(x.shape), is_input, undefined)

    def blank(variable: Any) -> _Ref:
        return whole(lift(np.zeros(variable.aval.shape, variable.aval.dtype)), False)

    inputs, outputs = [whole(x, True) for x in args], [*map(blank, step.eqn.outvars)]
    scalars, blocked = inputs[: mapping.num_index_operands], inputs[mapping.num_index_operands :]
    scratch = [*map(blank, step.eqn.params["jaxpr"].invars[len(inputs) + len(outputs) :])]
    # `vmap` adds axes to the grid that the kernel does not count.
    own = [axis for axis in range(len(mapping.grid)) if axis not in mapping.vmapped_dims]
    for point in np.ndindex(*mapping.grid):
        at = {"program_id": [point[a] for a in own], "num_programs": [mapping.grid[a] for a in own]}
        indices = [*(np.asarray(index, np.int32) for index in point), *scalars]
        blocks = [
            _block(step, ref, block.block_shape, index_map(indices, position=at))
            for ref, block, index_map in zip(
                blocked + outputs, mapping.block_mappings, maps, strict=True
            )
        ]
        kernel([*scalars, *blocks, *scratch], position=at)
    if not all(ref.written[:-2].all() for ref in outputs):
        raise step.refusal(_ADVICE, " that leaves part of its result unwritten")
    leaks = undefined and any(np.isnan(ref.values).any() for ref in outputs)
    if leaks and all(np.isfinite(x).all() for x in args):
        raise step.refusal(_ADVICE, " whose result depends on unwritten memory or padding")
    return [ref.values[:-2].reshape(ref.places.shape) for ref in outputs]


def _block(step: "Equation", ref: _Ref, shape: Any, numbers: list[Array]) -> _Ref:
    sizes = [getattr(dimension, "block_size", None) for dimension in shape]
    pairs = zip(map(int, numbers), sizes, strict=True)
    axes = [np.asarray(n) if size is None else range(n * size, (n + 1) * size) for n, size in pairs]
    places = _indexed(ref.places, axes, _PADDING)
    if (places == _PADDING).all():
        raise step.refusal(_ADVICE, " with a block that is out of bounds")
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
            trailing = after - ranges + len(common) * (ranges <= first)
        index = np.asarray(index, np.int64)[(..., *[None] * trailing)]
        inside = inside & (index >= 0) & (index < length)
        mesh.append(np.clip(index, 0, length - 1))
    return np.where(inside, places[tuple(mesh)], beyond)


def _parts(step: "Equation", args: list[Any]) -> tuple[Any, Any, Any, Any, Any]:
    """The reference, the views of it, the value to store, the mask, and what masked loads give."""
    if step.name.startswith("masked"):
        ref, views, a, b = step.eqn.params["args_tree"].unflatten(args)
        return (ref, views, None, a, b) if step.name in LOADS else (ref, views, a, b, None)
    stores = step.name in _STORES
    views = jax.tree.unflatten(step.eqn.params["tree"], args[1 + stores :])
    return args[0], views, args[1] if stores else None, None, None


def access(step: "Equation", args: list[Any], position: Position, *add: Any) -> list[Any]:
    if step.name in _POSITIONS:
        return [np.asarray(position[step.name][step.eqn.params["axis"]], step.result.dtype)]
    ref, views, value, mask, other = _parts(step, args)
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
        raise step.refusal(_ADVICE, " out of bounds" if outside else " into an input")
    old, defined = ref.values[places[None]][0, ...], active & ref.written[places]
    if (step.used or add) and not (defined if other is None else defined | ~active).all():
        if old.dtype.kind != "f":
            raise step.refusal(_ADVICE, " of integers from unwritten memory or padding")
        ref.undefined_reads.add(step)
        old = np.where(defined, old, np.nan)
    if value is not None:
        new, kept = add[0]([old, value])[0] if add else value, active & (places >= 0)
        ref.values[places[kept]] = np.broadcast_to(new, places.shape)[kept]
        ref.written[places[kept]] = True
    return [old if other is None else np.where(active, old, other)][: len(step.eqn.outvars)]
