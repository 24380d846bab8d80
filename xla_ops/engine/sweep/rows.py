"""The sweep's filter for a formula of two 16-bit floats.

A row is all 2^16 values of x with one value of y, and the reference gives its values in float32 a
row at a time. The device marks the results that are far enough from those values to change what is
reported. `stretches.py` thins those out, and the rest go on to be judged.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from xla_ops.engine.metrics.distances import Distances
from xla_ops.engine.metrics.metric import SLACK, Focus
from xla_ops.engine.metrics.tally import NO_DISTANCE
from xla_ops.engine.sweep import device
from xla_ops.engine.sweep.chunks import PATTERNS_16_BIT, Chunk
from xla_ops.engine.sweep.filtered import PEAK_SLACK, FilteredBatch
from xla_ops.engine.sweep.sampling import concatenated, sample_of
from xla_ops.engine.sweep.stretches import thinned
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType, FloatFormat
from xla_ops.numbers.reference import Reference, subnormal


def filter_batch(
    lane: device.Lane,
    batch: Sequence[Chunk],
    reference: Reference,
    focus: Focus,
    *,
    postpones: bool = True,
) -> FilteredBatch:
    """Close calls need Arb, so it notes them, and keeps them only if it no longer `postpones`."""
    assert reference.in_rows is not None
    filtered, special, kept = FilteredBatch(), _subnormal_or_nan(lane.dtypes[0]), []
    ys = [c.start // PATTERNS_16_BIT + np.arange(c.length // PATTERNS_16_BIT) for c in batch]
    wants = np.split(reference.in_rows(np.concatenate(ys)), len(batch))
    for chunk, rows, want in zip(batch, ys, wants, strict=True):
        results = lane.run(chunk)
        limits = _limits(formats.format_of(results.dtype), focus)
        specials, got = np.append(special[rows], special), np.asarray(results)
        classes = np.array(device.classify(results, want.view(np.int32), limits, specials)).ravel()
        classes[: chunk.first - chunk.start] = classes[chunk.last - chunk.start + 1 :] = (
            device.HARMLESS
        )
        outcome_at = partial(_outcome_at, lane, chunk, got)
        if focus.sections:
            judged = np.flatnonzero(classes)
        else:
            left = thinned(classes, outcome_at, want.ravel(), reference, focus)
            filtered.counted += left.faults_elsewhere
            filtered.postponed[chunk] = left.close_ceiling
            judged = left.to_judge if postpones else np.union1d(left.to_judge, left.close_calls)
        kept.append(outcome_at(judged))
        filtered.samples += sample_of(lane, chunk, got, focus)
        del got, outcome_at
    unclear = concatenated(kept)
    if unclear.got.size:
        filtered.unclear.append(unclear)
    return filtered


def _outcome_at(lane: device.Lane, chunk: Chunk, got: Array, places: Array) -> Outcome:
    return lane.outcome(places.astype(np.uint32) + np.uint32(chunk.start), got[places])


@cache
@np.errstate(all="ignore")
def _subnormal_or_nan(dtype: DType) -> Array:
    every = np.arange(PATTERNS_16_BIT, dtype=np.uint16).view(dtype)
    return np.asarray(subnormal(every)[0] | (every != every))


@np.errstate(all="ignore")
def _limits(fmt: FloatFormat, focus: Focus) -> Array:
    """Returns for each float32 exponent field the error in ULPs up to which nothing changes.

    Whatever is reported of a result (its absolute error, its relative error, and the "margin", its
    share of the tolerance) grows with the error, and is largest at the low end of a binade. The
    device's reference is within 2^-23 of the exact value, which is taken off.
    """
    allowance, survey = focus.allowance, focus.survey
    low = np.append(0, np.exp2(np.arange(1.0, 256) - 127))
    underflows = low < fmt.tiny
    per_ulp = allowance.peaks(Distances.at(np.ones(low.size), fmt.ulp(low), low, fmt, low < 0))
    worst = max(focus.found.values(), default=NO_DISTANCE)
    # A section that `picks` among its results takes only failing ones. Any other section needs its
    # own worst error, so then nothing can be left out.
    regional = not all(section.picks for section in focus.sections)
    limits = [np.full(low.size, NO_DISTANCE if regional or worst < 0 else worst + SLACK)]
    spared = np.where(underflows & allowance.spares_underflow, 0.5, 0.0)
    if allowance.tolerant:
        limits.append(np.maximum(1 / per_ulp["margin"], spared))
    else:
        bounds = [*focus.thresholds, survey.bound if survey else np.inf]
        limits.append(np.full(low.size, min(bounds)))
    for name, figure in per_ulp.items() if survey else ():
        reach = np.nan_to_num(focus.peaks.get(name, 0) * (1 + PEAK_SLACK) / figure) + SLACK
        limits.append(np.maximum(reach, spared) if name == "margin" else reach)
    return np.asarray(np.min(limits, axis=0) - 2.0 ** (fmt.precision - 22), np.float32)
