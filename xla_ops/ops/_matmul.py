"""The op `matmul`, and its checks on shapes, which `xla_ops.rounded` shares."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from xla_ops.numbers.formats import COMPLEXES, FLOATS, DType
from xla_ops.ops._operands import DTYPES, Operand, common_dtype, compiled, in_dtype, require_x64
from xla_ops.precision._setting import mode_named


def matmul(a: Operand, b: Operand, precision: str | lax.Precision | None = None) -> jax.Array:
    """The matrix product, batched and broadcast as in `np.matmul`.

    `precision` is "default", "tensorfloat32" or "highest"; None takes the mode in force.
    """
    dtype = matmul_dtype(a, b)
    require_x64("matmul", dtype)
    if precision is not None and not isinstance(precision, lax.Precision):
        precision = mode_named(precision)
    return _multiplier(precision)(in_dtype("matmul", a, dtype), in_dtype("matmul", b, dtype))


DTYPES[matmul] = (*FLOATS, *COMPLEXES)


@functools.cache
def _multiplier(precision: str | lax.Precision | None) -> Callable[..., jax.Array]:
    return compiled("matmul", lambda a, b: jnp.matmul(a, b, precision=precision))


def matmul_dtype(a: Operand, b: Operand) -> DType:
    """Checks the operands' dtypes and shapes, and returns the product's dtype."""
    dtype = common_dtype("matmul", (a, b), DTYPES[matmul])
    require_multipliable("matmul", a, b)
    return dtype


def require_multipliable(name: str, a: Operand, b: Operand) -> None:
    left, right = (getattr(operand, "shape", ()) for operand in (a, b))
    batches = zip(reversed(left[:-2]), reversed(right[:-2]), strict=False)
    if (
        not left
        or not right
        or left[-1] != right[-min(len(right), 2)]
        or any(1 != m != n != 1 for m, n in batches)
    ):
        raise ValueError(f"{name}: shapes {left} and {right} cannot be multiplied")
