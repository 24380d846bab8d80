"""A formula's values at one input, and how far noise moves them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from xla_ops.catalog.primitives.scalar import exactly, rule_of, widened
from xla_ops.domains.noise import GAIN, SINGLE, Arithmetic, Mirror, RandomErrors, Unrounded, noisy
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers.formats import FORMATS, Array, FloatFormat
from xla_ops.program.program import Apply, Equation, is_float

# With steps of this size, NumPy spends most of its time without Python's lock.
_WORTH_THREADS = 1 << 17
# What a zero factor turns into zero, where IEEE 754 gives NaN.
ZeroWins = Literal["never", "over_infinity", "always"]


def _zero_wins(over: ZeroWins) -> Apply:
    def apply(step: Equation, args: list[Any]) -> list[Any]:
        results = exactly(step, args)
        if step.name not in ("mul", "div") or results[0].dtype.kind != "f":
            return results
        a, b = args
        zero = (a == 0) | (b == 0) if step.name == "mul" else (a == 0) & (over == "always")
        if over == "over_infinity":
            zero = zero & ~(np.isnan(a) | np.isnan(b))
        return [np.where(zero & np.isnan(results[0]), 0, results[0])]

    return apply


class Evaluation:
    def __init__(
        self, formula: ArrayFormula, operands: Sequence[Any], zero_wins: ZeroWins, *, extended: bool
    ):
        """If `extended`, what leaves float64's range is tried again in `longdouble`."""
        self.formula, self._operands = formula, operands
        self._apply: Apply = exactly
        self._wide: Any = np.float64
        self._sums: dict[Any, tuple[int, list[Array], list[Array]]] = {}
        self._evaluate()
        if self.out_of_range and extended:
            self._wide = np.longdouble
            self._evaluate()
        if zero_wins != "never" and not self.out_of_range and any(map(_has_nan, self.values)):
            self._apply = _zero_wins(zero_wins)
            self._evaluate()

    def _evaluate(self) -> None:
        flags: set[str] = set()
        self._mirror = Mirror()
        with np.errstate(all="call", call=lambda kind, _: flags.add(kind)):
            self.values = self._run(self._mirror.recording(self._apply))
        finite = all(np.isfinite(value).all() for value in self.values)
        self.out_of_range = "overflow" in flags or ("underflow" in flags and not finite)
        """Whether a value that is not finite may be so only for want of range."""

    def _run(
        self, apply: Apply, change: Callable[[Array, Any], Array] = lambda x, _: x
    ) -> list[Array]:
        def lift(value: Any) -> Any:
            value = widened(value, self._wide)
            return (
                value.view(Unrounded)
                if isinstance(value, np.ndarray) and value.dtype.kind == "f"
                else value
            )

        args = [change(lift(x), x.dtype) if is_float(x.dtype) else lift(x) for x in self._operands]
        results = map(np.asarray, self.formula.program.run(args, apply, lift))
        with np.errstate(all="ignore"):
            return [x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x for x in results]

    @np.errstate(all="ignore")
    def deviations(self, arithmetic: Arithmetic, count: int, *, of_steps: bool) -> list[Array]:
        """The root mean square of `count` deviations: under the rounding of every step, or under
        that of the inputs alone. It is infinite where a step, or every sample, left its domain."""

        @np.errstate(all="ignore")
        def sample(number: int) -> list[Array]:
            noise = RandomErrors([number, of_steps])
            apply = noisy(self._apply, arithmetic, noise, every_step=of_steps)

            def rounded(x: Array, dtype: Any) -> Array:
                unit = arithmetic.unit(dtype)
                if of_steps:
                    # An operand that is finer than the steps may be narrowed to them.
                    return noise.relative(
                        x, GAIN * unit * (unit > 2.0 ** -FORMATS[dtype].precision)
                    )
                summed = arithmetic.summation(self.formula.longest_sum, SINGLE)
                return noise.relative(x, GAIN * (2 * unit + summed))

            return self._run(self._mirror.mirroring(apply, number) if of_steps else apply, rounded)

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
                self._apply, lambda x, _: noise.absolute(x, side * (abs(x) * 2.0**-42 + 1e-60))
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

        return [self._run(self._apply, stand_in(factor)) for factor in (3, 0.01, -3)]

    @np.errstate(all="ignore")
    def within(self, fmt: FloatFormat) -> list[Array]:
        """The values if each step overflows and underflows as `fmt` does."""

        def apply(step: Equation, args: list[Any]) -> list[Any]:
            return [
                np.where(abs(x) > fmt.max, x * np.inf, np.where(abs(x) < fmt.tiny, x * 0, x))
                if isinstance(x, np.ndarray)
                and x.dtype.kind == "f"
                and rule_of(step).kind != "exact"
                else x
                for x in exactly(step, args)
            ]

        return self._run(apply)


def _has_nan(values: Array) -> bool:
    return bool(np.isnan(values).any())
