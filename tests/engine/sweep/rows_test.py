"""The sweep of a formula of two 16-bit floats, and that of a correctly rounded function."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import planted, stepped, thorough
from xla_ops import testing
from xla_ops.engine.measure import prepare
from xla_ops.engine.metrics import ulps
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.sweep import device, sampling
from xla_ops.engine.sweep.run import Sweep
from xla_ops.numbers import formats


def swiglu(x, y):
    return y * x / (1 + jnp.exp(-x))


def cross_entropy(x, y):
    return jax.nn.softplus(x) - x * y


def extremes(x, y):
    return -(jnp.exp(x) / jnp.exp(50 * y))


def log_sum_exp(x, y):
    return jnp.log(jnp.exp(x) + jnp.exp(y))


def cosine(x, y):
    return x / jnp.sqrt(x * x + y * y)


def huber(x, y):
    return jnp.where(abs(x - y) < 1, 0.5 * (x - y) ** 2, abs(x - y) - 0.5)


def in_float32(formula):
    return lambda x, y: formula(x.astype("float32"), y.astype("float32")).astype(x.dtype)


def counts(measurement):
    return {kind: fault.count for kind, fault in measurement.faults.items()}


class PairsTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        # The histogram's sample would take in most of a few rows, and hide what the filter misses.
        self.enter_context(mock.patch.object(sampling, "_SAMPLE_SIZE", 16))

    def assert_agree(self, fn, like, dtype, y, allowance):
        experiment = prepare(fn, like=like, dtype=dtype, inputs="all", domain=[None, y])
        self.assertIsNotNone(Sweep.of(experiment.target, experiment.inputs, experiment.metric))
        swept, plain = (experiment.measure(allowance, host_only=only) for only in (False, True))
        self.assertEqual((swept.count, counts(swept)), (plain.count, counts(plain)), y)
        for figure in ("max_ulp", "max_abs", "max_rel", "margin"):
            np.testing.assert_allclose(*(getattr(m, figure) or 0 for m in (swept, plain)), 0.03)
        self.assertEqual(*({region.kind for region in m.regions} for m in (swept, plain)))

    @parameterized.product(formula=[swiglu, cosine, cross_entropy, huber], dtype=["f16", "bf16"])
    @thorough(except_for=["1", "2"])
    def test_the_paths_agree(self, formula, dtype):
        fmt = formats.FORMATS[formats.dtype_named(dtype)]
        for y in ((-fmt.smallest, 0), (0.011, 0.0112), (fmt.max, np.inf)):
            y = tuple(map(float, stepped(fmt.round([y[0]] * 2), np.arange(2))))
            self.assert_agree(in_float32(formula), formula, dtype, y, Allowance())

    @parameterized.product(
        formula=[cosine, log_sum_exp],
        dtype=["f16", "bf16"],
        place=[(0.3, 1.5), (-700, -702), (900, 1e-3)],
    )
    @thorough(except_for=["7"])
    def test_one_wrong_pair_of_a_formula_that_is_no_product(self, formula, dtype, place):
        dtype = formats.dtype_named(dtype)
        x, y = (np.array([value], dtype) for value in place)
        wrong = stepped(xla_ops.reference(formula, x, y), 3)
        careful = in_float32(
            {cosine: lambda a, b: a / jnp.hypot(a, b), log_sum_exp: jnp.logaddexp}[formula]
        )

        def fn(a, b):
            return jnp.where((a == x) & (b == y), wrong, careful(a, b))

        domain = [None, tuple(sorted(map(float, stepped(np.repeat(y, 2), np.arange(2)))))]
        options = {"like": formula, "dtype": dtype, "inputs": "all", "domain": domain, "max_ulp": 2}
        m = xla_ops.measure(fn, **options)
        self.assertIn((x[0], y[0]), [r.witness.inputs for r in m.regions if r.kind == "ulp"])

    @parameterized.product(
        case=[(cosine, "f16"), (cosine, "bf16"), (huber, "bf16")],
        allowance=[Allowance(), Allowance(0.5), Allowance(rtol=0.01), Allowance(2, 1e-3, 1e-3)],
    )
    @thorough(except_for=["0"])
    def test_a_function_that_fails_at_many_pairs(self, case, allowance):
        formula, dtype = case
        fmt = formats.FORMATS[formats.dtype_named(dtype)]
        for y in (7 * fmt.smallest, 2.0**-12, 300):
            y = tuple(map(float, stepped(fmt.round([y] * 2), np.arange(2))))
            self.assert_agree(formula, formula, dtype, y, allowance)

    @parameterized.parameters((1000, np.nan), (1000, -1), (1000, 1), (1e-4, np.nan), (1e-4, 1e4))
    @thorough(except_for=["1"])
    def test_one_other_result_in_a_stretch_of_failures(self, x, value):
        x, y = np.float16(x), np.float16(1e-4)

        def fn(a, b):
            usual = jnp.where(a < 0.01, np.inf, jnp.where(a > 256, 0, in_float32(cosine)(a, b)))
            return jnp.where((a == x) & (b == y), np.float16(value), usual)

        self.assert_agree(fn, cosine, "f16", (float(y), float(stepped(y, 1))), Allowance())

    @parameterized.parameters(Allowance(8), Allowance(atol=1000))
    @thorough(except_for=["0"])
    def test_the_largest_absolute_error_is_not_the_worst_in_ulps(self, allowance):
        y = np.float16(3.5)

        def fn(a, b):
            steps = jnp.where(a == 1.25, 6, jnp.where(a == 10000, 3, 0)) * (b == y)
            usual = in_float32(swiglu)(a, b)
            return (usual.view(np.int16) + steps.astype(np.int16)).view(np.float16)

        self.assert_agree(fn, swiglu, "f16", (3.5, 3.503), allowance)

    @parameterized.named_parameters(
        ("factor_that_changes_sign", lambda x, y: jnp.exp(-400 * y * y) * jnp.sin(x)),
        ("rounding", lambda x, y: jnp.round(x - y)),
        ("minimum", lambda x, y: jnp.minimum(jnp.ceil(x * y - 2), 0)),
        ("pole", lambda x, y: jnp.maximum(y / (x - 1.3), 200)),
    )
    def test_tiles_in_which_a_sign_changes(self, formula):
        experiment = prepare(formula, like=formula, dtype="f16", inputs="all")
        reference, every = experiment.metric.reference, np.arange(1 << 16, dtype=np.uint16)
        ys = np.float16(1.28125).view(np.uint16) + np.arange(32)
        rows = reference.for_pairs([formats.FLOAT16] * 2).in_rows(ys)
        x, y = (
            a.ravel().view(np.float16) for a in np.meshgrid(every[0x3C00:0x6400], every[ys[13]])
        )
        got, want = rows[13, 0x3C00:0x6400], reference.rounded([x, y], formats.FLOAT32)
        known = ~np.isnan(got)
        self.assertGreater(known.mean(), 0.5)
        np.testing.assert_allclose(got[known], want[known], rtol=2.0**-22)
        np.testing.assert_array_equal(np.signbit(got[known]), np.signbit(want[known]))

    def test_zeros_of_both_signs_in_a_run_of_one_operand(self):
        def formula(x):
            return jnp.round(x - 1.2998046875)

        options = {"like": formula, "inputs": "all", "domain": (1.28, 1.32)}
        self.assertEqual(counts(xla_ops.measure(formula, **options)), {})
        below = int((1.2998046875 - np.float32(1.28)) * 2**23)
        unsigned = xla_ops.measure(lambda x: abs(formula(x)), **options)
        self.assertAlmostEqual(counts(unsigned)["zero_sign"], below, delta=1)

    @parameterized.parameters((65504, 65521, 0.75), (2.0**-24, 2.0**-40 * 1.99, 0.99))
    def test_the_device_marks_an_error_of_one_ulp_at_the_ends_of_float16(self, got, value, limit):
        wanted, limits = np.float32([[value]]).view(np.int32), np.full(256, limit, np.float32)
        classes = device.classify(np.float16([got]), wanted, limits, np.zeros(2, bool))
        self.assertEqual(classes.item(), device.UNCLEAR)

    def test_infinities_for_values_just_below_the_top_binade(self):
        def formula(x, y):
            return 32764 + jnp.tanh(x * y)

        self.assert_agree(lambda x, y: x * y + np.inf, formula, "f16", (1, 1.001), Allowance())

    def test_the_worst_error_is_at_a_value_just_below_a_power_of_two(self):
        def formula(x, y):
            return 1 - jnp.exp(-40 - (x * y) ** 2)

        def fn(x, y):
            return jnp.where((x == 3) & (y > 1.101), 0, 1 + 0 * jnp.sign(x))

        m = xla_ops.measure(
            fn, like=formula, dtype="f16", inputs="all", domain=[None, (1.1, 1.103)]
        )
        self.assertAlmostEqual(m.max_ulp, 2048)

    @thorough
    def test_factors_that_are_both_out_of_range(self):
        self.assert_agree(extremes, extremes, "bf16", (20, 20.2), Allowance())

    @parameterized.parameters(
        Allowance(1), Allowance(atol=3e-39), Allowance(rtol=0.01), Allowance(1, 1e-3, 1e-3)
    )
    @thorough
    def test_under_an_allowance(self, allowance):
        self.assert_agree(swiglu, swiglu, "bf16", (0.011, 0.0112), allowance)

    @parameterized.product(
        dtype=["f16", "bf16"],
        case=[(1.25, 1), (-3, -1), (60000, 1), (-1000, 1), (-1000, "sign"), (np.nan, "zero")],
    )
    @thorough(except_for=["1"])
    def test_one_result_that_is_not_the_nearest(self, dtype, case):
        dtype, (x, change) = formats.dtype_named(dtype), case
        at = np.array([x], dtype), np.array([3.5], dtype)
        right = xla_ops.reference(swiglu, *at)
        value = {"sign": -right, "zero": np.zeros(1, dtype)}.get(change)
        value = stepped(right, 3 * change) if value is None else value

        def fn(a, b):
            here = ((a == at[0]) | (np.isnan(x) & jnp.isnan(a))) & (b == at[1])
            return jnp.where(here, value, in_float32(swiglu)(a, b))

        options = {"like": swiglu, "inputs": "all"}
        options |= {"domain": [None, (3, 4)], "dtype": dtype, "max_ulp": 1}
        good, bad = (xla_ops.measure(f, **options) for f in (in_float32(swiglu), fn))
        self.assertNotEqual(*((counts(m), [*map(str, m.regions)]) for m in (good, bad)))


class CorrectlyRoundedTest(parameterized.TestCase):
    @staticmethod
    def exp(x):
        with jax.enable_x64(True):
            return jnp.exp(x.astype(np.float64)).astype(np.float32)

    def test_few_results_are_judged(self):
        with mock.patch.object(ulps, "judge", wraps=ulps.judge) as judge:
            m = testing.assert_accurate(
                self.exp, like="exp", inputs="all", domain=(1, 16), max_ulp=0.5
            )
        self.assertLess(sum(call.args[2].size for call in judge.mock_calls), m.count / 20)

    @parameterized.parameters(1, 5, 70)
    @thorough(except_for=["0"])
    def test_the_closest_call_is_not_missed(self, low):
        x = stepped(np.float32(low), np.arange(2**19, 2**20))
        exact, right = np.exp(x.astype(float)), xla_ops.reference("exp", x)
        closest = np.argmax(np.abs(exact - right) / np.spacing(right))
        other = stepped(right[closest], 1 if exact[closest] > right[closest] else -1)
        with self.assertRaisesRegex(AssertionError, str(x[closest])):
            testing.assert_accurate(
                planted(self.exp, x[closest], other),
                like="exp",
                inputs="all",
                domain=(low, 1.2 * low),
                max_ulp=0.5,
            )


if __name__ == "__main__":
    absltest.main()
