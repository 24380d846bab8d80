"""Gives eigenvectors and singular vectors the signs and the order that the device gives them.

Either sign of such a vector is right, and a program may go on to compute with it, as a projection on
principal components does. So the reference asks the device for its choice, and takes nothing else
from it. The samples of the noise follow the exact run, since a flipped sign is no rounding error.
"""

from collections import deque

import jax
import numpy as np
from scipy.optimize import linear_sum_assignment

from xla_ops.numbers import matrices
from xla_ops.numbers.complex_quad import conjugate, narrowed
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation

# For each primitive, the positions of the results whose columns are vectors.
PRIMITIVES = {"eigh": slice(0, 1), "svd": slice(1, 2), "eig": slice(1, 3)}
# An equation in a loop has many exact runs. So many are kept for the noise to follow.
_KEPT = 32


def align(equation: Equation, operand: Array, results: list[Array], *, is_exact: bool) -> None:
    """Changes the signs, or complex phases, of the vectors among `results`."""
    positions = range(len(results))[PRIMITIVES[equation.name]]
    if not ((positions or equation.name == "eig") and operand.size):
        return
    model = _model(equation, np.nan_to_num(narrowed(operand)), is_exact)
    if equation.name == "eig":
        _reorder(results, model[0])
    for position in positions:
        signs = matrices.phases(np.sum(conjugate(results[position]) * model[position], -2))
        results[position] *= signs[..., None, :]
        if equation.name == "svd":
            count = results[0].shape[-1]
            results[2][..., :count, :] *= conjugate(signs[..., :count, None])


def _model(equation: Equation, operand: Array, is_exact: bool) -> list[Array]:
    """The device's results: for this operand, or for the nearest one of an exact run."""
    runs = equation.cache.setdefault("exact runs", deque(maxlen=_KEPT))
    if is_exact or not runs:
        runs.appendleft((operand, model := _on_device(equation, operand)))
        return model
    return min([*runs], key=lambda run: np.abs(run[0] - operand).max())[1]


def _reorder(results: list[Array], model: Array) -> None:
    """Complex eigenvalues have no order of their own."""
    for index in np.ndindex(model.shape[:-1]):
        distances = abs(model[index][:, None] - narrowed(results[0][index]))
        if np.isfinite(distances).all():
            order = linear_sum_assignment(distances)[1]
            for result in results:
                result[index] = result[index][..., order]


def _on_device(equation: Equation, operand: Array) -> list[Array]:
    assert equation.source
    source = equation.source
    dtype = source.invars[0].aval.dtype  # type: ignore[attr-defined]
    with np.errstate(all="ignore"):
        narrow = operand.astype(dtype)
    if not np.isfinite(narrow).all():
        # LAPACK may never return from an infinity.
        narrow = (operand / np.abs(operand).max()).astype(dtype)
    with jax.enable_x64(True):
        return [*map(np.asarray, source.primitive.bind(narrow, **source.params))]
