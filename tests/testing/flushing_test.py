"""By default, only the flushing that the device does itself is excused."""

import unittest
from unittest import mock

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import on_cpu, replace_op, run_cli
from xla_ops import testing
from xla_ops.engine.metrics import flushing

F16, F32 = np.float16, np.float32


def flush(x, library=jnp):
    return library.where(abs(x) < jnp.finfo(x.dtype).tiny, x * 0, x)


def same(x):
    return x * 1.0


def check(fn, **arguments):
    return testing.assert_accurate(fn, **{"like": same, "max_ulp": 1} | arguments)


@absltest.skipUnless(on_cpu(), "which formats are flushed depends on the device")
class FlushingTest(parameterized.TestCase):
    def assert_fails(self, fn, **arguments):
        self.assertRaisesRegex(AssertionError, "^flushed fault", check, fn, **arguments)

    @parameterized.parameters(
        (flush, {"dtype": "f16"}),
        (flush, {"dtype": "f8e5m2"}),
        (flush, {"dtype": "f16", "max_ulp": None, "rtol": 1e-2}),
        (lambda x: flush(x).astype(F32), {"dtype": "f16"}),
        (lambda x: flush(x.astype(F16)), {"dtype": "bf16", "domain": (0, 1)}),
        (lambda x: 1 / flush(x), {"dtype": "f16", "like": lambda x: 1 / x, "max_ulp": np.inf}),
        (lambda x: flush(x) > 0, {"dtype": "f16", "like": lambda x: x > 0}),
        (xla_ops.host(lambda x: flush(x, np)), {"inputs": (F32([1e-40, 1]),)}),
    )
    def test_a_functions_own_fails_unless_allowed(self, fn, arguments):
        self.assert_fails(fn, **arguments)
        check(fn, **arguments, allow=("flushed",))

    @parameterized.parameters(
        (flush, {"dtype": "bf16"}),
        (flush, {"dtype": "f16", "atol": 1e-4}),
        (flush, {"dtype": "f16", "max_ulp": 1024}),
        (
            lambda x: (x.astype(F32) * 2.0**120).astype(F16),
            {"dtype": "bf16", "like": lambda x: x * 2.0**120},
        ),
        (lambda x: jnp.exp(x.astype(F32)), {"dtype": "f16", "like": "exp", "max_ulp": 8}),
    )
    def test_the_devices_passes_as_does_what_is_within_the_bound(self, fn, arguments):
        self.assertIn("flushed", check(fn, **arguments).faults)

    def test_one_operands_flushing_does_not_excuse_anothers(self):
        arguments = {"like": lambda x, y: x + y, "inputs": (F16([1e-6]), F32([1e-40]))}
        check(lambda x, y: x + y, **arguments)
        self.assert_fails(lambda x, y: flush(x) + y, **arguments)

    @parameterized.parameters(
        ("flushes_operands", 1e-40, 2.0**30), ("flushes_results", 1e-30, 2.0**-30)
    )
    def test_operands_and_results_are_told_apart(self, side, x, scale):
        def fn(x):
            return x * scale

        for kept in ("flushes_operands", "flushes_results"):
            with mock.patch.object(flushing, kept, return_value=False):
                (self.assert_fails if kept == side else check)(fn, like=fn, inputs=(F32([x]),))

    def test_a_backend_that_keeps_subnormals_excuses_none(self):
        self.assert_fails(flush, inputs=(F32([1e-40]),), backend="stablehlo")

    def test_it_breaks_exactness(self):
        arguments = {"dtype": "f16", "atol": 1e-4, "properties": "exact"}
        self.assertRaisesRegex(AssertionError, "exact", check, flush, **arguments)
        check(flush, **arguments, allow="flushed")
        check(flush, **arguments | {"dtype": "bf16"})

    def test_a_binary_suite(self):
        for dtype, passes in (("float16", False), ("float32", True)):
            values = [jnp.finfo(dtype).tiny / 2], [1]
            suite = testing.binary_suite(
                lambda x, y: flush(x) * y, like="mul", dtypes=dtype, values=values
            )
            result = suite(f"test_{dtype}_expand").run(unittest.TestResult())
            self.assertEqual((not result.failures, result.errors), (passes, []))

    def test_the_command_line(self):
        replace_op(self, "neg", lambda x: -flush(x))
        words = "measure", "neg", "--dtype", "f16", "--max-ulp", 0
        status, out, _ = run_cli(*words)
        self.assertEqual(status, 1)
        self.assertIn("--at", out)
        self.assertEqual(run_cli(*words, "--allow", "flushed")[0], 0)


if __name__ == "__main__":
    absltest.main()
