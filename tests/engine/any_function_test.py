"""`compare` on several devices, against a function on the host, and on the rarer kinds of function."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.special
from absl.testing import absltest, parameterized
from jax import lax
from jax.scipy.linalg import expm

from tests.helpers import ROOT, run_cli, thorough
from xla_ops import compare, explain, host

ROWS = jax.ShapeDtypeStruct((8, 64), np.float32)


class SeveralDevicesTest(parameterized.TestCase):
    @thorough
    @parameterized.parameters("Auto", "Explicit")
    def test_sound_functions_pass_and_a_wrong_collective_is_named(self, kind):
        flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
        command = [sys.executable, "-m", "tests.engine.several_devices", kind]
        run = subprocess.run(
            command, cwd=ROOT, env=os.environ | flags, capture_output=True, text=True
        )
        self.assertEqual(run.returncode, 0, run.stderr)
        verdicts = json.loads(run.stdout)
        self.assertEqual(verdicts.pop("a mean for a sum"), "wrong")
        self.assertEqual(verdicts.pop("copies that differ"), "wrong")
        self.assertEqual(verdicts.pop("explained"), ["different mathematics", "the collective"])
        self.assertEqual(verdicts, dict.fromkeys(verdicts, "pass"))


def softmax_on_host(x):
    return scipy.special.softmax(x, -1)


class HostFormulaTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("softmax", jax.nn.softmax, lambda x: jax.nn.softmax(x * 1.001), softmax_on_host),
        (
            "variance",
            lambda x: x.var(-1),
            lambda x: (x * x).mean(-1) - x.mean(-1) ** 2,
            lambda x: np.var(x, -1),
        ),
        (
            "product",
            lambda x: x @ x.T,
            lambda x: (x @ x.T).astype("f2").astype("f4"),
            lambda x: np.dot(x, x.T),
        ),
        (
            "indices",
            lambda x: x.argmax(-1),
            lambda x: abs(x).argmax(-1),
            lambda x: np.argmax(x, -1),
        ),
    )
    def test_the_sound_function_passes_and_the_faulty_one_fails(self, sound, faulty, like):
        found = compare(sound, ROWS, like=host(like))
        self.assertEqual(found.verdict, "pass", found)
        self.assertIn(compare(faulty, ROWS, like=host(like)).verdict, ("wrong", "unstable"))

    def test_the_signs_of_factors_are_no_fault(self):
        found = compare(
            lambda a: tuple(jnp.linalg.svd(a)),
            jax.ShapeDtypeStruct((4, 4), "f4"),
            like=host(lambda a: tuple(np.linalg.svd(a))),
        )
        self.assertEqual(found.verdict, "pass", found)

    def test_in_float64_the_host_has_errors_of_its_own(self):
        matrix, options = jax.ShapeDtypeStruct((3, 3), "f8"), {"domain": {0: (-1, 1)}}
        like = host(scipy.linalg.expm)
        self.assertEqual(compare(expm, matrix, like=like, **options).verdict, "pass")
        self.assertFalse(compare(lambda a: expm(a) * (1 + 1e-9), matrix, like=like, **options))

    def test_explain_blames_a_rounding(self):
        x = np.float32([1e-6, 2e-6])
        found = explain(lambda x: jnp.exp(x) - 1, x, like=host(np.expm1))
        self.assertEqual(found.causes[0].kind, "cancellation")

    def test_without_host_the_message_says_so(self):
        with self.assertRaisesRegex(ValueError, r"like=xla_ops.host\(softmax_on_host\)"):
            compare(jax.nn.softmax, ROWS, like=softmax_on_host)

    @parameterized.parameters(
        (np.sum, {}, "shapes"),
        (scipy.linalg.inv, {}, "inv raised"),
        (np.tanh, {"grad": True}, "no gradient"),
    )
    def test_what_is_refused(self, like, options, message):
        with self.assertRaisesRegex(ValueError, message):
            compare(jnp.tanh, ROWS, like=host(like), **options)


class RareFunctionsTest(parameterized.TestCase):
    @parameterized.parameters(
        (
            lambda x: lax.reduce(x, 3.0, lambda a, b: a + b, [1]),
            lambda x: x.sum(1) + 3,
            lambda x: x.sum(1),
        ),
        (
            lambda x: lax.reduce_window(x, 1.0, lambda a, b: a * b, (1, 2), (1, 2), "VALID"),
            lambda x: x[:, ::2] * x[:, 1::2],
            lambda x: x[:, ::2] ** 2,
        ),
        (
            lambda x: lax.approx_min_k(x, 3)[0],
            lambda x: jnp.sort(x)[:, :3],
            lambda x: jnp.sort(x)[:, 1:4],
        ),
    )
    def test_a_primitive_that_is_written_in_simpler_ones(self, like, sound, faulty):
        x = np.float32(np.random.default_rng(0).normal(size=(4, 16)))
        for fn in (like, sound):
            self.assertEqual(compare(fn, x, like=like, inputs="given").verdict, "pass")
        self.assertEqual(compare(faulty, x, like=like, inputs="given").cause, "mathematics")

    def test_a_function_of_no_argument(self):
        def table(period):
            return lambda: jnp.cos(jnp.arange(100.0) / period)

        self.assertEqual(compare(table(7)).verdict, "pass")
        self.assertEqual(compare(table(7), like=table(7.001)).cause, "mathematics")

    def test_a_kind_of_matrix_on_the_command_line(self):
        words = "compare", "jax.numpy.linalg:cholesky", "--arg", "f64[4,4]"
        status, out, _ = run_cli(*words, "--matrix", "0", "positive-definite")
        self.assertEqual(status, 0, out)

    def test_the_gradient_of_overlapping_maxima_may_cancel(self):
        def gradient(x):
            def pooled(x):
                return lax.reduce_window(x, -jnp.inf, lax.max, (3, 3), (1, 1), "SAME")

            return jax.vjp(pooled, x)[1](jnp.sin(7 * x))[0]

        x = np.float32(np.random.default_rng(0).normal(size=(64, 128)))
        self.assertEqual(compare(gradient, x, inputs="given").verdict, "pass")

    def test_top_k_puts_a_negative_nan_last(self):
        x = np.float32([np.inf, np.nan, -np.nan, -np.inf, 3])
        self.assertEqual(compare(lambda x: lax.top_k(x, 4), x, inputs="given").verdict, "pass")

    def test_empty_results_decide_nothing(self):
        self.assertEqual(compare(jnp.sin, np.zeros((0, 3), np.float32)).verdict, "undecided")

    def test_given_inputs_may_rightly_give_nothing_but_nan(self):
        zeros = np.zeros(2, np.float32)
        self.assertEqual(compare(lax.div, zeros, zeros, inputs="given").verdict, "pass")
        self.assertFalse(compare(lax.mul, zeros, zeros, like=lax.div, inputs="given"))

    def test_other_results_that_are_all_nan_decide_nothing(self):
        def cancelled(x):
            return ((1 + x) - 1) / ((1 + x) - 1)

        tiny = np.float32([1e-30])
        self.assertEqual(compare(cancelled, tiny, inputs="given").verdict, "undecided")
        # The families with a NaN of their own must not make this a pass.
        self.assertEqual(compare(lambda x: 0 * x / 0, tiny).verdict, "undecided")

    def test_subnormals_that_nothing_rounds_are_judged(self):
        def as_float(bits):
            return lax.bitcast_convert_type(bits, jnp.float16)

        bits = np.int16([2, 3, 5])
        self.assertEqual(compare(as_float, bits).verdict, "pass")
        self.assertFalse(compare(lambda bits: as_float(0 * bits), bits, like=as_float))

    def test_a_dot_of_two_dtypes_casts_its_operands(self):
        rng = np.random.default_rng(0)
        a, b = rng.normal(size=(32, 3)).astype(jnp.bfloat16), np.float16(rng.normal(size=(3, 32)))
        self.assertEqual(compare(lax.dot, a, b, inputs="given").verdict, "pass")

    def test_an_unstable_sort_may_leave_ties_in_any_order(self):
        def stable(keys, values):
            return lax.sort((keys, values), is_stable=True)

        def unstable(keys, values):
            return lax.sort((keys, values), is_stable=False)

        def faulty(keys, values):
            return unstable(keys, values)[0], unstable(keys // 2, values)[1]

        rng = np.random.default_rng(0)
        args = np.int32(rng.integers(0, 6, (2, 100))), np.float32(rng.normal(size=(2, 100)))
        for function in (stable, unstable):
            self.assertEqual(compare(function, *args, like=unstable).verdict, "pass")
        self.assertEqual(compare(faulty, *args, like=unstable).verdict, "wrong")

    def test_functions_that_some_versions_fit_by_polynomials_mean_their_definitions(self):
        x = np.linspace(0.1, 6, 32, dtype=np.float32)
        for like, function in (
            (jax.scipy.special.ndtr, lambda x: lax.erfc(-x / 2**0.5) / 2),
            (jax.scipy.special.gamma, lambda x: jnp.exp(lax.lgamma(x))),
        ):
            found = compare(function, x, like=like, inputs="given", grad=True)
            self.assertEqual(found.verdict, "pass", str(found))

    def test_a_result_in_float4(self):
        def scaled(factor):
            return lambda x: (x * factor).astype(jnp.float4_e2m1fn)

        self.assertEqual(compare(scaled(2), ROWS).verdict, "pass")
        self.assertEqual(compare(scaled(1.9), ROWS, like=scaled(2)).cause, "mathematics")


if __name__ == "__main__":
    absltest.main()
