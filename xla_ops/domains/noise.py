"""The domain of values with rounding noise: a formula as floating-point arithmetic might run it.

Each equation is evaluated over the reals, and its result is then moved at random by about as much as
its rounding could. How far a few such runs stray from the true value is the formula's noise.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from xla_ops.domains.reals import Reals, record_of, rounding_of
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.precision._rounding import round_p
from xla_ops.program.interpreter import Domain
from xla_ops.program.primitives import PRIMITIVES, Rounding
from xla_ops.program.program import Constant, Equation, Program, Variable

# Float32's unit roundoff.
SINGLE = 2.0**-24
# Noise is put in at this many times its size, so that it also flips what rounding only might.
GAIN = 4
_POOL = 1 << 16
_MAX_MIRRORED = 1 << 26
INNER = "inner"


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """What a sound implementation may compute in, as unit roundoffs."""

    storage: float
    """Of the coarsest format among the arguments and the result."""
    intermediate: float
    """Of any step."""
    follows_dtypes: bool = True
    """Whether a step may also be as coarse as its dtype in the formula."""
    accumulator: float = SINGLE
    rounds_sums: bool = True
    """Whether a finished sum may be rounded as a step is."""
    underflow: float = 0.0
    """The absolute error of a step, in a format of a small range."""
    as_written: bool = False
    """Whether the formula's own steps below `storage` are meant, and so allowed."""
    cut: Callable[[Equation], float] = lambda _: 0.0
    """What a product may drop from its operands."""

    def summation(self, terms: int, accumulator: float | None = None) -> float:
        """The relative error of a sum of terms of one sign."""
        return (accumulator or self.accumulator) * (math.sqrt(terms) / 4 + terms / 6)

    def coarser(self, equation: Equation) -> tuple[float, float]:
        """The relative and absolute rounding of a step that the formula takes below `storage`."""
        params, fmt = equation.params, formats.FORMATS.get(equation.result.dtype)
        if equation.name in ("reduce_precision", round_p.name):
            unit, smallest = 2.0 ** -params.get("bits", params.get("mantissa_bits", 0) + 1), 0.0
        else:
            unit, smallest = (2.0**-fmt.precision, fmt.smallest / 2) if fmt else (0.0, 0.0)
        return (unit, smallest) if unit > self.storage else (0.0, 0.0)

    def unit(self, dtype: Any) -> float:
        """Of a value of `dtype`, as far as that is not below `storage`."""
        fmt = formats.FORMATS.get(dtype) if self.follows_dtypes else None
        return max(self.intermediate, min(2.0**-fmt.precision, self.storage) if fmt else 0.0)

    def allowed(self, equation: Equation) -> float:
        """The noise of a step that is granted even if the problem need not have it."""
        return (
            self.coarser(equation)[0] if self.as_written and equation.name != round_p.name else 0.0
        )


def mark_inner_products(program: Program, feeds: bool = False) -> None:
    """A dot that feeds a later one may round each term, as `sum(a * b)` does.

    That shows only where its terms happen to cancel. In a last dot, such places are what gives a
    narrow accumulator away, so there it is not allowed.
    """
    upstream: set[Variable] = set()
    for equation in reversed(program.equations):
        is_inner = feeds or not upstream.isdisjoint(equation.results)
        equation.cache[INNER] = is_inner and _is_dot(equation)
        for body in equation.bodies:
            mark_inner_products(body, is_inner)
        nested = (each for body in equation.bodies for each in body.all_equations())
        if is_inner or _is_dot(equation) or any(map(_is_dot, nested)):
            upstream.update(equation.operands)


def _is_dot(equation: Equation) -> bool:
    record = PRIMITIVES.get(equation.name)
    return record is not None and record.matrix_product in ("dot", "ragged dot")


class Unrounded(np.ndarray[Any, Any]):
    """Values that nothing has rounded. Moving them about keeps the mark."""


def unrounded(x: Array) -> Array:
    return x.view(Unrounded) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x


@cache
def _unit_noise() -> Array:
    """Of mean 0 and variance 1. None is near 0, so that few samples seldom understate it."""
    rng = np.random.default_rng(0)
    noise = rng.choice([-1, 1], _POOL) * rng.uniform(0.5, 1.44, _POOL)
    return np.tile(noise, 2)


@lru_cache(maxsize=16)
def _factors(size: float) -> Array:
    return 1 + size * _unit_noise()


class RandomErrors:
    def __init__(self, seed: Any):
        self._rng = np.random.default_rng(seed)

    def relative(self, x: Array, size: float) -> Array:
        return self._applied(np.multiply, x, _factors(size)) if size and x.dtype.kind == "f" else x

    def absolute(self, x: Array, size: Array | float) -> Array:
        spread = np.broadcast_to(np.where(np.isfinite(size), size, 0), x.shape)
        return np.asarray(x + self._applied(np.multiply, spread, _unit_noise()))

    def _applied(self, operation: np.ufunc, x: Array, pool: Array) -> Array:
        """Takes runs from a pool, since drawing so many random numbers would be most of the time."""
        flat = np.asarray(x).reshape(-1)
        result = np.empty_like(flat)
        for first in range(0, flat.size, _POOL):
            run, start = flat[first : first + _POOL], int(self._rng.random() * _POOL)
            operation(run, pool[start : start + run.size], out=result[first : first + _POOL])
        return result.reshape(x.shape)


@dataclass(frozen=True)
class Noisy(Domain[Array]):
    exact: Reals
    arithmetic: Arithmetic
    errors: RandomErrors
    every_step: bool
    """Whether every equation is rounded, or only those that are allowed to be in any case."""

    def constant(self, constant: Constant) -> Array:
        return unrounded(self.exact.constant(constant))

    def apply(self, equation: Equation, args: list[Array]) -> list[Array]:
        apply, arithmetic, noise, every_step = (
            self.exact.apply,
            self.arithmetic,
            self.errors,
            self.every_step,
        )
        rule = record_of(equation)
        if rule.rounding.is_exact or not equation.result.is_float:
            return apply(equation, args)
        coarser, smallest = arithmetic.coarser(equation)
        if not (coarser := arithmetic.allowed(equation)):
            smallest = 0.0
        own = every_step * arithmetic.unit(equation.result.dtype)
        if (
            rule.rounding is Rounding.CAST
            and not coarser
            and own <= arithmetic.unit(equation.operands[0].dtype)
        ):
            return apply(equation, args)
        unit = max(
            coarser,
            own if equation.result.ndim or rule.rounding is Rounding.CAST else min(own, SINGLE),
        )
        if every_step and rule.rounding is Rounding.ADDITION:
            args = [noise.relative(x, GAIN * SINGLE * isinstance(x, Unrounded)) for x in args]
        elif every_step and rule.rounding is Rounding.FUNCTION:
            args, unit = [noise.relative(x, GAIN * unit) for x in args], max(unit, 4 * SINGLE)
        elif equation.name in ("sin", "cos"):
            # An angle is as good as an input, even one that is computed from a position.
            args = [noise.relative(x, GAIN * 2 * SINGLE) for x in args]
        elif rule.rounding is Rounding.SUM:
            cut = max(arithmetic.cut(equation), own / 2 * equation.cache[INNER])
            args = [noise.relative(x, GAIN * cut) for x in args]
            unit *= arithmetic.rounds_sums
        (result,) = apply(equation, args)
        terms = rule.terms(equation)
        spread: Array | float = max(smallest, arithmetic.underflow)
        if every_step and rule.rounding is Rounding.PRODUCT:
            unit += arithmetic.accumulator * math.sqrt(terms)
        if every_step and rule.rounding is Rounding.SUM:
            signed = "f" if equation.name.startswith("scatter") else "fi"
            # Half a ULP of each partial sum: at random where terms cancel, in step where they do not.
            (total,) = apply(equation, [np.abs(x) if x.dtype.kind in signed else x for x in args])
            wander = math.sqrt(terms) / 4 * np.abs(total) + terms / 6 * np.abs(result)
            spread = spread + arithmetic.accumulator * np.asarray(wander)
        result = noise.relative(np.asarray(result), GAIN * unit)
        if rule.rounding is not Rounding.SUM and spread:
            # Underflow takes at most all of a value.
            return [noise.absolute(result, np.minimum(GAIN * spread, np.abs(result) / 2))]
        return [noise.absolute(result, GAIN * spread) if np.any(spread) else result]


class Mirror:
    """The exact second operand of each addition, product and quotient, to mirror its noise about.

    Without that, noise in a value that is used twice would cancel, as in x - x or x / x. A kernel
    may well compute the value twice, or take another way to it.
    """

    def __init__(self) -> None:
        self.exact: dict[Equation, list[Array]] = defaultdict(list)
        self._room = _MAX_MIRRORED

    def record(self, equation: Equation, args: list[Array], results: list[Array]) -> list[Array]:
        """An observer for the exact run."""
        cancels = rounding_of(equation) is Rounding.ADDITION or equation.name in ("mul", "div")
        if cancels and self._room > 0 and equation.result.is_float:
            self.exact[equation].append(args[1])
            self._room -= args[1].size
        return results


class Mirrored(Domain[Array]):
    """A noisy domain, in which each equation that `Mirror` recorded is mirrored in exactly one of
    the samples 2k and 2k + 1."""

    def __init__(self, noisy: Noisy, mirror: Mirror, sample: int):
        self._noisy, self._sample = noisy, sample
        self._coins = np.random.default_rng(sample // 2)
        self._remaining = {equation: iter(values) for equation, values in mirror.exact.items()}

    def constant(self, constant: Constant) -> Array:
        return self._noisy.constant(constant)

    def apply(self, equation: Equation, args: list[Array]) -> list[Array]:
        exact = next(self._remaining[equation], None) if equation in self._remaining else None
        if exact is None or any(isinstance(x, Unrounded) for x in args):
            return self._noisy.apply(equation, args)
        if (self._coins.random() < 0.5) == self._sample % 2:
            mirrored = 2 * exact - args[1]
            # A factor or a divisor must not come near zero, where noise is no longer small.
            is_added = rounding_of(equation) is Rounding.ADDITION
            small = np.isfinite(exact) if is_added else abs(mirrored - exact) < abs(exact) / 2
            args = [args[0], np.where(small, mirrored, args[1])]
        return self._noisy.apply(equation, args)
