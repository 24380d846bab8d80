"""Tells where a problem of linear algebra is so near to singular that any result could be right.

Noise measures errors only while they are proportional to their cause. At a singular matrix they are
not: a pivot of rounding errors may be anything, zero too, and so the result may be anything, NaN too.
The same holds for the eigenvector of a repeated eigenvalue.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xla_ops.catalog.primitives import linalg
from xla_ops.catalog.primitives.complexes import name_of_primitive
from xla_ops.domains.gram_matrices import IS_OF_GRAM
from xla_ops.domains.noise import GAIN
from xla_ops.domains.random_errors import RandomErrors
from xla_ops.domains.reals import record_of
from xla_ops.engine.metrics.array_scores import LIMIT, Scores
from xla_ops.engine.metrics.output import Output
from xla_ops.engine.metrics.ties import has_ties, roundoff_of, spectra, spectral_equations
from xla_ops.engine.metrics.vector_signs import is_right_with_other_signs
from xla_ops.engine.references.evaluation import Evaluation
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation
from xla_ops.records.comparisons import FailureCause

# The same errors are put in at two sizes this far apart. The results must move in that ratio, to
# within the factor `_LEEWAY`.
_RATIO, _LEEWAY = 8, 2
# `pinv` drops singular values below this many roundings of the largest, for each row.
_CUTOFF = 20


def unless_ill_posed(output: Output, scores: Scores) -> Scores:
    """The scores, or none if they are a failure that the problem excuses."""
    if not scores.cause:
        return scores
    if scores.has_gap:
        is_excused = _only_formula_cuts_rank(output) or _comes_of_broken_ties(output)
    else:
        tests = _only_formula_cuts_rank, _is_ill_posed, is_right_with_other_signs
        is_excused = any(test(output) for test in tests)
    if is_excused:
        return output.unjudged()
    return replace(scores, cause=partial(_cause, output, scores.cause))


def _cause(output: Output, usual: Callable[[], FailureCause]) -> FailureCause:
    """The device is not at fault where the function's own steps make a matrix singular."""
    cause = usual()
    if cause == "device" and (own := output.call.own):
        is_singular = _respond_out_of_proportion(own, as_computed=True)[output.number]
        return "equations" if is_singular else cause
    return cause


def _comes_of_broken_ties(output: Output) -> bool:
    """The true derivative is taken next to repeated eigenvalues, which leaves a small gap."""
    return (
        output.is_gradient
        and has_ties(output)
        and not (output.against_formula().score > LIMIT).any()
    )


def _only_formula_cuts_rank(output: Output) -> bool:
    """Whether a made-up matrix is singular, and the formula drops its small singular values, as
    `lstsq` and `pinv` do. A method for matrices of full rank, such as QR, has no answer there."""
    formula, own = output.scorer.formula, output.scorer.own
    if output.call.is_given or not spectral_equations(formula) or (own and spectral_equations(own)):
        return False
    equations = formula.as_traced.all_equations()
    if not any(e.name in ("gt", "ge", "lt", "le") and e.operands[0].is_float for e in equations):
        return False
    rows = max(max(e.operands[0].shape[-2:]) for e in spectral_equations(formula))
    return any(
        np.any(abs(values).min(-1) <= _CUTOFF * rows * roundoff * abs(values).max(-1))
        for values, roundoff in spectra(output)
    )


def _is_ill_posed(output: Output) -> bool:
    """A gradient is ill-posed where any result of its function is."""
    forward = output.call.forward
    if not output.is_gradient:
        return _respond_out_of_proportion(forward)[output.index]
    if any(_respond_out_of_proportion(forward)):
        return True
    # The chain rule is singular at repeated eigenvalues, even where the function is smooth. So a NaN
    # there is the method's fault, and not the problem's.
    if spectral_equations(forward.formula) and not np.isfinite(output.wide).all():
        return False
    return _respond_out_of_proportion(output.formula)[output.index]


def _respond_out_of_proportion(evaluation: Evaluation, *, as_computed: bool = False) -> list[bool]:
    """For each output, when only the factorisations and solves have errors.

    A Gram matrix has the square of its problem's condition number, so unless `as_computed` it gets the
    square of the roundoff.
    """
    if not any(map(_may_be_singular, evaluation.formula.as_traced.all_equations())):
        return [False for _ in evaluation.values]
    answers = []
    samples = [_sample(evaluation, gain, as_computed) for gain in (GAIN, GAIN * _RATIO)]
    for true, *moved in zip(evaluation.values, *samples, strict=True):
        is_finite = np.isfinite(true)
        if any((np.isfinite(x) != is_finite).any() for x in moved):
            answers.append(True)
            continue
        near, far = (
            abs(x[is_finite] * 1.0 - true[is_finite]).astype(float).max(initial=0) for x in moved
        )
        answers.append(not near * _RATIO / _LEEWAY <= far <= near * _RATIO * _LEEWAY)
    return answers


def _may_be_singular(equation: Equation) -> bool:
    return name_of_primitive(equation) in linalg.NAMES - {"expm"}


def _sample(evaluation: Evaluation, gain: float, as_computed: bool) -> list[Array]:
    errors = RandomErrors(0)

    def observer(equation: Equation, operands: list[Array], results: list[Array]) -> list[Array]:
        if not (_may_be_singular(equation) and (with_noise := record_of(equation).with_noise)):
            return results
        power = 2 if equation.cache.get(IS_OF_GRAM) and not as_computed else 1
        roundoff = gain * roundoff_of(equation) ** power
        return with_noise(
            equation,
            lambda x, size: errors.absolute(x, roundoff * size),
            *map(np.asarray, operands),
        )

    return evaluation.observed(("ill-posed", gain, as_computed), observer)
