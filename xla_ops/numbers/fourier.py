"""The discrete Fourier transform of *pairs*: real arrays with the two parts along their last axis.

NumPy does it where it has a complex dtype. It has none for quad precision, so that has a plain
transform here, of real arithmetic alone.
"""

from functools import lru_cache

import numpy as np

from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array, DType

# Up to this length a transform is a product with its matrix.
_SHORT = 15


def has_complex_dtype(pairs: Array) -> bool:
    return pairs.dtype in (np.float64, np.longdouble)


def joined(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs).view(np.result_type(pairs, np.complex64))[..., 0]


def paired(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


def conjugate(z: Array) -> Array:
    return np.stack([z[..., 0], -z[..., 1]], -1)


def product(z: Array, w: Array) -> Array:
    a, b, c, d = z[..., 0], z[..., 1], w[..., 0], w[..., 1]
    return np.stack([a * c - b * d, a * d + b * c], -1)


def transform(z: Array, axis: int, *, inverse: bool = False) -> Array:
    """The transform along one axis, counted without that of the parts. The inverse divides by n."""
    if has_complex_dtype(z):
        return paired((np.fft.ifft if inverse else np.fft.fft)(joined(z), axis=axis))
    z = np.moveaxis(z, axis % (z.ndim - 1), -2)
    return np.moveaxis(_inverse(z) if inverse else _forward(z), -2, axis % (z.ndim - 1))


def _forward(z: Array) -> Array:
    n = z.shape[-2]
    if n == 1:
        return z
    if n % 2 == 0:
        even, odd = _forward(np.stack([z[..., ::2, :], z[..., 1::2, :]]))
        turned = product(odd, _roots(n, z.dtype)[: n // 2]) if n > 2 else odd
        return np.concatenate([even + turned, even - turned], -2)
    k = np.arange(n)
    if n <= _SHORT:
        return product(z[..., np.newaxis, :, :], _roots(n, z.dtype)[np.outer(k, k) % n]).sum(-2)
    # Bluestein's method: since 2 j k = j² + k² - (k - j)², the transform is a convolution with a chirp.
    chirp, length = _roots(2 * n, z.dtype)[k * k % (2 * n)], 1 << (2 * n).bit_length()
    signal, kernel = np.zeros((*z.shape[:-2], length, 2), z.dtype), np.zeros((length, 2), z.dtype)
    signal[..., :n, :] = product(z, chirp)
    kernel[k] = kernel[-k] = conjugate(chirp)
    return product(_inverse(product(_forward(signal), _forward(kernel)))[..., :n, :], chirp)


def _inverse(z: Array) -> Array:
    return conjugate(_forward(conjugate(z))) / z.shape[-2]


@lru_cache(maxsize=64)
def _roots(n: int, dtype: DType) -> Array:
    """exp(-2 pi i k / n) for each k below n."""
    angles = np.arange(n, dtype=float).astype(dtype) * (-2 * quad.pi(dtype) / n)
    return np.stack([np.cos(angles), np.sin(angles)], -1)
