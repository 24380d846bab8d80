"""`ExactValues`, the exact results of a function, expressed in ULPs of one float format.

A `Reference` produces them, and the metrics compare a device's results with them. Each value has a
margin of uncertainty, from which the methods here tell whether it must be computed more precisely.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from xla_ops.numbers.formats import Array, FloatFormat

# An estimate whose margin is this many ULPs or more is recomputed exactly.
MAX_MARGIN = 2.0**-10


@dataclass(kw_only=True)
class ExactValues:
    """Exact values `(units + residue) * ulp`, as arrays with a column for each input.

    They have one row for real values, and two for the parts of complex ones.

    `units` is an integer and `|residue| <= 0.5`, which keeps a float64 result's fraction of a
    ULP. From 2^(emax+2) on, `units` is infinite. Where a format rounds all beyond one of its ends
    to that end, the end stands for the exact value.
    """

    want: Array
    """The correctly rounded result, in float64."""
    ulp: Array
    units: Array
    residue: Array
    margin: Array
    """How many ULPs the exact value may be from the one given. Infinite if nothing is known."""
    either_sign: Array
    """Where `want` is a zero or an infinity whose sign is left open."""

    @classmethod
    @np.errstate(all="ignore")
    def near(cls, values: Array, error: Array | float, fmt: FloatFormat) -> Self:
        """Builds exact values from float64 values that lie within `error` of them."""
        ulp = fmt.ulp(values)
        scaled = values / ulp
        units = np.rint(scaled)
        residue, want, margin = scaled - units, units * ulp, error / ulp
        outside = ~(np.abs(want) <= fmt.max)
        if overflows := outside.any():
            special = ~(np.abs(scaled) < 2.0 ** (fmt.precision + 1))
            units = np.where(special, scaled * np.inf, units)
            residue = np.where(special, 0.0, residue)
            margin = np.where(special & (margin < np.abs(scaled) * 2.0**-30), 0.0, margin)
            ulp = np.where(np.isfinite(values), ulp, fmt.smallest)
        if not fmt.has_zero:
            # Float64 may have underflowed, and any positive number has a rounding.
            margin = np.where(np.abs(values) <= error, np.maximum(margin, MAX_MARGIN), margin)
        either_sign = np.zeros(values.shape, bool)
        result = cls(
            want=want, ulp=ulp, units=units, residue=residue, margin=margin, either_sign=either_sign
        )
        return result.fitted(fmt) if overflows or not fmt.has_negative_zero else result

    @np.errstate(all="ignore")
    def fitted(self, fmt: FloatFormat) -> Self:
        """Fits a `want` that was rounded as if `fmt` had both zeros, both signs and no end."""
        want = fmt.overflow(self.want)
        if not fmt.has_zero:
            want = np.where((self.units == 0) & (self.residue == 0), np.nan, want)
        clamped = np.isfinite(want) & (want != self.want)
        if not clamped.any():
            return replace(self, want=want)
        ulp = np.where(clamped, fmt.ulp(want), self.ulp)
        return replace(
            self,
            want=want,
            ulp=ulp,
            units=np.where(clamped, want / ulp, self.units),
            residue=np.where(clamped, 0.0, self.residue),
        )

    def lacking(self, fmt: FloatFormat) -> Array:
        """Marks the inputs whose exact value is known, and has no rounding in `fmt`."""
        return np.asarray((fmt.lacks(self.units) & np.isfinite(self.margin)).any(axis=0))

    def rounding_in_doubt(self, got: Array | None = None) -> Array:
        """Marks the inputs whose `want` could be another number, unless `got` is wrong either way."""
        sure = np.abs(self.residue) + self.margin < 0.5
        if got is not None and not sure.all():
            sure |= (np.abs(got / self.ulp - self.units) > 1) & (self.ulp < 1)
        sure &= self.margin < MAX_MARGIN
        sure &= (self.units != 0) | (np.abs(self.residue) > self.margin)
        return np.asarray((~sure & (self.margin != 0)).any(axis=0))

    def binade_in_doubt(self, fmt: FloatFormat) -> Array:
        """Marks the inputs whose exact value is too near a power of two to tell which ULP applies."""
        magnitude, distance = np.abs(self.units), np.abs(self.residue)
        from_above = (magnitude == 2.0 ** (fmt.precision - 1)) & (distance < self.margin)
        # The power itself has the ULP of the binade above, so it is enough to touch it.
        from_below = (
            (magnitude >= 2.0**fmt.precision) & (distance <= self.margin) & (self.margin > 0)
        )
        return np.asarray((from_above | from_below).any(axis=0))

    def underflows(self, fmt: FloatFormat) -> Array:
        """Marks the parts with 0 < |exact| < the smallest normal number."""
        magnitude, normal = np.abs(self.units), 2.0 ** (fmt.precision - 1)
        below = (magnitude < normal) | ((magnitude == normal) & (self.residue * self.units < 0))
        return below & (self.ulp == fmt.smallest) & ((magnitude != 0) | (self.residue != 0))

    def at(self, columns: Array) -> Self:
        return type(self)(**{name: rows[:, columns] for name, rows in vars(self).items()})

    def put(self, columns: Array, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[:, columns] = getattr(other, field.name)
