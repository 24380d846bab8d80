"""Finds where a program squares a condition number, as `a.T @ a` does in the normal equations.

A factorisation's backward error usually counts as part of the problem, since no method avoids it. That
of a Gram matrix is avoided by factorising `a`, so the problem is granted the backward error of `a` in its
place. This holds for a solve, and for eigenvalues whose root, logarithm or reciprocal is taken, since
those need the digits of the small ones.
"""

import math

import numpy as np

from xla_ops.catalog.primitives.complexes import name_of_primitive
from xla_ops.catalog.primitives.linalg import POSITION_OF_VALUES
from xla_ops.numbers import formats
from xla_ops.program.primitives import is_move
from xla_ops.program.program import Constant, Equation, Program, Variable

# Keys of an equation's cache: whether it factorises or solves with a Gram matrix, and the factor of
# such a matrix that each of its operands is.
IS_OF_GRAM, GRAM_FACTORS = "is of a Gram matrix", "factors of a Gram matrix"
_SOLVES = ("lu", "cholesky", "qr", "triangular_solve")
_SCALINGS = ("mul", "div", "neg", "convert_element_type")
_SUMS = ("add", "sub", "scatter-add", "reduce_sum")
# A ridge makes an ordinary matrix of a Gram matrix, unless adding it to 1 loses this share of its bits.
_SWALLOWED_BITS = 0.75
_Sources = dict[Variable, frozenset[Variable]]


def mark_gram_matrices(program: Program) -> None:
    equations = program.all_equations()
    if not any(name_of_primitive(each) in (*_SOLVES, *POSITION_OF_VALUES) for each in equations):
        return
    firsts = _computed_before(equations)
    factors = _factors_solved_with(program, {}, firsts)
    for equation in equations if factors else ():
        named = {x: firsts.get(x, x) for x in equation.operands}
        equation.cache[GRAM_FACTORS] = {x: first for x, first in named.items() if first in factors}


def _computed_before(equations: list[Equation]) -> dict[Variable, Variable]:
    """For each value, the first that is computed in the same way, as in `f(x).T @ f(x)`."""
    firsts: dict[Variable, Variable] = {}
    seen: dict[object, Equation] = {}

    def identity(x: Variable) -> object:
        if isinstance(x, Constant) and isinstance(x.array, np.ndarray):
            return x.dtype, x.shape, x.array.tobytes()
        return firsts.get(x, x)

    for equation in equations:
        key = equation.name, str(equation.params), *map(identity, equation.operands)
        firsts.update(zip(equation.results, seen.setdefault(key, equation).results, strict=True))
    return firsts


def _factors_solved_with(
    program: Program, grams: _Sources, firsts: dict[Variable, Variable]
) -> set[Variable]:
    """Marks the solves with Gram matrices, and returns the arrays that those are products of.

    It adds to `grams` those arrays for each Gram matrix or its factorisation. A negligible term counts as
    the Gram matrix of no array.
    """
    grams |= dict.fromkeys(_negligible(program), frozenset())
    # For each array that only moves or scales others, the first of those.
    originals: _Sources = {}
    found: set[Variable] = set()
    for equation in program.equations:
        name, floats = name_of_primitive(equation), [x for x in equation.operands if x.is_float]
        if equation.bodies and name not in _SUMS:
            for body in equation.bodies:
                # Whatever comes before them, a body's parameters are the last operands.
                pairs = zip(body.parameters[::-1], equation.operands[::-1], strict=False)
                inside = {parameter: grams[x] for parameter, x in pairs if x in grams}
                found |= _factors_solved_with(body, inside, firsts)
                pairs = zip(equation.results, body.results, strict=False)
                grams |= {result: inside[x] for result, x in pairs if inside.get(x)}
            continue
        sources = [originals.get(x, frozenset([firsts.get(x, x)])) for x in floats]
        factors = _factors_of_product(equation, sources)
        if name in _SOLVES or _needs_small_values(equation, program):
            factors = grams.get(floats[0], factors)
            equation.cache[IS_OF_GRAM] = bool(factors)
            found |= factors
        elif _keeps_gram(equation, floats, grams):
            factors = factors.union(*(grams.get(x, ()) for x in floats))
        if factors and name not in ("triangular_solve", *POSITION_OF_VALUES):
            grams |= dict.fromkeys(equation.results, factors)
        if name in _SCALINGS or is_move(equation):
            originals |= dict.fromkeys(equation.results, frozenset().union(*sources))
    return found


def _factors_of_product(
    equation: Equation, sources: list[frozenset[Variable]]
) -> frozenset[Variable]:
    """The arrays on both sides of a matrix product or an outer product. A vector in the first is a weight."""
    if len(sources) != 2 or equation.name not in ("dot_general", "mul"):
        return frozenset()
    is_outer = all(x.size < equation.result.size for x in equation.operands)
    if equation.name == "mul" and not is_outer:
        return frozenset()
    return frozenset(x for x in sources[0] & sources[1] if x.ndim >= (1 if is_outer else 2))


def _keeps_gram(equation: Equation, floats: list[Variable], grams: _Sources) -> bool:
    """Whether it only masks, scales, moves or adds Gram matrices, if it takes any."""
    name = name_of_primitive(equation)
    if name in _SCALINGS:
        return all(x in grams for x in floats if x.size == equation.result.size)
    is_linear = is_move(equation) or name in _SUMS
    return name == "select_n" or (is_linear and all(x in grams for x in floats))


def _negligible(program: Program) -> set[Variable]:
    """The values that tiny constants make too small for a ridge, if all else is about 1."""
    sizes: dict[Variable, float] = {}
    for equation in program.equations:
        floats = [x for x in equation.operands if x.is_float]
        for constant in (x for x in floats if isinstance(x, Constant)):
            sizes[constant] = float(abs(constant.array).max(initial=0))
        name, taken = equation.name, [sizes.get(x, 1.0) for x in floats]
        if name == "mul":
            sizes[equation.result] = math.prod(taken)
        elif name in ("convert_element_type", "select_n", *_SUMS) or is_move(equation):
            sizes |= dict.fromkeys(equation.results, max(taken, default=1.0))
    fmts = {x: formats.FORMATS[x.dtype] for x in sizes if x.dtype in formats.FORMATS}
    return {x for x, fmt in fmts.items() if sizes[x] < 2 ** (-_SWALLOWED_BITS * fmt.precision)}


def _needs_small_values(factorisation: Equation, program: Program) -> bool:
    """Whether it is an `eigh` or an `svd` whose values get a root, a logarithm or a reciprocal."""
    if (position := POSITION_OF_VALUES.get(name_of_primitive(factorisation))) is None:
        return False
    values = {factorisation.results[position]}
    for equation in (each for each in program.equations if values.intersection(each.operands)):
        name = equation.name
        if name in ("sqrt", "rsqrt", "log", "pow") or equation.params.get("y", 0) < 0:
            return True
        if name == "div" and equation.operands[1] in values:
            return True
        if is_move(equation) or name in ("abs", "max", "clamp", "select_n", "sort", *_SCALINGS):
            values.update(equation.results)
    return False
