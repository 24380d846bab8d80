"""The record of a primitive, and the registry of all records.

A record says what a primitive means over the reals, and how it rounds in floating point. Nothing
else keeps a list of primitives by kind. The catalogue fills the registry when it is imported.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation


class Rounding(Enum):
    """How a sound implementation of a primitive departs from its exact result."""

    MOVE = auto()
    """Not at all: it only moves values about, as a transpose does."""
    EXACT = auto()
    """Not at all, though it computes: a comparison, a maximum, a floor."""
    CAST = auto()
    """It rounds to another format, and over the reals it is the identity."""
    ADDITION = auto()
    """One rounding, of a sum of two terms that may cancel."""
    ONCE = auto()
    """One rounding, as for a product or a square root."""
    FUNCTION = auto()
    """A few ULPs, as for `exp`."""
    SUM = auto()
    """A rounding for each term of a sum, in any order."""
    PRODUCT = auto()
    """A rounding for each factor of a product."""
    NORMWISE = auto()
    """Its error is small beside the norm of many elements, and not beside each. The record's
    `with_noise` says how."""

    @property
    def is_exact(self) -> bool:
        return self in (Rounding.MOVE, Rounding.EXACT)

    @property
    def is_arithmetic(self) -> bool:
        """Whether it rounds a value that it has computed."""
        return not self.is_exact and self is not Rounding.CAST


# Moves each element of an array at random, by as many roundings of 1 as its second argument says.
Disturb = Callable[[Array, Array | float], Array]


@dataclass(frozen=True)
class Primitive:
    name: str
    rounding: Rounding
    evaluate: Callable[..., Array | list[Array]] | None
    """Its meaning in NumPy, from the equation and its operands. Floats come in whatever dtype the
    domain computes in. None if it has no meaning yet."""
    terms: Callable[[Equation], int] = lambda _: 1
    """How many terms or factors go into each element of the result."""
    matrix_product: Literal["dot", "convolution", "ragged dot", "scaled dot"] | None = None
    """Which kind it is, if a matrix unit may run it at reduced precision."""
    supports: Callable[[Equation], bool] = lambda _: True
    """Whether `evaluate` covers an equation's parameters."""
    with_noise: Callable[..., list[Array]] | None = None
    """For `NORMWISE`: its results with errors, from the equation, a `Disturb` and the operands."""
    is_conditioning: bool = True
    """For `NORMWISE`: whether no method avoids those errors, so that they count among the problem's own.
    Those of a complex `exp` do not, or `exp(z) - 1` would seem as good as `expm1(z)`."""


PRIMITIVES: dict[str, Primitive] = {}


def is_move(equation: Equation) -> bool:
    record = PRIMITIVES.get(equation.name)
    return record is not None and record.rounding is Rounding.MOVE
