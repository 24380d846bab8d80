"""Judges a gradient at repeated eigenvalues or singular values.

The chain rule divides by their differences, so there the formula's noise is as large as the gradient, and
would excuse anything. But if the gradient is continuous, it hardly changes when the values are moved
well apart. The result is held against that change.
"""

from dataclasses import replace

import numpy as np

from xla_ops.catalog.primitives import linalg
from xla_ops.catalog.primitives.complexes import name_of_primitive
from xla_ops.catalog.primitives.linalg import POSITION_OF_VALUES
from xla_ops.domains.random_errors import RandomErrors
from xla_ops.domains.reals import record_of, rounding_of
from xla_ops.engine.metrics.array_scores import LIMIT, Scores
from xla_ops.engine.metrics.magnitudes import distance
from xla_ops.engine.metrics.output import Output, holds_for_most
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation

# Rounding a matrix splits a repeated value by up to so many roundings of the largest.
_SPLIT = 8
_SAMPLES = 8


def spectral_equations(formula: ArrayFormula) -> list[Equation]:
    return [each for each in formula.as_traced.all_equations() if each.name in POSITION_OF_VALUES]


def roundoff_of(equation: Equation) -> float:
    return 2.0 ** -formats.format_of(equation.result.dtype).precision


def spectra(output: Output) -> list[tuple[Array, float]]:
    """The eigenvalues or singular values of each of the formula's matrices, with their roundoff."""
    found = []

    def observer(equation: Equation, _: list[Array], results: list[Array]) -> list[Array]:
        name = name_of_primitive(equation)
        if name in POSITION_OF_VALUES and (values := results[POSITION_OF_VALUES[name]]).size:
            found.append((values.astype(float), roundoff_of(equation)))
        return results

    if spectral_equations(output.scorer.formula):
        output.call.forward.observed("spectra", observer)
    return found


def has_ties(output: Output) -> bool:
    return any(
        np.any(abs(np.diff(values)) <= _SPLIT * roundoff * abs(values).max(-1, keepdims=True))
        for values, roundoff in spectra(output)
    )


def with_ties_judged(output: Output, scores: Scores) -> Scores:
    """The scores of an output that has not failed so far, or else its failure at ties."""
    call = output.call
    if not output.is_gradient or call.has_nan or call.operands.exponent or not has_ties(output):
        return scores
    output.allow_for_kinks()
    judged = output.judged & np.isfinite(output.wide) & ~scores.undecided
    # A rule that switches to the limit at some distance from the tie keeps half of the digits.
    roundoff = max(map(roundoff_of, spectral_equations(output.scorer.formula)))
    least, change = roundoff**0.5 * output.magnitude.largest, 0.0
    for seed in range(_SAMPLES):
        moves = abs(_moved_apart(output, seed) - output.true).astype(float)
        change = np.max(moves, initial=change, where=judged)
        unit = least + change
        score = (distance(output.got, output.want) / unit).astype(float)
        failing = judged & (score > LIMIT)
        if not (unit > 0 and failing.any()):
            return scores
    own = call.own
    has_gap = own is not None and holds_for_most(
        abs(own.values[output.number] - output.want) > LIMIT * unit, failing
    )
    return replace(
        scores,
        want=output.want,
        score=np.where(failing, score, scores.score),
        cause=lambda: "mathematics" if has_gap else "equations",
    )


def _moved_apart(output: Output, seed: int) -> Array:
    """The true gradient when each matrix is off in half of its digits, and all else is rounded."""
    errors, arithmetic = RandomErrors(seed), output.scorer.arithmetic(output.got.dtype, True)

    def observer(equation: Equation, operands: list[Array], results: list[Array]) -> list[Array]:
        if name_of_primitive(equation) in linalg.NAMES:
            (a, *rest), evaluate = operands, record_of(equation).evaluate
            assert evaluate
            size = roundoff_of(equation) ** 0.5 * abs(a).max(initial=0)
            return [*evaluate(equation, errors.absolute(a, size), *rest)]
        if rounding_of(equation).is_exact or not equation.result.is_float:
            return results
        roundoffs = arithmetic.of_equation(equation), arithmetic.deliberate(equation)[0]
        size = max(*roundoffs, arithmetic.cut(equation))
        if equation.name == "add":
            # Adding zero is exact. JAX's rule for `eigh` does it to the values before it subtracts them.
            is_exact = (operands[0] == 0) | (operands[1] == 0)
            return [np.where(is_exact, results[0], errors.relative(results[0], size))]
        return [errors.relative(x, size) for x in results]

    return output.formula.observed(("moved apart", seed), observer)[output.index]
