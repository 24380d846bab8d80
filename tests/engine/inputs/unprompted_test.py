"""The default inputs find each kind of fault that has been reported in public."""

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import xla_ops
from tests.helpers import thorough
from xla_ops import ops
from xla_ops.numbers import formats


def except_where(name, condition, value):
    def wrong(*operands):
        result = getattr(ops, name)(*operands)
        return jnp.where(condition(*operands), value(result), result)

    return wrong


class UnpromptedTest(parameterized.TestCase):
    @parameterized.parameters(
        ("log", 0), ("log2", 0), ("log10", 0), ("log1p", -1), ("rsqrt", 0), ("atanh", -1), ("erf_inv", 1),
        ("lgamma", -7), ("digamma", 0), ("div", 0), ("zeta", -7),
    )  # fmt: skip
    @thorough(except_for=["0"])
    def test_a_pole(self, name, pole):
        for dtype in ("f32", "f64"):
            fn = except_where(name, lambda *operands: operands[-1] == pole, jnp.ones_like)
            self.assertGreater(
                self.count(fn, name, dtype, "inf"), self.count(name, name, dtype, "inf")
            )

    @parameterized.parameters("erf", "tanh", "logistic", "sin", "cos")
    @thorough(except_for=["0"])
    def test_a_result_out_of_range(self, name):
        fn = except_where(
            name,
            lambda x: (getattr(ops, name)(x) == 1) & (x > 1) & (x < 20),
            lambda r: r + 2.0**-23,
        )
        self.assertGreater(
            self.count(fn, name, "f32", "range"), self.count(name, name, "f32", "range")
        )

    @parameterized.parameters(
        "floor_mod", "remainder", "add", "sub", "mul", "div", "maximum", "minimum", "atan2"
    )
    @thorough(except_for=["0"])
    def test_a_signed_zero(self, name):
        fn = except_where(
            name, lambda x, y: (getattr(ops, name)(x, y) == 0) & (x != 1), lambda r: -r
        )
        self.assertGreater(self.count(fn, name, "f32", "zero_sign"), 0)

    def test_a_zero_remainder_with_the_dividends_sign(self):
        fn = except_where(
            "floor_mod", lambda x, y: (lax.rem(x, y) == 0) & (abs(x) > 3) & (abs(x) < 99), jnp.abs
        )
        self.assertGreater(self.count(fn, "floor_mod", "f64", "zero_sign"), 0)

    def test_a_complex_infinity(self):
        self.assertGreater(
            self.count(lambda z: jnp.sqrt(z.real**2 + z.imag**2), "abs", "c64", "nan"), 0
        )

    @parameterized.parameters(
        "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn", "float16", "bfloat16"
    )
    def test_double_rounding(self, target):
        def twice(x):
            return lax.reduce_precision(x, 11, 23).astype(target)

        self.assertGreater(
            xla_ops.measure(twice, like=f"convert_to_{target}", dtype="f64").max_ulp, 0.5
        )

    def test_every_tie_is_tried(self):
        tie = np.float32(1234.5)
        fn = lambda x: jnp.where(x == tie, np.float16(1235), x.astype(np.float16))  # noqa: E731
        self.assertEqual(xla_ops.measure(fn, like="convert_to_float16").worst.inputs, (tie,))

    @parameterized.parameters(*formats.INTEGERS)
    @thorough(except_for=["0"])
    def test_a_large_exponent(self, dtype):
        self.assertGreater(
            self.count(lambda x, y: ops.pow(x, jnp.where(y > 0, y & 63, y)), "pow", dtype, "wrong"),
            0,
        )

    def count(self, fn, like, dtype, kind):
        fault = xla_ops.measure(fn, like=like, dtype=dtype).faults.get(kind)
        return fault.count if fault else 0


if __name__ == "__main__":
    absltest.main()
