"""Keeps the `while` loops of a noisy run near their lengths in the exact run."""

from collections import Counter

import numpy as np

from xla_ops.domains.arithmetic import (
    is_loop_test,
)
from xla_ops.numbers.formats import Array
from xla_ops.program.interpreter import Domain
from xla_ops.program.program import Constant, Equation

# Noise may give a `while` loop twice its exact passes, and so many more.
_SPARE_PASSES = 4


class LoopLengths:
    """The most passes that each `while` loop made in a row, by the equation of its test."""

    def __init__(self, earlier: "LoopLengths | None" = None):
        self.longest: Counter[Equation] = Counter(earlier.longest if earlier else ())
        self._current: Counter[Equation] = Counter()

    def note(self, test: Equation, goes_on: Array) -> int:
        """Returns the passes of the loop so far."""
        passes = self._current[test] = self._current[test] + 1 if goes_on.any() else 0
        self.longest[test] = max(self.longest[test], passes)
        return passes


class Bounded(Domain[Array]):
    """A noisy domain whose `while` loops end at about twice their length in the exact run.

    Noise is larger than rounding, so an iteration to a tolerance of a few ULPs would never meet it.
    """

    def __init__(self, noisy: Domain[Array], exact: LoopLengths):
        self._noisy, self._exact, self._lengths = noisy, exact, LoopLengths()

    def constant(self, constant: Constant) -> Array:
        return self._noisy.constant(constant)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        results = self._noisy.apply(equation, operands)
        if is_loop_test(equation):
            passes = self._lengths.note(equation, results[0])
            if passes > 2 * self._exact.longest[equation] + _SPARE_PASSES:
                results = [np.zeros_like(results[0])]
                self._lengths.note(equation, results[0])
        return results
