"""Exponentials, logarithms, powers and roots."""

from collections.abc import Callable
from math import inf, nan

import numpy as np
from flint import arb

from xla_ops import ops
from xla_ops.catalog.record import HardInputs, Op, both_signs, everywhere, exponent_limits, spread
from xla_ops.formats import Array, FloatFormat
from xla_ops.oracle import reals
from xla_ops.oracle.meaning import Meaning, beside


def clamped(x: Array, limit: float) -> Array:
    """Finite values held within ±limit, so that float64 neither overflows nor rounds to zero."""
    return np.where(np.isinf(x), x, np.clip(x, -limit, limit))


def _exponential(fast: Callable[[Array], Array], exact: Callable[[arb], arb]) -> Meaning:
    return Meaning(
        fast=lambda x: beside(fast(clamped(x, 600)), 1, np.sign(x)),
        exact=reals.analytic(exact, limits=(0.0, inf)),
        range=(0, inf),
        smooth=everywhere,
    )


def _logarithm(fast: Callable[[Array], Array], exact: Callable[[arb], arb]) -> Meaning:
    return Meaning(
        fast=fast,
        exact=reals.analytic(exact, limits=(nan, inf), domain=(0, inf), poles={0: -inf}),
        smooth=everywhere,
    )


def growth_limits(scale: float) -> HardInputs:
    """Hard inputs of a function that grows like 2^(x / scale)."""

    def hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
        limits = exponent_limits(fmt)
        near_limits = limits + rng.uniform(-2, 2, (32, limits.size))
        return both_signs(scale * limits, scale * near_limits, scale * np.arange(0.5, 32, 0.5))

    return hard


def _near_powers(fmt: FloatFormat, _: np.random.Generator) -> list[Array]:
    steps = 2.0 ** -np.arange(1, fmt.precision)
    return both_signs(
        1 + steps, 1 - steps, 10.0 ** np.arange(23), np.arange(2, 32) ** 6, [np.e, 0.5**0.5]
    )


def _powers(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Results at the format's limits, bases near 1 with large exponents, and negative bases."""
    near_one = 1 + rng.choice([-1, 1], 128) * 2.0 ** -rng.uniform(1, fmt.precision - 1, 128)
    bases = fmt.round(np.concatenate([np.abs(spread(fmt, rng, 128)), near_one])).astype(np.float64)
    at_limits = rng.choice(exponent_limits(fmt), bases.size) / np.log2(bases)
    odd_and_even = 2.0 ** np.arange(2, 66) + rng.integers(-1, 2, 64)
    return [
        np.concatenate([bases, -bases, np.full(64, -1.0), np.full(64, -2.0)]),
        np.concatenate([at_limits, np.rint(at_limits), odd_and_even, odd_and_even]),
    ]


def _pow(x: Array, y: Array) -> Array:
    # C makes these 1 for a quiet NaN only, but we never tell NaNs apart.
    value = np.where((x == 1) | (y == 0), 1.0, np.power(x, y))
    underflow = (value == 0) & (x != 0) & np.isfinite(x) & np.isfinite(y)
    return np.where(underflow, np.copysign(1e-300, value), value)


OPS = (
    Op(ops.exp, _exponential(np.exp, arb.exp), ("Exponential",), hard=growth_limits(np.log(2))),
    Op(ops.log, _logarithm(np.log, arb.log), hard=_near_powers),
    Op(ops.pow, Meaning(fast=_pow, exact=reals.power), ("Power",), hard=_powers),
)
