"""`Truncated`, the right results of casting real values to an integer dtype.

A `Reference` uses it when the function under test returns integers. A cast drops the fraction, and
JAX promises no result for a value that does not fit.
"""

import math
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Self

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType


@dataclass(frozen=True, kw_only=True)
class Truncated:
    """Arrays with one entry per input. `want` is 0 where there is no right result."""

    want: Array
    outside: Array
    """Where the value is NaN, or its integer part does not fit."""
    undecided: Array

    @classmethod
    @np.errstate(all="ignore")
    def near(cls, values: Array, error: Array | float, dtype: DType) -> Self:
        """Truncates float64 values that lie within `error` of the exact ones."""
        low, high = formats.integer_range(dtype)
        integers, least, most = (np.trunc(values + side * error) for side in (0, -1, 1))
        inside = (integers >= float(low)) & (integers < float(high + 1))
        out_of_reach = (most < float(low)) | (least >= float(high + 1)) | ~np.isfinite(values)
        unknown = ~np.isfinite(np.broadcast_to(error, values.shape))
        return cls(
            want=np.where(inside, integers, 0).astype(np.int64 if low else np.uint64).astype(dtype),
            outside=~inside,
            undecided=((least != most) & ~out_of_reach) | unknown,
        )

    @classmethod
    def exactly(cls, values: ExactValues, dtype: DType) -> Self:
        """Truncates values in float64 ULPs, whose residues hold the low bits of a large integer."""
        low, high = formats.integer_range(dtype)
        columns = (row[0].tolist() for row in (values.units, values.residue, values.ulp))
        integers = [
            math.trunc((Fraction(units) + Fraction(residue)) * Fraction(ulp))
            if math.isfinite(units)
            else high + 1
            for units, residue, ulp in zip(*columns, strict=True)
        ]
        inside = np.array([low <= number <= high for number in integers], bool)
        kept = [number if fits else 0 for number, fits in zip(integers, inside, strict=True)]
        undecided = np.isinf(values.margin[0])
        return cls(
            want=np.array(kept, np.int64 if low else np.uint64).astype(dtype),
            outside=~inside & ~undecided,
            undecided=undecided,
        )

    def put(self, which: Array, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[which] = getattr(other, field.name)
