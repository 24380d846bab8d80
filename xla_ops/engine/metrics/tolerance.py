"""Scores each element of an array: its error, in units of what sound arithmetic would give.

With y the true value and u the result's unit roundoff, the unit is

    hypot(min(noise, cap), u y) + the smallest number that the device keeps.

`noise` is how far y moves when each equation of the program rounds. `cap` is how far it moves when
only the inputs are off, plus a few roundings of the output's usual size. So a formula that loses more
than its problem must does not excuse a kernel.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import norm
from scipy.special import stdtr

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF, Arithmetic
from xla_ops.domains.noise import GAIN
from xla_ops.engine.metrics.array_scores import LIMIT, UNJUDGED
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
_BLOCK = 1 << 20
# An output that passes without samples gets them if they may improve its sensitivity by this factor.
_WORTH_SHARPENING = 2
# A score that more samples will not bring down to the limit, if many elements have it.
_HOPELESS = 4 * LIMIT
# Results may be off by these multiples of a rounding, and of the longest sum's error, at the output's
# usual size. Without that, the top of a log_softmax would be held to its own tiny value. Both are
# calibrated by `make verdicts`.
_USUAL_ROUNDINGS, _USUAL_SUMS = 2, 64
# A flushed intermediate of 1e-38 may be multiplied by large inputs afterwards, and summed.
_FLUSHED_AND_SCALED = 1e-26
# The same for one of 1e-308.
_FLUSHED_AND_SCALED_FLOAT64 = 1e-296
# A mask such as -1e30 is at least this large, and this many binades above all real values.
_MASK_EXPONENT, _MASK_GAP = 12, 10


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


def _finite_sizes(values: Array) -> Iterator[Array]:
    """In blocks, so that a large output is not copied."""
    flat = values.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        sizes = np.abs(flat[start : start + _BLOCK].astype(float, copy=False))
        is_finite = np.isfinite(sizes)
        yield sizes if is_finite.all() else sizes[is_finite]


@dataclass(frozen=True)
class Magnitude:
    """Of the finite values of a whole output, even where only a piece of it is being judged."""

    usual: float
    """Their root mean square, without those that are masks."""
    largest: float

    @classmethod
    def of(cls, want: Array) -> "Magnitude":
        largest = max((float(sizes.max(initial=0)) for sizes in _finite_sizes(want)), default=0.0)
        blocks = _finite_sizes(want)
        if largest > 2.0**_MASK_EXPONENT:
            found = [np.unique(np.frexp(sizes[sizes > 0])[1]) for sizes in _finite_sizes(want)]
            exponents = np.unique(np.concatenate(found))
            is_gap = (np.diff(exponents) > _MASK_GAP) & (exponents[1:] > _MASK_EXPONENT)
            if is_gap.any():
                blocks = (
                    sizes[sizes / 2 < 2.0 ** (exponents[is_gap.argmax()] - 1)] for sizes in blocks
                )
        length, count = 0.0, 0
        for sizes in blocks:
            # Unlike a sum of squares, these neither overflow nor underflow.
            length = math.hypot(length, norm(sizes / _BLOCK, check_finite=False))
            count += sizes.size
        return cls(length / math.sqrt(max(count, 1)) * _BLOCK, largest)


def usual_size(want: Array) -> float:
    return Magnitude.of(want).usual


def distance(got: Array, want: Array) -> Array:
    """|got - want| for finite true values. An overflow is as far off as the largest number would be,
    unless the true value is that very number, as it is where the formula saturates."""
    wide, fmt = formats.widen(got), formats.FORMATS.get(got.dtype)
    error = np.asarray(abs(wide.astype(float, copy=False) - want))
    if fmt is None:
        return np.where(wide == want, 0, np.maximum(error, 1))
    if not fmt.has_nan:
        # It saturates, so its largest number is the right result for all that lies beyond.
        return np.asarray(abs(wide - np.minimum(np.maximum(want, fmt.min), fmt.max)))
    if np.isfinite(error).all():
        return error
    overflowed = np.isinf(wide) if fmt.has_inf else np.isnan(wide)
    side = np.sign(wide if fmt.has_inf else want)
    error = np.where(overflowed, np.maximum(fmt.max - side * want, 0), error)
    return np.where(np.isnan(error) | (overflowed & (abs(want) == fmt.max)), np.inf, error)


def smallest_kept(fmt: FloatFormat, magnitude: Magnitude, flushes: bool) -> float:
    """The absolute error that underflow, of the result or of an intermediate, may cause."""
    least = fmt.tiny if flushes else fmt.smallest
    if fmt.dtype == formats.FLOAT64:
        return least + min(FLOAT64_ROUNDOFF**2 * magnitude.largest, _FLUSHED_AND_SCALED_FLOAT64)
    return least + min(FLOAT32_ROUNDOFF**2 * magnitude.largest, _FLUSHED_AND_SCALED)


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
    known_sensitivity: float | None = None
    """What earlier inputs showed of this output. Without it noise is always sampled, since only that
    says which faults would have failed."""
    by_fft: tuple[Evaluation, int] | None = None
    """The function's own equations and this output's number there, if they use an FFT and the formula
    does not. No FFT is accurate in each element as a direct sum is, so its normwise error is granted."""

    def scored(self, got: Array, want: Array, judged: Array) -> NoiseScores:
        """The scores of the `judged` elements, whose true values are finite."""
        fmt = formats.FORMATS.get(got.dtype)
        return self._floats(fmt, got, want, judged) if fmt else self._integers(got, want, judged)

    def _floats(self, fmt: FloatFormat, got: Array, want: Array, judged: Array) -> NoiseScores:
        formula, arithmetic, error = self.evaluation.formula, self.arithmetic, distance(got, want)
        distances, rounding = error, 2.0**-fmt.precision * abs(want)
        if fmt.bits <= 8:
            # So few bits are held to their own rounding, and not to a multiple of it.
            error, rounding = np.maximum(error - fmt.ulp(want.astype(float)) / 2, 0), rounding * 0
        elif (
            formula.is_one_sum and FLOAT32_ROUNDOFF < arithmetic.intermediate <= 2.0**-fmt.precision
        ):
            # Its one rounding is the result's own, so it is held to a few of those.
            rounding, arithmetic = rounding / 2, replace(arithmetic, rounds_sums=False)
        elif not self.capped and fmt.bits >= 32:
            # A derivative rule that starts from the rounded result, as y (1 - y) does, loses two bits.
            rounding = 4 * rounding
        least = smallest_kept(fmt, self.magnitude, self.flushes)
        if fmt.bits <= 8 or self.is_exact:
            least /= LIMIT
        sums = _USUAL_SUMS * sum(arithmetic.summation(self.evaluation.longest_sum))
        floor = (_USUAL_ROUNDINGS * formula.coarsest(arithmetic) + sums) * self.magnitude.usual
        squared_rounding = np.square(rounding)

        def unit(noise: Array | float) -> Array:
            return np.sqrt(np.square(np.asarray(noise, error.dtype)) + squared_rounding) + least

        score = np.full(error.shape, np.inf)
        pending, has_distance = judged & (error > 0), ~np.isinf(error)
        if self.starts_with_bound:
            bound = abs(want) * self.evaluation.least_noise(arithmetic, self.output)
            units = unit(np.minimum(bound, floor) if self.capped else bound)
            np.copyto(score, np.asarray(error / units, float), where=pending & has_distance)
            pending &= score > _BOUND_CLEARS
            if not pending.any() and not self._may_be_sharper(LIMIT * units, want, judged):
                return NoiseScores(
                    score=_with(_with(score, 0, where=error == 0), UNJUDGED, where=~judged),
                    error=distances,
                    tolerance=np.full(error.shape, np.inf),
                    is_zero=abs(want) <= least,
                    unsure=pending,
                )
        for count, clears in _HEAVY_STAGES if formula.spares_samples else STAGES:
            spread = self.evaluation.under_rounding(arithmetic, count)[self.output]
            noise = allowed = _with(_noise(spread), np.inf, where=spread.left_domain)
            if self.capped:
                allowed = np.minimum(noise, floor)
                is_capped = pending & (noise > floor)
                if is_capped.any() and (is_capped & (error > clears * unit(floor))).any():
                    inputs = self.evaluation.under_input_errors(arithmetic, count)[self.output]
                    allowed = np.minimum(noise, floor + _noise(inputs))
            if self.by_fft:
                # The function's own narrow casts are no part of what is granted.
                own, plain = self.by_fft[0], replace(arithmetic, allows_casts=False)
                of_fft = own.under_input_errors(plain, count)[self.by_fft[1]]
                allowed = np.maximum(allowed, _noise(of_fft))
            units = unit(allowed)
            latest = _with(np.asarray(error / units, float), np.inf, where=~has_distance)
            score = np.where(pending, latest, np.minimum(score, latest))
            pending &= (latest > clears) & has_distance
            if self._is_settled(count, latest[pending], judged):
                break
        score = _with(np.minimum(score, sys.float_info.max), 0, where=error == 0)
        score = _with(score, np.inf, where=(score > LIMIT) & ~np.isfinite(got))
        # Noise that leaves the program's domain bounds nothing.
        judged = judged & (np.isfinite(allowed) | (error == 0) | ~has_distance)
        # The reference has the same noise as the arithmetic, scaled down by its unit roundoff.
        own_roundoff = 2.0**-quad.PRECISION if formula.is_wide else FLOAT64_ROUNDOFF
        own_error = _with(
            noise * (own_roundoff / arithmetic.intermediate), 0, where=~np.isfinite(noise)
        )
        return NoiseScores(
            score=_with(score, UNJUDGED, where=~judged),
            error=distances,
            tolerance=LIMIT * units,
            is_zero=abs(want) <= 2**9 * own_error + least,
            unsure=pending & (own_error * LIMIT > error),
        )

    def _may_be_sharper(self, least_tolerance: Array, want: Array, judged: Array) -> bool:
        """Whether samples could show that a far smaller fault would fail than earlier inputs did."""
        if self.known_sensitivity is None or self.known_sensitivity >= 1:
            return True
        is_sharp = _WORTH_SHARPENING * least_tolerance < self.known_sensitivity * abs(want)
        return bool((is_sharp & judged).any())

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
