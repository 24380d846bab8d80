"""Records of the hypergeometric functions 1F1 (confluent) and 2F1 (Gauss's)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops import ops
from xla_ops.catalog.library import named_call
from xla_ops.catalog.parametric import joined, nudges, sampled
from xla_ops.catalog.record import Domains, Formula, at_gamma_poles
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.functions import hypergeometric
from xla_ops.numbers.reference import Reference

_hyp1f1 = named_call("hyp1f1")
_hyp2f1 = named_call("hyp2f1")


def _by_series(exact: Callable[..., Any]) -> Reference:
    return Reference(
        fast=lambda *operands: hypergeometric.series(*operands)[0],
        exact=exact,
        error=lambda _, *operands: hypergeometric.series(*operands)[1],
    )


def _confluent_domain(fmt: FloatFormat) -> Domains:
    """JAX adds up the series as it stands, and takes an expansion about +inf from |x| = 100 on.
    Outside this box the terms outgrow the result by more than the format's precision."""
    reach = min(fmt.precision / 4, 6)
    return (-reach, reach), (0.25, 4 * reach), (-fmt.precision / 4, 1024)


def _confluent_hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    low, high = np.array(_confluent_domain(fmt)).T
    a, b, x = rng.uniform(low, np.minimum(high, 12), (16, 3)).T
    integer_a = np.rint(a)
    return joined(
        (a, b, [[100], [low[2]], [np.log(fmt.max)]]),
        (integer_a, b, [x, rng.uniform(100, 200, x.size)]),
        (integer_a + nudges(fmt, rng, a.size), b, [x, 8 * np.abs(x)]),
        (b, b, x),
        (b + 1, b, x),
        (-1, b, b),
    )


def _gauss_domain(fmt: FloatFormat) -> Domains:
    """JAX adds up at most 250 terms of the series, which is too few near |x| = 1 and diverges
    beyond. It takes what is within 50 eps of an integer for one, which is 0.39 in bfloat16."""
    reach, edge = (fmt.precision / 6, 0.96875) if fmt.bits > 16 else (1.5, 0.5)
    return (-reach, reach), (-reach, reach), (0.5, 4 * reach), (-edge, edge)


def _gauss_hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    low, high = np.array(_gauss_domain(fmt)).T
    a, b, c, x = np.rint(rng.uniform(low, high, (12, 4)).T * 32) / 32
    # From 0.9 on JAX has another method for an integer c - a - b, and from -1 down it transforms.
    near_one = [x, np.full(x.size, 0.9), rng.uniform(0.9, 0.96875, x.size)]
    return joined(
        (a, b, c, near_one),
        (a, c - a - rng.integers(-2, 4, x.size), c, near_one),
        (np.abs(a), np.abs(b), np.abs(a) + np.abs(b) + 1, near_one),
        (-np.ceil(np.abs(a)), b, c, x),
        (-np.ceil(np.abs(a)) + nudges(fmt, rng, x.size), b, c, x),
        (a, c, c, x),
    )


def _confluent_slope(a: jax.Array, b: jax.Array, x: jax.Array) -> jax.Array:
    return a / b * _incremented(_hyp1f1, x, a, b)


def _incremented(function: Formula, x: jax.Array, *parameters: jax.Array) -> jax.Array:
    """The function with each parameter plus 1. If the last is -1, the original is linear."""
    return jnp.where(parameters[-1] == -1, 1.0, function(*(p + 1 for p in parameters), x))


def _gauss_slope(a: jax.Array, b: jax.Array, c: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.where(a * b == 0, 0.0, a * b / c * _incremented(_hyp2f1, x, a, b, c))


def _gauss_break(a: jax.Array, b: jax.Array, c: jax.Array, x: jax.Array) -> jax.Array:
    return ((x == 1) | at_gamma_poles(c)) & ~at_gamma_poles(a) & ~at_gamma_poles(b)


OPS = (
    sampled(
        "hyp1f1",
        "Kummer's function 1F1(x; y; z).",
        arity=3,
        real=_by_series(hypergeometric.hyp1f1),
        hard=_confluent_hard,
        slopes=(None, None, _confluent_slope),
        breaks=(lambda a, b, x: at_gamma_poles(b),) * 2
        + (lambda a, b, x: ops.is_inf(_hyp1f1(a, b, x)),),
        poles=True,
        domain=_confluent_domain,
        is_approximated=True,
    ),
    sampled(
        "hyp2f1",
        "Gauss's function 2F1(x, y; z; w). It is infinite on its cut, beyond w = 1.",
        arity=4,
        real=_by_series(hypergeometric.hyp2f1),
        hard=_gauss_hard,
        slopes=(None, None, None, _gauss_slope),
        breaks=(lambda a, b, c, x: at_gamma_poles(c) | (x >= 1),) * 3 + (_gauss_break,),
        poles=True,
        domain=_gauss_domain,
        is_approximated=True,
    ),
)
