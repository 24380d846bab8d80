"""Products and solves with structured matrices, at the tolerances of TensorFlow's tests."""

import unittest

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from absl.testing import absltest, parameterized
from jax.scipy import linalg

from tests.helpers import thorough
from xla_ops import ops, precision, testing
from xla_ops.numbers import formats

each_dtype = parameterized.named_parameters(
    (f"_{name}", np.dtype(name)) for name in ("float32", "float64", "complex64", "complex128")
)


def adjoint(matrix):
    return matrix.conj().T


def block_product(blocks, x):
    pieces = jnp.split(x, np.cumsum([block.shape[1] for block in blocks[:-1]]))
    return jnp.concatenate([ops.matmul(*pair) for pair in zip(blocks, pieces, strict=True)])


def block_solve(blocks, b):
    return block_product([jnp.linalg.inv(block) for block in blocks], b)


def low_rank_product(diagonal, u, v, x):
    return diagonal * x + ops.matmul(u, ops.matmul(adjoint(v), x))


def low_rank_solve(diagonal, u, v, b, *, cholesky):
    """The Woodbury identity for diag + u v^H."""
    capacitance = jnp.eye(u.shape[1], dtype=u.dtype) + ops.matmul(adjoint(v), u / diagonal)
    right = ops.matmul(adjoint(v), b / diagonal)
    inner = (
        linalg.cho_solve(linalg.cho_factor(capacitance), right)
        if cholesky
        else linalg.solve(capacitance, right)
    )
    return (b - ops.matmul(u, inner)) / diagonal


class OperatorTestCase(testing.TestCase):
    matmul_precision = "highest"
    transform = staticmethod(jax.jit)

    def setUp(self):
        self.rng = np.random.default_rng(0)

    def normal(self, dtype, *shape):
        return formats.join(self.rng.normal(size=(2, *shape)), dtype)

    def assert_computes(self, want, fn, *args):
        with jax.enable_x64(True):
            self.assertAllClose(self.transform(fn)(*args), want)

    def low_rank(self, dtype, condition, *, hermitian):
        diagonal = np.geomspace(1.5 / condition, 1, 12)[:, None].astype(dtype)
        u, v = (diagonal * self.normal(dtype, 12, 3) / 4 for _ in range(2))
        v = u if hermitian else v
        dense = np.diagflat(formats.widen(diagonal)) + formats.widen(u) @ adjoint(formats.widen(v))
        self.assertBetween(np.linalg.cond(dense), condition / 3, condition * 1.5)
        return (diagonal, u, v), dense

    def assert_low_rank_product(self, dtype, condition, *, hermitian):
        parts, dense = self.low_rank(dtype, condition, hermitian=hermitian)
        x = self.normal(dtype, 12, 4)
        self.assert_computes(dense @ x, low_rank_product, *parts, x)

    def assert_low_rank_solve(self, dtype, condition, *, cholesky):
        parts, dense = self.low_rank(dtype, condition, hermitian=cholesky)
        b = (dense @ self.normal(dtype, 12, 4)).astype(dtype)
        self.assert_computes(
            np.linalg.solve(dense, b),
            lambda *args: low_rank_solve(*args, cholesky=cholesky),
            *parts,
            b,
        )


class BlockDiagonalTest(OperatorTestCase):
    atol = rtol = {"float32": 1e-4, "complex64": 1e-4}

    def assert_product(self, dtype, shapes):
        blocks = [self.normal(dtype, *shape) for shape in shapes]
        dense = formats.widen(scipy.linalg.block_diag(*blocks))
        x = self.normal(dtype, dense.shape[1], 5)
        self.assert_computes(dense @ x, block_product, blocks, x)

    @each_dtype
    def test_square_product(self, dtype):
        self.assert_product(dtype, [(3, 3), (8, 8), (1, 1)])

    @each_dtype
    def test_non_square_product(self, dtype):
        self.assert_product(dtype, [(2, 5), (9, 4)])

    @each_dtype
    @thorough(except_for=["complex128"])
    def test_solve(self, dtype):
        blocks = [self.normal(dtype, n, n) / 8 + np.eye(n, dtype=dtype) for n in (3, 8, 1)]
        b = self.normal(dtype, 12, 5)
        self.assert_computes(
            np.linalg.solve(formats.widen(scipy.linalg.block_diag(*blocks)), b),
            block_solve,
            blocks,
            b,
        )


class LowRankWithCholeskyTest(OperatorTestCase):
    atol = {"float32": 1e-5, "float64": 1e-10}
    rtol = atol | {"complex64": 1e-4}

    @each_dtype
    def test_product(self, dtype):
        self.assert_low_rank_product(dtype, 1e4, hermitian=True)

    @each_dtype
    @thorough(except_for=["complex128"])
    def test_solve(self, dtype):
        self.assert_low_rank_solve(dtype, 1e4, cholesky=True)


class LowRankWithoutCholeskyTest(OperatorTestCase):
    atol = {"float32": 1e-4, "float64": 1e-9}
    rtol = atol | {"complex64": 2e-4}

    @each_dtype
    @thorough(except_for=["complex128"])
    def test_solve(self, dtype):
        self.assert_low_rank_solve(dtype, 1e4, cholesky=False)


class WellConditionedTest(OperatorTestCase):
    atol = rtol = {"complex64": 1e-5}

    @each_dtype
    @thorough(except_for=["complex128", "complex64"])
    def test_solve(self, dtype):
        self.assert_low_rank_solve(dtype, 4, cholesky=True)


class DefaultTolerancesTest(OperatorTestCase):
    @each_dtype
    def test_product(self, dtype):
        self.assert_low_rank_product(dtype, 4, hermitian=False)


@thorough
class UnderTf32Test(parameterized.TestCase):
    @parameterized.parameters(
        BlockDiagonalTest,
        LowRankWithCholeskyTest,
        LowRankWithoutCholeskyTest,
        WellConditionedTest,
        DefaultTolerancesTest,
    )
    def test_the_same_tolerances_fail(self, base):
        class Emulated(base):
            matmul_precision = "tensorfloat32"
            transform = staticmethod(
                lambda fn: jax.jit(precision.emulate(fn, rounding="toward_zero"))
            )

        names = [
            name
            for name in unittest.defaultTestLoader.getTestCaseNames(Emulated)
            if name.endswith("float32")
        ]
        result = unittest.TestSuite(map(Emulated, names)).run(unittest.TestResult())
        self.assertEqual((len(result.failures), result.errors), (len(names), []))
        self.assertIn("elements differ", result.failures[0][1])


if __name__ == "__main__":
    absltest.main()
