"""A formula's values in float64 with bounds on their errors, by the cheapest way that is tight.

Those are intervals on the formula as written, intervals on the form for the input's regime, and Arb
on that form.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from flint import arb

from xla_ops.domains.symbolic import enclosure, exact, regimes
from xla_ops.domains.symbolic.expressions import Expression, shared
from xla_ops.domains.symbolic.regimes import Form
from xla_ops.numbers import balls, reals
from xla_ops.numbers.formats import Array
from xla_ops.numbers.intervals import ROUNDING, Interval

# Beyond this size, or its reciprocal, a result in 32 bits or fewer is the same whatever its digits.
REACH = 2.0**200
# For each number of inputs, the exponents of two at which a new regime starts.
_EDGES = {1: (-12, -4, -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 24), 2: (-2, 4), 3: (0,)}
_MAX_ANCHOR = 16


@dataclass
class Estimates:
    value: Array
    error: Array
    """Infinite where nothing is known."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, interval: Interval) -> Self:
        low, high, is_exact = interval.low, interval.high, interval.exact
        value, error = low / 2 + high / 2, (high - low) / 2
        known = np.isfinite(error)
        return cls(
            np.where(is_exact, low, np.where(known, value, 0)),
            np.where(is_exact, 0, np.where(known, error, np.inf)),
        )

    def within(self, share: float, tiny: float = 0.0) -> Array:
        """Below `tiny`, where the ULP stays the same, it is a share of that, if the sign is known."""
        size = np.abs(self.value)
        allowed = np.minimum(share * np.maximum(size, tiny), size / 2) if tiny else share * size
        return np.asarray(~(self.error > allowed) & (self.error < np.inf))

    def improve(self, places: Array, other: Self) -> None:
        better = other.error < self.error[places]
        self.value[places[better]] = other.value[better]
        self.error[places[better]] = other.error[better]


class Estimator:
    def __init__(self, root: Expression, *, signless: bool, reach: float = REACH):
        """`signless` is for a derivative, whose zeros have no sign."""
        self.root, self._signless, self._reach = root, signless, reach
        self._forms: dict[tuple[float, ...], Form | None] = {}
        self._offsets: dict[float, Estimator] = {}

    def at(self, operands: Sequence[Array], share: float, tiny: float = 0.0) -> Estimates:
        """It works on until an error is under this share of the value, or no way is left."""
        lows, highs = enclosure.ends(operands)
        found = self.as_written(enclosure.enclose(self.root, lows, highs))
        for form, places in self.forms(lows, highs, np.flatnonzero(~found.within(share, tiny))):
            ends = [x[places] for x in lows], [x[places] for x in highs]
            found.improve(places, self.of_form(enclosure.enclose(form, *ends)))
            loose = ~found.within(share, tiny)[places] & np.all(np.equal(*ends), axis=0)
            if loose.any():
                found.improve(
                    places[loose], self.of_form(in_arb(form, [x[loose] for x in ends[0]]))
                )
        self.part_from_anchors(found, lows, highs)
        return found

    @np.errstate(all="ignore")
    def as_written(self, interval: Interval) -> Estimates:
        """The reach, or its reciprocal, stands for any value that is further out."""
        found, size = Estimates.of(interval), np.maximum(-interval.low, interval.high)
        tiny = (size < 1 / self._reach) & (interval.nonzero | self._signless)
        huge = interval.distance(0) > self._reach
        if (far := (tiny | huge) & ~interval.exact).any():
            sign = np.where(interval.high > 0, 1.0, -1.0)
            found.value[far] = (sign * np.where(huge, self._reach, 1 / self._reach))[far]
            found.error[far] = 0
        return found

    def of_form(self, interval: Interval) -> Estimates:
        """A form knows no sign of a zero."""
        found = self.as_written(interval)
        found.error[interval.zero & (not self._signless)] = np.inf
        return found

    def forms(
        self, lows: Sequence[Array], highs: Sequence[Array], places: Array
    ) -> Iterator[tuple[Expression, Array]]:
        """Each form's value, and those of the places over whose intervals it holds."""
        places = places[np.all([np.isfinite(x[places]) for x in (*lows, *highs)], axis=0)]
        if len(lows) not in _EDGES or not places.size:
            return
        points, which = _typical([x[places] for x in lows])
        groups = defaultdict(list)
        for index, point in enumerate(map(tuple, points.tolist())):
            if point not in self._forms:
                self._forms[point] = regimes.form_near(self.root, point)
            groups[self._forms[point]].append(index)
        for form, indices in groups.items():
            if form:
                some = places[np.isin(which, indices)]
                ends = [x[some] for x in lows], [x[some] for x in highs]
                if (some := some[enclosure.enclose(form.guard, *ends).nonzero]).size:
                    yield form.value, some

    @np.errstate(all="ignore")
    def part_from_anchors(
        self, found: Estimates, lows: Sequence[Array], highs: Sequence[Array]
    ) -> None:
        """Moves values that cannot be told from a power of two, where the ULP changes, to their side.

        The side is the sign of the formula minus that power, whose form has no such cancellation.
        """
        anchors = np.copysign(np.exp2(np.rint(np.log2(np.abs(found.value)))), found.value)
        reach = np.abs(found.value - anchors) + found.error
        close = (reach <= 2 * found.error) & (found.error > 0) & found.within(2.0**-30)
        close &= (np.abs(anchors) <= _MAX_ANCHOR) & (np.abs(anchors) >= 1 / _MAX_ANCHOR)
        for anchor in np.unique(anchors[close]).tolist():
            offset = shared("sub", (self.root, shared("number", value=anchor)))
            estimator = self._offsets.setdefault(anchor, Estimator(offset, signless=True))
            pending = np.flatnonzero(close & (anchors == anchor))
            for form, places in estimator.forms(lows, highs, pending):
                gap = enclosure.enclose(form, [x[places] for x in lows], [x[places] for x in highs])
                known = gap.zero | (gap.nonzero & ~gap.nan)
                side = np.where(gap.zero, 0, np.where(gap.high > 0, 1, -1))[known]
                places = places[known]
                half = np.maximum(reach[places], abs(anchor) * 2.0**-42) / 2
                # A hair more than half, so that the anchor itself is seen to be left out.
                found.value[places] = anchor + side * half * 1.01
                found.error[places] = half * np.abs(side)


def _typical(operands: Sequence[Array]) -> tuple[Array, Array]:
    """An input for each regime that occurs, and which of them stands for each given input."""
    edges = np.array(_EDGES[len(operands)])
    inner = np.exp2((edges[:-1] + edges[1:]) // 2)
    sizes = np.concatenate([[2.0**-40], inner, [2.0**40]])
    sizes = np.concatenate([sizes, -sizes])
    codes = [
        np.searchsorted(np.exp2(edges), np.abs(x), "right") + (x < 0) * (sizes.size // 2)
        for x in operands
    ]
    first, last = np.abs(operands[0]), np.abs(operands[-1])
    # Large operands that are close have exponentials of like size.
    close = (np.abs(first - last) < 128) & (np.minimum(first, last) >= 2.0 ** edges[-1])
    codes += [first > last, close & (len(operands) == 2)]
    shape = (*[sizes.size] * len(operands), 2, 2)
    keys, which = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
    *indices, first_larger, are_close = np.unravel_index(keys, shape)
    # Odd factors keep clear of round thresholds and of ties between operands.
    factors = np.tile([1.37, 1.71, 1.53][: len(operands)], (keys.size, 1))
    factors[first_larger == 1, 0] = 1.93
    factors[are_close == 1, 0] = 1.71 + (first_larger[are_close == 1] - 0.5) * 2.0**-38
    return sizes[np.array(indices).T] * factors, which


def in_arb(root: Expression, operands: Sequence[Array]) -> Interval:
    """At one precision, which outlasts the cancellations of powers of a float32."""
    evaluate = exact.evaluator(root)
    middle, radius = np.zeros(operands[0].size), np.full(operands[0].size, np.inf)
    with balls.precision(balls.PRECISIONS[1]):
        for index, point in enumerate(zip(*(x.tolist() for x in operands), strict=True)):
            with suppress(reals.Undecided):
                if isinstance(value := evaluate(*map(reals.lift, point)), arb):
                    middle[index], radius[index] = float(value), float(value.rad())
    with np.errstate(all="ignore"):
        radius += np.abs(middle) * ROUNDING + math.ulp(0)
        low, high = middle - radius, middle + radius
    known = np.isfinite(radius)
    found = Interval(np.where(known, low, -np.inf), np.where(known, high, np.inf), False, False)
    return replace(found, nonzero=found.distance(0) > 0)
