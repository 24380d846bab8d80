"""The reference of a formula, in a fast form and an exact one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xla_ops import formats
from xla_ops.formats import Array, DType
from xla_ops.oracle.reference import Reference
from xla_ops.references.formulas import enclosure, exact, graph, indeterminate
from xla_ops.references.formulas.graph import Node

# Beyond these sizes a result in 32 bits or fewer is zero or infinite, whatever its digits.
_NOTHING, _ENDLESS = 1e-100, 1e100
_FLOAT32 = formats.FORMATS[formats.FLOAT32]


@dataclass(frozen=True, kw_only=True)
class _FormulaReference(Reference):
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
    if root.op == "pair":
        return np.zeros(operands[0].shape, complex), np.full(operands[0].shape, np.inf)
    interval = enclosure.enclose(root, *enclosure.ends(operands))
    settled = interval.nonzero & ~interval.exact
    low, high = (
        np.where(settled, np.copysign(np.clip(np.abs(end), _NOTHING, _ENDLESS), end), end)
        for end in (interval.low, interval.high)
    )
    known = interval.exact | (np.isfinite(low) & np.isfinite(high))
    middle = np.where(known, low / 2 + high / 2, 0)
    radius = np.where(known, (high - low) / 2, np.inf)
    return np.where(interval.exact, low, middle), np.where(interval.exact, 0, radius)


@np.errstate(all="ignore")
def _smooth(root: Node, low: Array, high: Array, *, signed_zero: bool) -> Array:
    """Whether every step is slow and no condition changes, or no result could show that."""
    interval = enclosure.enclose(root, [low], [high])
    negligible = interval.nonzero & (
        np.maximum(np.abs(interval.low), np.abs(interval.high)) < _FLOAT32.smallest / 4
    )
    endless = ~interval.unknown & (interval.distance(0) > 4 * _FLOAT32.max)
    # A cubic cannot show the sign of a result that rounds to zero, or that all results overflow.
    open_sign = ~(interval.nonzero | interval.exact) & signed_zero
    open_overflow = ~interval.exact & ~(interval.distance(0) > _FLOAT32.max * (1 + 2.0**-23))
    first = np.abs(_middle(root, [low])[0])
    unproven = (open_sign & (first < _FLOAT32.smallest)) | (open_overflow & (first > _FLOAT32.max))
    return np.asarray((interval.calm & ~unproven) | negligible | endless)


def _holds(condition: Reference, *operands: Array) -> Array:
    """Where it is undecided, so is the formula."""
    return condition.rounded(operands, formats.FLOAT32) == 1


def formula_reference(root: Node, *, is_derivative: bool = False) -> Reference:
    left_open = graph.left_open(root)
    where_open = None if left_open is graph.ZERO else formula_reference(left_open)
    is_plain = not is_derivative and not any(s.op in ("pair", "part") for s in graph.in_order(root))
    return _FormulaReference(
        root=root,
        fast=lambda *operands: _middle(root, operands)[0],
        exact=exact.evaluator(root),
        smooth=None
        if where_open
        else lambda low, high: _smooth(root, low, high, signed_zero=not is_derivative),
        partial=is_derivative,
        unspecified=partial(_holds, where_open) if where_open else None,
        limit=partial(indeterminate.limits, root) if is_plain else None,
    )
