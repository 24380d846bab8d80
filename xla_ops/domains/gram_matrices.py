"""Finds where a program solves with a Gram matrix, such as `a.T @ a` in the normal equations.

A solve's backward error usually counts as part of the problem, since no method avoids it. That of a Gram
matrix is avoided by factorising `a`, which has only the root of its condition number. So the problem is
granted the backward error of `a` in its place. A Gram matrix with a ridge added is an ordinary matrix.
"""

from collections.abc import Mapping

from xla_ops.catalog.primitives.complexes import name_of_primitive
from xla_ops.program.primitives import is_move
from xla_ops.program.program import Equation, Program, Variable

# Keys of an equation's cache: whether it factorises or solves with a Gram matrix, and which of its
# operands such a matrix is made of.
IS_OF_GRAM, GRAM_FACTORS = "is of a Gram matrix", "factors of a Gram matrix"
_SOLVES = ("lu", "cholesky", "qr", "triangular_solve")
_SCALINGS = ("mul", "div", "neg", "convert_element_type")
_Sources = Mapping[Variable, frozenset[Variable]]


def mark_gram_matrices(program: Program) -> None:
    factors = _factors_solved_with(program, {})
    for equation in program.all_equations() if factors else ():
        equation.cache[GRAM_FACTORS] = factors.intersection(equation.operands)


def _factors_solved_with(program: Program, passed: _Sources) -> set[Variable]:
    """Marks the solves with Gram matrices, and returns the arrays that those are products of."""
    # For each Gram matrix or its factorisation, those arrays.
    grams = dict(passed)
    # For each array that only moves or scales others, the first of those.
    originals: dict[Variable, frozenset[Variable]] = {}
    found: set[Variable] = set()
    for equation in program.equations:
        floats = [x for x in equation.operands if x.is_float]
        for body in equation.bodies:
            # Whatever comes before them, a body's parameters are the last operands.
            pairs = zip(body.parameters[::-1], equation.operands[::-1], strict=False)
            found |= _factors_solved_with(body, {p: grams[x] for p, x in pairs if x in grams})
        if equation.bodies or not floats:
            continue
        sources = [originals.get(x, frozenset([x] if x.ndim > 1 else [])) for x in floats]
        factors: frozenset[Variable] = frozenset()
        if (name := name_of_primitive(equation)) in _SOLVES:
            factors = grams.get(floats[0], factors)
            equation.cache[IS_OF_GRAM] = bool(factors)
            found |= factors
        elif name == "dot_general" and len(sources) == 2:
            factors = sources[0] & sources[1]
        elif _keeps_gram(equation, floats, grams):
            factors = factors.union(*(grams.get(x, ()) for x in floats))
        if factors and name != "triangular_solve":
            grams |= dict.fromkeys(equation.results, factors)
        if name in _SCALINGS or is_move(equation):
            originals |= dict.fromkeys(equation.results, frozenset().union(*sources))
    return found


def _keeps_gram(equation: Equation, floats: list[Variable], grams: _Sources) -> bool:
    """Whether it only masks, scales, moves or symmetrises Gram matrices, if it takes any."""
    name = name_of_primitive(equation)
    if name == "select_n":
        return True
    if name in _SCALINGS:
        return all(x in grams for x in floats if x.size == equation.result.size)
    is_linear = is_move(equation) or name in ("add", "sub")
    return is_linear and all(x in grams for x in floats)
