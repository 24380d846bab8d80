"""Factorisations of one finite matrix, accurate in its own dtype.

Float64 and complex128 go to LAPACK. A wider dtype goes through the textbook algorithms here,
which need only NumPy's elementwise operations and products. Results are packed as LAPACK packs them.
"""

import math
from itertools import compress

import numpy as np
import scipy.linalg

from xla_ops.numbers.complex_quad import (
    conjugate,
    from_parts,
    in_precision_of,
    matmul,
    narrowed,
    real_part,
)
from xla_ops.numbers.formats import Array

# Jacobi's method stops at this many times the dtype's epsilon. It converges quadratically, so it
# never comes near the limit on sweeps.
_JACOBI_TOLERANCE, _MOST_SWEEPS = 32, 30
# The same for a Schur form, with the steps that it may take and the largest angle of one that converges.
_SCHUR_TOLERANCE, _NEWTON_STEPS, _LARGEST_STEP = 1024, 8, 0.01
# The square of such a step is below quad's rounding, and so is its error in float64.
_LAST_STEP = 2.0**-64
# The fourth power of such an angle is below quad's rounding, so such rotations can be made all at once.
_SMALL_ANGLE = 2e-9
# Beside the norm of a real matrix, an imaginary part this small is an error of the complex Schur form.
_REAL_SHARE = 2.0**-80
# A column of this share of the longest still has its direction to 100 bits.
_SHORT_COLUMN = 2.0**-10
# Taylor's series of exp reaches quad's precision in so many terms, at a norm up to 2 to this power.
_TAYLOR_TERMS, _TAYLOR_EXPONENT = 14, -6


def is_wide(a: Array) -> bool:
    return a.dtype not in (np.float64, np.complex128)


def adjoint(a: Array) -> Array:
    return conjugate(a).T


def identity(rows: int, columns: int, like: Array) -> Array:
    return in_precision_of(
        like, np.eye(rows, columns, dtype=complex if np.iscomplexobj(like) else float)
    )


def norm(a: Array) -> Array:
    """The Frobenius norm, without overflow."""
    sizes = np.abs(a)
    largest = sizes.max()
    return largest * np.sqrt(np.sum(np.square(sizes / largest))) if largest > 0 else largest


def cholesky(a: Array) -> Array:
    """The lower factor. It is all NaN unless the matrix is positive definite."""
    if not is_wide(a):
        lower, failed = scipy.linalg.get_lapack_funcs("potrf", [a])(a, lower=True)
        return a * np.nan if failed else lower
    lower = np.tril(a)
    for k in range(len(a)):
        column = lower[k:, k] - np.sum(lower[k:, :k] * conjugate(lower[k, :k]), 1, initial=0)
        pivot = real_part(column)[0]
        if not pivot > 0:
            return a * np.nan
        column[0] = pivot
        lower[k:, k] = column / np.sqrt(pivot)
    return lower


def solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    """It is all NaN if the matrix is singular."""
    if (np.diagonal(a) == 0).any():
        return b * np.nan
    if not is_wide(a):
        return scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False)
    if not lower:
        return solve_triangular(a[::-1, ::-1], b[::-1], lower=True)[::-1]
    x = b.copy()
    for k in range(len(a)):
        x[k] = (x[k] - np.sum(a[k, :k, None] * x[:k], 0, initial=0)) / a[k, k]
    return x


def lu(a: Array) -> tuple[Array, Array]:
    """Both factors in one matrix, and the row that was swapped with each row in turn."""
    if not is_wide(a):
        return scipy.linalg.get_lapack_funcs("getrf", [a])(a)[:2]
    a, pivots = a.copy(), np.arange(min(a.shape))
    for k in range(len(pivots)):
        # LAPACK takes the sum of the parts' magnitudes for the size of a complex pivot.
        column = a[k:, k]
        sizes = abs(column.real) + abs(column.imag) if np.iscomplexobj(a) else abs(column)
        pivots[k] = pivot = k + int(np.argmax(sizes == sizes.max()))
        a[[k, pivot]] = a[[pivot, k]]
        if a[k, k] != 0:
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
    return a, pivots


def permutation(pivots: Array, size: int) -> Array:
    rows = np.arange(size)
    for k, pivot in enumerate(pivots):
        if 0 <= pivot < size:
            rows[[k, pivot]] = rows[[pivot, k]]
    return rows


def solve_tridiagonal(bands: Array, b: Array) -> Array:
    """Elimination with row swaps, in which a row has three elements from the diagonal on.

    The rows of `bands` are the lower, the main and the upper diagonal.
    """
    n = len(b)
    rows = np.concatenate([bands.T, b], 1)
    rows[0, :2], rows[0, 2] = rows[0, 1:3].copy(), 0
    for k in range(n - 1):
        if abs(rows[k + 1, 0]) > abs(rows[k, 0]):
            rows[[k, k + 1]] = rows[[k + 1, k]]
        rows[k + 1] -= rows[k + 1, 0] / rows[k, 0] * rows[k]
        rows[k + 1, :2], rows[k + 1, 2] = rows[k + 1, 1:3].copy(), 0
    if (rows[:, 0] == 0).any():
        return b * np.nan
    x = identity(n + 2, b.shape[1], b) * 0
    for k in reversed(range(n)):
        x[k] = (rows[k, 3:] - rows[k, 1] * x[k + 1] - rows[k, 2] * x[k + 2]) / rows[k, 0]
    return x[:n]


def _reflect(a: Array, tail: Array, tau: Array) -> None:
    """Multiplies `a` in place by I - tau v v^H, where v is a 1 and then `tail`."""
    v = np.concatenate([in_precision_of(tail, np.ones(1)), tail])[:, None]
    a -= v * (tau * np.sum(conjugate(v) * a, 0))


def _eliminate(a: Array) -> Array:
    """Reflects `a` in place so that its first column has one element, and keeps the reflector's
    tail below that. Returns the reflector's tau."""
    head = a[0, 0]
    if not (a[1:, 0] != 0).any() and head == real_part(head):
        return head * 0
    length = norm(a[:, 0]) * (1 if real_part(head) < 0 else -1)
    a[1:, 0] /= head - length
    a[0, 0], tau = length, (head - length) / -length
    _reflect(a[:, 1:], a[1:, 0], conjugate(tau))
    return tau


def householder(a: Array) -> tuple[Array, Array]:
    """R with the reflectors below it, and their taus."""
    if not is_wide(a):
        return scipy.linalg.get_lapack_funcs("geqrf", [a])(a)[:2]
    a, taus = a.copy(), np.diagonal(a).copy()
    for k in range(len(taus)):
        taus[k] = _eliminate(a[k:, k:])
    return a, taus


def householder_product(packed: Array, taus: Array, columns: int) -> Array:
    """The first columns of the product of the reflectors."""
    q = identity(len(packed), columns, packed)
    for k in reversed(range(len(taus))):
        _reflect(q[k:, k:], packed[k + 1 :, k], taus[k])
    return q


def qr(a: Array, *, full: bool) -> tuple[Array, Array]:
    if not is_wide(a):
        return np.linalg.qr(a, "complete" if full else "reduced")
    (packed, taus), columns = householder(a), len(a) if full else min(a.shape)
    return householder_product(packed, taus, columns), np.triu(packed[:columns])


def hessenberg(a: Array) -> tuple[Array, Array]:
    """The upper Hessenberg form with the reflectors below it, and their taus."""
    if len(a) == 1:
        return a, a[0, :0]
    if not is_wide(a):
        return scipy.linalg.get_lapack_funcs("gehrd", [a])(a)[:2]
    a, taus = a.copy(), a[0, 1:].copy()
    for k in range(len(taus)):
        taus[k] = _eliminate(a[k + 1 :, k:])
        _reflect(a[:, k + 1 :].T, conjugate(a[k + 2 :, k]), taus[k])
    return a, taus


def eigh(a: Array) -> tuple[Array, Array]:
    """The eigenvalues in ascending order, and the eigenvectors."""
    if not is_wide(a):
        return np.linalg.eigh(a)
    # The shift makes it positive definite, so that its singular vectors are its eigenvectors.
    shift = 2 * norm(a)
    columns, vectors = _orthogonal_columns(a + identity(len(a), len(a), a) * shift)
    return np.sqrt(_squared_lengths(columns))[::-1] - shift, vectors[:, ::-1]


def svd(a: Array, *, full: bool) -> tuple[Array, Array, Array]:
    """U, the singular values in descending order, and the adjoint of V."""
    if not is_wide(a):
        return np.linalg.svd(a, full_matrices=full)
    if a.shape[0] < a.shape[1]:
        u, values, vh = svd(a.T, full=full)
        return vh.T, values, u.T
    columns, v = _orthogonal_columns(a)
    lengths = np.sqrt(_squared_lengths(columns))
    if lengths[-1] > _SHORT_COLUMN * lengths[0] and not (full and len(a) > len(lengths)):
        return columns / lengths, lengths, adjoint(v)
    u, r = qr(columns, full=full)
    values = real_part(np.diagonal(r))
    return u, np.abs(values), adjoint(v * np.where(values < 0, -1.0, 1.0))


def _squared_lengths(columns: Array) -> Array:
    parts = (columns.real, columns.imag) if np.iscomplexobj(columns) else (columns,)
    return np.sum(np.square(np.concatenate(parts)), 0)


def phases(x: Array) -> Array:
    """x / |x|, or 1 where that has no value."""
    sizes = np.abs(x)
    return np.where(sizes > 0, x / np.where(sizes > 0, sizes, 1), 1)


def _orthogonal_columns(a: Array) -> tuple[Array, Array]:
    """A V with orthogonal columns, the longest first, and the orthogonal matrix V.

    This is the one-sided Jacobi method, started from float64's singular vectors.
    """
    rows, count = a.shape
    eye, scale = identity(count, count, a), norm(a)
    if scale == 0:
        return a, eye
    v = in_precision_of(a, adjoint(np.linalg.svd(narrowed(a / scale), full_matrices=False)[2]))
    # V (V^H V)^(-1/2) is orthogonal, and three terms of that root's series are enough.
    defect = eye - matmul(adjoint(v), v)
    v = v + matmul(v, defect / 2 + 0.375 * narrowed(defect) @ narrowed(defect))
    both = np.concatenate([matmul(a / scale, v), v])
    tolerance = _JACOBI_TOLERANCE * float(np.finfo(real_part(a).dtype).eps)
    for sweep in range(_MOST_SWEEPS):
        gram = matmul(adjoint(both[:rows]), both[:rows])
        squares = real_part(np.diagonal(gram))
        lengths, overlaps = np.sqrt(squares.astype(float)), np.triu(narrowed(gram), 1)
        is_skew = abs(overlaps) > tolerance * (np.maximum.outer(lengths, lengths) + tolerance)
        if not is_skew.any():
            break
        gaps = (squares - squares[:, None]).astype(float)
        is_small = abs(overlaps) < _SMALL_ANGLE * abs(gaps)
        if sweep == 0 or is_small[is_skew].all():
            angles = np.where(is_small, overlaps / np.where(is_small, gaps, 1), 0)
            angles = angles - adjoint(angles)
            if is_small[is_skew].all() and abs(angles).max() < _LAST_STEP:
                both = both + narrowed(both) @ angles
                break
            both = both + matmul(both, in_precision_of(a, angles) + angles @ angles / 2)
        else:
            _rotate_pairs(both, rows, is_skew)
    order = np.argsort(-_squared_lengths(both[:rows]), kind="stable")
    return both[:rows, order] * scale, both[rows:, order]


def _rotate_pairs(both: Array, rows: int, is_skew: Array) -> None:
    """Rotates each marked pair of columns in place, so that its first `rows` are orthogonal."""
    first, second = np.nonzero(is_skew)
    # Pairs whose indices have the same sum share no column.
    rounds = (first + second) % len(is_skew)
    for number in np.unique(rounds):
        i, j = first[rounds == number], second[rounds == number]
        x, y = both[:, i], both[:, j]
        overlap = np.sum(conjugate(x[:rows]) * y[:rows], 0)
        if np.iscomplexobj(overlap):
            y, overlap = y * conjugate(phases(overlap)), np.abs(overlap)
        half_gap = real_part(np.sum(conjugate(y[:rows] - x[:rows]) * (y[:rows] + x[:rows]), 0)) / 2
        root = np.sqrt(half_gap * half_gap + overlap * overlap)
        divisor = half_gap + np.where(half_gap < 0, -root, root)
        tangent = overlap / np.where(divisor == 0, root + 1, divisor)
        cosine = 1 / np.sqrt(1 + tangent * tangent)
        both[:, i], both[:, j] = cosine * (x - tangent * y), cosine * (y + tangent * x)


def schur(a: Array) -> tuple[Array, Array]:
    """The Schur form T, with 2 x 2 blocks if it is real, and the vectors Z, for which A Z = Z T.

    In a wide dtype, Newton's method refines LAPACK's vectors. Where that does not converge, as at most
    repeated eigenvalues, both are all NaN.
    """
    if not is_wide(a):
        return scipy.linalg.schur(a)
    # A power of two brings it into float64's range, and changes no digit.
    eye, scale = identity(len(a), len(a), a), np.exp2(np.ceil(np.log2(norm(a) or 1)))
    a = a / scale
    start, z = scipy.linalg.schur(narrowed(a))
    is_kept, z = ~np.tri(len(a), k=-1, dtype=bool) | (start != 0), in_precision_of(a, z)
    tolerance = _SCHUR_TOLERANCE * float(np.finfo(real_part(a).dtype).eps)
    for _ in range(_NEWTON_STEPS):
        t = matmul(adjoint(z), matmul(a, z))
        defect, upper = narrowed(eye - matmul(adjoint(z), z)), np.where(is_kept, narrowed(t), 0)
        below = np.where(is_kept, 0, narrowed(t) + (defect @ upper + upper @ defect) / 2)
        error = max(abs(defect).max(), abs(below).max())
        if error <= tolerance:
            return np.where(is_kept, t, 0) * scale, z
        angles = _schur_correction(upper, below)
        if not abs(angles).max() < _LARGEST_STEP:
            break
        step = defect / 2 + angles - adjoint(angles)
        z = z + narrowed(z) @ step
        if abs(step).max() < _LAST_STEP:
            return np.where(is_kept, t + (adjoint(step) @ upper + upper @ step), 0) * scale, z
    return a * np.nan, a * np.nan


def _schur_correction(t: Array, below: Array) -> Array:
    """The X below the blocks of T for which X T - T X equals `below` there."""
    x, k = np.zeros_like(t), len(t) // 2
    k += bool(k and t[k, k - 1] != 0)
    if 0 < k < len(t):
        solve_sylvester = scipy.linalg.get_lapack_funcs("trsyl", [t])
        corner, scale, _ = solve_sylvester(t[k:, k:], t[:k, :k], -below[k:, :k], isgn=-1)
        x[k:, :k] = corner = corner / scale
        x[:k, :k] = _schur_correction(t[:k, :k], below[:k, :k] + t[:k, k:] @ corner)
        x[k:, k:] = _schur_correction(t[k:, k:], below[k:, k:] - corner @ t[:k, k:])
    return x


def eig(a: Array, *, left: bool, right: bool) -> list[Array]:
    """The complex eigenvalues, and then the eigenvectors of each side that is asked for."""
    if not is_wide(a):
        values, *sides = scipy.linalg.eig(a, left=True)
        return [values, *(x.astype(complex) for x in compress(sides, (left, right)))]
    t, z = schur(a if np.iscomplexobj(a) else from_parts(a, a * 0))
    values = np.diagonal(t).copy()
    if not np.iscomplexobj(a):
        # A real eigenvalue must be exactly so, since programs ask whether it is.
        values.imag[abs(values.imag) < _REAL_SHARE * norm(a)] = 0
    lefts = [_eigenvectors(adjoint(t)[::-1, ::-1], z[:, ::-1])[:, ::-1]] if left else []
    return [values, *lefts, *([_eigenvectors(t, z)] if right else [])]


def _eigenvectors(t: Array, z: Array) -> Array:
    """Those of Z T Z^H for an upper triangular T, of unit length."""
    x, values = identity(len(t), len(t), t), np.diagonal(t)
    # As in LAPACK, equal eigenvalues are taken to be a rounding apart.
    least = np.finfo(t.real.dtype).eps * (norm(t) or 1)
    for k in reversed(range(len(t) - 1)):
        gaps = values[k + 1 :] - values[k]
        sums = np.sum(t[k, k + 1 :, None] * x[k + 1 :, k + 1 :], 0)
        x[k, k + 1 :] = sums / np.where(gaps == 0, least, gaps)
    vectors = matmul(z, x)
    return vectors / np.sqrt(_squared_lengths(vectors))


def expm(a: Array) -> Array:
    """The matrix exponential, by scaling and squaring exp(A) - I, which keeps the digits of small A."""
    if not is_wide(a):
        return scipy.linalg.expm(a)
    squarings = max(math.frexp(float(norm(a)))[1] - _TAYLOR_EXPONENT, 0)
    small = total = a * 0.5**squarings
    for k in range(_TAYLOR_TERMS, 1, -1):
        total = small + matmul(small, total) / k
    eye = identity(len(a), len(a), a)
    # Once it is far from the identity, adding that last would cancel a result that has decayed.
    while squarings and norm(total) < 0.5:
        total, squarings = 2 * total + matmul(total, total), squarings - 1
    total = total + eye
    for _ in range(squarings):
        total = matmul(total, total)
    return total
