"""A formula's values at one input, and how far noise moves them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from xla_ops.domains.noise import (
    GAIN,
    SINGLE,
    Arithmetic,
    Mirror,
    Mirrored,
    Noisy,
    RandomErrors,
    unrounded,
)
from xla_ops.domains.reals import Reals, rounding_of
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers.formats import FORMATS, Array, FloatFormat
from xla_ops.program.interpreter import Domain, Observer, run
from xla_ops.program.program import Equation, is_float

# With steps of this size, NumPy spends most of its time without Python's lock.
_WORTH_THREADS = 1 << 17
# What a zero factor turns into zero, where IEEE 754 gives NaN.
ZeroWins = Literal["never", "over_infinity", "always"]


class _ZeroWins(Reals):
    def __init__(self, dtype: Any, over: ZeroWins):
        super().__init__(dtype)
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


class Evaluation:
    def __init__(
        self, formula: ArrayFormula, operands: Sequence[Any], zero_wins: ZeroWins, *, extended: bool
    ):
        """If `extended`, what leaves float64's range is tried again in `longdouble`."""
        self.formula, self._operands = formula, operands
        self._exact = Reals()
        self._sums: dict[Any, tuple[int, list[Array], list[Array]]] = {}
        self._evaluate()
        if self.out_of_range and extended:
            self._exact = Reals(np.longdouble)
            self._evaluate()
        if zero_wins != "never" and not self.out_of_range and any(map(_has_nan, self.values)):
            self._exact = _ZeroWins(self._exact.dtype, zero_wins)
            self._evaluate()

    def _evaluate(self) -> None:
        flags: set[str] = set()
        self._mirror = Mirror()
        with np.errstate(all="call", call=lambda kind, _: flags.add(kind)):
            self.values = self._run(self._exact, observer=self._mirror.record)
        finite = all(np.isfinite(value).all() for value in self.values)
        self.out_of_range = "overflow" in flags or ("underflow" in flags and not finite)
        """Whether a value that is not finite may be so only for want of range."""

    def _run(
        self,
        domain: Domain[Array],
        change: Callable[[Array, Any], Array] = lambda x, _: x,
        observer: Observer[Array] | None = None,
    ) -> list[Array]:
        """`change` is applied to each float operand, and is told its dtype."""
        args = [
            change(self._exact.value(x), x.dtype) if is_float(x.dtype) else self._exact.value(x)
            for x in self._operands
        ]
        results = map(np.asarray, run(self.formula.program, domain, args, observer))
        with np.errstate(all="ignore"):
            return [x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x for x in results]

    @np.errstate(all="ignore")
    def deviations(self, arithmetic: Arithmetic, count: int, *, of_steps: bool) -> list[Array]:
        """The root mean square of `count` deviations: under the rounding of every step, or under
        that of the inputs alone. It is infinite where a step, or every sample, left its domain."""

        @np.errstate(all="ignore")
        def sample(number: int) -> list[Array]:
            noise = RandomErrors([number, of_steps])
            noisy = Noisy(self._exact, arithmetic, noise, every_step=of_steps)

            def rounded(x: Array, dtype: Any) -> Array:
                x, unit = unrounded(x), arithmetic.unit(dtype)
                if of_steps:
                    # An operand that is finer than the steps may be narrowed to them.
                    return noise.relative(
                        x, GAIN * unit * (unit > 2.0 ** -FORMATS[dtype].precision)
                    )
                summed = arithmetic.summation(self.formula.longest_sum, SINGLE)
                return noise.relative(x, GAIN * (2 * unit + summed))

            return self._run(Mirrored(noisy, self._mirror, number) if of_steps else noisy, rounded)

        zeros = [np.zeros(value.shape) for value in self.values]
        done, squares, valid = self._sums.get((arithmetic, of_steps), (0, zeros, zeros))
        threads = min(os.cpu_count() or 1, 2) if self.formula.largest >= _WORTH_THREADS else 1
        with ThreadPoolExecutor(threads) as pool:
            for results in (pool.map if threads > 1 else map)(sample, range(done, count)):
                gaps = [x.astype(float) - y for x, y in zip(results, self.values, strict=True)]
                valid = [n + np.isfinite(gap) for n, gap in zip(valid, gaps, strict=True)]
                squares = [
                    np.hypot(s, np.where(np.isfinite(g), g, 0))
                    for s, g in zip(squares, gaps, strict=True)
                ]
        self._sums[arithmetic, of_steps] = (done := max(done, count)), squares, valid
        return [
            np.where(n >= (done if of_steps else 1), s / np.sqrt(n) / GAIN, np.inf)
            for s, n in zip(squares, valid, strict=True)
        ]

    @np.errstate(all="ignore")
    def jumps(self) -> list[Array]:
        """How far each value moves when the inputs move by next to nothing, to either side."""

        def nudged(side: int) -> list[Array]:
            noise = RandomErrors(0)
            return self._run(
                self._exact, lambda x, _: noise.absolute(x, side * (abs(x) * 2.0**-42 + 1e-60))
            )

        triples = zip(self.values, nudged(1), nudged(-1), strict=True)
        return [np.maximum(abs(a - y), abs(b - y)) for y, a, b in triples]

    @np.errstate(all="ignore")
    def without_nan(self) -> list[list[Array]]:
        """The values with a large, a small and a negative number in the place of each NaN."""

        def stand_in(factor: float) -> Callable[[Array, Any], Array]:
            return lambda x, _: np.where(
                np.isnan(x), factor * (1 + abs(x[np.isfinite(x)]).max(initial=0)), x
            )

        return [self._run(self._exact, stand_in(factor)) for factor in (3, 0.01, -3)]

    @np.errstate(all="ignore")
    def within(self, fmt: FloatFormat) -> list[Array]:
        """The values if each step overflows and underflows as `fmt` does."""

        def limited(equation: Equation, _: list[Array], results: list[Array]) -> list[Array]:
            if rounding_of(equation).is_exact or not equation.result.is_float:
                return results
            return [
                np.where(abs(x) > fmt.max, x * np.inf, np.where(abs(x) < fmt.tiny, x * 0, x))
                for x in results
            ]

        return self._run(Reals(self._exact.dtype), observer=limited)


def _has_nan(values: Array) -> bool:
    return bool(np.isnan(values).any())
