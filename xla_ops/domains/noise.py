"""Runs a formula as floating-point arithmetic might: with noise of the size of each step's rounding."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from xla_ops.catalog.primitives.scalar import rule_of
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.precision._rounding import round_p
from xla_ops.program.program import Apply, Equation, Program, is_float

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
    step: float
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

    def coarser(self, step: Equation) -> tuple[float, float]:
        """The relative and absolute rounding of a step that the formula takes below `storage`."""
        params, fmt = step.eqn.params, formats.FORMATS.get(step.result.dtype)
        if step.name in ("reduce_precision", round_p.name):
            unit, smallest = 2.0 ** -params.get("bits", params.get("mantissa_bits", 0) + 1), 0.0
        else:
            unit, smallest = (2.0**-fmt.precision, fmt.smallest / 2) if fmt else (0.0, 0.0)
        return (unit, smallest) if unit > self.storage else (0.0, 0.0)

    def unit(self, dtype: Any) -> float:
        """Of a value of `dtype`, as far as that is not below `storage`."""
        fmt = formats.FORMATS.get(dtype) if self.follows_dtypes else None
        return max(self.step, min(2.0**-fmt.precision, self.storage) if fmt else 0.0)

    def allowed(self, step: Equation) -> float:
        """The noise of a step that is granted even if the problem need not have it."""
        return self.coarser(step)[0] if self.as_written and step.name != round_p.name else 0.0


def mark_inner_products(program: Program, feeds: bool = False) -> None:
    """A dot that feeds a later one may round each term, as `sum(a * b)` does.

    That shows only where its terms happen to cancel. In a last dot, such places are what gives a
    narrow accumulator away, so there it is not allowed.
    """
    upstream: set[int] = set()
    for step in reversed(program.steps):
        inner = feeds or not upstream.isdisjoint(map(id, step.eqn.outvars))
        step.memo[INNER] = inner and step.name == "dot_general"
        for body in step.bodies:
            mark_inner_products(body, inner)
        names = [step.name, *(leaf.name for body in step.bodies for leaf, _ in body.leaves())]
        if inner or "dot_general" in names:
            upstream.update(map(id, step.eqn.invars))


class Unrounded(np.ndarray[Any, Any]):
    """Values that nothing has rounded. Moving them about keeps the mark."""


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


def noisy(apply: Apply, arithmetic: Arithmetic, noise: RandomErrors, *, every_step: bool) -> Apply:
    """`apply`, with the rounding of every step, or with only what is allowed in any case."""

    def run(step: Equation, args: list[Any]) -> list[Any]:
        rule = rule_of(step)
        if rule.kind == "exact" or not is_float(step.result.dtype):
            return apply(step, args)
        coarser, smallest = arithmetic.coarser(step)
        if not (coarser := arithmetic.allowed(step)):
            smallest = 0.0
        own = every_step * arithmetic.unit(step.result.dtype)
        if (
            rule.kind == "cast"
            and not coarser
            and own <= arithmetic.unit(step.eqn.invars[0].aval.dtype)
        ):
            return apply(step, args)
        unit = max(coarser, own if step.result.ndim or rule.kind == "cast" else min(own, SINGLE))
        if every_step and rule.kind == "addition":
            args = [noise.relative(x, GAIN * SINGLE * isinstance(x, Unrounded)) for x in args]
        elif every_step and rule.kind == "function":
            args, unit = [noise.relative(x, GAIN * unit) for x in args], max(unit, 4 * SINGLE)
        elif step.name in ("sin", "cos"):
            # An angle is as good as an input, even one that is computed from a position.
            args = [noise.relative(x, GAIN * 2 * SINGLE) for x in args]
        elif rule.kind == "sum":
            cut = max(arithmetic.cut(step), own / 2 * step.memo[INNER])
            args = [noise.relative(x, GAIN * cut) for x in args]
            unit *= arithmetic.rounds_sums
        (result,) = apply(step, args)
        terms = rule.terms(step)
        spread: Array | float = max(smallest, arithmetic.underflow)
        if every_step and rule.kind == "product":
            unit += arithmetic.accumulator * math.sqrt(terms)
        if every_step and rule.kind == "sum":
            signed = "f" if step.name.startswith("scatter") else "fi"
            # Half a ULP of each partial sum: at random where terms cancel, in step where they do not.
            (total,) = apply(step, [np.abs(x) if x.dtype.kind in signed else x for x in args])
            wander = math.sqrt(terms) / 4 * np.abs(total) + terms / 6 * np.abs(result)
            spread = spread + arithmetic.accumulator * np.asarray(wander)
        result = noise.relative(np.asarray(result), GAIN * unit)
        if rule.kind != "sum" and spread:
            # Underflow takes at most all of a value.
            return [noise.absolute(result, np.minimum(GAIN * spread, np.abs(result) / 2))]
        return [noise.absolute(result, GAIN * spread) if np.any(spread) else result]

    return run


class Mirror:
    """The exact second operand of each addition, product and quotient, to mirror its noise about.

    Without that, noise in a value that is used twice would cancel, as in x - x or x / x. A kernel
    may well compute the value twice, or take another way to it.
    """

    def __init__(self) -> None:
        self._exact: dict[Equation, list[Array]] = defaultdict(list)
        self._room = _MAX_MIRRORED

    def recording(self, apply: Apply) -> Apply:
        def run(step: Equation, args: list[Any]) -> list[Any]:
            cancels = rule_of(step).kind == "addition" or step.name in ("mul", "div")
            if cancels and self._room > 0 and is_float(step.result.dtype):
                self._exact[step].append(args[1])
                self._room -= args[1].size
            return apply(step, args)

        return run

    def mirroring(self, apply: Apply, sample: int) -> Apply:
        """Of samples 2k and 2k + 1, each such step is mirrored in one."""
        coins = np.random.default_rng(sample // 2)
        remaining = {step: iter(operands) for step, operands in self._exact.items()}

        def run(step: Equation, args: list[Any]) -> list[Any]:
            exact = next(remaining[step], None) if step in remaining else None
            if exact is None or any(isinstance(x, Unrounded) for x in args):
                return apply(step, args)
            if (coins.random() < 0.5) == sample % 2:
                mirrored = 2 * exact - args[1]
                # A factor or a divisor must not come near zero, where noise is no longer small.
                added = rule_of(step).kind == "addition"
                small = np.isfinite(exact) if added else abs(mirrored - exact) < abs(exact) / 2
                args = [args[0], np.where(small, mirrored, args[1])]
            return apply(step, args)

        return run
