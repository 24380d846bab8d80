"""Defines the rounded ops as JAX primitives, with abstract evaluation, lowering and batching.

`_api` binds them, and `_derivatives` adds their rules for `grad`. They are primitives because
bit-level code has no derivative, and because JAX would sum the gradient of a broadcast in any
order. Each has the parameters of its counterpart in `lax`, and its name ends in that one's name, so
that formulas and `explain` can read it. A lowering traces a *kernel* of plain JAX code, which is
told to be `fast` on a CPU.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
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
# The mesh axes over which one axis of an array is sharded, as in a `PartitionSpec`.
_Spec = str | tuple[str, ...] | None
# For each operand of a batching rule, the axis that is mapped.
_BatchAxes = Sequence[Any]


def require_static(operands: Sequence[Any]) -> None:
    for x in operands:
        if any(map(jax.export.is_symbolic_dim, x.shape)):
            raise TypeError(f"xla_ops.rounded takes no symbolic shape, got {x.shape}")


def _may_be_partitioned(context: mlir.LoweringRuleContext) -> bool:
    """Tells whether the compiler may split this equation's arrays over several devices."""
    axes = context.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return not axes.manual_axes >= set(axes.mesh.axis_names)
    return axes.num_devices > 1


def _lowering(kernel: Callable[..., Any], *, fast: bool) -> Callable[..., Any]:
    """Lowers a kernel on unsharded shapes. How the compiler shards it cannot change the bits."""

    def rule(context: Any, *operands: Any, **params: Any) -> Any:
        require_static([*context.avals_in, *context.avals_out])
        avals_in, avals_out = (
            [ShapedArray(aval.shape, aval.dtype) for aval in avals]
            for avals in (context.avals_in, context.avals_out)
        )
        # The fast pow loops over blocks of its operands, and would gather their shards for each.
        gathers = context.primitive is ELEMENTWISE["pow"] and _may_be_partitioned(context)
        chosen = functools.partial(kernel, fast=fast and not gathers, **params)
        lower = mlir.lower_fun(lambda *args: jax.tree.leaves(chosen(*args)))
        with (
            jax.sharding.use_abstract_mesh(_NO_MESH),
            jax.enable_x64(True),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
        ):
            return lower(context.replace(avals_in=avals_in, avals_out=avals_out), *operands)

    return rule


def _primitive(
    name: str, type_of: Callable[..., Any], kernel: Callable[..., Any], batched: Callable[..., Any]
) -> core.Primitive:
    primitive = core.Primitive(ROUNDED + name)

    @functools.cache
    def jitted(**params: Any) -> Any:
        def traced(*operands: Any) -> Any:
            # Only `jax_debug_nans` and `jax_debug_infs` call it with values, to find the culprit.
            if not isinstance(operands[0], jax.core.Tracer):
                raise FloatingPointError(f"invalid value (nan or inf) encountered in {primitive}")
            return primitive.bind(*operands, **params)

        return jax.jit(traced)

    def run(*operands: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return jitted(**params)(*operands)

    primitive.def_impl(run)
    primitive.def_abstract_eval(type_of)
    mlir.register_lowering(primitive, _lowering(kernel, fast=False))
    mlir.register_lowering(primitive, _lowering(kernel, fast=True), platform="cpu")
    batching.primitive_batchers[primitive] = functools.partial(batched, primitive)
    return primitive


def _specs(aval: ShapedArray) -> list[_Spec]:
    """Returns, for each axis of an array, the explicit mesh axes over which it is sharded."""
    return [*aval.sharding.spec, *[None] * aval.ndim][: aval.ndim]


def _shaped(aval: ShapedArray, axes: Sequence[tuple[int, _Spec]]) -> ShapedArray:
    sharding = aval.sharding.update(spec=PartitionSpec(*(spec for _, spec in axes)))
    return aval.update(shape=tuple(size for size, _ in axes), sharding=sharding, weak_type=False)


def _axes(aval: ShapedArray) -> list[tuple[int, _Spec]]:
    return [*zip(aval.shape, _specs(aval), strict=True)]


def _most_sharded(avals: Sequence[ShapedArray]) -> ShapedArray:
    return max(avals, key=lambda x: (sum(map(bool, _specs(x))), not x.sharding.mesh.empty))


def sharded_as(x: jax.Array, aval: ShapedArray) -> jax.Array:
    if _specs(jax.typeof(x)) == _specs(aval):
        return x
    if not aval.sharding.mesh.empty:
        return jax.sharding.reshard(x, aval.sharding)
    return jax.sharding.reshard(x, jax.typeof(x).sharding.update(spec=PartitionSpec()))


def _varying_alike(operands: Sequence[jax.Array]) -> list[jax.Array]:
    """Inside `shard_map`, makes all operands vary over the mesh axes over which any does."""
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    missing = [tuple(frozenset().union(*varying) - axes) for axes in varying]
    return [
        lax.pcast(x, axes, to="varying") if axes else x
        for x, axes in zip(operands, missing, strict=True)
    ]


def _spread_type(
    x: ShapedArray, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...]
) -> ShapedArray:
    specs = dict(zip(broadcast_dimensions, _specs(x), strict=True))
    return _shaped(x, [(size, specs.get(axis)) for axis, size in enumerate(shape)])


def _spread_bits(x: jax.Array, *, fast: bool, **params: Any) -> jax.Array:
    return lax.bitcast_convert_type(lax.broadcast_in_dim(bits_of(x), **params), x.dtype)


def _spread_batched(
    _: core.Primitive,
    args: Sequence[jax.Array],
    dims: _BatchAxes,
    *,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
) -> tuple[jax.Array, int]:
    x = jnp.moveaxis(args[0], dims[0], 0)
    return spread(x, (x.shape[0], *shape), [0, *(axis + 1 for axis in broadcast_dimensions)]), 0


spread_p = _primitive("broadcast_in_dim", _spread_type, _spread_bits, _spread_batched)


def spread(x: jax.Array, shape: Sequence[int], places: Sequence[int]) -> jax.Array:
    """Broadcasts x to `shape`, with its axes at the ascending `places`. Its transpose is exact."""
    if len(places) == len(shape):
        return x
    return spread_p.bind(x, shape=tuple(shape), broadcast_dimensions=tuple(places))


def _broadcast(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    new_axes = len(shape) - jnp.ndim(x)
    stretched = [axis for axis, size in enumerate(jnp.shape(x)) if size != shape[new_axes + axis]]
    places = [new_axes + axis for axis in range(jnp.ndim(x)) if axis not in stretched]
    return spread(lax.squeeze(x, stretched) if stretched else x, shape, places)


def _broadcast_together(operands: Sequence[jax.Array]) -> list[jax.Array]:
    shape = jnp.broadcast_shapes(*map(jnp.shape, operands))
    return _varying_alike([_broadcast(x, shape) for x in operands])


def _elementwise(name: str) -> core.Primitive:
    def type_of(*operands: ShapedArray, new_dtype: DType | None = None) -> ShapedArray:
        x = _most_sharded(operands)
        return x.update(dtype=x.dtype if new_dtype is None else new_dtype, weak_type=False)

    def kernel(*operands: jax.Array, fast: bool, **params: DType) -> jax.Array:
        return computed(name, operands, type_of(jax.typeof(operands[0]), **params).dtype, fast=fast)

    def batched(
        primitive: core.Primitive, args: Sequence[jax.Array], dims: _BatchAxes, **params: DType
    ) -> tuple[jax.Array, int]:
        leading = [
            x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(args, dims, strict=True)
        ]
        return primitive.bind(*_broadcast_together(leading), **params), 0

    name_in_lax = "convert_element_type" if name == "convert" else name
    return _primitive(name_in_lax, type_of, kernel, batched)


ELEMENTWISE = {name: _elementwise(name) for name in IN_INTEGERS}


def apply(name: str, *operands: Any) -> jax.Array:
    """Binds an elementwise op to operands that broadcast.

    A Python float takes the dtype of the arrays. JAX passes such floats to derivative rules too.
    """
    dtype = next((x.dtype for x in operands if not isinstance(x, float)), FLOAT32)
    typed = [dtype.type(x) if isinstance(x, float) else x for x in operands]
    return ELEMENTWISE[name].bind(*_broadcast_together(typed))


def convert(x: Any, dtype: DType) -> jax.Array:
    x = np.float32(x) if isinstance(x, float) else x
    return x if x.dtype == dtype else ELEMENTWISE["convert"].bind(x, new_dtype=dtype)


def _reduction(name: str, kernel: Callable[..., jax.Array]) -> core.Primitive:
    def type_of(x: ShapedArray, *, axes: tuple[int, ...]) -> ShapedArray:
        kept = [size_and_spec for axis, size_and_spec in enumerate(_axes(x)) if axis not in axes]
        return _shaped(x, kept)

    def batched(
        primitive: core.Primitive,
        args: Sequence[jax.Array],
        dims: _BatchAxes,
        *,
        axes: tuple[int, ...],
    ) -> tuple[jax.Array, int]:
        shifted = tuple(axis + 1 for axis in axes)
        return primitive.bind(jnp.moveaxis(args[0], dims[0], 0), axes=shifted), 0

    return _primitive(name, type_of, lambda x, fast, axes: kernel(x, axes), batched)


sum_p = _reduction("reduce_sum", functools.partial(_sums.summed, mean=False))
mean_p = _reduction("reduce_mean", functools.partial(_sums.summed, mean=True))
max_p = _reduction("reduce_max", _sums.largest)

# This returns its operand twice, so that its transpose can add the two cotangents with the rounded
# `add`. For a value that is simply used twice, JAX would add them with the device's own.
twice_p = _primitive(
    "twice",
    lambda x: [x, x],
    lambda x, fast: [x, x],
    lambda p, args, dims: (p.bind(*args), [*dims] * 2),
)
twice_p.multiple_results = True


def labels_of(
    a_rank: int, b_rank: int, numbers: lax.DotDimensionNumbers
) -> tuple[list[Hashable], list[Hashable], list[Hashable]]:
    """Returns einsum labels for the axes of a `dot_general`'s two operands and of its result."""
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    shared = dict(zip((*b_summed, *b_batch), (*a_summed, *a_batch), strict=True))
    left: list[Hashable] = [*range(a_rank)]
    right: list[Hashable] = [shared.get(axis, a_rank + axis) for axis in range(b_rank)]
    return left, right, [*a_batch, *(name for name in left + right if name not in shared.values())]


def _dot_type(
    a: ShapedArray, b: ShapedArray, *, dimension_numbers: lax.DotDimensionNumbers
) -> ShapedArray:
    left, right, result = labels_of(a.ndim, b.ndim, dimension_numbers)
    known = dict(zip(right + left, _axes(b) + _axes(a), strict=True))
    axes, taken = [], set[str]()
    for size, spec in map(known.__getitem__, result):
        names = set(jax.tree.leaves(spec))
        axes.append((size, None if names & taken else spec))
        taken |= names
    return _shaped(_most_sharded([a, b]), axes)


def _dot_batched(
    _: core.Primitive,
    args: Sequence[jax.Array],
    dims: _BatchAxes,
    *,
    dimension_numbers: lax.DotDimensionNumbers,
) -> tuple[jax.Array, int]:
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


def contract(a: jax.Array, left: Labels, b: jax.Array, right: Labels, result: Labels) -> jax.Array:
    """Contracts as `einsum` does. Each label must be in two or three of the lists."""
    shared = [name for name in left if name in right]
    summed, batch = (
        [name for name in shared if (name in result) == kept] for kept in (False, True)
    )
    # A gradient sums over other axes than the product does, so the limit is held here.
    if (terms := math.prod(a.shape[left.index(name)] for name in summed)) > MAX_TERMS:
        raise ValueError(f"rounded.matmul takes at most {MAX_TERMS:,} terms, got {terms:,}")
    numbers = tuple(
        tuple(tuple(map(labels.index, names)) for labels in (left, right))
        for names in (summed, batch)
    )
    order = [*batch, *(name for name in (*left, *right) if name not in shared)]
    product = dot_p.bind(*_varying_alike([a, b]), dimension_numbers=numbers)
    return lax.transpose(product, [*map(order.index, result)])
