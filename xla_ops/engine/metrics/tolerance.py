"""Scores each element of an array: its error, in units of what sound arithmetic would give.

With y the true value and u the result's unit roundoff, the unit is

    hypot(min(noise, cap), u y) + the smallest number that the device keeps.

`noise` is how far y moves when each equation of the program rounds. `cap` is how far it moves when
only the inputs are off, plus a few roundings of the output's usual size. So a formula that loses more
than its problem must does not excuse a kernel.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF, Arithmetic
from xla_ops.domains.noise import GAIN
from xla_ops.engine.metrics.array_scores import LIMIT, UNJUDGED
from xla_ops.engine.metrics.magnitudes import Magnitude, distance, smallest_kept
from xla_ops.engine.references.evaluation import Evaluation
from xla_ops.engine.references.spread import Spread
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array, FloatFormat

# How many samples of the noise are drawn, each with the score up to which so few clear an element.
# Few samples may overstate the noise, so they clear only what is well within the limit.
STAGES = ((2, 3.0), (4, 4.0), (8, 5.0), (16, 6.0), (32, LIMIT))
# The same for a lower bound on the noise, which takes no sample.
_BOUND_CLEARS = 3.0
# Where a sample takes long, the same demands are tested more often.
_HEAVY_STAGES = (*STAGES[:2], (6, 4.0), STAGES[2], (10, 5.0), (12, 5.0), *STAGES[3:])
# Among a million normal errors of so many units, the largest is just within the limit.
_BARELY_SOUND = 1.5
# A score that more samples will not bring down to the limit, if many elements have it.
_HOPELESS = 4 * LIMIT
# Results may be off by these multiples of a rounding, and of the longest sum's error, at the output's
# usual size. Without that, the top of a log_softmax would be held to its own tiny value. Both are
# calibrated by `make verdicts`.
_USUAL_ROUNDINGS, _USUAL_SUMS = 2, 64


@dataclass(frozen=True)
class NoiseScores:
    score: Array
    error: Array
    tolerance: Array
    """The error at which each element would have failed. It is infinite if no noise was sampled."""
    is_zero: Array
    """Where the true value is zero, as far as the reference can tell."""
    unsure: Array
    """Where the reference's own rounding is too large to say."""


def _with(fresh: Array, value: float, *, where: Array) -> Array:
    """`np.where` for an array that nothing else holds, which need not be copied."""
    fresh = np.asarray(fresh)
    np.copyto(fresh, value, where=where)
    return fresh


def _noise(spread: Spread) -> Array:
    """The noise of each element. Where rounding can flip a choice, the limit reaches the other outcome."""
    return np.maximum(spread.rms / GAIN, spread.largest * (1.05 / LIMIT))


def _are_beyond_chance(scores: Array, samples: int, judged: Array) -> bool:
    """Whether these scores are too high, or too many, to be those of a sound output.

    Few samples understate the noise of some among millions of elements, so its scores follow
    Student's t distribution. More samples bring down only the scores that this explains.
    """

    def expected_over(score: float) -> float:
        return 2 * float(stdtr(samples, -score / _BARELY_SOUND)) * np.count_nonzero(judged)

    high, highest = 1.5 * LIMIT, float(scores.max())
    are_many = np.count_nonzero(scores > high) > 10 * expected_over(high) + 8
    return bool(are_many or (highest > _HOPELESS and expected_over(highest) < 1e-6))


@dataclass(frozen=True, kw_only=True)
class _Errors:
    """The errors of a float output, and all that their unit depends on apart from the noise."""

    distance: Array
    counted: Array
    """The part of the distance that is scored."""
    squared_rounding: Array
    """Of the result's own rounding."""
    least: float
    """What underflow may take."""
    floor: float
    """The part of the cap that takes no sample: a few roundings of the output's usual size."""
    arithmetic: Arithmetic

    def unit(self, noise: Array | float) -> Array:
        squared_noise = np.square(np.asarray(noise, self.counted.dtype))
        return np.sqrt(squared_noise + self.squared_rounding) + self.least

    @np.errstate(all="ignore")
    def scores(self, units: Array | float) -> Array:
        score = _with(np.asarray(self.counted / units, float), 0, where=self.counted == 0)
        return _with(score, np.inf, where=np.isinf(self.counted))


@dataclass(frozen=True, kw_only=True)
class NoiseTest:
    """Holds one output against the noise of a program's evaluation."""

    evaluation: Evaluation
    output: int
    magnitude: Magnitude
    arithmetic: Arithmetic
    capped: bool
    """Whether the problem's conditioning limits the noise. A sound backward pass cancels more than
    its problem must, so a gradient has no cap."""
    flushes: bool
    is_brief: bool = False
    """Whether to stop drawing noise once a score is well over the limit, as no verdict rests on it."""
    is_exact: bool = False
    """Whether neither the function nor the formula rounds, so that no underflow can build up."""
    starts_with_bound: bool = False
    """Whether a lower bound on the noise clears the elements that it can, before any is sampled."""
    least_samples: int = 2
    for_evidence: bool = False
    """Whether each element gets all the tolerance that it would get if it were near the limit. The
    samples for that change no later score."""
    by_fft: tuple[Evaluation, int] | None = None
    """The function's own equations and this output's number there, if they use an FFT and the formula
    does not. No FFT is accurate in each element as a direct sum is, so its normwise error is granted."""

    def scored(self, got: Array, want: Array, judged: Array) -> NoiseScores:
        """The scores of the `judged` elements, whose true values are finite."""
        fmt = formats.FORMATS.get(got.dtype)
        return self._floats(fmt, got, want, judged) if fmt else self._integers(got, want, judged)

    def _errors(self, fmt: FloatFormat, got: Array, want: Array) -> _Errors:
        formula, arithmetic = self.evaluation.formula, self.arithmetic
        error = counted = distance(got, want)
        roundoff = 2.0**-fmt.precision
        if fmt.bits <= 8:
            # So few bits are held to their own rounding, and not to a multiple of it.
            counted, roundoff = np.maximum(error - fmt.ulp(want.astype(float)) / 2, 0), 0.0
        elif formula.is_one_sum and FLOAT32_ROUNDOFF < arithmetic.intermediate <= roundoff:
            # Its one rounding is the result's own, so it is held to a few of those.
            roundoff, arithmetic = roundoff / 2, replace(arithmetic, rounds_sums=False)
        elif not self.capped and fmt.bits >= 32:
            # A derivative rule that starts from the rounded result, as y (1 - y) does, loses two bits.
            roundoff *= 4
        least = smallest_kept(fmt, self.magnitude, self.flushes)
        sums = _USUAL_SUMS * sum(arithmetic.summation(self.evaluation.longest_sum))
        return _Errors(
            distance=error,
            counted=counted,
            squared_rounding=np.square(roundoff * want),
            least=least / LIMIT if fmt.bits <= 8 or self.is_exact else least,
            floor=(_USUAL_ROUNDINGS * formula.coarsest(arithmetic) + sums) * self.magnitude.usual,
            arithmetic=arithmetic,
        )

    def _floats(self, fmt: FloatFormat, got: Array, want: Array, judged: Array) -> NoiseScores:
        errors = self._errors(fmt, got, want)
        if not self.starts_with_bound:
            return self._sampled(errors, got, want, judged, 0.0)
        bound = abs(want) * self.evaluation.least_noise(errors.arithmetic, self.output)
        units = errors.unit(np.minimum(bound, errors.floor) if self.capped else bound)
        score = errors.scores(units)
        is_cleared = (score <= _BOUND_CLEARS) | ~judged
        if self.least_samples or not is_cleared.all():
            return self._sampled(errors, got, want, judged, units)
        return NoiseScores(
            score=_with(score, UNJUDGED, where=~judged),
            error=errors.distance,
            tolerance=np.full(score.shape, np.inf),
            is_zero=abs(want) <= errors.least,
            unsure=np.zeros(score.shape, bool),
        )

    def _sampled(
        self, errors: _Errors, got: Array, want: Array, judged: Array, least_units: Array | float
    ) -> NoiseScores:
        """Draws noise for as long as an element is in doubt that `least_units` have not cleared."""
        formula, error, score = self.evaluation.formula, errors.counted, errors.scores(least_units)
        pending, has_distance = judged & (score > _BOUND_CLEARS), ~np.isinf(error)
        for count, clears in _HEAVY_STAGES if formula.spares_samples else STAGES:
            noise, allowed = self._allowed(errors, pending, count, clears)
            units = errors.unit(allowed)
            latest = errors.scores(units)
            score = np.where(pending, latest, np.minimum(score, latest))
            pending &= (latest > clears) & has_distance
            if self._is_settled(count, latest[pending], judged):
                break
        score = np.minimum(score, sys.float_info.max)
        score = _with(score, np.inf, where=(score > LIMIT) & ~np.isfinite(got))
        # Noise that leaves the program's domain bounds nothing.
        judged = judged & (np.isfinite(allowed) | (error == 0) | ~has_distance)
        # The reference has the same noise as the arithmetic, scaled down by its unit roundoff.
        own_roundoff = 2.0**-quad.PRECISION if formula.is_wide else FLOAT64_ROUNDOFF
        share = own_roundoff / errors.arithmetic.intermediate
        own_error = _with(noise * share, 0, where=~np.isfinite(noise))
        return NoiseScores(
            score=_with(score, UNJUDGED, where=~judged),
            error=errors.distance,
            tolerance=LIMIT * np.maximum(units, least_units),
            is_zero=abs(want) <= 2**9 * own_error + errors.least,
            unsure=pending & (own_error * LIMIT > error),
        )

    def _allowed(
        self, errors: _Errors, pending: Array, count: int, clears: float
    ) -> tuple[Array, Array]:
        """The noise in so many samples, and how much of it is allowed."""
        arithmetic, floor, count = errors.arithmetic, errors.floor, max(count, self.least_samples)
        spread = self.evaluation.under_rounding(arithmetic, count, self.for_evidence)[self.output]
        noise = allowed = _with(_noise(spread), np.inf, where=spread.left_domain)
        if self.capped:
            allowed = np.minimum(noise, floor)
            needs_more = self.for_evidence or pending & (
                errors.counted > clears * errors.unit(floor)
            )
            if (needs_more & (noise > floor)).any():
                inputs = self.evaluation.under_input_errors(arithmetic, count, self.for_evidence)
                allowed = np.minimum(noise, floor + _noise(inputs[self.output]))
        if self.by_fft:
            # The function's own narrow casts are no part of what is granted.
            own, plain = self.by_fft[0], replace(arithmetic, allows_casts=False)
            of_fft = own.under_input_errors(plain, count)[self.by_fft[1]]
            allowed = np.maximum(allowed, _noise(of_fft))
        return noise, allowed

    def _is_settled(self, count: int, pending_scores: Array, judged: Array) -> bool:
        hopeless = np.count_nonzero(pending_scores > _HOPELESS)
        is_plain = bool(hopeless > np.count_nonzero(judged) / 4)
        if self.evaluation.formula.spares_samples and count >= 4 and not is_plain:
            if self.is_brief and not (pending_scores > LIMIT).any():
                return True
            return not pending_scores.size or _are_beyond_chance(pending_scores, count, judged)
        # In linear algebra the first samples may all cancel, as `under_rounding` explains.
        if self.is_brief and (count >= 4 or not self.evaluation.formula.has_linalg):
            return (
                is_plain
                or not pending_scores.size
                or (count >= 8 and float(pending_scores.max()) > 1.5 * LIMIT)
            )
        return not pending_scores.size or (count >= 4 and is_plain)

    def _integers(self, got: Array, want: Array, judged: Array) -> NoiseScores:
        """An integer is right if noise can give it, and wrong otherwise."""
        got, is_index = formats.widen(got), self.evaluation.formula.gives_indices
        is_right = got == want
        for count, _ in STAGES:
            samples = self.evaluation.under_rounding(self.arithmetic, count)[self.output].integers
            changes = sum(sample != want for sample in samples)
            if is_index:
                is_right = np.any([got == each for each in (want, *samples)], axis=0)
                # Where most samples differ, more choices are tied than the samples have shown.
                is_right |= (2 * changes > len(samples)) & (len(samples) >= STAGES[-1][0])
            else:
                # A rounded number takes every value between two that it can take.
                is_right = (np.min([want, *samples], 0) <= got) & (
                    got <= np.max([want, *samples], 0)
                )
            if (is_right | ~judged).all():
                break
        score = np.where(is_right, np.where(got == want, 0.0, 1.0), np.inf)
        reach = np.max([abs(sample.astype(float) - want) for sample in samples], axis=0)
        return NoiseScores(
            score=np.where(judged, score, UNJUDGED),
            error=distance(got, want),
            tolerance=np.where(changes, np.inf, 0.0) if is_index else reach,
            is_zero=(want == 0) & (changes == 0),
            unsure=np.zeros(got.shape, bool),
        )
