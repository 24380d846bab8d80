"""One of two programs that are to be matched: the fingerprint of each of its values, and how far
its rounded literals could move those."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from xla_ops.explaining import constants
from xla_ops.explaining.fingerprints import Fingerprint, distances
from xla_ops.explaining.traces import Run, Value
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Constant

SLICES = ("slice", "dynamic_slice", "split", "unstack")
# These keep only a part of their operand, and the rest of it may well be wrong.
PARTIAL = (
    *SLICES,
    "gather",
    "top_k",
    "reduce_max",
    "reduce_min",
)


class Side:
    """The values of one of the two programs. The reference's gradients are a second run."""

    def __init__(self, runs: Sequence[Run]):
        self.runs = runs
        self.prints: dict[Value, Fingerprint] = {}
        self.run_of: dict[Value, Run] = {}
        self.results: list[Array] = []
        self.makers: list[list[Value]] = []
        self.doubts: dict[Value, float] = defaultdict(float)
        """How far the uncertain literals could move each value's moments."""
        self.directions: dict[Value, list[Array]] = defaultdict(list)
        """The ways in which they could."""
        self.result_doubts: list[Array | float] = []
        self.agreeing: set[Value] = set()
        self.cleared: set[Value] = set()
        for run in runs:
            self._add(run)

    def _add(self, run: Run) -> None:
        def note(value: Value, array: Array | None) -> None:
            self.run_of[value] = run
            if array is not None:
                self.prints[value] = Fingerprint.of(array, run.dtype)

        def doubt(margin: float, moved: Value, array: Array | None) -> None:
            value = trace.values[min(moved.number, len(trace.values) - 1)]
            if array is not None and value in self.prints:
                before, after = self.prints[value].moments, Fingerprint.of(array, run.dtype).moments
                self.doubts[value] += margin * float(distances(before, after))
                is_one = margin == constants.MARGIN_FOR_ONE
                self.directions[value] += (
                    [(after - before).astype(float)] if is_one else [*np.eye(before.size)]
                )

        trace = run.trace(note)
        self.results += trace.results
        self.makers += trace.makers
        doubts: list[Array | float] = [0.0] * len(trace.results)
        for other, margin in constants.moved(run):
            for index, result in enumerate(other.trace(partial(doubt, margin)).results):
                doubts[index] += margin * abs(quad.wide(result) - trace.results[index])
        self.result_doubts += doubts

    def unconfirmed_guesses(self) -> set[Constant]:
        """The guessed literals with which no value has come to agree."""
        guessed = {x for run in self.runs for x in run.guessed_literals}
        used = (
            x
            for value in self.prints
            if not self.is_suspect(value)
            for x in value.equation.operands
        )
        confirmed = {x.array.tobytes() for x in guessed.intersection(used)}
        return {x for x in guessed if x.array.tobytes() not in confirmed}

    def groups(self, other: "Side") -> Iterator[tuple[list[Value], Array]]:
        """Each value alone, and then with its repeats, as for heads or tiles that are made one by one.
        With each group come the moments of all its elements."""
        repeats: dict[Hashable, list[Value]] = defaultdict(list)
        cut_alike = {x.shape for value, x in other.prints.items() if value.equation.name in PARTIAL}
        for value, fingerprint in self.prints.items():
            yield [value], fingerprint.moments
            equation = value.equation
            # Parts always add up to what they were cut from, even if they were cut wrongly.
            is_part = equation.name in (*SLICES, "gather") and fingerprint.shape in cut_alike
            if is_part or self.is_a_choice(value):
                continue
            looped = equation if equation.origin.scopes.count(None) else equation.origin.line
            repeats[looped, equation.name, fingerprint.shape].append(value)
        for values in repeats.values():
            moments = np.array([self.prints[value].moments for value in values])
            for count in (n for n in range(2, len(values) + 1) if len(values) % n == 0):
                means = moments.reshape(-1, count, moments.shape[-1]).mean(1)
                for number, mean in enumerate(means):
                    yield values[number * count : (number + 1) * count], mean

    def is_a_choice(self, value: Value) -> bool:
        """Whether it holds indices or flags that depend on the data. All permutations have the same
        moments, and so have all one-hot rows."""
        size, square = self.prints[value].moments[:2]
        is_broadcast = value.equation.name == "broadcast_in_dim"
        return bool(
            value.depth and not is_broadcast and (size == square or not value.variable.is_float)
        )

    def is_suspect(self, value: Value) -> bool:
        return value in self.prints and value not in self.agreeing and value not in self.cleared
