"""Separates the arrays of a call from its other arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np


def is_array(leaf: object) -> bool:
    kinds = jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct
    return isinstance(leaf, kinds) and leaf.dtype != jax.dtypes.float0


def of_arrays(
    fn: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Callable[..., Any], list[Any]]:
    """A call as a function of its arrays alone, and those arrays.

    Only the arrays are traced, so that flags, sizes and names reach `fn` as they are.
    """
    structure: Any
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {index: leaf for index, leaf in enumerate(leaves) if is_array(leaf)}

    def flat(*traced: jax.Array) -> Any:
        replaced = dict(zip(arrays, traced, strict=True))
        args, kwargs = structure.unflatten(replaced.get(i, leaf) for i, leaf in enumerate(leaves))
        return fn(*args, **kwargs)

    return flat, list(arrays.values())
