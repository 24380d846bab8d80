"""The error that a caller allows: a bound in ULPs, a tolerance (`atol` and `rtol`), or both.

Metrics and the sweep ask an `Allowance` which results it tolerates, and what share of it each
result uses. A share over 1 is too much, and the largest share is a measurement's margin.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from xla_ops.engine.metrics.distances import LARGEST, Distances, sizes
from xla_ops.engine.metrics.judge import Results
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat


@dataclass(frozen=True)
class Allowance:
    """A result may be within `max_ulp`, or within the tolerance `atol + rtol * |exact|`."""

    max_ulp: float | None = None
    atol: float = 0.0
    rtol: float = 0.0

    @classmethod
    def checked(cls, max_ulp: float | None, atol: float, rtol: float) -> Self:
        """Makes an allowance from a caller's arguments, which it validates."""
        for name, value in (("atol", atol), ("rtol", rtol)):
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise UsageError(f"{name} must be a finite number from 0 up, got {value!r}")
        return cls(None if max_ulp is None else checked_bound(max_ulp), float(atol), float(rtol))

    @property
    def tolerant(self) -> bool:
        """Whether there is a tolerance, and not only a bound in ULPs."""
        return bool(self.atol or self.rtol)

    @property
    def spares_underflow(self) -> bool:
        """Whether a correctly rounded result below the normal range is always tolerated.

        Subnormals have too few digits for any function to meet `rtol`.
        """
        return bool(self.rtol) and self.max_ulp is None

    def tolerance(self, size: Array) -> Array:
        return np.minimum(self.atol + self.rtol * size, LARGEST)

    @np.errstate(all="ignore")
    def tolerates(self, results: Results) -> Array:
        """Marks the results within the tolerance, faulty or not. A wrong NaN or inf never is."""
        judged, got = results.judged, results.outcome.got
        if not self.tolerant or not judged.exact_values:
            return np.zeros(got.size, bool)
        size = sizes(results)
        within = judged.gap(got).max(axis=0) <= self.tolerance(size)
        if self.spares_underflow:
            rounded = (judged.error >= 0) & (judged.error <= 0.5)
            within |= rounded & (size < formats.format_of(got.dtype).tiny)
        return within

    def tolerates_rounding(self, fmt: FloatFormat) -> bool:
        """Whether each correctly rounded result is within the tolerance."""
        return self.spares_underflow and self.rtol >= 2.0**-fmt.precision

    @np.errstate(all="ignore")
    def share(self, distances: Distances) -> Array:
        """Returns the share of the allowance that each result uses.

        The share never falls as a distance grows, so bounds on the distances give a bound on it.
        """
        room = np.zeros(distances.error.shape)
        if self.atol:
            room += self.atol / distances.gap
        if self.rtol:
            room += self.rtol / distances.relative
        share = np.where(distances.infinite, np.inf, 1 / room)
        if self.max_ulp:
            share = np.minimum(share, distances.error / self.max_ulp)
        if self.spares_underflow:
            share = np.where(distances.underflows & (distances.error <= 0.5), 0, share)
        return np.minimum(share, LARGEST)

    def peaks(self, distances: Distances) -> dict[str, Array]:
        """Returns by name each result's figures, of which a measurement reports the largest."""
        margin = {"margin": self.share(distances)} if self.tolerant else {}
        return {"abs": distances.gap, "rel": distances.floored} | margin


def checked_bound(max_ulp: float) -> float:
    if isinstance(max_ulp, bool) or not isinstance(max_ulp, Real) or not float(max_ulp) >= 0:
        raise UsageError(f"a bound must be a number of ULPs from 0 up, got {max_ulp!r}")
    return float(max_ulp)
