"""Asks whether a function is the same mathematics as its formula.

The function's own equations and the formula's are both evaluated over the reals. The *gap* between
the two has no rounding in it, whatever the dtype, so it is held to about one rounding of the result.
A smaller gap is a meant approximation, such as a polynomial for `exp`.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF, Arithmetic
from xla_ops.engine.metrics.array_scores import LIMIT
from xla_ops.engine.metrics.magnitudes import Magnitude, distance, smallest_kept
from xla_ops.engine.references.evaluation import Evaluation
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array

# The reference's own errors are found from noise of this size: 32 roundings of float64, and in quad
# what its least accurate records reach. The margin is so wide that an element is left out if the noise
# flips a tie in it, whichever way the tie then falls.
_FLOAT64_NOISE, _QUAD_NOISE, _MARGIN = 2.0**-48, 2.0**-100, 2.0**8
_SAMPLES = (2, 8, 32)
# Where a sample takes long, and no tie can hide from the first few.
_HEAVY_SAMPLES = (2, 4, 8, 16, 32)
# Among so many elements, a few samples show how large the doubt can be, though not where. Further ones
# leave it below that size, times this figure over the count so far, even if two literals nearly cancelled.
_MANY, _MOST_GROWTH = 1 << 12, 64
# Such scores in this share of the elements are no tie or rounded literal that more samples would find.
_PLAIN_SCORE, _WIDESPREAD = 8 * LIMIT, 0.5
# Float64's own errors are not this large a share of the usual size in most elements.
_BEYOND_DOUBT = 2.0**-20


@dataclass(frozen=True)
class Gap:
    size: Array
    """It is infinite where only the formula has a finite value."""
    limit: Array

    @cached_property
    def exceeds(self) -> Array:
        return self.size > self.limit

    @property
    def score(self) -> Array:
        """On the scale of the other scores, so that the limit of the gap is at theirs."""
        return np.where(self.exceeds, LIMIT * self.size / self.limit, 0).astype(float)


@cache
def _arithmetic(roundoff: float, accumulator: float, cut: float = 0.0) -> Arithmetic:
    return Arithmetic(
        intermediate=roundoff,
        storage=roundoff,
        finest=roundoff,
        accumulator=accumulator,
        cut=lambda _: cut,
    )


def find_gap(
    own: tuple[Evaluation, int],
    formula: tuple[Evaluation, int],
    got: Array,
    want: Array,
    judged: Array,
    magnitude: Magnitude,
    *,
    has_failed: bool,
    has_gap_elsewhere: bool,
) -> Gap:
    """The gap at the `judged` elements. `own` and `formula` are evaluations with an output's number.

    Fewer samples of the doubt will do once the function has failed, and fewer still if a gap did that.
    """
    value, fmt = own[0].values[own[1]], formats.FORMATS.get(got.dtype)
    size = np.asarray(abs(quad.wide(value) - want))
    if not (judged.all() and np.isfinite(size).all()):
        size = np.where(judged & (value != want), np.where(np.isnan(size), np.inf, size), 0)
    # Eight bits or fewer have been rounded already, as part of the mathematics.
    roundoff = 2.0 ** -max(fmt.precision, 8) if fmt else 0.0
    rounding = roundoff * abs(want) + (
        smallest_kept(fmt, magnitude, True) if fmt and fmt.bits > 8 else 0
    )
    gap = Gap(size, np.where(judged, rounding, np.inf))
    if has_gap_elsewhere:
        # Only a tie could explain a plain gap, and it would do so in few elements.
        share = _WIDESPREAD if own[0].formula.has_jumps or formula[0].formula.has_jumps else 0.0
        if _is_plain(Gap(size, gap.limit + _BEYOND_DOUBT * magnitude.usual), judged, share):
            return gap
    spares_samples, may_tie = formula[0].formula.spares_samples, _may_tie(own[0], formula[0])
    counts = _SAMPLES if may_tie else _HEAVY_SAMPLES
    most = (2 if has_gap_elsewhere else 8) if has_failed else counts[-1]
    for count in counts if gap.exceeds.any() else ():
        doubt = _doubt(own, formula, roundoff, count)
        gap = Gap(size, np.where(judged, rounding + doubt, np.inf))
        if count == most or not gap.exceeds.any() or _is_plain(gap, judged):
            break
        if spares_samples and (count >= 8 or not may_tie) and _is_beyond(doubt, count, gap, judged):
            break
    if gap.exceeds.any() and _device_sides_with_formula(gap, got, want):
        return Gap(np.zeros(got.shape), gap.limit)
    return gap


def _may_tie(own: Evaluation, formula: Evaluation) -> bool:
    """In light programs, sampling for ties costs too little to ask whether there can be any."""
    a, b = own.formula, formula.formula
    are_slow = b.spares_samples or (a.spares_samples and not (b.has_linalg or b.has_complex))
    return not are_slow or a.has_jumps or b.has_jumps


def _is_beyond(doubt: Array, count: int, gap: Gap, judged: Array) -> bool:
    """Whether some gap is so far beyond the doubt of all elements that no further sample excuses it."""
    largest = np.max(doubt, initial=0, where=judged & np.isfinite(doubt))
    is_beyond = gap.size > gap.limit + _MOST_GROWTH / count * largest
    return bool(np.count_nonzero(judged) >= _MANY and is_beyond.any())


def _is_plain(gap: Gap, judged: Array, share: float = _WIDESPREAD) -> bool:
    """Whether several elements, and more than this share of them, are far beyond the limit."""
    plain = np.count_nonzero(gap.score > _PLAIN_SCORE)
    return bool(plain > max(share * np.count_nonzero(judged), 4))


def _doubt(
    own: tuple[Evaluation, int], formula: tuple[Evaluation, int], roundoff: float, count: int
) -> Array:
    """How much of a gap may be no difference in the mathematics."""
    doubt: Array = np.zeros(own[0].values[own[1]].shape, own[0].formula.dtype)
    is_wide = formula[0].formula.is_wide
    noise = _QUAD_NOISE if is_wide else _FLOAT64_NOISE
    # With its wide margin, the reference's noise needs more than two samples only to flip ties.
    of_reference = count if _may_tie(own[0], formula[0]) else 2
    for evaluation, output in (own, formula):
        spread = evaluation.under_rounding(_arithmetic(noise, noise), of_reference)[output]
        # Whether there is a value at all may hang on the last bit, as for the root of a difference.
        is_fragile = spread.left_domain & (np.isfinite(spread.true) | (spread.defined > 0))
        doubt += np.where(is_fragile, np.inf, _MARGIN * spread.largest)
        if evaluation.formula.uncertain_literals:
            spread = evaluation.under_literal_errors(count)[output]
            doubt += 1.05 * spread.largest
    for (evaluation, output), (other, _) in ((own, formula), (formula, own)):
        has_table = any(constant.size > 1 for constant in other.formula.uncertain_literals)
        if is_wide and has_table and evaluation.formula.has_fft and not other.formula.has_fft:
            # Twiddle factors that were computed in float64 are off by a few roundings of 1, even
            # those near zero. An FFT's own are no better, so the table is granted that one's error.
            spread = evaluation.under_rounding(_arithmetic(FLOAT64_ROUNDOFF, noise), count)[output]
            doubt += spread.largest
    evaluation, output = formula
    if not evaluation.formula.functions <= own[0].formula.functions:
        # The function does without one of the formula's, so it may approximate it. That is granted
        # the error of float32, or of float64 in such a result, and one rounding of the result in each
        # term of a sum.
        finest = FLOAT64_ROUNDOFF if is_wide and roundoff < FLOAT32_ROUNDOFF else FLOAT32_ROUNDOFF
        spread = evaluation.under_rounding(_arithmetic(finest, noise, roundoff / 4), count)[output]
        doubt += spread.largest
    return doubt


def _device_sides_with_formula(gap: Gap, got: Array, want: Array) -> bool:
    """Whether the result is far nearer to the formula than to the function's own equations.

    Then those mean something else over the reals than in floating point, as the trick of rounding by
    adding and subtracting a large number does, and the gap says nothing.
    """
    error, size = distance(got, want)[gap.exceeds], gap.size[gap.exceeds]
    return bool(np.mean(error < size / 4) > 0.9)
