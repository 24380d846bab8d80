"""Products and factorisations of matrices in quad precision."""

import numpy as np
from absl.testing import absltest, parameterized

from xla_ops.engine.inputs import hard_matrices
from xla_ops.numbers import formats, matrices, matrix_slices
from xla_ops.numbers.complex_quad import in_precision_of, matmul
from xla_ops.numbers.matrices import adjoint
from xla_ops.numbers.quad import QUAD


class QuadTest(parameterized.TestCase):
    def assert_near(self, a, b):
        self.assertLess(float(abs(a - b).max()), 1e-30)

    def hard(self, family, is_complex, domain=None):
        normal, fmt = np.random.default_rng(0).normal(size=(7, 7)), formats.FORMATS[formats.FLOAT64]
        a = hard_matrices.make(family, normal, fmt, domain)
        if is_complex:
            a = hard_matrices.with_phases(a, normal) @ [1, 1j]
        a = in_precision_of(np.zeros(0, QUAD), a)
        return (a + adjoint(a)) / 2 if domain else a

    @parameterized.product(family=hard_matrices.FAMILIES, is_complex=(False, True))
    def test_factors_are_accurate(self, family, is_complex):
        a, definite = (
            self.hard(family, is_complex),
            self.hard(family, is_complex, "positive definite"),
        )
        u, s, vh = matrices.svd(a, full=True)
        w, v = matrices.eigh(definite)
        q, r = matrices.qr(a, full=True)
        lower = matrices.cholesky(definite)
        self.assert_near(matmul(u * s, vh), a)
        self.assert_near(matmul(v * w, adjoint(v)), definite)
        self.assert_near(matmul(q, r), a)
        self.assert_near(matmul(lower, adjoint(lower)), definite)
        self.assert_near(matmul(matrices.expm(a), matrices.expm(a * -1)), np.eye(7))
        for basis in (u, vh, v, q):
            self.assert_near(matmul(adjoint(basis), basis), np.eye(7))

    @parameterized.product(
        family=("identity", "ill-conditioned", "graded"), is_complex=(False, True)
    )
    def test_schur_forms_and_eigenvectors_are_accurate(self, family, is_complex):
        a = self.hard(family, is_complex)
        t, z = matrices.schur(a)
        w, left, right = matrices.eig(a, left=True, right=True)
        self.assert_near(matmul(z, t), matmul(a, z))
        self.assert_near(matmul(adjoint(z), z), np.eye(7))
        self.assert_near(right * w, matmul(a, right))
        self.assert_near(matmul(adjoint(left), a), adjoint(left) * w[:, None])

    def test_the_sliced_product_is_as_accurate_as_the_plain_one(self):
        a, b = np.random.default_rng(0).normal(size=(2, 40, 40)).astype(QUAD) / 3
        self.assert_near(matrix_slices.product(a, b), np.sum(a[:, :, None] * b, 1))
        a[:, 0], b[0] = a[:, 0] * 1e30, b[0] * 1e-30
        self.assertIsNone(matrix_slices.product(a, b))


if __name__ == "__main__":
    absltest.main()
