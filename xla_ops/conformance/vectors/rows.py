"""The test vectors of one op and dtype, in the same form whatever file they came from.

`tables` and `columns` build a `Rows`, and `replay` runs it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xla_ops.catalog.record import Op
from xla_ops.numbers.formats import Array, DType


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Each array has an entry for each row, and `lines` holds the rows' line numbers."""

    op: Op
    dtype: DType
    lines: Array
    operands: Sequence[Array]
    has_expected: Array
    expected: Array
    tolerance: Array
    """The tolerance in ULPs, or NaN if the file gives none."""
    resolution: Array
    """Half a unit in the last digit that was written of `expected`."""
    any_sign: Array
    """For the real and any imaginary part of `expected`: where the file allows either sign."""
    signed_zeros: bool
    """Whether the file means the sign of each zero, which a spreadsheet does not keep."""
