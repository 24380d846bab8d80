"""Linear algebra: each sound function passes, and its faulty twin fails."""

import linecache
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.scipy import linalg
from jax.scipy.sparse.linalg import cg

from xla_ops import compare, explain
from xla_ops.engine.inputs import constraints, hard_matrices
from xla_ops.errors import UsageError
from xla_ops.numbers import formats

DTYPES = ("float32", "float64")
DEFINITE = {0: "positive definite"}


def judged(fn, *shapes, dtype="float32", **options):
    with jax.enable_x64(dtype in ("float64", "complex128")):
        return compare(fn, *(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes), **options)


def qr(a):
    return tuple(jnp.linalg.qr(a))


def qr_with_other_signs(a):
    q, r = qr(a)
    return -q, -r


def gram_schmidt(a):
    q = jnp.zeros_like(a)
    for k in range(a.shape[1]):
        column = a[:, k] - q @ (q.T @ a[:, k])
        q = q.at[:, k].set(column / jnp.linalg.norm(column))
    return q, jnp.triu(q.T @ a)


def least_squares(a, b):
    return jnp.linalg.lstsq(a, b)[0]


def by_qr(a, b):
    q, r = qr(a)
    return linalg.solve_triangular(r, q.T @ b)


def normal_equations(a, b):
    return jnp.linalg.solve(a.T @ a, a.T @ b)


def gram_by_rows(a):
    zeros = jnp.zeros((a.shape[1], a.shape[1]))
    return lax.scan(lambda total, row: (total + jnp.outer(row, row), None), zeros, a)[0]


def covariance(x):
    return jnp.exp(-((x[:, None] - x) ** 2) / 2) + jnp.eye(len(x)) / 8


def likelihood(x, y):
    return y @ jnp.linalg.solve(covariance(x), y) + jnp.linalg.slogdet(covariance(x))[1]


def likelihood_by_cholesky(x, y, factor=2):
    lower = jnp.linalg.cholesky(covariance(x))
    return y @ linalg.cho_solve((lower, True), y) + factor * jnp.log(jnp.diag(lower)).sum()


def polar_factor(a):
    u, _, vt = jnp.linalg.svd(a)
    return u @ vt


def exponential(a):
    return linalg.expm(a)


def ridge(a, b, size=1e-2):
    return jnp.linalg.solve(a.T @ a + size * jnp.eye(a.shape[1], dtype=a.dtype), a.T @ b)


def matrix_root(at_ties):
    """The square root of a matrix, with a rule that takes `at_ties` times the right slope at ties."""

    @jax.custom_jvp
    def root(a):
        w, v = jnp.linalg.eigh(a)
        return (v * jnp.sqrt(w)) @ v.T

    @root.defjvp
    def rule(primals, tangents):
        w, v = jnp.linalg.eigh(*primals)
        slopes = 1 / (jnp.sqrt(w) + jnp.sqrt(w)[:, None])
        is_tie = (w == w[:, None]) & ~jnp.eye(len(w), dtype=bool)
        slopes = jnp.where(is_tie, at_ties * slopes, slopes)
        return root(*primals), v @ (slopes * (v.T @ tangents[0] @ v)) @ v.T

    return root


def square_root(a, tangent_solve):
    def newton(f, x):
        return lax.while_loop(lambda x: abs(f(x)).max() > 1e-6, lambda x: (x + a / x) / 2, x)

    return lax.custom_root(lambda x: x * x - a, a, newton, tangent_solve)


def by_division(g, y, factor=1):
    return factor * y / g(jnp.ones_like(y))


def verdict_on_gradient(fn, shape):
    a = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    return compare(fn, a, inputs="given", grad=True).verdict


class JobsTest(parameterized.TestCase):
    def assert_passes(self, found):
        self.assertEqual(found.verdict, "pass", str(found))

    @parameterized.parameters(*DTYPES)
    def test_householder_passes_with_any_signs_and_gram_schmidt_fails(self, dtype):
        self.assert_passes(judged(qr_with_other_signs, (5, 3), like=qr, dtype=dtype))
        found = judged(gram_schmidt, (5, 3), like=qr, dtype=dtype)
        # At a column of zeros it also divides 0 by 0, which is wrong even without rounding.
        self.assertIn(found.verdict, ("unstable", "wrong"))
        self.assertGreater(found.scores["ill-conditioned"], found.limit)

    def test_r_must_be_triangular(self):
        found = judged(lambda a: (jnp.eye(3), a), (3, 3), like=qr)
        self.assertEqual((found.verdict, found.worst.output), ("wrong", "Q @ triu(R)"))

    @parameterized.parameters(*DTYPES)
    def test_least_squares(self, dtype):
        run = partial(judged, like=least_squares, dtype=dtype)
        self.assert_passes(run(by_qr, (7, 4), (7,)))
        self.assertEqual(run(normal_equations, (7, 4), (7,)).verdict, "unstable")

    @parameterized.parameters(
        ("float32", normal_equations),
        ("float64", normal_equations),
        ("float32", partial(ridge, size=1e-12)),
        ("float32", lambda a, b: jnp.linalg.solve(jnp.abs(a).T @ jnp.abs(a), b @ jnp.abs(a))),
        ("float32", lambda a, b: jnp.linalg.inv(jnp.vander(b, 4).T @ jnp.vander(b, 4))),
        ("float32", lambda a, b: jnp.linalg.solve((a[:, :, None] * a[:, None]).sum(0), b @ a)),
        ("float32", lambda a, b: jnp.linalg.solve(gram_by_rows(a), b @ a)),
        (
            "float32",
            lambda a, b: jnp.linalg.solve((a.T @ a).at[jnp.diag_indices(4)].add(1e-9), b @ a),
        ),
        ("float32", lambda a, b: jnp.linalg.pinv(a.T @ a) @ (a.T @ b)),
        ("float32", lambda a, _: jnp.sqrt(abs(jnp.linalg.eigvalsh(a.T @ a)))),
        ("float32", lambda a, b: linalg.cho_solve(linalg.cho_factor(a.T @ a), a.T @ b)),
        ("complex64", lambda a, b: jnp.linalg.inv(a.conj().T @ a / 7) @ (a.conj().T @ b)),
    )
    def test_the_normal_equations_fail_without_a_formula(self, dtype, fn):
        self.assertEqual(judged(fn, (7, 4), (7,), dtype=dtype).verdict, "unstable")

    def test_sound_least_squares_pass_whatever_the_formula(self):
        self.assert_passes(judged(ridge, (7, 4), (7,)))
        self.assert_passes(judged(lambda a: jnp.linalg.eigvalsh(a.T @ a)[-1] ** 0.5, (7, 4)))
        self.assert_passes(judged(by_qr, (7, 4), (7,), like=normal_equations))
        a = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
        self.assert_passes(compare(normal_equations, a, a.sum(1), inputs="given"))

    @parameterized.parameters(*DTYPES)
    def test_a_finite_gradient_is_judged_at_repeated_eigenvalues(self, dtype):
        run = partial(judged, domain=DEFINITE, dtype=dtype, grad=True)
        self.assert_passes(run(matrix_root(at_ties=1), (3, 3)))
        self.assertEqual(run(matrix_root(at_ties=0), (3, 3)).verdict, "wrong")

    def test_the_error_of_eigh_may_gather_in_a_few_elements(self):
        self.assert_passes(judged(matrix_root(at_ties=1), (32, 32), domain=DEFINITE))

    def test_the_gradient_of_pinv_loses_digits_in_a_term_that_is_zero(self):
        tall = jax.custom_jvp(lambda a: jnp.linalg.pinv(a))

        @tall.defjvp
        def rule(primals, tangents):
            (a,), (change,), p = primals, tangents, tall(*primals)
            s = p @ p.T @ change.T
            return p, s - s @ a @ p - p @ change @ p

        self.assert_passes(judged(tall, (6, 4), grad=True))
        self.assertEqual(judged(jnp.linalg.pinv, (6, 4), grad=True).verdict, "unstable")

    def test_a_factor_that_is_always_nan_is_undecided(self):
        found = judged(lambda a: jnp.linalg.cholesky(-a), (3, 3), domain=DEFINITE)
        self.assertEqual(found.verdict, "undecided")

    def test_a_narrow_factorisation_is_not_laid_to_the_device(self):
        def narrow(a):
            return jnp.linalg.eigvals(a.astype("float32")).astype("complex128")

        found = judged(narrow, (4, 4), like=jnp.linalg.eigvals, dtype="float64")
        self.assertEqual(found.cause, "equations")

    def test_an_unstable_sort_of_complex_keys_may_reorder_ties(self):
        def order(z):
            return lax.sort((jnp.round(z.real) + 0j, z.imag), is_stable=False)[1]

        self.assert_passes(judged(order, (64,), dtype="complex64"))

    def test_gaussian_process(self):
        run = partial(judged, like=likelihood)
        self.assert_passes(run(likelihood_by_cholesky, (4,), (4,), grad=True))
        faulty = partial(likelihood_by_cholesky, factor=1)
        self.assertEqual(run(faulty, (4,), (4,)).verdict, "wrong")

    @parameterized.parameters(*DTYPES)
    def test_eigenvalues(self, dtype):
        def through_the_square(a):
            return jnp.sqrt(abs(jnp.linalg.eigvalsh(a @ a)))

        def through_svd(a):
            return jnp.linalg.svdvals(a)[::-1]

        run = partial(judged, like=jnp.linalg.eigvalsh, domain=DEFINITE, dtype=dtype)
        self.assert_passes(run(through_svd, (4, 4)))
        self.assertEqual(run(through_the_square, (4, 4)).verdict, "unstable")

    @parameterized.parameters(0, 2)
    def test_a_program_computes_on_with_the_devices_signs(self, seed):
        def projected(a):
            return a @ jnp.linalg.eigh(a.T @ a)[1][:, -1]

        self.assert_passes(judged(projected, (9, 5), seed=seed))

    @parameterized.parameters(
        jnp.linalg.inv,
        jnp.linalg.slogdet,
        jnp.linalg.pinv,
        jnp.linalg.svd,
        jnp.linalg.eigvals,
        lax.linalg.lu,
        lax.linalg.schur,
        lax.linalg.hessenberg,
        lax.linalg.tridiagonal,
    )
    def test_singular_matrices_fail_nothing(self, fn):
        found = judged(fn, (2, 4, 4))
        self.assert_passes(found)
        self.assertIn("ill-conditioned", found.scores)

    @parameterized.parameters("complex64", "complex128")
    def test_complex_factors(self, dtype):
        self.assert_passes(judged(qr_with_other_signs, (4, 3), like=qr, dtype=dtype))

    @parameterized.parameters(
        (jnp.linalg.inv, np.complex128),
        (jnp.linalg.eigh, np.complex128),
        (jnp.linalg.svd, np.complex128),
        (lax.linalg.hessenberg, np.complex128),
        (partial(lax.linalg.tridiagonal, lower=False), np.complex128),
        (linalg.expm, np.complex128),
        (lax.linalg.eig, np.complex128),
        (lax.linalg.eig, np.float64),
        (lax.linalg.schur, np.float64),
    )
    def test_double_precision_is_demanded(self, fn, dtype):
        def slightly_off(a):
            return fn(a * (1 + 1e-12))

        parts = np.random.default_rng(0).normal(size=(2, 4, 4)) / 2
        a = parts[0] if dtype == np.float64 else parts[0] + 1j * parts[1]
        self.assert_passes(compare(fn, a, inputs="given"))
        self.assertEqual(compare(slightly_off, a, like=fn, inputs="given").verdict, "wrong")

    def test_a_part_of_an_svd(self):
        part = partial(
            lax.linalg.svd, full_matrices=False, compute_uv=False, subset_by_index=(1, 3)
        )
        self.assert_passes(judged(lambda a: jnp.linalg.svdvals(a)[1:3], (5, 4), like=part))

    def test_the_gradient_through_svd_is_nan_at_the_identity(self):
        found = judged(polar_factor, (3, 3), grad=True)
        self.assertEqual((found.verdict, found.worst.family), ("unstable", "identity"))
        self.assertTrue(np.isnan(found.worst.got))
        self.assert_passes(judged(jnp.linalg.svdvals, (3, 3), grad=True))

    def test_expm_means_its_definition(self):
        stiff = jnp.diag(jnp.array([-1e6, -1.0]))
        found = compare(lambda a: exponential(a)[1], stiff, inputs="given")
        self.assertEqual(found.verdict, "wrong")
        found = compare(lambda a: exponential(a)[1, 1], stiff, inputs="given")
        self.assertEqual(found.worst.want, np.float32(np.exp(-1)))
        cause = explain(exponential, stiff).causes[0]
        self.assertIn("linalg.expm(a)", linecache.getline(cause.file, cause.line))
        mild = np.random.default_rng(0).normal(size=(3, 3, 3)).astype(np.float32) / 3
        self.assert_passes(compare(exponential, mild[0], inputs="given", grad=True))
        self.assert_passes(compare(jax.vmap(exponential, 2), mild, inputs="given"))

    @parameterized.parameters(4, 300)
    def test_a_custom_solve_has_the_derivative_of_its_operator(self, size):
        def solve(a, b, shift):
            return lax.custom_linear_solve(
                lambda x: a * jnp.roll(x, 1),
                b,
                solve=lambda _, y: jnp.roll(y / a, -1),
                transpose_solve=lambda _, y: jnp.roll(y, shift) / a,
            )

        a, b = jnp.linspace(1, 2, size), jnp.ones(size)
        run = partial(compare, inputs="given", grad=True)
        self.assert_passes(run(partial(solve, shift=1), a, b))
        self.assertEqual(run(partial(solve, shift=-1), a, b).verdict, "wrong")

    @parameterized.parameters(((),), ((300,),))
    def test_a_root_has_its_implicit_derivative(self, shape):
        def verdict(tangent_solve):
            return verdict_on_gradient(partial(square_root, tangent_solve=tangent_solve), shape)

        def by_cg(factor):
            solve = lambda g, y: factor * cg(g, y)[0]  # noqa: E731
            return partial(lax.custom_linear_solve, solve=solve, symmetric=True)

        self.assertEqual(verdict(by_division), "pass")
        self.assertEqual(verdict(by_cg(1)), "pass")
        self.assertEqual(verdict(by_cg(1.00005)), "wrong")
        for factor in (0, 1.0001, 2):
            self.assertEqual(verdict(partial(by_division, factor=factor)), "wrong")

    @parameterized.parameters((1, "pass"), (1.001, "wrong"))
    def test_a_root_under_vmap(self, factor, verdict):
        root = partial(square_root, tangent_solve=partial(by_division, factor=factor))
        batched = jax.vmap(jax.jit(jax.vmap(root)), 1)
        self.assertEqual(verdict_on_gradient(batched, (3, 3)), verdict)


class DomainsTest(parameterized.TestCase):
    @parameterized.parameters(*hard_matrices.FAMILIES)
    def test_hard_matrices_keep_their_structure(self, family):
        normal, fmt = np.random.default_rng(0).normal(size=(6, 6)), formats.FORMATS[formats.FLOAT32]
        make = partial(hard_matrices.make, family, normal, fmt)
        np.testing.assert_array_equal(make("symmetric"), make("symmetric").T)
        self.assertGreater(np.linalg.eigvalsh(make("positive definite").astype("f")).min(), 0)
        self.assertFalse(np.triu(make("lower triangular"), 1).any())
        self.assertFalse(np.tril(make("upper triangular"), -1).any())

    def test_names_take_any_case(self):
        self.assertEqual(constraints.parse_domain("Positive-Definite"), "positive definite")

    def test_a_matrix_domain_needs_a_square(self):
        with self.assertRaisesRegex(UsageError, r"square matrices.*float32\[3, 2\]"):
            judged(jnp.sum, (3, 2), domain={0: "symmetric"})

    @parameterized.parameters(True, False)
    def test_triangular_takes_its_side_from_the_program(self, lower):
        fn = partial(linalg.solve_triangular, lower=lower)
        found = judged(fn, (3, 3), (3,), like=jnp.linalg.solve, domain={0: "triangular"})
        self.assertEqual(found.verdict, "pass", str(found))

    def test_gradients_stay_in_the_domain(self):
        def by_cholesky(a, b):
            return linalg.cho_solve(linalg.cho_factor(a), b)

        found = judged(by_cholesky, (3, 3), (3,), like=jnp.linalg.solve, domain=DEFINITE, grad=True)
        self.assertEqual(found.verdict, "pass", str(found))


class WhatIsUniqueTest(parameterized.TestCase):
    @parameterized.product(dtype=("float32", "complex64"), domain=(None, {0: "positive definite"}))
    def test_a_cholesky_factor_is_tried_off_the_diagonal(self, dtype, domain):
        matrix, like = jax.ShapeDtypeStruct((4, 4), dtype), jnp.linalg.cholesky
        found = compare(like, matrix, domain=domain, grad=bool(domain))
        self.assertEqual(found.verdict, "pass", found)
        faulty = (lambda a: like(a).T) if dtype == "float32" else (lambda a: like(a).conj())
        self.assertEqual(compare(faulty, matrix, like=like, domain=domain).verdict, "wrong")

    @parameterized.parameters(*DTYPES)
    def test_complex_eigenvalues_may_come_in_any_order(self, dtype):
        def reordered(a, vectors=slice(None, None, -1)):
            w, v = jnp.linalg.eig(a)
            return w[::-1], 1j * v[:, vectors]

        def verdict(fn, like):
            a = np.random.default_rng(0).normal(size=(5, 5)).astype(dtype)
            return compare(fn, a, like=like, inputs="given").verdict

        eigvals, eig = jnp.linalg.eigvals, lambda a: tuple(jnp.linalg.eig(a))
        self.assertEqual(verdict(lambda a: jnp.sort(eigvals(a.T)), eigvals), "pass")
        self.assertEqual(
            verdict(lambda a: eigvals(a).real + 1j * abs(eigvals(a).imag), eigvals), "wrong"
        )
        self.assertEqual(verdict(reordered, eig), "pass")
        self.assertEqual(verdict(partial(reordered, vectors=slice(None)), eig), "wrong")

    def test_singular_values_must_descend(self):
        def ascending(a):
            u, s, vh = jnp.linalg.svd(a)
            return u[:, ::-1], s[::-1], vh[::-1]

        matrix = jax.ShapeDtypeStruct((4, 4), "float32")
        found = compare(ascending, matrix, like=lambda a: tuple(jnp.linalg.svd(a)))
        self.assertEqual(found.verdict, "wrong")


if __name__ == "__main__":
    absltest.main()
