"""Sifts the results of a formula of two 16-bit floats, whose reference gives them a row at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from xla_ops.engine.metrics.details import Details, Pile, Sort
from xla_ops.engine.metrics.distances import Distances
from xla_ops.engine.metrics.metric import NEGLIGIBLE, SLACK, Focus
from xla_ops.engine.metrics.spots import Spots
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally, Zone
from xla_ops.engine.sweep import device
from xla_ops.engine.sweep.chunks import HALF, Chunk
from xla_ops.engine.sweep.picks import pick, together
from xla_ops.engine.sweep.sifted import PEAK_SLACK, Sifted
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType, FloatFormat
from xla_ops.numbers.reference import Reference, flush, subnormal

_ZEROS = [0, HALF // 2]


def sift(lane: device.Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus) -> Sifted:
    assert reference.in_rows is not None
    sifted, flushable = Sifted(), _subnormal_patterns(lane.dtypes[0])
    kept, limits = [], None
    for chunk in batch:
        results, ys = lane.run(chunk), np.arange(chunk.length // HALF) + chunk.start // HALF
        want, unsure = reference.in_rows(ys)
        limits = _limits(formats.format_of(results.dtype), focus) if limits is None else limits
        rows = flushable[ys]
        rows &= rows.any() and _has_other_than_zeros(*reference.in_rows(np.array(_ZEROS)))
        at_zeros = want[:, _ZEROS], None if unsure is None else unsure[:, _ZEROS]
        either = np.append(rows, flushable & _has_other_than_zeros(*at_zeros))
        marked = np.asarray(device.beyond_limits(results, want.view(np.int32), limits, either))
        places = np.flatnonzero(marked if unsure is None else marked | unsure)
        places = places[chunk.counts(places + chunk.start)]
        got = np.asarray(results)
        outcome = lane.outcome((places + chunk.start).astype(np.uint32), got[places])
        values = want.ravel()[places]
        values[False if unsure is None else unsure.ravel()[places]] = np.nan
        inner, counted = _flushed_stretches(outcome, values, reference, focus)
        kept.append(outcome.at(~inner))
        sifted.counted += counted
        sifted.picks += pick(lane, chunk, got, focus)
        del got
    sifted.unclear += [outcome] if (outcome := together(kept)).got.size else []
    return sifted


def _has_other_than_zeros(values: Array, unsure: Array | None) -> bool:
    """If not, a result for a flushed operand is a zero or a NaN, and is marked in any case."""
    return bool((np.abs(values) > 0).any() or (unsure is not None and unsure.any()))


@np.errstate(all="ignore")
def _flushed_stretches(
    outcome: Outcome, values: Array, reference: Reference, focus: Focus
) -> tuple[Array, Tally]:
    """In bfloat16 one result in fifty may be flushed. Of each stretch of those only the ends need
    to be judged. Returns the others, and their tally."""
    assert reference.in_rows is not None and outcome.places is not None
    fmt, allowance = formats.format_of(outcome.got.dtype), focus.allowance
    patterns, got, size = outcome.places, formats.bits(outcome.got), np.abs(formats.widen(values))
    zero = (got << 1 == 0) & (size > 0.51 * fmt.smallest) & (not focus.sections)
    flushed = zero & (size < 0.99 * fmt.tiny)
    flushable = _subnormal_patterns(outcome.operands[0].dtype)
    xs, ys = patterns % HALF, patterns // HALF
    if (rest := np.flatnonzero(zero & ~flushed & (flushable[xs] | flushable[ys]))).size:
        zeroed = (formats.widen(flush(operand[rest])) for operand in outcome.operands)
        value, error = reference.approximate(*zeroed)
        flushed[rest] = (error == 0) & formats.identical(value, formats.widen(outcome.got[rest]))
    tolerance = allowance.tolerance(size)
    flushed &= (np.abs(size - tolerance) > 0.01 * tolerance) & (size < np.inf)
    tolerated = size < tolerance

    follows = flushed[1:] & flushed[:-1] & (np.diff(patterns) == 1) & (xs[1:] % (HALF // 2) > 0)
    follows &= tolerated[1:] == tolerated[:-1]
    inner = np.zeros(size.size, bool)
    inner[1:-1] = follows[1:] & follows[:-1]
    counts = {NEGLIGIBLE: (inner & tolerated).sum(), 0: (inner & ~tolerated).sum()}
    tally = Tally(zones={k: Zone(counts={"flushed": int(n)}) for k, n in counts.items() if n})
    edges = np.flatnonzero(np.diff(inner & ~tolerated))
    if not (focus.survey and edges.size):
        return inner, tally
    first, last = (
        Spots.at(outcome.at(ends), np.full(ends.size, NO_DISTANCE), focus.survey.ruler)
        for ends in (edges[::2], edges[1::2] + 1)
    )
    low, high = np.minimum(first.low, last.low), np.maximum(first.high, last.high)
    spots = replace(first, low=low, high=high, count=np.diff(edges)[::2])
    piles = {Sort("flushed", False): Pile.of(spots)}
    return inner, replace(tally, details=Details(focus.survey, piles=piles))


@cache
@np.errstate(all="ignore")
def _subnormal_patterns(dtype: DType) -> Array:
    return subnormal(np.arange(HALF, dtype=np.uint16).view(dtype))[0]


@np.errstate(all="ignore")
def _limits(fmt: FloatFormat, focus: Focus) -> Array:
    """For each exponent field of a float32, the error in ULPs up to which a result changes nothing.

    Every figure is in proportion to the error, and largest at the low end of a binade. The device's
    reference is within 2^-23 of the exact value, which is taken off.
    """
    allowance, survey = focus.allowance, focus.survey
    low = np.append(0, np.exp2(np.arange(1.0, 256) - 127))
    underflows = low < fmt.tiny
    per_ulp = allowance.peaks(Distances.at(np.ones(low.size), fmt.ulp(low), low, fmt, low < 0))
    worst = max(focus.found.values(), default=NO_DISTANCE)
    # A section that picks takes only results that fall short. Any other needs its own worst error.
    regional = not all(section.picks for section in focus.sections)
    limits = [np.full(low.size, NO_DISTANCE if regional or worst < 0 else worst + SLACK)]
    spared = 0.5 * underflows * allowance.spares_underflow
    if allowance.tolerant:
        limits.append(np.maximum(1 / per_ulp["margin"], spared))
    else:
        bounds = [*focus.thresholds, survey.bound if survey else np.inf]
        limits.append(np.full(low.size, min(bounds)))
    for name, figure in per_ulp.items() if survey else ():
        reach = np.nan_to_num(focus.peaks.get(name, 0) * (1 + PEAK_SLACK) / figure) + SLACK
        limits.append(np.maximum(reach, spared) if name == "margin" else reach)
    return np.asarray(np.min(limits, axis=0) - 2.0 ** (fmt.precision - 22), np.float32)
