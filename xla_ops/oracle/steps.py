"""Meanings of ops that are defined in two steps, with a rounding between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops import formats
from xla_ops.formats import Array, DType
from xla_ops.oracle.exact_values import ExactValues
from xla_ops.oracle.reference import Reference, flush


@dataclass(frozen=True, kw_only=True)
class _Steps(Reference):
    first: Reference
    last: Reference

    def estimate(self, operands: Sequence[Array], dtype: DType) -> ExactValues:
        return self.last.estimate([self.first.rounded(operands, dtype)], dtype)

    def settle(
        self, operands: Sequence[Array], dtype: DType, *, thorough: bool = True
    ) -> ExactValues:
        return self.last.settle(
            [self.first.rounded_exactly(operands, dtype)], dtype, thorough=thorough
        )

    def flushed(self, operands: Sequence[Array], dtype: DType) -> list[tuple[Array, Array]]:
        zeroed = [flush(operand) for operand in operands]
        between = [self.first.rounded(zeroed, dtype)]
        for given in (operands, zeroed):
            value = self.first.rounded(given, dtype)
            underflows = self.first.estimate(given, dtype).underflows(formats.format_of(dtype))[0]
            zero = np.copysign(0.0, formats.widen(value)).astype(dtype)
            between.append(np.where(underflows, zero, value))
        everywhere = np.arange(operands[0].size)
        return [(everywhere, self.last.rounded([value], dtype)) for value in between]


def in_steps(first: Reference, last: Reference) -> Reference:
    """`last`, applied exactly to the correctly rounded result of `first`. Either may flush."""
    return _Steps(
        first=first,
        error=lambda value, *_: np.full_like(value, np.inf),
        last=last,
        fast=lambda *operands: last.fast(first.fast(*operands)),
        exact=lambda *operands: last.exact(first.exact(*operands)),
    )
