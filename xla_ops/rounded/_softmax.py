"""Softmax and logsumexp in float32, as fixed sequences of rounded ops.

`_api` calls them. Each op in the sequence is correctly rounded, so the result is the same on every
backend, although it is not correctly rounded itself.
"""

import functools

import jax
import jax.numpy as jnp

from xla_ops.rounded._elementwise import pattern_of
from xla_ops.rounded._floats import INF, magnitude_of
from xla_ops.rounded._primitives import apply, max_p, spread, sum_p, twice_p

Axes = tuple[int, ...]


def _broadcast_back(values: jax.Array, x: jax.Array, axes: Axes) -> jax.Array:
    return spread(values, jnp.shape(x), [axis for axis in range(jnp.ndim(x)) if axis not in axes])


def _shifted_exp(x: jax.Array, maximum: jax.Array, axes: Axes) -> jax.Array:
    return apply("exp", apply("sub", x, _broadcast_back(maximum, x, axes)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def softmax(axes: Axes, x: jax.Array) -> jax.Array:
    powers = _shifted_exp(x, max_p.bind(x, axes=axes), axes)
    return apply("div", powers, _broadcast_back(sum_p.bind(powers, axes=axes), x, axes))


@softmax.defjvp
def _softmax_jvp(
    axes: Axes, operands: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    y, (tangent, tangent_copy) = softmax(axes, *operands), twice_p.bind(*tangents)
    mean = sum_p.bind(apply("mul", y, tangent_copy), axes=axes)
    return y, apply("mul", y, apply("sub", tangent, _broadcast_back(mean, y, axes)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def logsumexp(axes: Axes, x: jax.Array) -> jax.Array:
    maximum = max_p.bind(x, axes=axes)
    maximum = jnp.where(magnitude_of(pattern_of(maximum)) < INF, maximum, 0)
    sum_of_exps = sum_p.bind(_shifted_exp(x, maximum, axes), axes=axes)
    return apply("add", apply("log", sum_of_exps), maximum)


@logsumexp.defjvp
def _logsumexp_jvp(
    axes: Axes, operands: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    weighted = apply("mul", softmax(axes, *operands), *tangents)
    return logsumexp(axes, *operands), sum_p.bind(weighted, axes=axes)
