"""Judges each output of an array function, by three questions.

1. Is it the same mathematics? The function's own equations are held against the formula's, both over
   the reals (`gap`). A failure is `wrong`.
2. Does the result stay within what the problem must lose? It is held against the formula's noise
   (`tolerance`).
3. If not, did the device follow the function's equations? The result is held against their noise, in
   their own dtypes. If it did, the equations are `unstable`. If not, the compiler or device is `wrong`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xla_ops.engine.metrics.array_scores import LIMIT, UNJUDGED, Evidence, Scores
from xla_ops.engine.metrics.causes import cause_of, cause_of_special
from xla_ops.engine.metrics.evidence import evidence_of, largest_share
from xla_ops.engine.metrics.magnitudes import Magnitude
from xla_ops.engine.metrics.output import Output, same_values
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import FailureCause

# Beside its largest value, a formula's twiddle factors are off by less than this, even with float32's pi.
_FFT_ERROR = 2.0**-18


def scores_of(output: Output) -> Scores:
    call = output.call
    # Two sound ways to find an index may sort a NaN to different places.
    is_index = not output.fmt and output.formula.formula.gives_indices
    if (output.is_gradient and call.has_nan) or (
        call.has_made_up_nan and is_index and not output.scorer.is_own_formula
    ):
        return output.unjudged()
    if call.has_made_up_nan and output.fmt and not output.fmt.has_nan:
        # JAX does not say what a NaN becomes in such a format.
        return output.unjudged()
    spreads_nan = False
    if call.has_made_up_nan and output.fmt:
        spreads_nan = bool((output.judged & np.isnan(output.wide)).any())
        output.judged &= ~np.isnan(output.wide)
    if output.is_gradient and (call.is_given or call.operands.has_ties):
        output.allow_for_kinks()
    scores = _finite_scores(output)
    if (
        scores.cause
        and output.is_gradient
        and output.want is output.true
        and output.allow_for_kinks()
    ):
        scores = _finite_scores(output)
    score = scores.score if output.is_gradient else _with_special_values(output, scores.score)
    if scores.undecided.any():
        score = np.where(scores.undecided, UNJUDGED, score)
    cause = scores.cause
    if not (score > LIMIT).any():
        cause = None
    elif cause is None:
        cause = partial(cause_of_special, output, score > LIMIT)
    evidence = None if _has_no_value(output, scores.evidence) else scores.evidence
    return replace(scores, score=score, cause=cause, spreads_nan=spreads_nan, evidence=evidence)


def _has_no_value(output: Output, evidence: Evidence | None) -> bool:
    """A made-up NaN that comes out again says nothing, nor do the zeros beside a failed Cholesky factor."""
    if output.call.has_made_up_nan and not output.judged.any():
        return True
    is_zero = evidence is not None and not evidence.nonzero
    return is_zero and output.formula.formula.has_linalg and bool(np.isnan(output.true).any())


def _finite_scores(output: Output) -> Scores:
    gap = output.gap()
    if gap and gap.exceeds.any():
        return output.failing_by(gap)
    # Only samples tell which faults would have failed, and a pass must know that of some inputs.
    is_telling = output.scorer.sensitivities.get(output.number, np.inf) < 1
    scored = output.against_formula(
        least_samples=0 if is_telling or output.scorer.has_failed else 2
    )
    score, undecided = scored.score, output.undecided | scored.unsure
    failing = (score > LIMIT) & ~undecided
    cause: Callable[[], FailureCause] | None = (
        partial(cause_of, output, failing) if failing.any() else None
    )
    if cause is None and output.call.is_ordinary and _may_hide_a_device_fault(output):
        own_score = output.against_own_equations(output.judged, is_brief=False)
        if (own_score > LIMIT).any():
            score, cause = (
                np.where(output.judged, np.maximum(score, own_score), score),
                lambda: "device",
            )
    return Scores(
        want=output.want,
        score=score,
        undecided=undecided,
        cause=cause,
        evidence=evidence_of(output, scored, gap),
        approximation=largest_share(gap.size, output, np.isfinite(gap.limit))
        if gap and output.call.is_ordinary
        else 0.0,
    )


def _may_hide_a_device_fault(output: Output) -> bool:
    """Whether the formula is granted coarser arithmetic than the function may be asking for."""
    granted = output.scorer.arithmetic(output.got.dtype, output.is_gradient)
    return granted.intermediate > granted.finest and output.fmt is not None


def _with_special_values(output: Output, score: Array) -> Array:
    """An infinity of the formula's must come out, and so must a NaN that a result depends on."""
    if not output.fmt or np.isfinite(output.true).all():
        return score
    is_right = (output.wide == output.true) | (np.isnan(output.wide) & (not output.fmt.has_inf))
    # In a check, a long product may underflow to zero before it meets a made-up infinity.
    if (output.call.has_nan or output.scorer.is_of_op) and not output.call.is_given:
        is_right |= np.isnan(output.wide)
    if not output.fmt.has_nan:
        is_right = output.wide == np.sign(output.true) * output.fmt.max
    score = np.where(np.isinf(output.true), np.where(is_right, 0, np.inf), score)
    if output.call.has_nan and output.fmt.has_nan:
        must_be_nan = np.isnan(output.true)
        if (must_be_nan & ~np.isnan(output.wide)).any():
            a, b, c = (values[output.index] for values in output.formula.without_nan)
            must_be_nan &= ~(same_values(a, b) & same_values(a, c))
            if any(each and each.has_fft for each in (output.scorer.formula, output.scorer.own)):
                # A twiddle factor of zero keeps a NaN out, but the reference's is zero only nearly.
                must_be_nan &= ~(abs(a - c) <= _FFT_ERROR * Magnitude.of(a).largest)
        score = np.where(must_be_nan, np.where(np.isnan(output.wide), 0, np.inf), score)
    return score
