"""A lower bound on the noise of a result, which takes no sample.

Independent errors add in squares, so the noise of a program is at least that of its last few
equations. Most results of a sound function lie well within that, and then nothing need be sampled.
"""

import math

import numpy as np

from xla_ops.domains.arithmetic import Arithmetic
from xla_ops.domains.noise import rounding_in_operands, sure_rounding
from xla_ops.domains.reals import is_quantisation, record_of
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation, Program, Variable

_LAYOUTS = ("reshape", "squeeze", "transpose")
# These hand the relative error of an operand on to their result, element by element.
_CARRIERS = (*_LAYOUTS, "convert_element_type", "copy", "neg", "mul", "div")


def last_steps(program: Program) -> list[list[Equation]]:
    """For each result, the equations whose relative errors reach it unchanged, the last one first."""
    sources = {e.result: e for e in program.equations if len(e.results) == 1 and not e.bodies}

    def steps_to(variable: Variable) -> list[Equation]:
        steps = []
        while variable.is_float and (equation := sources.get(variable)):
            steps.append(equation)
            if equation.name not in _CARRIERS or is_quantisation(equation):
                break
            variable = max(equation.operands, key=lambda operand: operand.size)
        return steps

    return [*map(steps_to, program.results)]


@np.errstate(all="ignore")
def cancellation(dot: Equation, operands: list[Array], result: Array) -> Array:
    """How many times larger the relative error of a product is than independent ones in its terms."""
    evaluate = record_of(dot).evaluate
    assert evaluate
    squares = evaluate(dot, *(np.square(np.asarray(x), dtype=np.float64) for x in operands))
    factor = np.sqrt(squares) / np.abs(result)
    return np.where(np.isfinite(factor), factor, 0)


def relative_noise(
    steps: list[Equation], arithmetic: Arithmetic, of_dot: Array | None
) -> Array | float:
    """The root mean square of the relative error that these last steps are granted.

    `of_dot` is the `cancellation` of the earliest step, if that is a dot and it was worked out.
    """
    own = math.hypot(*(sure_rounding(arithmetic, step) for step in steps))
    if of_dot is None:
        return own
    for step in reversed(steps[:-1]):
        if step.name in _LAYOUTS:
            evaluate = record_of(step).evaluate
            assert evaluate
            of_dot = np.asarray(evaluate(step, of_dot))
        of_dot = np.broadcast_to(of_dot, step.result.shape)
    return np.hypot(own, rounding_in_operands(arithmetic, steps[-1]) * of_dot)
