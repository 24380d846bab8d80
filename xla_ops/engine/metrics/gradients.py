"""Which values of a gradient are right, where the formula has a kink or a tie."""

from dataclasses import dataclass

import numpy as np

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF
from xla_ops.engine.metrics.magnitudes import usual_size
from xla_ops.engine.references.evaluation import Evaluation
from xla_ops.numbers.formats import FLOAT64, Array

# A sum over many kinks may take one side of each, which no single direction shows. It is allowed this
# many times the largest jump. The figure is calibrated by `make verdicts`.
_SUMMED_KINKS = 4


@dataclass(frozen=True)
class Slopes:
    """For each element, the interval in which a right gradient lies."""

    low: Array
    high: Array
    exists: Array
    slack: Array | float
    """How far the interval was widened at each end, for ties that may fall in any order."""

    def nearest(self, values: Array) -> Array:
        """The right value that is nearest to each of these."""
        clipped = np.minimum(np.maximum(values, self.low), self.high)
        return np.where(np.isnan(values), (self.low + self.high) / 2, clipped)


def slopes_at(gradient: Evaluation, output: int, is_elementwise: bool) -> Slopes:
    """Where the formula is smooth, its slope. At a kink, all between the slopes on its two sides."""
    value, (a, b) = gradient.values[output], (side[output] for side in gradient.one_sided)
    exists = np.isfinite(value) & np.isfinite(a) & np.isfinite(b)
    is_float64 = gradient.formula.program.results[output].dtype == FLOAT64
    roundoff, least = (FLOAT64_ROUNDOFF, 1e-290) if is_float64 else (FLOAT32_ROUNDOFF, 1e-30)
    negligible = roundoff * (usual_size(value) + abs(value)) + least
    is_kink = abs(a - b) > negligible
    # The two sides agree, and the chain rule does not: a kink in the equations that cancels in the
    # function, as in relu(x) - relu(-x), or a tie of more than two values.
    is_hidden = ~is_kink & (abs(a - value) > negligible)
    # If the formula's own chain rule gives NaN at a true kink, as for a norm at zero, nothing is right.
    exists &= ~(is_kink & np.isnan(gradient.plain_values[output]))
    is_plain = ~(is_kink | is_hidden)
    low, high = (
        np.where(is_plain, value, np.minimum(a, b)),
        np.where(is_plain, value, np.maximum(a, b)),
    )
    jumps = np.where(exists & ~is_plain, np.maximum(abs(a - value), abs(b - value)), 0)
    if is_elementwise or not (jumps > 0).any():
        return Slopes(low, high, exists, 0.0)
    is_open = is_kink
    if gradient.formula.orders_values:
        # Among tied values, another order may give the gradient to any of them.
        sizes = abs(gradient.float_operands[output])
        is_open = np.isin(sizes, sizes[jumps > 0])
    slack = np.where(is_open, _SUMMED_KINKS * jumps.max(), 0)
    return Slopes(low - slack, high + slack, exists, slack)
