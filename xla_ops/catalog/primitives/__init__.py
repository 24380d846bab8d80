"""The records of JAX's primitives, a file for each family."""

from xla_ops.catalog.primitives import movement, products, reductions, scalar, windows

RECORDS = (
    *movement.RECORDS,
    *products.RECORDS,
    *reductions.RECORDS,
    *scalar.RECORDS,
    *windows.RECORDS,
)
