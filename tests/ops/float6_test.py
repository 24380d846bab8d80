"""The 6-bit floats, at a constant of which some versions of XLA abort the process."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, check, thorough
from xla_ops import ops
from xla_ops.numbers import formats
from xla_ops.ops._operands import ABORTING_DTYPES

NAMES = ("float6_e2m3fn", "float6_e3m2fn")
SELECTS_A_CONSTANT = """
import jax, jax.numpy as jnp, numpy as np
f6 = jnp.float6_e2m3fn
jax.jit(lambda x: jnp.where(x > 2, np.asarray(1.5, f6), x.astype(f6)))(np.ones(8, np.float32))
"""


@absltest.skipUnless(hasattr(jnp, NAMES[0]), "the installed jax has no 6-bit floats")
class Float6Test(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        try:
            np.asarray(jax.jit(lambda x: x.astype(NAMES[0]))(np.float32(1.5)))
        except RuntimeError as error:
            if "Invalid XLA PrimitiveType" not in str(error):
                raise
            self.skipTest("the installed jax names the 6-bit floats, but its jaxlib lacks them")

    @thorough
    def test_they_are_avoided_only_where_xla_aborts(self):
        run = subprocess.run([sys.executable, "-c", SELECTS_A_CONSTANT], capture_output=True)
        self.assertEqual(run.returncode != 0, bool(ABORTING_DTYPES), run.stderr)

    @parameterized.product(name=NAMES, source=("float32", "bfloat16", "int32"))
    @thorough
    def test_saturation_of_an_argument_and_of_a_constant(self, name, source):
        fmt = formats.FORMATS[formats.dtype_named(name)]
        x = np.array([1000, -1000, 3, -2, 0]).astype(source)
        want = np.array([fmt.max, fmt.min, 3, -2, 0]).astype(fmt.dtype)
        assert_identical(ops.convert(x, name, saturate=True), want)
        assert_identical(jax.jit(lambda: ops.convert(x, name, saturate=True))(), want)

    @parameterized.parameters(*NAMES)
    def test_conversion_of_a_constant(self, name):
        assert_identical(jax.jit(lambda: ops.convert(1.5, name))(), np.array(1.5).astype(name))

    @absltest.skipUnless(ABORTING_DTYPES, "the installed jax computes with them")
    def test_an_operand_is_refused_and_its_cases_are_skipped(self):
        x = np.ones(4, NAMES[0])
        with self.assertRaisesRegex(TypeError, f"add: jaxlib .* cannot compute with {NAMES[0]}"):
            jax.jit(lambda: ops.add(x, 1.0))()
        (result,) = check("sign", NAMES[0]).results
        self.assertEqual(result.verdict, "skipped")
        self.assertIn("the installed jax", result.reason)


if __name__ == "__main__":
    absltest.main()
