"""Softmax and logsumexp in float32, as fixed sequences of rounded ops."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from xla_ops.rounded._elementwise import pattern_of
from xla_ops.rounded._floats import INF, size_of
from xla_ops.rounded._primitives import apply, max_p, spread, sum_p, twice_p

Axes = tuple[int, ...]


def _along(values: Any, x: Any, axes: Axes) -> Any:
    return spread(values, jnp.shape(x), [axis for axis in range(jnp.ndim(x)) if axis not in axes])


def _powers(x: Any, top: Any, axes: Axes) -> Any:
    return apply("exp", apply("sub", x, _along(top, x, axes)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def softmax(axes: Axes, x: Any) -> Any:
    powers = _powers(x, max_p.bind(x, axes=axes), axes)
    return apply("div", powers, _along(sum_p.bind(powers, axes=axes), x, axes))


@softmax.defjvp
def _softmax_jvp(axes: Axes, operands: Any, tangents: Any) -> tuple[Any, Any]:
    y, (own, shared) = softmax(axes, *operands), twice_p.bind(*tangents)
    mean = sum_p.bind(apply("mul", y, shared), axes=axes)
    return y, apply("mul", y, apply("sub", own, _along(mean, y, axes)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def logsumexp(axes: Axes, x: Any) -> Any:
    top = max_p.bind(x, axes=axes)
    top = jnp.where(size_of(pattern_of(top)) < INF, top, 0)
    return apply("add", apply("log", sum_p.bind(_powers(x, top, axes), axes=axes)), top)


@logsumexp.defjvp
def _logsumexp_jvp(axes: Axes, operands: Any, tangents: Any) -> tuple[Any, Any]:
    weighted = apply("mul", softmax(axes, *operands), *tangents)
    return logsumexp(axes, *operands), sum_p.bind(weighted, axes=axes)
