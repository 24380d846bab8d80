"""Records of the primitives that combine many complex numbers, other than by adding them.

They work on pairs, as those of `complexes` do, in real arithmetic alone. So they serve in quad too.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from xla_ops.catalog.primitives import movement, reductions, windows
from xla_ops.catalog.primitives.complexes import WHOLE, is_complex, modulus, name_on_pairs
from xla_ops.numbers import fourier
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Disturb, Primitive, Rounding
from xla_ops.program.program import Equation

_REAL = {record.name: record for record in (*reductions.RECORDS, *windows.RECORDS)}


def _by_rank(equation: Equation, *operands: Array) -> Array:
    """A maximum or a minimum, taken of the numbers' ranks in JAX's order: by real part, then imaginary."""
    whole = equation.params[WHOLE]
    sign = 1 if whole.name.endswith("max") else -1
    given = [*zip(operands, map(is_complex, whole.operands), strict=True)]
    # A window of nothing but padding gives the value that loses to all others.
    losing = np.array([[-sign * np.inf, 0]]).astype(operands[0].dtype)
    values = np.concatenate([losing, *(x.reshape(-1, 2) for x, is_pair in given if is_pair)])
    order = np.lexsort([values[:, 1], values[:, 0], sign * np.isnan(values).any(-1)])
    ranks, start, ranked = np.argsort(order), 1, []
    for x, is_pair in given:
        end = start + (x.size // 2 if is_pair else 0)
        ranked.append(ranks[start:end].reshape(x.shape[:-1]) if is_pair else x)
        start = end
    evaluate = _REAL[whole.name].evaluate
    assert evaluate
    picked = np.asarray(evaluate(whole, *ranked))
    is_value = (picked >= 0) & (picked < len(order))
    return values[order[np.where(is_value, picked, ranks[0])]]


def _scatter_mul(equation: Equation, z: Array, indices: Array, updates: Array) -> Array:
    if not z.size:
        return z
    places = movement.scatter_places(equation.params[WHOLE], z[..., 0], indices, updates[..., 0])
    places, factors = places[places >= 0], updates[places >= 0]
    result = z.reshape(-1, 2).copy()
    while places.size:
        # Each pass takes one factor for every element that still has any.
        at, first = np.unique(places, return_index=True)
        result[at] = fourier.product(result[at], factors[first])
        places, factors = np.delete(places, first), np.delete(factors, first, 0)
    return result.reshape(z.shape)


def _polynomial(_: Equation, z: Array, *coefficients: Array) -> Array:
    z, *rising = np.broadcast_arrays(z, *coefficients)
    return reduce(lambda total, term: fourier.product(total, z) + term, rising[::-1])


def _noisy_polynomial(equation: Equation, disturb: Disturb, *operands: Array) -> list[Array]:
    """Its roundings add at random, each at the size of the terms, which may cancel."""
    radius, *sizes = map(modulus, operands)
    total = reduce(lambda total, size: total * radius + size, sizes[::-1])
    return [disturb(_polynomial(equation, *operands), math.sqrt(len(operands) / 2) * total)]


def _on_pairs(name: str, evaluate: Callable[..., Array]) -> Primitive:
    real = _REAL[name]
    return replace(
        real,
        name=name_on_pairs(name),
        evaluate=evaluate,
        terms=lambda equation: real.terms(equation.params[WHOLE]),
    )


_EXTREMES = ("scatter-max", "scatter-min", "reduce_window_max", "reduce_window_min")
RECORDS = (
    *(_on_pairs(name, _by_rank) for name in _EXTREMES),
    _on_pairs("scatter-mul", _scatter_mul),
    Primitive(
        name_on_pairs("polynomial"),
        Rounding.NORMWISE,
        _polynomial,
        with_noise=_noisy_polynomial,
        is_conditioning=False,
    ),
)
