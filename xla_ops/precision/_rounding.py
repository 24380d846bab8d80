"""A primitive that rounds float32 to fewer significand bits, as matrix hardware does."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import batching, mlir

SIGNIFICAND_BITS = {"tensorfloat32": 11, "bfloat16": 8}
ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero")


def round_significand(x: jax.Array, *, bits: int, rounding: str) -> jax.Array:
    dropped = 24 - bits
    half = np.uint32(1 << dropped - 1)
    pattern = lax.bitcast_convert_type(x, np.uint32)
    if rounding == "nearest_even":
        pattern += half - 1 + (pattern >> dropped & 1)
    elif rounding == "nearest_away":
        pattern += half
    return jnp.where(
        jnp.isnan(x), x, lax.bitcast_convert_type(pattern >> dropped << dropped, np.float32)
    )


round_p = core.Primitive("xla_ops_round_significand")
round_p.def_impl(round_significand)
round_p.def_abstract_eval(lambda x, **_: x)
mlir.register_lowering(round_p, mlir.lower_fun(round_significand, multiple_results=False))
batching.primitive_batchers[round_p] = lambda args, axes, **params: (
    round_p.bind(*args, **params),
    axes[0],
)
