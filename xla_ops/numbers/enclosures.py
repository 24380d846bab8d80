"""Interval extensions of ops: bounds on a result, given an interval for each operand.

Each op's record in the catalogue names one *enclosure* from here, and formulas of scalars use it to
bound a range of inputs at once. Most enclosures evaluate the op's float64 form at the ends of
the intervals and widen that by its error, which is valid where the op is monotonic. Elsewhere they
give `UNKNOWN`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from xla_ops.numbers import intervals
from xla_ops.numbers.formats import Array
from xla_ops.numbers.intervals import LARGE, SLOW, SMALL, UNKNOWN, Interval
from xla_ops.numbers.reference import Reference, library_error

# An enclosure takes the op's reference, and an interval for each operand.
Enclosure = Callable[..., Interval]
Test = Callable[[Interval], Array | bool]


@dataclass(frozen=True)
class Curve:
    """The enclosure of a unary op: where it is monotonic, its values at the ends bound the rest."""

    monotonic: Test
    slow: Test
    """Whether an interval is under `SLOW` times the distance over which the op changes its shape."""
    zero: Literal["at_zero", "at_infinity"] | None = None
    """The only place where the op is zero, if there is just one."""

    def __call__(self, reference: Reference, a: Interval) -> Interval:
        nonzero = a.nonzero if self.zero == "at_zero" else ~a.infinite & bool(self.zero)
        result = _at_corners(reference, [a], a.exact | self.monotonic(a), nonzero=nonzero)
        # Where the result is constant or out of range, it does not matter how fast the operand moves.
        constant = (result.width <= SMALL) | (result.distance(0) >= LARGE)
        return replace(result, smooth=result.smooth & (constant | self.slow(a)))


def always(_: Interval) -> bool:
    return True


def one_side(a: Interval) -> Array:
    """Tests that an interval lies on one side of zero."""
    return (a.low >= 0) | (a.high <= 0)


def no_extremum(slope: Callable[[Array], Array]) -> Test:
    """Returns a test that an interval is short, and that `slope` has the same sign at both ends."""
    return lambda a: (a.width < 1) & (slope(a.low) * slope(a.high) > 0)


def unit_scale(a: Interval) -> Array:
    """Tests that an interval is narrow, for an op that changes its shape over a distance of 1."""
    return a.width <= SLOW


def relative_scale(a: Interval) -> Array:
    """Tests that an interval is narrow, for an op that changes its shape over max(|x|, 1)."""
    return a.width <= SLOW * np.maximum(a.distance(0), 1)


def away_from(*singular: float) -> Test:
    """Returns a test that an interval is narrow beside its distance from the singular points."""
    return lambda a: a.narrow_beside(*singular)


STEPS = Curve(always, lambda _: False)
DECAY = Curve(always, unit_scale, "at_infinity")
ODD = Curve(always, unit_scale, "at_zero")


def directly(operation: Callable[..., Interval]) -> Enclosure:
    """Makes an enclosure of an operation from `intervals`, which needs no reference."""
    return lambda _, *args: operation(*args)


def at_points(reference: Reference, *args: Interval) -> Interval:
    """Encloses any op, but only where each operand is exact. A formula that needs this is slow."""
    return _at_corners(reference, args, reduce(np.logical_and, (arg.exact for arg in args)))


def power(reference: Reference, base: Interval, exponent: Interval) -> Interval:
    valid = (base.exact & exponent.exact) | (base.low > 0) | ((base.high < 0) & exponent.exact)
    result = _at_corners(reference, [base, exponent], valid)
    return replace(result, smooth=result.smooth & result.narrow_beside(0) & base.narrow_beside(0))


def _relative_error(
    reference: Reference, corners: Sequence[Array], points: Sequence[Sequence[Array]]
) -> Array | float:
    if reference.lossless:
        return 0.0
    if reference.error is None:
        return intervals.ROUNDING
    if reference.error is library_error:
        return 2 * float(library_error(np.ones(())))
    errors = [reference.error(value, *point) for value, point in zip(corners, points, strict=True)]
    return 2 * reduce(
        np.maximum,
        (np.where(e == 0, 0, e / np.abs(v)) for e, v in zip(errors, corners, strict=True)),
    )


def _at_corners(
    reference: Reference,
    args: Sequence[Interval],
    valid: Array,
    *,
    nonzero: Array | bool = False,
    smooth: Array | bool = True,
) -> Interval:
    """Encloses an op by its values at each combination of the operands' ends, wherever `valid`."""
    points: list[Sequence[Array]] = [()]
    for arg in args:
        points = [
            (*point, end)
            for point in points
            for end in ((arg.low,) if np.all(arg.exact) else (arg.low, arg.high))
        ]
    points = [
        [np.array(end, np.float64, ndmin=1) for end in np.broadcast_arrays(*point)]
        for point in points
    ]
    corners = []
    for point in points:
        value = reference.fast(*point)
        if reference.error is not None and len(args) > 1:
            # An infinity from ordinary operands may be an overflow, and is not exact.
            valid = valid & ~(
                np.isinf(value) & np.all([np.isfinite(end) & (end != 0) for end in point], axis=0)
            )
        corners.append(value)
    error = _relative_error(reference, corners, points)
    result = intervals.hull(
        args, corners, error=np.minimum(error, 0.5), nonzero=nonzero, smooth=smooth
    )
    if not reference.lossless:
        low, high = (
            np.nextafter(end, direction) if end % 1 > 0 else end
            for end, direction in zip(reference.range, (-np.inf, np.inf), strict=True)
        )
        result = Interval(
            np.where(result.low < low, low, result.low),
            np.where(result.high > high, high, result.high),
            result.nonzero,
            result.smooth,
        )
    return intervals.select(~(valid & (error < 0.5)), UNKNOWN, result)
