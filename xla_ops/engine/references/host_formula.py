"""A NumPy or SciPy function as the formula of a function of arrays.

It becomes a program of one equation, which calls it on float64 arrays. Its inside cannot be seen, so its
noise is that of a backward stable method: a few roundings of each operand, and of each result.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from xla_ops.errors import UsageError
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import PRIMITIVES, Disturb, Primitive, Rounding
from xla_ops.program.program import Equation

NAME = "host function"
_RESULT_ROUNDINGS = 2
# For a float64 function the host is no finer, and its own error counts. SciPy's `expm` reaches a few
# hundred roundings.
_OWN_ERROR = 256

_host_p = core.Primitive(NAME)
_host_p.multiple_results = True
_host_p.def_abstract_eval(
    lambda *_, results, **__: [jax.core.ShapedArray(shape, dtype) for shape, dtype in results]
)


def as_formula(
    function: Callable[..., Any], name: str, results: Any, *, in_norm: bool
) -> Callable[..., Any]:
    """A JAX function that can only be traced. `results` is the pytree of shapes that it must give.

    With `in_norm`, as for linear algebra, its roundings are those of each array's largest element.
    """
    leaves, tree = jax.tree.flatten(results)
    types = tuple((x.shape, x.dtype) for x in leaves)
    return lambda *arrays: jax.tree.unflatten(
        tree, _host_p.bind(*arrays, function=function, name=name, results=types, in_norm=in_norm)
    )


def _evaluate(equation: Equation, *operands: Array) -> list[Array]:
    name, results = equation.params["name"], equation.results
    # They are copies, since the function may write to them.
    arrays = [
        np.array(x, float if v.is_float else x.dtype)
        for x, v in zip(operands, equation.operands, strict=True)
    ]
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            values = [*map(np.asarray, jax.tree.leaves(equation.params["function"](*arrays)))]
    except Exception as error:
        # SciPy raises where JAX gives NaN: on a singular matrix, and on one that is not finite.
        is_finite = all(np.isfinite(x).all() for x in arrays)
        if (isinstance(error, np.linalg.LinAlgError) or not is_finite) and all(
            x.is_float for x in results
        ):
            return [np.full(x.shape, np.nan) for x in results]
        raise UsageError(f"{name} raised {type(error).__name__}: {error}") from error
    if (got := [x.shape for x in values]) != (want := [x.shape for x in results]):
        raise UsageError(f"{name} gives arrays of the shapes {got}, and the function gives {want}")
    return values


def _terms(equation: Equation) -> int:
    return max((n for x in equation.operands for n in x.shape), default=1)


def _with_noise(equation: Equation, disturb: Disturb, *operands: Array) -> list[Array]:
    def size(x: Array) -> Array:
        return abs(x).max(initial=0) if equation.params["in_norm"] else abs(x)

    is_float64 = any(x.dtype == np.float64 for x in equation.variables)
    margin = _OWN_ERROR if is_float64 else 1
    roundings = margin * (1 + math.sqrt(_terms(equation)) / 4)
    moved = [
        disturb(x, roundings * size(x)) if v.is_float else x
        for x, v in zip(operands, equation.operands, strict=True)
    ]
    pairs = zip(_evaluate(equation, *moved), equation.results, strict=True)
    return [
        disturb(x.astype(float), margin * _RESULT_ROUNDINGS * size(x)) if v.is_float else x
        for x, v in pairs
    ]


PRIMITIVES[NAME] = Primitive(NAME, Rounding.NORMWISE, _evaluate, _terms, with_noise=_with_noise)
