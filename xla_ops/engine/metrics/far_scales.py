"""Judges inputs that were scaled toward an end of their format.

Only gaps and gross errors are looked for. Most of those do not fail the function, and only end the
range of inputs that holds. The operands' `limit` then says how it broke.
"""

import numpy as np

from xla_ops.engine.metrics.array_scores import LIMIT, UNJUDGED, Scores
from xla_ops.engine.metrics.causes import cause_of
from xla_ops.engine.metrics.magnitudes import distance, smallest_kept
from xla_ops.engine.metrics.output import Output, holds_for_most
from xla_ops.engine.metrics.scores import scores_of
from xla_ops.numbers.formats import Array

# Between these powers of two, a gap or a broken gradient at any scale is a failure. The lower one is
# about 1e-12, the smallest epsilon in common use. Beyond them it only ends the range that holds.
_DEMANDED_SCALES = (-40, 20)


def at_a_far_scale(output: Output) -> Scores:
    """The scores, which judge nothing unless there is a failure."""
    operands, exponent = output.call.operands, output.call.operands.exponent
    if operands.limit or output.formula.out_of_range or not output.fmt:
        return output.unjudged()
    error, least = (
        distance(output.got, output.want),
        smallest_kept(output.fmt, output.magnitude, True),
    )
    is_gross = output.judged & (
        error > (abs(output.want) + output.magnitude.usual) / 4 + LIMIT * least
    )
    gap = output.gap()
    if gap and gap.exceeds.any() and output.is_gradient and output.allow_for_kinks():
        gap = output.gap()
    is_demanded = _DEMANDED_SCALES[0] <= exponent <= _DEMANDED_SCALES[1]
    if gap and gap.exceeds.any():
        # A finite mask such as -1e9 lets a few rows leak at such scores, in any sound kernel.
        is_widespread = holds_for_most(gap.exceeds, output.judged) and (
            is_demanded or not output.is_gradient
        )
        if is_demanded if exponent < 0 else is_widespread:
            return output.failing_by(gap)
        operands.limit = "it parts from the formula"
    elif is_gross.any():
        return _broken(output, is_gross, is_demanded)
    return output.unjudged()


def _broken(output: Output, is_gross: Array, is_demanded: bool) -> Scores:
    operands, own = output.call.operands, output.call.own
    broken = is_gross & ~np.isfinite(output.wide)
    if own:
        broken |= is_gross & output.breaks(own, output.number)
    if not broken.any():
        # Rounding can flip a choice at such scales, and the noise knows whether it could here.
        if holds_for_most(is_gross, output.judged) and holds_for_most(
            output.against_formula().score > LIMIT, is_gross
        ):
            if cause_of(output, is_gross) in ("device", "unknown"):
                return scores_of(output)
            operands.limit = "it loses its accuracy"
        return output.unjudged()
    # The formula must have room to spare, since a sound kernel may scale in another order.
    is_avoidable = output.breaks_only_in_function(headroom=2.0**8)
    is_demanded = is_demanded if output.is_gradient else not output.scorer.is_own_formula
    if is_demanded and is_avoidable[broken].all():
        score = np.where(broken, np.inf, UNJUDGED)
        return Scores(
            want=output.want, score=score, undecided=broken & False, cause=lambda: "range"
        )
    observer = output.call.in_formats(own or output.formula)[1]
    overflows = operands.exponent > 0 or not observer.underflowed
    equation = observer.overflowed if overflows else observer.underflowed
    where = f" at {equation.origin.line}" if equation and equation.origin.line else ""
    what = f"`{equation.name}`{where}" if equation else "it"
    operands.limit = f"{what} {'overflows' if overflows else 'underflows'}"
    return output.unjudged()
