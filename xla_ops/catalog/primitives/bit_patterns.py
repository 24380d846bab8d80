"""Records of the primitives whose results depend on a format or a backend, and not on the reals alone."""

import jax
import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Primitive, Rounding
from xla_ops.program.program import Equation


def _next_after(equation: Equation, x: Array, toward: Array) -> Array:
    narrowed = (each.astype(np.float64).astype(equation.result.dtype) for each in (x, toward))
    return np.nextafter(*narrowed).astype(np.float64)


def _leading_zeros(_: Equation, x: Array) -> Array:
    filled = formats.bits(x)
    for shift in (1, 2, 4, 8, 16, 32):
        filled = filled | filled >> shift
    return np.bitwise_count(~filled)


def _high_half(_: Equation, x: Array, y: Array) -> Array:
    return np.asarray(x.astype(object) * y.astype(object) >> formats.width(x.dtype))


def _random_bits(equation: Equation, key: Array) -> list[Array]:
    """As with all random bits, JAX supplies them."""
    assert equation.source
    with jax.enable_x64(any(x.dtype.itemsize == 8 for x in equation.variables)):
        return [*map(np.asarray, equation.source.primitive.bind(key, **equation.params))]


RECORDS = (
    Primitive("population_count", Rounding.EXACT, lambda _, x: np.bitwise_count(formats.bits(x))),
    Primitive("clz", Rounding.EXACT, _leading_zeros),
    Primitive("mulhi", Rounding.EXACT, _high_half),
    Primitive("nextafter", Rounding.EXACT, _next_after),
    Primitive("rng_bit_generator", Rounding.EXACT, _random_bits),
)
