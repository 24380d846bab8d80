"""The domain that turns a program for several devices into the same mathematics on one.

A `shard_map` becomes a `vmap` over each axis of its mesh, under the same names. JAX's batching rules
then turn its collectives into plain sums and moves, so no other domain needs to know of devices.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from xla_ops.domains.differentiable import Differentiable
from xla_ops.program.interpreter import run
from xla_ops.program.program import Equation

# These only say where a value lies, or whether it is the same on each device.
_PLACEMENTS = (
    "device_put",
    "sharding_constraint",
    "reshard",
    "mesh_cast",
    "pvary",
    "pbroadcast",
    "pcast",
)
_REDUCTIONS: dict[str, Callable[..., jax.Array]] = {
    "psum": jnp.sum,
    "psum_invariant": jnp.sum,
    "pmax": jnp.max,
    "pmin": jnp.min,
}


class Unsharded(Differentiable):
    def _applied(self, equation: Equation, operands: list[Any]) -> list[Any]:
        name, params = equation.name, equation.params
        if params.get("axis_index_groups") is not None:
            raise equation.unsupported(
                "Give the groups an axis of the mesh", " with `axis_index_groups`"
            )
        if name in _PLACEMENTS:
            return operands
        if name == "shard_map":
            return self._shard_map(equation, operands)
        if name == "while":
            return self._while(equation, operands)
        if name in _REDUCTIONS:
            # Under `vmap` these would stay primitives of their own.
            return [
                _REDUCTIONS[name](lax.all_gather(x, params["axes"]), 0).astype(x.dtype)
                for x in operands
            ]
        if name == "all_gather_invariant":
            axis, tiled = params["all_gather_dimension"], params["tiled"]
            return [lax.all_gather(operands[0], params["axis_name"], axis=axis, tiled=tiled)]
        if name in ("cond", "scan"):
            return super()._applied(equation, operands)
        assert equation.source
        primitive = equation.source.primitive
        params = {key: None if isinstance(x, NamedSharding) else x for key, x in params.items()}
        results = primitive.bind(*operands, **params)
        return [*results] if primitive.multiple_results else [results]

    def _while(self, equation: Equation, operands: list[Any]) -> list[Any]:
        (test, body), split = equation.bodies, equation.params["cond_nconsts"]
        end = split + equation.params["body_nconsts"]
        return lax.while_loop(
            lambda carry: run(test, self, [*operands[:split], *carry])[0],
            lambda carry: run(body, self, [*operands[split:end], *carry]),
            operands[end:],
        )

    def _shard_map(self, equation: Equation, operands: list[Any]) -> list[Any]:
        params = equation.params
        manual = params.get("newly_manual_axes") or params.get(
            "manual_axes", params["mesh"].axis_names
        )
        sizes = {name: size for name, size in params["mesh"].shape.items() if name in manual}
        if any(spec.unreduced for spec in (*params["in_specs"], *params["out_specs"])):
            raise equation.unsupported("Sum them with `psum`", " of unreduced values")
        function = partial(run, equation.bodies[0], self)
        for name, size in reversed(sizes.items()):
            function = jax.vmap(function, axis_name=name, axis_size=size)
        shards = function(
            [_shards(x, spec, sizes) for x, spec in zip(operands, params["in_specs"], strict=True)]
        )
        return [
            _joined(x, spec, sizes) for x, spec in zip(shards, params["out_specs"], strict=True)
        ]


def _labels(spec: PartitionSpec, ndim: int) -> list[Any]:
    """The axes of an array once each is split: the mesh's names that cut it, and then its own number."""
    entries = [*spec, *[None] * (ndim - len(spec))]
    return [
        label
        for axis, entry in enumerate(entries)
        for label in (*(entry if isinstance(entry, tuple) else filter(None, [entry])), axis)
    ]


def _shards(x: jax.Array, spec: PartitionSpec, sizes: dict[str, int]) -> jax.Array:
    """Every device's part of an array, with an axis in front for each of the mesh's."""
    labels, shape, devices = _labels(spec, jnp.ndim(x)), [], 1
    for label in labels:
        shape.append(sizes[label] if label in sizes else jnp.shape(x)[label] // devices)
        devices = devices * shape[-1] if label in sizes else 1
    order = [*sizes, *range(jnp.ndim(x))]
    full = [shape[labels.index(label)] if label in labels else sizes[label] for label in order]
    places = [order.index(label) for label in labels]
    moved = jnp.reshape(x, shape).transpose(sorted(range(len(places)), key=places.__getitem__))
    return lax.broadcast_in_dim(moved, full, sorted(places))


def _joined(shards: jax.Array, spec: PartitionSpec, sizes: dict[str, int]) -> jax.Array:
    """The inverse of `_shards`. Of copies on several devices, the first counts."""
    ndim = shards.ndim - len(sizes)
    labels = _labels(spec, ndim)
    x = shards[tuple(slice(None) if name in labels else 0 for name in sizes)]
    order = [*(name for name in sizes if name in labels), *range(ndim)]
    x = x.transpose([order.index(label) for label in labels])
    ends = [labels.index(axis) + 1 for axis in range(ndim)]
    return x.reshape(
        [math.prod(x.shape[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    )
