import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import planted
from xla_ops import ops, testing


class MeasureTest(parameterized.TestCase):
    @parameterized.parameters(
        ({"dtype": "half"}, 65536, True),
        ({}, 65536, False),
        ({"inputs": 100}, 100, False),
        ({"inputs": 70000}, 70000, False),
        ({"dtype": "f16", "inputs": 70000}, 65536, True),
        ({"dtype": "f16", "domain": (1, 2)}, 1025, True),
        ({"dtype": "f16", "domain": (1.0001, 1.9999)}, 1023, True),
        ({"dtype": "f16", "domain": (0, 0)}, 2, True),
        ({"dtype": "f16", "domain": (-1e-7, -1e-9)}, 1, True),
        ({"dtype": "f16", "domain": (-np.inf, np.inf)}, 65536 - 2046, True),
        ({"dtype": "f64", "domain": (1, 1 + 2.0**-50)}, 5, True),
        ({"inputs": (np.float16([[1, 2], [3, 4]]),)}, 4, False),
        ({"inputs": (np.float16([1, 2, np.nan]),), "domain": (0, 1)}, 1, False),
    )
    def test_coverage(self, arguments, count, exhaustive):
        m = xla_ops.measure("neg", **arguments)
        self.assertEqual((m.count, m.exhaustive, m.undecided), (count, exhaustive, 0))

    def test_every_pair_is_tried_once(self):
        m = xla_ops.measure(
            lambda x, y: x >= y,
            like="greater",
            dtype="f16",
            inputs="all",
            domain=[(1, 2), (1.5, 4)],
        )
        self.assertEqual((m.count, m.faults["wrong"].count), (1025 * 1537, 513))

    def test_a_sample_stays_in_its_domain(self):
        m = xla_ops.measure(
            lambda x: jnp.where((x >= 3) & (x <= 1e9), -x, jnp.nan), like="neg", domain=(3, 1e9)
        )
        self.assertEmpty(m.faults)

    def test_the_seed_decides_the_sample(self):
        worst = [xla_ops.measure("sin", seed=seed, domain=(1, 1e9)).worst for seed in (1, 1, 2)]
        self.assertEqual(worst[0], worst[1])
        self.assertNotEqual(worst[0], worst[2])

    def test_a_changed_closure_is_measured_anew(self):
        scale = [1]

        def fn(x):
            return -x * scale[0]

        self.assertEqual(xla_ops.measure(fn, like="neg", domain=(1, 2)).max_ulp, 0)
        scale[0] = 2
        self.assertGreater(xla_ops.measure(fn, like="neg", domain=(1, 2)).max_ulp, 1e6)

    def test_leaves_the_configuration_alone(self):
        before = dict(jax.config.values)
        self.assertEqual(
            xla_ops.measure(ops.exp, dtype="f64", inputs=10).worst.got.dtype, np.float64
        )
        self.assertEqual(jax.config.values, before)

    @parameterized.parameters(
        ("add", {"inputs": "all"}, "18,446,744,073,709,551,616 inputs.*domain"),
        ("exp", {"inputs": 2**37, "dtype": "f64"}, r"2\^36"),
        ("exp", {"inputs": 0}, "positive number"),
        ("exp", {"inputs": (np.float32([]),)}, "nothing to judge"),
        ("exp", {"inputs": (np.ones(2),), "dtype": "f32"}, "never cast"),
        ("add", {"inputs": (np.float32([1]),)}, "per operand"),
        ("exp", {"domain": (2, 1)}, "low <= high"),
        ("exp", {"domain": (1.00001, 1.00002), "dtype": "f16"}, "holds no float16"),
        ("exp", {"dtype": "i32"}, "exp takes"),
        ("exp", {"device": "abacus"}, "'abacus' is not available"),
        ("tnah", {}, "did you mean tanh"),
        (lambda x: jnp.exp(x), {}, "like"),
        (lambda x: (x, x), {"like": "exp"}, "returned a tuple"),
        (lambda x: x.sum(), {"like": "exp"}, r"returned shape \(\)"),
        (lambda x: 1 / 0, {"like": "exp"}, "raised ZeroDivisionError"),
    )
    def test_refuses(self, fn, arguments, message):
        with self.assertRaisesRegex(ValueError, message):
            xla_ops.measure(fn, **arguments)


class AssertAccurateTest(absltest.TestCase):
    def test_returns_the_measurement(self):
        self.assertEqual(testing.assert_accurate(ops.exp, dtype="f16", max_ulp=2).count, 65536)

    def test_shows_the_witness(self):
        with self.assertRaisesRegex(
            AssertionError, r"(?s)512.000 ULP.*x +3.0 +0x1.8p\+1.*want +-3.0"
        ):
            testing.assert_accurate(planted(ops.neg, 3, -2), like="neg", dtype="f16", max_ulp=2)

    def test_a_fault_fails_unless_allowed(self):
        arguments = {"fn": planted(ops.neg, 3, np.nan), "like": "neg", "dtype": "f16", "max_ulp": 0}
        testing.assert_accurate(**arguments, allow=["nan"])
        with self.assertRaisesRegex(AssertionError, "nan fault"):
            testing.assert_accurate(**arguments)

    def test_refuses_a_bound_that_cannot_fail(self):
        with self.assertRaisesRegex(ValueError, "bound"):
            testing.assert_accurate("exp", max_ulp=np.nan)


if __name__ == "__main__":
    absltest.main()
