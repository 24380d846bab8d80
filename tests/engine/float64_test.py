"""Float64 functions, long loops, compensated sums and results of under 8 bits.

Each sound function stands beside a faulty twin.
"""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from flint import arb
from jax import lax

import xla_ops
from xla_ops.numbers import balls, quad, reals

X = np.random.default_rng(0).normal(size=(4, 32))
TENTH_IN_FLOAT32 = np.float32(0.1)


def spec(*shape, dtype=np.float64):
    return jax.ShapeDtypeStruct(shape, dtype)


def through(dtype, x):
    return x.astype(dtype).astype(x.dtype)


def softmax(x, shift=lambda _: 0):
    powers = jnp.exp(x - shift(x))
    return powers / powers.sum(-1, keepdims=True)


def one_pass_variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def given(fn, *args, **options):
    return xla_ops.compare(fn, *args, inputs="given", **options)


class QuadTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(np.errstate(all="ignore"))

    def test_values_go_to_arb_and_back_unchanged(self):
        x = np.array([1, -1e300, 1e-300, 0, np.inf]).astype(quad.QUAD) ** 3 / 7
        with balls.precision(160):
            self.assertTrue((quad.from_reals(quad.to_reals(x)) == x).all())

    def test_an_exact_form_keeps_every_digit(self):
        x = X[0].astype(quad.QUAD) / 3
        by_arb = quad.by_exact_form(reals.analytic(arb.exp, limits=(0.0, np.inf)), x)
        self.assertLess(float(abs(by_arb / np.exp(x) - 1).max()), 1e-32)

    def test_a_tangent_is_right_both_near_and_far(self):
        x = X[0].astype(quad.QUAD)
        moved = np.where(X[1] > 0, x * (1 + 2.0**-48), x + 1)
        values = quad.Tangent(np.exp, [x], np.exp(x)).at([moved])
        self.assertLess(float(abs(values / np.exp(moved) - 1).max()), 1e-27)

    def test_products_of_transposed_stacks(self):
        a, b = X.reshape(2, 4, 16), X.reshape(2, 4, 16)[:, :3].mT
        product = quad.matmul(a.astype(quad.QUAD), b.astype(quad.QUAD))
        np.testing.assert_allclose(product.astype(float), a @ b, 1e-12)


class Float64Test(parameterized.TestCase):
    @parameterized.named_parameters(
        ("float32 inside", jnp.tanh, lambda x: jnp.tanh(through("float32", x)), jnp.tanh),
        ("float32 constant", lambda x: x * 0.1, lambda x: x * TENTH_IN_FLOAT32, lambda x: x / 10),
        ("short constant", lambda x: x * (1 / 3), lambda x: x * 0.33333333333333, lambda x: x / 3),
        ("no shift", jax.nn.softmax, softmax, softmax),
        ("one shift for all rows", jax.nn.softmax, lambda x: softmax(x, jnp.max), jax.nn.softmax),
        ("one pass", lambda x: x.var(-1), one_pass_variance, lambda x: x.var(-1)),
        ("cancellation", jnp.expm1, lambda x: jnp.exp(x) - 1, jnp.expm1),
        ("by Arb", lax.erf, lambda x: lax.erf(x) * (1 + 1e-13), lax.erf),
        ("scalar", jnp.sum, lambda x: x.sum() * (1 + 1e-12), jnp.sum),
    )
    def test_only_the_sound_twin_passes(self, sound, faulty, like):
        self.assertEqual(xla_ops.compare(sound, spec(4, 8), like=like).verdict, "pass")
        self.assertIn(xla_ops.compare(faulty, spec(4, 8), like=like).verdict, ("wrong", "unstable"))
        self.assertFalse(jax.config.jax_enable_x64)

    def test_an_overflow_of_quad_is_not_taken_for_the_truth(self):
        found = xla_ops.compare(jax.nn.softplus, spec(8), like=lambda x: jnp.log(1 + jnp.exp(x)))
        self.assertEqual(found.verdict, "pass")
        self.assertIn("quad's range", found.range_limits[0])

    def test_the_true_value_is_not_rounded_before_the_error_is_taken(self):
        found = given(lambda x: x + 2.0**-70, np.ones(4))
        self.assertEqual(found.max_abs, 2.0**-70)

    def test_the_range_goes_on_to_where_squares_overflow(self):
        found = xla_ops.compare(lambda x: jnp.sqrt((x * x).sum(-1)), spec(2, 8))
        self.assertEqual(found.verdict, "pass")
        self.assertBetween(found.range[1], 1e140, 1e156)

    @parameterized.parameters((1.0, "pass"), (1 + 1e-12, "wrong"))
    def test_a_backward_pass_with_kinks(self, factor, verdict):
        @jax.custom_jvp
        def relu(x):
            return jnp.maximum(x, 0)

        relu.defjvps(lambda tangent, _, x: jnp.where(x > 0, tangent * factor, 0))
        found = given(
            lambda x: relu(x) @ X.T, np.rint(X), like=lambda x: jnp.maximum(x, 0) @ X.T, grad=True
        )
        self.assertEqual(found.verdict, verdict)

    def test_moves_windows_and_indices(self):
        def many(x):
            pooled = lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), "VALID")
            picked = x[np.array([1, 5])]
            return pooled, picked, jnp.convolve(x, x[:3]), x.argmax(), x.astype(int), x[:0].sum()

        self.assertEqual(given(many, X[0]).verdict, "pass")
        self.assertEqual(given(jnp.argmax, np.array([1, np.nan, 2])).verdict, "pass")

    def test_float64_inside_a_float32_function(self):
        with jax.enable_x64(True):
            found = given(
                lambda x: one_pass_variance(x.astype(float)).astype(x.dtype),
                np.float32(X + 1000),
                like=lambda x: x.var(-1),
            )
        self.assertEqual(found.verdict, "pass")

    def test_inside_grants_float32_and_cannot_demand_float64_of_it(self):
        self.assertTrue(given(lambda x: through("float32", x) * 3, X, inside="float32"))
        with self.assertRaisesRegex(ValueError, "needs a float64 argument"):
            given(jnp.exp, np.float32(X), inside="float64")


class ExplainTest(parameterized.TestCase):
    def test_a_sound_function_has_no_cause(self):
        self.assertEmpty(xla_ops.explain(jax.nn.softmax, X, grad=True).causes)

    @parameterized.parameters(
        (one_pass_variance, X + 1e6, "cancellation", "jnp.var("),
        (lambda x: jnp.exp(x) - 1, np.float64(1e-12), "cancellation", "expm1"),
        (lambda x: jnp.sin(through("float32", x)), X, "narrow cast", "in float64"),
        (softmax, X + 800, "overflow", "jax.nn.softmax("),
    )
    def test_it_names_the_loss(self, fn, x, kind, cure):
        cause = xla_ops.explain(fn, x).causes[0]
        self.assertEqual(cause.kind, kind)
        self.assertIn(cure, cause.cure)

    @parameterized.parameters(TENTH_IN_FLOAT32, 0.1 + 1e-15)
    def test_it_finds_a_wrong_constant_behind_a_rounded_one(self, tenth):
        (cause,) = xla_ops.explain(
            lambda x: jnp.tanh(jnp.sin(x) * (1 / 3) * tenth),
            X,
            like=lambda x: jnp.tanh(jnp.sin(x) / 3 * 0.1),
        ).causes
        self.assertEqual(cause.kind, "different mathematics")
        self.assertIn("with 0.1000000", cause.step)


def gravity(q):
    return -q / jnp.sum(q * q, -1, keepdims=True) ** 1.5


def by_scan(step, state):
    return lax.fori_loop(0, 200, lambda _, state: step(state), state)


def by_while(step, state):
    return lax.while_loop(lambda s: s[0] < 200, lambda s: (s[0] + 1, step(s[1])), (0, state))[1]


def leapfrog(force, loop=by_scan, kept_in=None):
    def step(state):
        q, p = state
        p = p + 0.005 * force(q)
        q = through(kept_in or q.dtype, q + 0.01 * p)
        return q, p + 0.005 * force(q)

    return lambda q, p: loop(step, (q, p))


def newton(a, tolerance):
    return lax.while_loop(
        lambda x: (abs(x * x - a) > tolerance * a).any(), lambda x: (x + a / x) / 2, a + 1
    )


def running_sum(x, sign=1):
    """Kahan's sum. With a sign of 0 it is a plain one."""

    def step(state, term):
        total, lost = state
        term = term - sign * lost
        return (total + term, ((total + term) - total) - term), None

    return lax.scan(step, (0 * x[0], 0 * x[0]), x)[0][0]


def neumaier_sum(x):
    def step(state, term):
        total, lost = state
        new = total + term
        lost += jnp.where(abs(total) >= abs(term), (total - new) + term, (term - new) + total)
        return (new, lost), None

    return sum(lax.scan(step, (0 * x[0], 0 * x[0]), x)[0])


class LoopTest(parameterized.TestCase):
    @parameterized.parameters(("float32", "float16"), ("float64", "float32"))
    def test_a_close_encounter_magnifies_rounding_as_it_must(self, dtype, narrower):
        q = np.array([[1.4824469, 1.4806969], [0.5037175, 0.5001558], [1, 0]], dtype)
        p = np.array([[-0.9993011, -1], [7e-5, 6e-4], [0, 1.1]], dtype)
        self.assertEqual(given(leapfrog(gravity), q, p).verdict, "pass")
        self.assertEqual(given(leapfrog(gravity, kept_in=narrower), q, p).verdict, "unstable")

    @parameterized.parameters((by_scan, "float32"), (by_while, "float32"), (by_while, "float64"))
    def test_small_steps_may_all_round_one_way(self, loop, dtype):
        q, p = (X[0] + 4096).astype(dtype), X[1].astype(dtype)
        self.assertEqual(given(leapfrog(jnp.sin, loop), q, p).verdict, "pass")
        narrower = "float32" if dtype == "float64" else "float16"
        self.assertEqual(given(leapfrog(jnp.sin, loop, narrower), q, p).verdict, "unstable")

    @parameterized.parameters("float32", "float64")
    def test_newton_must_converge(self, dtype):
        a, tolerance = (1 + X[0] ** 2).astype(dtype), 4 * float(np.finfo(dtype).eps)
        for like in (None, jnp.sqrt):
            self.assertEqual(given(lambda a: newton(a, tolerance), a, like=like).verdict, "pass")
        self.assertEqual(given(lambda a: newton(a, 0.1), a, like=jnp.sqrt).verdict, "wrong")

    @parameterized.product(
        (
            {"fn": running_sum, "verdict": "pass"},
            {"fn": neumaier_sum, "verdict": "pass"},
            {"fn": lambda x: running_sum(x, 0), "verdict": "unstable"},
            {"fn": lambda x: running_sum(x, -1), "verdict": "unstable"},
        ),
        like=(None, jnp.sum),
    )
    def test_a_float64_accumulator_demands_a_compensated_sum(self, fn, verdict, like):
        x = np.full(1000, 1.0001, np.float32)
        self.assertEqual(given(fn, x, like=like, accumulator="float64").verdict, verdict)


class FewBitsTest(absltest.TestCase):
    def test_a_float4_result_is_held_to_its_own_rounding(self):
        def scaled(factor):
            return lambda x: (x * factor).astype(jnp.float4_e2m1fn)

        x = spec(4, 32, dtype=np.float32)
        self.assertEqual(xla_ops.compare(scaled(1.1), x, like=scaled(1.1)).verdict, "pass")
        self.assertEqual(xla_ops.compare(scaled(1.2), x, like=scaled(1.1)).verdict, "wrong")


if __name__ == "__main__":
    absltest.main()
