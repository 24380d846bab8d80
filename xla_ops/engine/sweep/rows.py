"""The sweep's filter for a formula of two 16-bit floats.

A row is all 2^16 values of x with one value of y, and the reference gives its values in float32 a
row at a time. The device marks the results that are far enough from those values to change what is
reported. Only the marked results, and those where the reference is unsure, go on to be judged.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from xla_ops.engine.metrics.boxes import FailureBoxes
from xla_ops.engine.metrics.distances import Distances
from xla_ops.engine.metrics.metric import NEGLIGIBLE, SLACK, Focus
from xla_ops.engine.metrics.piles import Pile, PileKey
from xla_ops.engine.metrics.survey import Details
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally, Zone
from xla_ops.engine.sweep import device
from xla_ops.engine.sweep.chunks import PATTERNS_16_BIT, Chunk, in_float32
from xla_ops.engine.sweep.filtered import PEAK_SLACK, FilteredBatch
from xla_ops.engine.sweep.sampling import concatenated, sample_of
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType, FloatFormat
from xla_ops.numbers.reference import Reference, flush, subnormal

_ZEROS = np.array([0.0, -0.0])


def filter_batch(
    lane: device.Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus
) -> FilteredBatch:
    assert reference.in_rows is not None
    filtered, flushable = FilteredBatch(), _subnormal_patterns(lane.dtypes[0])
    ys = [c.start // PATTERNS_16_BIT + np.arange(c.length // PATTERNS_16_BIT) for c in batch]
    every = formats.widen(in_float32(lane.dtypes[0]))
    kept, wants = [], np.split(reference.in_rows(np.concatenate(ys)), len(batch))
    for chunk, rows, want in zip(batch, ys, wants, strict=True):
        results, in_y = lane.run(chunk), flushable[rows]
        in_y &= in_y.any() and _has_other_than_zeros(reference, every, _ZEROS)
        in_x = flushable & _has_other_than_zeros(reference, _ZEROS, every[rows])
        limits = _limits(formats.format_of(results.dtype), focus)
        marked = device.beyond_limits(results, want.view(np.int32), limits, np.append(in_y, in_x))
        places = np.flatnonzero(np.asarray(marked))
        places = places[chunk.counts(places + chunk.start)]
        got = np.asarray(results)
        outcome = lane.outcome((places + chunk.start).astype(np.uint32), got[places])
        inner, counted = _flushed_stretches(outcome, want.ravel()[places], reference, focus)
        kept.append(outcome.at(~inner))
        filtered.counted += counted
        filtered.samples += sample_of(lane, chunk, got, focus)
        del got
    unclear = concatenated(kept)
    if unclear.got.size:
        filtered.unclear.append(unclear)
    return filtered


@np.errstate(all="ignore")
def _has_other_than_zeros(reference: Reference, xs: Array, ys: Array) -> bool:
    """Tells whether the formula may be other than zero or NaN where an operand is zero.

    If not, flushing a subnormal operand gives a zero or a NaN, which the device marks in any case.
    """
    value, error = reference.approximate(*map(np.ravel, np.meshgrid(xs, ys)))
    return bool(np.any((np.abs(value) > 0) | (error > 0)))


@np.errstate(all="ignore")
def _flushed_stretches(
    outcome: Outcome, values: Array, reference: Reference, focus: Focus
) -> tuple[Array, Tally]:
    """Marks the inner results of each run of consecutive flushed results, and tallies them.

    In bfloat16 one result in fifty may be flushed, which is too many to judge, so only the ends of
    each run are left to the judge. A result whose true value is within 1% of a size at which its
    judgement changes (half the smallest subnormal, the smallest normal, the tolerance) is in no run.
    """
    assert reference.in_rows is not None and outcome.places is not None
    fmt, allowance = formats.format_of(outcome.got.dtype), focus.allowance
    patterns, got, size = outcome.places, formats.bits(outcome.got), np.abs(formats.widen(values))
    zero = (got << 1 == 0) & (size > 0.51 * fmt.smallest) & (not focus.sections)
    flushed = zero & (size < 0.99 * fmt.tiny)
    flushable = _subnormal_patterns(outcome.operands[0].dtype)
    xs, ys = patterns % PATTERNS_16_BIT, patterns // PATTERNS_16_BIT
    if (rest := np.flatnonzero(zero & ~flushed & (flushable[xs] | flushable[ys]))).size:
        zeroed = (formats.widen(flush(operand[rest])) for operand in outcome.operands)
        value, error = reference.approximate(*zeroed)
        flushed[rest] = (error == 0) & formats.identical(value, formats.widen(outcome.got[rest]))
    tolerance = allowance.tolerance(size)
    flushed &= (np.abs(size - tolerance) > 0.01 * tolerance) & (size < np.inf)
    tolerated = size < tolerance

    follows = flushed[1:] & flushed[:-1] & (tolerated[1:] == tolerated[:-1])
    follows &= (np.diff(patterns) == 1) & (xs[1:] % (PATTERNS_16_BIT // 2) > 0)
    inner = np.zeros(size.size, bool)
    inner[1:-1] = follows[1:] & follows[:-1]
    # Zone 0 holds the results that lie in no section.
    counts = {NEGLIGIBLE: (inner & tolerated).sum(), 0: (inner & ~tolerated).sum()}
    tally = Tally(zones={k: Zone(counts={"flushed": int(n)}) for k, n in counts.items() if n})
    edges = np.flatnonzero(np.diff(inner & ~tolerated))
    if not (focus.survey and edges.size):
        return inner, tally
    first, last = (
        FailureBoxes.at(outcome.at(ends), np.full(ends.size, NO_DISTANCE), focus.survey.ruler)
        for ends in (edges[::2], edges[1::2] + 1)
    )
    low, high = np.minimum(first.low, last.low), np.maximum(first.high, last.high)
    boxes = replace(first, low=low, high=high, count=np.diff(edges)[::2])
    piles = {PileKey("flushed", False): Pile.of(boxes)}
    return inner, replace(tally, details=Details(focus.survey, piles=piles))


@cache
@np.errstate(all="ignore")
def _subnormal_patterns(dtype: DType) -> Array:
    return subnormal(np.arange(PATTERNS_16_BIT, dtype=np.uint16).view(dtype))[0]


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
