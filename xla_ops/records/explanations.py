"""The `Explanation` that `explain` returns, and its text.

An explanation lists the causes of the error at one input, each with its share of that error. A
cause names the source line where the error arises, and may name a later line that magnifies it, or the
line of the reference that it parts from. The drift tells how rounding builds up through the scopes.
"""

import linecache
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from xla_ops.errors import UsageError
from xla_ops.numbers import notation
from xla_ops.records import drift as drifts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kind = Literal[
    "different mathematics",
    "cancellation",
    "overflow",
    "underflow",
    "narrow accumulator",
    "narrow cast",
    "reduced-precision product",
    "inaccurate primitive",
    "NaN",
    "infinity",
    "only under jit",
    "rounding",
]


@dataclass(frozen=True, kw_only=True)
class Place:
    """An equation of the function's jaxpr, and the line of the user's source that led to it."""

    file: str
    line: int
    step: str
    """The primitive, with one element's operands and result."""
    through: tuple[str, ...] = ()
    """The library's line that it was reached through, its callers, and which call it was."""
    scope: str = ""
    """The path of the `jax.named_scope`s or Flax modules around it, joined by slashes."""
    iteration: tuple[int, ...] = ()
    """The index in each loop around it, from 0, the outermost first."""

    @property
    def whereabouts(self) -> str:
        """Its scope and iteration, as words that can follow its line."""
        text = f", in {notation.one_line(self.scope)}" if self.scope else ""
        if self.iteration:
            text += f", at iteration {', '.join(map(str, self.iteration))}"
        return text

    def lines(self, label: str) -> list[str]:
        source = linecache.getline(self.file, self.line).strip()
        details = [source, self.step, *self.through] if source else [self.step, *self.through]
        number = f":{self.line}" if self.line else ""
        heading = f"  {label:<13}{notation.path(self.file)}{number}{self.whereabouts}"
        return [heading, *(" " * 17 + detail for detail in details)]


@dataclass(frozen=True, kw_only=True)
class Cause(Place):
    kind: Kind
    share: float
    """This cause's share of the final error, from 0 to 1."""
    amplifier: Place | None = None
    """The later equation that magnifies the error, which is often the one to change."""
    cure: str = ""
    """A change that was made to the function, and cut its error. Empty if none did."""
    cure_gain: float | None = None
    """How many times smaller the error was on the device with that change."""
    gain: float | None = None
    """How many times smaller the error was in a replay with this line exact."""
    reference: Place | None = None
    """For different mathematics, the first equation of the reference that the function lacks."""
    difference: str = ""
    """For different mathematics, how the values differ."""

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.share:.0%} of the error", *self.lines("arises at")]
        if self.amplifier:
            lines += self.amplifier.lines("magnified at")
        if self.reference:
            lines += self.reference.lines("reference")
        if self.difference:
            lines.append(f"  {'values':<13}{self.difference}")
        if self.gain and self.gain >= 2:
            effect = _effect(self.gain)
            lines.append(
                f"  {'replayed':<13}with the line where it arises exact, the error is {effect}"
            )
        if self.cure:
            lines.append(f"  {'cure':<13}{self.cure}")
        if self.cure_gain:
            lines.append(f"  {'tried':<13}with that, the error is {_effect(self.cure_gain)}")
        return notation.printable("\n".join(lines))


def _effect(gain: float) -> str:
    return "all but gone" if gain > 1e6 else f"{gain:,.0f} times smaller"


@dataclass(frozen=True, kw_only=True)
class RecordedValues:
    """How far a function reproduces intermediate values that were recorded elsewhere."""

    last_reproduced: str | None
    first_missed: str | None
    """None if the function reproduces them to the end."""
    lines: tuple[tuple[str, int], ...] = ()
    """The function's files and lines between those two, in the order in which they run."""
    distances: dict[str, float] = field(default_factory=dict)
    """By name, the relative distance to the nearest value of the function. It is infinite if none is near."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation:
    name: str
    summary: str
    causes: list[Cause] = field(default_factory=list)
    """The largest share first."""
    notes: tuple[str, ...] = ()
    error: float | None = None
    """The relative error of the results, by root mean square. None if it is not known or not finite."""
    has_formula: bool = False
    """Whether `error` is measured from a formula, and not from the function's own equations."""
    drift: tuple[drifts.ScopeDrift, ...] = ()
    """A row for each scope, in order. It is empty if the function has no scopes."""
    recorded: RecordedValues | None = None
    fixed: Callable[..., Any] | None = field(default=None, compare=False)
    """The function with its cures applied, or None if it has none. It takes the same arguments."""
    why_no_cure: str = ""
    """A sentence, if there are causes and no cure."""
    other_faults: tuple["Explanation", ...] = ()
    """For a measurement, an explanation of each further kind of fault, at an input that shows it."""

    def __str__(self) -> str:
        name = notation.one_line(self.name)
        against = "the formula" if self.has_formula else "its own equations without rounding"
        size = [f"Against {against}, its relative error is {self.error:.2g}."] if self.error else []
        head = notation.printable("\n".join([f"{name}: {self.summary}", *size, *self.notes]))
        parts = [head, *map(str, self.causes), *filter(None, [self.why_no_cure])]
        if self.drift:
            parts.append("\n".join(["Drift, from rounding alone:", *drifts.table(self.drift)]))
        return "\n\n".join([*parts, *map(str, self.other_faults)])

    __repr__ = __str__

    def in_brief(self) -> str:
        """Describes the top cause, or says why there is none."""
        if not self.causes:
            text = notation.printable(" ".join(self.notes))
        else:
            text = f"The top cause is {self.causes[0]}\n{self.why_no_cure}".strip()
        for other in self.other_faults:
            text += f"\n\nAnother fault, {other.summary}\n{other.in_brief()}"
        return text.strip()

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """A matplotlib figure of the drift through the scopes, also saved to `path` if given."""
        if not self.drift:
            raise UsageError(
                "there is no drift to plot. Put the function's parts in `jax.named_scope`s"
            )
        return drifts.draw(self.drift, f"{self.name}: drift by scope", path)
