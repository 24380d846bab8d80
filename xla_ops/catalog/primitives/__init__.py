"""The records of JAX's primitives, a file for each family."""

from xla_ops.catalog.primitives import (
    bit_patterns,
    complex_reductions,
    complexes,
    linalg,
    movement,
    products,
    reductions,
    scalar,
    windows,
)

RECORDS = (
    *bit_patterns.RECORDS,
    *complex_reductions.RECORDS,
    *complexes.RECORDS,
    *linalg.RECORDS,
    *movement.RECORDS,
    *products.RECORDS,
    *reductions.RECORDS,
    *scalar.RECORDS,
    *windows.RECORDS,
)
