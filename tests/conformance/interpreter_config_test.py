"""The config of the StableHLO interpreter, which describes its faults and excuses no others."""

import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized

from tests.helpers import check, replace_op, scratch, thorough
from xla_ops import ops
from xla_ops.conformance import config
from xla_ops.errors import UsageError


def result_of(op, dtype):
    return check(op, dtype, backend="stablehlo").results[0]


class InterpreterConfigTest(parameterized.TestCase):
    @parameterized.parameters(
        ("logistic", "bf16"),
        ("sinh", "f32"),
        ("exp", "c128"),
        ("jnp.floor_divide", "i8"),
        ("convert_to_float4_e2m1fn", "f32"),
        ("segment_sum", "bf16"),
        ("matmul", "bf16"),
    )
    @thorough(except_for=["1"])
    def test_its_faults_are_known(self, op, dtype):
        if op in ("exp", "jnp.floor_divide") and jax.__version_info__ < (0, 11):
            self.skipTest("jax 0.10's interpreter lacks this fault of exp, and crashes dividing")
        result = result_of(op, dtype)
        self.assertEqual((result.verdict, result.stale), ("known", ()))

    @thorough
    def test_a_product_that_is_summed_in_another_order_fails(self):
        def backwards(a, b):
            return ops.matmul(a[..., ::-1], jnp.flip(b, max(b.ndim - 2, 0)))

        replace_op(self, "matmul", backwards)
        self.assertEqual(result_of("matmul", "bf16").verdict, "fail")

    def test_a_small_fault_inside_a_deviation_fails(self):
        replace_op(self, "sinh", lambda x: ops.sinh(x) * jnp.where(abs(x) > 60, 1 + 2**-21, 1))
        self.assertEqual(result_of("sinh", "f32").verdict, "fail")

    def test_an_entry_for_matmul_takes_no_witness(self):
        entry = 'ops = ["matmul"]\ndtypes = ["f16"]\nmax_ulp = 2\nwitness = ["1"]\ncause = "Mine."'
        (path := scratch(self) / "mine.toml").write_text(f"[[deviation]]\n{entry}")
        with self.assertRaisesRegex(UsageError, "take no witness"):
            config.load(path)


if __name__ == "__main__":
    absltest.main()
