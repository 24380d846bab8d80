"""Mirrors the noise of an operand about its exact value, so that it does not cancel with itself."""

from collections import defaultdict

import numpy as np

from xla_ops.domains.arithmetic import (
    recurrence_step,
)
from xla_ops.domains.noise import Noisy, Unrounded
from xla_ops.domains.reals import rounding_of
from xla_ops.numbers.formats import Array
from xla_ops.program.interpreter import Domain
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Constant, Equation

# `Mirror` keeps at most so many bytes, so that memory does not grow with a model's depth.
MAX_MIRRORED = 1 << 26


class Mirror:
    """The exact second operand of each addition, product and quotient, to mirror its noise about.

    Without that, noise in a value that is used twice would cancel, as in x - x or x / x. A kernel
    may well compute the value twice, or take another way to it.

    The steps of a recurrence are left out. There an error grows or dies away by how it is fed back,
    and mirroring would turn that feedback round at random.
    """

    def __init__(self, earlier: "Mirror | None" = None) -> None:
        """`earlier` is that of the equations which ran before."""
        self.exact: dict[Equation, list[Array]] = defaultdict(
            list, earlier.exact if earlier else {}
        )
        self._room, self._full = MAX_MIRRORED, set[Equation]()

    def record(self, equation: Equation, operands: list[Array]) -> None:
        cancels = rounding_of(equation) is Rounding.ADDITION or equation.name in ("mul", "div")
        cancels = cancels and recurrence_step(equation) is None
        if cancels and equation.result.is_float and equation not in self._full:
            # A view keeps its whole base alive, and a broadcast takes no more than its base.
            value = operands[1]
            held = value.base if isinstance(value.base, np.ndarray) else value
            if held.nbytes > value.nbytes:
                value = held = value.copy()
            if held.nbytes > self._room:
                self._full.add(equation)
            else:
                self.exact[equation].append(value)
                self._room -= held.nbytes


class Mirrored(Domain[Array]):
    """A noisy domain, in which each equation that `Mirror` recorded is mirrored in exactly one of
    the samples 2k and 2k + 1."""

    def __init__(self, noisy: Noisy, mirror: Mirror, sample: int):
        self._noisy, self._sample = noisy, sample
        self._coins = np.random.default_rng(sample // 2)
        self._remaining = {equation: iter(values) for equation, values in mirror.exact.items()}

    def constant(self, constant: Constant) -> Array:
        return self._noisy.constant(constant)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        exact = next(self._remaining[equation], None) if equation in self._remaining else None
        if exact is None or any(isinstance(x, Unrounded) for x in operands):
            return self._noisy.apply(equation, operands)
        if (self._coins.random() < 0.5) == self._sample % 2:
            first, second = operands
            mirrored = 2 * exact - second
            # A factor or a divisor must not come near zero, where noise is no longer small.
            is_added = rounding_of(equation) is Rounding.ADDITION
            is_small = np.isfinite(exact) if is_added else abs(mirrored - exact) < abs(exact) / 2
            operands = [first, np.where(is_small, mirrored, second)]
        return self._noisy.apply(equation, operands)
