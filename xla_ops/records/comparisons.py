"""The `Comparison` that `compare` returns, with its text, its JSON and its plot.

`compare` runs a function of arrays on several *families* of inputs, such as normal or very large
values, and holds each output element against a formula. An element's *score* is its error divided
by the rounding noise, which is the error that sound arithmetic would make there. A report stores a
comparison as a `ComparisonResult`, without the arrays.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import notation
from xla_ops.numbers.formats import Array
from xla_ops.records import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["pass", "wrong", "unstable", "undecided"]
# JSON has no infinity, so a stored comparison holds an infinite score as the largest float64.
INFINITE_SCORE = sys.float_info.max

FailureCause = Literal["mathematics", "device", "range", "equations", "unknown"]

_CAUSES = {
    "mathematics": "it computes other mathematics than the formula, even without rounding",
    "device": "the compiler or the device did not follow its equations",
    "range": "it overflows or underflows where the formula's own equations would not",
    "equations": "its equations lose more to rounding than the problem must",
    "unknown": "it is further from the formula than rounding explains",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Worst:
    """The element with the largest score. `fn(*args)` gives it again."""

    args: tuple[Any, ...] = field(repr=False)
    got: Any
    want: Any
    family: str
    output: str
    index: tuple[int, ...]
    cotangents: tuple[Any, ...] = field(default=(), repr=False)
    """What was pulled back, if the output is a gradient: an array for each float result."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison:
    name: str
    verdict: Verdict
    score: float
    """The worst error, in units of what sound arithmetic would give. Over `limit` it fails."""
    limit: float
    worst: Worst | None
    """None if nothing was judged."""
    scores: dict[str, float] = field(default_factory=dict)
    """The largest score in each family of inputs that was judged."""
    count: int = 0
    """How many elements were judged."""
    undecided: int = 0
    undefined: int = 0
    """How many more have no value, or no derivative, in the formula."""
    where: str = ""
    """Which part of the output fails, in words."""
    again: str = ""
    """The call or the command that gives the failure again."""
    backend: str = "xla"
    cause: FailureCause | None = None
    """Why it fails. Only "equations" is `unstable`, and the others are `wrong`."""
    max_abs: float | None = None
    """For a pass, the largest error on the given inputs, or else on normal ones."""
    max_rel: float | None = None
    """The same, over each true value's magnitude plus the output's usual size."""
    sensitivity: float | None = None
    """For a pass, the smallest relative fault of any one output that would have failed."""
    formula_sensitivity: float | None = None
    """The same for a fault in the mathematics, if the function's own was held against a formula."""
    range: tuple[float, float] | None = None
    """For a pass, the magnitudes of inputs between which nothing broke."""
    range_limits: tuple[str, ...] = ()
    """What breaks outside `range`."""
    notes: tuple[str, ...] = ()
    _map: Array | None = None
    _is_cut: bool = False
    _mean: float = 0.0
    _digests: tuple[str | None, str | None] = (None, None)

    def __str__(self) -> str:
        on = "" if self.backend == "xla" else f", on {self.backend}"
        lines, worst = [f"{self.name}{on}: {self.verdict}"], self.worst
        if self.verdict == "pass":
            lines[0] += (
                f", score {score_text(self.score, self.limit)} of at most {self.limit:g}, over {self.count:,} elements"
            )
            lines += self._what_it_saw()
            width = max(map(len, self.scores))
            lines += [
                f"  {family:<{width}}  {score_text(score, self.limit)}"
                for family, score in self.scores.items()
            ]
        elif worst and not self.count:
            # The shapes or the dtypes differ, and `where` says which.
            lines[0] += (
                f": its {worst.output} has the {self.where} {worst.got}, and the formula's has {worst.want}"
            )
            if self.where == "dtype":
                lines[0] += ". End the formula with a cast if that is meant"
        elif self.cause:
            lines[0] += f": {_CAUSES[self.cause]}"
        elif self.undecided or not self.count:
            lines[0] += (
                ": the formula's value could not be worked out"
                if self.undecided
                else ": the formula has no value here"
            )
        if worst and self.count and self.verdict in ("wrong", "unstable"):
            passed = sum(score <= self.limit for score in self.scores.values())
            got, want = map(notation.decimal, (worst.got, worst.want))
            others = f"; it passed on {passed} other kind(s)" if passed else ""
            cut = " (in the cut-down output)" if self._is_cut else ""
            lines += [
                f"  inputs  {worst.family}{others}",
                f"  where   {self.where}",
                f"  worst   {worst.output} at {list(worst.index)}: got {got}, want {want}{cut}",
                f"  score   {score_text(self.score, self.limit)}, against a limit of {self.limit:g}",
                f"  again   {self.again}",
            ]
        if self.undecided:
            lines.append(
                f"  {self.undecided:,} elements are undecided: the formula overflows or cancels even in the reference"
            )
        if self.undefined and self.verdict == "pass":
            lines.append(
                f"  {self.undefined:,} more elements have no value or no derivative, and were not judged"
            )
        lines += [f"  note    {note}" for note in self.notes]
        return "\n".join(map(notation.one_line, lines))

    def _what_it_saw(self) -> Iterator[str]:
        if self.max_abs is not None:
            inputs = next(iter(self.scores))
            yield f"  error   {self.max_abs:.2g} absolute and {self.max_rel:.2g} relative, on {inputs} inputs"
        if self.sensitivity is not None:
            line = f"  sees    a relative fault of {self.sensitivity:.2g} in the result"
            if self.formula_sensitivity is not None:
                line += f", and of {self.formula_sensitivity:.2g} in the mathematics"
            yield line
        if self.range:
            holds = (
                f"  range   holds for inputs from about {self.range[0]:.0e} to {self.range[1]:.0e}"
            )
            yield "; ".join([holds, *self.range_limits])

    __repr__ = __str__

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def to_json(self) -> str:
        """Gives all but the arguments as JSON. An infinite score is null, and values are strings."""
        data = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        if worst := self.worst:
            got, want = (
                notation.decimal(v) if isinstance(v, np.generic) else str(v)
                for v in (worst.got, worst.want)
            )
            data["worst"] = {
                "family": worst.family,
                "output": worst.output,
                "index": worst.index,
                "got": got,
                "want": want,
            }
        return msgspec.json.format(msgspec.json.encode(data), indent=1).decode()

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """A matplotlib figure of the scores over the worst output, also saved to `path` if given."""
        if self._map is None or self.worst is None:
            raise UsageError("there is nothing to plot, since no element was judged")
        title = f"{self.name}: {self.verdict}; {self.worst.output} on {self.worst.family} inputs"
        return plots.draw_scores(self._map, self.limit, title, path)


def score_text(score: float, limit: float) -> str:
    """Writes a score, in the one way that every view does."""
    if score >= INFINITE_SCORE:
        return "infinite"
    return notation.beside(f"{score:.2f}" if score < 1e4 else f"{score:.3g}", score, limit)


def describe_mask(failing: Array) -> str:
    """Describes where the true elements of a mask lie, with a slice for each axis."""
    count = int(failing.sum())
    if count == failing.size:
        return f"all {count:,} elements" if count > 1 else "its one element"
    parts = []
    for axis, length in enumerate(failing.shape):
        hit = np.flatnonzero(failing.any(tuple(a for a in range(failing.ndim) if a != axis)))
        first, last, strides = hit[0], hit[-1], np.unique(np.diff(hit))
        if first == last:
            parts.append(str(first) if length > 1 else ":")
        elif strides.size == 1 and strides[0] > 1 and hit.size > 2:
            parts.append(f"{first}:{last + 1}:{strides[0]}")
        else:
            parts.append(f"{first or ''}:{last + 1 if last + 1 < length else ''}")
    region = "scattered all over" if set(parts) == {":"} else f"all within [{', '.join(parts)}] of"
    return f"{count:,} of {failing.size:,} elements, {region} shape {failing.shape}"
