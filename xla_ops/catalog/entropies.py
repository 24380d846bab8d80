"""Products with a logarithm, from `jax.scipy.special`, with SciPy's values at their edges."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops import ops
from xla_ops.catalog.library import special_function
from xla_ops.catalog.record import Formula, spread
from xla_ops.numbers.formats import Array, FloatFormat


def _times(log: Formula) -> Formula:
    return lambda x, y: jnp.where((x == 0) & ~ops.is_nan(y), 0.0, x * log(y))


def _divergence(
    x: jax.Array, y: jax.Array, inside: jax.Array, at_zero: jax.Array | float
) -> jax.Array:
    edge = jnp.where((x == 0) & (y >= 0), at_zero, np.inf)
    return jnp.where(ops.is_nan(x) | ops.is_nan(y) | ((x > 0) & (y > 0)), inside, edge)


def _rel_entr(x: jax.Array, y: jax.Array) -> jax.Array:
    return _divergence(x, y, x * ops.log(x / y), 0.0)


def _kl_div(x: jax.Array, y: jax.Array) -> jax.Array:
    return _divergence(x, y, x * ops.log(x / y) + (y - x), y)


def _nearly_equal(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Pairs whose quotient is nearly 1, or out of the format's range."""
    x = np.concatenate([np.abs(spread(fmt, rng, 128)), rng.random(128)])
    ratio = 1 + rng.choice([-1, 1], x.size) * 2.0 ** -rng.uniform(1, fmt.precision + 2, x.size)
    return [np.tile(x, 2), np.concatenate([x * ratio, 1 / x])]


def _small_logarithms(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    offset = rng.choice([-1, 1], 384) * 2.0 ** -rng.uniform(1, fmt.precision, 384)
    return [spread(fmt, rng, 384), np.resize([1, 0, -1], 384) + offset]


_product = partial(special_function, arity=2, hard=_small_logarithms)
_distance = partial(special_function, arity=2, hard=_nearly_equal)

OPS = (
    _product("xlogy", "x log(y), and 0 where x is 0.", definition=_times(ops.log)),
    _product("xlog1py", "x log(1 + y), and 0 where x is 0.", definition=_times(ops.log1p)),
    _distance(
        "rel_entr",
        "x log(x / y) for positive operands; 0 where x is 0 and y is not negative; else infinite.",
        definition=_rel_entr,
    ),
    _distance(
        "kl_div",
        "x log(x / y) - x + y for positive operands; y where x is 0 and y is not negative; else infinite.",
        definition=_kl_div,
    ),
)
