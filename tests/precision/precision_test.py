"""The matmul mode, with the cases of TensorFlow's config_test.py, and the audit."""

import inspect
import threading
import unittest

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from tests.helpers import on_cpu, run_cli, thorough
from xla_ops import ops, precision, testing
from xla_ops.engine.targets.probe import probe_matmul

A, ONES = np.full((8, 8), 1 + 2.0**-20, np.float32), np.ones((8, 8), np.float32)


def asks_for_highest(function):
    return "HIGHEST" in function.lower(A, ONES).as_text()


class SettingTest(testing.TestCase):
    def test_the_switch_shows_in_the_getter_and_in_what_is_compiled(self):
        cached = [jax.jit(jnp.matmul), jax.jit(ops.matmul)]
        self.assertTrue(precision.tensor_float_32_execution_enabled())
        for on, mode in ((True, "default"), (False, "highest"), (True, "default")):
            precision.enable_tensor_float_32_execution(on)
            self.assertEqual(
                (precision.tensor_float_32_execution_enabled(), precision.current()), (on, mode)
            )
            self.assertEqual([asks_for_highest(f) for f in cached], [not on] * 2)

    def test_with_the_switch_off_the_product_is_exact(self):
        precision.enable_tensor_float_32_execution(False)
        self.assertAllEqual(ops.matmul(A, ONES), 8 * (1 + 2.0**-20))

    def test_native_tf32_drops_the_low_bits(self):
        if probe_matmul("tensorfloat32", 8, jax.devices()[0]).bits != 11:
            self.skipTest(f"{jax.devices()[0].device_kind} does not use TF32 for an 8x8 product")
        self.assertAllEqual(ops.matmul(A, ONES), 8)

    def test_emulated_tf32_drops_them_anywhere_and_obeys_the_switch(self):
        emulated = jax.jit(precision.emulate(ops.matmul, "tensorfloat32"))
        self.assertAllEqual(emulated(A, ONES), 8)
        precision.enable_tensor_float_32_execution(False)
        self.assertAllEqual(emulated(A, ONES), 8 * (1 + 2.0**-20))

    def test_a_decorator_restores_the_mode_when_the_test_raises(self):
        @precision.scope("highest")
        def test():
            raise KeyError(precision.current())

        for _ in range(2):
            self.assertRaisesRegex(KeyError, "highest", test)
            self.assertEqual(precision.current(), "default")

    def test_scopes_nest_win_and_belong_to_a_thread(self):
        seen = []
        with precision.scope("highest"):
            precision.set_default("TensorFloat32")
            with precision.scope("default"):
                seen.append(precision.current())
            seen.append(precision.current())
            (thread := threading.Thread(target=lambda: seen.append(precision.current()))).start()
            thread.join()
        self.assertEqual(
            [*seen, precision.current()], ["default", "highest", "tensorfloat32", "tensorfloat32"]
        )

    def test_reads_what_was_set_through_jax(self):
        with jax.default_matmul_precision("float32"):
            self.assertEqual(precision.current(), "highest")

    def test_an_explicit_precision_wins(self):
        with precision.scope("highest"):
            self.assertEqual(
                precision.audit(ops.matmul, A, A, "tensorfloat32")[0].precision, "tensorfloat32"
            )

    @parameterized.parameters(
        precision.scope, precision.set_default, lambda mode: ops.matmul(A, A, mode)
    )
    def test_an_unknown_mode_lists_the_known(self, call):
        self.assertRaisesRegex(ValueError, "default, tensorfloat32, highest", call, "tf33")

    def test_a_class_cannot_be_decorated(self):
        self.assertRaisesRegex(
            TypeError, "matmul_precision", precision.scope("highest"), unittest.TestCase
        )


class ProbeTest(parameterized.TestCase):
    @parameterized.product(
        [{"name": "tensorfloat32", "bits": 11}, {"name": "bfloat16", "bits": 8}],
        rounding=["nearest_even", "nearest_away", "toward_zero"],
        size=[2, 64],
    )
    @thorough(except_for=["0"])
    def test_recognises_each_emulation(self, name, bits, rounding, size):
        matmul = precision.emulate(ops.matmul, name, rounding)
        found = probe_matmul("default", size, jax.devices()[0], matmul)
        self.assertEqual((found.bits, found.rounding), (bits, rounding))
        self.assertEqual(probe_matmul("highest", size, jax.devices()[0], matmul).bits, 24)

    def test_sees_bits_lost_in_the_last_row_alone(self):
        def matmul(a, b):
            product = jnp.matmul(a, b, precision="highest")
            return product.at[-1].set(lax.reduce_precision(product[-1], 8, 7))

        found = probe_matmul("default", 512, jax.devices()[0], matmul)
        self.assertEqual((found.bits, found.rounding), (8, "other"))

    @absltest.skipUnless(on_cpu(), "only a CPU ignores it")
    @thorough
    def test_says_that_a_cpu_ignores_tensorfloat32(self):
        self.assertIn("tensorfloat32 is ignored", run_cli("probe")[1])


def model(x, careless):
    x = jnp.einsum("ij,jk", x, x)
    x = lax.scan(lambda c, _: (ops.matmul(c, x), None), x, None, length=2)[0]
    if careless:
        x = jnp.dot(x, x, precision="default")
    return jnp.convolve(x[0], x[1]), jnp.ones(8, jnp.bfloat16) @ jnp.ones(8, jnp.bfloat16)


class AuditTest(absltest.TestCase):
    def test_lists_each_product_with_the_users_line(self):
        first = inspect.getsourcelines(model)[1]
        for _ in range(2):
            found = precision.audit(model, jax.ShapeDtypeStruct((8, 8), np.float32), False)
            self.assertEqual(
                [
                    (p.kind, p.dtypes[0], p.reduced, int(p.source.split(":")[-1]) - first)
                    for p in found
                ],
                [
                    ("dot", "float32", True, 1),
                    ("dot", "float32", True, 2),
                    ("convolution", "float32", True, 5),
                    ("dot", "bfloat16", False, 5),
                ],
            )
        self.assertRegex(
            str(found),
            r"dot +float32\[8, 8\] x float32\[8, 8\] +default +may be +\S*precision_test.py:\d+  x = jnp.einsum",
        )

    @precision.scope("highest")
    def test_finds_the_one_dot_that_ignores_the_mode(self):
        testing.assert_full_precision(model, A, careless=False)
        with self.assertRaisesRegex(AssertionError, r'(?s)1 of 5 .*precision="default"'):
            testing.assert_full_precision(model, A, careless=True)

    def test_a_preset_does_not_reach_a_convolution(self):
        with jax.default_matmul_precision("F32_F32_F32"):
            self.assertEqual(
                [p.kind for p in precision.audit(model, A, False) if p.reduced], ["convolution"]
            )

    def test_a_scope_inside_a_function_misses_a_custom_backward_pass(self):
        square = jax.custom_vjp(lambda x: x @ x)
        square.defvjp(lambda x: (x @ x, x), lambda x, g: (g @ x.T,))
        loss = precision.scope("highest")(lambda x: square(x).sum())
        testing.assert_full_precision(loss, A)
        self.assertRaisesRegex(
            AssertionError, "1 of 2", testing.assert_full_precision, jax.grad(loss), A
        )


if __name__ == "__main__":
    absltest.main()
