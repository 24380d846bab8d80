"""The elementwise functions of `jax.nn`, with their default parameters."""

from math import inf
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops import ops
from xla_ops.catalog.exponential import growth_limits
from xla_ops.catalog.library import library
from xla_ops.catalog.record import Formula, Op, both_signs
from xla_ops.numbers.formats import Array, FloatFormat

_TAILS = growth_limits(np.log(2))


def _knees_and_tails(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    knees = np.array([1, 3, 6, np.log(2)])
    beside = knees + rng.choice([-1, 1], (32, 1)) * 2.0 ** -rng.uniform(1, fmt.precision, (32, 4))
    return both_signs(knees, beside, rng.uniform(3, 24, 128), _TAILS(fmt, rng)[0])


def _activation(name: str, meaning: str, definition: Formula, **facts: Any) -> Op:
    return library(f"jax.nn.{name}", meaning, definition=definition, hard=_knees_and_tails, **facts)


def _clipped(x: jax.Array, low: float, high: float) -> jax.Array:
    return ops.minimum(ops.maximum(x, low), high)


def _softplus(x: jax.Array) -> jax.Array:
    return jnp.where(x > 9, x + ops.log1p(ops.exp(-x)), ops.log1p(ops.exp(x)))


def _elu(x: jax.Array, alpha: float = 1.0) -> jax.Array:
    return jnp.where(x > 0, x, ops.expm1(x) if alpha == 1 else alpha * ops.expm1(x))


def _hard_sigmoid(x: jax.Array) -> jax.Array:
    return _clipped(x + 3, 0, 6) / 6


def _gelu(x: jax.Array) -> jax.Array:
    return x * (0.5 * (1 + ops.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))


def _squareplus(x: jax.Array) -> jax.Array:
    root = ops.sqrt(x * x + 4)
    return jnp.where(x < 0, 2 / (root - x), (x + root) / 2)


def _log1mexp(x: jax.Array) -> jax.Array:
    return jnp.where(x < 0.75, ops.log(-ops.expm1(-x)), ops.log1p(-ops.exp(-x)))


# The limits of x times a gate that rises from 0 to 1. As written, that is NaN at -inf.
_GATED = (-0.0, inf)

OPS = (
    _activation("identity", "x.", lambda x: x),
    _activation("relu", "max(x, 0).", lambda x: ops.maximum(x, 0)),
    _activation("relu6", "x, held from 0 to 6.", lambda x: _clipped(x, 0, 6)),
    _activation("hard_tanh", "x, held from -1 to 1.", lambda x: _clipped(x, -1, 1)),
    _activation("leaky_relu", "x, or 0.01 x below 0.", lambda x: jnp.where(x >= 0, x, 0.01 * x)),
    _activation("hard_sigmoid", "relu6(x + 3) / 6.", _hard_sigmoid),
    _activation(
        "hard_silu",
        "x hard_sigmoid(x).",
        lambda x: x * _hard_sigmoid(x),
        aliases=("hard_swish",),
        ends=_GATED,
    ),
    _activation(
        "sparse_sigmoid", "(x + 1) / 2, held from 0 to 1.", lambda x: _clipped(x + 1, 0, 2) / 2
    ),
    _activation(
        "sparse_plus",
        "(x + 1)^2 / 4 from -1 to 1, and max(x, 0) beyond.",
        lambda x: jnp.where(x <= -1, 0.0, jnp.where(x >= 1, x, (x + 1) ** 2 / 4)),
    ),
    _activation("soft_sign", "x / (|x| + 1).", lambda x: x / (abs(x) + 1), ends=(-1, 1)),
    _activation("squareplus", "(x + sqrt(x^2 + 4)) / 2.", _squareplus),
    _activation("elu", "x, or exp(x) - 1 below 0.", _elu),
    _activation("celu", "max(x, 0) + exp(min(x, 0)) - 1.", lambda x: _elu(x) + 0.0),
    _activation(
        "selu",
        "1.0507... times x, or times 1.6732... (exp(x) - 1) below 0.",
        lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    ),
    _activation("softplus", "log(1 + exp(x)).", _softplus),
    _activation("log_sigmoid", "-log(1 + exp(-x)).", lambda x: -_softplus(-x)),
    _activation("log1mexp", "log(1 - exp(-x)): NaN below 0.", _log1mexp),
    _activation(
        "silu", "x / (1 + exp(-x)).", lambda x: x * ops.logistic(x), aliases=("swish",), ends=_GATED
    ),
    _activation("mish", "x tanh(softplus(x)).", lambda x: x * ops.tanh(_softplus(x)), ends=_GATED),
    _activation(
        "gelu",
        "x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2: the approximate GELU, JAX's default.",
        _gelu,
        ends=_GATED,
    ),
)
