"""The scores of the outputs of an array function, and what a tally keeps of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import Verdict

# An element fails if its error is more than this many times what sound arithmetic would give.
LIMIT = 8.0


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Arrays in the shape of one output."""

    want: Array
    score: Array
    """Negative where nothing was judged, and infinite for a wrong NaN, infinity or integer."""
    as_written: Array
    """Where the formula's own equations, in floating point, could have done as badly."""
    undecided: Array


@dataclass(frozen=True)
class ScoredOutput:
    """One output of one call, with the score of each element."""

    family: str
    outcome: Outcome
    scores: Scores
    is_gradient: bool = False

    @cached_property
    def score(self) -> float:
        return float(self.scores.score.max(initial=-1))

    @cached_property
    def verdict(self) -> Verdict:
        failing = self.scores.score > LIMIT
        if not failing.any():
            return "pass"
        # Noise is sampled, so a few elements may seem beyond what the formula explains.
        unexplained = np.count_nonzero(failing & ~self.scores.as_written)
        return "wrong" if 10 * unexplained > failing.sum() else "unstable"

    def is_worse_than(self, earlier: "ScoredOutput") -> bool:
        """A failure on milder inputs tells more, so a later one must be far larger to replace it."""
        if self.is_gradient and self.family == earlier.family and earlier.verdict != "pass":
            return False
        margin = 1 if earlier.verdict == "pass" else 4
        ours, theirs = self.verdict == "wrong", earlier.verdict == "wrong"
        return (ours, self.score) > (theirs, margin * earlier.score)


@dataclass(frozen=True)
class ArrayScores:
    """What is kept of the outputs that had an element to judge."""

    worst: ScoredOutput
    by_family: Mapping[str, float]
    """The largest score for each family of inputs."""
    total: float
    """The sum of all scores, each cut off at the limit, from which the mean follows."""

    @classmethod
    def of(cls, output: ScoredOutput) -> "ArrayScores":
        total = float(np.clip(output.scores.score, 0, LIMIT).sum())
        return cls(output, {output.family: output.score}, total)

    def __add__(self, later: "ArrayScores") -> "ArrayScores":
        by_family = dict(self.by_family)
        for family, score in later.by_family.items():
            by_family[family] = max(score, by_family.get(family, 0))
        worst = later.worst if later.worst.is_worse_than(self.worst) else self.worst
        return ArrayScores(worst, by_family, self.total + later.total)
