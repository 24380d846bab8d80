"""The domain of values with rounding noise: a program as floating-point arithmetic might run it.

Each equation is evaluated over the reals, and its result is then moved at random by about as much as
its rounding could. How far a few such runs stray from the true value is the program's noise.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np

from xla_ops.domains.arithmetic import (
    SUM_BLOCK,
    Arithmetic,
    feeds_a_dot,
    is_dot,
    is_loop_test,
    recurrence_step,
)
from xla_ops.domains.reals import Reals, is_quantisation, record_of, rounding_of
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array
from xla_ops.program.interpreter import Domain
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Constant, Equation, Program, Variable

# Noise is put in at this many times its size, and the outcome is divided by it. So a few samples
# also flip the comparisons and roundings that real rounding errors only might.
GAIN = 4
# A library function such as `exp` may be off by two ULPs, which is four roundings.
_FUNCTION_ROUNDINGS = 4
# The smallest normal float16, over half of the smallest subnormal.
_FLOAT16_SUBNORMALS = 2**11
# A sum of this many terms, as in a 3 x 3 pool, may be written as plain additions, which each round.
_FEW_TERMS = 9
# n additions move a sum by at most n/2 roundings of the root of its terms' squares. If each term is off
# by this many times n roundings, the additions change the noise by under 1%, and are left out.
_DROWNS = 4
# Noise may give a `while` loop twice its exact passes, and so many more.
_SPARE_PASSES = 4
_POOL = 1 << 16
# It is a prime, so that the rows of an array start at different places in the pool.
_PERIOD = 65521
_SOURCES = "sources of the operands"
# `Mirror` keeps at most so many bytes, so that memory does not grow with a model's depth.
MAX_MIRRORED = 1 << 26


class Unrounded(np.ndarray[Any, Any]):
    """Values that nothing has rounded: arguments and constants. Moving them about keeps the mark."""


def unrounded(x: Array) -> Array:
    return x.view(Unrounded) if isinstance(x, np.ndarray) and quad.is_real(x) else x


@cache
def _unit_noise() -> Array:
    """Of mean 0 and variance 1. No value is near 0, so that few samples seldom understate it."""
    rng = np.random.default_rng(0)
    noise = rng.choice([-1, 1], _POOL) * rng.uniform(0.5, 1.44, _POOL)
    return np.tile(noise, 2)


@lru_cache(maxsize=32)
def _factors(size: float, in_quad: bool) -> Array:
    errors = size * _unit_noise()[:_POOL]
    return np.tile(1 + (errors.astype(quad.QUAD) if in_quad else errors), 2)


class RandomErrors:
    """Errors of a given root mean square. They are runs from a pool, since drawing so many random
    numbers would be most of the time."""

    def __init__(self, seed: int | Sequence[int]):
        self._rng = np.random.default_rng(seed)

    def relative(self, x: Array, size: float, *, in_place: bool = False) -> Array:
        if not size or not quad.is_real(x):
            return x
        return self._times(x, _factors(size, x.dtype == quad.QUAD), in_place)

    def absolute(self, x: Array, size: Array | float) -> Array:
        is_finite = np.isfinite(size)
        spread = np.broadcast_to(size if is_finite.all() else np.where(is_finite, size, 0), x.shape)
        errors = self._times(spread, _unit_noise()).astype(x.dtype, copy=False)
        return np.add(x, errors, out=errors)

    def _times(self, x: Array, pool: Array, in_place: bool = False) -> Array:
        x = np.asarray(x)
        if x.size <= _POOL:
            start = int(self._rng.random() * _POOL)
            return np.asarray(x * pool[start : start + x.size].reshape(x.shape))
        if x.flags.f_contiguous and not x.flags.c_contiguous:
            return self._times(x.T, pool, in_place).T
        flat = x.reshape(-1)
        result = flat if in_place else np.empty(x.size, x.dtype)
        for first in range(0, flat.size, _POOL):
            run, start = flat[first : first + _POOL], int(self._rng.random() * _POOL)
            np.multiply(run, pool[start : start + run.size], out=result[first : first + _POOL])
        return result.reshape(x.shape)


class ErrorsByPlace(RandomErrors):
    """Errors for the values of a view, which depend only on where each lies in the whole array.

    So an element gets the same error in every slice, block or transpose that it is seen in.
    """

    def __init__(self, seed: Sequence[int], view: Array, whole: Array):
        super().__init__(seed)
        self._view, self._first = view, int(self._rng.random() * _PERIOD)
        if np.may_share_memory(view, whole):
            self._first += (view.ctypes.data - whole.ctypes.data) // view.itemsize

    def _times(self, x: Array, pool: Array, in_place: bool = False) -> Array:
        order = np.argsort([-abs(stride) for stride in self._view.strides], kind="stable")
        view = self._view.transpose(order)
        steps = [stride // view.itemsize for stride in view.strides]
        # Where the last axis is contiguous, each row's errors are one run of the pool.
        has_runs = steps[-1:] == [1] and view.shape[-1] <= _PERIOD
        shape = view.shape[:-1] if has_runs else view.shape
        indices: Sequence[Array] = np.indices(shape, sparse=True)
        places = sum((i * step for i, step in zip(indices, steps, strict=False)), self._first)
        runs = quad.sliding_windows(np.tile(pool[:_PERIOD], 2), view.shape[-1] if has_runs else 1)
        factors = runs[places % _PERIOD].reshape(view.shape).transpose(np.argsort(order))
        has_room = factors.flags.writeable and x.dtype != quad.QUAD
        return np.asarray(np.multiply(x, factors, out=factors if has_room else None))


@dataclass(frozen=True)
class Noisy(Domain[Array]):
    exact: Reals
    arithmetic: Arithmetic
    errors: RandomErrors
    rounds_all: bool
    """Whether every equation rounds. If not, only the errors that any implementation is granted
    are put in: the formula's deliberate casts, what a matrix unit cuts off, and underflow."""
    _drifts: dict[Hashable, Array] = field(default_factory=dict)
    _passes: Counter[Hashable] = field(default_factory=Counter)

    def constant(self, constant: Constant) -> Array:
        value, roundoff = self.exact.constant(constant), self.arithmetic.intermediate
        if self.rounds_all and constant.is_float and roundoff > self.arithmetic.finest:
            # A kernel holds the formula's constants in its own format.
            fmt = formats.FORMATS[self.exact.literals.get(constant, constant.array).dtype]
            if roundoff > 2.0**-fmt.precision and (rounds := _is_inexact(value, roundoff)).any():
                return np.where(rounds, self.errors.relative(value, GAIN * roundoff / 2), value)
        return unrounded(value)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        rounding, arithmetic = rounding_of(equation), self.arithmetic
        if rounding is Rounding.NORMWISE:
            if not (self.rounds_all or record_of(equation).is_conditioning):
                return self.exact.apply(equation, operands)
            return self._normwise(equation, operands)
        if rounding.is_exact or not equation.result.is_float:
            results = self.exact.apply(equation, operands)
            # NumPy gives the mark to the maximum of a constant and anything, as in a softmax.
            if rounding is Rounding.EXACT and not all(isinstance(x, Unrounded) for x in operands):
                return [np.asarray(x) if isinstance(x, Unrounded) else x for x in results]
            return results
        deliberate, smallest = arithmetic.deliberate(equation)
        usual = arithmetic.of_equation(equation) if self.rounds_all else 0.0
        if rounding is Rounding.CAST:
            is_harmless = not deliberate and usual <= arithmetic.of_dtype(
                equation.operands[0].dtype
            )
            if is_harmless or is_quantisation(equation):
                return self.exact.apply(equation, operands)
        elif not equation.result.ndim:
            usual = min(usual, arithmetic.finest_of(equation))
        roundoff, underflow = max(deliberate, usual), max(smallest, arithmetic.underflow)
        if rounding is Rounding.SUM:
            return [self._sum(equation, operands, roundoff, usual, underflow)]
        operands = self._moved(equation, operands, roundoff)
        if self.rounds_all and rounding is Rounding.FUNCTION:
            roundoff = max(roundoff, _FUNCTION_ROUNDINGS * arithmetic.finest_of(equation))
        elif self.rounds_all and rounding is Rounding.PRODUCT:
            factors = record_of(equation).terms(equation)
            roundoff += arithmetic.accumulator_of(equation) * math.sqrt(factors)
        tangent = equation.cache.get(quad.TANGENT)
        (result,) = [tangent.at(operands)] if tangent else self.exact.apply(equation, operands)
        result = self._rounded(result, operands, roundoff)
        if self.rounds_all and rounding is Rounding.ADDITION:
            result = self._drifted(equation, result)
        if underflow:
            if equation.name == "logistic":
                # It is 1 / (1 + exp(-x)), whose overflow loses every subnormal result.
                underflow *= _FLOAT16_SUBNORMALS
            # Underflow takes at most all of a value, and the noise's largest factor is 1.44.
            result = self.errors.absolute(
                result, np.minimum(GAIN * underflow, np.abs(result) / 1.45)
            )
        return [result]

    def _drifted(self, addition: Equation, result: Array) -> Array:
        """A loop that adds much the same term in each pass can round the same way each time.

        It is granted what `Arithmetic.summation` grants a sum for that: a share of the accumulator's
        rounding, and not of the addition's own, for as many passes as a block has terms.
        """
        if (step := recurrence_step(addition)) is None or self._passes[step] >= SUM_BLOCK:
            return result
        self._passes[step] += 1
        if step not in self._drifts:
            size = self.arithmetic.summation(1, self.arithmetic.accumulator_of(addition))[1]
            self._drifts[step] = self.errors.relative(
                np.ones(result.shape, result.dtype), GAIN * size
            )
        return np.asarray(result * self._drifts[step])

    def _normwise(self, equation: Equation, operands: list[Array]) -> list[Array]:
        """No method is more accurate than in norm, so this noise is put in even if not `rounds_all`."""
        with_noise, roundoff = record_of(equation).with_noise, self.arithmetic.of_equation(equation)
        assert with_noise

        def disturb(x: Array, size: Array | float) -> Array:
            return self.errors.absolute(np.asarray(x), GAIN * roundoff * size)

        return with_noise(equation, disturb, *map(np.asarray, operands))

    def _rounded(self, result: Array, operands: list[Array], roundoff: float) -> Array:
        # Getting memory for a large array takes longer than the arithmetic on it.
        is_new = result.flags.writeable and not any(
            np.may_share_memory(result, x) for x in operands
        )
        return self.errors.relative(np.asarray(result), GAIN * roundoff, in_place=is_new)

    def _moved(self, equation: Equation, operands: list[Array], roundoff: float) -> list[Array]:
        """The operands, with the errors that a sound implementation may have made in them."""
        rounding, finest = rounding_of(equation), self.arithmetic.finest_of(equation)
        if self.rounds_all and rounding is Rounding.ADDITION:
            # A kernel may have scaled the terms before it adds them, so even arguments are inexact.
            sizes = [finest if isinstance(x, Unrounded) else 0.0 for x in operands]
        elif self.rounds_all and rounding is Rounding.FUNCTION:
            # As in exp2(x * log2(e)) for exp(x).
            sizes = [roundoff] * len(operands)
        elif equation.name in ("sin", "cos"):
            # An angle is as inexact as an input, even one that is computed from a position.
            sizes = [2 * finest]
        else:
            return operands
        return [
            self.errors.relative(x, GAIN * size) for x, size in zip(operands, sizes, strict=True)
        ]

    def _sum(
        self,
        equation: Equation,
        operands: list[Array],
        roundoff: float,
        usual: float,
        underflow: float,
    ) -> Array:
        arithmetic, cut = self.arithmetic, self.arithmetic.cut(equation)
        if is_dot(equation) and feeds_a_dot(equation):
            # It may round each term, as `sum(a * b)` does. That shows only where terms cancel. In a
            # last dot, such places are what gives a narrow accumulator away, so there it is not allowed.
            cut = max(cut, usual / 2)
        if arithmetic.compensates:
            # A compensated sum still rounds each term once, as it adds the correction to it.
            cut = max(cut, min(usual, arithmetic.finest))
        brought = max(map(self._rounding_of, equation.cache.get(_SOURCES, ())), default=0.0)
        # Beside an operand's own errors, those of a sixteenth their size change the noise by under 1%.
        if 16 * cut >= brought:
            operands = [self.errors.relative(x, GAIN * cut) for x in operands]
        (result,) = self.exact.apply(equation, operands)
        spread: Array | float = underflow
        record = record_of(equation)
        terms = record.terms(equation)
        of_terms, accumulator = max(cut, brought), arithmetic.accumulator_of(equation)
        is_drowned = record.matrix_product and _DROWNS * terms * accumulator < of_terms
        if self.rounds_all and not is_drowned:
            is_short = terms <= _FEW_TERMS and arithmetic.rounds_sums
            in_own_dtype = (arithmetic.is_literal or is_short) and not record.matrix_product
            # A narrow sum is noisy enough to hide anything, so it gets only twice its usual error,
            # where all else gets eight times.
            if in_own_dtype:
                accumulator = max(roundoff / 4, accumulator)
            at_random, in_step = arithmetic.summation(terms, accumulator)
            # The integers of a scatter are indices, and those of a dot are terms.
            signed = "" if equation.name.startswith("scatter") else "i"
            magnitudes = [
                _magnitudes(x) if quad.is_real(x) or x.dtype.kind in signed else x for x in operands
            ]
            (total,) = self.exact.apply(equation, magnitudes)
            spread = np.asarray(spread + at_random * np.abs(total) + in_step * np.abs(result))
        if arithmetic.rounds_sums:
            result = self._rounded(result, operands, roundoff)
        if not np.any(spread != 0):
            return np.asarray(result)
        return self.errors.absolute(result, GAIN * spread)

    def _rounding_of(self, equation: Equation) -> float:
        """The relative error that `apply` is sure to put into each element of the result."""
        rounding, deliberate = rounding_of(equation), self.arithmetic.deliberate(equation)[0]
        if rounding is Rounding.CAST and not is_quantisation(equation):
            return deliberate
        if not (rounding.is_arithmetic and self.arithmetic.rounds_sums and equation.result.ndim):
            return 0.0
        return max(deliberate, self.arithmetic.of_equation(equation) if self.rounds_all else 0.0)


def mark_sources_of_dots(program: Program) -> None:
    """Notes on each dot the equations that computed its operands.

    If those round coarsely, their noise drowns that of the dot's additions, which costs a second product.
    """
    sources: dict[Variable, Equation] = {}
    for equation in program.equations:
        known = [sources[x] for x in equation.operands if x in sources]
        for body in equation.bodies:
            mark_sources_of_dots(body)
        if equation.name == "dot_general":
            equation.cache[_SOURCES] = known
        if equation.name in ("reshape", "transpose", "squeeze", "slice", "split") and known:
            sources |= dict.fromkeys(equation.results, known[0])
        elif len(equation.results) == 1 and equation.result.is_float and "record" in equation.cache:
            sources[equation.result] = equation


def _is_inexact(x: Array, roundoff: float) -> Array:
    """Where a format with this unit roundoff has too few bits for x, by Veltkamp's splitting."""
    scaled = x * (2 * roundoff / np.finfo(x.dtype).eps + 1)
    return (scaled - (scaled - x) != x) & np.isfinite(x)


def _magnitudes(x: Array) -> Array:
    """Weights and squares have no sign, and looking is quicker than a copy."""
    return x if x.size > _POOL and x.min() >= 0 else np.abs(x)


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


class LoopLengths:
    """The most passes that each `while` loop made in a row, by the equation of its test."""

    def __init__(self, earlier: "LoopLengths | None" = None):
        self.longest: Counter[Equation] = Counter(earlier.longest if earlier else ())
        self._current: Counter[Equation] = Counter()

    def note(self, test: Equation, goes_on: Array) -> int:
        """Returns the passes of the loop so far."""
        passes = self._current[test] = self._current[test] + 1 if goes_on.any() else 0
        self.longest[test] = max(self.longest[test], passes)
        return passes


class Bounded(Domain[Array]):
    """A noisy domain whose `while` loops end at about twice their length in the exact run.

    Noise is larger than rounding, so an iteration to a tolerance of a few ULPs would never meet it.
    """

    def __init__(self, noisy: Domain[Array], exact: LoopLengths):
        self._noisy, self._exact, self._lengths = noisy, exact, LoopLengths()

    def constant(self, constant: Constant) -> Array:
        return self._noisy.constant(constant)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        results = self._noisy.apply(equation, operands)
        if is_loop_test(equation):
            passes = self._lengths.note(equation, results[0])
            if passes > 2 * self._exact.longest[equation] + _SPARE_PASSES:
                results = [np.zeros_like(results[0])]
                self._lengths.note(equation, results[0])
        return results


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
