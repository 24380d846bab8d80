"""Exact matrix products, against which a device's `matmul` is judged.

`rounded` multiplies in unbounded integers with FLINT and rounds once. `distance` is much quicker,
and gives only the error of a result, from a few float64 products.
"""

import math

import numpy as np
from flint import fmpz_mat

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat


def _real_factors(a: Array, b: Array) -> list[tuple[Array, Array]]:
    """Returns, for each real or imaginary part of a @ b, two float64 matrices whose product it is."""
    a, b = formats.widen(a), formats.widen(b)
    if a.dtype.kind != "c":
        return [(a, b)]
    left = np.concatenate([a.real, a.imag], axis=-1)
    return [(left, np.concatenate(rows, axis=-2)) for rows in ([b.real, -b.imag], [b.imag, b.real])]


def as_matrices(a: Array, b: Array) -> tuple[Array, Array]:
    return a[np.newaxis] if a.ndim == 1 else a, b[:, np.newaxis] if b.ndim == 1 else b


@np.errstate(all="ignore")
def rounded(a: Array, b: Array) -> Array:
    """Computes `np.matmul(a, b)` exactly, and rounds it once. An exact zero is +0."""
    left, right = as_matrices(a, b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (np.broadcast_to(m, batch + m.shape[-2:]) for m in (left, right))
    result = np.empty((*batch, left.shape[-2], right.shape[-1]), a.dtype)
    for index in np.ndindex(batch):
        parts = [
            _rounded(*pair, formats.format_of(a.dtype))
            for pair in _real_factors(left[index], right[index])
        ]
        result[index] = formats.join(np.stack(parts), a.dtype)
    return result.reshape(batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))


def as_integers(matrix: Array) -> tuple[fmpz_mat, int]:
    """Returns an integer matrix M and e for which `matrix` is M * 2^e. Inf and NaN count as zero."""
    fraction, exponent = np.frexp(np.where(np.isfinite(matrix), matrix, 0))
    lowest = int(exponent.min(initial=0))
    significands = np.ldexp(fraction, 53).astype(np.int64).astype(object)
    entries = significands << (exponent - lowest).astype(object)
    return fmpz_mat(*matrix.shape, entries.ravel().tolist()), lowest - 53


def _rounded(a: Array, b: Array, fmt: FloatFormat) -> Array:
    (left, left_scale), (right, right_scale) = as_integers(a), as_integers(b)
    sums = [_to_float(int(n), left_scale + right_scale, fmt) for n in (left * right).entries()]
    result = np.reshape(sums, (len(a), b.shape[1]))
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        # Only signs matter beside an infinity. BLAS may skip a zero, which einsum does not.
        special = np.einsum("ij,jk", *(np.where(np.isfinite(m), np.sign(m), m) for m in (a, b)))
        result = np.where(np.isfinite(special), result, special)
    return fmt.round(result)


def _to_float(n: int, scale: int, fmt: FloatFormat) -> float:
    """Returns n * 2^scale, for a negative scale, as a float64 that rounds correctly to `fmt`."""
    magnitude = abs(n)
    if fmt.precision < 53 and (extra := magnitude.bit_length() - 53) > 0:
        magnitude = (magnitude >> extra | bool(magnitude & (1 << extra) - 1)) << extra
    try:
        value = magnitude / (1 << -scale)
    except OverflowError:
        value = math.inf
    return -value if n < 0 else value


@np.errstate(all="ignore")
def distance(a: Array, b: Array, got: Array) -> Array:
    """Returns |got - a @ b| for stacks of matrices of ordinary size, to far below a ULP of |a| |b|.

    For complex matrices it is the larger of the errors in the two parts.
    """
    gaps = []
    for (left, right), part in zip(_real_factors(a, b), formats.split(got), strict=True):
        # Float64 multiplies the heads without error, and what remains is a million times smaller.
        bits = (53 - left.shape[-1].bit_length()) // 2
        left_head, right_head = _head(left, -1, bits), _head(right, -2, bits)
        rest = left_head @ (right - right_head) + (left - left_head) @ right
        gaps.append(np.abs(part - left_head @ right_head - rest))
    return np.max(gaps, axis=0)


def _head(matrix: Array, axis: int, bits: int) -> Array:
    """Rounds each element to `bits` bits, counted from the largest element along `axis`."""
    unit = np.ldexp(1.0, np.frexp(np.abs(matrix).max(axis, keepdims=True))[1] - bits)
    return np.rint(matrix / unit) * unit
