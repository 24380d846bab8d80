"""Functions that JAX computes by methods tuned to each dtype, and what they mean."""

import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from xla_ops import ops


def _hypot(x: Any, y: Any) -> Any:
    return jnp.where(ops.is_inf(x) | ops.is_inf(y), np.inf, ops.sqrt(x * x + y * y))


def _sinc(x: Any) -> Any:
    ratio = jnp.where(ops.is_inf(x), 0.0, ops.sin(np.pi * x) / (np.pi * x))
    return jnp.where(x == 0, 1.0, ratio)


def _log_ndtr(x: Any) -> Any:
    z = x / np.sqrt(2)
    return jnp.where(x > 0, ops.log1p(-ops.erfc(z) / 2), ops.log(ops.erfc(-z) / 2))


MEANINGS: dict[str, Callable[..., Any]] = {
    "jax.hypot": _hypot,
    "jax.log_ndtr": _log_ndtr,
    "jax.sinc": _sinc,
}


def name_of(jaxpr: Any) -> str | None:
    """The key in `MEANINGS` of the function that a jaxpr was traced from, if it has one."""
    source = re.match(r"(\w+) at .*\bjax[/\\]_src\b", jaxpr.debug_info.func_src_info or "")
    name = source and f"jax.{source[1]}"
    # Where sinc is written as its definition, it is NaN at infinity, and stays so.
    if name == "jax.sinc" and all(eqn.primitive.name != "polynomial" for eqn in jaxpr.eqns):
        return None
    return name if name in MEANINGS else None
