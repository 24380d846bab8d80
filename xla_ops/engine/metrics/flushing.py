"""Tells a device's flushing of subnormals from flushing that the function itself causes.

The judge calls a result `flushed` if zeroing a subnormal operand or result explains it. That is
excusable only if the device flushes that dtype in any case, which one multiplication shows. Budgets
and the `exact` property use `Flushing.own` to find the results without that excuse.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xla_ops.engine.metrics.judge import Results
from xla_ops.engine.targets.devices import flushes_operands, flushes_results
from xla_ops.engine.targets.elementwise import OnHost
from xla_ops.engine.targets.target import Target
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import Reference, flush, subnormal


@dataclass(frozen=True)
class Flushing:
    """The dtypes of a function's operands and result whose subnormals its device keeps."""

    kept_operands: frozenset[DType]
    keeps_result: bool

    @classmethod
    def of(cls, target: Target) -> Self:
        operands, result = filter(formats.is_inexact, target.dtypes), target.result_dtype
        if isinstance(target, OnHost):
            # It never runs on the device.
            return cls(frozenset(operands), formats.is_inexact(result))
        return cls(
            frozenset(dtype for dtype in operands if not flushes_operands(target.device, dtype)),
            formats.is_inexact(result) and not flushes_results(target.device, result),
        )

    @property
    def keeps_any(self) -> bool:
        return bool(self.kept_operands) or self.keeps_result

    @np.errstate(all="ignore")
    def own(self, reference: Reference, results: Results) -> Array:
        """Marks the `flushed` results that the device's flushing does not explain."""
        judged, got = results.judged, results.outcome.got
        unexplained = judged.faults.get("flushed", np.zeros(got.size, bool)) & self.keeps_any
        if not unexplained.any():
            return unexplained
        kept, zeroed = np.zeros((2, got.size), bool)
        for operand in results.operands:
            among = kept if operand.dtype in self.kept_operands else zeroed
            among |= subnormal(operand).any(axis=0)
        if judged.exact_values and not self.keeps_result:
            underflows = judged.exact_values.underflows(formats.format_of(got.dtype))
            unexplained &= ~(underflows & (formats.split(got) == 0)).any(axis=0)
            # With no subnormal operand, what was flushed is the result or an intermediate.
            unexplained &= kept | zeroed
        if (which := np.flatnonzero(unexplained & zeroed)).size:
            read = [
                operand[which] if operand.dtype in self.kept_operands else flush(operand[which])
                for operand in results.operands
            ]
            right = formats.split(reference.rounded(read, got.dtype))
            # Where a NaN is right, the judge has already held the result against that at zero.
            unexplained[which] = ~((formats.split(got[which]) == right) | np.isnan(right)).all(
                axis=0
            )
        return unexplained
