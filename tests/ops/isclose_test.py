"""The cases of PaddlePaddle's test_isclose_op.py."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import thorough
from xla_ops import ops
from xla_ops.engine.targets.devices import x64_for
from xla_ops.numbers import formats

T, F, NAN, INF = True, False, np.nan, np.inf
DTYPES = [(f"_{dtype}", dtype) for dtype in (*formats.FLOATS, *formats.COMPLEXES)]
PERCENT = {"rtol": 0.01, "atol": 0}


class IscloseTest(parameterized.TestCase):
    def assert_gives(self, x, y, dtype, options, want):
        dtype = formats.dtype_named(dtype)
        x, y = formats.rounded(x, dtype), formats.rounded(y, dtype)
        with x64_for(dtype):
            shapes = [jax.ShapeDtypeStruct(z.shape, dtype) for z in (x, y)]
            ahead_of_time = (
                jax.jit(functools.partial(ops.isclose, **options)).lower(*shapes).compile()
            )
            for got in (
                ops.isclose(x, y, **options),
                ops.isclose(input=x, other=y, **options),
                ahead_of_time(x, y),
            ):
                np.testing.assert_array_equal(np.asarray(got), np.array(want, bool), strict=True)

    @parameterized.named_parameters(
        ("_small_apart", [10000, 1e-7], [10000.1, 1e-8], "f32", {}, [T, F]),
        ("_small_close", [10000, 1e-8], [10000.1, 1e-9], "f32", {}, [T, T]),
        ("_nan", [1, NAN], [1, NAN], "f32", {}, [T, F]),
        ("_equal_nan", [1, NAN], [1, NAN], "f32", {"equal_nan": True}, [T, T]),
        ("_percent_float16", 10.1, 10, "f16", PERCENT, F),
        ("_percent_float32", 10.1, 10, "f32", PERCENT, F),
        ("_percent_float64", 10.1, 10, "f64", PERCENT, T),
        ("_percent_complex64", 10.1 + 0.1j, 10, "c64", PERCENT, F),
        ("_percent_complex128", 10.1 + 0.1j, 10, "c128", PERCENT, F),
        ("_tight", [1, 1e-9], [1, 1e-10], "f64", {"rtol": 1e-13, "atol": 1e-14}, [T, F]),
        (
            "_infinities",
            [INF, INF, 1, INF],
            [INF, -INF, INF, 1],
            "f32",
            {"atol": INF},
            [T, F, F, F],
        ),
        ("_no_overflow_in_float16", [60000, 60000], [-60000, -20000], "f16", {"rtol": 2}, [T, F]),
        ("_no_overflow_in_bfloat16", [3e38, 3e38], [-3e38, -1e38], "bf16", {"rtol": 2}, [T, F]),
        (
            "_no_lost_tolerance",
            [2**-24, 2**-24],
            [0, 2**-23],
            "f16",
            {"rtol": 0.1, "atol": 5.9e-8},
            [F, T],
        ),
        ("_float64_tolerances", [129, 13], [100, 10], "f32", {"rtol": 0.29, "atol": 0}, [F, F]),
    )
    def test_table(self, x, y, dtype, options, want):
        self.assert_gives(x, y, dtype, options, want)

    def test_large(self):
        x, y = np.zeros((2, 2048, 1024))
        x[-1, -1] = 100
        self.assert_gives(x, y, "f64", {}, x == 0)

    def test_empty(self):
        self.assert_gives(np.zeros((3, 0, 5)), np.zeros((3, 0, 5)), "f64", {}, np.zeros((3, 0, 5)))

    @parameterized.named_parameters(DTYPES)
    @thorough(except_for=["bfloat16", "complex128"])
    def test_random(self, dtype):
        rng = np.random.default_rng(0)
        y = rng.normal(size=(10, 10)) * (
            np.exp(1j * rng.normal(size=(10, 10))) if dtype.kind == "c" else 1
        )
        x, y = (
            formats.widen(formats.rounded(z, dtype))
            for z in (y * rng.uniform(0.9, 1.1, y.shape), y)
        )
        want = np.isclose(x, y, rtol=0.05)
        self.assertBetween(want.sum(), 20, 80)
        self.assert_gives(x, y, dtype, {"rtol": 0.05}, want)

    @parameterized.parameters((0.5,), (np.array([0.5]),), (np.float16([[0.5]]),), (1,))
    @thorough(except_for=["0", "1"])
    def test_a_tolerance_traced_or_not(self, rtol):
        x, y = np.float32([1.4, 2.5]), np.float32([1, 1])
        for isclose in (ops.isclose, jax.jit(ops.isclose), jax.vmap(ops.isclose, (0, 0, None))):
            self.assertEqual(isclose(x, y, rtol).tolist(), [T, F])

    def test_inside_a_gradient_with_x64_off(self):
        slope = jax.jit(jax.grad(lambda x: jnp.where(ops.isclose(x, 2.0), 3 * x, x)))(np.float32(2))
        self.assertEqual((slope, slope.dtype), (3, np.float32))

    @parameterized.named_parameters(
        ("_integer_operand", {"x": np.int32([1]), "y": np.int32([1])}, TypeError),
        ("_string_tolerance", {"rtol": "0.1"}, TypeError),
        ("_equal_nan_of_1", {"equal_nan": 1}, TypeError),
        ("_both_names", {"other": np.float32([1])}, TypeError),
        ("_two_tolerances", {"atol": np.float32([1, 2])}, ValueError),
        ("_integer_tolerance_array", {"rtol": np.int32([1])}, ValueError),
    )
    def test_refuses(self, arguments, error):
        with self.assertRaisesRegex(error, "isclose"):
            ops.isclose(**{"x": np.float32([1]), "y": np.float32([1])} | arguments)


if __name__ == "__main__":
    absltest.main()
