"""JAX's `accuracy=` argument, which is to elementwise ops what precision is to a matmul.

`check` and `probe` take from here the ops that accept it and the modes to try them in.
"""

import inspect
from collections.abc import Callable

import jax
from jax import lax

OPS = (
    *("sqrt", "rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log1p", "log2", "logistic"),
    *("sin", "cos", "tan", "tanh", "erfc"),
)
ONE_ULP = "accuracy_1ulp"
MODES = {
    "accuracy_default": lax.AccuracyMode.DEFAULT,
    "accuracy_highest": lax.AccuracyMode.HIGHEST,
    ONE_ULP: lax.Tolerance(ulps=1),
}


def absence(op: str) -> str | None:
    """Says why the installed jax cannot request an accuracy for this op, or None if it can."""
    if hasattr(lax, op) and "accuracy" in inspect.signature(getattr(lax, op)).parameters:
        return None
    return f"the installed jax has no lax.{op} with `accuracy`"


def in_mode(op: str, mode: str) -> Callable[[jax.Array], jax.Array]:
    def function(x: jax.Array) -> jax.Array:
        result: jax.Array = getattr(lax, op)(x, accuracy=MODES[mode])
        return result

    function.__name__ = op
    return function
