"""The cases of TensorFlow's gpu_binary_ops_test.cc, with their mirror images."""

import unittest

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, thorough
from xla_ops import ops
from xla_ops.catalog import lists
from xla_ops.numbers import formats
from xla_ops.testing import binary_suite

FLOATS = ["f16", "f32", "f64"]
ORDERED = [*FLOATS, "i8", "i16", "i64"]
SIGNED = ["i8", "i16", "i32", "i64"]

AddTest = thorough(binary_suite("AddV2", dtypes=[*FLOATS, "i64"]), except_for=["*float32*"])
SubTest = thorough(binary_suite(ops.sub, dtypes=[*FLOATS, "i64"]))
SquaredDifferenceTest = thorough(binary_suite(ops.squared_difference, dtypes=[*FLOATS, "i64"]))
MulTest = thorough(binary_suite(ops.mul, dtypes=ORDERED))
MaximumTest = thorough(binary_suite(ops.maximum, dtypes=[*FLOATS, "i64"]))
MinimumTest = thorough(binary_suite(ops.minimum, dtypes=[*FLOATS, "i64"]))
DivTest = thorough(binary_suite(ops.div, dtypes=[*FLOATS, "i16", "i64"]))
RealDivTest = thorough(binary_suite(ops.real_div, dtypes=FLOATS))
TruncateDivTest = thorough(binary_suite(ops.truncate_div, dtypes=["i16", "i64"]))
FloorDivTest = thorough(binary_suite(ops.floor_div, dtypes=FLOATS))
PowTest = thorough(binary_suite(ops.pow, dtypes=[*FLOATS, "i64"]))
Atan2Test = thorough(binary_suite(ops.atan2, dtypes=["f32", "f64"]))
EqualTest = thorough(binary_suite(ops.equal, dtypes=[*ORDERED, "bool"]))
NotEqualTest = thorough(binary_suite(ops.not_equal, dtypes=[*ORDERED, "bool"]))
GreaterTest = thorough(binary_suite(ops.greater, dtypes=ORDERED))
GreaterEqualTest = thorough(binary_suite(ops.greater_equal, dtypes=ORDERED))
LessTest = thorough(binary_suite(ops.less, dtypes=ORDERED))
LessEqualTest = thorough(binary_suite(ops.less_equal, dtypes=ORDERED))
BitwiseAndTest = thorough(binary_suite(ops.bitwise_and, dtypes=SIGNED))
BitwiseOrTest = thorough(binary_suite(ops.bitwise_or, dtypes=SIGNED))
BitwiseXorTest = thorough(binary_suite(ops.bitwise_xor, dtypes=SIGNED))
LeftShiftTest = thorough(binary_suite(ops.left_shift, dtypes=SIGNED))
RightShiftTest = thorough(binary_suite(ops.right_shift, dtypes=SIGNED))
LogicalAndTest = thorough(binary_suite(ops.logical_and))
LogicalOrTest = thorough(binary_suite(ops.logical_or))
ComplexTest = thorough(binary_suite(ops.complex))

# x, q and zeta(x, q) from TensorFlow's tests, there computed with SciPy.
ZETA = np.array([
    [1.0, 0.23672766, np.inf], [169.23969873, 0.92926068, 246825.299],
    [105.93557562, 0.33551547, 1.75353388e+50], [114.43259882, 0.53241745, 2.11671833e+31],
    [179.62388639, 0.39939397, 3.96105582e+71], [172.80836494, 0.73085145, 3.39991735e+23],
    [127.82036549, 0.91634121, 70771.8091], [163.07586688, 0.92935301, 154510.527],
    [157.31865127, 0.90518735, 6395062.76], [121.55091407, 0.93155356, 5531.16025],
    [132.49244284, 0.31607971, 1.87572363e+66], [14.74785056, 3.76257433, 3.36459087e-09],
    [61.69721805, 3.41533379, 1.2264741e-33], [49.37079477, 3.4542971, 2.6348497e-27],
    [32.73957728, 8.07960302, 2.00525974e-30], [8.63833678, 7.49355634, 4.37777089e-08],
    [5.77183618, 0.26524244, 2121.74334], [7.43098888, 0.11061626, 12745904.2],
    [9.68867483, 0.26367137, 406567.559], [6.90594844, 0.17993167, 139376.449],
    [1.10974422, 0.17947252, 16.1538935], [9.15604525, 0.27949224, 117236.802],
    [5.39278873, 0.20880047, 4662.07773], [4.82471684, 0.12189132, 25699.9783],
    [3.61560063, 0.18806052, 421.203884], [5.95540334, 0.19976058, 14647.2701],
])  # fmt: skip


@thorough
class EqualShapesTest(parameterized.TestCase):
    @parameterized.named_parameters(("_float32", np.float32), ("_float64", np.float64))
    def test_atan2_on_the_axes_and_diagonals(self, dtype):
        x, y = np.array([[1, 1, 1, 0, -1, -1, -1, 0], [1, 0, -1, -1, -1, 0, 1, 1]], dtype)
        with jax.enable_x64(True):
            assert_identical(
                ops.atan2(x, y), (np.array([1, 2, 3, 4, -3, -2, -1, 0]) * np.pi / 4).astype(dtype)
            )

    @parameterized.named_parameters(
        ("_float32", np.float32, 1e-11, 1e-2), ("_float64", np.float64, 1e-30, 1e-4)
    )
    def test_zeta(self, dtype, atol, rtol):
        x, q, want = (formats.rounded(column, np.dtype(dtype)) for column in ZETA.T)
        with jax.enable_x64(True):
            np.testing.assert_allclose(ops.zeta(x, q), want, rtol, atol)

    def test_the_zeta_reference_matches_the_table(self):
        # The table gives q to eight decimals, and zeta magnifies that by x / q.
        for x, q, want in ZETA:
            np.testing.assert_allclose(
                xla_ops.reference("zeta", x, q), want, rtol=5e-9 * (x / q + 4)
            )

    def test_floor_div_is_not_floor_divide(self):
        x, y = (np.resize(values, 91) for values in lists.non_zero_divisors(formats.FLOAT32))
        self.assertEqual(
            np.count_nonzero(xla_ops.reference("floor_div", x, y) != np.floor_divide(x, y)), 15
        )


class GeneratorTest(absltest.TestCase):
    def failing(self, fn, like="sub"):
        suite = unittest.defaultTestLoader.loadTestsFromTestCase(
            binary_suite(fn, like=like, dtypes=["f32"])
        )
        result = suite.run(unittest.TestResult())
        self.assertEqual((result.testsRun, result.errors), (15, []))
        return {test.id().split("test_float32_")[1] for test, _ in result.failures}

    def test_a_right_function_passes(self):
        self.assertEmpty(self.failing(jnp.subtract))

    def test_finds_a_fault_that_needs_the_scalar_on_the_right(self):
        self.assertEqual(
            self.failing(lambda x, y: x + y if y.ndim == 0 else x - y), {"one_scalar_mirrored"}
        )

    def test_equal_shapes_do_not_only_compute_x_op_x(self):
        self.assertIn("equal_shapes", self.failing(lambda x, y: y - x))

    def test_finds_a_function_that_accepts_incompatible_shapes(self):
        self.assertIn("incompatible", self.failing(lambda x, y: x - (x if y.shape == (2,) else y)))


if __name__ == "__main__":
    absltest.main()
