"""The meaning of a formula, in a fast form and an exact one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops import formats
from xla_ops.accuracy.formulas import exact, intervals
from xla_ops.accuracy.formulas.graph import Node
from xla_ops.formats import Array, DType
from xla_ops.oracle.meaning import Meaning

# Beyond these sizes a result in 32 bits or fewer is zero or infinite, whatever its digits.
_NOTHING, _ENDLESS = 1e-100, 1e100
_FLOAT32 = formats.FORMATS[formats.FLOAT32]


@dataclass(frozen=True, kw_only=True)
class _FormulaMeaning(Meaning):
    root: Node

    def approximate(self, *operands: Array) -> tuple[Array, Array]:
        return _middle(self.root, operands)

    def rounded(self, operands: Sequence[Array], dtype: DType) -> Array:
        if dtype.kind == "b":
            return self.decided(operands, formats.FLOAT32) != 0
        return super().rounded(operands, dtype)

    def rounded_exactly(self, operands: Sequence[Array], dtype: DType) -> Array:
        if dtype.kind == "b":
            return super().rounded_exactly(operands, formats.FLOAT32) != 0
        return super().rounded_exactly(operands, dtype)


def _middle(root: Node, operands: Sequence[Array]) -> tuple[Array, Array]:
    span = intervals.enclose(root, operands, operands)
    settled = span.nonzero & ~span.exact
    low, high = (
        np.where(settled, np.copysign(np.clip(np.abs(end), _NOTHING, _ENDLESS), end), end)
        for end in (span.low, span.high)
    )
    known = span.exact | (np.isfinite(low) & np.isfinite(high))
    middle = np.where(known, low / 2 + high / 2, 0)
    radius = np.where(known, (high - low) / 2, np.inf)
    return np.where(span.exact, low, middle), np.where(span.exact, 0, radius)


@np.errstate(all="ignore")
def _smooth(root: Node, low: Array, high: Array, *, signed_zero: bool) -> Array:
    span = intervals.enclose(root, [low], [high])
    negligible = span.nonzero & (
        np.maximum(np.abs(span.low), np.abs(span.high)) < _FLOAT32.smallest / 4
    )
    endless = ~span.unknown & (span.distance(0) > 4 * _FLOAT32.max)
    # A cubic cannot show the sign of a result that rounds to zero, or that all results overflow.
    open_sign = ~(span.nonzero | span.exact) & signed_zero
    open_overflow = ~span.exact & ~(span.distance(0) > _FLOAT32.max * (1 + 2.0**-23))
    first = np.abs(_middle(root, [low])[0])
    unproven = (open_sign & (first < _FLOAT32.smallest)) | (open_overflow & (first > _FLOAT32.max))
    return np.asarray((span.calm & ~unproven) | negligible | endless)


def formula_meaning(root: Node, *, is_derivative: bool) -> Meaning:
    return _FormulaMeaning(
        root=root,
        fast=lambda *operands: _middle(root, operands)[0],
        exact=exact.evaluator(root),
        smooth=lambda low, high: _smooth(root, low, high, signed_zero=not is_derivative),
        partial=is_derivative,
    )
