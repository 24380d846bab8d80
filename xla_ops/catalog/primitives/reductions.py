"""Records of the primitives that combine elements along axes: reductions, scans and scatters.

Each record also counts the terms that go into one result, from which its rounding error follows.
"""

import math

import numpy as np

from xla_ops.catalog.primitives import movement, windows
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Primitive, Rounding
from xla_ops.program.program import Equation


def _reduced_terms(equation: Equation) -> int:
    return math.prod(equation.operands[0].shape[axis] for axis in equation.params["axes"])


def _reduction(name: str, rounding: Rounding, ufunc: np.ufunc, start_side: int = 0) -> Primitive:
    """`start_side` is -1 for a maximum and 1 for a minimum, which start from that end of the dtype."""

    def evaluate(equation: Equation, x: Array) -> Array:
        start = {"initial": windows.extreme(x, start_side)} if start_side else {}
        if x.dtype == quad.QUAD and not start_side:
            # Quad has no identity for a sum or a product of no terms.
            start = {"initial": ufunc.identity}
        return ufunc.reduce(x, tuple(equation.params["axes"]), **start)

    return Primitive(name, rounding, evaluate, _reduced_terms)


def _index_of_extreme(name: str) -> Primitive:
    def evaluate(equation: Equation, x: Array) -> Array:
        (axis,) = equation.params["axes"]
        index = getattr(x, name)(axis)
        if x.dtype != quad.QUAD:
            return index
        # The first NaN wins, which quad's own search passes over.
        return np.where(np.isnan(x).any(axis), np.isnan(x).argmax(axis), index)

    return Primitive(name, Rounding.EXACT, evaluate, _reduced_terms)


def _mean(equation: Equation, x: Array) -> Array:
    return x.sum(equation.params["axes"]) / _reduced_terms(equation)


def _cumulative(name: str, rounding: Rounding, ufunc: np.ufunc) -> Primitive:
    def evaluate(equation: Equation, x: Array) -> Array:
        axis = equation.params["axis"]
        flipped = (axis,) if equation.params["reverse"] else ()
        return np.flip(ufunc.accumulate(np.flip(x, flipped), axis), flipped)

    return Primitive(name, rounding, evaluate, lambda e: e.operands[0].shape[e.params["axis"]])


def _most_updates(equation: Equation) -> int:
    """How many updates of a scatter can land on one element: all, if every index is the same."""
    if equation.params["unique_indices"]:
        return 1
    batch = equation.params["dimension_numbers"].scatter_indices_batching_dims
    shape = equation.operands[1].shape[:-1]
    return math.prod(length for axis, length in enumerate(shape) if axis not in batch)


RECORDS = (
    _index_of_extreme("argmax"),
    _index_of_extreme("argmin"),
    _reduction("reduce_sum", Rounding.SUM, np.add),
    _reduction("reduce_prod", Rounding.PRODUCT, np.multiply),
    _reduction("reduce_max", Rounding.EXACT, np.maximum, -1),
    _reduction("reduce_min", Rounding.EXACT, np.minimum, +1),
    _reduction("reduce_and", Rounding.EXACT, np.bitwise_and),
    _reduction("reduce_or", Rounding.EXACT, np.bitwise_or),
    _reduction("reduce_xor", Rounding.EXACT, np.bitwise_xor),
    # JAX has no such primitive: `xla_ops.rounded.mean` defines it.
    Primitive("reduce_mean", Rounding.SUM, _mean, _reduced_terms),
    _cumulative("cumsum", Rounding.SUM, np.add),
    _cumulative("cumprod", Rounding.PRODUCT, np.multiply),
    _cumulative("cummax", Rounding.EXACT, np.maximum),
    _cumulative("cummin", Rounding.EXACT, np.minimum),
    _cumulative("cumlogsumexp", Rounding.FUNCTION, np.logaddexp),
    Primitive("scatter-add", Rounding.SUM, movement.scatter(np.add), _most_updates),
    Primitive("scatter-sub", Rounding.SUM, movement.scatter(np.subtract), _most_updates),
    Primitive("scatter-mul", Rounding.PRODUCT, movement.scatter(np.multiply), _most_updates),
    Primitive("scatter-max", Rounding.EXACT, movement.scatter(np.maximum)),
    Primitive("scatter-min", Rounding.EXACT, movement.scatter(np.minimum)),
)
