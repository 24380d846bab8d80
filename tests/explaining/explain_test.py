"""`explain`, on faults whose line is known."""

import linecache
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl

from tests import kernels
from tests.helpers import run_cli, thorough
from tests.kernels import common, planted, transformer
from xla_ops import explain, precision, testing

F32 = np.float32
X = F32(np.random.default_rng(0).normal(size=(4, 64)))


def source(place):
    return linecache.getline(place.file, place.line)


def naive_expm1(x):
    grown = jnp.exp(x)
    return grown - 1  # fault


def in_a_kernel(x):
    def kernel(x_ref, out_ref):
        out_ref[...] = naive_expm1(x_ref[...])

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x)


def with_a_rule(x):
    function = jax.custom_jvp(naive_expm1)
    function.defjvp(lambda x, t: (function(*x), jnp.exp(*x) * t[0]))
    return function(x)


class KindsTest(parameterized.TestCase):
    @parameterized.parameters(
        ("cancellation", "log1p", lambda x: jnp.log(1 + x), X * 1e-6),
        ("cancellation", "expm1", naive_expm1, X * 1e-6),
        ("cancellation", "jnp.var(", jax.nn.standardize, X + 3000),
        ("overflow", "softmax(x", lambda x: jnp.exp(x) / jnp.exp(x).sum(), X * 50),
        ("overflow", "hypot", lambda x: jnp.sqrt(x * x + 1), np.float16([300])),
        ("underflow", "log_softmax", lambda x: jnp.log(common.softmax(x)), X * 50),
        ("underflow", "float32", lambda x: x / (abs(x) + 1e-8), np.float16([0, 1])),
        ("narrow accumulator", "float32", partial(common.running_sum, dtype=jnp.bfloat16), abs(X)),
        ("narrow cast", "float32", partial(lax.map, lambda v: v.astype("f2").astype("f4") * 3), X),
        ("cancellation", "log1p", lambda x: jnp.log(1 + x), F32([1e-9] + [1] * 20)),
        ("narrow cast", "float32", lambda x: jnp.sin(lax.reduce_precision(x, 8, 7)), X),
        ("reduced-precision product", "highest", precision.emulate(lambda x: x @ x.T), X),
        ("NaN", "", jnp.log, F32([1, -1])),
        ("infinity", "", lambda x: 1 / x, F32([1, 0])),
    )
    @thorough(except_for=["0", "1", "10"])
    def test_kind_and_cure(self, kind, cure, fn, x):
        cause = explain(fn, x).causes[0]
        self.assertEqual(cause.kind, kind, cause)
        self.assertIn(cure, cause.cure)
        self.assertEqual(bool(cause.cure), bool(cure), cause)

    def test_a_change_under_jit(self):
        def fn(x):
            scaled = x * 1e-25
            again = scaled * 1e-25  # fault
            return jnp.sqrt(again)

        x = F32([1e30, 2e30])
        if jax.jit(fn)(x).all():
            self.skipTest("XLA does not join the two constants here")
        found = explain(fn, x)
        self.assertEqual(found.causes[0].kind, "only under jit")
        self.assertTrue(kernels.is_marked(found))

    def test_an_inaccurate_primitive(self):
        # Whichever of these the backend gets badly wrong next to a root.
        roots = {lax.digamma: [1.4616321, -0.504083], lax.lgamma: [-2.4570248, 1.0000001]}
        found = [explain(f, F32(x)) for f, xs in roots.items() for x in xs]
        if not (kinds := {e.causes[0].kind for e in found if e.causes}):
            self.skipTest("all are accurate here")
        self.assertEqual(kinds, {"inaccurate primitive"})

    def test_a_loss_that_jit_would_hide(self):
        self.assertEqual(explain(lambda x: (x + 1e6) - 1e6, X).causes[0].kind, "cancellation")

    def test_a_nan_that_is_masked_is_not_blamed(self):
        def fn(x):
            masked = jnp.where(x > 0, jnp.log(x), 0)
            root = jnp.sqrt(x)  # fault
            return masked + root

        (cause,) = explain(fn, X).causes
        self.assertIn("# fault", source(cause))

    def test_shares_and_the_gain(self):
        def fn(x):
            coarse = lax.reduce_precision(x, 8, 7)  # fault
            fine = lax.reduce_precision(x * 3, 8, 11)
            return coarse + fine

        first, second = explain(fn, abs(X)).causes
        self.assertIn("# fault", source(first))
        self.assertBetween(first.share / second.share, 3, 20)
        self.assertBetween(first.gain, 3, 20)

    @thorough
    def test_which_of_many_products(self):
        def chain(x, weights):
            for w in weights:
                x = x @ w
            return x

        weights = [np.eye(64, dtype=F32)] * 9
        weights[5] = weights[5] * F32(1.0003)
        found = explain(precision.emulate(chain), np.round(X * 8), weights)
        self.assertIn("number 6 of 9", str(found))

    def test_another_function_is_not_rounding(self):
        found = explain(lambda x: x.var(ddof=1), X, like=jnp.var)
        self.assertEqual([cause.kind for cause in found.causes], ["different mathematics"])

    def test_a_step_that_cannot_be_entered_is_named(self):
        found = explain(lambda x: naive_expm1(x.at[0].apply(jnp.sin) * 1e-7), X)
        self.assertIn("`scatter` was run as one step", str(found))
        self.assertTrue(kernels.is_marked(found))

    def test_it_needs_values(self):
        with self.assertRaisesRegex(ValueError, "has no values"):
            explain(jnp.exp, jax.ShapeDtypeStruct((4,), F32))


class PlantedTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{name}", *pair) for name, pair in planted.PLANTED.items())
    @thorough(except_for=["focal_loss"])
    def test_names_the_line(self, fn, args):
        found = explain(fn, *args)
        if not found.causes and fn is planted.PLANTED["patch_embedding"][0]:
            self.skipTest("this fault needs XLA to turn a division into a product")
        if fn is planted.PLANTED["saturating_gate"][0] and jax.__version_info__ < (0, 12):
            self.skipTest("this jax puts a backward rule's steps at the line that calls it")
        self.assertTrue(kernels.is_marked(found), found)


class TransformsTest(parameterized.TestCase):
    @parameterized.parameters(
        jax.jit(naive_expm1),
        jax.vmap(naive_expm1),
        jax.checkpoint(naive_expm1),
        partial(lax.map, naive_expm1),
        lambda x: lax.cond(x.sum() < 1, naive_expm1, jnp.sin, x),
        lambda x: lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, naive_expm1(s[1])), (0, x)
        )[1],
        jax.grad(lambda x: (naive_expm1(x) ** 2).sum()),
        with_a_rule,
        in_a_kernel,
    )
    @thorough(except_for=["0"])
    def test_the_source_and_the_amplifier(self, fn):
        cause = explain(fn, X * 1e-6).causes[0]
        self.assertIn("grown = ", source(cause))
        self.assertIn("# fault", source(cause.amplifier))

    @thorough
    def test_a_transformer(self):
        both, args = jax.value_and_grad(transformer.loss), transformer.arguments(2, 32, 16)
        self.assertEmpty(explain(both, *args).causes)
        self.assertTrue(kernels.is_marked(explain(both, *args, 1)))

    @parameterized.named_parameters((f"_{k.name}", k) for k in kernels.of(common) if k.sound)
    @thorough
    def test_a_sound_kernel_has_no_causes(self, kernel):
        rng, family = np.random.default_rng(0), kernel.family
        args = [rng.normal(size=a.shape).astype(a.dtype) for a in family.args]
        self.assertEmpty(explain(kernel.function, *args, **family.options).causes)


class ReportedTest(parameterized.TestCase):
    @thorough
    def test_the_gradient_of_gelu_in_float16(self):
        slope, x = jax.grad(lambda x: jax.nn.gelu(x).sum()), np.float16([200, 300])
        for value in x:
            if np.isnan(slope(value)):
                found = explain(slope, value)
                self.assertEqual(found.causes[0].kind, "overflow")
                self.assertIn("should be 1.0", found.summary)

    def test_the_gradient_of_a_guarded_root(self):
        cause = explain(jax.grad(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0)), F32(-1)).causes[0]
        self.assertIn("sqrt(-1.0)", cause.step)
        self.assertIn("jnp.maximum(x, ", cause.cure)

    @parameterized.parameters(
        (jax.nn.standardize, [F32([8192, 8193])], "0.99998"),
        (lambda x: jnp.logaddexp(x, -x) - jnp.log(2.0), [1.34e-6], "8.97"),
        (jax.scipy.stats.poisson.logpmf, [2**24] * 2, "-9.236705"),
    )
    @thorough(except_for=["0"])
    def test_cancellation(self, fn, args, right):
        found = explain(fn, *args)
        self.assertRegex(found.summary, f"should be -?{right}")
        self.assertEqual((found.causes[0].kind, found.causes[0].file), ("cancellation", __file__))


class FailuresTest(parameterized.TestCase):
    ASSERTIONS = (
        partial(testing.assert_accurate, naive_expm1, like="expm1", max_ulp=4, inputs=(X * 1e-6,)),
        partial(testing.assert_matches, naive_expm1, X, like=jnp.expm1),
    )

    @parameterized.parameters(*ASSERTIONS)
    def test_end_with_the_top_cause(self, assertion):
        with self.assertRaisesRegex(AssertionError, r"(?s)top cause is cancellation.*expm1\(x\)"):
            assertion()

    @parameterized.parameters(*ASSERTIONS)
    def test_are_not_hidden_by_an_explanation_that_fails(self, assertion):
        self.enterContext(mock.patch("xla_ops.explaining.api.explained", side_effect=KeyError))
        with self.assertRaisesRegex(AssertionError, "(?s)against a.*could not be explained"):
            assertion()

    @parameterized.parameters(
        ("measure", "--like", "expm1", "--at", "1e-6", "--max-ulp", 4),
        ("compare", "--like", "expm1", "--arg", "f32[64]"),
    )
    def test_the_commands(self, command, *words):
        status, out, _ = run_cli(command, f"{__file__}:naive_expm1", *words, "--explain")
        self.assertEqual(status, 1)
        self.assertIn("return grown - 1", out)


if __name__ == "__main__":
    absltest.main()
