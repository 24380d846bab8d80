"""What floating-point arithmetic a function is taken to run in, and so how much each equation rounds.

The `Noisy` domain turns an `Arithmetic` into random errors. All sizes here are unit roundoffs: the
largest relative error of one rounding, which is 2^-24 in float32 and 2^-8 in bfloat16.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.precision._rounding import round_p
from xla_ops.program.primitives import PRIMITIVES
from xla_ops.program.program import Equation, Program, Variable

FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF = 2.0**-24, 2.0**-53
# A sound sum may add this many terms in order. It is the largest tile that kernels commonly use, and
# the length from which XLA's CPU backend sums in blocks too.
SUM_BLOCK = 4096
_FEEDS_A_DOT, _RECURRENCE, _LOOP_TEST = "feeds a dot", "step of a recurrence", "test of a loop"
# A scan of so many steps is a recurrence, and so is a Python loop that repeats a line so often.
_MANY_STEPS, _MANY_UNROLLED = 8, 32


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    intermediate: float
    """Any equation may round this coarsely."""
    storage: float
    """The coarsest format among the arguments and the result. A coarser one is a deliberate cast."""
    finest: float = FLOAT32_ROUNDOFF
    """What scalars and the insides of library functions are computed in."""
    before_dot: float = 0.0
    """For the equations that lead to a dot, whose operands a kernel keeps in the arguments' format."""
    follows_dtypes: bool = True
    """Whether an equation may also be as coarse as its dtype in the program."""
    accumulator: float = FLOAT32_ROUNDOFF
    compensates: bool = False
    """Whether sums must be more accurate than `finest` can hold, which takes a compensated sum."""
    rounds_sums: bool = True
    """Whether a finished sum may be rounded like any other result."""
    underflow: float = 0.0
    """The absolute error of any equation, in a format of a small range such as float16."""
    allows_casts: bool = False
    """Whether the program's own roundings below `storage` are meant, as those of a formula are."""
    is_literal: bool = False
    """Whether this is what the program itself asks of the device: its casts, its emulated products,
    and sums in their own dtype and in any order."""
    cut: Callable[[Equation], float] = lambda _: 0.0
    """What a sum or a matrix product may drop from each of its operands."""
    in_unit: Callable[[Equation, int], tuple[float, float]] = lambda *_: (0.0, 0.0)
    """What a product of so many terms loses in a matrix unit, in the form of `summation`."""

    def of_dtype(self, dtype: DType) -> float:
        """The rounding of a value of `dtype`, as far as that is not below `storage`."""
        fmt = formats.FORMATS.get(dtype) if self.follows_dtypes else None
        return max(self.intermediate, min(2.0**-fmt.precision, self.storage) if fmt else 0.0)

    def of_equation(self, equation: Equation) -> float:
        return max(
            self.of_dtype(equation.result.dtype), self.before_dot if feeds_a_dot(equation) else 0
        )

    def finest_of(self, equation: Equation) -> float:
        """`finest`, except in those parts of a float64 function that may be narrower: they have float32's."""
        if self.finest >= FLOAT32_ROUNDOFF:
            return self.finest
        granted = max(self.of_dtype(equation.result.dtype), self.deliberate(equation)[0])
        return max(self.finest, min(granted, FLOAT32_ROUNDOFF))

    def accumulator_of(self, equation: Equation) -> float:
        """`accumulator`, with the same exception."""
        is_wide = self.finest < FLOAT32_ROUNDOFF
        return max(self.accumulator, self.finest_of(equation)) if is_wide else self.accumulator

    def deliberate(self, equation: Equation) -> tuple[float, float]:
        """The relative and the absolute error of an equation that is meant to be below `storage`."""
        params, fmt = equation.params, formats.FORMATS.get(equation.result.dtype)
        if not self.allows_casts or fmt is None:
            return 0.0, 0.0
        relative, absolute = 2.0**-fmt.precision, fmt.smallest / 2
        if equation.name == "reduce_precision":
            relative, absolute = max(relative, 2.0 ** -(params["mantissa_bits"] + 1)), 0.0
        elif equation.name == round_p.name and self.is_literal:
            relative, absolute = 2.0 ** -params["bits"], 0.0
        return (relative, absolute) if relative > self.storage else (0.0, 0.0)

    def summation(self, terms: int, accumulator: float | None = None) -> tuple[float, float]:
        """The error of a sum, as multiples of the sum of the terms' magnitudes and of the sum itself.

        Each of n additions is off by up to half a ULP of its partial sum. Where terms cancel, those
        errors add at random, which gives the square root. Where they do not, the errors can all fall
        one way. The divisors 4 and 6 are calibrated by `make verdicts`.
        """
        if not self.is_literal:
            # In blocks, a term passes through the additions of its own block and of the totals.
            terms = min(terms, SUM_BLOCK + terms // SUM_BLOCK)
        roundoff = accumulator or self.accumulator
        return roundoff * math.sqrt(terms) / 4, roundoff * terms / 6


def mark_what_feeds_a_dot(program: Program, feeds: bool = False) -> None:
    """Notes on each equation whether a later dot takes in its result, however indirectly."""
    upstream: set[Variable] = set()
    for equation in reversed(program.equations):
        is_upstream = feeds or not upstream.isdisjoint(equation.results)
        equation.cache[_FEEDS_A_DOT] = is_upstream
        for body in equation.bodies:
            mark_what_feeds_a_dot(body, is_upstream)
        nested = (each for body in equation.bodies for each in body.all_equations())
        if is_upstream or is_dot(equation) or any(map(is_dot, nested)):
            upstream.update(equation.operands)


def mark_recurrences(program: Program, steps: int = 1) -> None:
    """Notes on the equations of long loops which step they are. The copies of one in an unrolled loop
    are the same step. `steps` is how often the program itself is repeated."""

    def place(equation: Equation) -> Hashable:
        return equation.origin.line, equation.name, *(x.shape for x in equation.results)

    copies = Counter(place(equation) for equation in program.equations if equation.origin.line)
    for equation in program.equations:
        if steps >= _MANY_STEPS:
            equation.cache[_RECURRENCE] = equation
        elif copies[place(equation)] >= _MANY_UNROLLED:
            equation.cache[_RECURRENCE] = place(equation)
        repeats = _MANY_STEPS if equation.name == "while" else equation.params.get("length", 1)
        for body in equation.bodies:
            mark_recurrences(body, steps * repeats)
        if equation.name == "while" and equation.bodies:
            test = equation.bodies[0]
            for each in test.equations:
                each.cache[_LOOP_TEST] = [*each.results] == [*test.results]


def recurrence_step(equation: Equation) -> Hashable | None:
    """What identifies an equation in each pass of a long loop, or None if it is in no such loop."""
    return equation.cache.get(_RECURRENCE)


def is_loop_test(equation: Equation) -> bool:
    """Whether its result says if a `while` loop goes on."""
    return equation.cache.get(_LOOP_TEST, False)


def feeds_a_dot(equation: Equation) -> bool:
    return equation.cache[_FEEDS_A_DOT]


def is_dot(equation: Equation) -> bool:
    record = PRIMITIVES.get(equation.name)
    return record is not None and record.matrix_product in ("dot", "ragged dot")
