"""Judges a gradient at repeated eigenvalues or singular values.

The chain rule divides by their differences, so there the formula's noise is as large as the gradient, and
would excuse anything. But if the gradient is continuous, it hardly changes when the values are moved
well apart. The result is held against that change.
"""

from dataclasses import replace

import numpy as np

from xla_ops.catalog.primitives import linalg
from xla_ops.catalog.primitives.complexes import name_of_primitive
from xla_ops.domains.noise import GAIN
from xla_ops.domains.random_errors import RandomErrors
from xla_ops.domains.reals import record_of, rounding_of
from xla_ops.engine.metrics.array_scores import LIMIT, Scores
from xla_ops.engine.metrics.output import Output, holds_for_most
from xla_ops.engine.metrics.tolerance import distance
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation

# The position of the values among the results of each.
_SPECTRAL = {"eigh": 1, "svd": 0}
# Rounding a matrix splits a repeated value by up to so many roundings of the largest.
_SPLIT = 8
_SAMPLES = 4


def spectral_equations(formula: ArrayFormula) -> list[Equation]:
    return [each for each in formula.as_traced.all_equations() if each.name in _SPECTRAL]


def roundoff_of(equation: Equation) -> float:
    return 2.0 ** -formats.format_of(equation.result.dtype).precision


def spectra(output: Output) -> list[tuple[Array, float]]:
    """The eigenvalues or singular values of each of the formula's matrices, with their roundoff."""
    found = []

    def observer(equation: Equation, _: list[Array], results: list[Array]) -> list[Array]:
        name = name_of_primitive(equation)
        if name in _SPECTRAL and (values := results[_SPECTRAL[name]]).size:
            found.append((values.astype(float), roundoff_of(equation)))
        return results

    if spectral_equations(output.scorer.formula):
        output.call.forward.observed("spectra", observer)
    return found


def is_gradient_at_ties(output: Output) -> bool:
    return output.is_gradient and any(
        np.any(abs(np.diff(values)) <= _SPLIT * roundoff * abs(values).max(-1, keepdims=True))
        for values, roundoff in spectra(output)
    )


def with_ties_judged(output: Output, scores: Scores) -> Scores:
    """The scores of an output that has not failed so far, or else its failure at ties."""
    if output.call.has_nan or output.call.operands.exponent or not is_gradient_at_ties(output):
        return scores
    output.allow_for_kinks()
    judged = output.judged & np.isfinite(output.wide) & ~scores.undecided
    samples = [_moved_apart(output, seed) for seed in range(_SAMPLES)]
    change = np.max([abs(x - output.true).astype(float)[judged] for x in samples], initial=0)
    # A rule that switches to the limit at some distance from the tie keeps half of the digits.
    roundoff = max(map(roundoff_of, spectral_equations(output.scorer.formula)))
    unit = change + roundoff**0.5 * output.magnitude.largest
    score = (distance(output.got, output.want) / unit).astype(float)
    failing = judged & (score > LIMIT)
    if not (unit > 0 and failing.any()):
        return scores
    own = output.call.own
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
        size = GAIN * max(*roundoffs, arithmetic.cut(equation))
        return [errors.relative(x, size) for x in results]

    return output.formula.observed(("moved apart", seed), observer)[output.index]
