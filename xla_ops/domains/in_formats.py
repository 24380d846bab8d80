"""Runs a program with each result held in a float format, to show overflow and stalled sums."""

import numpy as np

from xla_ops.domains.reals import rounding_of
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation, Variable


class InFormats:
    """An observer that holds each result in a float format, where noise would not do.

    Noise is random, so it shows neither an overflow nor a sum that stalls because every term is
    rounded away.
    """

    def __init__(self, fmt: formats.FloatFormat | None, *, rounds: bool, headroom: float = 1):
        """Each result has its declared dtype, or `fmt` if that has less range. If not `rounds`, only
        the range counts, and that is narrowed by the factor `headroom` at each end."""
        self._fmt, self._rounds, self._headroom = fmt, rounds, headroom
        self.overflowed: Equation | None = None
        self.underflowed: Equation | None = None

    def __call__(self, equation: Equation, _: list[Array], results: list[Array]) -> list[Array]:
        if rounding_of(equation).is_exact:
            return results
        pairs = zip(results, equation.results, strict=True)
        return [self._held(equation, x, variable) for x, variable in pairs]

    def _held(self, equation: Equation, x: Array, variable: Variable) -> Array:
        fmt = formats.FORMATS.get(variable.dtype)
        if not (fmt and variable.is_float):
            return x
        if self._fmt and self._fmt.emax <= fmt.emax:
            fmt = self._fmt
        size = np.asarray(abs(x))
        # Devices flush the subnormals of formats with float32's range, and keep those of float16.
        least = fmt.tiny if fmt.max > 1e30 else fmt.smallest / 2
        over = (size > fmt.max / self._headroom) & (size < np.inf)
        under = (size < least * self._headroom) & (size > 0)
        if over.any():
            self.overflowed = self.overflowed or equation
        # The tail of an exponential underflows at any scale.
        if under.any() and not equation.name.startswith("exp"):
            self.underflowed = self.underflowed or equation
        if self._rounds:
            x = quad.cast(fmt.round(x.astype(float)), x.dtype)
        x = np.where(under, x * 0, x) if under.any() else x
        return np.where(over, np.sign(x) * np.inf, x) if over.any() else x
