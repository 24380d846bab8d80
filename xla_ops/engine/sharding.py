"""Functions that run on several devices.

The function under test runs with its arguments' shardings, in the mesh that was in context. All that is
read over the reals is first turned into a function for one device.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from xla_ops.domains.unsharded import Unsharded
from xla_ops.engine.references.array_formula import Flat
from xla_ops.numbers.formats import Array
from xla_ops.program import jaxprs, reader
from xla_ops.program.interpreter import run
from xla_ops.program.jaxprs import Jaxpr


def mesh_in_context() -> Mesh | None:
    mesh = jax.sharding.get_mesh()
    return None if mesh.empty else mesh


def without_mesh() -> AbstractContextManager[object]:
    """A scope for our own small programs, which run on one device."""
    return jax.set_mesh(None) if mesh_in_context() else nullcontext()


def sharding_of(array: object) -> NamedSharding | None:
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) and sharding.mesh.size > 1 else None


def spans_devices(closed: Jaxpr) -> bool:
    def names_a_mesh(value: object) -> bool:
        values = value if isinstance(value, tuple | list) else [value]
        return any(isinstance(x, NamedSharding) and x.mesh.size > 1 for x in values)

    return any(
        eqn.primitive.name == "shard_map" or any(map(names_a_mesh, eqn.params.values()))
        for eqn in jaxprs.walk(closed)
    ) or any(map(sharding_of, closed.consts))


@dataclass(frozen=True)
class Placement:
    mesh: Mesh | None
    shardings: Sequence[NamedSharding | None]
    """Of the first operands. Any after those are cotangents, which JAX places."""

    def typed(self, specs: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        shardings = [*self.shardings, *[None] * len(specs)]
        return [
            jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s)
            for x, s in zip(specs, shardings, strict=False)
        ]

    def tracing(self) -> AbstractContextManager[object]:
        return (
            jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh) if self.mesh else nullcontext()
        )

    def on_one_device(self, function: Flat) -> Flat:
        """The same mathematics, equation for equation. It keeps no custom derivative rules."""

        def unsharded(*arrays: jax.Array) -> Any:
            with self.tracing():
                closed, shapes = jaxprs.trace(function, *self.typed(arrays))
            results = run(reader.read(closed), Unsharded(), arrays)
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        return unsharded

    def on_all_devices(self, function: Flat) -> Flat:
        compiled = jax.jit(lambda *operands: function(*operands))

        def call(*operands: Any) -> Any:
            placed = [
                jax.device_put(x, s) if s else x
                for x, s in zip(operands, self.shardings, strict=False)
            ]
            with jax.set_mesh(self.mesh) if self.mesh else nullcontext():
                results = compiled(*placed, *operands[len(placed) :])
            return jax.tree.map(_from_all_devices, results)

        return call


@np.errstate(all="ignore")
def _from_all_devices(result: jax.Array) -> Array:
    """Where devices hold copies of a value, the one that is furthest from the first. With
    `check_vma=False` nothing makes them equal, and JAX reads only the first."""
    first = np.asarray(result)
    gathered = first.copy()
    for shard in result.addressable_shards:
        copy, kept, usual = np.asarray(shard.data), gathered[shard.index], first[shard.index]
        if copy.tobytes() != np.asarray(usual).tobytes():
            ours, theirs = (
                abs(np.asarray(x, float) - np.asarray(usual, float)) for x in (copy, kept)
            )
            gathered[shard.index] = np.where(
                (ours <= theirs) | np.isnan(np.asarray(kept, float)), kept, copy
            )
    return gathered
