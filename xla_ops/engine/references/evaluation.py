"""A program's true values at one input, and how far various disturbances move them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from xla_ops.domains.arithmetic import FLOAT32_ROUNDOFF, Arithmetic
from xla_ops.domains.least_noise import relative_noise
from xla_ops.domains.loop_lengths import Bounded
from xla_ops.domains.mirror import Mirrored
from xla_ops.domains.noise import GAIN, Noisy, unrounded
from xla_ops.domains.random_errors import ErrorsByPlace, RandomErrors
from xla_ops.domains.reals import Reals
from xla_ops.domains.stored import Change, Widening
from xla_ops.domains.zero_wins import WhereZeroWins, ZeroWins
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.references.pieces import Split, rows_of
from xla_ops.engine.references.spread import Spread
from xla_ops.engine.references.watch import Watch
from xla_ops.engine.threads import in_order
from xla_ops.numbers.formats import FORMATS, Array
from xla_ops.program.interpreter import Domain, Observer, run
from xla_ops.program.program import Constant, Equation, Program, is_float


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
class Trunk:
    """What the pieces of one output share, at one input: the results of each run of the trunk."""

    split: Split
    results: dict[Hashable, list[Array]] = field(default_factory=dict)
    watches: dict[Hashable, Watch] = field(default_factory=dict)


@dataclass(frozen=True)
class _Nearly(Domain[Array]):
    """The reals, for values that are close to those of the exact run and serve only as noise."""

    reals: Reals

    def constant(self, constant: Constant) -> Array:
        return self.reals.constant(constant)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        return self.reals.nearly(equation, operands)


class Evaluation:
    def __init__(
        self,
        formula: ArrayFormula,
        operands: Sequence[Array],
        zero_wins: ZeroWins,
        *,
        extended: bool,
        threads: int = 1,
        piece: tuple[Trunk, slice] | None = None,
        bounds_dots: bool = False,
    ):
        """If `extended`, what leaves float64's range is tried again in `longdouble`. With a `piece`,
        only those rows of one output are computed. With `bounds_dots`, `least_noise` counts the terms
        of a last dot, at the cost of one more product."""
        self.formula, self._operands = formula, operands[: formula.arity]
        self._threads, self._piece = threads, piece
        self._last_dots = formula.last_dots if bounds_dots and not piece else set()
        self._is_stored = [parameter in formula.stored for parameter in formula.program.parameters]
        self._exact = Reals(formula.dtype, formula.literals)
        self._spreads: dict[Hashable, list[Spread]] = {}
        self._evaluate()
        if self.out_of_range and extended and not formula.is_wide:
            self._exact = Reals(np.longdouble, formula.literals)
            self._evaluate()
        self.plain_values = self.values
        """By the rules of IEEE 754, whatever `zero_wins` says."""
        has_nan = any(np.isnan(value).any() for value in self.values)
        if zero_wins != "never" and not self.out_of_range and has_nan:
            self._exact = WhereZeroWins(self._exact, zero_wins)
            self._evaluate()

    @property
    def float_operands(self) -> list[Array]:
        """In a backward pass, the first of these have one output each: their gradient."""
        return [self._exact.value(x) for x in self._operands if is_float(x.dtype)]

    def _evaluate(self) -> None:
        self._number_system = type(self._exact), self._exact.dtype
        watch = Watch(last_dots=self._last_dots)
        if self._piece:
            watch = self._piece[0].watches.setdefault(self._number_system, watch)
            with watch.noting_flags(self._exact.dtype):
                self._start("exact", Widening(_Observed(self._exact, watch), self._exact))
            watch = Watch(watch)
        with watch.noting_flags(self._exact.dtype):
            self.values = self._run("exact", _Observed(self._exact, watch))
        self._mirror, self._loops, self.masked = watch.mirror, watch.loops, watch.masked
        """How many values of -inf reach an equation that takes them as a mask."""
        self._cancellations = watch.cancellations
        self.longest_sum = max([self.formula.longest_sum, *watch.passes.values()])
        """The formula's, or the passes of a `while` loop or of an unrolled one, if those are more."""
        is_finite, flags = all(np.isfinite(value).all() for value in self.values), watch.flags
        self.out_of_range = "overflow" in flags or ("underflow" in flags and not is_finite)
        """Whether a value that is not finite may be so only for want of range."""

    def _run(
        self,
        key: Hashable,
        domain: Domain[Array],
        change: Change = lambda x, *_: x,
        exact: Reals | None = None,
    ) -> list[Array]:
        """The outputs of one run. In quad, a scalar has the shape (1,).

        Args:
          key: Names the run, so that other pieces can use its trunk.
          domain: What it runs on.
          change: It is applied to each float operand.
          exact: What `domain` builds on, if that has literals of its own.
        """
        widening = Widening(domain, exact or self._exact, change)
        program, args = self._start(key, widening)
        results = run(program, widening if self.formula.stored else domain, args)
        with np.errstate(all="ignore"):
            arrays = (np.asarray(widening.widened(x)) for x in results)
            if self.formula.is_wide:
                # Comparing quad scalars gives Python's bools, which `~` does not negate.
                return [*map(np.atleast_1d, arrays)]
            return [x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x for x in arrays]

    def _start(self, key: Hashable, widening: Widening) -> tuple[Program, list[Array]]:
        """The program to run, and its arguments. For a piece, those are results of the trunk."""

        def arguments() -> list[Array]:
            if self.formula.stored:
                return widening.arguments(self._operands)
            return [widening.argument(x, position) for position, x in enumerate(self._operands)]

        if not self._piece:
            return self.formula.program, arguments()
        (trunk, rows), key = self._piece, (key, self._number_system)
        if key not in trunk.results:
            domain = widening if self.formula.stored else widening.inner
            trunk.results[key] = run(trunk.split.trunk, domain, arguments())
        passed = zip(trunk.results[key], trunk.split.passed, strict=True)
        args = [rows_of(x, axis, rows) for x, (_, axis) in passed]
        return trunk.split.tail(rows.stop - rows.start), args

    def _errors_of(
        self, given: Array, position: int, usual: RandomErrors, *seed: int
    ) -> RandomErrors:
        """A stored operand is changed anew at each use, and must get the same errors each time.
        Otherwise a formula that cancels, such as a one-pass variance, would seem ill-conditioned."""
        if not self._is_stored[position]:
            return usual
        return ErrorsByPlace([*seed, position + 1], given, self._operands[position])

    def least_noise(self, arithmetic: Arithmetic, output: int) -> Array | float:
        """A lower bound on an output's relative noise when every equation rounds, without `GAIN`."""
        steps = self.formula.last_steps[output]
        return (
            relative_noise(steps, arithmetic, self._cancellations.get(steps[-1])) if steps else 0.0
        )

    def under_rounding(
        self, arithmetic: Arithmetic, count: int, apart: bool = False
    ) -> list[Spread]:
        """The spread of each output when every equation rounds. It is `GAIN` times too large.

        Samples that are drawn `apart` leave the spreads of all other callers as they are.
        """

        def sample(number: int) -> list[Array]:
            errors = RandomErrors([number, 1])

            def narrowed(x: Array, given: Array, position: int) -> Array:
                # A kernel may narrow an operand that is finer than its own arithmetic.
                roundoff = arithmetic.of_dtype(given.dtype)
                if roundoff <= 2.0 ** -FORMATS[given.dtype].precision:
                    return unrounded(x)
                return self._errors_of(given, position, errors, number, 1).relative(
                    x, GAIN * roundoff
                )

            noisy = Noisy(self._exact, arithmetic, errors, rounds_all=True)
            # The two terms of a gradient such as that of z * conj(z), or g + g.T, may cancel in
            # every mirrored sample, so one of the first four keeps its noise as it is.
            is_plain = number == 3 and (self.formula.has_complex or self.formula.has_linalg)
            mirrored = noisy if is_plain else Mirrored(noisy, self._mirror, number)
            bounded = Bounded(mirrored, self._loops)
            return self._run(("rounding", arithmetic, number), bounded, narrowed)

        return self._sampled(("rounding", arithmetic, apart), sample, count)

    def under_input_errors(
        self, arithmetic: Arithmetic, count: int, apart: bool = False
    ) -> list[Spread]:
        """The same when only the inputs are off, by what a backward stable method may move them:
        two roundings, and the error of the longest sum. It measures the problem's conditioning."""

        def sample(number: int) -> list[Array]:
            errors = RandomErrors([number, 0])

            def moved(x: Array, given: Array, position: int) -> Array:
                roundoff = arithmetic.of_dtype(given.dtype)
                accumulator = min(roundoff, FLOAT32_ROUNDOFF)
                if arithmetic.compensates:
                    accumulator = arithmetic.accumulator
                summed = sum(arithmetic.summation(self.longest_sum, accumulator))
                size = GAIN * (2 * roundoff + summed)
                return self._errors_of(given, position, errors, number, 0).relative(x, size)

            noisy = Noisy(self._exact, arithmetic, errors, rounds_all=False)
            return self._run(("inputs", arithmetic, number), Bounded(noisy, self._loops), moved)

        return self._sampled(("inputs", arithmetic, apart), sample, count)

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
        if all(constant.size == 1 for constant in indices):
            # Further samples would repeat the signs of these.
            count = min(count, 1 << len(distinct).bit_length())

        def sample(number: int) -> list[Array]:
            literals = dict(self.formula.literals)
            for constant, index in indices.items():
                value = constant.array.astype(float)
                half = FORMATS[constant.dtype].ulp(value) / 2
                value = value.astype(self.formula.dtype)
                if value.size == 1:
                    # With these signs, any two of 31 literals move both with and against each other.
                    sign = (-1) ** (number & (index % 31 + 1)).bit_count()
                    literals[constant] = np.asarray(value + sign * half)
                else:
                    # No few samples reach the worst case of a table, so each is twice as large.
                    literals[constant] = RandomErrors([number, index]).absolute(
                        value, 2 * half * (value != 0)
                    )
            exact = Reals(self._exact.dtype, literals)
            domain = _Nearly(WhereZeroWins(exact, "always"))
            return self._run(("literals", number), domain, exact=exact)

        return self._sampled("literals", sample, count)

    @np.errstate(all="ignore")
    def _sampled(
        self, key: Hashable, sample: Callable[[int], list[Array]], count: int
    ) -> list[Spread]:
        """The spreads of at least `count` samples. Those drawn before under this key are kept."""
        spreads = self._spreads.setdefault(key, [*map(Spread, self.values)])
        numbers, quietly = range(spreads[0].count, count), np.errstate(all="ignore")(sample)
        mapped = partial(in_order, threads=self._threads) if self._threads > 1 else map
        for results in mapped(quietly, numbers):
            for spread, result in zip(spreads, results, strict=True):
                spread.add(result)
        return spreads

    @cached_property
    @np.errstate(all="ignore")
    def one_sided(self) -> tuple[list[Array], list[Array]]:
        """The values when the inputs move by next to nothing in a random direction, and against it."""
        # Well above the rounding of the reference, and far below that of the function.
        share, least = (2.0**-84, 1e-320) if self.formula.is_wide else (2.0**-42, 1e-60)

        def nudged(side: int) -> list[Array]:
            errors = RandomErrors(0)

            def moved(x: Array, given: Array, position: int) -> Array:
                size = side * (abs(x) * share + least)
                return self._errors_of(given, position, errors, 0).absolute(x, size)

            return self._run(("nudged", side), self._exact, moved)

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
            return lambda x, _, position: np.where(
                np.isnan(x), factor * (1 + min(largest(position), 1e300)), x
            )

        return [self._run(("no NaN", k), self._exact, stand_in(k)) for k in (3, 0.01, -3)]

    @np.errstate(all="ignore")
    def observed(self, key: Hashable, observer: Observer[Array]) -> list[Array]:
        """The values by the rules of IEEE 754, with whatever an observer does to each result."""
        return self._run(
            ("observed", key), _Observed(Reals(self._exact.dtype, self.formula.literals), observer)
        )
