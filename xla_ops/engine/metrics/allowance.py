"""How far off a result may be, and how much of that it uses."""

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
        """From a caller's arguments."""
        for name, value in (("atol", atol), ("rtol", rtol)):
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise UsageError(f"{name} must be a finite number from 0 up, got {value!r}")
        return cls(None if max_ulp is None else checked_bound(max_ulp), float(atol), float(rtol))

    @property
    def tolerant(self) -> bool:
        return bool(self.atol or self.rtol)

    @property
    def spares_underflow(self) -> bool:
        """No function meets `rtol` where the format runs out of digits, so its best must do."""
        return bool(self.rtol) and self.max_ulp is None

    def tolerance(self, size: Array) -> Array:
        return np.minimum(self.atol + self.rtol * size, LARGEST)

    @np.errstate(all="ignore")
    def tolerates(self, results: Results) -> Array:
        """The results within the tolerance, faulty or not. A wrong NaN or infinity never is."""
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
        """How much of it each result uses. It does not fall as any of the distances grows."""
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
        """The figures of which a measurement gives the largest."""
        margin = {"margin": self.share(distances)} if self.tolerant else {}
        return {"abs": distances.gap, "rel": distances.floored} | margin


def checked_bound(max_ulp: float) -> float:
    if isinstance(max_ulp, bool) or not isinstance(max_ulp, Real) or not float(max_ulp) >= 0:
        raise UsageError(f"a bound must be a number of ULPs from 0 up, got {max_ulp!r}")
    return float(max_ulp)
