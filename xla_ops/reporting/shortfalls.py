"""Lists the ways in which one run of a case, `bad`, is worse than another, `good`.

`diff` calls `shortfalls` once for the losses, and again with the runs swapped for the gains. Two
runs seldom try the same inputs or round in the same order, so each rule has some slack. Without it,
another seed would count as a regression. The amounts of slack are calibrated, not derived.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xla_ops.numbers import notation
from xla_ops.records.comparisons import score_text
from xla_ops.records.measurements import UNITS, Witness
from xla_ops.records.plots import fault_name
from xla_ops.records.results import AnyResult, ComparisonResult, user_test
from xla_ops.reporting.fault_places import Pair, by_chance


class Shortfall(NamedTuple):
    what: str
    good: str
    bad: str
    witness: object = None
    """Where the bad run shows it: a witness, or a place in words."""


def shortfalls(good: AnyResult, bad: AnyResult, same_seed: bool) -> list[Shortfall]:
    """Lists each way in which `bad` is worse than `good`. `same_seed` matters only for checks."""
    if isinstance(good, ComparisonResult) and isinstance(bad, ComparisonResult):
        return [*_larger_scores(good, bad)]
    if isinstance(good, ComparisonResult) or isinstance(bad, ComparisonResult):
        # A score cannot be held against an error in ULPs.
        return []
    pair = Pair(good, bad)
    losses = [*_new_faults(pair), *[*_larger_errors(pair, same_seed)][:1]]
    for name, broken in bad.properties.items():
        if broken.count and name in good.properties and not good.properties[name].count:
            losses.append(Shortfall(name, "holds", "is broken", broken.describe(name)))
    return losses


def _new_faults(pair: Pair) -> Iterator[Shortfall]:
    for kind, fault in pair.bad.faults.items():
        before = pair.good.faults[kind].count if kind in pair.good.faults else 0
        if place := pair.new_fault(kind):
            what = f"{fault_name(kind)} faults"
            if before and fault.count <= before:
                what += " at other inputs,"
            yield Shortfall(what, f"{before:,}", f"{fault.count:,}", place)


def _larger_errors(pair: Pair, same_seed: bool) -> Iterator[Shortfall]:
    """Yields the signs of larger errors, the most telling first.

    The largest error alone is not enough, since one from a tail of the domain can hide the rest.
    """
    good, bad = pair.good, pair.bad
    # A check that was stored without its fixed inputs has only its seed to go by.
    seeded_alike = same_seed and not (user_test(bad) or pair.same_fixed_inputs)
    strict = pair.same_inputs or good.exhaustive or seeded_alike
    maxima = []
    # Beside a pole, a search's largest error is mere luck. The grid then speaks for the rest.
    if strict or good.profile is None or good.max_ulp <= pair.large:
        maxima.append((good.max_ulp, bad.max_ulp, bad.worst, strict))
    if pair.same_fixed_inputs and good.fixed_inputs and bad.fixed_inputs:
        worsts = good.fixed_inputs.worst, bad.fixed_inputs.worst
        maxima.append((_error(worsts[0]), _error(worsts[1]), worsts[1], True))
    for before, after, witness, is_strict in maxima:
        # Each maximum may fall short of the true one by this much.
        limit = before + max(0.01, before / 1000) if is_strict else by_chance(before)
        if after > limit and not pair.was_faulty(witness):
            size = f"{notation.ulps(after, bad.bound)} {UNITS[bad.unit]}"
            yield Shortfall("max error", notation.ulps(before, good.bound), size, witness)
    if place := pair.new_large_error():
        yield Shortfall("errors at some inputs", "small", "large", place)
    yield from _larger_peaks(pair)
    shares = good.correctly_rounded or 0, bad.correctly_rounded or 0
    if pair.same_inputs and bad.histogram and shares[1] < shares[0] - 0.001:
        yield Shortfall("correctly rounded", f"{shares[0]:.2%}", f"{shares[1]:.2%}")


def _error(witness: Witness | None) -> float:
    return (witness.ulp or 0) if witness else 0


def _larger_peaks(pair: Pair) -> Iterator[Shortfall]:
    good, bad = pair.good, pair.bad
    peaks = []
    if good.allowance == bad.allowance:
        peaks.append(("margin", good.margin, bad.margin, bad.worst_margin))
    # No search looks for the largest absolute error, so on another sample it is mere luck.
    if pair.same_inputs or pair.same_fixed_inputs or good.exhaustive:
        peaks.append(("max abs", good.max_abs, bad.max_abs, bad.worst_abs))
    # Each peak may fall short of the true one by 1%, and a search's by more.
    slack = 1.03 if pair.same_inputs else 1.25 if pair.same_fixed_inputs else 2
    for name, before, after, witness in peaks:
        if before is None or after is None or pair.was_faulty(witness):
            continue
        if after > slack * before:
            yield Shortfall(name, f"{before:.3g}", f"{after:.3g}", witness)


def _larger_scores(good: ComparisonResult, bad: ComparisonResult) -> Iterator[Shortfall]:
    """A failing comparison stops early, so only the families that both runs reached count."""
    for family, after in bad.scores.items():
        before = good.scores.get(family, math.inf)
        # The largest of many rounding errors moves this much when only their order changes.
        if after > 1.5 * before + 0.25 or before <= bad.limit < after:
            witness = bad.worst if bad.worst and bad.worst.family == family else None
            scores = score_text(before, good.limit), score_text(after, bad.limit)
            yield Shortfall(f"score on {family} inputs", *scores, witness)
    if good.mean_score is None or bad.mean_score is None:
        return
    before, after = good.mean_score, bad.mean_score
    # The mean shows a bias that the largest score hides. Its own noise falls with the count.
    chance = 5 / math.sqrt(max(bad.count, 1))
    if good.scores.keys() == bad.scores.keys() and after > before * (1.05 + chance) + 0.001:
        yield Shortfall("mean score", f"{before:.3g}", f"{after:.3g}")
