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
from xla_ops.catalog.primitives.complexes import WHOLE
from xla_ops.domains.noise import GAIN
from xla_ops.domains.random_errors import RandomErrors
from xla_ops.domains.reals import record_of
from xla_ops.engine.metrics.array_scores import LIMIT, Scores
from xla_ops.engine.metrics.output import Output
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.references.evaluation import Evaluation
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation
from xla_ops.records.comparisons import FailureCause

# The same errors are put in at two sizes this far apart. The results must move in that ratio, to
# within the factor `_LEEWAY`.
_RATIO, _LEEWAY = 8, 2
# `pinv` drops singular values below this many roundings of the largest, for each row.
_CUTOFF = 20
# The position of the values among the results of each.
_SPECTRAL = {"eigh": 1, "svd": 0}


def unless_ill_posed(output: Output, scores: Scores) -> Scores:
    """The scores, or none if they are a failure that the problem excuses."""
    if not scores.cause:
        return scores
    is_excused = _only_formula_cuts_rank(output) or (
        _comes_of_broken_ties(output) if scores.has_gap else _is_ill_posed(output)
    )
    if is_excused:
        return output.unjudged()
    return replace(scores, cause=partial(_cause, output, scores.cause))


def _cause(output: Output, usual: Callable[[], FailureCause]) -> FailureCause:
    """The device is not at fault where the function's own steps make a matrix singular."""
    cause = usual()
    if cause == "device" and (own := output.call.own):
        return "equations" if _respond_out_of_proportion(own)[output.number] else cause
    return cause


def _comes_of_broken_ties(output: Output) -> bool:
    """The true derivative is taken next to repeated eigenvalues, which leaves a small gap."""
    if not output.is_gradient:
        return False
    has_ties = any(
        np.any(abs(np.diff(values)) <= roundoff * abs(values).max(-1, keepdims=True))
        for values, roundoff in _spectra(output)
    )
    return has_ties and not (output.against_formula().score > LIMIT).any()


def _only_formula_cuts_rank(output: Output) -> bool:
    """Whether a made-up matrix is singular, and the formula drops its small singular values, as
    `lstsq` and `pinv` do. A method for matrices of full rank, such as QR, has no answer there."""
    formula, own = output.scorer.formula, output.scorer.own
    if output.call.is_given or not _has_spectrum(formula) or (own and _has_spectrum(own)):
        return False
    equations = formula.as_traced.all_equations()
    if not any(e.name in ("gt", "ge", "lt", "le") and e.operands[0].is_float for e in equations):
        return False
    rows = max(max(e.operands[0].shape[-2:]) for e in equations if e.name in _SPECTRAL)
    return any(
        np.any(abs(values).min(-1) <= _CUTOFF * rows * roundoff * abs(values).max(-1))
        for values, roundoff in _spectra(output)
    )


def _spectra(output: Output) -> list[tuple[Array, float]]:
    """The eigenvalues or singular values of each of the formula's matrices, with their roundoff."""
    found = []

    def observer(equation: Equation, _: list[Array], results: list[Array]) -> list[Array]:
        name = _name(equation)
        if name in _SPECTRAL and (values := results[_SPECTRAL[name]]).size:
            found.append((values.astype(float), _roundoff(equation)))
        return results

    if _has_spectrum(output.scorer.formula):
        output.call.forward.observed("spectra", observer)
    return found


def _has_spectrum(formula: ArrayFormula) -> bool:
    return any(equation.name in _SPECTRAL for equation in formula.as_traced.all_equations())


def _roundoff(equation: Equation) -> float:
    return 2.0 ** -formats.format_of(equation.result.dtype).precision


def _is_ill_posed(output: Output) -> bool:
    """A gradient is ill-posed where any result of its function is."""
    forward = output.call.forward
    if not output.is_gradient:
        return _respond_out_of_proportion(forward)[output.index]
    if any(_respond_out_of_proportion(forward)):
        return True
    # The chain rule is singular at repeated eigenvalues, even where the function is smooth. So a NaN
    # there is the method's fault, and not the problem's.
    if _has_spectrum(forward.formula) and not np.isfinite(output.wide).all():
        return False
    return _respond_out_of_proportion(output.formula)[output.index]


def _respond_out_of_proportion(evaluation: Evaluation) -> list[bool]:
    """For each output, when only the factorisations and solves have errors."""
    if not any(map(_may_be_singular, evaluation.formula.as_traced.all_equations())):
        return [False for _ in evaluation.values]
    answers = []
    samples = _sample(evaluation, GAIN), _sample(evaluation, GAIN * _RATIO)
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
    return _name(equation) in linalg.NAMES - {"expm"}


def _name(equation: Equation) -> str:
    """That of its primitive, even if it has been rewritten for the parts of complex numbers."""
    return equation.params.get(WHOLE, equation).name


def _sample(evaluation: Evaluation, gain: float) -> list[Array]:
    errors = RandomErrors(0)

    def observer(equation: Equation, operands: list[Array], results: list[Array]) -> list[Array]:
        if not (_may_be_singular(equation) and (with_noise := record_of(equation).with_noise)):
            return results
        roundoff = gain * _roundoff(equation)
        return with_noise(
            equation,
            lambda x, size: errors.absolute(x, roundoff * size),
            *map(np.asarray, operands),
        )

    return evaluation.observed(("ill-posed", gain), observer)
