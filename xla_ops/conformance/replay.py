"""Runs other people's vectors, and tells a wrong device from a wrong file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xla_ops import formats
from xla_ops.accuracy.api import prepare
from xla_ops.accuracy.contexts import Runner
from xla_ops.accuracy.inputs import CHUNK
from xla_ops.accuracy.outcome import Outcome
from xla_ops.catalog.record import Op
from xla_ops.conformance.config import Config
from xla_ops.conformance.tables import Row
from xla_ops.formats import Array, DType


@dataclass(frozen=True, kw_only=True)
class Replay:
    """Arrays with an entry per row."""

    rows: Sequence[Row]
    got: Array
    want: Array
    error: Array
    """The device's, in ULPs; negative where there is none."""
    verdicts: Array
    """On the device: pass, known or fail."""
    file_wrong: Array


def replay(op: Op, dtype: DType, rows: Sequence[Row], config: Config, device: Any) -> Replay:
    operands = [np.array(column) for column in zip(*(row.inputs for row in rows), strict=True)]
    survey = prepare(op.name, inputs=tuple(operands), device=device)
    with survey.subject.scope():
        outcomes = Runner(survey.subject, "jit", CHUNK).run(operands)
    # Each row is shown with the worst of the results that it has in any place.
    number_of = {np.array(row.inputs).tobytes(): number for number, row in enumerate(rows)}
    repeated = [inputs for outcome in outcomes[1:] for inputs in np.stack(outcome.operands, axis=1)]
    numbers = np.array([*range(len(rows)), *(number_of[inputs.tobytes()] for inputs in repeated)])
    got = np.concatenate([outcome.got for outcome in outcomes])
    budget = config.budget(op, dtype)
    everything = Outcome([operand[numbers] for operand in operands], got, numbers, (CHUNK,))
    results = budget.ledger(survey.meaning).judge(everything, exact=True)
    verdicts = budget.verdicts(results)
    order = np.lexsort([-results.judged.error, verdicts == "pass", verdicts != "fail", numbers])
    worst = order[np.unique(numbers[order], return_index=True)[1]]
    judged = results.judged.at(worst)
    want = formats.join(judged.want, got.dtype) if judged.truth else judged.want
    return Replay(
        rows=rows,
        got=got[worst],
        want=want,
        error=judged.error,
        verdicts=verdicts[worst],
        file_wrong=_file_wrong(rows, want, budget.max_ulp),
    )


@np.errstate(all="ignore")
def _file_wrong(rows: Sequence[Row], want: Array, bound: float) -> Array:
    """Where the expected value is further from the right one than the file may be."""
    expected = np.array(
        [
            right if row.expected is None else row.expected
            for row, right in zip(rows, want, strict=True)
        ]
    )
    if not formats.is_inexact(want.dtype):
        return np.asarray(expected != want)
    given, right = formats.split(expected), formats.split(want)
    ulp = formats.format_of(want.dtype).ulp(np.nan_to_num(np.abs(right), posinf=0).max(axis=0))
    allowed = np.array(
        [bound if row.tolerance is None else row.tolerance for row in rows]
    ) * ulp + [row.resolution for row in rows]
    return np.asarray(
        ~(formats.identical(given, right) | (np.abs(given - right) <= allowed)).all(axis=0)
    )
