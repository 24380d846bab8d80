"""The scores of the outputs of an array function, and what a tally keeps of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import FailureCause, Verdict

# An element fails if its error is more than this many times what sound arithmetic would give. Sound
# kernels reach about 4 at their worst element, which `make verdicts` shows.
LIMIT = 8.0
UNJUDGED = -1.0


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What one output can tell. An element is evidence if zero in its place would have failed."""

    nonzero: bool
    """Whether any judged element has a true value other than zero."""
    sensitivity: float
    """The smallest relative fault of the result that would have failed. It is 1 or more if no
    element is evidence."""
    formula_sensitivity: float
    """The same for a fault in the mathematics, or infinity if the function's own could not be read."""
    max_abs: float
    max_rel: float
    """The largest error, over the true value's magnitude plus the output's usual size."""

    def __add__(self, other: "Evidence") -> "Evidence":
        """That of two pieces of an output."""
        return Evidence(
            nonzero=self.nonzero or other.nonzero,
            sensitivity=min(self.sensitivity, other.sensitivity),
            formula_sensitivity=min(self.formula_sensitivity, other.formula_sensitivity),
            max_abs=max(self.max_abs, other.max_abs),
            max_rel=max(self.max_rel, other.max_rel),
        )


@dataclass(frozen=True, kw_only=True)
class Scores:
    """What was found of one output. The arrays have its shape."""

    want: Array
    score: Array
    """`UNJUDGED` where nothing was judged, and infinite for a wrong NaN, infinity or integer."""
    undecided: Array
    cause: Callable[[], FailureCause] | None = None
    """Works out why it fails, if it does. That takes time, so it is done only for the worst failure."""
    has_gap: bool = False
    """Whether the cause is known to be other mathematics."""
    evidence: Evidence | None = None
    approximation: float = 0.0
    """The largest gap to the formula that was small enough to pass, in the terms of `max_rel`."""
    spreads_nan: bool = False
    """Whether a made-up NaN reached results that do not depend on it in the formula."""


@dataclass(frozen=True)
class ScoredOutput:
    """One output of one call, with the score of each element."""

    family: str
    outcome: Outcome
    scores: Scores
    is_gradient: bool = False

    @cached_property
    def score(self) -> float:
        return float(self.scores.score.max(initial=UNJUDGED))

    @cached_property
    @np.errstate(all="ignore")
    def cause(self) -> FailureCause | None:
        return self.scores.cause() if self.scores.cause else None

    @property
    def verdict(self) -> Verdict:
        if self.score <= LIMIT:
            return "pass"
        return "unstable" if self.cause == "equations" else "wrong"

    def is_worse_than(self, earlier: "ScoredOutput") -> bool:
        """A failure on milder inputs tells more, so a later one must be far graver to replace it."""
        if earlier.score <= LIMIT:
            return self.score > earlier.score
        if earlier.scores.has_gap or (self.is_gradient and self.family == earlier.family):
            return False
        return self.scores.has_gap or self.score > 4 * earlier.score


@dataclass(frozen=True, kw_only=True)
class ArrayScores:
    """What is kept of the outputs that had an element to judge."""

    worst: ScoredOutput
    by_family: Mapping[str, float]
    """The largest score for each family of inputs."""
    total: float
    """The sum of all scores, each cut off at the limit, from which the mean follows."""
    evidence: Mapping[int, tuple[tuple[str, Evidence], ...]] = field(default_factory=dict)
    """By the number of the output, what each family told of it."""
    approximation: float = 0.0
    spreads_nan: bool = False

    @classmethod
    def of(cls, output: ScoredOutput) -> "ArrayScores":
        scores, over = output.scores, output.scores.score > LIMIT
        within = scores.score.sum(where=(scores.score > 0) & ~over)
        return cls(
            worst=output,
            by_family={output.family: output.score},
            total=float(within + LIMIT * np.count_nonzero(over)),
            evidence={
                output.outcome.output: ((output.family, scores.evidence),)
                if scores.evidence
                else ()
            },
            approximation=scores.approximation,
            spreads_nan=scores.spreads_nan,
        )

    def __add__(self, later: "ArrayScores") -> "ArrayScores":
        by_family, evidence = dict(self.by_family), dict(self.evidence)
        for family, score in later.by_family.items():
            by_family[family] = max(score, by_family.get(family, 0))
        for output, told in later.evidence.items():
            evidence[output] = evidence.get(output, ()) + told
        return ArrayScores(
            worst=later.worst if later.worst.is_worse_than(self.worst) else self.worst,
            by_family=by_family,
            total=self.total + later.total,
            evidence=evidence,
            approximation=max(self.approximation, later.approximation),
            spreads_nan=self.spreads_nan or later.spreads_nan,
        )
