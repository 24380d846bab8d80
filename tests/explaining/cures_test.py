"""The cures that `explain` tries, and the function that it gives with them."""

import warnings
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from tests.helpers import thorough
from tests.kernels import planted
from xla_ops import compare, explain, precision, testing
from xla_ops.explaining import changes, identities
from xla_ops.explaining.identities import GUARDS, IDENTITIES, Identity

F32 = np.float32
X = F32(np.random.default_rng(0).normal(size=(4, 16)))


def naive_expm1(x):
    return jnp.exp(x) - 1


def overwritten(x):
    x = jnp.exp(x)
    x -= 1
    return x


class TableTest(parameterized.TestCase):
    @parameterized.parameters(*((each,) for each in IDENTITIES))
    def test_an_identity_holds_over_the_reals(self, identity):
        a, b = np.random.default_rng(0).uniform(-2, 2, (2, 40, 3))
        with jax.enable_x64(True):

            def side(text):
                values = lambda a, b: {"a": a, "b": b, "axis": -1, "keepdims": False}  # noqa: E731
                return jax.jit(jax.vmap(lambda *x: identities.evaluate(text, values(*x))))(a, b)

            want, got = (np.asarray(side(text)) for text in (identity.unstable, identity.stable))
        is_defined = np.isfinite(want)
        self.assertGreater(is_defined.sum(), 20)
        np.testing.assert_allclose(got[is_defined], want[is_defined], rtol=1e-9)

    @parameterized.parameters(*((name, g) for name, guards in GUARDS.items() for g in guards))
    def test_a_guard_keeps_good_operands_and_mends_the_others(self, name, guard):
        op = partial(lax.div, F32(1)) if name == "div" else getattr(lax, name)
        guarded = lambda a: op(identities.evaluate(guard, {"a": a}))  # noqa: E731
        good, bad = jnp.float32([1e-9, 0.5, 30]), jnp.float32(500 if name == "exp" else 0)
        np.testing.assert_array_equal(guarded(good), op(good))
        self.assertTrue(np.isfinite(jax.value_and_grad(guarded)(bad)).all())


class CuresTest(parameterized.TestCase):
    @parameterized.parameters(
        ("`jnp.log1p(-(x * x))` for `jnp.log(1 - x * x)`", lambda x: jnp.log(1 - x * x), X * 1e-3),
        ("`jax.nn.softplus(x)`", lambda x: jnp.log(1 + jnp.exp(x)), F32([100, 200])),
        ("`lax.erfc(-(x / 2))`", lambda x: x * (1 + lax.erf(x / 2)), F32([-7, -8])),
        ("`-(2 * jnp.sin(x / 2) ** 2)`", lambda x: jnp.cos(x) - 1, X * 1e-3),
        ("inside `jax.nn.standardize(x)`", lambda x: jax.nn.standardize(x), X + 3000),
        ("`jnp.maximum(x, ", jax.grad(lambda x: jnp.where(x > 0, jnp.log(x), 0)), F32(0)),
    )
    @thorough(except_for=["0", "5"])
    def test_the_words_and_the_function(self, words, fn, x):
        found = explain(fn, x)
        self.assertIn(words, found.causes[0].cure, found)
        self.assertGreater(found.causes[0].cure_gain, 100)
        self.assertEmpty(explain(found.fixed, x).causes)

    @parameterized.parameters(
        ("`2 * jnp.sin(x / 2) ** 2`", lambda x: 1 - jax.numpy.cos(x), X * 1e-3),
        ("`lax.erfc(-x)`", lambda x: 1 + jax.scipy.special.erf(x), F32([-5])),
        ("`lax.erfc(x)`", lambda x: 1 + lax.erf(-x), F32([5])),
        (
            "`jnp.expm1(x.astype('float32'))`",
            lambda x: jnp.exp(x).astype(F32) - 1,
            np.float16([1e-4]),
        ),
        ("with `x` as on line", overwritten, X * 1e-6),
        ("(x - x.mean(-1, ", lambda x: (x * -x).mean(1) - x.mean(1) * (-x).mean(1), X + 1000),
    )
    @thorough(except_for=["0"])
    def test_the_expression_is_valid_at_its_line(self, words, fn, x):
        self.assertIn(words, explain(fn, x).causes[0].cure)

    @parameterized.parameters(
        (lambda x: 1 - x[:, None] * x[None, :], F32([0.99995]), X[0]),
        (lambda x: jnp.exp(x) / jnp.exp(x).sum(-1), X[:1] + 100, X[:, :4]),
    )
    def test_an_identity_that_holds_only_for_one_row_is_not_used(self, fn, row, x):
        found = explain(fn, row)
        self.assertNotIn("write", found.causes[0].cure)
        np.testing.assert_allclose(found.fixed(x), fn(x), atol=1e-5)

    @parameterized.parameters((F32([100, 101]),), (F32([100, 0]),))
    def test_a_clamp_that_gives_wrong_numbers_is_no_cure(self, x):
        found = explain(lambda x: jnp.exp(x) / (2 + jnp.exp(x).sum()), x)
        self.assertIn("float64", found.causes[0].cure)

    def test_a_flushed_result_does_not_hide_a_cure(self):
        found = explain(lambda x: 1 / (1 + jnp.exp(-x)), F32([-100]), grad=True)
        slope = jax.grad(lambda x: found.fixed(x).sum())(F32([-100, 0]))
        np.testing.assert_allclose(slope, [0, 0.25], atol=1e-30)

    def test_the_gradient_of_a_product_stays_in_float64(self):
        def spread(x):
            return x @ x / x.size - x.mean() ** 2

        x = X[0] + 1000
        found = explain(spread, x)
        self.assertIn("float64", found.causes[0].cure)
        with warnings.catch_warnings(action="error"):
            slope = jax.grad(lambda x: 1.1 * found.fixed(x))(x)
        np.testing.assert_allclose(slope, 2.2 * (x - x.mean(dtype=float)) / x.size, rtol=1e-6)

    @thorough
    def test_fast_accumulation_on_a_matrix_unit(self):
        def gram(x):
            return jnp.matmul(x, x.T, preferred_element_type=F32)

        x = np.random.default_rng(0).uniform(1, 2, (2, 2048)).astype(jnp.float8_e4m3fn)
        found = explain(precision.emulate(gram, "H100"), x, like=gram, accumulator="float32")
        self.assertIn('precision="highest"', found.causes[0].cure, found)

    def test_a_squared_distance(self):
        def distance(p, q):
            return (p * p).sum(-1) + (q * q).sum(-1) - 2 * (p * q).sum(-1)

        found = explain(distance, X + 10, X + F32(10.001))
        self.assertIn("jnp.sum((p - q) ** 2, -1, keepdims=False)", found.causes[0].cure)

    @parameterized.parameters(
        (naive_expm1, np.expm1, np.exp, abs(X) * 1e-6),
        (
            lambda x: jnp.sin(x + 2**-12) - jnp.sin(x),
            lambda x: np.sin(x + 2**-12) - np.sin(x),
            lambda x: np.cos(x + 2**-12) - np.cos(x),
            F32([0.9, 1.0, 1.1, 1.2]),
        ),
    )
    def test_fixed_works_under_jit_and_grad_at_another_shape(self, fn, value, slope, x):
        fixed, x = explain(fn, x).fixed, x.ravel()[:3]
        gradient = jax.grad(lambda x: fixed(x).sum())
        for run, want in (fixed, value), (gradient, slope):
            for got in run(x), jax.jit(run)(x):
                self.assertEqual(got.dtype, F32)
                np.testing.assert_allclose(got, want(x.astype(float)), rtol=1e-6)

    def test_a_gradient_is_cured_in_the_forward_pass(self):
        found = explain(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0), F32([0, 4]), grad=True)
        slope = jax.grad(lambda x: found.fixed(x).sum())(F32([0, -1, 4]))
        np.testing.assert_allclose(slope, [0, 0, 0.25], rtol=1e-6)

    @parameterized.parameters((lambda x: jnp.sin(x) / x, F32([0, 1])), (jnp.sqrt, F32([-1, 1])))
    def test_an_undefined_value_gets_no_advice(self, fn, x):
        found = explain(fn, x)
        self.assertIsNone(found.fixed)
        self.assertEqual([cause.cure for cause in found.causes], [""])
        self.assertIn("No cure", str(found))

    def test_a_change_that_breaks_other_inputs_is_not_shown(self):
        self.enterContext(
            mock.patch.object(changes, "IDENTITIES", [Identity("jnp.exp(a) - 1", "a")])
        )
        self.assertIn("float64", explain(naive_expm1, X * 1e-7).causes[0].cure)

    def test_a_large_function_is_not_tried(self):
        self.enterContext(mock.patch("xla_ops.explaining.cures._MAX_WORK", 1 << 12))
        found = explain(naive_expm1, X * 1e-6)
        self.assertIsNone(found.fixed)
        self.assertIn("takes too long", found.in_brief())

    def test_each_kind_of_fault_of_a_measurement_is_explained(self):
        with self.assertRaises(AssertionError) as caught:
            testing.assert_accurate(
                lambda x: jnp.log(1 + jnp.exp(x)),
                like=jax.nn.softplus,
                max_ulp=4,
                inputs=(F32([-12, 100]),),
            )
        text = str(caught.exception)
        self.assertIn("top cause is overflow", text)
        self.assertIn("top cause is cancellation", text)
        self.assertEqual(text.count("jax.nn.softplus(x)"), 2)

    @parameterized.parameters("pooled_energy", "fused_swiglu", "discretise", "focal_loss")
    @thorough
    def test_inside_loops_kernels_and_rules(self, name):
        fn, args = planted.PLANTED[name]
        found = explain(fn, *args)
        self.assertNotIn("float64", found.causes[0].cure)
        self.assertTrue(compare(found.fixed, *args, like=fn, fixed=range(len(args))))


if __name__ == "__main__":
    absltest.main()
