"""A program's true values at one input, and how far various disturbances move them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal

import numpy as np

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, Arithmetic
from xla_ops.domains.noise import GAIN, Mirror, Mirrored, Noisy, RandomErrors, unrounded
from xla_ops.domains.reals import Reals
from xla_ops.domains.stored import Change, Widening
from xla_ops.engine import threads
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers.formats import FORMATS, Array, DType
from xla_ops.program.interpreter import Domain, Observer, run
from xla_ops.program.program import Constant, Equation, is_float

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
# What a zero factor turns into zero, where IEEE 754 gives NaN.
ZeroWins = Literal["never", "over_infinity", "always"]


class _ZeroWins(Reals):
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


@dataclass(frozen=True)
class _Observed(Domain[Array]):
    """A domain with an observer. Inside `Widening`, that sees weights only once they are wide."""

    inner: Domain[Array]
    observer: Observer[Array]

    def constant(self, constant: Constant) -> Array:
        return self.inner.constant(constant)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        return self.observer(equation, operands, self.inner.apply(equation, operands))


@dataclass
class Spread:
    """How far some samples of one output lay from its true value."""

    true: Array
    count: int = 0
    finite: Array | int = 0
    """How many samples of each element were at a finite distance."""
    defined: Array | int = 0
    """How many were finite, if the true value is not."""
    squares: Array | float = 0.0
    largest: Array | float = 0.0
    integers: list[Array] = field(default_factory=list)
    """The samples themselves, if the output is an integer or a bool."""

    def add(self, sample: Array) -> None:
        distance = np.asarray(sample.astype(float, copy=False) - self.true)
        np.abs(distance, out=distance)
        is_finite: Array | bool = True
        if not np.isfinite(distance.max(initial=0)):
            is_finite, self.defined = np.isfinite(distance), self.defined + np.isfinite(sample)
            distance[~is_finite] = 0
        self.count, self.finite = self.count + 1, self.finite + is_finite
        self.largest = np.maximum(self.largest, distance)
        self.squares += np.square(distance, out=distance)
        if sample.dtype.kind != "f":
            self.integers.append(sample)

    @property
    def rms(self) -> Array:
        """Over the finite samples. It is infinite if there are none."""
        rms = np.sqrt(self.squares / np.maximum(self.finite, 1))
        return rms if np.all(self.finite) else np.where(self.finite, rms, np.inf)

    @property
    def left_domain(self) -> Array:
        """Where a sample was not finite, as when noise makes the operand of a root negative."""
        return np.broadcast_to(self.finite < self.count, self.true.shape)


class Evaluation:
    def __init__(
        self,
        formula: ArrayFormula,
        operands: Sequence[Array],
        zero_wins: ZeroWins,
        *,
        extended: bool,
    ):
        """If `extended`, what leaves float64's range is tried again in `longdouble`."""
        self.formula, self._operands = formula, operands[: formula.arity]
        self._is_stored = [parameter in formula.stored for parameter in formula.program.parameters]
        self._exact = Reals(literals=formula.literals)
        self._spreads: dict[Hashable, list[Spread]] = {}
        self._evaluate()
        if self.out_of_range and extended:
            self._exact = Reals(np.longdouble, formula.literals)
            self._evaluate()
        self.plain_values = self.values
        """By the rules of IEEE 754, whatever `zero_wins` says."""
        has_nan = any(np.isnan(value).any() for value in self.values)
        if zero_wins != "never" and not self.out_of_range and has_nan:
            self._exact = _ZeroWins(self._exact, zero_wins)
            self._evaluate()

    @property
    def float_operands(self) -> list[Array]:
        """In a backward pass, the first of these have one output each: their gradient."""
        return [self._exact.value(x) for x in self._operands if is_float(x.dtype)]

    def _evaluate(self) -> None:
        flags: set[str] = set()
        self._mirror = Mirror()
        self.masked = 0
        """How many values of -inf reach an equation that takes them as a mask."""

        def observe(equation: Equation, operands: list[Array], results: list[Array]) -> list[Array]:
            self._mirror.record(equation, operands)
            if equation.name in _ABSORBING:
                self.masked += int(np.count_nonzero(operands[0] == -np.inf))
            return results

        with np.errstate(all="call", call=lambda kind, _: flags.add(kind)):
            self.values = self._run(_Observed(self._exact, observe))
        is_finite = all(np.isfinite(value).all() for value in self.values)
        self.out_of_range = "overflow" in flags or ("underflow" in flags and not is_finite)
        """Whether a value that is not finite may be so only for want of range."""

    def _run(
        self, domain: Domain[Array], change: Change = lambda x, *_: x, exact: Reals | None = None
    ) -> list[Array]:
        """`change` is applied to each float operand. `exact` is what `domain` builds on."""
        widening = Widening(domain, exact or self._exact, change)
        if self.formula.stored:
            args = widening.arguments(self._operands)
            results = [*map(widening.widened, run(self.formula.program, widening, args))]
        else:
            args = [widening.argument(x, position) for position, x in enumerate(self._operands)]
            results = run(self.formula.program, domain, args)
        with np.errstate(all="ignore"):
            arrays = map(np.asarray, results)
            return [x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x for x in arrays]

    def _errors_of(self, position: int, usual: RandomErrors, *seed: int) -> RandomErrors:
        """A stored operand is changed anew at each use, and must get the same errors each time.
        Otherwise a formula that cancels, such as a one-pass variance, would seem ill-conditioned."""
        return RandomErrors([*seed, position + 1]) if self._is_stored[position] else usual

    def under_rounding(self, arithmetic: Arithmetic, count: int) -> list[Spread]:
        """The spread of each output when every equation rounds. It is `GAIN` times too large."""

        def sample(number: int) -> list[Array]:
            errors = RandomErrors([number, 1])

            def narrowed(x: Array, dtype: DType, position: int) -> Array:
                # A kernel may narrow an operand that is finer than its own arithmetic.
                roundoff = arithmetic.of_dtype(dtype)
                if roundoff <= 2.0 ** -FORMATS[dtype].precision:
                    return unrounded(x)
                return self._errors_of(position, errors, number, 1).relative(x, GAIN * roundoff)

            noisy = Noisy(self._exact, arithmetic, errors, rounds_all=True)
            return self._run(Mirrored(noisy, self._mirror, number), narrowed)

        return self._sampled(("rounding", arithmetic), sample, count)

    def under_input_errors(self, arithmetic: Arithmetic, count: int) -> list[Spread]:
        """The same when only the inputs are off, by what a backward stable method may move them:
        two roundings, and the error of the longest sum. It measures the problem's conditioning."""
        summed = sum(arithmetic.summation(self.formula.longest_sum, FLOAT32_ROUNDOFF))

        def sample(number: int) -> list[Array]:
            errors = RandomErrors([number, 0])

            def moved(x: Array, dtype: DType, position: int) -> Array:
                size = GAIN * (2 * arithmetic.of_dtype(dtype) + summed)
                return self._errors_of(position, errors, number, 0).relative(x, size)

            return self._run(Noisy(self._exact, arithmetic, errors, rounds_all=False), moved)

        return self._sampled(("inputs", arithmetic), sample, count)

    def under_literal_errors(self, count: int) -> list[Spread]:
        """The spread when each literal that tracing may have rounded is off by half of its ULP."""
        # Equal literals were rounded alike, so they move together.
        distinct: dict[int, int] = {}
        indices = {
            constant: distinct.setdefault(
                hash(constant.array.astype(float).tobytes()), len(distinct)
            )
            for constant in self.formula.uncertain_literals
        }

        def sample(number: int) -> list[Array]:
            literals = dict(self.formula.literals)
            for constant, index in indices.items():
                value = constant.array.astype(float)
                half = FORMATS[constant.dtype].ulp(value) / 2
                if value.size == 1:
                    # With these signs, any two of 31 literals move both with and against each other.
                    literals[constant] = (
                        value + half * (-1) ** (number & (index % 31 + 1)).bit_count()
                    )
                else:
                    # No few samples reach the worst case of a table, so each is twice as large.
                    literals[constant] = RandomErrors([number, index]).absolute(
                        value, 2 * half * (value != 0)
                    )
            domain = Reals(self._exact.dtype, literals)
            return self._run(_ZeroWins(domain, "always"), exact=domain)

        return self._sampled("literals", sample, count)

    @np.errstate(all="ignore")
    def _sampled(
        self, key: Hashable, sample: Callable[[int], list[Array]], count: int
    ) -> list[Spread]:
        """The spreads of at least `count` samples. Those drawn before under this key are kept."""
        spreads = self._spreads.setdefault(key, [*map(Spread, self.values)])
        numbers, quietly = range(spreads[0].count, count), np.errstate(all="ignore")(sample)
        is_large = self.formula.is_worth_threads
        for results in threads.in_order(quietly, numbers, 2) if is_large else map(quietly, numbers):
            for spread, result in zip(spreads, results, strict=True):
                spread.add(result)
        return spreads

    @cached_property
    @np.errstate(all="ignore")
    def one_sided(self) -> tuple[list[Array], list[Array]]:
        """The values when the inputs move by next to nothing in a random direction, and against it."""

        def nudged(side: int) -> list[Array]:
            errors = RandomErrors(0)

            def moved(x: Array, _: DType, position: int) -> Array:
                # Well above float64's rounding, and far below float32's.
                size = side * (abs(x) * 2.0**-42 + 1e-60)
                return self._errors_of(position, errors, 0).absolute(x, size)

            return self._run(self._exact, moved)

        return nudged(1), nudged(-1)

    @cached_property
    @np.errstate(all="ignore")
    def without_nan(self) -> list[list[Array]]:
        """The values with a large, a small and a negative number in the place of each NaN."""

        @cache
        def largest(position: int) -> float:
            x = self._operands[position]
            return float(abs(x[np.isfinite(x)]).max(initial=0))

        def stand_in(factor: float) -> Change:
            return lambda x, _, position: np.where(np.isnan(x), factor * (1 + largest(position)), x)

        return [self._run(self._exact, stand_in(factor)) for factor in (3, 0.01, -3)]

    @np.errstate(all="ignore")
    def observed(self, observer: Observer[Array]) -> list[Array]:
        """The values by the rules of IEEE 754, with whatever an observer does to each result."""
        return self._run(_Observed(Reals(self._exact.dtype, self.formula.literals), observer))
