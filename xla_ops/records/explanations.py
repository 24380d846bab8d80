"""The `Explanation` that `explain` returns, and its text.

An explanation lists the causes of the error at one input, each with its share of that error. A
cause names the source line where the error arises, and may name a later line that magnifies it.
"""

import linecache
from dataclasses import dataclass, field
from typing import Literal

from xla_ops.numbers import notation

Kind = Literal[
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

    def lines(self, label: str) -> list[str]:
        source = linecache.getline(self.file, self.line).strip()
        details = [source, self.step, *self.through] if source else [self.step, *self.through]
        number = f":{self.line}" if self.line else ""
        heading = f"  {label:<13}{notation.path(self.file)}{number}"
        return [heading, *(" " * 17 + detail for detail in details)]


@dataclass(frozen=True, kw_only=True)
class Cause(Place):
    kind: Kind
    share: float
    """This cause's share of the final error, from 0 to 1."""
    amplifier: Place | None = None
    """The later equation that magnifies the error, which is often the one to change."""
    cure: str = ""
    gain: float | None = None
    """How many times smaller the error was in a replay with this line exact."""

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.share:.0%} of the error", *self.lines("arises at")]
        if self.amplifier:
            lines += self.amplifier.lines("magnified at")
        if self.gain and self.gain >= 2:
            effect = "all but gone" if self.gain > 1e6 else f"{self.gain:,.0f} times smaller"
            lines.append(
                f"  {'replayed':<13}with the line where it arises exact, the error is {effect}"
            )
        if self.cure:
            lines.append(f"  {'try':<13}{self.cure}")
        return notation.printable("\n".join(lines))


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation:
    name: str
    summary: str
    causes: list[Cause] = field(default_factory=list)
    """The largest share first."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        name = notation.one_line(self.name)
        head = notation.printable("\n".join([f"{name}: {self.summary}", *self.notes]))
        return "\n\n".join([head, *map(str, self.causes)])

    __repr__ = __str__

    def in_brief(self) -> str:
        """Describes the top cause, or says why there is none."""
        if self.causes:
            return f"The top cause is {self.causes[0]}"
        return notation.printable(" ".join(self.notes))
