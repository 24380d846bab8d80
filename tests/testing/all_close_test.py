"""`assertAllClose` and `assertAllEqual` lose no difference in a cast."""

import itertools

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from xla_ops import testing
from xla_ops.numbers import formats

INF, NAN, E4M3 = np.inf, np.nan, jnp.float8_e4m3fn


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if formats.is_integer(dtype):
        info = jnp.iinfo(dtype)
        values = (info.min, 0, 1, 257, 2**24 + 1, 2**53, 2**53 + 1, 2**63, info.max)
        return np.array([v for v in values if v <= info.max], dtype)
    fmt = formats.format_of(dtype)
    values = [0, fmt.smallest, 0.1, 1, 256, 2.0**24, 2.0**53, -(2.0**63), 2.0**64, fmt.max, INF]
    return formats.rounded(values, dtype)


class CompareTest(testing.TestCase):
    def test_every_pair_of_dtypes_is_equal_where_pythons_exact_numbers_are(self):
        for pair in itertools.product(formats.DTYPES, repeat=2):
            x, y = np.meshgrid(*map(edges, pair))
            a, b = (formats.widen(z).astype(object) for z in (x, y))
            equal = (a == b) | ((a != a) & (b != b))
            self.assertAllEqual(x[equal], y[equal])
            with self.assertRaisesRegex(AssertionError, f"^{(~equal).sum()} of {equal.size} "):
                self.assertAllEqual(x, y)

    @parameterized.parameters(
        (np.float16([INF]), 70000.0),
        (np.float16([INF]), 70000),
        (np.float16([65504]), 70000.0),
        (np.float16([0.1, -INF]), [0.1, -70000.0]),
        (np.array([NAN], E4M3), 1000.0),
        (np.array([NAN], E4M3), INF),
        (np.complex64([complex(1, INF)]), complex(1, 1e39)),
        (np.complex64([INF]), 1e39),
        (np.array([1.7e308 + 1e308j]), np.array([1.7e308 + 1.7e308j])),
        (np.array([INF]), 10**400),
        (np.array([np.finfo(float).max]), 10**400),
        (2**70, 2**70 + 1),
        ([2**63, -1], [2**63 + 1, -1]),
    )
    def test_is_not_close_from_either_side(self, a, b):
        b = np.broadcast_to(np.array(b, object), np.shape(a)).tolist() if np.isscalar(b) else b
        self.assertRaises(AssertionError, self.assertAllClose, a, b)
        self.assertRaises(AssertionError, self.assertAllClose, b, a)

    @parameterized.parameters(
        (np.int64(2**53 + 1), 2.0**53),
        (np.float64(2**53), 2**53 + 1),
        (np.array([2.0**53, 0.5]), [2**53 + 1, 0.5]),
        (np.array([2.0**53, 0.5]), [np.int64(2**53 + 1), np.float32(0.5)]),
        (np.float32([[0.1]]), [np.float64([0.1])]),
        (np.float32(0.1), np.float64(0.1)),
        ([2**70 + 1, 1j], [2.0**70, 1j]),
    )
    def test_is_not_equal_from_either_side(self, a, b):
        self.assertRaises(AssertionError, self.assertAllEqual, a, b)
        self.assertRaises(AssertionError, self.assertAllEqual, b, a)

    @parameterized.parameters(
        (np.float32(0.1), 0.1),
        (np.float16(65504), 65510.0),
        (np.complex64([0.1, 0.1j, NAN]), [0.1, 0.1j, NAN]),
        (np.float32([0.1, 0.1]), [np.float32(0.1), 0.1]),
        (np.float32([0.1, 2.0**70]), [0.1, 2**70]),
        (np.array([1, 2], ">f4"), (1, 2)),
        (np.ones((2, 1), jnp.bfloat16), [jnp.ones(1, jnp.bfloat16)] * 2),
        (10**400, 10**400),
        (np.zeros((1, 0)), [[]]),
    )
    def test_is_equal_from_either_side(self, a, b):
        self.assertAllEqual(a, b)
        self.assertAllEqual(b, a)

    @parameterized.parameters(
        (-1.7e308, 1.7e308, 1.9, 2.1),
        (1.7e308 + 0j, 1.7e308 + 1.7e308j, 0.7, 0.71),
        (0.0, 5e-324, 0.6, 1),
        (np.int64(2**60 + 2), np.float64(2**60), 2.0**-60, 2.0**-59),
        (3 * 10**400, 10**400, 1.9, INF),
        (np.float16(65504), 65530.0, 1e-4, 1e-3),
    )
    def test_rtol_decides_at_the_ends_of_the_range(self, got, want, tight, loose):
        self.assertAllClose(got, want, atol=0, rtol=loose)
        self.assertRaises(AssertionError, self.assertAllClose, got, want, atol=0, rtol=tight)

    def test_no_tolerance_reaches_infinity(self):
        self.assertAllClose(1.0, 0.0, atol=1, rtol=INF)
        self.assertRaises(AssertionError, self.assertAllClose, 1.0, INF, atol=INF, rtol=INF)

    @parameterized.product(name=["atol", "rtol"], value=[NAN, -1, 1j, "1"])
    def test_refuses_a_tolerance(self, name, value):
        self.assertRaisesRegex(ValueError, name, self.assertAllClose, 1.0, 1.0, **{name: value})

    @parameterized.parameters((None,), ("1",), ([1.0, None],), ([2**70, "1"],))
    def test_refuses_what_is_no_number(self, value):
        self.assertRaisesRegex(ValueError, "dtype", self.assertAllEqual, value, value)


class SmallValuesTest(testing.TestCase):
    @parameterized.parameters(
        (np.full(1024, 2.0**-10, jnp.bfloat16),),
        (np.float32([1e-7, 0, -1e-9]),),
        (np.complex64([1e-7j, 0]),),
        (np.float64([1e-300]),),
        (np.float16([2.0**-24]),),
        (np.array([2.0**-5], E4M3),),
    )
    def test_zeros_are_not_close(self, want):
        self.assertRaises(AssertionError, self.assertAllClose, np.zeros_like(want), want)
        self.assertAllClose(want, want)

    def test_infinity_and_nan_set_no_scale(self):
        got, want = np.float32([0, INF, NAN]), np.float32([1e-7, INF, NAN])
        self.assertRaises(AssertionError, self.assertAllClose, got, want)

    def test_a_python_float_sets_the_scale_before_it_is_rounded(self):
        self.assertAllClose(np.float16(0), 1e-10)
        self.assertRaises(AssertionError, self.assertAllClose, np.float16(5e-4), 1e-10)

    @parameterized.parameters(
        (np.float32([1e-7, 0]), 0),
        (np.float32([1e-7, INF]), [0, INF]),
        (np.float32([0, 1]), np.float32([1e-7, 1])),
        (np.float32([1e-3, 1e-10]), np.float32([1e-3, 0])),
        (np.float16([21 * 2.0**-24]), np.float16([20 * 2.0**-24])),
    )
    def test_rounding_errors_still_pass(self, got, want):
        self.assertAllClose(got, want)

    def test_an_explicit_atol_stays_even_if_it_equals_the_default(self):
        class Stated(testing.TestCase):
            atol = {"float32": 1e-6}

        got, want = np.float32([0]), np.float32([1e-7])
        self.assertAllClose(got, want, atol=1e-6)
        Stated().assertAllClose(got, want)
        self.assertRaises(AssertionError, Stated().assertAllClose, np.float16([0]), 1e-4)


if __name__ == "__main__":
    absltest.main()
