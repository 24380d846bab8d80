"""Writes primitives that take a function of the user's in terms of simpler ones.

`lax.reduce` and `lax.reduce_window` leave their order open, so one order stands for all. Their initial
value counts once. `approx_max_k` means the exact `top_k`, which is what a CPU and a GPU compute.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from xla_ops.program import jaxprs, rewriter
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Origin

Arrays = Sequence[jax.Array]


def expanded(closed: Jaxpr) -> Jaxpr:
    if not any(map(_expansion, jaxprs.walk(closed))):
        return closed
    jaxpr = rewriter.rewrite(jaxprs.opened(closed), _rule)
    return jaxpr if jaxprs.opened(closed) is closed else closed.replace(jaxpr=jaxpr)


def _expansion(eqn: core.JaxprEqn) -> Callable[..., Arrays] | None:
    if eqn.primitive.name == "approx_top_k":
        return _top_k if eqn.params["aggregate_to_topk"] else None
    return {"reduce": _reduce, "reduce_window": _reduce_window}.get(eqn.primitive.name)


def _rule(eqn: core.JaxprEqn, _: Origin) -> list[core.JaxprEqn] | None:
    if (expansion := _expansion(eqn)) is None:
        return None
    shapes = [getattr(x.aval, "shape", ()) for x in eqn.outvars]
    return _as_call(eqn, partial(expansion, eqn.params, shapes))


def _as_call(eqn: core.JaxprEqn, function: Callable[..., Arrays]) -> list[core.JaxprEqn]:
    return [rewriter.as_call(eqn, function)]


def with_longer_loops(jaxpr: Jaxpr, steps: int) -> Jaxpr:
    """Each outermost `while` loop takes so many more steps. Values that those make NaN stay as they were."""

    def longer(eqn: core.JaxprEqn, *args: jax.Array) -> Arrays:
        body, first = eqn.params["body_jaxpr"], eqn.params["cond_nconsts"]
        constants = args[first : first + eqn.params["body_nconsts"]]

        def step(_: int, carry: Arrays) -> Arrays:
            moved = jaxprs.evaluate(jaxprs.opened(body), body.consts, [*constants, *carry])
            return [jnp.where(new == new, new, old) for new, old in zip(moved, carry, strict=True)]

        return lax.fori_loop(0, steps, step, [*eqn.primitive.bind(*args, **eqn.params)])

    def rule(eqn: core.JaxprEqn, _: Origin) -> list[core.JaxprEqn] | None:
        return _as_call(eqn, partial(longer, eqn)) if eqn.primitive.name == "while" else None

    return rewriter.rewrite(jaxpr, rule)


def _combined(params: Any, totals: Arrays, terms: Arrays) -> list[jax.Array]:
    """The user's function of scalars, on whole arrays."""
    jaxpr = params["jaxpr"]
    function = partial(
        jaxprs.evaluate, jaxprs.opened(jaxpr), params.get("consts", getattr(jaxpr, "consts", ()))
    )
    results = jax.vmap(function)([x.ravel() for x in (*totals, *terms)])
    return [x.reshape(totals[0].shape) for x in results]


def _reduce(params: Any, shapes: Sequence[tuple[int, ...]], *args: jax.Array) -> Arrays:
    operands, starts, axes = args[: len(shapes)], args[len(shapes) :], sorted(params["dimensions"])
    length = math.prod(operands[0].shape[axis] for axis in axes)
    rows = [jnp.moveaxis(x, axes, range(len(axes))).reshape(length, *shapes[0]) for x in operands]
    totals = [jnp.broadcast_to(x, shapes[0]) for x in starts]
    return lax.scan(lambda totals, terms: (_combined(params, totals, terms), None), totals, rows)[0]


def _reduce_window(params: Any, shapes: Sequence[tuple[int, ...]], *args: jax.Array) -> Arrays:
    operands, starts, strides = args[: len(shapes)], args[len(shapes) :], params["window_strides"]
    padding = [
        (*ends, n - 1) for ends, n in zip(params["padding"], params["base_dilation"], strict=True)
    ]
    padded = [lax.pad(x, start, padding) for x, start in zip(operands, starts, strict=True)]
    is_inside = lax.pad(jnp.ones(operands[0].shape, bool), False, padding)
    totals = [jnp.broadcast_to(x, shapes[0]) for x in starts]
    spans = zip(params["window_dimensions"], params["window_dilation"], strict=True)
    for first in (
        itertools.product(*(range(0, n * gap, gap) for n, gap in spans)) if all(shapes[0]) else ()
    ):
        ends = [
            i + (n - 1) * step + 1 for i, n, step in zip(first, shapes[0], strides, strict=True)
        ]
        counts, *terms = (lax.slice(x, first, ends, strides) for x in (is_inside, *padded))
        totals = [*map(partial(lax.select, counts), _combined(params, totals, terms), totals)]
    return totals


def _top_k(params: Any, _: object, x: jax.Array) -> Arrays:
    axis, sign = params["reduction_dimension"], 1 if params["is_max_k"] else -1
    values, indices = lax.top_k(sign * jnp.moveaxis(x, axis, -1), params["k"])
    return [jnp.moveaxis(each, -1, axis) for each in (sign * values, indices)]
