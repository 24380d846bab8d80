"""Sifts the results of a formula of two 16-bit floats, whose reference gives them a row at a time."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from xla_ops import formats
from xla_ops.formats import Array, DType, FloatFormat
from xla_ops.judging.distances import Distances
from xla_ops.judging.metric import SLACK, Focus
from xla_ops.judging.tally import NO_DISTANCE
from xla_ops.oracle.reference import Reference, subnormal
from xla_ops.sweep import device
from xla_ops.sweep.chunks import HALF, Chunk
from xla_ops.sweep.picks import pick
from xla_ops.sweep.sifted import PEAK_SLACK, Sifted


def sift(lane: device.Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus) -> Sifted:
    assert reference.in_rows is not None
    sifted, flushable = Sifted(), _subnormal_patterns(lane.dtypes[0])
    for chunk in batch:
        results = lane.run(chunk)
        ys = np.arange(chunk.length // HALF) + chunk.start // HALF
        want, unsure = reference.in_rows(ys)
        limits = _limits(formats.format_of(results.dtype), focus)
        marked = np.asarray(device.beyond_limits(results, want.view(np.int32), limits, np.append(flushable[ys], flushable)))
        places = np.flatnonzero(marked if unsure is None else marked | unsure)
        places = places[chunk.counts(places + chunk.start)]
        got = np.asarray(results)
        if places.size:
            patterns = (places + chunk.start).astype(np.uint32)
            sifted.unclear.append(lane.outcome(patterns, got[places]))
        sifted.picks += pick(lane, chunk, got, focus)
        del got
    return sifted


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
    limits = [np.full(low.size, NO_DISTANCE if focus.sections else focus.harmless(worst))]
    spared = 0.5 * underflows * allowance.spares_underflow
    if allowance.tolerant:
        limits[0][:] = NO_DISTANCE if focus.sections or worst < 0 else worst + SLACK
        limits.append(np.maximum(1 / per_ulp["margin"], spared))
    elif survey:
        limits.append(np.full(low.size, survey.bound))
    for name, figure in per_ulp.items() if survey else ():
        reach = np.nan_to_num(focus.peaks.get(name, 0) * (1 + PEAK_SLACK) / figure) + SLACK
        limits.append(np.maximum(reach, spared) if name == "margin" else reach)
    return np.asarray(np.min(limits, axis=0) - 2.0 ** (fmt.precision - 22), np.float32)
