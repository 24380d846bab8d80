"""Hard inputs of the functions in `named_functions`."""

from math import log, sqrt

import numpy as np
from scipy import special

from xla_ops.catalog.record import HardInputs, both_signs, exponent_limits
from xla_ops.numbers.formats import Array, FloatFormat


def around(*places: float, limits: HardInputs | None = None) -> HardInputs:
    """Hard inputs at all distances from `places`: zeros, extrema and changes of method."""

    def hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
        shape = (16, len(places))
        offsets = rng.choice([-1, 1], shape) * 2.0 ** -rng.uniform(2, fmt.precision, shape)
        return both_signs(places, places * (1 + offsets), limits(fmt, rng)[0] if limits else [])

    return hard


def bell_limits(scale: float) -> HardInputs:
    """Where exp((x / scale)^2) or its reciprocal nears a limit of the format, or the ULP of 1."""

    def hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
        powers = np.abs([*exponent_limits(fmt), fmt.precision])
        near = powers + rng.uniform(-8, 2, (24, powers.size))
        return [scale * np.sqrt(log(2) * np.abs(np.append(powers, near)))]

    return hard


def square_overflows(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    return [
        np.append(
            np.ravel(bell_limits(sqrt(2))(fmt, rng)[0]), sqrt(fmt.max) * rng.uniform(0.9, 1.5, 32)
        )
    ]


def both_tails(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    steps = 2.0 ** -rng.uniform(1, fmt.precision, 64)
    return [np.concatenate([steps, 1 - steps, 1 + steps])]


def product_overflows(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    return [fmt.max / log(fmt.max) * rng.uniform(0.9, 1.5, 32)]


def exp_limits(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Inputs where exp(x) leaves the format's range, and where a power of x times it has not yet."""
    limits = log(2) * exponent_limits(fmt)
    near = limits + rng.uniform(-1.5, 1.5, (32, limits.size))
    return [np.concatenate([limits, near.ravel(), log(fmt.max) + rng.uniform(-9, 8, 96)])]


def gamma_limits(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    last = np.searchsorted(special.gammaln(np.arange(2, 200)), log(fmt.max)) + 2
    poles = rng.integers(1, last + 14, 96)
    beside_poles = poles + rng.choice([-1, 1], 96) * 2.0 ** -rng.uniform(1, fmt.precision, 96)
    halves = 2.0 ** np.arange(fmt.precision) + 0.5
    ends = np.append(last + rng.uniform(-2, 8, 64), rng.uniform(0.5, 2, 8) / fmt.max)
    return [np.concatenate([np.arange(1, last + 1), beside_poles, halves, ends])]
