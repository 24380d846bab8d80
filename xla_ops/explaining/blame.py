"""Finds the equations whose errors reach the result, and the ones that magnify them.

`roundings` blames errors of floating point, by replays with only some lines' errors put back.
`births` blames a NaN or an infinity that exact arithmetic gives too.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from xla_ops.domains.reals import rounding_of
from xla_ops.explaining.discrepancy import Discrepancy
from xla_ops.explaining.fingerprints import sample
from xla_ops.explaining.replay import Event, Replay, Step, relative_error
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array
from xla_ops.program.interpreter import applied_equations
from xla_ops.program.program import Equation

_MOST_CAUSES = 5
_LEAST_SHARE = 0.03
# How many times larger a relative error must become, for an equation to have magnified it.
_MAGNIFIES = 6
_SAMPLE = 1 << 11

Equations = tuple[Equation, ...]
# The share of the final error that some equations account for.
Effect = Callable[[Equations], float]


@dataclass(frozen=True, kw_only=True)
class Blame:
    source: Event
    share: float
    amplifier: Event | None = None
    """The later equation that magnifies the error most."""
    gain: float | None = None
    """How many times smaller the error is with the source's line exact."""
    repeats: tuple[int, int] = (1, 1)
    """Its number among the equations of the same primitive at its line, and how many those are."""


def by_line(equations: Sequence[Equation]) -> list[Equations]:
    lines = defaultdict(list)
    for equation in equations:
        lines[equation.origin.line or equation.line_in_jax].append(equation)
    return [*map(tuple, lines.values())]


def roundings(replay: Replay, discrepancy: Discrepancy) -> list[Blame]:
    """The lines whose rounding errors matter most. `discrepancy` is measured from the exact replay."""
    everything = frozenset(replay.events)

    @cache
    def alone(equations: Equations) -> float:
        return discrepancy.share_in(replay.with_errors_of(frozenset(equations)))

    @cache
    def left_without(equations: Equations) -> float:
        return discrepancy.share_in(replay.with_errors_of(everything.difference(equations)))

    effect: Effect = alone
    lines = by_line([*replay.events])
    found = _largest(lines, effect)
    if sum(found.values()) < 0.01:
        # Then the errors matter only together.
        effect = lambda equations: 1 - left_without(equations)  # noqa: E731
        found = _largest(lines, effect)
    total, blames = sum(found.values()), []
    for line in sorted(found, key=found.__getitem__, reverse=True)[:_MOST_CAUSES]:
        if found[line] > _LEAST_SHARE * total:
            equation = _chief(line, effect)
            alike = [
                other
                for other, _ in applied_equations(replay.program)
                if _same_place(other, equation)
            ]
            blames.append(
                Blame(
                    source=replay.events[equation],
                    share=found[line] / total,
                    amplifier=_amplifier(replay, equation if effect is alone else None, equation),
                    gain=1 / max(left_without(line), 1e-12),
                    repeats=(alike.index(equation) + 1, len(alike)),
                )
            )
    return blames


def _same_place(a: Equation, b: Equation) -> bool:
    """Whether nothing that a cause prints tells two equations apart."""
    return a.name == b.name and all(
        getattr(a.origin, part) == getattr(b.origin, part) for part in ("user", "library", "scopes")
    )


def _largest(lines: Sequence[Equations], effect: Effect) -> dict[Equations, float]:
    """Bisects, always into the group with the largest effect, until the rest is small."""
    found: dict[Equations, float] = {}
    groups = {tuple(lines): 1.0} if lines else {}
    while groups and max(groups.values()) > _LEAST_SHARE * sum(found.values()) / 2:
        del groups[group := max(groups, key=groups.__getitem__)]
        for half in filter(None, (group[: len(group) // 2], group[len(group) // 2 :])):
            size = effect(sum(half, ()))
            if len(half) == 1:
                found[half[0]] = size
            else:
                groups[half] = size
    return found


def _chief(equations: Equations, effect: Effect) -> Equation:
    """The one equation with the largest effect, by bisection."""
    while len(equations) > 1:
        equations = max(
            equations[: len(equations) // 2], equations[len(equations) // 2 :], key=effect
        )
    return equations[0]


def _sample(x: Any) -> Array:
    return formats.widen(np.asarray(sample(x, _SAMPLE)))


def _amplifier(replay: Replay, only: Equation | None, source: Equation) -> Event | None:
    """The equation whose result is furthest off, for how far off its operands are."""
    exact: dict[Step, list[Array]] = {}
    best: list[tuple[float, Event]] = []

    def keep(step: Step, args: list[Any], results: list[Any]) -> list[Any]:
        equation = step.equation
        if rounding_of(equation).is_arithmetic and equation.result.is_float and results[0].size:
            exact[step] = [_sample(x) for x in (results[0], *args)]
        return results

    def watch(step: Step, args: list[Any], results: list[Any]) -> list[Any]:
        equation = step.equation
        if equation is source or step not in exact:
            return results
        pairs = zip((results[0], *args), exact[step], strict=True)
        after, *before = (relative_error(_sample(x), y) for x, y in pairs)
        # A few elements cancel by chance in any sum, so each counts for little.
        size, earlier = after.mean(), max(errors.mean() for errors in before if errors.size)
        born = after.max() == 2 > max(errors.max(initial=0) for errors in before)
        if earlier and (born or size > _MAGNIFIES * earlier):
            index = int(after.argmax())
            event = Event.at(
                index * (results[0].size // _SAMPLE | 1), step, args, results[0], results[0]
            )
            factor = _MAGNIFIES if born else size / earlier
            found = replace(event, exact=exact[step][0][index])
            best[:] = [max([*best, (factor, found)], key=lambda pair: pair[0])]
        return results

    replay.run(keep)
    replay.with_errors_of([only] if only else replay.events, watch)
    return best[0][1] if best else None


def births(replay: Replay, discrepancy: Discrepancy) -> list[Blame]:
    """The equations that make a NaN or an infinity even in exact arithmetic.

    One is blamed only if a number in the place of its result mends the function's result.
    """
    events: dict[Equation, Event] = {}

    def born(step: Step, args: list[Any], results: list[Any]) -> Array:
        equation = step.equation
        if len(results) > 1 or not equation.result.is_float or equation.name in ("select_n", "pad"):
            return np.asarray(False)
        (result,), floats = (
            results,
            [x for x in args if isinstance(x, np.ndarray) and quad.is_real(x)],
        )
        if np.isfinite(result).all() or not floats:
            return np.asarray(False)
        elementwise = Event.at(0, step, args, result, result).operands
        had_nan = had_any = np.asarray(False)
        for x in floats:
            had_nan = had_nan | (np.isnan(x) if elementwise else np.isnan(x).any())
            had_any = had_any | (~np.isfinite(x) if elementwise else ~np.isfinite(x).all())
        return (np.isnan(result) & ~had_nan) | (np.isinf(result) & ~had_any)

    def note(step: Step, args: list[Any], results: list[Any]) -> list[Any]:
        equation = step.equation
        if equation not in events and (new := born(step, args, results)).any():
            events[equation] = Event.at(int(new.argmax()), step, args, results[0], results[0])
        return results

    def mended(equations: Equations) -> float:
        def mend(step: Step, args: list[Any], results: list[Any]) -> list[Any]:
            equation = step.equation
            return (
                [np.where(born(step, args, results), 1, results[0])]
                if equation in equations
                else results
            )

        return discrepancy.mean(np.isfinite(discrepancy.at_failures(replay.run(mend))))

    replay.run(note)
    lines = by_line([*events])
    parts = {line: mended(line) for line in lines}
    if not any(parts.values()) and mended(tuple(events)):
        parts = dict.fromkeys(lines, 1 / len(lines))
    # A later birth that mends no more than an earlier one only passes it on.
    blames: list[Blame] = []
    taken: Equations = ()
    for line in sorted(filter(parts.get, lines), key=lambda line: -parts[line])[:_MOST_CAUSES]:
        share = (mended(taken + line) or parts[line]) - sum(blame.share for blame in blames)
        if share > _LEAST_SHARE:
            source, taken = _chief(line, mended), taken + line
            later = [*events][[*events].index(source) + 1 :]
            passes_on = (
                events[equation]
                for equation in later
                if np.isinf(events[source].got) and mended((equation,))
            )
            blames.append(
                Blame(source=events[source], share=share, amplifier=next(passes_on, None))
            )
    return blames
