"""What `explain` found, as plain data and as text."""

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
    """A step of the function, and a line of the user's that led to it."""

    file: str
    line: int
    step: str
    """The primitive, with one element's operands and result."""
    through: tuple[str, ...] = ()
    """The library's line that it was reached through, its callers, and which call it was."""

    def lines(self, label: str) -> list[str]:
        source = linecache.getline(self.file, self.line).strip()
        rest = [*filter(None, [source]), self.step, *self.through]
        first = f"  {label:<13}{notation.path(self.file)}" + f":{self.line}" * bool(self.line)
        return [first, *(" " * 17 + text for text in rest)]


@dataclass(frozen=True, kw_only=True)
class Cause(Place):
    kind: Kind
    share: float
    """Of the final error, from 0 to 1."""
    amplifier: Place | None = None
    """The later step that magnifies it. That is often the one to change."""
    cure: str = ""
    gain: float | None = None
    """How many times smaller the error was in a replay with this line exact."""

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.share:.0%} of the error", *self.lines("arises at")]
        lines += self.amplifier.lines("magnified at") if self.amplifier else []
        if self.gain and self.gain >= 2:
            less = "all but gone" if self.gain > 1e6 else f"{self.gain:,.0f} times smaller"
            lines.append(
                f"  {'replayed':<13}with the line where it arises exact, the error is {less}"
            )
        lines += [f"  {'try':<13}{self.cure}"] * bool(self.cure)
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
        """The top cause, or why there is none."""
        if self.causes:
            return f"The top cause is {self.causes[0]}"
        return notation.printable(" ".join(self.notes))
