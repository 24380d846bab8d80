"""Judges each result of an elementwise function: it gets an error in ULPs, or a kind of fault.

A fault is a result that no distance describes well, such as a wrong NaN, a zero of the wrong sign
or a flushed subnormal. The reference has a fast form, which estimates the exact value to within a
margin, and an exact form, which is slow. `judge` uses the exact form only where the estimate cannot
tell how the value rounds. A part is a real result, or the real or imaginary half of a complex one.
The `Ulps` metric is the caller.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType, FloatFormat
from xla_ops.numbers.reference import Reference, flush
from xla_ops.records.error_grid import FaultKind

# Stands for the error of a result that has none in ULPs, such as a fault.
NO_DISTANCE = -1.0
# Float64's own rounding of an estimated error, relative to that error.
_ROUNDING = 2.0**-24
_OVER_HALF = np.nextafter(0.5, 1)
# Gives the results of the function under test for other operands.
Rerun = Callable[[Sequence[Array]], Array]


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What the judge found. Each array has one entry per input."""

    want: Array
    """The correctly rounded result; for a float dtype, in float64 with a row per part."""
    error: Array
    """In ULPs, or `NO_DISTANCE`."""
    ceiling: Array
    """The true error is no larger than this."""
    faults: dict[FaultKind, Array]
    undecided: Array
    """Where the reference could not determine the right result."""
    no_derivative: Array
    unspecified: Array
    """Where the op's definition allows any result."""
    exact_values: ExactValues | None = None
    """For a float or complex dtype."""

    def at(self, which: Array) -> "Judgement":
        return Judgement(
            want=self.want[..., which],
            error=self.error[which],
            ceiling=self.ceiling[which],
            faults={kind: mask[which] for kind, mask in self.faults.items()},
            undecided=self.undecided[which],
            no_derivative=self.no_derivative[which],
            unspecified=self.unspecified[which],
            exact_values=self.exact_values and self.exact_values.at(which),
        )

    @np.errstate(all="ignore")
    def gap(self, got: Array) -> Array:
        """Bounds each part's |got - exact|. The bound is 0 for a right NaN or infinity."""
        exact_values, parts = self.exact_values, formats.split(got)
        assert exact_values is not None
        gap = np.abs((parts - exact_values.want) - exact_values.residue * exact_values.ulp)
        gap += 2 * exact_values.margin * exact_values.ulp
        right = formats.identical(parts, exact_values.want)
        right |= exact_values.either_sign & (np.abs(parts) == np.abs(exact_values.want))
        return np.where(right & ~np.isfinite(parts), 0, np.where(np.isnan(gap), np.inf, gap))


@dataclass(frozen=True)
class Results:
    """An outcome together with its judgement."""

    outcome: Outcome
    judged: Judgement

    @property
    def operands(self) -> Sequence[Array]:
        return self.outcome.operands

    def at(self, which: Array) -> "Results":
        return Results(self.outcome.at(which), self.judged.at(which))


@np.errstate(all="ignore")
def judge(
    reference: Reference,
    operands: Sequence[Array],
    got: Array,
    *,
    exact: bool = False,
    rerun: Rerun | None = None,
) -> Judgement:
    """Judges flat arrays of results. With `exact`, only the reference's exact form is used."""
    if not formats.is_inexact(got.dtype):
        return _judge_discrete(reference, operands, got, exact)
    fmt, parts = formats.format_of(got.dtype), formats.split(got)
    exact_values = (reference.settle if exact else reference.estimate)(operands, got.dtype)
    right = formats.identical(parts, exact_values.want)
    if not exact:
        in_doubt = exact_values.rounding_in_doubt(parts) | (
            exact_values.binade_in_doubt(fmt) & ~right.all(axis=0)
        )
        if in_doubt.any():
            exact_values.put(
                in_doubt, reference.settle([operand[in_doubt] for operand in operands], got.dtype)
            )
            right = formats.identical(parts, exact_values.want)
    as_nan = np.isnan(exact_values.units[0]) & np.isfinite(exact_values.margin[0])
    # Where a formula is an indeterminate form, such as 0/0, its limit is right too.
    if reference.limit and (at := as_nan & ~right[0]).any():
        exact_values.put(at, reference.limit([operand[at] for operand in operands], got.dtype))
        right = formats.identical(parts, exact_values.want)
    if (at := reference.signalled(operands, got)).any():
        exact_values.put(at, ExactValues.near(parts[:, at], 0.0, fmt))
        right |= at
    unspecified = _unspecified(reference, operands)
    if not (fmt.has_nan and fmt.signed):
        unspecified = unspecified | exact_values.lacking(fmt)
    undecided = np.asarray(np.isinf(exact_values.margin).any(axis=0)) & ~unspecified
    no_derivative = np.zeros_like(undecided)
    if reference.partial:
        no_derivative = np.isnan(exact_values.want[0]) & ~undecided & ~unspecified
        right |= no_derivative | (parts == exact_values.want)
    if exact_values.either_sign.any():
        right |= exact_values.either_sign & (np.abs(parts) == np.abs(exact_values.want))

    unjudged = undecided | unspecified
    wrong = ~right & ~unjudged
    faults = _faults(reference, operands, got.dtype, parts, exact_values, wrong, rerun)
    measurable = (wrong | np.isfinite(exact_values.want)) & ~unjudged
    for kind, mask in faults.items():
        if kind != "range":
            measurable &= ~mask

    error = _distance(parts, exact_values, fmt)
    if len(parts) == 1:
        # So that a bound of 0.5 means correctly rounded, ties included.
        np.maximum(error, _OVER_HALF, out=error, where=wrong)
    ceiling = error if exact else error * (1 + _ROUNDING) + 2 * exact_values.margin
    ceiling = np.where(right, np.minimum(ceiling, 0.5), ceiling)
    return Judgement(
        want=exact_values.want,
        error=np.where(measurable, error, NO_DISTANCE).max(axis=0),
        ceiling=np.where(measurable, ceiling, NO_DISTANCE).max(axis=0),
        faults={kind: np.asarray(mask.any(axis=0)) for kind, mask in faults.items() if mask.any()},
        undecided=undecided,
        no_derivative=no_derivative,
        unspecified=unspecified,
        exact_values=exact_values,
    )


def _unspecified(reference: Reference, operands: Sequence[Array]) -> Array:
    if reference.unspecified is None:
        return np.zeros(operands[0].size, bool)
    return reference.unspecified(*map(formats.widen, operands))


def _judge_discrete(
    reference: Reference, operands: Sequence[Array], got: Array, exact: bool
) -> Judgement:
    unspecified, undecided = _unspecified(reference, operands), np.zeros(got.shape, bool)
    if reference.truncates(operands, got.dtype):
        truncated = reference.truncated(operands, got.dtype, exact=exact)
        want, undecided = truncated.want, truncated.undecided & ~unspecified
        unspecified = unspecified | truncated.outside
    else:
        want = (reference.rounded_exactly if exact else reference.rounded)(operands, got.dtype)
    wrong = (got != want) & ~unspecified & ~undecided
    parts = formats.split(got)
    (flushed,) = _right_if_flushed(reference, operands, got.dtype, parts, wrong[np.newaxis])
    faults: dict[FaultKind, Array] = {"flushed": flushed, "wrong": wrong & ~flushed}
    no_distance = np.full(got.shape, NO_DISTANCE)
    return Judgement(
        want=want,
        error=no_distance,
        ceiling=no_distance,
        faults={kind: mask for kind, mask in faults.items() if mask.any()},
        undecided=undecided,
        no_derivative=np.zeros(got.shape, bool),
        unspecified=unspecified,
    )


def _faults(
    reference: Reference,
    operands: Sequence[Array],
    dtype: DType,
    got: Array,
    exact_values: ExactValues,
    wrong: Array,
    rerun: Rerun | None,
) -> dict[FaultKind, Array]:
    """Marks the wrong parts that have each kind of fault. Only the first kind that matches applies."""
    if not wrong.any():
        return {}
    fmt, want = formats.format_of(dtype), exact_values.want
    # A value that only rounds up into the top binade has the ULP of the one below, and is not near.
    near_overflow = (
        (exact_values.ulp >= 2.0 ** (fmt.emax - fmt.precision + 1))
        & np.isfinite(exact_values.units)
        & (np.signbit(got) == np.signbit(want))
    )
    low, high = fmt.round(reference.range).astype(np.float64)
    matches: dict[FaultKind, Array] = {
        "flushed": ((got == 0) & exact_values.underflows(fmt))
        | _right_if_flushed(reference, operands, dtype, got, wrong, rerun),
        "nan": np.isnan(got) | np.isnan(want),
        "inf": (np.isinf(got) | np.isinf(want)) & ~near_overflow,
        "zero_sign": (got == 0) & (want == 0),
        "range": (got < low) | (got > high),
    }
    unexplained = wrong.copy()
    for mask in matches.values():
        mask &= unexplained
        unexplained &= ~mask
    return matches


def _right_if_flushed(
    reference: Reference,
    operands: Sequence[Array],
    dtype: DType,
    got: Array,
    wrong: Array,
    rerun: Rerun | None = None,
) -> Array:
    """Marks the wrong parts that would be right if subnormal operands were read as zero."""
    explained = np.zeros(got.shape, bool)
    suspects = np.flatnonzero(wrong.any(axis=0))
    for among, results in reference.flushed([operand[suspects] for operand in operands], dtype):
        columns = suspects[among]
        seen, right = got[:, columns], formats.split(results)
        explained[:, columns] |= formats.identical(seen, right)
        if reference.partial:
            # With no derivative at zero, flushing explains only what the function gives there.
            if (no_derivative_at_zero := np.isnan(right[0])).any():
                explained[:, columns[no_derivative_at_zero]] = False
                if rerun:
                    right[:, no_derivative_at_zero] = formats.split(
                        rerun([flush(a[columns[no_derivative_at_zero]]) for a in operands])
                    )
                    explained[:, columns] |= formats.identical(seen, right)
            explained[:, columns] |= seen == right
    return explained & wrong


def _distance(got: Array, exact_values: ExactValues, fmt: FloatFormat) -> Array:
    """Returns |got - exact| in ULPs of the larger exact part, rounded up."""
    ulp, units, residue = exact_values.ulp, exact_values.units, exact_values.residue
    overflowed = np.isinf(exact_values.want)
    if overflowed.any():
        units = np.where(overflowed, np.copysign(2.0**fmt.precision, units), units)
        residue = np.where(overflowed, 0.0, residue)
    if len(got) == 2:
        ulp = ulp.max(axis=0)
        units, residue = units * (exact_values.ulp / ulp), residue * (exact_values.ulp / ulp)
    scaled = got / ulp
    if (infinite := np.isinf(got)).any():
        scaled = np.where(infinite, np.copysign(2.0**fmt.precision, got), scaled)
    steps = np.where(got == exact_values.want, 0.0, scaled - units)
    error = np.abs(steps - residue)
    # 3 + 1e-30 must not pass for 3.
    absorbed = (error == np.abs(steps)) & (np.sign(steps) * residue < 0)
    np.nextafter(error, np.inf, out=error, where=absorbed)
    return np.asarray(np.minimum(error, sys.float_info.max))
