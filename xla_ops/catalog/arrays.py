"""The record of `matmul`, whose error is judged against the forward bound of a dot product."""

from collections.abc import Callable
from dataclasses import dataclass

from xla_ops import ops
from xla_ops.catalog.record import Op
from xla_ops.numbers import products
from xla_ops.numbers.formats import Array
from xla_ops.ops._matmul import matmul_dtype


@dataclass(frozen=True, kw_only=True)
class MatrixProduct(Op):
    unit = "forward_bound"
    rounded_product: Callable[..., Array]
    """Gives the correctly rounded result."""


def _product(a: Array, b: Array) -> Array:
    matmul_dtype(a, b)
    return products.rounded(a, b)


OPS = (MatrixProduct(ops.matmul, None, ("BatchMatMul", "Dot"), arity=2, rounded_product=_product),)
