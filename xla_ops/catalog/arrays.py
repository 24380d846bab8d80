"""Ops on whole arrays."""

from xla_ops import ops
from xla_ops.catalog.record import Op
from xla_ops.numbers import products
from xla_ops.numbers.formats import Array
from xla_ops.ops._matmul import matmul_dtype


def _product(a: Array, b: Array) -> Array:
    matmul_dtype(a, b)
    return products.rounded(a, b)


OPS = (Op(ops.matmul, None, ("BatchMatMul", "Dot"), arity=2, whole=_product, unit="forward_bound"),)
