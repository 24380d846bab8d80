"""A sweep's peaks, regions and histogram, against those of the plain path."""

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import planted, stepped, thorough
from xla_ops import ops, testing
from xla_ops.engine.measure import prepare
from xla_ops.engine.metrics.allowance import Allowance


def off_by(fn, name, at, steps):
    return planted(fn, at, stepped(xla_ops.reference(name, np.float32(at)), steps))


def spoilt(name, low, high, spoil):
    def fn(x):
        y = getattr(ops, name)(x)
        return jnp.where((x >= low) & (x <= high), spoil(y), y)

    return fn


def outline(m):
    return sorted((r.kind, *map(float, r.lows + r.highs)) for r in m.regions)


class SurveyTest(parameterized.TestCase):
    def assert_agree(self, fn, like, domain, allowance=None, dtype=None):
        experiment = prepare(fn, like=like, inputs="all", domain=domain, dtype=dtype)
        swept, plain = (experiment.measure(allowance, host_only=way) for way in (False, True))
        for name in ("max_abs", "max_rel", "margin", "correctly_rounded"):
            ours, right = getattr(swept, name) or 0, getattr(plain, name) or 0
            self.assertAlmostEqual(ours, right, delta=0.02 * right, msg=name)
        self.assertEqual(outline(swept), outline(plain))
        for ours, right in zip(swept.regions, plain.regions, strict=True):
            sizes = [region.margin or region.witness.ulp or 0 for region in (ours, right)]
            self.assertAlmostEqual(*sizes, delta=0.02 * sizes[1])
        self.assertEqual(swept.count, plain.count)
        self.assertEqual(*({k: f.count for k, f in m.faults.items()} for m in (swept, plain)))
        return swept

    def test_peaks_that_the_worst_error_in_ulps_does_not_have(self):
        # The result is just below 2^15 at 10.397, and just above it at 10.3973.
        fn = off_by(off_by(ops.exp, "exp", 10.397, 40), "exp", 10.3973, 30)
        m = self.assert_agree(off_by(fn, "exp", 10.6, 33), "exp", (10.3, 10.7))
        found = [w.inputs[0] for w in (m.worst, m.worst_rel, m.worst_abs)]
        self.assertEqual(found, [*np.float32([10.397, 10.3973, 10.6])])
        self.assertLen(m.regions, 3)

    @parameterized.product(
        [
            {"name": "exp", "domain": (1, 1.03), "part": (1.0101, 1.0202)},
            {"name": "exp", "domain": (-87.9, -86), "part": (-87.5, -86.5)},
            {"name": "sin", "domain": (1e20, 1.02e20), "part": (1.005e20, 1.01e20)},
        ],
        spoil=[lambda y: y * 1.00001, lambda y: y * 0.75, lambda y: y * np.nan],
        allowance=[None, Allowance(rtol=1e-6)],
    )
    @thorough(except_for=["0", "1"])
    def test_a_stretch_has_its_real_ends(self, name, domain, part, spoil, allowance):
        m = self.assert_agree(spoilt(name, *part, spoil), name, domain, allowance)
        self.assertNotEmpty([region for region in m.regions if region.kind != "flushed"])

    @parameterized.parameters(
        (Allowance(atol=2.75e-4),), (Allowance(2, 1e-4, 6.4e-5),), (Allowance(max_ulp=1150),)
    )
    def test_an_error_that_creeps_over_the_bound(self, allowance):
        experiment = prepare(
            lambda x: jnp.exp(x * 1.0001), like="exp", inputs="all", domain=(1, 1.03)
        )
        (swept,), (plain,) = (
            experiment.measure(allowance, host_only=way).regions for way in (False, True)
        )
        self.assertBetween(plain.low, 1.001, 1.029)
        self.assertBetween(swept.low, plain.low, plain.low + 1e-3)
        self.assertEqual(swept.high, plain.high)

    @parameterized.parameters(("exp", 1.01, (1, 1.03)), ("sin", 1.01e20, (1e20, 1.02e20)))
    @thorough(except_for=["0"])
    def test_rtol_has_no_slack(self, name, at, domain):
        fn = off_by(off_by(getattr(ops, name), name, at, 9), name, domain[0], 5)
        rtol = xla_ops.measure(fn, like=name, inputs=(np.float32([at, domain[0]]),)).max_rel
        arguments = {"like": name, "inputs": "all", "domain": domain}
        self.assertLess(testing.assert_accurate(fn, rtol=rtol * 1.0001, **arguments).margin, 1)
        with self.assertRaisesRegex(AssertionError, r"^1\.0001 times"):
            testing.assert_accurate(fn, rtol=rtol * 0.9999, **arguments)

    def test_the_bitwise_sweep_says_what_it_samples(self):
        m = self.assert_agree(off_by(ops.sqrt, "sqrt", 2.01, 20), "sqrt", (2, 2.1))
        self.assertIn("through a sample", m.note)
        self.assertRegex(str(m), r"an estimate, from 1\d\d,\d+ results")

    def test_the_bitwise_sweep_holds_right_results_against_a_tight_tolerance(self):
        arguments = {"inputs": "all", "domain": (2, 2.1)}
        testing.assert_accurate("sqrt", rtol=6e-8, **arguments)
        self.assertRaises(AssertionError, testing.assert_accurate, "sqrt", rtol=4e-8, **arguments)

    @thorough
    def test_pairs(self):
        def fn(x, y):
            return jnp.where((x >= 2) & (x <= 3), np.nan, x + y)

        m = self.assert_agree(fn, "add", [None, (1, 1.004)], dtype="f16")
        self.assertEqual(outline(m), [("nan", 2, 1, 3, 1 + 2**-8)])


if __name__ == "__main__":
    absltest.main()
