"""Makes a `Witness`: the record of one result, with all that is needed to reproduce it.

Metrics attach a witness to each worst error, fault and broken property that they report.
"""

import math

import numpy as np

from xla_ops.engine.metrics.judge import NO_DISTANCE, Results
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.records.measurements import Witness


def witness_at(results: Results, index: int) -> Witness:
    judged, dtype = results.judged, results.outcome.got.dtype
    want = formats.join(judged.want, dtype) if judged.exact_values else judged.want
    error = float(judged.error[index])
    return witness_of(results.outcome, index, want[index], None if error == NO_DISTANCE else error)


def witness_of(outcome: Outcome, index: int, want: np.generic, ulp: float | None = None) -> Witness:
    return Witness(
        inputs=tuple(operand[index] for operand in outcome.operands),
        got=outcome.got[index],
        want=want,
        ulp=ulp,
        context=outcome.context,
        size=math.prod(outcome.shape) if outcome.shape else 0,
        index=outcome.index(index),
    )
