"""Finds the equation at which a compiled function parts from its equations run one by one."""

from collections.abc import Sequence
from functools import partial

import jax

from xla_ops.domains.device import OnDevice
from xla_ops.explaining.discrepancy import Discrepancy
from xla_ops.numbers.formats import Array
from xla_ops.program.interpreter import run
from xla_ops.program.program import Equation, Program


def first_to_differ(program: Program, discrepancy: Discrepancy) -> Equation | None:
    """By bisection, the equation with which a compiled start of the program first shows the error."""

    def shows(count: int) -> bool:
        return (
            discrepancy.share_in(_with_start_compiled(program, count, discrepancy.operands)) >= 0.5
        )

    sound, spoilt = 0, len(program.equations)
    if not spoilt or not shows(spoilt):
        return None
    while spoilt - sound > 1:
        middle = (sound + spoilt) // 2
        sound, spoilt = (sound, middle) if shows(middle) else (middle, spoilt)
    return program.equations[spoilt - 1]


def _with_start_compiled(program: Program, count: int, operands: Sequence[Array]) -> list[Array]:
    """The results if the first `count` equations are compiled together, and the rest run alone."""
    start, rest = program.split(count)
    return run(rest, OnDevice(), jax.jit(partial(run, start, OnDevice()))([*operands]))
