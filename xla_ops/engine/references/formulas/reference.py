"""The reference of a formula, in a fast form and an exact one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xla_ops.domains.symbolic import exact, expressions
from xla_ops.domains.symbolic.expressions import Expression
from xla_ops.engine.references.formulas import indeterminate
from xla_ops.engine.references.formulas.estimates import REACH, Estimates, Estimator
from xla_ops.engine.references.formulas.pairs import Pairs
from xla_ops.engine.references.formulas.runs import TIGHT, Runs
from xla_ops.numbers import formats
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType, FloatFormat
from xla_ops.numbers.reference import Reference

_FLOAT32 = formats.FORMATS[formats.FLOAT32]


@dataclass(frozen=True, kw_only=True)
class _FormulaReference(Reference):
    estimator: Estimator
    table: Callable[[Sequence[Array]], Estimates] | None = None
    """A quicker way, which may leave some inputs out."""

    def approximate(self, *operands: Array) -> tuple[Array, Array]:
        found = self._estimates(operands, _FLOAT32)
        return found.value, found.error

    def _estimates(self, operands: Sequence[Array], fmt: FloatFormat) -> Estimates:
        if self.estimator.root.op == "pair":
            return Estimates(
                np.zeros(operands[0].shape, complex), np.full(operands[0].shape, np.inf)
            )
        share = TIGHT * 2.0 ** (_FLOAT32.precision - fmt.precision)
        if self.table is None:
            return self.estimator.at(operands, share, fmt.tiny)
        found = self.table(operands)
        if (left := np.flatnonzero(~found.within(share, fmt.tiny))).size:
            found.improve(left, self.estimator.at([x[left] for x in operands], share, fmt.tiny))
        return found

    @np.errstate(all="ignore")
    def estimate(self, operands: Sequence[Array], dtype: DType) -> ExactValues:
        if (fmt := formats.format_of(dtype)).precision == 53:
            return super().estimate(operands, dtype)
        found = self._estimates([*map(formats.widen, operands)], fmt)
        return ExactValues.near(formats.split(found.value), found.error, fmt)

    def settle(
        self, operands: Sequence[Array], dtype: DType, *, thorough: bool = True
    ) -> ExactValues:
        """A regime's form can see what is too small for Arb, such as 1 - tanh(1e9)."""
        found = super().settle(operands, dtype, thorough=thorough)
        if dtype in formats.FORMATS:
            self._part_from_powers_of_two(found, operands, formats.FORMATS[dtype])
        unsure = np.flatnonzero(np.isinf(found.margin[0]) | found.either_sign[0])
        if unsure.size and dtype in formats.FORMATS and not formats.needs_x64(dtype):
            rough = self.estimate([operand[unsure] for operand in operands], dtype)
            sure = (rough.margin[0] == 0) & (rough.residue[0] != 0)
            found.put(unsure[sure], rough.at(sure))
        return found

    @np.errstate(all="ignore")
    def _part_from_powers_of_two(
        self, found: ExactValues, operands: Sequence[Array], fmt: FloatFormat
    ) -> None:
        at_edge = (np.abs(np.frexp(found.want[0])[0]) == 0.5) & (
            np.abs(np.log2(np.abs(found.want[0]))) < 5
        )
        places = np.flatnonzero(at_edge & (found.residue[0] == 0) & (found.margin[0] == 0))
        if places.size:
            rough = self.estimator.at([formats.widen(x[places]) for x in operands], TIGHT)
            gap = rough.value - found.want[0, places]
            side = np.where(np.abs(gap) > rough.error, np.sign(gap), 0)
            # Below a power of two the ULP is half as large, unless it is a subnormal's.
            scale = np.where(side * found.want[0, places] < -fmt.tiny, 2, 1)
            found.residue[0, places] = side / REACH
            found.units[0, places] *= scale
            found.ulp[0, places] /= scale

    def for_blocks(self, starts: Array) -> Reference:
        runs = Runs(self.estimator, starts)
        return replace(self, table=lambda x: runs.at(*x), smooth=lambda low, _: runs.covers(low))

    def for_pairs(self, dtypes: Sequence[DType]) -> Reference:
        if self.partial or self.unspecified:
            return self
        pairs = Pairs(self.estimator, dtypes[0])
        return replace(self, table=pairs.at, in_rows=pairs.rows)

    def rounded(self, operands: Sequence[Array], dtype: DType) -> Array:
        if dtype.kind == "b":
            return self.decided(operands, formats.FLOAT32) != 0
        return super().rounded(operands, dtype)

    def rounded_exactly(self, operands: Sequence[Array], dtype: DType) -> Array:
        if dtype.kind == "b":
            return super().rounded_exactly(operands, formats.FLOAT32) != 0
        return super().rounded_exactly(operands, dtype)


def _holds(condition: Reference, *operands: Array) -> Array:
    """Where it is undecided, so is the formula."""
    return condition.rounded(operands, formats.FLOAT32) == 1


def formula_reference(root: Expression, *, is_derivative: bool = False) -> Reference:
    left_open = expressions.left_open(root)
    where_open = None if left_open is expressions.ZERO else formula_reference(left_open)
    is_plain = not is_derivative and not any(
        s.op in ("pair", "part") for s in expressions.in_order(root)
    )
    estimator = Estimator(root, signless=is_derivative)
    return _FormulaReference(
        estimator=estimator,
        fast=lambda *operands: estimator.at(operands, TIGHT).value,
        exact=exact.evaluator(root),
        # Only its runs show where it is.
        smooth=None if where_open else lambda low, _: np.zeros(low.shape, bool),
        partial=is_derivative,
        may_signal=any(step.op in ("pow", "hypot") for step in expressions.in_order(root)),
        unspecified=partial(_holds, where_open) if where_open else None,
        limit=partial(indeterminate.limits, root) if is_plain else None,
    )
