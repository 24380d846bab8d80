"""Names the cause of a failure: the mathematics, the range, the device, or the equations' rounding."""

import numpy as np

from xla_ops.engine.metrics.array_scores import LIMIT
from xla_ops.engine.metrics.output import Output, holds_for_most, same_values
from xla_ops.engine.metrics.tolerance import NoiseTest
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import FailureCause


def cause_of(output: Output, failing: Array) -> FailureCause:
    """Why these elements lose more than the problem must."""
    if output.call.own is None:
        return _from_the_formula_alone(output, failing)
    if (gap := output.gap(in_any_case=True)) and holds_for_most(gap.exceeds, failing):
        return "mathematics"
    if not output.scorer.is_own_formula and holds_for_most(
        output.breaks_only_in_function(), failing
    ):
        return "range"
    if holds_for_most(output.is_explained_by_rounding(output.call.own), failing):
        return "equations"
    # Noise is sampled, so a few elements may seem beyond what the equations explain.
    unexplained = np.count_nonzero(output.against_own_equations(failing) > LIMIT)
    return "device" if 2 * unexplained > np.count_nonzero(failing) else "equations"


def _from_the_formula_alone(output: Output, failing: Array) -> FailureCause:
    if output.scorer.is_of_op:
        return "unknown"
    arithmetic = output.scorer.arithmetic(output.got.dtype, output.is_gradient)
    test = NoiseTest(
        evaluation=output.formula,
        output=output.index,
        magnitude=output.magnitude,
        arithmetic=arithmetic,
        capped=False,
        flushes=output.flushes,
        is_brief=True,
    )
    explained = (test.scored(output.got, output.want, failing).score <= LIMIT) | output.breaks(
        output.formula, output.index
    )
    return "equations" if holds_for_most(explained, failing) else "unknown"


def cause_of_special(output: Output, failing: Array) -> FailureCause:
    if (own := output.call.own) is None:
        return "unknown"
    if not holds_for_most(same_values(own.values[output.number], output.true), failing):
        return "mathematics"
    rounded = output.call.in_formats(own, rounds=True)[0][output.number]
    return "device" if holds_for_most(same_values(rounded, output.true), failing) else "equations"
