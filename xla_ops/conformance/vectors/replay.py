"""Runs test vectors on a device, and tells a wrong device from a wrong file.

`xla-ops replay` calls this for each op and dtype of a file. The device's results are judged against
our own reference and the config, as in a check. The file's expected values are compared with that
reference separately, so a mistake in the file never counts against the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops.conformance.budget import Budget
from xla_ops.conformance.config import Config
from xla_ops.conformance.vectors.rows import Rows
from xla_ops.engine.inputs.choices import CHUNK
from xla_ops.engine.measure import prepare
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.devices import Device
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array


@dataclass(frozen=True, kw_only=True)
class VectorResults:
    """The outcome of a replay. Each array has an entry for each row."""

    rows: Rows
    got: Array
    want: Array
    error: Array
    """The device's error in ULPs. It is negative where a result has no measurable error."""
    verdicts: Array
    """The device's verdict: "pass", "known", "fail", "undecided" or "unspecified"."""
    file_wrong: Array


def replay(rows: Rows, config: Config, device: Device) -> VectorResults:
    experiment = prepare(rows.op.name, inputs=tuple(rows.operands), device=device)
    metric, budget = experiment.metric, config.budget(rows.op, rows.dtype)
    assert isinstance(metric, Ulps)
    caller, pieces = experiment.target.caller(CHUNK), []
    for start in range(0, rows.lines.size, CHUNK):
        with experiment.target.scope():
            outcomes = caller([operand[start : start + CHUNK] for operand in rows.operands])
        pieces.append(_judged(outcomes, metric, budget))
    got, want, error, verdicts, either_sign = (
        np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True)
    )
    file_wrong = _file_wrong(rows, want, either_sign, budget.max_ulp)
    for results in (rows.expected, got):
        file_wrong &= ~metric.reference.signalled(rows.operands, results)
    file_wrong &= rows.has_expected & np.isin(verdicts, ("pass", "known", "fail"))
    return VectorResults(
        rows=rows, got=got, want=want, error=error, verdicts=verdicts, file_wrong=file_wrong
    )


def _judged(outcomes: Sequence[Outcome], metric: Ulps, budget: Budget) -> tuple[Array, ...]:
    """Judges one chunk. A row that ran more than once, as padding, gets its worst result."""
    first, *repeats = outcomes
    row_of = {key: row for row, key in enumerate(_operand_bits(first))} if repeats else {}
    repeated = [row_of[key] for outcome in repeats for key in _operand_bits(outcome)]
    row_indices = np.array([*range(first.got.size), *repeated])
    got = np.concatenate([outcome.got for outcome in outcomes])
    operands = [operand[row_indices] for operand in first.operands]
    results = metric.judge(Outcome(operands, got, row_indices, (CHUNK,)), exact=True)
    verdicts = np.select(
        [results.judged.undecided, results.judged.unspecified],
        ["undecided", "unspecified"],
        budget.verdicts(results),
    )
    order = np.lexsort([-results.judged.error, verdicts == "pass", verdicts != "fail", row_indices])
    worst = order[np.unique(row_indices[order], return_index=True)[1]]
    judged = results.judged.at(worst)
    exact = judged.exact_values
    want = formats.join(judged.want, got.dtype) if exact else judged.want
    either_sign = exact.either_sign if exact else np.zeros(worst.size, bool)
    return got[worst], want, judged.error, verdicts[worst], either_sign


def _operand_bits(outcome: Outcome) -> list[tuple[bytes, ...]]:
    patterns = (operand.view(f"V{operand.itemsize}").tolist() for operand in outcome.operands)
    return list(zip(*patterns, strict=True))


@np.errstate(all="ignore")
def _file_wrong(rows: Rows, want: Array, either_sign: Array, bound: float) -> Array:
    """Marks the rows whose expected value is further from the right one than their tolerance."""
    if not formats.is_inexact(want.dtype):
        return np.asarray(rows.expected != want)
    given, right = formats.split(rows.expected), formats.split(want)
    given = np.where(rows.any_sign | either_sign, np.copysign(given, right), given)
    ulp = formats.format_of(want.dtype).ulp(np.nan_to_num(np.abs(right), posinf=0).max(axis=0))
    allowed = np.where(np.isnan(rows.tolerance), bound, rows.tolerance) * ulp + rows.resolution
    near = np.abs(given - right) <= allowed
    if rows.signed_zeros:
        near &= (given != 0) | (right != 0)
    return np.asarray(~(formats.identical(given, right) | near).all(axis=0))
