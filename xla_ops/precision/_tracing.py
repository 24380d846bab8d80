"""Separates the arrays of a call from its other arguments."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def of_arrays(
    fn: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[Callable[..., Any], list[Any]]:
    """A call as a function of its arrays alone, and those arrays.

    Only they are traced, so that flags, sizes and names reach `fn` as they are.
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

    return flat, list(arrays.values())
