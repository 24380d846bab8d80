"""The on-device path over float32, against planted faults and against the plain host path."""

import dataclasses
from unittest import mock

import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import xla_ops
from tests.helpers import assert_identical, cases, planted, stepped, thorough
from xla_ops import catalog, ops, testing
from xla_ops.conformance.cases import is_central
from xla_ops.engine.measure import prepare
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.metric import NEGLIGIBLE, Focus, Section
from xla_ops.engine.metrics.regions import InputRegion
from xla_ops.engine.sweep import chunks
from xla_ops.engine.sweep.device import misrounded_rows
from xla_ops.numbers import formats, strides

MAX = np.finfo(np.float32).max
OVERFLOW = 2.0**128 - 2.0**103
# Between the samples of its block.
SPOT = float(np.float32(1.0012345))


def off_by(name, at, steps):
    return stepped(xla_ops.reference(name, np.float32(at)), steps)


def function_of(name):
    op = catalog.find(name)
    return op.implementation or op.function


def around(centre, places=40_000):
    return tuple(
        float(np.nan_to_num(stepped(np.float32(centre), side * places), nan=side * np.inf))
        for side in (-1, 1)
    )


def counts(faults):
    return {kind: fault.count for kind, fault in faults.items()}


@thorough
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
        ("cos", -3e38, -5),
        ("tan", 12345.678, 9),
        ("floor", 1234.5, 1),
        ("floor", 0.3, 1),  # Where every result of the block should be the same.
        ("convert_to_float16", 1e-30, 1),
        ("convert_to_float8_e4m3fn", 3.3, 2),
    )
    def test_finds_the_true_error(self, name, at, steps):
        fn = planted(function_of(name), at, off_by(name, at, steps))
        alone = xla_ops.measure(fn, like=name, inputs=(np.float32([at]),))
        swept = xla_ops.measure(fn, like=name, inputs="all", domain=around(at, 600_000))
        self.assertEqual((swept.max_ulp, str(swept.worst)), (alone.max_ulp, str(alone.worst)))

    @parameterized.parameters(
        ("erf", 1e10, 1 + 2.0**-23, "range"),
        ("exp", -1000, -1e-45, "range"),
        ("log", -5, 1, "nan"),
        ("sqrt", -5.0001, 1, "nan"),
        ("sqrt", np.inf, np.nan, "nan"),  # Its block then looks level.
        ("exp", 1e10, -np.inf, "inf"),
        ("ceil", -0.5, 0.0, "zero_sign"),
        ("sin", 1e20, 1 + 2.0**-23, "range"),
        ("sin", 1e20, np.nan, "nan"),
        ("tan", 1e20, np.inf, "inf"),
        ("lgamma", -70000, 1e30, "inf"),  # One of the many poles in its block.
        ("is_finite", 77, False, "wrong"),
        ("is_nan", -1e-40, True, "wrong"),
        ("is_inf", np.inf, False, "wrong"),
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


def swept(op):
    """Some of the conversions stand for the others."""
    others = ("convert_to_float8_e4m3fnuz", "saturate_to_float8_e4m3fn", "saturate_to_int4")
    # Older JAX hangs on a function that has a domain.
    return (is_central(op, formats.FLOAT32) and not op.domain and op.installed) or op.name in others


class PathsAgreeTest(parameterized.TestCase):
    def assert_agree(self, fn, like, domain, regions=(), atol=0.0, dtype=None):
        experiment = prepare(fn, like=like, inputs="all", domain=domain, dtype=dtype)
        self.assertGreater(experiment.inputs.count, 65536)
        focus = Focus([*map(Section, regions)], allowance=Allowance(atol=atol))
        device, host = experiment.run(focus), experiment.run(focus, host_only=True)
        swept, plain = map(experiment.summary, (device, host))
        self.assertEqual(
            (swept.count, counts(swept.faults)), (plain.count, counts(plain.faults)), domain
        )
        self.assertAlmostEqual(
            swept.max_ulp, plain.max_ulp, delta=max(0.01, plain.max_ulp / 1000), msg=domain
        )
        for zone, tally in host.zones.items() if regions or atol else ():
            # An error within atol is reported only if it is the largest of all, as checked above.
            if zone != NEGLIGIBLE:
                self.assertAlmostEqual(
                    device.zones[zone].error, tally.error, delta=max(0.01, tally.error / 1000)
                )
            self.assertEqual(counts(device.zones[zone].faults), counts(tally.faults))
        return swept

    @parameterized.named_parameters(
        cases(lambda op, d: op.arity == 1 and d == formats.FLOAT32 and swept(op))
    )
    @thorough(except_for=["exp_float32"])
    def test_every_op(self, op, _):
        for centre in (0, 1, -3.75, 88.7, -87.3, 1e20):
            self.assert_agree(op.name, op.name, around(centre))

    @thorough
    def test_a_function_that_is_wrong_all_over(self):
        def noisy(x):
            patterns = lax.bitcast_convert_type(x, np.uint32) * np.uint32(2654435761)
            noise = lax.bitcast_convert_type(jnp.tanh(x), np.uint32) + (patterns >> 27) - 16
            return lax.bitcast_convert_type(noise, np.float32)

        for centre in (1e-30, 0.5493, 8, 1e9):
            self.assert_agree(noisy, "tanh", around(centre, 200_000))

    @parameterized.product(
        fn=[
            lambda x: x * 0,
            lambda x: x * np.inf,
            lambda x: x * np.nan,
            lambda x: x * 1.5,
            lambda x: jnp.ones_like(x),
            lambda x: -jnp.exp(x),
            lambda x: jnp.log(x - 0.999),
            lambda x: jnp.exp(x * 1.01),
        ],
        like=["exp", "tanh"],
    )
    @thorough
    def test_blocks_that_are_wrong_throughout(self, fn, like):
        # Subnormals, the edge of a range, and where exp underflows, overflows and leaves its format.
        for centre in (0, 0.6667, 1, -87.3365, -103.97, 88.03, 88.7228, 89.416, 3e38):
            self.assert_agree(fn, like, around(centre, 33_000))

    def test_atol_splits_blocks_that_are_wrong_throughout(self):
        for centre, atol in ((-10, np.exp(-10)), (-90, np.exp(-90))):
            self.assert_agree(lambda x: x * 0, "exp", around(centre), atol=atol)

    @parameterized.parameters(1.0, np.nan, -0.0, np.sqrt(np.float32(1e-40)))
    def test_one_other_result_among_flushed_subnormals(self, value):
        def flushing(x):
            return jnp.where(lax.bitcast_convert_type(x, np.int32) < 1 << 23, 0, jnp.sqrt(x))

        found = self.assert_agree(planted(flushing, 1e-40, value), "sqrt", (1e-42, 2e-40))
        self.assertEqual(found.faults["flushed"].count, found.count - 1)

    def test_a_formula_of_subnormals(self):
        # The result for zero is within a ULP or two of the right one, and yet a fault.
        def formula(x):
            return 1 + x * 2.0**110

        found = self.assert_agree(jnp.ones_like, formula, around(0, 300_000))
        self.assertIn("flushed", found.faults)

    @parameterized.named_parameters(
        ("a_zero_changes_sign", lambda x: ((x - SPOT) ** 2 - 1e-10) * 1e-50, 0, "flushed"),
        ("an_overflow_ends", lambda x: OVERFLOW * (1 + ((x - SPOT) ** 2 - 1e-10) * 1e3), np.inf),
        ("a_pole_decides", lambda x: jnp.where(jnp.isfinite(jnp.log(abs(x - SPOT))), 1.1, 0), 1.1),
    )
    def test_between_the_samples_of_a_block(self, formula, value, fault=None):
        found = self.assert_agree(lambda x: jnp.full_like(x, value), formula, (1, 1.0084))
        self.assertTrue(fault in found.faults if fault else found.max_ulp > 2, found)

    @thorough
    def test_the_sign_of_a_zero_that_only_the_exact_form_knows(self):
        low = np.uint32(0x03AA0000).view(np.float32)
        found = self.assert_agree(
            lambda x: jnp.where(x >= stepped(low, 65000), 0.0, -0.0),
            lambda x: jnp.log1p(x) - x,
            (float(low), float(stepped(low, 73727))),
        )
        self.assertEqual(counts(found.faults), {"flushed": 8728})

    @thorough
    def test_a_subnormal_beside_a_kink_is_a_fault_after_a_larger_error(self):
        slope, one = xla_ops.derivative(lambda x: 1.5 * jnp.abs(x)), np.float32(1.5)
        fn = planted(lambda x: jnp.copysign(one, x), 1.18e-38, stepped(one, 5))
        fn = planted(planted(fn, -5e-41, -stepped(one, 1)), -0.0, -stepped(one, 1))
        found = xla_ops.measure(fn, like=slope, inputs="all", domain=(-1e-40, 1.19e-38))
        self.assertEqual((found.max_ulp, counts(found.faults)), (5, {"flushed": 1}))

    def test_regions_of_the_result_where_no_cubic_fits(self):
        regions = [InputRegion.parse([{"|want|": (0, 1e-4)}], formats.FLOAT32)]
        self.assert_agree("sin", "sin", around(1e20), regions)

    @parameterized.product(
        name=["add", "sub", "mul", "div", "less", "maximum", "remainder"], dtype=["f16", "bf16"]
    )
    @thorough(except_for=["0"])
    def test_pairs(self, name, dtype):
        fmt = formats.FORMATS[formats.dtype_named(dtype)]
        for y in ((-fmt.smallest, 0), (1.33, 1.345), (fmt.max, np.inf)):
            self.assert_agree(name, name, [None, y], dtype=dtype)

    @parameterized.parameters(
        ("add", 0.5, "ulp"),
        ("mul", np.inf, "inf"),
        ("div", np.nan, "nan"),
        ("less", False, "wrong"),
    )
    @thorough(except_for=["0"])
    def test_one_wrong_pair(self, name, value, kind):
        x, y = np.float16(-3.14), np.float16(271.8)

        def fn(a, b):
            result = getattr(ops, name)(a, b)
            return jnp.where((a == x) & (b == y), np.asarray(value, result.dtype), result)

        m = xla_ops.measure(fn, like=name, dtype="f16", inputs="all", domain=[None, (250, 300)])
        self.assertEqual(counts(m.faults), {} if kind == "ulp" else {kind: 1})
        self.assertEqual((m.worst if kind == "ulp" else m.faults[kind].witness).inputs, (x, y))

    @thorough
    def test_an_accelerator_s_longer_chunks_give_the_same(self):
        fn = planted(ops.log, 2.5, off_by("log", 2.5, 7))
        experiment = dataclasses.replace(
            prepare(fn, like="log", inputs="all", domain=(1, stepped(np.float32(4), -1))),
            digests=True,
        )
        short = experiment.measure()
        with mock.patch.object(chunks, "length_on", lambda _: chunks.BATCH):
            long = experiment.measure()
        self.assertEqual(
            *((m.count, m.max_ulp, m.worst.inputs, m.outputs_digest) for m in (short, long))
        )

    def test_regions_are_measured_apart(self):
        boxes = [{"x": (1.001, 1.00101)}, {"|x|": (1.01, 1.02)}, {"want": (2.74, 2.75)}]
        regions = [InputRegion.parse([box], formats.FLOAT32) for box in boxes]
        self.assert_agree(lambda x: jnp.exp(x * 1.000001), "exp", (1, 1.03), regions)


class QuickReferencesTest(parameterized.TestCase):
    @parameterized.parameters("sin", "cos", "tan")
    def test_strides_keep_within_their_error(self, name):
        rng = np.random.default_rng(0)
        for exponent in range(8, 128, 7):
            first = np.float32(rng.uniform(1, 1.9, 3) * 2.0**exponent).astype(float)
            stride = 2.0 ** (exponent - 23)
            values, error = getattr(strides, name)(first, stride, chunks.BLOCK)
            error = np.broadcast_to(error, values.shape)
            for row, x in enumerate(first):
                for k in (np.abs(values[row]).argmin(), np.abs(values[row]).argmax(), 777):
                    with mpmath.workprec(300):
                        exact = getattr(mpmath, name)(mpmath.mpf(x + k * stride))
                        self.assertLess(abs(exact - values[row, k]), error[row, k] / 4)

    @parameterized.product(dtype=[formats.FLOAT16, formats.BFLOAT16], flip=[0, 1, 0x4000, 0x8000])
    @np.errstate(all="ignore")
    @thorough(except_for=["0"])
    def test_the_device_s_rounding_at_every_tie_and_beside_it(self, dtype, flip):
        ties = np.arange(2**20, dtype=np.uint32) << 12
        values = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
        want = values.astype(dtype)
        got = (formats.bits(want) ^ np.uint16(flip)).view(dtype)
        flagged = misrounded_rows(got, values.view(np.int32)[:, np.newaxis])
        np.testing.assert_array_equal(flagged, ~formats.identical(got, want))


if __name__ == "__main__":
    absltest.main()
