"""The on-device path over float32, against planted faults and against the plain host path."""

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from helpers import assert_identical, cases, planted, stepped
from jax import lax

import xla_ops
from xla_ops import formats, ops, testing
from xla_ops.accuracy.api import prepare
from xla_ops.accuracy.ledger import Ledger
from xla_ops.accuracy.regions import Region

MAX = np.finfo(np.float32).max


def off_by(name, at, steps):
    return stepped(xla_ops.reference(name, np.float32(at)), steps)


def around(centre, places=40_000):
    return tuple(
        float(np.nan_to_num(stepped(np.float32(centre), side * places), nan=side * np.inf))
        for side in (-1, 1)
    )


def counts(faults):
    return {kind: fault.count for kind, fault in faults.items()}


class AllOfFloat32Test(absltest.TestCase):
    def assert_only(self, measurement, kind, at):
        self.assertEqual(measurement.faults[kind].count, 1)
        assert_identical(measurement.faults[kind].witness.inputs[0], np.float32(at))

    def test_exp_with_one_inaccurate_result_one_nan_and_one_saturated_overflow(self):
        fn = planted(ops.exp, -3.7123, off_by("exp", -3.7123, 9))
        fn = planted(planted(fn, 1.234e-20, np.nan), 100, MAX)
        m = xla_ops.measure(fn, like="exp", inputs="all")
        self.assertEqual((m.count, m.exhaustive), (2**32, True))
        self.assertEqual(m.worst.inputs, (np.float32(-3.7123),))
        self.assertBetween(m.max_ulp, 8.5, 9.5)
        self.assert_only(m, "nan", 1.234e-20)
        self.assert_only(m, "inf", 100)
        self.assertContainsSubset(m.faults, ["flushed", "nan", "inf"])

    def test_tanh_with_one_zero_of_the_wrong_sign_and_one_lost_nan(self):
        nan = np.uint32(0xFFC12345).view(np.float32)
        m = xla_ops.measure(
            planted(planted(ops.tanh, -0.0, 0.0), nan, np.inf), like="tanh", inputs="all"
        )
        self.assert_only(m, "zero_sign", -0.0)
        self.assert_only(m, "nan", nan)


class TrapsTest(parameterized.TestCase):
    @parameterized.parameters(
        ("log", 2.7182815, 6),  # Into the next binade.
        ("log", 2.7182825, -20),  # Into the one below.
        ("tanh", 1e10, 6),  # Above 1 each step is two of the exact value's ULPs.
        ("exp", -1e-20, 4),
        ("exp", 1e-20, -9),
        ("exp", -1000, 7),  # Where the right answer is 0.
        ("exp", -95, 7),  # A subnormal result.
        ("sin", 1e20, 5),  # No cubic fits.
        ("floor", 1234.5, 1),
    )
    def test_finds_the_true_error(self, name, at, steps):
        fn = planted(getattr(ops, name), at, off_by(name, at, steps))
        alone = xla_ops.measure(fn, like=name, inputs=(np.float32([at]),))
        swept = xla_ops.measure(fn, like=name, inputs="all", domain=around(at, 600_000))
        self.assertEqual((swept.max_ulp, swept.worst), (alone.max_ulp, alone.worst))

    @parameterized.parameters(
        ("erf", 1e10, 1 + 2.0**-23, "range"),
        ("exp", -1000, -1e-45, "range"),
        ("log", -5, 1, "nan"),
        ("exp", 1e10, -np.inf, "inf"),
        ("ceil", -0.5, 0.0, "zero_sign"),
        ("is_finite", 77, False, "wrong"),
    )
    def test_counts_one_fault(self, name, at, value, kind):
        fn = planted(getattr(ops, name), at, value)
        m = xla_ops.measure(fn, like=name, inputs="all", domain=around(at, 600_000))
        self.assertEqual(counts(m.faults), {kind: 1})
        self.assertEqual(m.faults[kind].witness.inputs, (np.float32(at),))

    def test_a_bound_has_no_slack_where_the_cubic_is_least_exact(self):
        # Two errors a hair apart, the larger one last, and the bound between them.
        x = stepped(np.float32(80), np.arange(0, 2**19, 997))
        wrong = off_by("exp", x, 9)
        errors = (wrong - np.exp(x.astype(np.float64))) / np.spacing(wrong)
        i, j = next(
            (i, j) for j in range(400, 500) for i in range(100) if 0 < errors[j] - errors[i] < 1e-3
        )
        fn = planted(planted(ops.exp, x[i], wrong[i]), x[j], wrong[j])
        arguments = {"like": "exp", "inputs": "all", "domain": (80, 88)}
        testing.assert_accurate(fn, max_ulp=errors[j] + 1e-6, **arguments)
        with self.assertRaises(AssertionError):
            testing.assert_accurate(fn, max_ulp=errors[j] - 1e-6, **arguments)

    def test_ignores_what_lies_just_outside_the_domain(self):
        fn = planted(
            planted(ops.exp, stepped(np.float32(1.1), -1), np.nan),
            stepped(np.float32(1.2), 1),
            np.nan,
        )
        ends = float(np.float32(1.1)), float(np.float32(1.2))
        self.assertEmpty(xla_ops.measure(fn, like="exp", inputs="all", domain=ends).faults)


class PathsAgreeTest(parameterized.TestCase):
    def assert_agree(self, fn, like, domain, regions=()):
        survey = prepare(fn, like=like, inputs="all", domain=domain)
        self.assertGreater(survey.plan.count, 65536)
        device, host = Ledger(survey.meaning, regions), Ledger(survey.meaning, regions)
        swept, plain = survey.run(device), survey.run(host, host_only=True)
        self.assertEqual(
            (swept.count, counts(swept.faults)), (plain.count, counts(plain.faults)), domain
        )
        self.assertAlmostEqual(
            swept.max_ulp, plain.max_ulp, delta=max(0.01, plain.max_ulp / 1000), msg=domain
        )
        for zone in host.zones if regions else ():
            self.assertAlmostEqual(device.worst(zone), host.worst(zone), delta=0.01)

    @parameterized.named_parameters(
        cases(lambda op, dtype: op.arity == 1 and dtype == formats.FLOAT32)
    )
    def test_every_op(self, op, _):
        for centre in (0, 1, -3.75, 88.7, -87.3, 1e20):
            self.assert_agree(op.name, op.name, around(centre))

    def test_a_function_that_is_wrong_all_over(self):
        def noisy(x):
            patterns = lax.bitcast_convert_type(x, np.uint32) * np.uint32(2654435761)
            noise = lax.bitcast_convert_type(jnp.tanh(x), np.uint32) + (patterns >> 27) - 16
            return lax.bitcast_convert_type(noise, np.float32)

        for centre in (1e-30, 0.5493, 8, 1e9):
            self.assert_agree(noisy, "tanh", around(centre, 200_000))

    def test_regions_are_measured_apart(self):
        boxes = [{"x": (1.001, 1.00101)}, {"|x|": (1.01, 1.02)}, {"want": (2.74, 2.75)}]
        regions = [Region.parse([box], formats.FLOAT32) for box in boxes]
        self.assert_agree(lambda x: jnp.exp(x * 1.000001), "exp", (1, 1.03), regions)


if __name__ == "__main__":
    absltest.main()
