"""References for ops that are defined as two operations with a rounding between them.

An example is `floor_div`, the floor of the rounded quotient. The catalogue builds them with
`in_steps`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import Reference, flush
from xla_ops.numbers.truncation import Truncated


@dataclass(frozen=True, kw_only=True)
class _Steps(Reference):
    first: Reference
    last: Reference

    def estimate(self, operands: Sequence[Array], dtype: DType) -> ExactValues:
        intermediate = self.first.certain(operands, dtype)
        return _unless_lacking(
            self.last.estimate(list(intermediate.want), dtype), intermediate, dtype
        )

    def settle(
        self, operands: Sequence[Array], dtype: DType, *, thorough: bool = True
    ) -> ExactValues:
        intermediate = self.first.settle(operands, dtype)
        result = self.last.settle(list(intermediate.want), dtype, thorough=thorough)
        return _unless_lacking(result, intermediate, dtype)

    def truncated(
        self, operands: Sequence[Array], dtype: DType, *, exact: bool = False
    ) -> Truncated:
        intermediate = (self.first.settle if exact else self.first.certain)(
            operands, operands[0].dtype
        )
        return self.last.truncated(list(intermediate.want), dtype, exact=exact)

    def flushed(self, operands: Sequence[Array], dtype: DType) -> list[tuple[Array, Array]]:
        if not formats.is_inexact(dtype):
            return super().flushed(operands, dtype)
        zeroed = [flush(operand) for operand in operands]
        intermediate = [self.first.rounded(zeroed, dtype)]
        for inputs in (operands, zeroed):
            value = self.first.rounded(inputs, dtype)
            underflows = self.first.estimate(inputs, dtype).underflows(formats.format_of(dtype))[0]
            zero = np.copysign(0.0, formats.widen(value)).astype(dtype)
            intermediate.append(np.where(underflows, zero, value))
        everywhere = np.arange(operands[0].size)
        return [(everywhere, self.last.rounded([value], dtype)) for value in intermediate]


def _unless_lacking(result: ExactValues, intermediate: ExactValues, dtype: DType) -> ExactValues:
    """Marks the result as having no rounding wherever the intermediate value has none."""
    if (lacking := intermediate.lacking(formats.format_of(dtype))).any():
        result.put(
            lacking, ExactValues(**{k: v[:, lacking] for k, v in vars(intermediate).items()})
        )
    return result


def in_steps(first: Reference, last: Reference) -> Reference:
    """Applies `last` exactly to the correctly rounded result of `first`. Either may flush."""
    return _Steps(
        first=first,
        error=lambda value, *_: np.full_like(value, np.inf),
        last=last,
        fast=lambda *operands: last.fast(first.fast(*operands)),
        exact=lambda *operands: last.exact(first.exact(*operands)),
    )
