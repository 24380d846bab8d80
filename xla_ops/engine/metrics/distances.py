"""Expresses the errors of judged results in ULPs, as absolute errors and as relative errors.

The judge gives only ULPs. An `Allowance` needs the other two to apply `atol` and `rtol`, and a
survey reports the largest of each.
"""

import sys
from dataclasses import dataclass
from typing import Self

import numpy as np

from xla_ops.engine.metrics.judge import Results
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat

LARGEST = sys.float_info.max


@dataclass(frozen=True, kw_only=True)
class Distances:
    """Errors with an entry per result, or bounds on errors with an entry per block of results."""

    error: Array
    """In ULPs."""
    gap: Array
    """|got - exact|. Beside the overflow threshold an infinity is the next power of two."""
    relative: Array
    """The gap over |exact|."""
    floored: Array
    """The gap over the larger of |exact| and the smallest normal number; -1 at an exact zero."""
    underflows: Array | bool = False
    infinite: Array | bool = False
    """Where only one of the result and the right result is finite."""

    @classmethod
    @np.errstate(all="ignore")
    def at(cls, error: Array, ulp: Array, size: Array, fmt: FloatFormat, underflows: Array) -> Self:
        """Converts errors in ULPs, given the ULP and the magnitude of each exact value."""
        return cls(
            error=error,
            gap=error * ulp,
            relative=np.where(error > 0, error * (ulp / size), 0),
            floored=error * (ulp / np.fmax(size, fmt.tiny)),
            underflows=underflows,
        )

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, results: Results, *, at_least: bool = False) -> Self:
        """Converts the errors of judged results. Entries for faults have no meaning.

        With `at_least`, the reference's own uncertainty is taken off, which gives lower bounds.
        """
        judged, got = results.judged, results.outcome.got
        exact_values, fmt = judged.exact_values, formats.format_of(got.dtype)
        assert exact_values is not None
        ulp, size, error = _largest(exact_values.ulp), sizes(results), judged.error
        if at_least:
            error = error - 2 * _largest(exact_values.margin * (exact_values.ulp / ulp))
        distances = cls.at(np.fmax(error, 0), ulp, size, fmt, size < fmt.tiny)
        parts = formats.split(got)
        # A float64 error can be too large to be expressed in ULPs.
        if (huge := judged.error == LARGEST).any():
            gap = np.fmin(judged.gap(got).max(axis=0), LARGEST)[huge]
            distances.gap[huge], distances.relative[huge] = gap, gap / size[huge]
            distances.floored[huge] = gap / np.fmax(size[huge], fmt.tiny)
        distances.floored[size == 0] = -1
        infinite = _largest(np.isfinite(parts) != np.isfinite(exact_values.want))
        return cls(**vars(distances) | {"infinite": infinite})


@np.errstate(all="ignore")
def sizes(results: Results) -> Array:
    """Returns |exact|, leaving out parts that are not finite. A tiny value does not become 0."""
    exact_values = results.judged.exact_values
    assert exact_values is not None
    units = np.abs(exact_values.units + exact_values.residue)
    parts = np.where((units > 0) & (units < np.inf), np.fmax(units * exact_values.ulp, 5e-324), 0)
    return np.minimum(np.hypot(*parts) if len(parts) == 2 else parts[0], LARGEST)


def _largest(parts: Array) -> Array:
    return parts[0] if len(parts) == 1 else parts.max(axis=0)
