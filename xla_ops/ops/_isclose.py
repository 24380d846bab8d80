"""The op `isclose`, which tests in float64 whether two arrays agree within a tolerance."""

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.numbers.formats import COMPLEXES, FLOATS
from xla_ops.ops._operands import DTYPES, Operand, checked, compiled

RTOL, ATOL = 1e-5, 1e-8


def isclose(
    x: Operand | None = None,
    y: Operand | None = None,
    rtol: Operand = RTOL,
    atol: Operand = ATOL,
    equal_nan: bool = False,
    *,
    input: Operand | None = None,
    other: Operand | None = None,
) -> jax.Array:
    """|x - y| <= atol + rtol * |y|, worked out in float64. An infinity is close only to itself.

    NaN is close to NaN only with `equal_nan`. A tolerance is a number or a one-element float array.
    The operands may also be named `input` and `other`. Narrower operands need no x64.
    """
    operands = [_either("x", x, "input", input), _either("y", y, "other", other)]
    operands = checked("isclose", operands, DTYPES[isclose])
    if type(equal_nan) is not bool and (
        getattr(equal_nan, "dtype", None) != np.bool_ or np.ndim(equal_nan)
    ):
        raise TypeError(f"isclose: equal_nan must be True or False, got {equal_nan!r}")
    tolerances = _tolerance("rtol", rtol), _tolerance("atol", atol)
    with jax.enable_x64(True):
        return _run(*operands, *tolerances, equal_nan)


DTYPES[isclose] = (*FLOATS, *COMPLEXES)


def _either(name: str, value: Operand, alias: str, aliased: Operand) -> Operand:
    if (value is None) == (aliased is None):
        raise TypeError(f"isclose: give exactly one of {name} and {alias}")
    return aliased if value is None else value


def _tolerance(name: str, value: Operand) -> Operand:
    if type(value) in (int, float):
        return np.float64(value)
    if not hasattr(value, "dtype"):
        raise TypeError(
            f"isclose: {name} must be a number or a one-element float array, got {value!r}"
        )
    was_python_int = getattr(value, "weak_type", False) and value.dtype.kind == "i"
    if value.size != 1 or not (jnp.issubdtype(value.dtype, jnp.floating) or was_python_int):
        raise ValueError(f"isclose: {name} must be one float, got {value.dtype}{list(value.shape)}")
    return value


def _kernel(
    x: jax.Array, y: jax.Array, rtol: jax.Array, atol: jax.Array, equal_nan: jax.Array
) -> jax.Array:
    x, y = (
        z.astype(np.complex128 if z.dtype.kind == "c" else np.float64)
        for z in jnp.broadcast_arrays(x, y)
    )
    rtol, atol = (tolerance.reshape(()).astype(np.float64) for tolerance in (rtol, atol))
    finite = jnp.isfinite(x) & jnp.isfinite(y)
    # The select also keeps the product and the sum from being fused, which NumPy never does.
    near = abs(x - y) <= atol + jnp.where(finite, rtol * abs(y), 0)
    return (near & finite) | (x == y) | (equal_nan & jnp.isnan(x) & jnp.isnan(y))


_run = compiled("isclose", _kernel)
