"""Compares sharded functions on four devices, and prints each verdict. `any_function_test` runs it."""

import contextlib
import json
import linecache
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import xla_ops

RNG = np.random.default_rng(0)
X, W = (RNG.normal(size=shape).astype(np.float32) for shape in ((8, 16), (16, 4)))


def like(x, w):
    return jnp.tanh(x @ w)


def unequal(x, axis):
    return lax.psum(x, axis) + lax.axis_index(axis)


def cases(kind):
    mesh = jax.make_mesh((2, 2), ("rows", "terms"), axis_types=(kind,) * 2)
    specs = P("rows", "terms"), P("terms")
    shardings = [NamedSharding(mesh, spec) for spec in specs]
    sharded = jax.device_put([X, W], shardings)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding) for x in sharded]

    def product(total, **options):
        def part(x, w):
            return jnp.tanh(total(x @ w, "terms"))  # the collective

        return jax.shard_map(part, in_specs=specs, out_specs=P("rows"), **options)

    def whole(x, w):
        return like(*(jax.device_put(each, NamedSharding(mesh, P())) for each in (x, w)))

    def verdict(fn, args, context=contextlib.nullcontext, **options):
        def run():
            with context():
                return xla_ops.compare(fn, *args, **options).verdict

        return run

    def ring(x):
        moved = lax.ppermute(x, "rows", [(0, 1), (1, 0)]) + lax.axis_index("rows")
        return lax.psum_scatter(
            lax.all_gather(moved, "terms", axis=1, tiled=True),
            "terms",
            scatter_dimension=1,
            tiled=True,
        )

    def ring_like(x):
        x = jax.device_put(x, NamedSharding(mesh, P()))
        return 2 * (jnp.roll(x, 4, 0) + (jnp.arange(8) // 4)[:, None])

    def cause():
        found = xla_ops.explain(product(lax.pmean, mesh=mesh), *sharded, like=whole).causes[0]
        return found.kind, linecache.getline(found.file, found.line).partition("# ")[2].strip()

    right, in_mesh = product(lax.psum, mesh=mesh), lambda: jax.set_mesh(mesh)
    ring = jax.shard_map(ring, mesh=mesh, in_specs=specs[0], out_specs=specs[0])
    found = {
        "sharded arrays": verdict(right, sharded, like=whole),
        "shapes": verdict(right, shapes, like=whole),
        "its own formula": verdict(right, sharded, grad=True),
        "a mesh in context": verdict(product(lax.psum), sharded, in_mesh, like=whole, grad=True),
        "other collectives": verdict(ring, sharded[:1], like=ring_like),
        "a mean for a sum": verdict(product(lax.pmean, mesh=mesh), sharded, like=whole),
        "copies that differ": verdict(
            product(unequal, mesh=mesh, check_vma=False), sharded, like=whole
        ),
        "explained": cause,
    }
    if kind is AxisType.Auto:
        found["arrays on the host"] = verdict(right, (X, W), like=like)
        found["no shard_map"] = verdict(like, sharded, like=like)
    return found


if __name__ == "__main__":
    print(json.dumps({name: run() for name, run in cases(AxisType[sys.argv[1]]).items()}))
