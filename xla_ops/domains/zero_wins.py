"""The reals, except that a zero factor gives zero whatever the other one is."""

from typing import Literal

import numpy as np

from xla_ops.domains.reals import Reals
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation

# What a zero factor turns into zero, where IEEE 754 gives NaN.
ZeroWins = Literal["never", "over_infinity", "always"]


class WhereZeroWins(Reals):
    def __init__(self, exact: Reals, over: ZeroWins):
        super().__init__(exact.dtype, exact.literals)
        self._over = over

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        results = super().apply(equation, operands)
        if equation.name not in ("mul", "div") or not equation.result.is_float:
            return results
        a, b = operands
        zero = (
            (a == 0) | (b == 0) if equation.name == "mul" else (a == 0) & (self._over == "always")
        )
        if self._over == "over_infinity":
            zero = zero & ~(np.isnan(a) | np.isnan(b))
        return [np.where(zero & np.isnan(results[0]), 0, results[0])]
