"""Results of any dtype, operands of several, and formulas of complex numbers and integers."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import xla_ops
from tests.helpers import assert_identical, planted, stepped, thorough
from xla_ops import measure, reference
from xla_ops.numbers import formats
from xla_ops.numbers.formats import BFLOAT16


def faults(m):
    return set(m.faults) - {"flushed"}


class ResultTest(parameterized.TestCase):
    def test_a_wider_result_is_judged_in_its_own_ulps(self):
        m = measure(lambda x: jnp.exp(x.astype("float32")), like="exp", dtype="bf16")
        self.assertEqual((m.count, m.result_dtype, m.worst.got.dtype), (65536, "float32", "f4"))
        self.assertLess(m.max_ulp, 3)
        self.assertIn("bfloat16 to float32", str(m))
        early = measure(
            lambda x: lax.optimization_barrier(jnp.exp(x)).astype("f4"), like="exp", dtype="bf16"
        )
        self.assertGreater(early.max_ulp, 30000)

    @parameterized.parameters(True, False)
    def test_a_narrower_result(self, formula_has_the_cast):
        def quantised(x):
            return (x.astype("float32") * 0.5).astype(jnp.float8_e5m2)

        like = quantised if formula_has_the_cast else lambda x: x * 0.5
        m = measure(quantised, like=like, dtype="bf16")
        self.assertEqual((m.max_ulp, faults(m)), (0.5, set()))
        wrong = measure(planted(quantised, 3, 1.75), like=like, dtype="bf16")
        self.assertEqual((wrong.max_ulp, float(wrong.worst.inputs[0])), (1, 3))

    def test_an_ops_fast_form_is_not_rounded_twice(self):
        x, y = np.float64([1 + 2.0**-24]), np.float64([1 + 2.0**-60 + 2.0**-52])
        m = measure(lambda x, y: (x * y).astype("f4"), like="mul", inputs=(x / y, y))
        want = np.float32(mpmath.fmul(float((x / y)[0]), float(y[0]), prec=24))
        self.assertEqual(m.worst.want, want)

    def test_an_integer_result(self):
        def quantised(x):
            return jnp.clip(jnp.round(x * 4), -127, 127).astype("int8")

        m = measure(quantised, like=quantised, dtype="f16")
        self.assertEqual((faults(m), m.unspecified.count), (set(), 2046))
        cut = measure(
            lambda x: jnp.clip(x * 4, -127, 127).astype("int8"), like=quantised, dtype="f16"
        )
        self.assertIn("wrong", cut.faults)

    def test_what_follows_from_an_open_cast_is_open(self):
        def fake(x):
            return jnp.where(x > 200, 0, x.astype("int8")).astype(x.dtype) / 2

        m = measure(fake, like=fake, inputs=(np.float32([-1.5, -0.5, 150, 300, -129]),))
        self.assertEqual((m.count, m.unspecified.count, m.max_ulp, m.faults), (3, 2, 0, {}))

    def test_a_real_reference_for_a_complex_result_is_refused(self):
        with self.assertRaisesRegex(TypeError, "reference is real.*complex64"):
            measure(lambda x: x + 0j, like="exp")


class OperandsTest(parameterized.TestCase):
    def test_mixed_dtypes(self):
        def dequantised(q, scale):
            return q.astype("float32") * scale.astype("float32")

        for like in (dequantised, "mul"):
            m = measure(dequantised, like=like, dtype=("int8", "f16"), inputs=4000)
            self.assertEqual((m.max_ulp, faults(m)), (0, set()))

    def test_six_operands(self):
        def adam(p, g, m, v, rate, beta):
            return p - rate * (beta * m + (1 - beta) * g) / (jnp.sqrt(v) + 1e-8)

        m = measure(adam, like=adam, domain=[(8, 9), *[(0.5, 1)] * 5], inputs=3000)
        self.assertLess(m.max_ulp, 4)
        self.assertLen(m.worst.inputs, 6)

    def test_parameters_with_defaults_are_no_operands(self):
        def leaky(x, slope=0.25, *, scale=2.0):
            return scale * jnp.where(x > 0, x, slope * x)

        self.assertEqual(measure(leaky, like=leaky, dtype="f16").count, 65536)

    def test_mod_and_widening_casts(self):
        x = np.array([-7.5, 7.5, -4], BFLOAT16)
        got = reference(lambda x: jnp.mod(x.astype("float32"), 2) + x // 2, x)
        assert_identical(got, np.array([-3.5, 4.5, -2], BFLOAT16))


class IntegerFormulaTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda x, y: x * y + 3, "int8"),
        (lambda x, y: jnp.where(x > y, x % 7, abs(y) // 3), "uint8"),
        (lambda x, y: (x << 4) >> 4 ^ ~y, "int8"),
        (lambda x, y: (x * np.uint32(2654435761) >> 16) + y, "uint32"),
        (lambda x, y: x * np.uint64(0x9E3779B97F4A7C15) ^ (y >> 31), "uint64"),
        (lambda x, y: x * y - jnp.maximum(x, y), "int64"),
        (
            lambda x, y: lax.shift_right_logical(x, y) + lax.clz(x) + lax.population_count(y),
            "int16",
        ),
        (lambda x, y: ((x.astype("int32") + y) // 2).astype("int8"), "int8"),
        (lambda x, y: x.astype("uint8") < y, "int16"),
    )
    def test_agrees_with_the_device(self, formula, dtype):
        m = measure(formula, like=formula, dtype=dtype, inputs=1500)
        self.assertEqual((m.count, m.faults), (1500, {}))

    def test_no_step_overflows(self):
        def midpoint(x, y):
            return (x + y) // 2

        safe = measure(lambda x, y: (x & y) + ((x ^ y) >> 1), like=midpoint, dtype="int8")
        self.assertEqual((safe.count, safe.faults), (65536, {}))
        self.assertEqual(
            measure(midpoint, like=midpoint, dtype="int8").faults["wrong"].count, 16384
        )

    def test_a_division_by_zero_is_left_open(self):
        m = measure(lambda x, y: x // y + 1, like=lambda x, y: x // y + 1, dtype="uint8")
        self.assertEqual((m.faults, m.unspecified.count), ({}, 256))

    def test_all_64_bits_count(self):
        x = np.int64([2**62 + 1])
        assert_identical(reference(lambda x: x + 1 - 2**62, x), np.int64([2]))


class ComplexFormulaTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda z: z * z + 0.1j, lambda z: z * z + 0.1j),
        (lambda z: jnp.exp(-z) / (1 + z**3), lambda z: mpmath.exp(-z) / (1 + z**3)),
        (lambda z: jnp.sqrt(jnp.conj(z)) * jnp.log(z), lambda z: mpmath.sqrt(z.conjugate()) * mpmath.log(z)),
        (lambda z: jnp.where(z.real > 0, z, -z) / abs(z), lambda z: z * mpmath.sign(z.real) / abs(z)),
        (lambda z: jnp.angle(z) + abs(z) ** 2, lambda z: mpmath.arg(z) + abs(z) ** 2),
    )  # fmt: skip
    def test_against_mpmath(self, formula, in_mpmath):
        for dtype in formats.COMPLEXES:
            z = np.random.default_rng(0).normal(0, 2, 80).view(complex).astype(dtype)
            got = reference(formula, z)
            with mpmath.workprec(200):
                want = [complex(in_mpmath(mpmath.mpc(value))) for value in z.tolist()]
            assert_identical(
                got,
                formats.rounded(np.real_if_close(want, 0.5), got.dtype)
                if got.dtype.kind == "c"
                else np.real(want).astype(got.dtype),
            )

    def test_a_complex_result_of_real_operands(self):
        def turn(x):
            return jnp.exp(1j * x)

        m = measure(
            lambda x: lax.complex(jnp.cos(x), jnp.sin(x)), like=turn, domain=(1, 9), inputs=300
        )
        self.assertLess(m.max_ulp, 2)
        wrong = measure(lambda x: lax.complex(jnp.cos(x), -jnp.sin(x)), like=turn, inputs=300)
        self.assertGreater(wrong.max_ulp, 1e6)


class LimitTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda x: x * jax.nn.sigmoid(x), -np.inf, 0.0),
        (lambda x: x / (1 + jnp.exp(-x)), -np.inf, -0.0),
        (lambda x: 0.5 * x * (1 + lax.erf(x / np.sqrt(2))), -np.inf, 0.0),
        (lambda x: jnp.exp(x) / (1 + jnp.exp(x)), np.inf, 1.0),
        (lambda x: x / jnp.sqrt(1 + x * x), -np.inf, -1.0),
        (lambda x: jnp.log(x) / jnp.log(2 * x), np.inf, 1.0),
        (lambda x: jnp.exp(x) / x, np.inf, np.inf),
        (lambda x: x * jnp.log(x), 0.0, 0.0),
        (lambda x: x * jnp.log(x), -0.0, 0.0),
        (lambda x: (1 - jnp.cos(x)) / x**2, 0.0, 0.5),
        (lambda x: jnp.log(x) / (x - 1), 1.0, 1.0),
        (jax.nn.mish, -np.inf, 0.0),
    )
    @thorough(except_for=["0", "1", "10"])
    def test_the_limit_and_nan_pass_and_nothing_else(self, formula, at, limit):
        def measured(value):
            return measure(
                lambda x: jnp.full_like(x, value), like=formula, inputs=(np.float32([at]),)
            )

        for right in map(measured, (limit, np.nan)):
            self.assertEqual((right.count, right.faults, right.max_ulp), (1, {}, 0))
        wrong = measured(3.0)
        self.assertTrue(wrong.faults or wrong.max_ulp > 1e6)

    def test_a_result_beside_the_limit_has_a_distance(self):
        near = stepped(np.float32(1), 3)
        m = measure(
            lambda x: jnp.full_like(x, near),
            like=lambda x: jnp.expm1(x) / x,
            inputs=(np.float32([0]),),
        )
        self.assertAlmostEqual(m.max_ulp, 3, delta=0.01)

    @parameterized.parameters(
        (lambda x, y: x * y, [0, np.inf], {"nan"}),
        (lambda x, y: x / y, [np.inf, np.inf], {"nan"}),
        (lambda x, y: x - y, [np.inf, np.inf], {"nan"}),
        (lambda x, y: x * jnp.log(y), [1, -1], {"nan"}),
        (lambda x, y: jax.nn.silu(x) * y, [-np.inf, 2], set()),
    )
    def test_several_operands_need_one_limit(self, formula, at, kinds):
        m = measure(lambda x, y: jnp.zeros_like(x), like=formula, inputs=tuple(np.float32([at]).T))
        self.assertEqual(set(m.faults), kinds)

    def test_a_record_holds_its_function_to_the_limit(self):
        self.assertEqual(xla_ops.reference("silu", np.float32(-np.inf)), 0)
        m = measure(lambda x: x * jax.nn.sigmoid(x), like="silu", inputs=(np.float32([-np.inf]),))
        self.assertIn("nan", m.faults)


if __name__ == "__main__":
    absltest.main()
