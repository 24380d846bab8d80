"""What an exact run notes on its way: overflow and underflow, masks, and the lengths of loops."""

from collections import Counter
from collections.abc import Container, Hashable

import numpy as np

from xla_ops.domains.arithmetic import is_loop_test, recurrence_step
from xla_ops.domains.least_noise import cancellation
from xla_ops.domains.loop_lengths import LoopLengths
from xla_ops.domains.mirror import Mirror
from xla_ops.domains.reals import Reals, rounding_of
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array, DType
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Equation

# These give a finite result where an operand is -inf, which is how a formula takes it as a mask.
_ABSORBING = (
    "exp",
    "exp2",
    "cumlogsumexp",
    "reduce_max",
    "reduce_window_max",
    "cummax",
    "argmax",
    "top_k",
)


class Watch:
    """An observer of an exact run. It may go on from that of a trunk."""

    def __init__(self, earlier: "Watch | None" = None, last_dots: Container[Equation] = ()):
        self._last_dots = last_dots
        self.cancellations: dict[Equation, Array] = {}
        """How much the terms cancel, in each of the `last_dots`."""
        self.mirror: Mirror = Mirror(earlier.mirror if earlier else None)
        self.loops: LoopLengths = LoopLengths(earlier.loops if earlier else None)
        self.flags: set[str] = {*earlier.flags} if earlier else set()
        self.masked: int = earlier.masked if earlier else 0
        self.passes: Counter[Hashable] = Counter(earlier.passes if earlier else ())
        """How often each addition of a recurrence has run."""

    def __call__(self, equation: Equation, args: list[Array], results: list[Array]) -> list[Array]:
        self.mirror.record(equation, args)
        if equation in self._last_dots:
            self.cancellations[equation] = cancellation(equation, args, results[0])
        if is_loop_test(equation):
            self.loops.note(equation, results[0])
        rounding = rounding_of(equation)
        step = recurrence_step(equation)
        if step is not None and rounding is Rounding.ADDITION and equation.result.is_float:
            self.passes[step] += 1
        if rounding.is_arithmetic and results[0].dtype == quad.QUAD:
            self.flags.update(_flags_in_quad(equation, args, results[0]))
        if equation.name in _ABSORBING:
            self.masked += int(np.count_nonzero(args[0] == -np.inf))
        return results

    def noting_flags(self, dtype: DType) -> np.errstate:
        if dtype == quad.QUAD:
            # The processor's flags then tell only of the float64 steps that emulate it.
            return np.errstate(all="ignore")
        return np.errstate(all="call", call=lambda kind, _: self.flags.add(kind))


def _flags_in_quad(equation: Equation, args: list[Array], result: Array) -> list[str]:
    """The flags for overflow and underflow, which quad does not raise.

    Such an infinity differs from a pole, and such a zero from a root, by being there at nearby
    finite operands too.
    """
    rounding = rounding_of(equation)
    suspect = np.isinf(result)
    if rounding in (Rounding.FUNCTION, Rounding.PRODUCT):
        suspect = suspect | (result == 0)
    if rounding is Rounding.NORMWISE or not suspect.any():
        return []
    nearby = [
        np.where(np.isfinite(x), x * (1 - 2.0**-40) + 2.0**-1000, 0.5) if quad.is_real(x) else x
        for x in args
    ]
    beyond = result[suspect & (Reals(quad.QUAD).apply(equation, nearby)[0] == result)]
    found = {"overflow": (beyond != 0).any(), "underflow": (beyond == 0).any()}
    return [flag for flag, is_raised in found.items() if is_raised]
