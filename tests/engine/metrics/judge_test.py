"""The error and the fault that one given result gets."""

from math import inf, nan

import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from xla_ops import testing
from xla_ops.numbers import formats

MAX = float(np.finfo(np.float32).max)


def arguments(like, inputs, got, dtype="float32"):
    operands = tuple(np.array([value], formats.dtype_named(dtype)) for value in inputs)
    result = np.array([got], xla_ops.reference(like, *operands).dtype)
    return {"fn": lambda *_: result, "like": like, "inputs": operands}


class JudgeTest(parameterized.TestCase):
    @parameterized.parameters(
        ("div", [1, 3], 1 / 3, "f32", 1 / 3),
        ("div", [1, 3], 1 / 3, "f64", 1 / 3),
        ("add", [1, 1], 2 - 2.0**-23, "f32", 0.5),  # The ULP is the exact value's.
        ("tanh", [1e30], 1 - 2.0**-24, "f32", 1),  # Just below 1, where float64 says 1.
        ("tanh", [1e300], 1 + 2.0**-52, "f64", 2),
        ("elu", [-inf], -1 + 2.0**-24, "f32", 0.5),  # Exactly -1, which an estimate only touches.
        ("exp", [-1e-30], 1 - 3 * 2.0**-24, "f32", 3),
        ("exp", [1e-30], 1 - 3 * 2.0**-24, "f32", 1.5),
        ("sin", [2.0**-60], 2.0**-60 * (1 + 2.0**-23), "f32", 2),
        ("add", [1, -(2.0**-100)], 1 - 2.0**-24, "f32", 1),
        ("mul", [2.0**-140, 1], 2.0**-140 + 2.0**-148, "f32", 2),
        ("mul", [MAX, 1], inf, "f32", 1),  # Near overflow an infinity counts as 2^128.
        ("mul", [MAX, 1.5], MAX, "f32", 1),
        ("mul", [1.7976931348623157e308, 1], inf, "f64", 1),
    )
    def test_distance(self, like, inputs, got, dtype, error):
        m = xla_ops.measure(**arguments(like, inputs, got, dtype))
        self.assertAlmostEqual(m.max_ulp, error, places=9)
        self.assertContainsSubset(m.faults, ["range"])

    @parameterized.parameters(
        ("exp", [-100], 0.0, "flushed"),
        ("log", [1e-40], -inf, "flushed"),
        ("less", [0, 1e-40], False, "flushed"),
        ("log", [-1], 0.0, "nan"),
        ("log", [2], nan, "nan"),
        ("exp", [100], MAX, "inf"),
        ("exp", [80], inf, "inf"),
        ("add", [2.0**127, -1], inf, "inf"),  # It only rounds up into the top binade.
        ("mul", [MAX, 1.5], -inf, "inf"),
        ("log", [0], inf, "inf"),
        ("sin", [-0.0], 0.0, "zero_sign"),
        ("less", [1, 2], False, "wrong"),
    )
    def test_fault(self, like, inputs, got, kind):
        m = xla_ops.measure(**arguments(like, inputs, got))
        self.assertEqual({k: fault.count for k, fault in m.faults.items()}, {kind: 1})
        self.assertEqual((m.worst, m.max_ulp), (None, 0))

    def test_a_range_fault_keeps_its_distance(self):
        m = xla_ops.measure(**arguments("erf", [10], 1 + 2.0**-23))
        self.assertEqual(list(m.faults), ["range"])
        self.assertAlmostEqual(m.max_ulp, 2)

    @parameterized.parameters(
        ("exp", [-200], 0.0), ("exp", [100], inf), ("log", [-1], -nan), ("atan2", [0, -1], np.pi)
    )
    def test_a_correctly_rounded_result_is_no_fault(self, like, inputs, got):
        self.assertEmpty(xla_ops.measure(**arguments(like, inputs, got)).faults)

    def test_a_bound_has_no_slack(self):
        testing.assert_accurate(**arguments("exp", [1e-30], 1 + 3 * 2.0**-23), max_ulp=3)
        with self.assertRaisesRegex(AssertionError, "just over 3"):
            testing.assert_accurate(**arguments("exp", [1e-30], 1 - 3 * 2.0**-23), max_ulp=3)

    def test_half_a_ulp_means_ties_to_even(self):
        testing.assert_accurate(**arguments("add", [1, 2.0**-24], 1), max_ulp=0.5)
        with self.assertRaises(AssertionError):
            testing.assert_accurate(**arguments("add", [1, 2.0**-24], 1 + 2.0**-23), max_ulp=0.5)


if __name__ == "__main__":
    absltest.main()
