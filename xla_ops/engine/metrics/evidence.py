"""Works out what the pass of one output says: how large its errors are, and which faults would have failed."""

import numpy as np

from xla_ops.engine.metrics.array_scores import LIMIT, Evidence
from xla_ops.engine.metrics.gap import Gap
from xla_ops.engine.metrics.output import Output
from xla_ops.engine.metrics.tolerance import NoiseScores
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array

# A sensitivity rests on so many samples of the noise, which may be those of several elements.
_DRAWS = 32
# It is looked for in at least so many groups of elements, and among at most so many elements.
_GROUPS, _MOST_ELEMENTS = 8, 1 << 13
# A family gets the further samples only if it promises to improve the sensitivity by this factor.
_WORTH_CONFIRMING = 1.5


def evidence_of(output: Output, scored: NoiseScores, gap: Gap | None) -> Evidence:
    judged, size = scored.score >= 0, abs(quad.wide(output.want))
    # An index of 0 is as telling as any other.
    size = size if output.fmt else np.maximum(size, 1)
    nonzero = judged & ~scored.is_zero
    formula_sensitivity = np.inf
    if gap and (output.is_gradient or not output.scorer.is_own_formula):
        shares = (gap.limit + output.slack) / size
        formula_sensitivity = float(np.min(shares, initial=np.inf, where=nonzero))
    return Evidence(
        nonzero=bool(nonzero.any()),
        sensitivity=_sensitivity(output, scored, size, np.flatnonzero(nonzero)),
        formula_sensitivity=formula_sensitivity,
        max_abs=float(np.max(scored.error, initial=0, where=judged)),
        max_rel=largest_share(scored.error, output, judged),
    )


def largest_share(error: Array, output: Output, among: Array) -> float:
    shares = error / (abs(quad.wide(output.want)) + output.magnitude.usual)
    return float(np.max(shares, initial=0, where=among & (error > 0)))


def _sensitivity(output: Output, scored: NoiseScores, size: Array, places: Array) -> float:
    """The smallest relative fault that would have failed at these flat indices, or else infinity.

    Among many elements, two samples understate the noise of some by far, and a faulty result would get
    more samples there. So elements of about the same size are taken together, by their median. Where
    there are too few for that, more samples are drawn.
    """
    has_failed = output.scorer.has_failed or (scored.score > LIMIT).any()
    if has_failed or output.scorer.is_of_op or not places.size:
        return np.inf
    places = places[:: -(-places.size // _MOST_ELEMENTS)]
    # The tolerance of an integer is the reach of its samples, and no estimate.
    length = min(max(places.size // _GROUPS, 1), _DRAWS) if output.fmt else 1
    by_size = places[np.argsort(np.take(size, places).astype(float))]
    groups = by_size[places.size % length :].reshape(-1, length)

    def least(found: NoiseScores) -> float:
        failing = np.take(found.tolerance + found.error + output.slack, groups)
        return float(np.median((failing / np.take(size, groups)).astype(float), axis=1).min())

    estimate = least(scored)
    known = output.scorer.sensitivities.get(output.number, np.inf)
    if estimate * (_WORTH_CONFIRMING if known < 1 else 1) >= known:
        return np.inf
    if not output.fmt or output.formula.formula.is_heavy:
        return estimate
    return least(output.against_formula(least_samples=max(_DRAWS // length, 2), for_evidence=True))
