import unittest

import numpy as np
from absl.testing import absltest, parameterized

from xla_ops import precision, testing
from xla_ops.numbers import formats


class IsolationTest(absltest.TestCase):
    def test_nothing_leaks(self):
        seen = []

        class Base(testing.TestCase):
            atol = {"f32": 1, "f64": 2}

        class Loose(Base):
            matmul_precision = "highest"
            atol = {np.float64: 3}

            def test_a(self):
                self.atol["f32"] = 9
                self.assertAllClose(np.float32(0), 8.0)
                precision.set_default("tensorfloat32")
                raise KeyError

            def test_b(self):
                seen.append(
                    (precision.current(), self.atol[formats.FLOAT32], self.atol[formats.FLOAT64])
                )
                self.assertAllClose(np.float32(0), 8.0)

        result = unittest.defaultTestLoader.loadTestsFromTestCase(Loose).run(unittest.TestResult())
        self.assertEqual(
            (len(result.errors), len(result.failures), seen), (1, 1, [("highest", 1, 3)])
        )
        self.assertEqual(
            (Base.atol[formats.FLOAT64], testing.TestCase.atol[formats.FLOAT32]), (2, 1e-6)
        )
        self.assertEqual(precision.current(), "default")

    def test_a_mistake_shows_when_the_class_is_made(self):
        for body in ({"matmul_precision": "high"}, {"atol": {"flaot32": 1}}, {"rtol": 1e-3}):
            self.assertRaises(
                (TypeError, ValueError), type(testing.TestCase), "Wrong", (testing.TestCase,), body
            )


class AssertionsTest(testing.TestCase):
    @parameterized.named_parameters((f"_{dtype}", dtype) for dtype in formats.DTYPES)
    def test_every_dtype(self, dtype):
        got, want = np.array([[1, 0], [1, 1]], dtype), np.array([[1, 0], [0, 1]], dtype)
        for check in (self.assertAllClose, self.assertAllEqual):
            check(got, got.copy())
            self.assertRaisesRegex(AssertionError, r"1 of 4 .* at \[1, 0\]", check, got, want)

    def test_shows_the_worst_element_in_ulps(self):
        with self.assertRaisesRegex(
            AssertionError, r"2 of 3 .*\[2\]: got 1.0625, want 1.0 .*64.000 ULP of float16"
        ):
            self.assertAllClose(np.float16([1, 1.01, 1.0625]), np.ones(3))

    @parameterized.parameters(
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 2])),
        (np.int8([-128]), np.int8([127])),
        (np.float32([np.nan]), np.float32([1])),
        (np.float32([1]), np.float32([np.inf])),
        (np.float32([-np.inf]), np.float32([np.inf])),
        (np.complex64([complex(np.nan, 1)]), np.complex64([complex(np.nan, 2)])),
        (np.ones((2, 1)), np.ones(2)),
    )
    def test_tells_apart(self, got, want):
        self.assertRaises(AssertionError, self.assertAllClose, got, want)

    def test_python_floats_take_the_arrays_dtype_and_nan_matches_nan(self):
        self.assertAllEqual(np.float16([0.1, np.nan, np.inf]), [0.1, np.nan, np.inf])


if __name__ == "__main__":
    absltest.main()
