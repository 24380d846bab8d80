"""Primitives that compute a dot, a convolution or a ragged dot on a matrix unit.

Each has the parameters of JAX's own primitive and a `route`, so that `compare` and `explain` still read
it as a product. It is lowered by arranging its operands as matrices.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import batching, mlir

from xla_ops.precision._mma import usual_promotion
from xla_ops.precision._routes import Route
from xla_ops.program import jaxprs, rewriter


def _dot(
    route: Route, a: jax.Array, b: jax.Array, *, dimension_numbers: Any, **_: Any
) -> jax.Array:
    def stack(
        x: jax.Array, summed: Sequence[int], batch: Sequence[int]
    ) -> tuple[jax.Array, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in (batch, free, summed)]
        return x.transpose(*batch, *free, *summed).reshape(sizes), [x.shape[axis] for axis in free]

    (left, rows), (right, columns) = map(stack, (a, b), *dimension_numbers)
    batch = [a.shape[axis] for axis in dimension_numbers[1][0]]
    return route.matmul(left, right.mT).reshape([*batch, *rows, *columns])


def _convolution(route: Route, x: jax.Array, kernel: jax.Array, **params: Any) -> jax.Array:
    """An implicit matrix product. Its k runs over the window, with the channels innermost."""
    of_x, of_kernel, of_result = params["dimension_numbers"]
    x, kernel = (
        jnp.moveaxis(y.transpose(order), 1, -1) for y, order in ((x, of_x), (kernel, of_kernel))
    )
    rank, window = x.ndim - 2, kernel.shape[1:-1]
    spread = [
        (*pads, by - 1) for pads, by in zip(params["padding"], params["lhs_dilation"], strict=True)
    ]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *spread, (0, 0, 0)])
    steps = zip(window, params["window_strides"], params["rhs_dilation"], strict=True)
    for number, (length, stride, gap) in enumerate(steps):
        starts = np.arange(0, x.shape[1 + number] - (length - 1) * gap, stride)
        places = (starts[:, None] + np.arange(length) * gap).astype(np.int32)
        x = jnp.moveaxis(x[(*(slice(None),) * (1 + number), places)], 2 + number, -2)
    by_batch = params["batch_group_count"] > 1
    groups = params["batch_group_count"] * params["feature_group_count"]
    patches = jnp.stack(jnp.split(x, groups, 0 if by_batch else -1))
    positions, terms = patches.shape[1 : 2 + rank], math.prod(kernel.shape[1:])
    filters = kernel.reshape(groups, len(kernel) // groups, terms)
    result = route.matmul(patches.reshape(groups, math.prod(positions), terms), filters.mT)
    result = jnp.moveaxis(result, 0, 1).reshape(*positions, len(kernel))
    return jnp.moveaxis(result, -1, 1).transpose(np.argsort(of_result).tolist())


def _ragged_dot(
    route: Route, a: jax.Array, b: jax.Array, sizes: jax.Array, **params: Any
) -> jax.Array:
    numbers = params["ragged_dot_dimension_numbers"]
    (summed, _), (batch, _) = plain = numbers.dot_dimension_numbers
    (axis,), count = numbers.lhs_ragged_dimensions, sizes.shape[-1]
    if axis in batch:
        return _dot(route, a, b, dimension_numbers=plain)
    # The group of each index of the ragged axis, after any axes that the sizes vary along.
    groups = (jnp.arange(a.shape[axis])[:, None] >= sizes.cumsum(-1)[..., None, :]).sum(-1)
    if axis in summed:
        place = summed.index(axis)

        def of_group(x: jax.Array, side: int, group: int) -> jax.Array:
            axes = [*plain[1][side], *plain[0][side][: place + 1]]
            order = np.argsort(axes[-groups.ndim :])
            mask = lax.broadcast_in_dim(
                (groups == group).transpose(order), x.shape, sorted(axes[-groups.ndim :])
            )
            return jnp.where(mask, x, jnp.zeros((), x.dtype))

        products = (
            _dot(route, of_group(a, 0, g), of_group(b, 1, g), dimension_numbers=plain)
            for g in range(count)
        )
        return jnp.stack([*products])
    (grouped,) = numbers.rhs_group_dimensions
    last, result = len(batch) + sum(each not in (*batch, *summed) for each in range(axis)), None
    for group in range(count):
        product = _dot(
            route, a, lax.slice_in_dim(b, group, group + 1, axis=grouped), dimension_numbers=plain
        )
        later = sum(each not in (*plain[0][1], *plain[1][1]) for each in range(grouped, b.ndim))
        product = product.squeeze(product.ndim - later)
        mask = lax.broadcast_in_dim(
            groups == group, product.shape, range(last + 1 - groups.ndim, last + 1)
        )
        result = jnp.where(mask, product, 0 if result is None else result)
    assert result is not None
    return result


_AS_MATRICES: dict[str, Callable[..., jax.Array]] = {
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "ragged_dot_general": _ragged_dot,
}


def can_run(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name in _AS_MATRICES and eqn.params.get("group_offset") is None


def on_unit(eqn: core.JaxprEqn, route: Route) -> core.JaxprEqn:
    """The equation, computed by this route."""
    params = {**eqn.params, "route": route, "plain": eqn.primitive}
    return eqn.replace(primitive=_primitive(eqn.primitive.name), params=params)


def as_plain(eqn: core.JaxprEqn, *operands: jax.Array) -> jax.Array:
    """What JAX's own primitive gives in the place of one of these. It can be differentiated."""
    params = {name: value for name, value in eqn.params.items() if name not in ("route", "plain")}
    return eqn.params["plain"].bind(*operands, **params)


@functools.cache
def _primitive(name: str) -> core.Primitive:
    def result_type(*avals: Any, route: Route, plain: core.Primitive, **params: Any) -> Any:
        return plain.abstract_eval(*avals, **params)[0]

    @usual_promotion()
    def compute(
        *operands: jax.Array, route: Route, plain: core.Primitive, **params: Any
    ) -> jax.Array:
        result = result_type(*map(jax.typeof, operands), route=route, plain=plain, **params)
        if not all(x.size for x in operands):
            return jnp.zeros_like(result)
        return _AS_MATRICES[name](route, *map(jnp.asarray, operands), **params).astype(result.dtype)

    def batched(
        operands: Sequence[Any],
        axes: Sequence[int | None],
        *,
        route: Route,
        plain: core.Primitive,
        **params: Any,
    ) -> Any:
        """The result holds this primitive again, so that it is still read as a product."""
        if name == "ragged_dot_general":
            # JAX has no rule for most of these.
            def of_item(index: jax.Array) -> jax.Array:
                item = (
                    x if axis is None else lax.dynamic_index_in_dim(x, index, axis, keepdims=False)
                    for x, axis in zip(operands, axes, strict=True)
                )
                return primitive.bind(*item, route=route, plain=plain, **params)

            (count,) = {
                x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None
            }
            return lax.map(of_item, jnp.arange(count)), 0
        closed, _ = jaxprs.trace(
            jax.vmap(functools.partial(plain.bind, **params), (*axes,)), *operands
        )
        jaxpr = rewriter.rewrite(
            closed.jaxpr, lambda eqn, _: [on_unit(eqn, route)] if can_run(eqn) else None
        )
        return jaxprs.evaluate(jaxpr, closed.consts, operands)[0], 0

    primitive = core.Primitive(jaxprs.ON_UNIT + name)
    primitive.def_impl(compute)
    primitive.def_abstract_eval(result_type)
    mlir.register_lowering(primitive, mlir.lower_fun(compute, multiple_results=False))
    batching.primitive_batchers[primitive] = batched
    return primitive


def dequantised(eqn: core.JaxprEqn) -> Callable[..., list[jax.Array]] | None:
    """A scaled dot as XLA runs it where no instruction takes scales: in bfloat16, after scaling."""
    if eqn.primitive.name not in ("scaled_dot", "scaled_matmul", "scaled_matmul_wrapper"):
        return None
    numbers = eqn.params.get("dimension_numbers", (((2,), (2,)), ((0,), (0,))))
    dtype = eqn.outvars[0].aval.dtype  # type: ignore[attr-defined]

    def scaled(x: jax.Array, scale: jax.Array) -> jax.Array:
        for axis, (length, count) in enumerate(zip(x.shape, scale.shape, strict=True)):
            scale = scale.repeat(length // max(count, 1), axis)
        return x.astype(jnp.bfloat16) * scale.astype(jnp.bfloat16)

    def function(a: jax.Array, b: jax.Array, of_a: jax.Array, of_b: jax.Array) -> list[jax.Array]:
        return [lax.dot_general(scaled(a, of_a), scaled(b, of_b), numbers, "default", dtype)]

    return function
