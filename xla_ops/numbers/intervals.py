"""Interval arithmetic on float64 arrays: the `Interval` type and its algebraic operations.

Formulas of scalars use it to bound their value over a range of inputs at once. Each operation
widens its result by its own rounding error, and gives `UNKNOWN` where it can promise nothing. A
truth value is an interval within [0, 1]. `enclosures` has the other ops.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf
from typing import Any

import numpy as np

from xla_ops.numbers.formats import Array

# Bounds keep within these sizes, or go to 0 or infinity, so no product overflows or underflows.
SMALL, LARGE = 1e-150, 1e150
# The relative widening of a rounded bound: four unit roundoffs, since widening rounds too.
ROUNDING = 2.0**-51
# A function varies slowly while its argument moves by less than this much of its own scale.
SLOW = 0.5


@dataclass(frozen=True)
class Interval:
    """The exact value lies from `low` to `high`. Equal ends are exact, NaN and ±0 included.

    From -inf to inf means that nothing is known: the value could be NaN.
    """

    low: Any
    high: Any
    nonzero: Any
    """Where the value is known not to be zero, even if an end is."""
    smooth: Any
    """Where the value is smooth over the range of inputs: no jump, kink, pole or quick change."""

    @property
    def unknown(self) -> Array:
        return (self.low == -inf) & (self.high == inf)

    @property
    def nan(self) -> Array:
        return self.low != self.low

    @property
    def exact(self) -> Array:
        return (self.low == self.high) | self.nan

    @property
    def zero(self) -> Array:
        return (self.low == 0) & (self.high == 0)

    @property
    def infinite(self) -> Array:
        return (self.low == inf) | (self.high == -inf)

    @property
    def width(self) -> Array:
        return np.where(self.exact, 0.0, self.high - self.low)

    def distance(self, point: float) -> Array:
        return np.maximum(np.maximum(self.low - point, point - self.high), 0)

    def narrow_beside(self, *singular: float) -> Array:
        """Marks the intervals that are narrow beside their distance from the singular points."""
        return self.exact | (self.width <= SLOW * reduce(np.minimum, map(self.distance, singular)))


def between(
    low: Any, high: Any, nonzero: Array | bool = False, smooth: Array | bool = True
) -> Interval:
    """Makes an interval, moving extreme ends outward and giving a zero end the sign of its side."""
    nonzero = nonzero | (low > 0) | (high < 0)
    new_low, new_high = _outward(low), -_outward(-high)
    if not np.all(new_low) or not np.all(new_high):
        new_low = np.where(nonzero & (new_low == 0), 0.0, new_low)
        new_high = np.where(nonzero & (new_high == 0), -0.0, new_high)
    return Interval(new_low, new_high, nonzero, smooth)


def _outward(low: Array) -> Array:
    magnitude = np.abs(low)
    small, large = (magnitude < SMALL) & (magnitude > 0), (magnitude > LARGE) & (magnitude < inf)
    if not (small.any() or large.any()):
        return low
    return np.where(
        small, np.where(low > 0, 0.0, -SMALL), np.where(large, np.where(low > 0, LARGE, -inf), low)
    )


def select(mask: Array, a: Interval, b: Interval) -> Interval:
    if not np.any(mask):
        return b
    return Interval(
        *(np.where(mask, p, q) for p, q in zip(vars(a).values(), vars(b).values(), strict=True))
    )


UNKNOWN = Interval(np.float64(-inf), np.float64(inf), np.False_, np.False_)
ZERO = between(np.float64(0), np.float64(0))


def hull(
    args: Sequence[Interval],
    corners: Sequence[Array | np.float64],
    *,
    error: Array | float = ROUNDING,
    nonzero: Array | bool = False,
    smooth: Array | bool = True,
) -> Interval:
    """Encloses a function of `args` whose extremes are among `corners`, up to a relative `error`."""
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    unknown = reduce(np.logical_or, (arg.unknown for arg in args))
    if np.isnan(low).any():
        # If only some corners are NaN, nothing is known about the range between them.
        unknown = unknown | (np.isnan(low) & ~reduce(np.logical_and, map(np.isnan, corners)))
    if np.any(error):
        low, high = low * (1 - np.copysign(error, low)), high * (1 + np.copysign(error, high))
    return select(
        unknown,
        UNKNOWN,
        between(low, high, nonzero, reduce(np.logical_and, (arg.smooth for arg in args), smooth)),
    )


def neg(a: Interval) -> Interval:
    return Interval(-a.high, -a.low, a.nonzero, a.smooth)


def _scaling_error(*factors: Interval) -> float:
    """Returns the relative error of scaling, which is zero if a factor is a constant power of two."""
    exact = any(np.ndim(f.low) == 0 and f.exact and abs(np.frexp(f.low)[0]) == 0.5 for f in factors)
    return 0.0 if exact else ROUNDING


def _is_short(a: Interval) -> Array:
    """Marks the intervals that are one number of at most 26 bits. Two such multiply exactly."""
    return (a.low == a.high) & (np.asarray(a.low).view(np.int64) & (1 << 27) - 1 == 0)


def add(a: Interval, b: Interval) -> Interval:
    one_sign = ((a.low >= 0) & (b.low >= 0)) | ((a.high <= 0) & (b.high <= 0))
    low, high = a.low + b.low, a.high + b.high
    # Taking the larger term from a rounded sum is exact, and shows any error.
    lossless = (
        (a.low == a.high) & (b.low == b.high) & (low - a.low == b.low) & (low - b.low == a.low)
    )
    return hull(
        (a, b),
        (low, high),
        error=ROUNDING * ~(a.zero | b.zero | lossless),
        nonzero=one_sign & (a.nonzero | b.nonzero),
    )


def mul(a: Interval, b: Interval) -> Interval:
    result = hull(
        (a, b),
        [p * q for p in (a.low, a.high) for q in (b.low, b.high)],
        error=_scaling_error(a, b) * ~(_is_short(a) & _is_short(b)),
        nonzero=a.nonzero & b.nonzero,
    )
    # Zero times a value of unknown sign has no known sign either.
    return select(
        (a.zero & ~(b.nonzero | b.exact)) | (b.zero & ~(a.nonzero | a.exact)), UNKNOWN, result
    )


def div(a: Interval, b: Interval) -> Interval:
    corners = [p / q for p in (a.low, a.high) for q in (b.low, b.high)]
    smooth = b.narrow_beside(0)
    result = hull(
        (a, b), corners, error=_scaling_error(b), nonzero=a.nonzero & ~b.infinite, smooth=smooth
    )
    return select(~(b.nonzero | b.exact) | (b.infinite & ~(a.nonzero | a.exact)), UNKNOWN, result)


def absolute(a: Interval) -> Interval:
    crosses = (a.low < 0) & (a.high > 0)
    inner = np.where(crosses, 0.0, np.minimum(np.abs(a.low), np.abs(a.high)))
    return hull(
        (a,),
        (inner, np.maximum(np.abs(a.low), np.abs(a.high))),
        error=0,
        nonzero=a.nonzero,
        smooth=~crosses,
    )


def square(a: Interval) -> Interval:
    magnitude = absolute(a)
    return hull((a,), (magnitude.low**2, magnitude.high**2), nonzero=a.nonzero)


def maximum(a: Interval, b: Interval) -> Interval:
    overlap = hull(
        (a, b),
        (np.maximum(a.low, b.low), np.maximum(a.high, b.high)),
        error=0,
        smooth=a.exact & b.exact | a.nan | b.nan,
    )
    known = ~(a.unknown | b.unknown)
    first = known & (a.low >= b.high) & ~(a.zero & b.zero & np.signbit(a.low))
    return select(first, a, select(known & (b.low >= a.high), b, overlap))


def minimum(a: Interval, b: Interval) -> Interval:
    return neg(maximum(neg(a), neg(b)))


def truth(surely: Array, possibly: Array, *args: Interval) -> Interval:
    """Returns the truth value of a test on `args`, from where it surely and possibly holds."""
    decided = (surely == possibly) & ~reduce(np.logical_or, (arg.unknown for arg in args))
    return Interval(
        (surely & decided) * 1.0, (possibly | ~decided) * 1.0, surely & decided, decided
    )


def less(a: Interval, b: Interval) -> Interval:
    return truth(a.high < b.low, a.low < b.high, a, b)


def less_equal(a: Interval, b: Interval) -> Interval:
    return truth(a.high <= b.low, a.low <= b.high, a, b)


def equal(a: Interval, b: Interval) -> Interval:
    apart = (a.nonzero & b.zero) | (b.nonzero & a.zero)
    overlap = (a.low <= b.high) & (b.low <= a.high) & ~apart
    return truth((a.low == b.high) & (a.high == b.low), overlap, a, b)


def negate(a: Interval) -> Interval:
    return Interval(1 - a.high, 1 - a.low, a.high == 0, a.smooth)


def choose(condition: Interval, if_true: Interval, if_false: Interval) -> Interval:
    return select(condition.nonzero, if_true, select(condition.zero, if_false, UNKNOWN))


def is_nan(a: Interval) -> Interval:
    return truth(a.nan, a.nan, a)


def is_inf(a: Interval) -> Interval:
    # The infinite end of a smooth interval is only an overflow of its bound. Any other may be a pole.
    return truth(
        a.infinite,
        a.infinite | (np.logical_not(a.smooth) & (np.isinf(a.low) | np.isinf(a.high))),
        a,
    )


def is_finite(a: Interval) -> Interval:
    infinite = is_inf(a)
    return truth(~a.nan & (infinite.high == 0), ~a.nan & (infinite.low == 0), a)
