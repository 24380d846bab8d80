"""The domain of values with rounding noise: a program as floating-point arithmetic might run it.

Each equation is evaluated over the reals, and its result is then moved at random by about as much as
its rounding could. How far a few such runs stray from the true value is the program's noise.
"""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xla_ops.domains.arithmetic import (
    FLOAT64_ROUNDOFF,
    SUM_BLOCK,
    Arithmetic,
    feeds_a_dot,
    is_dot,
    recurrence_step,
)
from xla_ops.domains.gram_matrices import GRAM_FACTORS, IS_OF_GRAM
from xla_ops.domains.random_errors import POOL, RandomErrors
from xla_ops.domains.reals import Reals, is_quantisation, record_of, rounding_of
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array
from xla_ops.program.interpreter import Domain
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Constant, Equation, Program, Variable

# Noise is put in at this many times its size, and the outcome is divided by it. So a few samples
# also flip the comparisons and roundings that real rounding errors only might.
GAIN = 4
# A library function such as `exp` may be off by two ULPs, which is four roundings.
_FUNCTION_ROUNDINGS = 4
# The smallest normal float16, over half of the smallest subnormal.
_FLOAT16_SUBNORMALS = 2**11
# A sum of this many terms, as in a 3 x 3 pool, may be written as plain additions, which each round.
_FEW_TERMS = 9
# n additions move a sum by at most n/2 roundings of the root of its terms' squares. If each term is off
# by this many times n roundings, the additions change the noise by under 1%, and are left out.
_DROWNS = 4
# The noise of a product of so many terms is several times the error of computing it in float64.
_MANY_TERMS = 32
_SOURCES = "sources of the operands"


class Unrounded(np.ndarray[Any, Any]):
    """Values that nothing has rounded: arguments and constants. Moving them about keeps the mark."""


def unrounded(x: Array) -> Array:
    return x.view(Unrounded) if isinstance(x, np.ndarray) and quad.is_real(x) else x


@dataclass(frozen=True)
class Noisy(Domain[Array]):
    exact: Reals
    arithmetic: Arithmetic
    errors: RandomErrors
    rounds_all: bool
    """Whether every equation rounds. If not, only the errors that any implementation is granted
    are put in: the formula's deliberate casts, what a matrix unit cuts off, and underflow."""
    _drifts: dict[Hashable, Array] = field(default_factory=dict)
    _passes: Counter[Hashable] = field(default_factory=Counter)

    def constant(self, constant: Constant) -> Array:
        value, roundoff = self.exact.constant(constant), self.arithmetic.intermediate
        if self.rounds_all and constant.is_float and roundoff > self.arithmetic.finest:
            # A kernel holds the formula's constants in its own format.
            fmt = formats.FORMATS[self.exact.literals.get(constant, constant.array).dtype]
            if roundoff > 2.0**-fmt.precision and (rounds := _is_inexact(value, roundoff)).any():
                return np.where(rounds, self.errors.relative(value, GAIN * roundoff / 2), value)
        return unrounded(value)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        rounding, arithmetic = rounding_of(equation), self.arithmetic
        if not self.rounds_all and equation.cache.get(GRAM_FACTORS):
            operands = self._with_backward_errors(equation, operands)
        if rounding is Rounding.NORMWISE:
            is_avoidable = equation.cache.get(IS_OF_GRAM) or not record_of(equation).is_conditioning
            if is_avoidable and not self.rounds_all:
                return self.exact.apply(equation, operands)
            return self._normwise(equation, operands)
        if rounding.is_exact or not equation.result.is_float:
            results = self.exact.apply(equation, operands)
            # NumPy gives the mark to the maximum of a constant and anything, as in a softmax.
            if rounding is Rounding.EXACT and not all(isinstance(x, Unrounded) for x in operands):
                return [np.asarray(x) if isinstance(x, Unrounded) else x for x in results]
            return results
        deliberate, smallest = arithmetic.deliberate(equation)
        usual = arithmetic.of_equation(equation) if self.rounds_all else 0.0
        if rounding is Rounding.CAST:
            is_harmless = not deliberate and usual <= arithmetic.of_dtype(
                equation.operands[0].dtype
            )
            if is_harmless or is_quantisation(equation):
                return self.exact.apply(equation, operands)
        elif not equation.result.ndim:
            usual = min(usual, arithmetic.finest_of(equation))
        roundoff, underflow = max(deliberate, usual), max(smallest, arithmetic.underflow)
        if rounding is Rounding.SUM:
            return [self._sum(equation, operands, roundoff, usual, underflow)]
        operands = self._moved(equation, operands, roundoff)
        if self.rounds_all and rounding is Rounding.FUNCTION:
            roundoff = max(roundoff, _FUNCTION_ROUNDINGS * arithmetic.finest_of(equation))
        elif self.rounds_all and rounding is Rounding.PRODUCT:
            factors = record_of(equation).terms(equation)
            roundoff += arithmetic.accumulator_of(equation) * math.sqrt(factors)
        (result,) = self.exact.nearly(equation, operands)
        result = self._rounded(result, operands, roundoff)
        if self.rounds_all and rounding is Rounding.ADDITION:
            result = self._drifted(equation, result)
        if underflow:
            if equation.name == "logistic":
                # It is 1 / (1 + exp(-x)), whose overflow loses every subnormal result.
                underflow *= _FLOAT16_SUBNORMALS
            # Underflow takes at most all of a value, and the noise's largest factor is 1.44.
            result = self.errors.absolute(
                result, np.minimum(GAIN * underflow, np.abs(result) / 1.45)
            )
        return [result]

    def _drifted(self, addition: Equation, result: Array) -> Array:
        """A loop that adds much the same term in each pass can round the same way each time.

        It is granted what `Arithmetic.summation` grants a sum for that: a share of the accumulator's
        rounding, and not of the addition's own, for as many passes as a block has terms.
        """
        if (step := recurrence_step(addition)) is None or self._passes[step] >= SUM_BLOCK:
            return result
        self._passes[step] += 1
        if step not in self._drifts:
            size = self.arithmetic.summation(1, self.arithmetic.accumulator_of(addition))[1]
            self._drifts[step] = self.errors.relative(
                np.ones(result.shape, result.dtype), GAIN * size
            )
        return np.asarray(result * self._drifts[step])

    def _normwise(self, equation: Equation, operands: list[Array]) -> list[Array]:
        """No method is more accurate than in norm, so this noise is put in even if not `rounds_all`."""
        with_noise, arithmetic = record_of(equation).with_noise, self.arithmetic
        roundoff = max(arithmetic.of_equation(equation), arithmetic.deliberate(equation)[0])
        assert with_noise

        def disturb(x: Array, size: Array | float) -> Array:
            return self.errors.absolute(np.asarray(x), GAIN * roundoff * size)

        return with_noise(equation, disturb, *map(np.asarray, operands))

    def _with_backward_errors(self, equation: Equation, operands: list[Array]) -> list[Array]:
        """Moves the factors of Gram matrices in norm, in the same way wherever each is used."""
        moved = []
        for x, variable in zip(operands, equation.operands, strict=True):
            if factor := equation.cache[GRAM_FACTORS].get(variable):
                if (key := (factor, x.shape)) not in self._drifts:
                    size = GAIN * self.arithmetic.of_dtype(variable.dtype)
                    self._drifts[key] = self.errors.absolute(np.zeros(x.shape), size)
                x = np.asarray(x + self._drifts[key] * np.abs(x).max(initial=0))
            moved.append(x)
        return moved

    def _rounded(self, result: Array, operands: list[Array], roundoff: float) -> Array:
        # Getting memory for a large array takes longer than the arithmetic on it.
        is_new = result.flags.writeable and not any(
            np.may_share_memory(result, x) for x in operands
        )
        return self.errors.relative(np.asarray(result), GAIN * roundoff, in_place=is_new)

    def _moved(self, equation: Equation, operands: list[Array], roundoff: float) -> list[Array]:
        """The operands, with the errors that a sound implementation may have made in them."""
        rounding, finest = rounding_of(equation), self.arithmetic.finest_of(equation)
        if self.rounds_all and rounding is Rounding.ADDITION:
            # A kernel may have scaled the terms before it adds them, so even arguments are inexact.
            sizes = [finest if isinstance(x, Unrounded) else 0.0 for x in operands]
        elif self.rounds_all and rounding is Rounding.FUNCTION:
            # As in exp2(x * log2(e)) for exp(x).
            sizes = [roundoff] * len(operands)
        elif equation.name in ("sin", "cos"):
            # An angle is as inexact as an input, even one that is computed from a position.
            sizes = [2 * finest]
        else:
            return operands
        return [
            self.errors.relative(x, GAIN * size) for x, size in zip(operands, sizes, strict=True)
        ]

    def _sum(
        self,
        equation: Equation,
        operands: list[Array],
        roundoff: float,
        usual: float,
        underflow: float,
    ) -> Array:
        arithmetic, cut = self.arithmetic, self.arithmetic.cut(equation)
        if is_dot(equation) and feeds_a_dot(equation):
            # It may round each term, as `sum(a * b)` does. That shows only where terms cancel. In a
            # last dot, such places are what gives a narrow accumulator away, so there it is not allowed.
            cut = max(cut, usual / 2)
        if arithmetic.compensates:
            # A compensated sum still rounds each term once, as it adds the correction to it.
            cut = max(cut, min(usual, arithmetic.finest))
        brought = rounding_in_operands(arithmetic, equation, self.rounds_all)
        # Beside an operand's own errors, those of a sixteenth their size change the noise by under 1%.
        if 16 * cut >= brought:
            operands = [self.errors.relative(x, GAIN * cut) for x in operands]
        record = record_of(equation)
        terms = record.terms(equation)
        of_terms, accumulator = max(cut, brought), arithmetic.accumulator_of(equation)
        is_coarse = self.rounds_all and accumulator >= FLOAT64_ROUNDOFF and terms >= _MANY_TERMS
        if record.matrix_product and is_coarse:
            operands = _in_float64_if_safe(operands)
        (result,) = self.exact.apply(equation, operands)
        spread: Array | float = underflow
        at_random, in_step = (
            arithmetic.in_unit(equation, terms) if record.matrix_product else (0, 0)
        )
        is_drowned = (
            record.matrix_product and _DROWNS * max(terms * accumulator, in_step) < of_terms
        )
        if self.rounds_all:
            is_short = terms <= _FEW_TERMS and arithmetic.rounds_sums
            in_own_dtype = (arithmetic.is_literal or is_short) and not record.matrix_product
            # A narrow sum is noisy enough to hide anything, so it gets only twice its usual error,
            # where all else gets eight times.
            if in_own_dtype:
                accumulator = max(roundoff / 4, accumulator)
            at_random, in_step = map(
                max, (at_random, in_step), arithmetic.summation(terms, accumulator)
            )
        if (at_random or in_step) and not is_drowned:
            # The integers of a scatter are indices, and those of a dot are terms.
            signed = "" if equation.name.startswith("scatter") else "i"
            magnitudes = [
                _magnitudes(x) if quad.is_real(x) or x.dtype.kind in signed else x for x in operands
            ]
            if record.matrix_product:
                magnitudes = _in_float64_if_safe(magnitudes)
            (total,) = self.exact.apply(equation, magnitudes)
            spread = np.asarray(spread + at_random * np.abs(total) + in_step * np.abs(result))
        # Equal operands are cut alike, and a cut toward zero shrinks every term. With two operands and
        # a limit of eight, a quarter of the cut allows the worst of that.
        if alike := arithmetic.cut(equation) / 4:
            spread = np.asarray(spread + alike * np.abs(result))
        if arithmetic.rounds_sums:
            result = self._rounded(result, operands, roundoff)
        if not np.any(spread != 0):
            return np.asarray(result)
        return self.errors.absolute(result, GAIN * spread)


def sure_rounding(arithmetic: Arithmetic, equation: Equation, rounds_all: bool = True) -> float:
    """The relative error that `Noisy` is sure to put into each element of an equation's result."""
    rounding, deliberate = rounding_of(equation), arithmetic.deliberate(equation)[0]
    if rounding is Rounding.CAST and not is_quantisation(equation):
        return deliberate
    is_relative = rounding.is_arithmetic and rounding is not Rounding.NORMWISE
    if not (is_relative and arithmetic.rounds_sums and equation.result.ndim):
        return 0.0
    if not rounds_all:
        return deliberate
    roundings = _FUNCTION_ROUNDINGS if rounding is Rounding.FUNCTION else 0
    return max(
        deliberate, arithmetic.of_equation(equation), roundings * arithmetic.finest_of(equation)
    )


def rounding_in_operands(arithmetic: Arithmetic, dot: Equation, rounds_all: bool = True) -> float:
    """The larger `sure_rounding` of the equations that computed a dot's operands."""
    roundings = (sure_rounding(arithmetic, each, rounds_all) for each in sources_of_operands(dot))
    return max(roundings, default=0.0)


def sources_of_operands(dot: Equation) -> list[Equation]:
    """What `mark_sources_of_dots` noted, which is nothing for any other equation."""
    return dot.cache.get(_SOURCES, [])


def mark_sources_of_dots(program: Program) -> None:
    """Notes on each dot the equations that computed its operands.

    If those round coarsely, their noise drowns that of the dot's additions, which costs a second product.
    """
    sources: dict[Variable, Equation] = {}
    for equation in program.equations:
        known = [sources[x] for x in equation.operands if x in sources]
        for body in equation.bodies:
            mark_sources_of_dots(body)
        if equation.name == "dot_general":
            equation.cache[_SOURCES] = known
        if equation.name in ("reshape", "transpose", "squeeze", "slice", "split") and known:
            sources |= dict.fromkeys(equation.results, known[0])
        elif len(equation.results) == 1 and equation.result.is_float and "record" in equation.cache:
            sources[equation.result] = equation


def _is_inexact(x: Array, roundoff: float) -> Array:
    """Where a format with this unit roundoff has too few bits for x, by Veltkamp's splitting."""
    scaled = x * (2 * roundoff / np.finfo(x.dtype).eps + 1)
    return (scaled - (scaled - x) != x) & np.isfinite(x)


def _magnitudes(x: Array) -> Array:
    """Weights and squares have no sign, and looking is quicker than a copy."""
    return x if x.size > POOL and x.min() >= 0 else np.abs(x)


def _in_float64_if_safe(operands: list[Array]) -> list[Array]:
    """Noise needs few digits, and a product in quad is slow."""
    narrow = [x.astype(float) if x.dtype == quad.QUAD else x for x in operands]
    is_safe = all(
        (abs(y) < 1e140).all() and not (x[abs(y) < 1e-140] != 0).any()
        for x, y in zip(operands, narrow, strict=True)
        if x is not y
    )
    return narrow if is_safe else operands
