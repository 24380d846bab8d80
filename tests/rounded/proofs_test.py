"""`check --rounded`: every 16-bit input, the hard cases, and ops that are wrong on purpose."""

import importlib.util
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, check, on_cpu, run_cli, stepped, thorough
from xla_ops import rounded
from xla_ops.conformance import rounded as cases
from xla_ops.numbers import formats
from xla_ops.rounded import _power, _tables
from xla_ops.rounded._elementwise import UNARY, computed


def hard_inputs(name):
    listed = _tables.stored(_tables.HARD_INPUTS)[name]["inputs"]
    return np.uint32([int(bits, 16) for bits in listed] + [1, 0x80000000, 0x7F800000]).view("f")


class ProofTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{name}", name) for name in rounded.__all__)
    @thorough(except_for=["div"])
    def test_it_is_held_to_half_a_ulp(self, name):
        results = check(name, rounded=True).results
        self.assertEqual({r.dtype for r in results}, {"float32", "bfloat16", "float16"})
        for r in results:
            self.assertEqual((r.verdict, r.bound, r.faults), ("pass", 0.5, {}), r)
            if name in UNARY:
                self.assertEqual(r.exhaustive, r.dtype != "float32")

    @parameterized.parameters("eager", "constant", "literal", "broadcast", "vmap", "sizes")
    @thorough(except_for=["0"])
    def test_a_quotient_in_each_context(self, context):
        found = xla_ops.measure(rounded.div, context=context, inputs=4096)
        self.assertLessEqual(found.max_ulp, 0.5)
        self.assertEmpty(found.faults)

    @parameterized.named_parameters((f"_{name}", name) for name in UNARY)
    @thorough(except_for=["exp"])
    def test_fast_math_changes_no_bit(self, name):
        if not on_cpu():
            self.skipTest("the flag is the CPU's")
        x = np.resize(hard_inputs(name), 1027)
        fast = jax.jit(getattr(rounded, name), compiler_options={"xla_cpu_enable_fast_math": True})
        assert_identical(fast(x), xla_ops.reference(name, x))

    @parameterized.product(backend=["stablehlo", "iree"], name=["log1p", "pow", "mean"])
    @thorough
    def test_on_other_backends(self, backend, name):
        if backend == "iree" and not importlib.util.find_spec("iree"):
            self.skipTest("IREE is not installed")
        results = check(name, "f32", backend=backend, rounded=True).results
        self.assertEqual({r.verdict for r in results}, {"pass"})

    def test_all_pairs_with_some_exponents(self):
        found = xla_ops.measure(
            rounded.pow, dtype="f16", inputs="all", domain=[None, (2, 2.02)], max_ulp=0.5
        )
        self.assertEqual((found.count, found.max_ulp, found.faults), (11 << 16, 0.5, {}))

    def test_a_sweep_of_pairs_finds_one_misrounded_power(self):
        def wrong(x, y):
            right = rounded.pow(x, y)
            return jnp.where((x == 63) & (y == 2), stepped(np.float16(3968), 1), right)

        found = xla_ops.measure(
            wrong, like="pow", dtype="f16", inputs="all", domain=[None, (2, 2.02)], max_ulp=0.5
        )
        self.assertEqual(found.worst.inputs, (63, 2))
        self.assertGreater(found.max_ulp, 0.5)


class MisroundedTest(parameterized.TestCase):
    def verdicts(self, name, function):
        with mock.patch.object(cases, "function", return_value=function):
            return {r.verdict for r in check(name, "f32", rounded=True).results}

    def test_one_hard_input_that_goes_the_wrong_way(self):
        x = hard_inputs("log")[40]
        off = stepped(xla_ops.reference("log", x), 1)
        self.assertEqual(
            self.verdicts("log", lambda v: jnp.where(v == x, off, rounded.log(v))), {"fail"}
        )

    def test_flushing_is_not_excused(self):
        def flushing(x):
            return jnp.where(abs(y := rounded.exp(x)) < 2.0**-126, 0, y)

        self.assertEqual(self.verdicts("exp", flushing), {"fail"})

    def test_ties_of_pow(self):
        with mock.patch.object(_power, "_snapped", lambda fraction, _: fraction):
            found = self.verdicts(
                "pow", lambda *xs: computed("pow", xs, formats.FLOAT32, fast=False)
            )
        self.assertEqual(found, {"fail"})

    def test_a_fused_sum_that_rounds_twice(self):
        self.assertEqual(
            self.verdicts("fma", lambda x, y, z: rounded.add(rounded.mul(x, y), z)), {"fail"}
        )

    @parameterized.parameters("sum", "mean")
    @thorough(except_for=["0"])
    def test_one_size_of_term_that_is_dropped(self, name):
        def dropping(x):
            return getattr(rounded, name)(jnp.where(abs(x) == 2.0**20, 0, x), -1)

        self.assertEqual(self.verdicts(name, dropping), {"fail"})

    @parameterized.parameters(
        ("sum", lambda x: x.sum(-1)),
        ("mean", lambda x: rounded.div(rounded.sum(x, -1), x.shape[-1])),
        ("softmax", jax.nn.softmax),
        ("logsumexp", lambda x: jax.nn.logsumexp(x, -1)),
        ("matmul", jnp.matmul),
        ("matmul", lambda a, b: rounded.matmul(jnp.where(abs(a) == 2.0**20, 0, a), b)),
    )
    @thorough(except_for=["0"])
    def test_another_method_on_arrays(self, name, function):
        self.assertEqual(self.verdicts(name, function), {"fail"})


@thorough
class CommandTest(parameterized.TestCase):
    @parameterized.parameters(
        ("--op", "tan", "xla_ops.rounded has no tan"),
        ("--dtype", "f64", "not float64"),
        ("--config", "cpu", "no config goes with them"),
    )
    def test_what_does_not_go_with_it(self, flag, value, message):
        status, _, err = run_cli("check", "--rounded", flag, value)
        self.assertEqual(status, 2)
        self.assertIn(message, err)

    def test_it_lowers_for_accelerators(self):
        words = "--op exp --op sum --dtype f32 --lower-for gpu --lower-for tpu".split()  # noqa: SIM905
        self.assertEqual(run_cli("check", "--rounded", *words)[0], 0)

    def test_only_a_cpu_computes_in_float64(self):
        traced = jax.jit(lambda x: rounded.matmul(rounded.exp(x), x)).trace(np.ones((2, 2), "f"))
        texts = [traced.lower(lowering_platforms=(p,)).as_text() for p in ("cpu", "cuda", "tpu")]
        self.assertEqual(["xf64>" in text for text in texts], [True, False, False])


if __name__ == "__main__":
    absltest.main()
