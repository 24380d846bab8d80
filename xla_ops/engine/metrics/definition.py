"""The metric for an array function whose definition allows exactly one result.

`check` uses it for the correctly rounded array ops, such as sums. It rounds the exact values to the
result's dtype and compares the bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally, Zone
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.records.measurements import Unit, Witness


@dataclass(frozen=True)
class Definition:
    """The error is in ULPs. Any result but the nearest is also a fault."""

    exact: Callable[..., Array]
    """Computes the values before their last rounding, in float64."""
    unit: ClassVar[Unit] = "ulp"

    @np.errstate(all="ignore")
    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        got, exact = outcome.got, self.exact(*outcome.operands)
        if (got.dtype, outcome.shape) != (outcome.operands[0].dtype, exact.shape):
            raise ValueError(
                f"the result is {got.dtype}{list(outcome.shape)}, not {list(exact.shape)}"
            )
        fmt, exact = formats.format_of(got.dtype), exact.ravel()
        want = fmt.round(exact)
        errors = np.abs(formats.widen(got) - exact) / fmt.ulp(exact)
        errors = np.where(np.isfinite(errors), errors, NO_DISTANCE)

        def witness(which: int) -> Witness:
            shapes = " and ".join(str(operand.shape) for operand in outcome.operands)
            error = float(errors[which]) if errors[which] >= 0 else None
            place = f"element {list(outcome.index(which))}, for {shapes}"
            return Witness(inputs=(), got=got[which], want=want[which], ulp=error, place=place)

        zone = Zone(float(errors.max()), witness(int(errors.argmax())))
        if (wrong := np.flatnonzero(~formats.identical(got, want))).size:
            zone = Zone(zone.error, zone.worst, {"wrong": wrong.size}, {"wrong": witness(wrong[0])})
        return Tally(count=got.size, zones={0: zone})
