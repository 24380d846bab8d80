"""The forms of the FFT and of linear algebra, on matrices that are well conditioned.

Signs and bases that are not unique must not count. So where a factor has those, the form returns the
product of the factors and their orthogonality, as LAPACK's tests do.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import WITH_SETTINGS, Choices, Form, Structural
from xla_ops.catalog.layouts import Shape
from xla_ops.numbers import formats
from xla_ops.numbers.formats import COMPLEXES, FLOAT32, FLOAT64, Array

# Beyond LAPACK's usual block of 64, and beyond XLA's own of 128.
_LARGEST_ORDER = 130
_product = partial(jnp.matmul, precision="highest")


def _normal(c: Choices, shape: Shape) -> Array:
    real, imag = c.rng.normal(size=(2, *shape))
    return real + 1j * imag if c.dtype.kind == "c" else real


def _matrices(c: Choices, may_be_oblong: bool = False) -> Array:
    """Matrices whose singular values lie between about 1 and 3."""
    order = min(c.shape(1, 1)[0], _LARGEST_ORDER)
    more_rows = c.one_of("more_rows", 0, 3, -1) if may_be_oblong else 0
    c.require(order and order + more_rows)
    shape = (*c.one_of("batch", (), (3,), (2, 1)), order + more_rows, order)
    return _normal(c, shape) / (3 * math.sqrt(order + 3)) + 2 * np.eye(order + more_rows, order)


def _hermitian(a: Array) -> Array:
    return (a + a.conj().mT) / 2


def _of_rotations(a: Array) -> int:
    """The terms of a product of orthogonal factors: n of them, each of n reflections and a scaling."""
    return (max(a.shape[-2:]) + 2) ** 2


def fft(c: Choices) -> Form:
    """The discrete Fourier transform or its inverse, along the last one to three axes."""
    shape = c.shape()
    count = min(c.one_of("axes", 1, 2, 3, crossed=True), len(shape))
    is_inverse = c.one_of("inverse", False, True, crossed=True)
    shape = (*shape[:-1], shape[-1] | c.one_of("odd", False, True, crossed=True))
    lengths, x = shape[-count:], _normal(c, shape)
    c.require(min(lengths))
    name = ("i" if is_inverse else "") + ("fft" if c.dtype.kind == "c" else "rfft")
    if name == "irfft":
        # It is open what becomes of a spectrum that no real signal has.
        x = np.fft.rfftn(x, axes=range(-count, 0))
    dtype = np.result_type(c.dtype, np.complex64) if is_inverse else c.dtype
    function = partial(lax.fft, fft_type=lax.FftType[name.upper()], fft_lengths=lengths)
    # A fast transform adds in a tree.
    return Form(function, [x.astype(dtype)], terms=2 * math.prod(lengths).bit_length())


def cholesky(c: Choices) -> Form:
    """The lower triangular L of a positive definite A = L L*. The upper triangle is not read."""
    a = _hermitian(_matrices(c))
    a = np.tril(a) + 7 * np.triu(np.ones(a.shape), 1)
    function = partial(lax.linalg.cholesky, symmetrize_input=False)
    return Form(function, [a.astype(c.dtype)], terms=a.shape[-1])


def triangular_solve(c: Choices) -> Form:
    """Solves a triangular system from either side. The other triangle is not read."""
    a = _matrices(c)
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    options = {name: c.flag(name) for name in names}
    sides = a.shape[-1], c.one_of("columns", 3, 1, 0)
    b = _normal(c, (*a.shape[:-2], *(sides if options["left_side"] else sides[::-1])))

    def function(b: jax.Array, a: jax.Array) -> jax.Array:
        return lax.linalg.triangular_solve(a, b, **options)

    return Form(function, [b.astype(c.dtype)], [a.astype(c.dtype)], terms=a.shape[-1])


def lu(c: Choices) -> Form:
    """The factors of P A = L U, with the largest element of each column as its pivot."""
    a = _matrices(c, may_be_oblong=True)
    # The rows are shuffled, and the pivots are so much the largest that no rounding changes them.
    a = c.rng.permutation(a + 2 * np.eye(*a.shape[-2:]), axis=-2)
    return Form(lax.linalg.lu, [a.astype(c.dtype)], terms=a.shape[-1])


def qr(c: Choices) -> Form:
    """The factors of A = Q R, where Q has orthonormal columns and R is upper triangular."""
    a, is_full = _matrices(c, may_be_oblong=True), c.flag("full_matrices")

    def function(a: jax.Array) -> list[jax.Array]:
        q, r = lax.linalg.qr(a, full_matrices=is_full)
        return [_product(q, r), _product(q.conj().mT, q), jnp.tril(r, -1)]

    return Form(function, [a.astype(c.dtype)], terms=_of_rotations(a))


def eigh(c: Choices) -> Form:
    """The rising eigenvalues and orthonormal eigenvectors of a Hermitian matrix, from one triangle."""
    a, is_lower = _hermitian(_matrices(c)), not c.flag("upper")

    def function(a: jax.Array) -> list[jax.Array]:
        v, w = lax.linalg.eigh(a, lower=is_lower, symmetrize_input=False)
        return [w, _product(v * w[..., None, :], v.conj().mT), _product(v.conj().mT, v)]

    triangle = np.tril(a) if is_lower else np.triu(a)
    return Form(function, [triangle.astype(c.dtype)], terms=_of_rotations(a))


def svd(c: Choices) -> Form:
    """The falling singular values of a matrix, and its orthonormal singular vectors."""
    a, is_full = _matrices(c, may_be_oblong=True), c.flag("full_matrices")
    has_vectors, count = not c.flag("values_only"), min(a.shape[-2:])

    def function(a: jax.Array) -> list[jax.Array]:
        if not has_vectors:
            return [lax.linalg.svd(a, full_matrices=is_full, compute_uv=False)]
        u, s, vh = lax.linalg.svd(a, full_matrices=is_full)
        again = _product(u[..., :count] * s[..., None, :], vh[..., :count, :])
        return [s, again, _product(u.conj().mT, u), _product(vh, vh.conj().mT)]

    return Form(function, [a.astype(c.dtype)], terms=_of_rotations(a))


_DTYPES: tuple[formats.DType, ...] = (FLOAT32, FLOAT64, *COMPLEXES)
OPS = (
    Structural(fft, takes=_DTYPES, contexts=("jit",)),
    Structural(triangular_solve, takes=_DTYPES, contexts=WITH_SETTINGS[:2], compiles_slowly=True),
    *(
        Structural(op, takes=_DTYPES, contexts=("jit",), compiles_slowly=True)
        for op in (cholesky, lu, qr, eigh, svd)
    ),
)
