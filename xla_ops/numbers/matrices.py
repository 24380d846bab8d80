"""Factorisations of one finite matrix, accurate in its own dtype.

Float64 and complex128 go to LAPACK. A wider real dtype goes through the textbook algorithms here,
which need only NumPy's elementwise operations and products. Results are packed as LAPACK packs them.
"""

import math

import numpy as np
import scipy.linalg

from xla_ops.numbers.formats import Array
from xla_ops.numbers.quad import matmul

# Jacobi's method stops at this many times the dtype's epsilon. It converges quadratically, so it
# never comes near the limit on sweeps.
_JACOBI_TOLERANCE, _MOST_SWEEPS = 32, 30
# The fourth power of such an angle is below quad's rounding, so such rotations can be made all at once.
_SMALL_ANGLE = 2e-9
# Taylor's series of exp reaches quad's precision in so many terms, at a norm up to 2 to this power.
_TAYLOR_TERMS, _TAYLOR_EXPONENT = 14, -6


def is_wide(a: Array) -> bool:
    return a.dtype not in (np.float64, np.complex128)


def narrowed(a: Array) -> Array:
    return a.astype(float) if is_wide(a) else a


def conjugate(a: Array) -> Array:
    return a.conj() if np.iscomplexobj(a) else a


def adjoint(a: Array) -> Array:
    return conjugate(a).T


def identity(rows: int, columns: int, like: Array) -> Array:
    return np.eye(rows, columns).astype(like.dtype)


def norm(a: Array) -> Array:
    """The Frobenius norm, without overflow."""
    largest = np.abs(a).max()
    return largest * np.sqrt(np.sum(np.abs(a / largest) ** 2)) if largest > 0 else largest


def cholesky(a: Array) -> Array:
    """The lower factor. It is all NaN unless the matrix is positive definite."""
    if not is_wide(a):
        lower, failed = scipy.linalg.get_lapack_funcs("potrf", [a])(a, lower=True)
        return a * np.nan if failed else lower
    lower = np.tril(a)
    for k in range(len(a)):
        column = lower[k:, k] - np.sum(lower[k:, :k] * lower[k, :k], 1, initial=0)
        if not column[0] > 0:
            return a * np.nan
        lower[k:, k] = column / np.sqrt(column[0])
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
        sizes = np.abs(a[k:, k])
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
    x = np.zeros((n + 2, b.shape[1])).astype(rows.dtype)
    for k in reversed(range(n)):
        x[k] = (rows[k, 3:] - rows[k, 1] * x[k + 1] - rows[k, 2] * x[k + 2]) / rows[k, 0]
    return x[:n]


def _reflect(a: Array, tail: Array, tau: Array) -> None:
    """Multiplies `a` in place by I - tau v v^H, where v is a 1 and then `tail`."""
    v = np.concatenate([np.ones(1).astype(tail.dtype), tail])[:, None]
    a -= v * (tau * np.sum(conjugate(v) * a, 0))


def _eliminate(a: Array) -> Array:
    """Reflects `a` in place so that its first column has one element, and keeps the reflector's
    tail below that. Returns the reflector's tau."""
    head = a[0, 0]
    if not (a[1:, 0] != 0).any():
        return head * 0
    length = norm(a[:, 0]) * (1 if head < 0 else -1)
    a[1:, 0] /= head - length
    a[0, 0], tau = length, (length - head) / length
    _reflect(a[:, 1:], a[1:, 0], tau)
    return tau


def householder(a: Array) -> tuple[Array, Array]:
    """R with the reflectors below it, and their taus."""
    if not is_wide(a):
        return scipy.linalg.get_lapack_funcs("geqrf", [a])(a)[:2]
    a = a.copy()
    return a, np.array([_eliminate(a[k:, k:]) for k in range(min(a.shape))], a.dtype)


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
        _reflect(a[:, k + 1 :].T, a[k + 2 :, k], taus[k])
    return a, taus


def eigh(a: Array) -> tuple[Array, Array]:
    """The eigenvalues in ascending order, and the eigenvectors."""
    if not is_wide(a):
        return np.linalg.eigh(a)
    # The shift makes it positive definite, so that its singular vectors are its eigenvectors.
    shift = 2 * norm(a)
    columns, vectors = _orthogonal_columns(a + shift * identity(len(a), len(a), a))
    return np.sqrt(np.sum(columns * columns, 0))[::-1] - shift, vectors[:, ::-1]


def svd(a: Array, *, full: bool) -> tuple[Array, Array, Array]:
    """U, the singular values in descending order, and the adjoint of V."""
    if not is_wide(a):
        return np.linalg.svd(a, full_matrices=full)
    if a.shape[0] < a.shape[1]:
        u, values, vh = svd(a.T, full=full)
        return vh.T, values, u.T
    columns, v = _orthogonal_columns(a)
    u, r = qr(columns, full=full)
    return u, np.abs(np.diagonal(r)), (v * np.where(np.diagonal(r) < 0, -1.0, 1.0)).T


def _orthogonal_columns(a: Array) -> tuple[Array, Array]:
    """A V with orthogonal columns, the longest first, and the orthogonal matrix V.

    This is the one-sided Jacobi method, started from float64's singular vectors.
    """
    rows, count = a.shape
    eye, scale = identity(count, count, a), norm(a)
    if scale == 0:
        return a, eye
    v = np.linalg.svd((a / scale).astype(float), full_matrices=False)[2].T.astype(a.dtype)
    # V (V^T V)^(-1/2) is orthogonal, and three terms of that root's series are enough.
    defect = eye - matmul(v.T, v)
    v = v + matmul(v, defect / 2 + 0.375 * matmul(defect, defect))
    both = np.concatenate([matmul(a / scale, v), v])
    tolerance = _JACOBI_TOLERANCE * float(np.finfo(a.dtype).eps)
    for sweep in range(_MOST_SWEEPS):
        gram = matmul(both[:rows].T, both[:rows])
        squares = np.diagonal(gram)
        lengths, overlaps = np.sqrt(squares.astype(float)), np.triu(gram.astype(float), 1)
        is_skew = abs(overlaps) > tolerance * (np.maximum.outer(lengths, lengths) + tolerance)
        if not is_skew.any():
            break
        gaps = (squares - squares[:, None]).astype(float)
        is_small = abs(overlaps) < _SMALL_ANGLE * abs(gaps)
        if sweep == 0 or is_small[is_skew].all():
            angles = np.where(is_small, overlaps / np.where(is_small, gaps, 1), 0)
            angles = angles - angles.T
            both = both + matmul(
                both, angles.astype(a.dtype) + (angles @ angles / 2).astype(a.dtype)
            )
        else:
            _rotate_pairs(both, rows, is_skew)
    order = np.argsort(-np.sum(both[:rows] * both[:rows], 0), kind="stable")
    return both[:rows, order] * scale, both[rows:, order]


def _rotate_pairs(both: Array, rows: int, is_skew: Array) -> None:
    """Rotates each marked pair of columns in place, so that its first `rows` are orthogonal."""
    first, second = np.nonzero(is_skew)
    # Pairs whose indices have the same sum share no column.
    rounds = (first + second) % len(is_skew)
    for number in np.unique(rounds):
        i, j = first[rounds == number], second[rounds == number]
        x, y = both[:, i], both[:, j]
        overlap = np.sum(x[:rows] * y[:rows], 0)
        half_gap = np.sum((y[:rows] - x[:rows]) * (y[:rows] + x[:rows]), 0) / 2
        root = np.sqrt(half_gap * half_gap + overlap * overlap)
        divisor = half_gap + np.where(half_gap < 0, -root, root)
        tangent = overlap / np.where(divisor == 0, root + 1, divisor)
        cosine = 1 / np.sqrt(1 + tangent * tangent)
        both[:, i], both[:, j] = cosine * (x - tangent * y), cosine * (y + tangent * x)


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
