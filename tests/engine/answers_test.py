"""Peaks, tolerances, regions and the histogram, against functions that are wrong on purpose."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import planted, run_cli, stepped, thorough
from xla_ops import ops, testing
from xla_ops.records import measurements, serialization


def between(x, low, high):
    return (x >= low) & (x <= high)


def spans(m, kind):
    return [(region.low, region.high) for region in m.regions if region.kind == kind]


def gelu(x):
    return 0.5 * x * (1 + jax.lax.erf(x / jnp.sqrt(2.0)))


def rough_gelu(x):
    return jax.nn.gelu(x.astype("float32")).astype(x.dtype)


class PeaksTest(parameterized.TestCase):
    def test_each_has_its_own_witness(self):
        fn = planted(planted(planted(ops.neg, 1000, -1002), 1, -1.25), 0, 0.125)
        m = xla_ops.measure(fn, like="neg", dtype="f16")
        self.assertEqual((m.max_abs, m.max_rel), (2, 0.25))
        self.assertEqual(
            [w.inputs for w in (m.worst, m.worst_abs, m.worst_rel)], [(0,), (1000,), (1,)]
        )

    def test_a_subnormal_counts_as_the_smallest_normal(self):
        m = xla_ops.measure(planted(ops.neg, 2.0**-24, -(2.0**-23)), like="neg", dtype="f16")
        self.assertEqual(m.max_rel, 2.0**-10)

    def test_float64_beyond_what_ulps_can_tell(self):
        fn, x = planted(ops.neg, 0, 1e-10), np.float64([0, 1])
        m = xla_ops.measure(fn, like="neg", inputs=(x,), atol=4e-10)
        self.assertEqual((m.max_abs, m.max_rel), (1e-10, 0))
        self.assertAlmostEqual(m.margin, 0.25)

    def test_complex_errors_are_relative_to_the_modulus(self):
        m = xla_ops.measure(lambda z: 1 - z, like="neg", inputs=(np.complex64([3 + 4j]),))
        self.assertEqual(m.max_abs, 1)
        self.assertAlmostEqual(m.max_rel, 0.2)

    def test_they_agree_with_numpy(self):
        x = np.float32(np.linspace(-5, 5, 999))
        exact = np.exp(np.float64(x))
        gap = abs(np.asarray(jax.jit(ops.exp)(x)) - exact)
        m = xla_ops.measure("exp", inputs=(x,), atol=1e-7, rtol=1e-7)
        np.testing.assert_allclose(
            [m.max_abs, m.max_rel, m.margin],
            [gap.max(), (gap / exact).max(), (gap / (1e-7 + 1e-7 * exact)).max()],
            rtol=1e-4,
        )


class ToleranceTest(parameterized.TestCase):
    @parameterized.parameters(
        ({"rtol": 0.126}, True),
        ({"rtol": 0.124}, False),
        ({"rtol": 0.1, "atol": 0.21}, True),
        ({"rtol": 0.1, "atol": 0.19}, False),
        ({"atol": 1.01}, True),
        ({"rtol": 0.01, "max_ulp": 128}, True),
        ({"rtol": 0.01, "max_ulp": 127}, False),
    )
    @thorough(except_for=["0", "1"])
    def test_the_verdict_and_the_margin_agree(self, allowance, passes):
        arguments = {"fn": planted(ops.neg, 8, -9), "like": "neg", "dtype": "f16"} | allowance
        m = xla_ops.measure(**arguments)
        self.assertEqual(
            (m.margin <= 1, not m.regions, m.worst_margin.inputs), (passes, passes, (8,))
        )
        if passes:
            testing.assert_accurate(**arguments)
        else:
            with self.assertRaisesRegex(
                AssertionError, r"^[\d.]+ times the allowance.*\n.*\n +x +8.0"
            ):
                testing.assert_accurate(**arguments)

    @parameterized.parameters(
        (1, np.nan, "nan"), (1, np.inf, "inf"), (np.inf, -5, "inf"), (np.nan, 0, "nan")
    )
    def test_it_never_excuses_a_nan_or_an_infinity(self, at, value, kind):
        with self.assertRaisesRegex(AssertionError, f"{kind} fault"):
            testing.assert_accurate(
                planted(ops.neg, at, value), like="neg", dtype="f16", rtol=1e308
            )

    def test_it_never_excuses_an_overflow(self):
        fn = planted(ops.neg, 65504, -np.inf)
        with self.assertRaisesRegex(AssertionError, "times the allowance"):
            testing.assert_accurate(fn, like="neg", dtype="f16", rtol=0.5)

    def test_alone_it_can_ask_for_more_than_correct_rounding(self):
        with self.assertRaises(AssertionError):
            testing.assert_accurate("sqrt", dtype="f16", rtol=1e-4)

    def test_rtol_lets_a_correctly_rounded_underflow_pass(self):
        arguments = {"like": "exp", "dtype": "f16", "domain": (-30, 0), "rtol": 1e-3}
        right = jnp.asarray(xla_ops.reference("exp", np.arange(2**16, dtype="u2").view("f2")))

        def fn(x):
            return right[x.view("uint16")]

        self.assertLess(testing.assert_accurate(fn, **arguments).margin, 1)
        with self.assertRaises(AssertionError):
            testing.assert_accurate(planted(fn, -20, 6e-8), **arguments)

    def test_the_failure_shows_the_result_furthest_outside(self):
        fn = planted(planted(ops.neg, 0, 0.011), 8, -9)
        with self.assertRaisesRegex(AssertionError, r"^100.000 times.*\n.*\n +x +8.0"):
            testing.assert_accurate(fn, like="neg", dtype="f16", max_ulp=1, atol=0.01)

    def test_text_and_plot_lead_with_the_margin(self):
        m = testing.assert_accurate(rough_gelu, like=gelu, dtype="bf16", max_ulp=1, atol=6e-4)
        self.assertRegex(
            str(m).splitlines()[1], r"margin +uses 0\.\d+ of the allowance, 1 ULP or 0.0006"
        )
        (axes,) = m.plot().axes
        self.assertAlmostEqual(np.nanmax([bar.get_height() for bar in axes.patches]), m.margin, 2)
        self.assertEqual(list(axes.lines[0].get_ydata()), [1, 1])

    def test_the_command_s_reproducer_fails_too(self):
        status, out, _ = run_cli("measure", "sqrt", "--dtype", "f16", "--rtol", 1e-4)
        (command,) = (line.split()[1:] for line in out.splitlines() if "xla-ops measure" in line)
        self.assertEqual((status, run_cli(*command)[0]), (1, 1))
        self.assertEqual(command[-2:], ["--rtol", "0.0001"])
        self.assertNotIn("--max-ulp", command)

    @parameterized.parameters(
        ({}, "max_ulp, atol or rtol"), ({"rtol": -1}, "rtol"), ({"rtol": np.inf}, "rtol")
    )
    def test_refuses(self, allowance, message):
        with self.assertRaisesRegex(ValueError, message):
            testing.assert_accurate("exp", **allowance)


class RegionsTest(parameterized.TestCase):
    @staticmethod
    def spoilt(x):
        y = jnp.where(between(x, 2, 3), -1.25 * x, jnp.where(x == 0, 1, -x))
        return jnp.where(between(x, -50, -40), np.nan, y)

    def test_a_huge_error_at_a_zero_hides_nothing(self):
        m = xla_ops.measure(self.spoilt, like="neg", dtype="bf16")
        (_, near_zero), *others = spans(m, "ulp")
        self.assertLess(near_zero, 1e-37)
        self.assertEqual((others, spans(m, "nan")), ([(2, 3)], [(-50, -40)]))
        self.assertIn("[2.0, 3.0]: 48.000 ULP at ", str(m))

    @parameterized.parameters("f32", "f64")
    def test_in_a_sample(self, dtype):
        m = xla_ops.measure(self.spoilt, like="neg", dtype=dtype)
        found = spans(m, "ulp") + spans(m, "nan")
        np.testing.assert_allclose(found, [(0, 0), (2, 3), (-50, -40)], atol=0.2)
        for region in m.regions:
            self.assertBetween(region.witness.inputs[0], region.low, region.high)

    def test_given_inputs_are_told_apart_however_close(self):
        x = stepped(np.float32(1), np.arange(100))
        fn = planted(planted(ops.neg, x[10], 5), x[60], 5)
        m = xla_ops.measure(fn, like="neg", inputs=(x,))
        self.assertEqual(spans(m, "ulp"), [(x[10], x[10]), (x[60], x[60])])

    def test_scattered_failures_make_one_region(self):
        def fn(x):
            rare = x.view("uint16").astype("uint32") * np.uint32(2654435761) >> 27 == 0
            return jnp.where(rare & between(x, 1, 100), 0, -x)

        ((low, high),) = spans(xla_ops.measure(fn, like="neg", dtype="f16"), "ulp")
        np.testing.assert_allclose([low, high], [1, 100], rtol=0.1)

    def test_many_are_joined_into_a_dozen_that_cover_them(self):
        m = xla_ops.measure(
            lambda x: jnp.where(x == jnp.round(x), 0, -x), like="neg", dtype="f16", domain=(1, 50)
        )
        self.assertLen(m.regions, 12)
        for integer in range(1, 51):
            self.assertTrue(any(low <= integer <= high for low, high in spans(m, "ulp")))
        self.assertLess(len(str(m).splitlines()), 14)

    @parameterized.parameters((None, 4, 0), (None, 5, 1), (2, 3, 1), (8, 5, 0))
    def test_they_refer_to_the_bound(self, max_ulp, steps, count):
        fn = planted(ops.neg, 3, stepped(np.float16(-3), steps))
        self.assertLen(xla_ops.measure(fn, like="neg", dtype="f16", max_ulp=max_ulp).regions, count)

    def test_nan_inputs_lie_in_no_interval(self):
        m = xla_ops.measure(
            lambda x: jnp.where(x < 100, -x, jnp.where(x == x, np.nan, 0)), like="neg", dtype="f16"
        )
        np.testing.assert_array_equal(spans(m, "nan"), [(100, np.inf), (np.nan, np.nan)])

    @parameterized.parameters("i8", "u64", "f32")
    def test_the_operand_that_separates_them_is_chosen(self, dtype):
        def fn(x, y):
            return (x < y) ^ (between(y, 2, 7) | between(y, 64, 90))

        m = xla_ops.measure(fn, like="less", dtype=dtype, domain=[(0, 9), (0, 100)])
        found = [(low[1], high[1]) for low, high in spans(m, "wrong")]
        np.testing.assert_allclose(found, [(2, 7), (64, 90)], atol=0.1)
        self.assertIsNone(m.max_abs)

    def test_a_complex_operand_gives_a_box(self):
        m = xla_ops.measure(
            lambda z: jnp.where(between(z.imag, 1, 2), 0, -z),
            like="neg",
            dtype="c64",
            domain=(-4, 4),
        )
        np.testing.assert_allclose(spans(m, "ulp"), [(-4 + 1j, 4 + 2j)], atol=0.1)

    def test_a_sound_function_s_text_is_short(self):
        m = xla_ops.measure("exp", dtype="f16")
        self.assertLessEqual(len(str(m).splitlines()), 7)

    def test_json_round_trips(self):
        m = xla_ops.measure(self.spoilt, like="neg", dtype="bf16", rtol=0.01, properties=["odd"])
        again = serialization.from_json(serialization.to_json(m), measurements.Measurement)
        self.assertEqual(
            (str(again), serialization.to_json(again)), (str(m), serialization.to_json(m))
        )


class HistogramTest(absltest.TestCase):
    def test_counts_each_result_once(self):
        fn = planted(planted(ops.neg, 3, stepped(np.float16(-3), 2)), 5, np.nan)
        m = xla_ops.measure(planted(fn, 7, 7), like="neg", dtype="f16")
        self.assertEqual(
            (m.histogram.counts, m.histogram.faulty), ((65533, 0, 1, 0, 0, 0, 1, 0), 1)
        )
        self.assertEqual((m.correctly_rounded, m.histogram.estimated), (65533 / 65536, False))
        self.assertIn("over 99.9% correctly rounded", str(m))

    def test_a_complex_result_needs_both_parts_right(self):
        z = np.complex64([1e6 + 1e-3j])
        m = xla_ops.measure(lambda z: 1e-4j - z, like="neg", inputs=(z,))
        self.assertEqual((m.max_ulp < 0.5, m.correctly_rounded), (True, 0))


if __name__ == "__main__":
    absltest.main()
