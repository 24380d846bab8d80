"""Tracing a function, and reading what its products ask for."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

PRODUCTS = {
    "dot_general": "dot",
    "conv_general_dilated": "convolution",
    "ragged_dot_general": "ragged dot",
}

_MODES = {
    None: "default",
    lax.Precision.DEFAULT: "default",
    lax.Precision.HIGH: "tensorfloat32",
    lax.Precision.HIGHEST: "highest",
}
# What keeps all 24 bits of a float32 operand.
FULL = {"highest", "F32_F32_F32", "F64_F64_F64", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9"}


def trace(fn: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, list[Any], Any]:
    """The closed jaxpr of a call, its array arguments, and the structure of its result.

    Only arrays are traced, so that flags, sizes and names reach `fn` as they are.
    """
    structure: Any
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {
        index: leaf
        for index, leaf in enumerate(leaves)
        if isinstance(leaf, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)
        and leaf.dtype != jax.dtypes.float0
    }

    def flat(*traced: Any) -> Any:
        replaced = dict(zip(arrays, traced, strict=True))
        args, kwargs = structure.unflatten(replaced.get(i, leaf) for i, leaf in enumerate(leaves))
        return fn(*args, **kwargs)

    closed, shapes = jax.make_jaxpr(flat, return_shape=True)(*arrays.values())
    return closed, list(arrays.values()), jax.tree.structure(shapes)


def requested(eqn: core.JaxprEqn) -> tuple[str, str]:
    """The mode or the algorithm that a product asks for, for each of its two operands."""
    precision = eqn.params["precision"]
    if isinstance(precision, lax.DotAlgorithmPreset | lax.DotAlgorithm):
        # Algorithms do not reach convolutions.
        ignored = (
            eqn.primitive.name == "conv_general_dilated"
            or precision == lax.DotAlgorithmPreset.DEFAULT
        )
        name = "default" if ignored else getattr(precision, "name", "algorithm")
        return name, name
    left, right = precision if isinstance(precision, tuple) else (precision, precision)
    return _MODES[left], _MODES[right]


def dtype_of(variable: Any) -> Any:
    return getattr(variable.aval, "dtype", None)


def is_single(variable: Any) -> bool:
    """Whether a variable is made of float32, which is all that the modes apply to."""
    return dtype_of(variable) in (np.float32, np.complex64)
