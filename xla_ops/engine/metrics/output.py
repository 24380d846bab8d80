"""One output of one call of an array function, with the tests that can be put to it."""

import numpy as np

from xla_ops.engine.inputs.families import GIVEN
from xla_ops.engine.metrics.array_scores import LIMIT, UNJUDGED, Scores
from xla_ops.engine.metrics.gap import Gap, find_gap
from xla_ops.engine.metrics.gradients import slopes_at
from xla_ops.engine.metrics.magnitudes import Magnitude, distance
from xla_ops.engine.metrics.scorer import Call
from xla_ops.engine.metrics.tolerance import NoiseScores, NoiseTest
from xla_ops.engine.references.evaluation import Evaluation
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array

# Where the gap of a slow function is looked for. The others are scales at which an epsilon shows.
_TELLING_FAMILIES, _TELLING_EXPONENTS = (
    (GIVEN, "normal", "large", "small", "constants", "zero row"),
    (-17, -40),
)


class Output:
    """One output of one call, or a piece of it."""

    def __init__(self, call: Call, number: int, got: Array, magnitude: Magnitude | None = None):
        """For a piece, `magnitude` is that of the whole."""
        self.call, self.scorer, self.number, self.got = call, call.scorer, number, got
        self.wide, self.fmt = formats.widen(got), formats.FORMATS.get(got.dtype)
        self.is_gradient = number >= self.scorer.outputs
        self.formula = call.backward if self.is_gradient else call.forward
        self.index = number - self.scorer.outputs if self.is_gradient else number
        """Of this output among those of `formula`."""
        self.true = self.formula.values[self.index]
        self.magnitude = magnitude or Magnitude.of(self.true)
        self.undecided = ~np.isfinite(self.true) & self.formula.out_of_range
        self.judged = np.isfinite(self.true)
        if self.fmt and self.formula.formula.has_complex:
            # A product with a complex infinity has inf - inf in it, so NaN is an overflow as well.
            beyond = abs(self.true) > self.fmt.max / 2
            if beyond.shape[-1:] == (2,):
                beyond = np.asarray(beyond.any(-1, keepdims=True))
            self.judged &= ~beyond | np.isfinite(self.wide)
        self.want = self.own_want = self.true
        """The right values that are nearest to the result, and to the function's own over the reals."""
        self.slack: Array | float = 0.0
        """How far a wrong gradient could be off at a tie, and still be taken for right."""

    def unjudged(self) -> Scores:
        nowhere = np.zeros(self.got.shape, bool)
        return Scores(want=self.true, score=nowhere + UNJUDGED, undecided=nowhere)

    def allow_for_kinks(self) -> bool:
        """Takes the right slopes that are nearest. Returns whether that changes anything."""
        slopes = slopes_at(self.formula, self.index, self.scorer.formula.is_elementwise)
        was_judged, self.judged = self.judged, self.judged & slopes.exists
        self.want = np.where(self.judged, slopes.nearest(self.wide), self.true)
        self.slack, self.magnitude = slopes.slack, Magnitude.of(self.want)
        if self.call.own:
            self.own_want = np.where(
                self.judged, slopes.nearest(self.call.own.values[self.number]), self.true
            )
        return bool(
            (
                was_judged & ~(self.judged & (slopes.low == self.true) & (slopes.high == self.true))
            ).any()
        )

    def failing_by(self, gap: Gap) -> Scores:
        score = np.where(self.judged, gap.score, UNJUDGED)
        return Scores(
            want=self.want,
            score=score,
            undecided=self.undecided,
            cause=lambda: "mathematics",
            has_gap=True,
        )

    def gap(self, *, in_any_case: bool = False) -> Gap | None:
        """None if the function's own equations tell nothing here, or are not worth asking."""
        operands = self.call.operands
        is_telling = (
            operands.family.startswith(_TELLING_FAMILIES) or operands.exponent in _TELLING_EXPONENTS
        )
        if self.scorer.own_is_slow and not (
            in_any_case or (is_telling and not self.scorer.has_failed)
        ):
            return None
        is_same = self.scorer.is_own_formula and not self.is_gradient
        # A made-up NaN may spread, which would show as a gap.
        may_spread = self.call.has_made_up_nan and not in_any_case
        if is_same or may_spread or not (own := self.call.own) or own.out_of_range:
            return None
        judged = self.judged & ~(self.formula.out_of_range & (abs(self.true) < 1e-290))
        return find_gap(
            (own, self.number),
            (self.formula, self.index),
            self.got,
            self.own_want,
            judged,
            self.magnitude,
            has_failed=self.scorer.has_failed and not in_any_case,
            has_gap_elsewhere=self.scorer.has_gap and not in_any_case,
        )

    def against_formula(self, *, least_samples: int = 2, for_evidence: bool = False) -> NoiseScores:
        """With no `least_samples`, the tolerance of an output that passes may be left unknown."""
        has_fft = self.scorer.own is not None and self.scorer.own.has_fft
        own = self.call.own if has_fft and not self.scorer.formula.has_fft else None
        test = NoiseTest(
            by_fft=(own, self.number) if own else None,
            evaluation=self.formula,
            output=self.index,
            magnitude=self.magnitude,
            arithmetic=self.scorer.arithmetic(self.got.dtype, self.is_gradient),
            capped=not self.is_gradient,
            is_exact=all(x and x.is_exact for x in (self.formula.formula, self.scorer.own)),
            flushes=self.flushes,
            is_brief=self.scorer.has_failed or self.scorer.is_brief,
            starts_with_bound=self.scorer.starts_with_bound,
            least_samples=least_samples,
            for_evidence=for_evidence,
        )
        return test.scored(self.got, self.want, self.judged)

    @property
    def flushes(self) -> bool:
        return self.fmt is not None and self.scorer.flushes(self.got.dtype)

    def against_own_equations(self, among: Array, *, is_brief: bool = True) -> Array:
        """The scores against the function's own equations, in their own dtypes. They are `UNJUDGED`
        where those, once rounded, give no finite value or are as far off as the result."""
        own = self.call.own
        if own is None or own.out_of_range:
            return np.full(self.got.shape, UNJUDGED)
        value = own.values[self.number]
        test = NoiseTest(
            evaluation=own,
            output=self.number,
            magnitude=self.magnitude,
            arithmetic=self.scorer.own_arithmetic,
            capped=False,
            flushes=self.flushes,
            is_brief=is_brief or (self.scorer.is_brief and own.formula.is_heavy),
        )
        score = test.scored(self.got, value, among & np.isfinite(value)).score
        if not (score > LIMIT).any():
            return score
        explained = self.is_explained_by_rounding(own)
        spread = own.under_rounding(self.scorer.own_arithmetic, 2)[self.number]
        # Over the reals the equations are not the formula here, and the device is with the formula.
        is_artefact = 4 * distance(self.got, self.want) < distance(self.got, value)
        return np.where(explained | spread.left_domain | is_artefact, UNJUDGED, score)

    def is_explained_by_rounding(self, own: Evaluation) -> Array:
        """Where the function's equations, rounded in their own dtypes, are about as far off as it is."""
        value = own.values[self.number]
        rounded = self.call.in_formats(own, rounds=True)[0][self.number]
        return ~np.isfinite(rounded) | (
            distance(self.got, value) <= 4 * abs(quad.wide(rounded) - value)
        )

    def breaks(self, evaluation: Evaluation, index: int, headroom: float = 1) -> Array:
        """Where overflow or underflow alone moves a program's value by over half of the result's error."""
        limited = quad.wide(self.call.in_formats(evaluation, headroom=headroom)[0][index])
        free = evaluation.values[index]
        error = np.minimum(distance(self.got, self.want), abs(self.want) + self.magnitude.usual)
        return ~(same_values(limited, free) | (abs(limited - free) < error / 2))

    def breaks_only_in_function(self, headroom: float = 1) -> Array:
        own = self.call.own
        in_function = self.breaks(own, self.number) if own else ~np.isfinite(self.wide)
        return in_function & ~self.breaks(self.formula, self.index, headroom)


def holds_for_most(mask: Array, among: Array) -> bool:
    return bool(2 * np.count_nonzero(mask & among) > np.count_nonzero(among))


def same_values(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))
