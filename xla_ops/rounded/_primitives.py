"""The ops as JAX primitives, with their types, their lowerings and their rules for `vmap`.

Bit-level code has no derivative, and JAX would sum the gradient of a broadcast in any order. As
primitives they can be differentiated and transposed into each other. Each has the parameters of its
counterpart in `lax` and ends in that one's name, so that formulas and `explain` can read it.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import batching, mlir
from jax.sharding import AbstractMesh, PartitionSpec

from xla_ops.numbers.formats import FLOAT32, DType
from xla_ops.program.jaxprs import ROUNDED
from xla_ops.rounded import _products, _sums
from xla_ops.rounded._elementwise import IN_INTEGERS, bits_of, computed
from xla_ops.rounded._enclosures import MAX_TERMS

_NO_MESH = AbstractMesh((), ())
Labels = Sequence[Hashable]


def require_static(operands: Sequence[Any]) -> None:
    for x in operands:
        if any(map(jax.export.is_symbolic_dim, x.shape)):
            raise TypeError(f"xla_ops.rounded takes no symbolic shape, got {x.shape}")


def _lowering(kernel: Callable[..., Any], *, fast: bool) -> Callable[..., Any]:
    """The kernel sees plain shapes. The compiler shards it, and integers do not mind how."""

    def rule(context: Any, *operands: Any, **params: Any) -> Any:
        require_static([*context.avals_in, *context.avals_out])
        takes, gives = (
            [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals]
            for avals in (context.avals_in, context.avals_out)
        )
        lower = mlir.lower_fun(lambda *args: jax.tree.leaves(kernel(*args, fast=fast, **params)))
        with (
            jax.sharding.use_abstract_mesh(_NO_MESH),
            jax.enable_x64(True),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
        ):
            return lower(context.replace(avals_in=takes, avals_out=gives), *operands)

    return rule


def _primitive(
    name: str, type_of: Callable[..., Any], kernel: Callable[..., Any], batched: Callable[..., Any]
) -> core.Primitive:
    primitive = core.Primitive(ROUNDED + name)

    @functools.cache
    def alone(**params: Any) -> Any:
        def traced(*operands: Any) -> Any:
            # Only `jax_debug_nans` and `jax_debug_infs` call it with values, to find the culprit.
            if not isinstance(operands[0], jax.core.Tracer):
                raise FloatingPointError(f"invalid value (nan or inf) encountered in {primitive}")
            return primitive.bind(*operands, **params)

        return jax.jit(traced)

    def run(*operands: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return alone(**params)(*operands)

    primitive.def_impl(run)
    primitive.def_abstract_eval(type_of)
    mlir.register_lowering(primitive, _lowering(kernel, fast=False))
    mlir.register_lowering(primitive, _lowering(kernel, fast=True), platform="cpu")
    batching.primitive_batchers[primitive] = functools.partial(batched, primitive)
    return primitive


def _specs(aval: Any) -> list[Any]:
    """Over which explicit mesh axes each of its own is sharded."""
    return [*aval.sharding.spec, *[None] * aval.ndim][: aval.ndim]


def _shaped(aval: Any, axes: Sequence[tuple[int, Any]]) -> Any:
    sharding = aval.sharding.update(spec=PartitionSpec(*(spec for _, spec in axes)))
    return aval.update(shape=tuple(size for size, _ in axes), sharding=sharding, weak_type=False)


def _axes(aval: Any) -> list[tuple[int, Any]]:
    return [*zip(aval.shape, _specs(aval), strict=True)]


def _most_sharded(avals: Sequence[Any]) -> Any:
    return max(avals, key=lambda x: (sum(map(bool, _specs(x))), not x.sharding.mesh.empty))


def sharded_as(x: Any, aval: Any) -> Any:
    same = _specs(jax.typeof(x)) == _specs(aval)
    if same or not aval.sharding.mesh.empty:
        return x if same else jax.sharding.reshard(x, aval.sharding)
    return jax.sharding.reshard(x, jax.typeof(x).sharding.update(spec=PartitionSpec()))


def _varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Inside `shard_map`, over each mesh axis over which one of them varies."""
    own = [jax.typeof(x).manual_axis_type.varying for x in operands]
    lacking = [tuple(frozenset().union(*own) - axes) for axes in own]
    return [
        lax.pcast(x, axes, to="varying") if axes else x
        for x, axes in zip(operands, lacking, strict=True)
    ]


def _spread_type(x: Any, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...]) -> Any:
    own = dict(zip(broadcast_dimensions, _specs(x), strict=True))
    return _shaped(x, [(size, own.get(axis)) for axis, size in enumerate(shape)])


def _spread_bits(x: Any, *, fast: bool, **params: Any) -> Any:
    return lax.bitcast_convert_type(lax.broadcast_in_dim(bits_of(x), **params), x.dtype)


def _spread_batched(_: Any, args: Any, dims: Any, *, shape: Any, broadcast_dimensions: Any) -> Any:
    x = jnp.moveaxis(args[0], dims[0], 0)
    return spread(x, (x.shape[0], *shape), [0, *(axis + 1 for axis in broadcast_dimensions)]), 0


spread_p = _primitive("broadcast_in_dim", _spread_type, _spread_bits, _spread_batched)


def spread(x: Any, shape: Sequence[int], places: Sequence[int]) -> Any:
    """x's axes go to these rising places, and it is repeated along the others."""
    if len(places) == len(shape):
        return x
    return spread_p.bind(x, shape=tuple(shape), broadcast_dimensions=tuple(places))


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    new = len(shape) - jnp.ndim(x)
    units = [axis for axis, size in enumerate(jnp.shape(x)) if size != shape[new + axis]]
    places = [new + axis for axis in range(jnp.ndim(x)) if axis not in units]
    return spread(lax.squeeze(x, units) if units else x, shape, places)


def _alike(operands: Sequence[Any]) -> list[Any]:
    shape = jnp.broadcast_shapes(*map(jnp.shape, operands))
    return _varying_alike([_broadcast(x, shape) for x in operands])


def _elementwise(name: str) -> core.Primitive:
    def type_of(*operands: Any, new_dtype: DType | None = None) -> Any:
        x = _most_sharded(operands)
        return x.update(dtype=x.dtype if new_dtype is None else new_dtype, weak_type=False)

    def kernel(*operands: Any, fast: bool, **params: Any) -> Any:
        return computed(name, operands, type_of(jax.typeof(operands[0]), **params).dtype, fast=fast)

    def batched(primitive: Any, args: Any, dims: Any, **params: Any) -> Any:
        leading = [
            x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(args, dims, strict=True)
        ]
        return primitive.bind(*_alike(leading), **params), 0

    return _primitive(
        "convert_element_type" if name == "convert" else name, type_of, kernel, batched
    )


ELEMENTWISE = {name: _elementwise(name) for name in IN_INTEGERS}


def apply(name: str, *operands: Any) -> Any:
    """A Python float takes the dtype of the arrays. JAX hands a derivative's rule such floats too."""
    dtype = next((x.dtype for x in operands if not isinstance(x, float)), FLOAT32)
    return ELEMENTWISE[name].bind(
        *_alike([dtype.type(x) if isinstance(x, float) else x for x in operands])
    )


def convert(x: Any, dtype: DType) -> Any:
    x = np.float32(x) if isinstance(x, float) else x
    return x if x.dtype == dtype else ELEMENTWISE["convert"].bind(x, new_dtype=dtype)


def _reduction(name: str, kernel: Callable[..., Any]) -> core.Primitive:
    def type_of(x: Any, *, axes: tuple[int, ...]) -> Any:
        return _shaped(x, [each for axis, each in enumerate(_axes(x)) if axis not in axes])

    def batched(primitive: Any, args: Any, dims: Any, *, axes: tuple[int, ...]) -> Any:
        return primitive.bind(
            jnp.moveaxis(args[0], dims[0], 0), axes=tuple(axis + 1 for axis in axes)
        ), 0

    return _primitive(name, type_of, lambda x, fast, axes: kernel(x, axes), batched)


sum_p = _reduction("reduce_sum", functools.partial(_sums.summed, mean=False))
mean_p = _reduction("reduce_mean", functools.partial(_sums.summed, mean=True))
max_p = _reduction("reduce_max", _sums.largest)

# It gives its operand twice. JAX would add the two gradients with the device's own `add`.
twice_p = _primitive(
    "twice",
    lambda x: [x, x],
    lambda x, fast: [x, x],
    lambda p, args, dims: (p.bind(*args), [*dims] * 2),
)
twice_p.multiple_results = True


def labels_of(a_rank: int, b_rank: int, numbers: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """A name for each axis of a contraction's operands and of its result."""
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    shared = dict(zip((*b_summed, *b_batch), (*a_summed, *a_batch), strict=True))
    left, right = [*range(a_rank)], [shared.get(axis, a_rank + axis) for axis in range(b_rank)]
    return left, right, [*a_batch, *(name for name in left + right if name not in shared.values())]


def _dot_type(a: Any, b: Any, *, dimension_numbers: Any) -> Any:
    left, right, result = labels_of(a.ndim, b.ndim, dimension_numbers)
    known = dict(zip(right + left, _axes(b) + _axes(a), strict=True))
    axes, taken = [], set[Any]()
    for size, spec in map(known.__getitem__, result):
        names = set(jax.tree.leaves(spec))
        axes.append((size, None if names & taken else spec))
        taken |= names
    return _shaped(_most_sharded([a, b]), axes)


def _dot_batched(_: Any, args: Any, dims: Any, *, dimension_numbers: Any) -> Any:
    ranks = (x.ndim - (dim is not None) for x, dim in zip(args, dims, strict=True))
    *operands, result = labels_of(next(ranks), next(ranks), dimension_numbers)
    for labels, dim in zip(operands, dims, strict=True):
        if dim is not None:
            labels.insert(dim, "mapped")
    return contract(args[0], operands[0], args[1], operands[1], ["mapped", *result]), 0


dot_p = _primitive(
    "dot_general",
    _dot_type,
    lambda a, b, fast, dimension_numbers: _products.contracted(a, b, dimension_numbers, fast=fast),
    _dot_batched,
)


def contract(a: Any, left: Labels, b: Any, right: Labels, result: Labels) -> Any:
    """As `einsum` with these labels, of which each is in two or three of the lists."""
    shared = [name for name in left if name in right]
    summed, batch = (
        [name for name in shared if (name in result) == kept] for kept in (False, True)
    )
    # A gradient sums over other axes than the product does, so the limit is held here.
    if (terms := math.prod(a.shape[left.index(name)] for name in summed)) > MAX_TERMS:
        raise ValueError(f"rounded.matmul takes at most {MAX_TERMS:,} terms, got {terms:,}")
    numbers = tuple(
        tuple(tuple(map(own.index, names)) for own in (left, right)) for names in (summed, batch)
    )
    order = [*batch, *(name for name in (*left, *right) if name not in shared)]
    product = dot_p.bind(*_varying_alike([a, b]), dimension_numbers=numbers)
    return lax.transpose(product, [*map(order.index, result)])
