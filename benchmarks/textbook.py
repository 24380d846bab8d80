"""Functions as people call them, each with the formula that a textbook gives for it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.numpy import abs, exp, log, log1p, maximum, minimum, sqrt, tanh, where


def _elu(x, alpha=1.0):
    return where(x > 0, x, alpha * (exp(x) - 1))


def _relu6(x):
    return minimum(maximum(x, 0), 6)


def _huber(x):
    return where(abs(x) <= 1, 0.5 * x**2, abs(x) - 0.5)


def _focal(x):
    return -(nn.sigmoid(-x) ** 2) * nn.log_sigmoid(x)


def _textbook_focal(x):
    p = 1 / (1 + exp(-x))
    return -((1 - p) ** 2) * log(p)


FORMULAS = {
    "relu": (nn.relu, lambda x: maximum(x, 0)),
    "relu6": (nn.relu6, _relu6),
    "leaky_relu": (nn.leaky_relu, lambda x: where(x >= 0, x, 0.01 * x)),
    "hard_tanh": (nn.hard_tanh, lambda x: minimum(maximum(x, -1), 1)),
    "hard_sigmoid": (nn.hard_sigmoid, lambda x: _relu6(x + 3) / 6),
    "hard_silu": (nn.hard_silu, lambda x: x * _relu6(x + 3) / 6),
    "sparse_sigmoid": (
        nn.sparse_sigmoid,
        lambda x: where(x <= -1, 0, where(x >= 1, 1, (x + 1) / 2)),
    ),
    "sparse_plus": (
        nn.sparse_plus,
        lambda x: where(x <= -1, 0, where(x >= 1, x, (x + 1) ** 2 / 4)),
    ),
    "soft_sign": (nn.soft_sign, lambda x: x / (1 + abs(x))),
    "squareplus": (nn.squareplus, lambda x: (x + sqrt(x**2 + 4)) / 2),
    "elu": (nn.elu, _elu),
    "celu": (nn.celu, lambda x: maximum(x, 0) + minimum(exp(x) - 1, 0)),
    "selu": (nn.selu, lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772)),
    "sigmoid": (nn.sigmoid, lambda x: exp(x) / (1 + exp(x))),
    "tanh": (nn.tanh, lambda x: (exp(x) - exp(-x)) / (exp(x) + exp(-x))),
    "softplus": (nn.softplus, lambda x: log1p(exp(x))),
    "log_sigmoid": (nn.log_sigmoid, lambda x: -log(1 + exp(-x))),
    "log1mexp": (nn.log1mexp, lambda x: log(1 - exp(-x))),
    "silu": (nn.silu, lambda x: x / (1 + exp(-x))),
    "mish": (nn.mish, lambda x: x * tanh(log1p(exp(x)))),
    "gelu": (nn.gelu, lambda x: 0.5 * x * (1 + tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
    "exact gelu": (
        lambda x: nn.gelu(x, approximate=False),
        lambda x: 0.5 * x * (1 + jax.lax.erf(x / sqrt(2.0))),
    ),
    "huber loss": (lambda x: 0.5 * minimum(abs(x), 1) ** 2 + maximum(abs(x) - 1, 0), _huber),
    "log-cosh loss": (lambda x: jnp.logaddexp(x, -x) - np.log(2), lambda x: log(jnp.cosh(x))),
    "focal loss": (_focal, _textbook_focal),
}
