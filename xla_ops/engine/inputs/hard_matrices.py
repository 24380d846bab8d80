"""Matrices on which factorisations and solves go wrong.

Most are random orthogonal factors around chosen singular values, as in LAPACK's tests. Each keeps the
structure that its argument's domain asks for.
"""

from collections.abc import Callable, Sequence

import numpy as np

from xla_ops.engine.inputs.constraints import Constraint, inside, triangle
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.program.program import Equation


def _decaying(count: int, fmt: FloatFormat) -> Array:
    """A method that squares this condition number has no digit left, and a stable one has half."""
    return np.geomspace(1, 2.0 ** -(fmt.precision // 2), count)


_SINGULAR_VALUES: dict[str, Callable[[int, FloatFormat], Array]] = {
    "ill-conditioned": _decaying,
    # Here a loss that grows with the condition number shows, and nothing breaks down yet.
    "moderately ill-conditioned": lambda count, fmt: np.sqrt(_decaying(count, fmt)),
    "repeated eigenvalues": lambda count, _: np.where(np.arange(count) < count // 3, 2.0, 1.0),
    "rank-deficient": lambda count, _: np.maximum(np.linspace(2, -1, count), 0),
}
FAMILIES = ("identity", "positive definite", *_SINGULAR_VALUES, "graded")
TIED = ("identity", "repeated eigenvalues", "rank-deficient")


def make(family: str, normal: Array, fmt: FloatFormat, domain: Constraint | None) -> Array:
    """A matrix of the family, or a batch of them, from a normal sample of the same shape."""
    rows, columns = normal.shape[-2:]
    if family == "identity":
        return np.broadcast_to(np.eye(rows, columns), normal.shape).copy()
    if family == "positive definite":
        # Without it, a Cholesky factor with no `domain` would have a value only at the identity.
        if rows == columns and "triangular" not in str(domain):
            return inside(normal, family)
        return inside(abs(normal), domain) if domain else abs(normal)
    if family == "graded":
        scales = np.sqrt(_decaying(rows, fmt))[:, None] * np.sqrt(_decaying(columns, fmt))
        return (inside(normal, domain) if domain else normal) * scales
    values = _SINGULAR_VALUES[family](min(rows, columns), fmt)
    left, _, right = np.linalg.svd(normal, full_matrices=False)
    if domain == "positive definite":
        # It is as near to singular as it can be while rounding leaves it definite.
        values = np.maximum(values, min(64 * rows * 2.0**-fmt.precision, 1 / 4))
    elif domain == "symmetric" and family != "repeated eigenvalues":
        values = values * (-1) ** np.arange(rows)
    if domain in ("symmetric", "positive definite"):
        return inside((left * values) @ left.mT, "symmetric")
    matrix = (left * values) @ right
    if domain is None:
        return matrix
    upper = np.linalg.qr(matrix).R
    return triangle(upper.mT if domain == "lower triangular" else upper, domain)


def with_phases(matrix: Array, normal: Array) -> Array:
    """The parts of a complex matrix with the same singular values and zeros. A symmetric matrix gives a
    Hermitian one with the same eigenvalues."""
    rows, columns = matrix.shape[-2:]
    angles = 2 * (normal[..., 0] if rows >= columns else normal[..., 0, :])
    turns = angles[..., :rows, None] - angles[..., None, :columns]
    return np.stack([matrix * np.cos(turns), matrix * np.sin(turns)], -1)


def side_of_triangle(given: Array | None, linear_algebra: Sequence[Equation]) -> Constraint:
    """What "triangular" means: the side of the given array, or the one that the program's first
    solve reads, or else the upper."""
    if given is not None:
        has_lower, has_upper = np.tril(given, -1).any(), np.triu(given, 1).any()
        if has_lower != has_upper:
            return "lower triangular" if has_lower else "upper triangular"
    sides = (each.params["lower"] for each in linear_algebra if each.name == "triangular_solve")
    return "lower triangular" if next(sides, False) else "upper triangular"
