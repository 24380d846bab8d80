"""The stored constants are the scripts', and the fast paths keep within their error bounds."""

import runpy
from unittest import mock

import jax
import mpmath
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import ROOT, on_cpu, thorough
from xla_ops.rounded import _float64, _tables
from xla_ops.rounded._elementwise import UNARY

tables, hard = (
    runpy.run_path(str(ROOT / f"scripts/rounded_{name}.py")) for name in ("tables", "hard_inputs")
)
EXACT = {"rsqrt": lambda x: x**-0.5, "exp2": lambda x: 2**x, "log2": lambda x: mpmath.log(x, 2)}
EXACT["logistic"] = mpmath.sigmoid
NUDGED = [(f"_{name}", name, function) for name, function in UNARY.items() if function.error_ulps]


@thorough
class TablesTest(parameterized.TestCase):
    def test_the_script_gives_the_stored_tables(self):
        self.assertTrue(tables["text"]() == _tables.TABLES.read_text("utf-8"))

    @parameterized.named_parameters(NUDGED)
    def test_the_masks_follow_from_the_hard_inputs(self, name, function):
        if not on_cpu():
            self.skipTest("the fast paths are the CPU's")
        stored = _tables.stored(_tables.HARD_INPUTS)[name]
        x = np.uint32([int(bits, 16) for bits in stored["inputs"]])
        with jax.enable_x64(True):
            up = jax.jit(lambda x: function.in_float64(x, np.int64(5 * function.error_ulps)))(x)
        ups = xla_ops.reference(name, x.view("f")).view("u4") == np.asarray(up)
        self.assertEqual(hard["masks"](function.key(x), ups.tolist()), stored["masks"])

    @parameterized.named_parameters(NUDGED)
    def test_a_fast_value_is_within_its_error_bound(self, name, function):
        if not on_cpu():
            self.skipTest("the fast paths are the CPU's")
        x = np.exp2(np.random.default_rng(0).uniform(-8, 1.9, 1000)).astype("f")

        def unrounded(bits):
            with mock.patch.object(
                _float64, "nearest_normal", wraps=_float64.nearest_normal
            ) as last:
                function.in_float64(bits, np.int64(0))
            return abs(last.call_args.args[0])

        with jax.enable_x64(True), mpmath.workprec(100):
            values = np.asarray(jax.jit(unrounded)(x.view("u4")))
            exact = EXACT.get(name) or getattr(mpmath, name)
            gaps = [
                float(abs(abs(exact(mpmath.mpf(a))) - v))
                for a, v in zip(x.tolist(), values.tolist(), strict=True)
            ]
        self.assertLess(max(gaps / np.spacing(values)), function.error_ulps)


if __name__ == "__main__":
    absltest.main()
