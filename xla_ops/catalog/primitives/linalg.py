"""Records of the primitives of linear algebra, and of the matrix exponential.

Their noise is a backward error in norm. The matrix is moved by a few roundings of its norm, the
exact factors of that are taken, and those are rounded. Each function here handles one matrix.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from xla_ops.catalog.primitives import linalg_signs
from xla_ops.numbers import formats, matrices
from xla_ops.numbers.complex_quad import (
    conjugate,
    from_parts,
    in_precision_of,
    matmul,
    narrowed,
    real_part,
)
from xla_ops.numbers.formats import Array
from xla_ops.numbers.matrices import adjoint
from xla_ops.program.primitives import Disturb, Primitive, Rounding
from xla_ops.program.program import Equation, Program

# By how many roundings an element of a result is off, given the whole result.
_Size = Callable[[Array], Array | float]
# The roundings of each element of a factor. LAPACK's are within the limit with room to spare at 2.
_ROUNDINGS = 2
_FLOAT64_ROUNDOFF = 2.0**-53
# Which result holds the eigenvalues or the singular values.
POSITION_OF_VALUES = {"eigh": 1, "svd": 0}


def _relative(x: Array) -> Array:
    return _ROUNDINGS * np.abs(x)


def _of_largest(x: Array) -> Array:
    return _ROUNDINGS * np.abs(x).max(initial=0)


def _of_one(_: Array) -> float:
    """For orthonormal vectors, which are products of many reflections or rotations."""
    return 2 * _ROUNDINGS


def _after_sweeps(x: Array) -> Array:
    """The QR algorithm makes a few sweeps for each eigenvalue, and each rounds all elements."""
    return _of_largest(x) * math.sqrt(len(x))


def _backward_error(a: Array) -> Array:
    """The largest element, for a graded matrix, plus the root mean square of the singular values."""
    return np.abs(a).max() + matrices.norm(a) / math.sqrt(min(a.shape))


def _backward_error_of_eigh(a: Array) -> Array:
    """Where one eigenvalue dominates, the first reflection gathers it in a few elements. LAPACK's
    residual in those is 2 to 11 roundings of that eigenvalue, from 8 to 128 rows."""
    largest = np.abs(a).max()
    return np.maximum(_backward_error(a), largest * np.linalg.norm(narrowed(a / (largest or 1)), 2))


def _backward_error_of_sweeps(a: Array) -> Array:
    """The residual of LAPACK's Schur form is 2 to 4.5 times that error, from 3 to 128 rows."""
    return 3 * _backward_error(a)


def _backward_error_after_balancing(a: Array) -> Array:
    """LAPACK finds the eigenvectors of D^-1 A D, whose errors can be larger once they are scaled back."""
    scaled = narrowed(a / (np.abs(a).max() or 1))
    scales = scipy.linalg.matrix_balance(scaled, permute=False, separate=True)[1][0]
    ratios = scales[:, None] / scales
    return np.maximum(_backward_error_of_sweeps(a), ratios * _backward_error(a / ratios))


def _disturbed(disturb: Disturb, x: Array, size: Array | float) -> Array:
    if np.iscomplexobj(x):
        return from_parts(disturb(x.real, size), disturb(x.imag, size))
    return disturb(x, size)


def _whole(_: Equation, a: Array) -> Array:
    return a


def _triangle(equation: Equation, a: Array) -> Array:
    part = np.tril(a) if equation.params["lower"] else np.triu(a)
    return np.where(_is_diagonal(a), 1, part) if equation.params["unit_diagonal"] else part


def _hermitian(equation: Equation, a: Array) -> Array:
    off = np.tril(a, -1) if equation.params.get("lower", True) else np.triu(a, 1)
    return np.where(_is_diagonal(a), real_part(a), off + adjoint(off))


def _is_diagonal(a: Array) -> Array:
    return np.eye(len(a), dtype=bool)


@dataclass(frozen=True)
class _Routine:
    compute: Callable[..., Sequence[Array]]
    """The results for one matrix, from the equation and the operands."""
    errors: Sequence[_Size]
    """For each float result."""
    reads: Callable[[Equation, Array], Array] = _whole
    """The matrix that the first operand stands for, where only a part of it is read."""
    backward_error: Callable[[Array], Array | float] = _backward_error
    keeps_other_triangle: bool = False
    """Whether the first result is the operand, with only the triangle that was read overwritten."""

    def evaluate(
        self, equation: Equation, *operands: Array, disturb: Disturb | None = None
    ) -> list[Array]:
        batch = operands[0].shape[:-2]
        results = [_allocated(aval, operands[0]) for aval in _result_types(equation)]
        for index in np.ndindex(batch) if any(result.size for result in results) else ():
            values = self._of_one_matrix(equation, [x[index] for x in operands], disturb)
            for result, value in zip(results, values, strict=True):
                result[index] = value
        if self.keeps_other_triangle:
            is_read = np.tri(operands[0].shape[-1], dtype=bool)
            is_read = is_read if equation.params["lower"] else is_read.T
            results[0] = np.where(is_read, results[0], operands[0])
        if equation.name in linalg_signs.PRIMITIVES:
            linalg_signs.align(equation, operands[0], results, is_exact=disturb is None)
        return results

    def with_noise(self, equation: Equation, disturb: Disturb, *operands: Array) -> list[Array]:
        return self.evaluate(equation, *operands, disturb=disturb)

    def _of_one_matrix(
        self, equation: Equation, operands: list[Array], disturb: Disturb | None
    ) -> Sequence[Array | float]:
        a, rest = self.reads(equation, operands[0]), operands[1:]
        if not (a.size and np.isfinite(a).all()):
            return _without_a_matrix(equation, a)
        if disturb is None:
            return self.compute(equation, a, *rest)
        exact, a = a, self.reads(equation, _disturbed(disturb, a, self.backward_error(a)))
        if matrices.is_wide(a) and _is_coarse(a, exact):
            a, rest = narrowed(a), [*map(narrowed, rest)]
        results = [*self.compute(equation, a, *rest)]
        for number, (result, size) in enumerate(zip(results, self.errors, strict=False)):
            held = in_precision_of(exact, result)
            results[number] = _disturbed(disturb, held, size(held))
        return results


def _is_coarse(noisy: Array, exact: Array) -> bool:
    """Whether LAPACK in float64 would add little to the errors that a matrix already has."""
    largest = np.abs(exact).max()
    is_in_range = 1e-100 < largest < 1e100
    return bool(is_in_range and np.abs(noisy - exact).max() > 4 * _FLOAT64_ROUNDOFF * largest)


def _result_types(equation: Equation) -> list[Any]:
    assert equation.source
    return [variable.aval for variable in equation.source.outvars]


def _allocated(aval: Any, operand: Array) -> Array:
    if not formats.is_inexact(aval.dtype):
        return np.zeros(aval.shape, aval.dtype)
    zeros = np.zeros(aval.shape, complex if aval.dtype.kind == "c" else float)
    return in_precision_of(operand, zeros)


def _without_a_matrix(equation: Equation, a: Array) -> list[Array | float]:
    """The results for a matrix that is not finite, or empty. Only a full basis has elements then."""
    results: list[Array | float] = []
    for aval in _result_types(equation):
        if not formats.is_inexact(aval.dtype):
            results.append(np.arange(aval.shape[-1]))
        elif a.size:
            results.append(np.nan)
        else:
            results.append(np.eye(*aval.shape[-2:]) if math.prod(aval.shape) else 0.0)
    return results


def _triangular_solve(equation: Equation, a: Array, b: Array) -> list[Array]:
    params = equation.params
    a, lower = conjugate(a) if params["conjugate_a"] else a, params["lower"]
    # X A = B is the transpose of A^T X^T = B^T.
    if params["transpose_a"] == params["left_side"]:
        a, lower = a.T, not lower
    if params["left_side"]:
        return [matrices.solve_triangular(a, b, lower=lower)]
    return [matrices.solve_triangular(a, b.T, lower=lower).T]


def _tridiagonal_solve(_: Equation, bands: Array, b: Array) -> list[Array]:
    return [matrices.solve_tridiagonal(bands, b)]


def _with_stacked_bands(record: Primitive) -> Primitive:
    """The record of a routine that takes three diagonals as the rows of one operand."""

    def stacked(below: Array, diagonal: Array, above: Array) -> Array:
        bands = np.stack([below, diagonal, above], -2)
        bands[..., 0, :1] = bands[..., 2, -1:] = 0
        return bands

    evaluate, with_noise = record.evaluate, record.with_noise
    assert evaluate and with_noise
    return replace(
        record,
        evaluate=lambda equation, *xs: evaluate(equation, stacked(*xs[:3]), xs[3]),
        with_noise=lambda equation, disturb, *xs: with_noise(
            equation, disturb, stacked(*xs[:3]), xs[3]
        ),
    )


def _tridiagonal(equation: Equation, a: Array) -> list[Array]:
    """LAPACK reduces an upper triangle from its last column, as if the matrix were turned round."""
    lower = equation.params["lower"]
    packed, taus = matrices.hessenberg(a if lower else a[::-1, ::-1])
    bands = [np.diagonal(packed, k) for k in (0, -1)]
    results = [packed, *map(real_part, bands), taus]
    return results if lower else [*map(np.flip, results)]


def _lu(_: Equation, a: Array) -> list[Array]:
    packed, pivots = matrices.lu(a)
    return [packed, pivots, matrices.permutation(pivots, len(a))]


def _permutations(equation: Equation, pivots: Array) -> Array:
    rows = np.empty(equation.result.shape, int)
    for index in np.ndindex(pivots.shape[:-1]):
        rows[index] = matrices.permutation(pivots[index], rows.shape[-1])
    return rows


def _qr(equation: Equation, a: Array) -> Sequence[Array]:
    full = equation.params["full_matrices"]
    if not equation.params["pivoting"]:
        return matrices.qr(a, full=full)
    order = scipy.linalg.qr(narrowed(a), mode="r", pivoting=True)[1]
    return [*matrices.qr(a[:, order], full=full), order]


def _multiply_by_q(equation: Equation, packed: Array, taus: Array, c: Array) -> list[Array]:
    q = matrices.householder_product(packed, taus, len(packed))
    q = adjoint(q) if equation.params["transpose"] else q
    return [matmul(q, c) if equation.params["left"] else matmul(c, q)]


def _subset(equation: Equation) -> slice:
    return slice(*(equation.params["subset_by_index"] or (None,)))


def _eigh(equation: Equation, a: Array) -> list[Array]:
    values, vectors = matrices.eigh(a)
    return [vectors[:, _subset(equation)], values[_subset(equation)]]


def _svd(equation: Equation, a: Array) -> list[Array]:
    has_vectors, subset = equation.params["compute_uv"], _subset(equation)
    is_full = has_vectors and equation.params["full_matrices"]
    u, values, vh = matrices.svd(a, full=is_full)
    if not has_vectors:
        return [values[subset]]
    return [values, u, vh] if is_full else [values[subset], u[:, subset], vh[subset]]


def _eig(equation: Equation, a: Array) -> list[Array]:
    left, right = (equation.params[f"compute_{side}_eigenvectors"] for side in ("left", "right"))
    return matrices.eig(a, left=left, right=right)


def _schur(equation: Equation, a: Array) -> Sequence[Array]:
    return matrices.schur(a)[: len(equation.results)]


def _is_unsorted(equation: Equation) -> bool:
    """No backend of JAX's sorts a Schur form."""
    return not equation.params["sort_eig_vals"]


def _cholesky_update(_: Equation, r: Array, w: Array) -> list[Array]:
    """The upper factor of R^T R + w w^T. Its diagonal has the signs that Givens rotations give."""
    r, w = r.copy(), w.copy()
    for k in range(len(r)):
        if w[k] != 0:
            length = np.sqrt(r[k, k] * r[k, k] + w[k] * w[k])
            cosine, sine = r[k, k] / length, w[k] / length
            r[k], w = cosine * r[k] + sine * w, cosine * w - sine * r[k]
    return [r]


def _symmetric_product(equation: Equation, a: Array, c: Array) -> list[Array]:
    return [equation.params["alpha"] * matmul(a, a.T) + equation.params["beta"] * c]


def _expm(equation: Equation, a: Array) -> list[Array]:
    """It has no value beyond the format's range, where any method meets inf - inf."""
    result = matrices.expm(a)
    largest = formats.format_of(_result_types(equation)[0].dtype).max
    return [result if np.abs(result).max() <= largest else a * np.nan]


def _record(
    name: str,
    compute: Callable[..., Sequence[Array]],
    *errors: _Size,
    supports: Callable[[Equation], bool] = lambda _: True,
    **facts: Any,
) -> Primitive:
    routine = _Routine(compute, errors, **facts)
    return Primitive(
        name,
        Rounding.NORMWISE,
        routine.evaluate,
        _order,
        supports=supports,
        with_noise=routine.with_noise,
    )


def _order(equation: Equation) -> int:
    return max(equation.operands[0].shape[-2:])


RECORDS = (
    _record("cholesky", lambda _, a: [matrices.cholesky(a)], _relative, reads=_hermitian),
    _record("cholesky_update", _cholesky_update, _of_largest),
    _record("triangular_solve", _triangular_solve, _relative, reads=_triangle),
    _record("lu", _lu, _relative),
    Primitive("lu_pivots_to_permutation", Rounding.EXACT, _permutations),
    _record("qr", _qr, _of_one, _relative),
    _record("geqrf", lambda _, a: matrices.householder(a), _relative, _relative),
    _record(
        "householder_product",
        lambda _, a, taus: [matrices.householder_product(a, taus, a.shape[1])],
        _of_largest,
        reads=lambda _, a: np.tril(a, -1),
        backward_error=_relative,
    ),
    _record(
        "ormqr",
        _multiply_by_q,
        _of_largest,
        reads=lambda _, a: np.tril(a, -1),
        backward_error=_relative,
    ),
    _record(
        "eigh",
        _eigh,
        _of_one,
        _of_largest,
        reads=_hermitian,
        backward_error=_backward_error_of_eigh,
    ),
    _record("svd", _svd, _of_largest, _of_one, _of_one),
    _record("eig", _eig, *[_after_sweeps] * 3, backward_error=_backward_error_after_balancing),
    _record(
        "schur",
        _schur,
        *[_after_sweeps] * 2,
        backward_error=_backward_error_of_sweeps,
        supports=_is_unsorted,
    ),
    _record("hessenberg", lambda _, a: matrices.hessenberg(a), _relative, _relative),
    _record(
        "tridiagonal", _tridiagonal, *[_relative] * 4, reads=_hermitian, keeps_other_triangle=True
    ),
    _with_stacked_bands(
        _record("tridiagonal_solve", _tridiagonal_solve, _relative, backward_error=_of_largest)
    ),
    _record("symmetric_product", _symmetric_product, _relative),
    _record("expm", _expm, _of_largest),
)
NAMES = frozenset(record.name for record in RECORDS if record.with_noise)


def equations_in(*programs: Program) -> list[Equation]:
    """The factorisations, solves and matrix exponentials. A custom solve stands for its steps."""
    found = []
    for equation in (each for program in programs for each in program.equations):
        is_one = equation.name in NAMES or equation.name == "custom_linear_solve"
        found += [equation] if is_one else equations_in(*equation.bodies)
    return found
