"""The vectors of one op and dtype, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

from xla_ops.catalog.record import Op
from xla_ops.numbers.formats import Array, DType


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Arrays with an entry per row."""

    op: Op
    dtype: DType
    lines: Array
    operands: Sequence[Array]
    has_expected: Array
    expected: Array
    tolerance: Array
    """In ULPs, or NaN if the file gives none."""
    resolution: Array
    """Half a unit in the last digit that was written of `expected`."""
    any_sign: Array
    """With a row per part: where the file leaves the sign of `expected` open."""
    signed_zeros: bool
    """Whether the file means the sign of each zero, which a spreadsheet does not keep."""
