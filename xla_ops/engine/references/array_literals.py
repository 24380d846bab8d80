"""Allows for the literals that tracing rounded, when a function is held against its formula.

A bfloat16 function holds 0.044715 as 0.0446777, which is no difference in its mathematics. So where
one program has a literal that the other's rounds to, both take the finer value. A literal with no such
counterpart, like 1/3 against a division by 3, is marked as uncertain by its rounding.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.patterns import Dataflow
from xla_ops.program.program import Constant, Equation, Program

# Where a function's behaviour changes: at what it compares with, and at what it adds or subtracts.
_THRESHOLDS = ("lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp", "add", "sub")
# A larger constant is a mask or the start of a maximum, and a smaller one guards against zero.
_LEAST_THRESHOLD, _GREATEST_THRESHOLD = 1e-12, 1e8
# So many values tell two weights apart, which spares a pass over all the others.
_FEW = 32


def reconcile(own: ArrayFormula, formulas: Sequence[ArrayFormula]) -> None:
    """Fills in `literals` and `uncertain_literals` of a function's program and of its formulas."""
    ours, theirs = _constants([own]), _constants(formulas)
    fingerprints = cache(_fingerprints)
    for program, others in ((own, theirs), *((formula, ours) for formula in formulas)):
        rounded = (c for c in _constants([program]) if not _is_too_narrow(program, c))
        unmatched = [c for c in rounded if _is_unmatched(program, c, others)]
        known: set[int] = set()
        if any(map(fingerprints, unmatched)):
            known = known.union(*(lines for other in others for lines in fingerprints(other)))
        program.uncertain_literals += [
            c for c in unmatched if not any(lines <= known for lines in fingerprints(c))
        ]


def _is_too_narrow(formula: ArrayFormula, constant: Constant) -> bool:
    """Tracing a float64 function rounds no literal to float32, so such a one is the author's own."""
    ends = (*formula.program.parameters, *formula.program.results)
    dtypes = {x.dtype for x in ends if x.is_float}
    return dtypes == {formats.FLOAT64} and constant.dtype != formats.FLOAT64


@np.errstate(all="ignore")
def _is_unmatched(program: ArrayFormula, constant: Constant, others: Sequence[Constant]) -> bool:
    """Whether it may have been rounded from what is not known. If that is known, it is noted."""
    value = constant.array
    alike = [other.array for other in others if other.shape == constant.shape]
    # The other program's literals that are this one, but for rounding.
    finer: list[Array] = []
    for other in alike:
        if _rounds_to(other, value) and not any(_are_equal(other, each) for each in finer):
            finer.append(other)
    if len(finer) > 1:
        return True
    if finer and finer[0].dtype == value.dtype:
        return False
    if finer and value.any() and np.isfinite(value).all():
        program.literals[constant] = finer[0]
        return False
    if any(_rounds_to(value, other) for other in alike):
        return False
    precision = formats.FORMATS[constant.dtype].precision
    return not all(_looks_exact(x.astype(float), precision) for x in (value.flat[:_FEW], value))


def _rounds_to(x: Array, rounded: Array) -> bool:
    if x.dtype == rounded.dtype and x.__array_interface__ == rounded.__array_interface__:
        return True
    pairs = (x.flat[:_FEW], rounded.flat[:_FEW]), (x, rounded)
    return all(np.array_equal(a.astype(b.dtype, copy=False), b) for a, b in pairs)


def _are_equal(a: Array, b: Array) -> bool:
    return _rounds_to(a, b) and _rounds_to(b, a)


@np.errstate(all="ignore")
def _fingerprints(constant: Constant) -> list[set[int]]:
    """For each long axis, a hash of the values in each line along it.

    Transposing, splitting or stacking weights leaves their lines along some axis whole. So if the
    other program has all of those lines, it holds the same data, and nothing was rounded.
    """
    axes = [axis for axis, length in enumerate(constant.shape) if length >= _FEW]
    if not axes:
        return []
    hashes = formats.bits(constant.array.astype(np.float32))
    for shift in (15, 13):
        hashes ^= hashes >> shift
        hashes *= np.uint32(0x9E3779B1)
    return [set(hashes.sum(axis, np.uint64).ravel().tolist()) for axis in axes]


def _looks_exact(value: Array, precision: int) -> bool:
    """Whether it is an integer that the format holds, or uses only half of the significand."""
    finite = value[np.isfinite(value)]
    is_integer = (finite == np.rint(finite)) & (abs(finite) <= 2**precision)
    is_short = np.modf(np.frexp(finite)[0] * 2 ** (precision // 2))[0] == 0
    return bool(np.all(is_integer | is_short))


def _constants(programs: Sequence[ArrayFormula]) -> list[Constant]:
    """The float constants of some programs, each once."""
    operands = (x for each in programs for e in each.program.all_equations() for x in e.operands)
    floats = (x for x in operands if isinstance(x, Constant) and x.dtype in formats.FORMATS)
    return [constant for constant in dict.fromkeys(floats) if constant.size]


def thresholds(programs: Sequence[ArrayFormula]) -> list[float]:
    """The magnitudes of the constants at which these programs may change their behaviour."""
    found: set[float] = set()
    for formula in programs:
        equations = formula.program.all_equations()
        flow = Dataflow(Program([], equations, []), _passes_on)
        for equation in equations:
            for operand in flow.operands(equation) if _has_threshold(equation) else ():
                if isinstance(operand, Constant) and operand.size == 1:
                    found.add(abs(float(operand.array.flat[0])))
    return sorted(x for x in found if _LEAST_THRESHOLD <= x <= _GREATEST_THRESHOLD)


def _has_threshold(equation: Equation) -> bool:
    return equation.name in _THRESHOLDS and equation.operands[0].is_float


def _passes_on(equation: Equation) -> bool:
    return equation.name in ("broadcast_in_dim", "convert_element_type", "reshape", "copy")
