"""Thins out the results that the device has marked in a sweep of pairs (`rows.py`).

A function may overflow, flush or be inaccurate at a large share of all pairs, which are too many to
judge. So each result is first put into a class, by its distance from the reference's float32 value.
Of each stretch of consecutive results in one class, only the ends and the worst are judged, and the
rest are counted. A result is also judged if its class is unclear, or if it may set a record.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xla_ops.engine.metrics.boxes import FailureBoxes, argmax_per_run
from xla_ops.engine.metrics.distances import Distances
from xla_ops.engine.metrics.metric import NEGLIGIBLE, SLACK, Focus
from xla_ops.engine.metrics.piles import Pile, PileKey
from xla_ops.engine.metrics.survey import Details, Survey
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally, Zone
from xla_ops.engine.sweep.chunks import in_float32, operands_at
from xla_ops.engine.sweep.device import HARMLESS, INF, NAN, UNCLEAR
from xla_ops.engine.sweep.filtered import PEAK_SLACK
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.reference import Reference
from xla_ops.records.measurements import RegionKind

# The float64 temporaries of this many results stay in cache.
_PIECE = 1 << 15
# The classes that only the host tells.
_OVER_BOUND, _FLUSHED, _TOLERATED_FLUSHED = range(INF + 1, INF + 4)
_KINDS: dict[int, RegionKind] = {NAN: "nan", INF: "inf", _OVER_BOUND: "ulp"}
_KINDS |= {_FLUSHED: "flushed", _TOLERATED_FLUSHED: "flushed"}


@np.errstate(all="ignore")
def thinned(
    classes: Array,
    outcome_at: Callable[[Array], Outcome],
    values: Array,
    reference: Reference,
    focus: Focus,
) -> tuple[Array, Tally, tuple[float, Array]]:
    """Sorts a chunk's results, given the device's classes and the reference's values.

    Returns:
      The places that must be judged, a tally of the faults elsewhere, and the close calls, as a bound
      on their errors and their places. Their values are all but powers of two, and they
      set a record only if the ULP of the binade below applies.
    """
    marked = np.flatnonzero(classes == UNCLEAR)
    outcome, values = outcome_at(marked), values[marked]
    got, fmt = (
        in_float32(outcome.got.dtype)[formats.bits(outcome.got)],
        formats.format_of(outcome.got.dtype),
    )
    flushes = (got == 0) & (np.abs(values) < fmt.tiny)
    flushes |= _right_if_flushed(outcome, ~flushes, reference)
    # A NaN operand has regions of its own, and may be a signalling one.
    infinity = formats.bits(np.array(np.inf, outcome.operands[0].dtype))
    values[np.maximum(*(formats.bits(x) & 0x7FFF for x in outcome.operands)) > infinity] = np.nan
    pieces = (slice(first, first + _PIECE) for first in range(0, got.size + 1, _PIECE))
    found = [_classify(got[p], values[p], flushes[p], fmt, focus) for p in pieces]
    own, severity, chosen, close_calls = map(np.concatenate, zip(*found, strict=True))
    classes[marked] = own
    chosen |= own == UNCLEAR
    if (over := np.flatnonzero(own == _OVER_BOUND)).size:
        firsts = np.flatnonzero(np.diff(marked[over], prepend=-2) > 1)
        chosen[over[argmax_per_run(severity[over], firsts)]] = True

    # Each sign of x ends with NaNs, so no stretch runs on into another sign or row.
    starts = np.append(0, np.flatnonzero(classes[1:] != classes[:-1]) + 1)
    ends = np.append(starts[1:], classes.size) - 1
    starts, ends = (places[classes[starts] > UNCLEAR] for places in (starts, ends))
    judged = np.unique(np.concatenate([marked[chosen], starts, ends]))
    left = (
        ends + 1 - starts - (np.searchsorted(judged, ends, "right") - judged.searchsorted(starts))
    )
    tally = Tally()
    for each in np.unique(classes[starts[left > 0]]).tolist():
        some = (classes[starts] == each) & (left > 0)
        bounds = outcome_at(starts[some]), outcome_at(ends[some])
        tally += _counted(*bounds, left[some], each, focus.survey)
    return judged, tally, (close_calls.max(initial=0), marked[close_calls > 0])


def _right_if_flushed(outcome: Outcome, among: Array, reference: Reference) -> Array:
    """Marks the results that are right for their operands with subnormals read as zero."""
    dtypes, explained = [x.dtype for x in outcome.operands], np.zeros(among.size, bool)
    sizes = [formats.bits(x) & 0x7FFF for x in outcome.operands]
    x, y = (size * (size < 1 << formats.format_of(dtypes[0]).precision - 1) for size in sizes)
    if (at := np.flatnonzero((x | y > 0) & among)).size:
        lost = x[at] | y[at].astype(np.uint32) << 16
        zeroed, which = np.unique(outcome.places[at] - lost, return_inverse=True)
        right = reference.rounded(operands_at(zeroed, dtypes), outcome.got.dtype)
        explained[at] = formats.identical(outcome.got[at], right[which])
    return explained


def _classify(
    got: Array, value: Array, flushes: Array, fmt: FloatFormat, focus: Focus
) -> tuple[Array, Array, Array, Array]:
    """Follows the rules of `judge.py`, with a lower and an upper bound on each error.

    It returns each result's class and severity, whether it may set a record, and a bound on its
    error if it is a close call. `flushes` says where a wrong result is flushed.
    """
    allowance, size, top = focus.allowance, np.abs(value), 2.0**fmt.emax
    is_nan, is_inf, same_sign = np.isnan(got), np.isinf(got), np.signbit(got) == np.signbit(value)
    overflowed = is_inf & ~(same_sign & (size > top))
    # The rules change at these sizes, and for a value that overflows, is NaN or may be zero.
    clear = (size < 0.99 * fmt.max) & (np.abs(size - top) > top * 2.0**-20)
    clear &= np.abs(size - fmt.tiny) > fmt.tiny * 2.0**-20
    nonzero, size = size > 0, formats.widen(size)
    floor = np.maximum(size, fmt.tiny)
    margin, gap = floor * 2.0**-22, np.abs(np.clip(formats.widen(got), -2 * top, 2 * top) - value)
    coarse, fine = fmt.ulp(floor + margin), fmt.ulp(floor - margin)
    least, most = (gap - margin) / coarse, (gap + margin) / fine

    right, wrong = (most < 0.5) & same_sign, ((least > 0.5) | ~same_sign) & nonzero
    flushed, tolerated = flushes & ~right, np.zeros(size.size, bool)
    clear &= right | wrong | (nonzero & ~flushed)
    if allowance.tolerant:
        excess = np.where(is_inf, np.inf, gap - allowance.tolerance(size))
        spared = allowance.spares_underflow & (size < fmt.tiny)
        tolerated = (excess < 0) | (spared & right)
        clear &= (np.abs(excess) > 8 * margin * (1 + allowance.rtol)) & (right | wrong | ~spared)
    bound = focus.survey.bound if focus.survey else np.inf
    measured = clear & ~(flushed | overflowed | is_nan)
    measured &= tolerated | (least > bound) | (most <= bound)

    classes = np.full(size.size, UNCLEAR, np.uint8)
    classes[measured] = HARMLESS
    classes[measured & ~tolerated & (least > bound)] = _OVER_BOUND
    classes[clear & overflowed] = INF
    classes[is_nan & ~flushed & ~np.isnan(value)] = NAN
    classes[clear & flushed] = _FLUSHED
    classes[clear & flushed & tolerated] = _TOLERATED_FLUSHED

    records, severity = np.zeros(size.size, bool), least

    def best_of(among: Array, lower: Array, known: float) -> float:
        """Keeps the best of some results if it surely sets a record, and returns the record."""
        if among.size and lower.max() > known:
            records[among[lower.argmax()]] = True
        return float(lower.max(initial=known))

    close_calls = np.zeros(size.size)
    for zone, inside in ((0, measured & ~tolerated), (NEGLIGIBLE, measured & tolerated)):
        at = np.flatnonzero(inside & (most > focus.worst(zone)))
        harmless = focus.harmless(best_of(at, np.maximum(least[at], 0), focus.worst(zone)))
        at = at[most[at] > harmless]
        close = (fine[at] < coarse[at]) & (most[at] / 2 <= harmless) & (zone == 0)
        close_calls[at[close]], records[at[~close]] = most[at[close]], True
    if focus.survey:
        peak = {name: focus.peaks.get(name, -1) for name in ("abs", "rel", "margin")}
        higher = (gap > peak["abs"]) | (gap > peak["rel"] * (1 + PEAK_SLACK / 2) * floor)
        at = np.flatnonzero(measured & (higher | allowance.tolerant))

        def peaks(error: Array, ulp: Array) -> dict[str, Array]:
            found = Distances.at(np.maximum(error, 0), ulp, size[at], fmt, size[at] < fmt.tiny)
            return allowance.peaks(replace(found, infinite=is_inf[at]))

        lower, upper = peaks(least[at], coarse[at]), peaks(most[at] - SLACK, fine[at])
        for name in lower:
            records[at] |= upper[name] > best_of(at, lower[name], peak[name]) * (1 + PEAK_SLACK)
        severity[at] = lower.get("margin", least[at])
    return classes, severity, records, close_calls


def _counted(
    firsts: Outcome, lasts: Outcome, counts: Array, of_class: int, survey: Survey | None
) -> Tally:
    """Tallies the unjudged results in the stretches of one class, given the ends of those."""
    # Zone 0 holds the results that lie in no section.
    kind, zone = _KINDS[of_class], NEGLIGIBLE if of_class == _TOLERATED_FLUSHED else 0
    tally = Tally(zones={} if kind == "ulp" else {zone: Zone(counts={kind: int(counts.sum())})})
    if not survey or zone == NEGLIGIBLE:
        return tally
    scores = np.full(counts.size, NO_DISTANCE)
    first, last = (FailureBoxes.at(ends, scores, survey.ruler) for ends in (firsts, lasts))
    low, high = np.minimum(first.low, last.low), np.maximum(first.high, last.high)
    piles = {PileKey(kind, False): Pile.of(replace(first, low=low, high=high, count=counts))}
    return replace(tally, details=Details(survey, piles=piles))
