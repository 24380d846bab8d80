"""Complex arrays in quadruple precision, for which NumPy has no dtype.

`ComplexQuad` holds two arrays of quads, and takes part in as much of NumPy as linear algebra needs. The
functions here take it and NumPy's own arrays alike, so one algorithm serves for all.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from xla_ops.numbers import fourier, quad
from xla_ops.numbers.formats import Array


class ComplexQuad(NDArrayOperatorsMixin):
    dtype = np.dtype(object)

    def __init__(self, real: Array, imag: Array):
        self.real, self.imag = np.asarray(real), np.asarray(imag)
        self.shape, self.size = self.real.shape, self.real.size

    @property
    def T(self) -> "ComplexQuad":
        return ComplexQuad(self.real.T, self.imag.T)

    def copy(self) -> "ComplexQuad":
        return ComplexQuad(self.real.copy(), self.imag.copy())

    def conj(self) -> "ComplexQuad":
        return ComplexQuad(self.real.copy(), -self.imag)

    def __len__(self) -> int:
        return len(self.real)

    def __getitem__(self, index: Any) -> "ComplexQuad":
        return ComplexQuad(self.real[index], self.imag[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.real[index], self.imag[index] = _parts(value)

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *operands: Any, out: Any = None) -> Any:
        result = _UFUNCS[ufunc](*(part for x in operands for part in _parts(x)))
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        """All but `iscomplexobj` only move or add their operands, and so apply to each part."""
        if function is np.iscomplexobj:
            return True
        if function in (np.concatenate, np.stack):
            sides = zip(*map(_parts, args[0]), strict=True)
            return ComplexQuad(*(function(side, *args[1:]) for side in sides))
        if function is np.where:
            sides = zip(*map(_parts, args[1:]), strict=True)
            return ComplexQuad(*(function(args[0], *side) for side in sides))
        if function in (np.sum, np.tril, np.triu, np.diagonal, np.flip):
            return ComplexQuad(*(function(x, *args[1:], **options) for x in _parts(args[0])))
        return NotImplemented


def _parts(x: Any) -> tuple[Array, Array]:
    x = x if isinstance(x, ComplexQuad) else np.asarray(x)
    real, imag = (x.real, x.imag) if np.iscomplexobj(x) else (x, np.zeros(x.shape))
    return real.astype(quad.QUAD, copy=False), imag.astype(quad.QUAD, copy=False)


def _product(times: Callable[..., Array], a: Array, b: Array, c: Array, d: Array) -> ComplexQuad:
    if not np.any(d != 0):
        return ComplexQuad(times(a, c), times(b, c))
    return ComplexQuad(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _quotient(a: Array, b: Array, c: Array, d: Array) -> ComplexQuad:
    size = c * c + d * d
    return _product(np.multiply, a, b, c / size, -d / size)


# Each takes the parts of its operands. Quad's range holds the square of any float64, many times over.
_UFUNCS: Mapping[np.ufunc, Callable[..., Any]] = {
    np.add: lambda a, b, c, d: ComplexQuad(a + c, b + d),
    np.subtract: lambda a, b, c, d: ComplexQuad(a - c, b - d),
    np.multiply: partial(_product, np.multiply),
    np.matmul: partial(_product, quad.matmul),
    np.divide: _quotient,
    np.absolute: lambda a, b: np.asarray(np.sqrt(a * a + b * b)),
    np.isfinite: lambda a, b: np.isfinite(a) & np.isfinite(b),
    np.equal: lambda a, b, c, d: np.logical_and(a == c, b == d),
    np.not_equal: lambda a, b, c, d: np.logical_or(a != c, b != d),
}


def from_parts(real: Array, imag: Array) -> Array:
    if real.dtype == quad.QUAD:
        return cast("Array", ComplexQuad(real, imag))
    return fourier.joined(np.stack([real, imag], -1))


def real_part(x: Array) -> Array:
    return x.real if np.iscomplexobj(x) else x


def conjugate(x: Array) -> Array:
    return x.conj() if np.iscomplexobj(x) else x


def in_precision_of(like: Array, x: Array) -> Array:
    """The same real or complex values, with as many bits as `like` has."""
    dtype = real_part(like).dtype
    if np.iscomplexobj(x):
        return from_parts(x.real.astype(dtype), x.imag.astype(dtype))
    return x.astype(dtype)


def narrowed(x: Array) -> Array:
    """In float64 or complex128."""
    return in_precision_of(np.zeros(0), x)


def matmul(a: Array, b: Array) -> Array:
    return a @ b if np.iscomplexobj(a) or np.iscomplexobj(b) else quad.matmul(a, b)
