"""Thins out the results that the device has marked in a sweep of pairs (`rows.py`).

A function may overflow, flush or be inaccurate at a large share of all pairs, which are too many to
judge. So each result is first put into a class, by its distance from the reference's float32 value.
Of each stretch of consecutive results in one class, only the ends and the worst are judged, and the
rest are counted. A result is also judged if its class is unclear, or if it may set a record.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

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


class Thinned(NamedTuple):
    to_judge: Array
    faults_elsewhere: Tally
    close_calls: Array
    """Places whose errors reach up to `close_ceiling` if their values lie just below a power of two."""
    close_ceiling: float


class _Errors:
    """Each error lies from `least` ULPs of the size `coarse` to `most` ULPs of the size `fine`."""

    def __init__(self, got: Array, value: Array, fmt: FloatFormat):
        self.got, self.value, self.fmt, self.size = got, value, fmt, formats.widen(np.abs(value))
        floor, beyond = np.maximum(self.size, fmt.tiny), 2.0 ** (fmt.emax + 1)
        # The gap is within `margin` of |got - exact|. An infinity counts as the next power of two.
        self.gap = np.abs(np.clip(formats.widen(got), -beyond, beyond) - value)
        self.margin = margin = floor * 2.0**-22
        self.coarse, self.fine = fmt.ulp(floor + margin), fmt.ulp(floor - margin)
        self.least, self.most = (self.gap - margin) / self.coarse, (self.gap + margin) / self.fine


class _Sorted(NamedTuple):
    classes: Array
    severity: Array
    may_set_record: Array
    close_ceilings: Array
    """A bound on the error of each close call, and 0 for any other result."""

    def mark_worst(self, errors: _Errors, among: Array, zone: int, focus: Focus) -> None:
        """Marks the results that could be the worst of their zone, some of them as close calls."""
        most, worst = errors.most, focus.worst(zone)
        at = np.flatnonzero(among & (most > worst))
        harmless = focus.harmless(self._mark_best(at, np.maximum(errors.least[at], 0), worst))
        at = at[most[at] > harmless]
        close = (errors.fine[at] < errors.coarse[at]) & (most[at] / 2 <= harmless) & (zone == 0)
        self.close_ceilings[at[close]], self.may_set_record[at[~close]] = most[at[close]], True

    def mark_peaks(self, errors: _Errors, among: Array, focus: Focus) -> None:
        """Marks the results that could raise a peak. A tolerance makes the margin the severity."""
        peak = {name: focus.peaks.get(name, -1) for name in ("abs", "rel", "margin")}
        relative = peak["rel"] * (1 + PEAK_SLACK / 2) * np.maximum(errors.size, errors.fmt.tiny)
        higher = (errors.gap > peak["abs"]) | (errors.gap > relative)
        at = np.flatnonzero(among & (higher | focus.allowance.tolerant))
        size, fmt = errors.size[at], errors.fmt

        def peaks(error: Array, ulp: Array) -> dict[str, Array]:
            found = Distances.at(np.maximum(error[at], 0), ulp[at], size, fmt, size < fmt.tiny)
            return focus.allowance.peaks(replace(found, infinite=np.isinf(errors.got[at])))

        lower, upper = peaks(errors.least, errors.coarse), peaks(errors.most - SLACK, errors.fine)
        for name in lower:
            reached = self._mark_best(at, lower[name], peak[name])
            self.may_set_record[at] |= upper[name] > reached * (1 + PEAK_SLACK)
        self.severity[at] = lower.get("margin", errors.least[at])

    def _mark_best(self, at: Array, lower_bounds: Array, record: float) -> float:
        """Marks the best of some results if it surely beats the record, and returns the new one."""
        if at.size and lower_bounds.max() > record:
            self.may_set_record[at[lower_bounds.argmax()]] = True
        return float(lower_bounds.max(initial=record))


@np.errstate(all="ignore")
def thinned(
    classes: Array,
    outcome_at: Callable[[Array], Outcome],
    values: Array,
    reference: Reference,
    focus: Focus,
) -> Thinned:
    """Sorts a chunk's results, given the device's classes and the reference's values."""
    marked = np.flatnonzero(classes == UNCLEAR)
    outcome, values = outcome_at(marked), values[marked]
    fmt = formats.format_of(outcome.got.dtype)
    got = in_float32(outcome.got.dtype)[formats.bits(outcome.got)]
    flushes = (got == 0) & (np.abs(values) < fmt.tiny)
    flushes |= _right_if_flushed(outcome, ~flushes, reference)
    # A NaN operand has regions of its own, and may be a signalling one.
    infinity = formats.bits(np.array(np.inf, outcome.operands[0].dtype))
    values[np.maximum(*(formats.bits(x) & 0x7FFF for x in outcome.operands)) > infinity] = np.nan
    pieces = (slice(first, first + _PIECE) for first in range(0, got.size + 1, _PIECE))
    parts = [_sort(_Errors(got[p], values[p], fmt), flushes[p], focus) for p in pieces]
    found = _Sorted(*map(np.concatenate, zip(*parts, strict=True)))
    classes[marked] = found.classes
    chosen = found.may_set_record | (found.classes == UNCLEAR)
    if (over := np.flatnonzero(found.classes == _OVER_BOUND)).size:
        firsts = np.flatnonzero(np.diff(marked[over], prepend=-2) > 1)
        chosen[over[argmax_per_run(found.severity[over], firsts)]] = True

    # Each sign of x ends with NaNs, so no stretch runs on into another sign or row.
    starts = np.append(0, np.flatnonzero(classes[1:] != classes[:-1]) + 1)
    ends = np.append(starts[1:], classes.size) - 1
    starts, ends = (places[classes[starts] > UNCLEAR] for places in (starts, ends))
    judged = np.unique(np.concatenate([marked[chosen], starts, ends]))
    left = ends + 1 - starts - (judged.searchsorted(ends, "right") - judged.searchsorted(starts))
    tally = Tally()
    for each in np.unique(classes[starts[left > 0]]).tolist():
        some = (classes[starts] == each) & (left > 0)
        first, last = outcome_at(starts[some]), outcome_at(ends[some])
        tally += _counted(first, last, left[some], each, focus.survey)
    close_calls = marked[found.close_ceilings > 0]
    return Thinned(judged, tally, close_calls, found.close_ceilings.max(initial=0))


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


def _sort(errors: _Errors, flushes: Array, focus: Focus) -> _Sorted:
    """Sorts some marked results. `flushes` says where a wrong result is flushed."""
    classes, tolerated = _classify(errors, flushes, focus)
    measured = (classes == HARMLESS) | (classes == _OVER_BOUND)
    found = _Sorted(classes, errors.least.copy(), np.zeros_like(measured), np.zeros(classes.size))
    found.mark_worst(errors, measured & ~tolerated, 0, focus)
    found.mark_worst(errors, measured & tolerated, NEGLIGIBLE, focus)
    if focus.survey:
        found.mark_peaks(errors, measured, focus)
    return found


def _classify(errors: _Errors, flushes: Array, focus: Focus) -> tuple[Array, Array]:
    """Returns each result's class by the rules of `judge.py`, and whether it is tolerated."""
    got, value, size, fmt = errors.got, errors.value, errors.size, errors.fmt
    allowance, top = focus.allowance, 2.0**fmt.emax
    same_sign, nonzero = np.signbit(got) == np.signbit(value), size > 0
    right, wrong = (errors.most < 0.5) & same_sign, ((errors.least > 0.5) | ~same_sign) & nonzero
    flushed, tolerated = flushes & ~right, np.zeros(size.size, bool)
    overflowed = np.isinf(got) & ~(same_sign & (size > top))
    # The rules change at these sizes, and for a value that overflows, is NaN or may be zero.
    clear = (size < 0.99 * fmt.max) & (np.abs(size - top) > top * 2.0**-fmt.precision)
    clear &= np.abs(size - fmt.tiny) > fmt.tiny * 2.0**-20
    clear &= right | wrong | (nonzero & ~flushed)
    if allowance.tolerant:
        excess = np.where(np.isinf(got), np.inf, errors.gap - allowance.tolerance(size))
        spared = allowance.spares_underflow & (size < fmt.tiny)
        tolerated = (excess < 0) | (spared & right)
        clear &= np.abs(excess) > 8 * errors.margin * (1 + allowance.rtol)
        clear &= right | wrong | ~spared
    bound = focus.survey.bound if focus.survey else np.inf
    has_distance = clear & ~(flushed | overflowed | np.isnan(got))

    classes = np.full(size.size, UNCLEAR, np.uint8)
    classes[has_distance & (tolerated | (errors.most <= bound))] = HARMLESS
    classes[has_distance & ~tolerated & (errors.least > bound)] = _OVER_BOUND
    classes[clear & overflowed] = INF
    classes[np.isnan(got) & ~flushed & ~np.isnan(value)] = NAN
    classes[clear & flushed] = _FLUSHED
    classes[clear & flushed & tolerated] = _TOLERATED_FLUSHED
    return classes, tolerated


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
