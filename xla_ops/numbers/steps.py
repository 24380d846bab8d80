"""Meanings of ops that are defined in two steps, with a rounding between them."""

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
        between = self.first._sure(operands, dtype)
        return _unless_lacking(self.last.estimate(list(between.want), dtype), between, dtype)

    def settle(
        self, operands: Sequence[Array], dtype: DType, *, thorough: bool = True
    ) -> ExactValues:
        between = self.first.settle(operands, dtype)
        found = self.last.settle(list(between.want), dtype, thorough=thorough)
        return _unless_lacking(found, between, dtype)

    def truncated(
        self, operands: Sequence[Array], dtype: DType, *, exact: bool = False
    ) -> Truncated:
        between = (self.first.settle if exact else self.first._sure)(operands, operands[0].dtype)
        return self.last.truncated(list(between.want), dtype, exact=exact)

    def flushed(self, operands: Sequence[Array], dtype: DType) -> list[tuple[Array, Array]]:
        if not formats.is_inexact(dtype):
            return super().flushed(operands, dtype)
        zeroed = [flush(operand) for operand in operands]
        between = [self.first.rounded(zeroed, dtype)]
        for given in (operands, zeroed):
            value = self.first.rounded(given, dtype)
            underflows = self.first.estimate(given, dtype).underflows(formats.format_of(dtype))[0]
            zero = np.copysign(0.0, formats.widen(value)).astype(dtype)
            between.append(np.where(underflows, zero, value))
        everywhere = np.arange(operands[0].size)
        return [(everywhere, self.last.rounded([value], dtype)) for value in between]


def _unless_lacking(found: ExactValues, between: ExactValues, dtype: DType) -> ExactValues:
    """Where the first step has no rounding, the whole has none."""
    if (lacking := between.lacking(formats.format_of(dtype))).any():
        found.put(lacking, ExactValues(**{k: v[:, lacking] for k, v in vars(between).items()}))
    return found


def in_steps(first: Reference, last: Reference) -> Reference:
    """`last`, applied exactly to the correctly rounded result of `first`. Either may flush."""
    return _Steps(
        first=first,
        error=lambda value, *_: np.full_like(value, np.inf),
        last=last,
        fast=lambda *operands: last.fast(first.fast(*operands)),
        exact=lambda *operands: last.exact(first.exact(*operands)),
    )
