"""JAX's `accuracy=` argument, which is to elementwise ops what precision is to a matmul."""

import inspect
from collections.abc import Callable
from typing import Any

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
    """Why the installed jax cannot ask for an accuracy of this op, if it cannot."""
    if hasattr(lax, op) and "accuracy" in inspect.signature(getattr(lax, op)).parameters:
        return None
    return f"the installed jax has no lax.{op} with `accuracy`"


def in_mode(op: str, mode: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return getattr(lax, op)(x, accuracy=MODES[mode])

    function.__name__ = op
    return function
