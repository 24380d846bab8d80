"""`precision.plan` keeps the steps that matter, and its figures are those of the function it gives."""

import math
import types

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl

from tests.helpers import thorough
from xla_ops import precision
from xla_ops.errors import UsageError

RNG = np.random.default_rng(0)
POINTS = np.float32(10 + RNG.normal(size=(32, 16)))
WEIGHTS = np.float32(RNG.normal(size=(16, 16)) / 4)
X = np.float32(RNG.normal(size=(8, 16)))


def distances(points, weights):
    features = points @ weights
    squares = (features**2).sum(axis=1)
    return squares[:, None] + squares - 2 * features @ features.T


def layer(x):
    x = jnp.tanh(x @ WEIGHTS)
    x = (x + 300) - 300
    return x * 1.1


def error_of(got, want):
    return np.linalg.norm(np.float64(got) - want) / np.linalg.norm(np.float64(want))


def codes(plan):
    return [step.code for step in plan.kept]


def with_custom_jvp(x):
    function = jax.custom_jvp(layer)
    function.defjvp(lambda primals, tangents: (function(*primals), 7 * tangents[0]))
    return function(x)


def with_custom_vjp(x):
    function = jax.custom_vjp(layer)
    function.defvjp(lambda x: (function(x), None), lambda _, cotangent: (7 * cotangent,))
    return function(x)


def in_while(x, count=2):
    return lax.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, layer(c[1])), (0, x))[1]


NESTED = {
    "jit": jax.jit(layer),
    "remat": jax.checkpoint(layer),
    "scan": lambda x: lax.scan(lambda x, _: (layer(x), x), x, length=2, reverse=True)[0],
    "cond": lambda x: lax.cond(x.size + x[0, 0].astype(int) > 0, layer, jnp.negative, x),
    "while": in_while,
    "batched_while": lambda x: jax.vmap(in_while)(x, jnp.arange(8) % 3),
    "custom_jvp": with_custom_jvp,
    "custom_vjp": with_custom_vjp,
    "stop_gradient": lambda x: lax.stop_gradient(layer(x)),
}


class ChoiceTest(parameterized.TestCase):
    @parameterized.parameters(None, "H100")
    @thorough(except_for=("0",))
    def test_it_pins_the_one_product_of_distances(self, device):
        plan = precision.plan(distances, POINTS, WEIGHTS, low="tensorfloat32", device=device)
        (step,) = plan.kept
        self.assertIn("features @ features.T", step.code)
        self.assertEqual((step.kind, plan.low_products, plan.met), ("product", 1, True))
        self.assertAlmostEqual(step.cost, 2 / 3)
        self.assertAlmostEqual(step.error_if_low / plan.all_low_error, 1, places=1)
        with precision.scope("highest"):
            want = jax.jit(distances)(POINTS, WEIGHTS)
        self.assertAlmostEqual(error_of(plan.fn(POINTS, WEIGHTS), want) / plan.error, 1, places=2)
        audit = precision.audit(plan.fn, POINTS, WEIGHTS)
        self.assertEqual([product.reduced for product in audit], [True, False])
        for text in (step.source, step.code, "66.7%", "1 of 2 products", f"{plan.error:.3g}"):
            self.assertIn(text, str(plan))

    @parameterized.named_parameters(NESTED.items())
    @thorough(except_for=("scan", "while", "custom_vjp"))
    def test_it_finds_a_cancellation_at_any_depth(self, fn):
        plan = precision.plan(fn, X, budget=0.03)
        self.assertEqual(codes(plan), ["x = (x + 300) - 300"])
        self.assertLess(error_of(jax.jit(plan.fn)(X), fn(X)), 0.03)
        if fn not in (in_while, NESTED["batched_while"]):
            got, want = (jax.grad(lambda x, f=f: f(x).sum())(X) for f in (plan.fn, fn))
            np.testing.assert_allclose(got, want, atol=0.05)

    def test_it_finds_an_overflow_and_leaves_a_mask_alone(self):
        def normalized(x):
            squares = (x * x).sum(-1, keepdims=True)
            unit = x / jnp.sqrt(squares)
            return jax.nn.softmax(jnp.where(x > -100, unit, -1e9))

        plan = precision.plan(normalized, 300 * X, low="float16", budget=0.01)
        self.assertTrue(plan.met)
        self.assertCountEqual([code.split()[0] for code in codes(plan)], ["squares", "unit"])

    def test_the_metric_decides_and_a_result_is_cheaper_than_a_product(self):
        def fn(a, b):
            with jax.named_scope("head"):
                return {"exact": a @ b, "ignored": layer(X)}

        def metric(got, want):
            return np.abs(got["exact"] - want["exact"]).max()

        whole = np.round(POINTS * 10)
        plan = precision.plan(fn, whole, whole.T, metric=metric, budget=0)
        self.assertEqual([(step.kind, step.scope) for step in plan.kept], [("result", "head")])
        self.assertEqual((plan.error, plan.low_share), (0, 1))

    def test_a_long_function_is_not_rerun_for_each_step(self):
        def body(x, _):
            for index in range(30):
                with jax.named_scope(f"layer_{index}"):
                    x = (x + 300) - 300 if index == 17 else x + 0.25
            return x, None

        def fn(x):
            return lax.scan(body, x, length=2)[0]

        runs = []
        plan = precision.plan(
            fn, X, metric=lambda *pair: runs.append(0) or error_of(*pair), budget=0.01
        )
        self.assertEqual([step.scope for step in plan.kept], ["layer_17"])
        self.assertLess(len(runs), 16)

    def test_a_budget_out_of_reach_is_said_so(self):
        plan = precision.plan(layer, X, metric=lambda *pair: 1 + error_of(*pair), budget=0.5)
        self.assertEqual((plan.met, plan.error), (False, 1))
        self.assertIn("does NOT meet", str(plan))


class FunctionTest(parameterized.TestCase):
    @parameterized.parameters("bfloat16", "float16")
    def test_a_low_step_rounds_as_the_dtype_does(self, low):
        x = np.float32(RNG.normal(size=4000) * 2.0 ** RNG.integers(-28, 18, 4000))
        plan = precision.plan(lambda x, y: x * y, x, x[::-1], low=low, budget=math.inf)
        with np.errstate(all="ignore"):
            narrow = x.astype(jnp.dtype(low))
            np.testing.assert_array_equal(plan.fn(x, x[::-1]), np.float32(narrow * narrow[::-1]))

    def test_it_knows_its_steps_in_any_scope_and_with_unhashable_arguments(self):
        def fn(x, options):
            return layer(x) * options.scale

        options = types.SimpleNamespace(scale=2)
        plan = precision.plan(fn, X, options, budget=0.03)
        want = plan.fn(X, options)
        self.assertGreater(error_of(want, fn(X, options)), 1e-3)
        with jax.named_scope("caller"):
            np.testing.assert_array_equal(jax.jit(lambda x: plan.fn(x, options))(X), want)
            np.testing.assert_array_equal(plan.fn(X, types.SimpleNamespace(scale=4)), 2 * want)

    def test_a_custom_gradient_survives_as_a_hijax_primitive(self):
        flag = "jax_custom_vjp3"
        if flag not in jax.config.values:
            self.skipTest("this JAX has no such flag")
        self.addCleanup(jax.config.update, flag, jax.config.values[flag])
        jax.config.update(flag, True)
        plan = precision.plan(with_custom_vjp, X, budget=math.inf)
        np.testing.assert_array_equal(jax.grad(lambda x: plan.fn(x).sum())(X), 7)

    def test_a_low_product_goes_through_the_unit(self):
        plan = precision.plan(jnp.matmul, X, WEIGHTS, low="tensorfloat32", device="A100", budget=1)
        want = precision.emulate(jnp.matmul, "A100")(X, WEIGHTS)
        np.testing.assert_array_equal(plan.fn(X, WEIGHTS), want)

    @parameterized.parameters(None, "H100")
    @thorough(except_for=("0",))
    def test_it_takes_other_shapes_static_arguments_and_gradients(self, device):
        def fn(p, x, how):
            y = lax.conv(x[None, None], p["kernel"], (1, 1), "SAME")[0, 0]
            return getattr(jnp, how)(y @ p["weights"]).sum(0)

        p = {"kernel": X[None, None, :3, :3] / 4, "weights": WEIGHTS}
        plan = precision.plan(fn, p, X, "sin", budget=1, device=device)
        self.assertBetween(error_of(plan.fn(p, X[:5], how="cos"), fn(p, X[:5], "cos")), 1e-4, 0.03)
        got, want = (
            jax.jit(jax.grad(lambda p, f=f: f(p, X, "sin").sum()))(p) for f in (plan.fn, fn)
        )
        for name in p:
            self.assertLess(error_of(got[name], want[name]), 0.03)


def in_kernel(x):
    def kernel(x, out):
        out[...] = x[...] @ x[...]

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x)


def on_host(x):
    return layer(jax.pure_callback(np.sort, jax.ShapeDtypeStruct(x.shape, x.dtype), x * 1.1))


class BadInputTest(parameterized.TestCase):
    @parameterized.parameters(
        ("unknown low format", jnp.sin, {"low": "float8"}),
        ("unknown device", jnp.sin, {"device": "Z80"}),
        ("takes no bfloat16", jnp.sin, {"device": "V100"}),
        ("zero or more", jnp.sin, {"budget": -1}),
        ("zero or more", jnp.sin, {"budget": math.nan}),
        ("one real number", jnp.sin, {"budget": "1"}),
        ("one real number", jnp.sin, {"metric": np.subtract}),
        ("one real number", jnp.sin, {"metric": lambda *_: None}),
        ("against itself", jnp.sin, {"metric": lambda *_: math.nan}),
        ("give a budget", lambda x: x * 1e9, {"low": "float16"}),
        ("a result is float16", lambda x: x.astype("float16"), {}),
        ("the product at .* is float16", lambda x: x @ lax.dot(*[x.astype("float16")] * 2), {}),
        ("returns no array", lambda _: None, {}),
        ("pallas_call", in_kernel, {}),
        ("pure_callback", on_host, {}),
    )
    def test_it_names_the_cause(self, message, fn, options):
        with self.assertRaisesRegex(UsageError, message):
            precision.plan(fn, WEIGHTS, **options)

    def test_accepted_code_runs_as_it_is(self):
        plan = precision.plan(on_host, X, budget=0.03, accept="pure_callback")
        self.assertEqual(codes(plan), ["x = (x + 300) - 300"])


if __name__ == "__main__":
    absltest.main()
