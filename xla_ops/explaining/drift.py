"""Measures how rounding builds up through the scopes of a model.

A scope's *error* is that of the last value made in it, when every equation runs on the device. Its
*share* comes from a replay with its own errors alone. Rounding errors are small, so their effects add:
given the effect of a group of scopes, one replay tells those of both its halves.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xla_ops.domains.arithmetic import is_dot
from xla_ops.domains.reals import record_of
from xla_ops.domains.stored import Stored
from xla_ops.engine import threads
from xla_ops.explaining.fingerprints import sample, unmasked
from xla_ops.explaining.replay import Iteration, Replay, Step
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation, Program
from xla_ops.records.drift import ScopeDrift

# The names of nested scopes. An iteration of a loop is a scope too, with a name such as "[3]".
Path = tuple[str, ...]
Group = tuple[Path, ...]

# Inner scopes are left out, to keep the table this short if that can be.
_MOST_ROWS = 64
# The iterations of a longer loop share their rows, as do those of a loop with no product or scope in it.
_MOST_ITERATIONS = 128
# The replays together do about this much work, but are never fewer than so many. So the time of a
# large model grows only as the model does.
_WORK, _FEWEST_REPLAYS = 1 << 32, 24
_SAMPLED = 1 << 16
# An error of this size shows as well in a replay in float32, which takes half the time.
_FAR_ABOVE_FLOAT32 = 2.0**-11


def has_scopes(program: Program) -> bool:
    """Whether it has named scopes, or else a loop that looks like one over layers."""
    return any(
        equation.origin.scope or (is_dot(equation) and equation.origin.scopes)
        for equation in program.all_equations()
    )


@np.errstate(all="ignore")
def relative_error(got: Sequence[Array], want: Sequence[Array]) -> float | None:
    """The largest of any float array, by root mean square and without masks. None if not finite."""
    sizes = [float(np.linalg.norm(_errors(a, b))) for a, b in zip(got, want, strict=True)]
    return max(sizes, default=0.0) if np.isfinite(sizes).all() else None


def _errors(got: Array, want: Array) -> Array:
    """At a sample of the elements, the error over the norm of the true values."""
    if not want.size or not quad.is_real(want):
        return np.zeros(1)
    a, b = (quad.wide(np.asarray(sample(x, _SAMPLED))) for x in (got, want))
    true, errors = unmasked(b)[0], (a - b).astype(float, copy=False)
    return np.where(true == b.astype(float), errors, 0) / (np.linalg.norm(true) or 1)


@np.errstate(all="ignore")
def by_scope(replay: Replay) -> tuple[ScopeDrift, ...]:
    path_of = _paths(replay)
    rows = _in_order([*map(path_of, replay.steps)])
    if len(rows) < 2:
        return ()
    error = relative_error(replay.stepwise, replay.exact) or 0
    is_coarse = error > _FAR_ABOVE_FLOAT32 and not replay.is_wide
    dtype = np.float32 if is_coarse else None
    base, exact = _leaving(replay, path_of, dtype, with_errors=False)
    if is_coarse and (relative_error(base, replay.exact) or 1) > _FAR_ABOVE_FLOAT32 / 16:
        dtype, (base, exact) = None, _leaving(replay, path_of, None, with_errors=False)
    results, rounded = _leaving(replay, path_of, dtype, with_errors=True)

    def effect(group: Group) -> Array:
        paths = set(group)
        return _joined(replay.with_errors(lambda step: path_of(step) in paths, dtype=dtype), base)

    rounding = {path_of(step) for step in replay.steps if step.equation in replay.events}
    everything = tuple(row for row in rows if row in rounding)
    shares = _shares(
        {everything: _joined(results, base)}, effect, max(_WORK // replay.work, _FEWEST_REPLAYS)
    )
    return tuple(
        ScopeDrift(
            scope=_name(row),
            depth=max(len(row) - 1, 0),
            error=relative_error([rounded[row]], [exact[row]])
            if row in exact and row in rounded
            else 0.0,
            share=min(sum(x for path, x in shares.items() if row in _enclosing(path)), 1.0),
        )
        for row in rows
    )


def _name(path: Path) -> str:
    name = "/".join(path).replace("/[", "[")
    return f"loop{name}" if name.startswith("[") else name


def _enclosing(path: Path) -> list[Path]:
    """The rows that a path counts toward. The empty one has a row of its own."""
    return [path[: n + 1] for n in range(len(path))] or [()]


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """The rows for these paths, each before those inside it, and else by their first use."""
    rows = (row for path in dict.fromkeys(paths) for row in _enclosing(path))
    places = {row: place for place, row in enumerate(dict.fromkeys(rows))}
    return sorted(places, key=lambda row: [places[each] for each in _enclosing(row)])


def _paths(replay: Replay) -> Callable[[Step], Path]:
    """The function that gives a step's innermost row."""
    lengths: dict[tuple[str | None, ...], int] = defaultdict(int)
    has_layers = set()
    for step in replay.steps:
        for loop, index in zip(_loops(step.equation), step.iteration, strict=True):
            lengths[loop] = max(lengths[loop], index + 1)
            if record_of(step.equation).matrix_product or any(
                step.equation.origin.scopes[len(loop) :]
            ):
                has_layers.add(loop)

    @cache
    def full(equation: Equation, iteration: Iteration) -> Path:
        indices = iter(
            f"[{i}]" if loop in has_layers and lengths[loop] <= _MOST_ITERATIONS else ""
            for loop, i in zip(_loops(equation), iteration, strict=True)
        )
        names = [next(indices) if name is None else name for name in equation.origin.scopes]
        return (*(["backward"] if equation.origin.is_backward else []), *filter(None, names))

    paths = {full(step.equation, step.iteration) for step in replay.steps}

    def rows(depth: int) -> int:
        return len({row for path in paths for row in _enclosing(path[:depth])})

    depth = max(map(len, paths), default=0)
    # Flax puts everything in the scope of the model, so a few rows may not reach the layers.
    while depth > 1 and rows(depth) > _MOST_ROWS and rows(depth - 1) > 8:
        depth -= 1
    return lambda step: full(step.equation, step.iteration)[:depth]


def _loops(equation: Equation) -> list[tuple[str | None, ...]]:
    scopes = equation.origin.scopes
    return [scopes[: n + 1] for n, name in enumerate(scopes) if name is None]


def _leaving(
    replay: Replay, path_of: Callable[[Step], Path], dtype: DTypeLike | None, *, with_errors: bool
) -> tuple[list[Array], dict[Path, Array]]:
    """The results, and for each row a sample of the last floats that were computed in it."""
    last: dict[Path, Array] = {}

    def watch(step: Step, _: list[Any], results: list[Any]) -> list[Any]:
        if step in replay.steps and quad.is_real(results[0]) and not isinstance(results[0], Stored):
            last.update(dict.fromkeys(_enclosing(path_of(step)), sample(results[0], _SAMPLED)))
        return results

    return replay.with_errors(lambda _: with_errors, watch, dtype), last


def _joined(results: Sequence[Array], exact: Sequence[Array]) -> Array:
    """The errors of all results. A total loss counts as 1."""
    errors = np.concatenate([_errors(a, b) for a, b in zip(results, exact, strict=True)])
    return np.clip(np.nan_to_num(errors, nan=1), -1, 1)


def _shares(
    effects: dict[Group, Array], effect: Callable[[Group], Array], replays: int
) -> dict[Path, float]:
    """For each row, the share of the steps that lie in no row inside it.

    The group with the largest effect is split first. If the replays run out, the rows of a group that
    is left share its effect evenly.
    """
    for _ in range(replays // 2):
        groups = sorted(
            (g for g in effects if len(g) > 1), key=lambda g: -(effects[g] @ effects[g])
        )[:2]
        if not groups:
            break
        firsts = [group[: _middle(group)] for group in groups]
        for group, first, part in zip(
            groups, firsts, threads.in_order(effect, firsts, 2), strict=True
        ):
            effects[first], effects[group[len(first) :]] = part, effects.pop(group) - part
    squares = {group: float(errors @ errors) for group, errors in effects.items()}
    total = sum(squares.values()) or 1.0
    return {row: size / total / len(group) for group, size in squares.items() for row in group}


def _middle(group: Group) -> int:
    """Where to split: between the outermost scopes, so that their totals are known first."""

    def cost(place: int) -> tuple[int, float]:
        pairs = zip(group[place - 1], group[place], strict=False)
        shared = itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)
        return len([*shared]), abs(place - len(group) / 2)

    return min(range(1, len(group)), key=cost)
