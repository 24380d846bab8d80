"""Allows for the literals that tracing rounded, when a function is held against its formula.

A bfloat16 function holds 0.044715 as 0.0446777, which is no difference in its mathematics. So where
one program has a literal that the other's rounds to, both take the finer value. A literal with no such
counterpart, like 1/3 against a division by 3, is marked as uncertain by its rounding.
"""

from collections.abc import Sequence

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


def reconcile(own: ArrayFormula, formulas: Sequence[ArrayFormula]) -> None:
    """Fills in `literals` and `uncertain_literals` of a function's program and of its formulas."""
    ours, theirs = _constants([own]), _constants(formulas)
    for program, others in ((own, theirs), *((formula, ours) for formula in formulas)):
        for constant in _constants([program]):
            _reconcile_one(program, constant, others)


@np.errstate(all="ignore")
def _reconcile_one(program: ArrayFormula, constant: Constant, others: Sequence[Constant]) -> None:
    fmt, value = formats.FORMATS[constant.dtype], constant.array.astype(float)
    alike = [other for other in others if other.shape == constant.shape]
    # The other program's literals that are this one, but for rounding.
    finer = {
        other.array.astype(float).tobytes(): other.array.astype(float)
        for other in alike
        if np.array_equal(other.array.astype(constant.dtype), constant.array)
    }
    is_held_coarser = any(np.array_equal(constant.array.astype(o.dtype), o.array) for o in alike)
    if len(finer) == 1 and value.any() and np.isfinite(value).all():
        (program.literals[constant],) = finer.values()
    elif len(finer) > 1 or not (is_held_coarser or _looks_exact(value, fmt.precision)):
        program.uncertain_literals.append(constant)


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
