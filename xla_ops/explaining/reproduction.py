"""Holds a function against intermediate values that were recorded elsewhere, such as in PyTorch.

Names are not matched. Each recorded array is looked for among all values that the function makes over
the reals, in any order of their axes. The recording has rounding errors of its own, so a value counts
as reproduced if it is no further off than those before it suggest.
"""

import linecache
from collections import defaultdict
from collections.abc import Container, Sequence

import numpy as np

from xla_ops.domains.reals import record_of, rounding_of
from xla_ops.errors import UsageError
from xla_ops.explaining.contrast import transposes
from xla_ops.explaining.differences import place_of
from xla_ops.explaining.fingerprints import sample, unmasked
from xla_ops.explaining.recordings import Recorded
from xla_ops.explaining.traces import Run, Value, ancestors
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Rounding
from xla_ops.records.explanations import Cause, RecordedValues

# A recording in float32 is off by up to this much after a few layers.
_FLOAT32_ERROR = 2.0**-16
# From one value to the next, an error without a fault grows by less than this factor. It is calibrated
# by `make ports`, as is the number of roundings by which narrower weights may move the first value.
_GROWTH, _WEIGHT_ROUNDINGS = 5, 2
# An array that is further off than this is another quantity. Unrelated ones are about 1.4 apart.
_RELATED = 0.7
_SAMPLED = 256
_MOST_LINES = 30


@np.errstate(all="ignore")
def narrowed(
    run: Run, recorded: list[Recorded], is_ordered: bool
) -> tuple[RecordedValues, Cause | None, str]:
    """What is reproduced, the cause if something is not, and a sentence that says so."""
    sizes = {
        x.size for equation in run.program.all_equations() for x in equation.variables if x.is_float
    }
    comparable = [part for each in recorded for part in _in_sizes(each, sizes)]
    values = _searched(run, comparable)
    if not is_ordered:
        comparable = sorted(
            (each for each in comparable if each.distances),
            key=lambda each: each.nearest.number if each.nearest else -1,
        )
    if not any(each.distances for each in comparable):
        raise UsageError(
            f"none of the {len(recorded):,} recorded values is like any value of the function. "
            "Were they recorded on the same inputs and weights?"
        )
    reproduced = _reproduced(comparable)
    cleared = ancestors(filter(None, (each.nearest for each in reproduced)))
    suspects = [value for value in values if value not in cleared]
    missed = _first_missed(comparable, reproduced, suspects)
    before = comparable[: comparable.index(missed)] if missed else comparable
    incomplete = {each.name for each in comparable if each not in reproduced}
    last = next((each for each in reversed(before) if each.name not in incomplete), None)
    between = _between(comparable[len(before) :], suspects) if missed else []
    lines = {line: value for value in between[::-1] if (line := value.equation.origin.line)}
    lines = dict(sorted(lines.items(), key=lambda item: item[1].number))
    found = RecordedValues(
        last_reproduced=last.name if last else None,
        first_missed=missed.name if missed else None,
        lines=tuple((line.file, line.number) for line in lines),
        distances={
            each.name: max(x.distance for x in comparable if x.name == each.name)
            for each in comparable
        },
    )
    text = _sentence(last, missed, len(found.distances.keys() - incomplete), len(recorded))
    if not missed and (
        unchecked := dict.fromkeys(str(x.equation.origin.line) for x in suspects if _can_differ(x))
    ):
        text += f" Its result is not that value: nothing recorded checks {', '.join([*unchecked][:_MOST_LINES])}."
    if not (missed and between):
        return found, None, text
    shown = [f"{line}  {linecache.getline(*line).strip()}" for line in lines]
    if len(shown) > _MOST_LINES:
        shown[_MOST_LINES:] = [f"and {len(shown) - _MOST_LINES} more, in `recorded.lines`"]
    place = place_of(next(iter(lines.values()), between[0]))
    place |= {
        "step": "or at another of the lines between the two recorded values:",
        "through": tuple(shown),
    }
    return found, Cause(**place, kind="different mathematics", share=1.0), text


def _in_sizes(recorded: Recorded, sizes: Container[int]) -> list[Recorded]:
    """The value, or else its parts, as for a fused projection that the function makes as q, k and v."""
    array = np.atleast_1d(recorded.array)
    for count in (1, 3, 2):
        if array.shape[-1] % count == 0 and array.size // count in sizes:
            return [Recorded(recorded.name, part) for part in np.split(array, count, -1)]
    return []


def _searched(run: Run, recorded: Sequence[Recorded]) -> list[Value]:
    """Fills in the distances, and returns the function's values."""
    layouts: dict[int, list[tuple[Recorded, Array]]] = defaultdict(list)
    for each in recorded:
        # A matrix is matched by the transposes of the function's value.
        layouts[each.array.size] += [
            (each, x)
            for x in transposes(each.array)[: None if np.squeeze(each.array).ndim > 2 else 1]
        ]
    samples = {
        size: np.array([sample(x, _SAMPLED) for _, x in pairs]) for size, pairs in layouts.items()
    }

    def visit(value: Value | None, array: Array | None) -> None:
        if array is None or array.dtype.kind != "f" or array.size not in layouts:
            return
        for ours in transposes(unmasked(array)[0]):
            estimates = _distance(sample(ours, _SAMPLED), samples[array.size])
            for index in np.flatnonzero(estimates < _RELATED):
                (each, theirs), distance = layouts[array.size][index], float(estimates[index])
                if distance < 4 * each.distance:
                    distance = float(_distance(ours.ravel(), theirs.ravel()))
                each.distances[value] = min(distance, each.distances.get(value, np.inf))

    for operand in run.operands:
        if operand.dtype in formats.FORMATS and operand.size in layouts:
            visit(None, formats.widen(operand))
    return run.trace(visit).values


def _distance(ours: Array, theirs: Array) -> Array:
    """The larger of two relative distances. Language models have a few huge activations, which hide all
    others in the sum of squares, and the sum of magnitudes hides a fault in a few places."""
    errors = [np.linalg.norm(ours - theirs, order, axis=-1) for order in (1, 2)]
    sizes = [np.linalg.norm(theirs, order, axis=-1) for order in (1, 2)]
    return np.where(errors[0] == 0, 0, np.maximum(errors[0] / sizes[0], errors[1] / sizes[1]))


def _reproduced(recorded: Sequence[Recorded]) -> list[Recorded]:
    """Those that are no further off than the rounding so far explains."""
    found: list[Recorded] = []
    worst, coarsest, growth = 0.0, 0.0, _GROWTH
    for each in recorded:
        roundoff = each.nearest.roundoff if each.nearest else 0.0
        # The recording may have had finer weights. The first value that they went into shows that.
        by_weights = _WEIGHT_ROUNDINGS * roundoff if roundoff > coarsest else 0.0
        if each.distance <= max(_FLOAT32_ERROR, growth * worst, by_weights):
            found.append(each)
            worst, coarsest, growth = max(worst, each.distance), max(coarsest, roundoff), _GROWTH
        else:
            # A residual connection dilutes a fault, and that must not be taken for healing.
            growth = 1
    return found


def _first_missed(
    recorded: Sequence[Recorded], reproduced: Sequence[Recorded], suspects: Sequence[Value]
) -> Recorded | None:
    """The function need not make every value, as when it adds a bias later. It has then healed: all
    that could have been the value went into one that is reproduced."""
    for index, each in enumerate(recorded):
        if each in reproduced:
            continue
        following = next(
            (x.nearest for x in recorded[index:] if x in reproduced and x.nearest), None
        )
        end = following.number if following else np.inf
        if each.nearest in suspects or any(
            x.variable.size == each.array.size and x.number < end and _can_differ(x)
            for x in suspects
        ):
            return each
    return None


def _can_differ(value: Value) -> bool:
    return bool(value.depth) and rounding_of(value.equation) is not Rounding.CAST


def _between(from_missed: Sequence[Recorded], suspects: Sequence[Value]) -> list[Value]:
    """The suspects that lead to the first missed value, or to the next that has a counterpart."""
    for each in from_missed:
        if related := [value for value in suspects if value in each.distances]:
            end = min(related, key=each.distances.__getitem__)
            ends = {end}
            if each is from_missed[0]:
                # The steps end where a later recorded value has its counterpart.
                taken = {x.nearest for x in from_missed[1:] if x.distance < each.distances[end]}
                ends = _with_elementwise_steps(end, [x for x in suspects if x not in taken])
            made_from = ancestors(ends)
            return [value for value in suspects if value in made_from]
    return [*suspects]


def _with_elementwise_steps(first: Value, suspects: Sequence[Value]) -> set[Value]:
    """A value and the elementwise steps after it. The nearest value may be the one before the fault."""
    found = {first}

    def is_beside(x: Value) -> bool:
        """Such as a weight, or a row's mean."""
        return x.depth <= first.depth or x.variable.size < first.variable.size

    for value in suspects:
        is_next = not found.isdisjoint(value.parents) and value.variable.size == first.variable.size
        is_elementwise = record_of(value.equation).terms(value.equation) == 1
        if is_next and is_elementwise and all(x in found or is_beside(x) for x in value.parents):
            found.add(value)
    return found


def _sentence(last: Recorded | None, missed: Recorded | None, count: int, total: int) -> str:
    if missed is None and last:
        return (
            f"It reproduces {count:,} of the {total:,} recorded values, up to {last.name!r} (off by {last.distance:.1g})."
            + (" It never makes the others." if count < total else "")
        )
    if missed is None:
        return "It reproduces only parts of the recorded values."
    text = (
        f"The last recorded value that it reproduces is {last.name!r} (off by {last.distance:.1g})."
        if last
        else "It reproduces no recorded value at the start."
    )
    how = f"off by {missed.distance:.1g}" if missed.distances else "nothing is like it"
    return f"{text} The first that it does not is {missed.name!r} ({how})."
