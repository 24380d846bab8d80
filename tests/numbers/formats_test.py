import math

import hypothesis
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import strategies as st

from tests.helpers import assert_identical
from tests.numbers import slow_rounding
from xla_ops.engine.inputs.spaces import Space
from xla_ops.errors import UsageError
from xla_ops.numbers import formats, notation
from xla_ops.records.error_grid import Axis

SMALL = [(f"_{dtype}", fmt) for dtype, fmt in formats.FORMATS.items() if dtype.itemsize <= 2]
BYTES = [(name, fmt) for name, fmt in SMALL if fmt.dtype.itemsize == 1]


def every_value(fmt):
    return fmt.unrank(np.arange(fmt.ranks[0], fmt.ranks[1] + 1))


class FormatsTest(parameterized.TestCase):
    @parameterized.named_parameters(SMALL)
    def test_rounds_every_tie_and_its_neighbours(self, fmt):
        values = every_value(fmt)
        values = values[np.isfinite(formats.widen(values))]
        wide = formats.widen(values)
        self.assertTrue((np.diff(wide) >= 0).all())
        apart = np.diff(wide) > 0
        below, above, ties = (
            values[:-1][apart],
            values[1:][apart],
            (wide[:-1] / 2 + wide[1:] / 2)[apart],
        )
        assert_identical(fmt.round(wide), values)
        assert_identical(fmt.round(np.nextafter(ties, -np.inf)), below)
        assert_identical(fmt.round(np.nextafter(ties, np.inf)), above)
        # With one bit of precision, the lower number is 1 and the upper one 2 of its ULPs.
        is_odd = formats.bits(below) % 2 if fmt.precision > 1 else True
        assert_identical(fmt.round(ties), np.where(is_odd, above, below))

    @parameterized.named_parameters(BYTES)
    def test_rounds_as_its_slow_twin(self, fmt):
        values = slow_rounding.probes(fmt.dtype)
        want = [slow_rounding.to_float(value, fmt.dtype) for value in values.tolist()]
        assert_identical(fmt.lacks(values), np.array([w is None for w in want]))
        kept = ~fmt.lacks(values)
        assert_identical(
            fmt.round(values[kept]), np.array(want)[kept].astype(float).astype(fmt.dtype)
        )

    @parameterized.named_parameters(BYTES)
    @np.errstate(all="ignore")
    def test_rounds_as_ml_dtypes(self, fmt):
        values = slow_rounding.probes(fmt.dtype).astype(np.float32)
        values = values[~fmt.lacks(formats.widen(values))]
        assert_identical(fmt.round(values), values.astype(fmt.dtype))

    @parameterized.named_parameters(SMALL)
    @np.errstate(all="ignore")
    def test_the_record_tells_the_truth_of_the_bit_patterns(self, fmt):
        patterns = np.arange(2**fmt.bits).astype(f"u{fmt.dtype.itemsize}").view(fmt.dtype)
        wide = formats.widen(patterns)
        finite, zeros = wide[np.isfinite(wide)], wide[wide == 0]
        self.assertEqual(
            (fmt.has_inf, fmt.has_nan, fmt.has_zero, fmt.has_negative_zero, fmt.signed),
            (
                np.isinf(wide).any(),
                np.isnan(wide).any(),
                zeros.size > 0,
                zeros.size > 1,
                (wide < 0).any(),
            ),
        )
        self.assertEqual(
            (fmt.min, fmt.smallest, fmt.max), (finite.min(), finite[finite > 0].min(), finite.max())
        )
        np.testing.assert_array_equal(
            np.sort(formats.bits(every_value(fmt))), formats.bits(patterns)
        )
        np.testing.assert_array_equal(np.diff(fmt.rank(every_value(fmt))), 1)
        numbers = np.flatnonzero(~np.isnan(formats.widen(every_value(fmt))))
        np.testing.assert_array_equal(np.diff(numbers), 1)

    def test_every_float_of_jax_has_a_record(self):
        names = [name for name in dir(jnp) if name[:5] == "float" and name[5:6].isdigit()]
        self.assertContainsSubset(names, [dtype.name for dtype in formats.FORMATS])

    @parameterized.parameters(
        ("s4", (-8, 7)), ("u4", (0, 15)), ("i64", (-(2**63), 2**63 - 1)), ("u64", (0, 2**64 - 1))
    )
    def test_integers(self, name, ends):
        dtype = formats.dtype_named(name)
        self.assertTrue(formats.is_integer(dtype))
        self.assertEqual(
            (formats.integer_range(dtype), formats.width(dtype)), (ends, int(name[1:]))
        )
        self.assertFalse(any(map(formats.is_integer, (*formats.FORMATS, formats.BOOL))))

    @parameterized.parameters(
        ("f16", 65519.99, 65504),
        ("f16", 65520, np.inf),
        ("f8e4m3fn", 464, 448),
        ("f8e4m3fn", 465, np.nan),
    )
    def test_overflow(self, name, value, want):
        dtype = formats.dtype_named(name)
        assert_identical(formats.rounded(value, dtype), np.array(want, dtype))

    def test_ulp_is_clamped_at_both_ends(self):
        ulp = formats.FORMATS[formats.FLOAT16].ulp(np.array([0, 1e-9, 0.99, -1, 1e9]))
        self.assertEqual(ulp.tolist(), [2.0**-24, 2.0**-24, 2.0**-11, 2.0**-10, 32])

    @parameterized.parameters(
        ("HALF", "float16"),
        ("F16", "float16"),
        ("i8", "int8"),
        ("c64", "complex64"),
        (np.float32, "float32"),
    )
    def test_names(self, spec, name):
        self.assertEqual(formats.dtype_named(spec).name, name)

    def test_unknown_name_suggests(self):
        with self.assertRaisesRegex(UsageError, "did you mean float32"):
            formats.dtype_named("flaot32")


class NotationTest(parameterized.TestCase):
    @hypothesis.settings(derandomize=True, max_examples=400, deadline=None, database=None)
    @hypothesis.given(st.sampled_from(formats.DTYPES[:-1]), st.binary(min_size=16, max_size=16))
    def test_text_reads_back(self, dtype, data):
        if formats.width(dtype) < 8:
            data = bytes([data[0] % 2 ** formats.width(dtype)])
        value = np.frombuffer(data, dtype)[0]
        for write in (notation.decimal, notation.hexadecimal):
            assert_identical(notation.parse(write(value), dtype), value)

    def test_a_decimal_is_rounded_once(self):
        beside_a_tie = "1.000488281250000000000000000001"
        self.assertEqual(notation.parse(beside_a_tie, formats.FLOAT16), 1 + 2.0**-10)

    @parameterized.parameters(
        ("1,5", "f32"), ("300", "i8"), ("1.5", "i8"), ("", "f16"), ("2", "bool"), ("8", "i4"),
        ("-1", "u4"), ("nan", "f4e2m1fn"), ("0", "f8e8m0fnu"), ("-2", "f8e8m0fnu"),
    )  # fmt: skip
    def test_bad_text(self, word, dtype):
        with self.assertRaisesRegex(UsageError, "is not a value of"):
            notation.parse(word, formats.dtype_named(dtype))

    @parameterized.parameters(
        ("100", "f4e2m1fn", "large"), ("inf", "f6e2m3fn", "large"), ("1e-50", "f8e8m0fnu", "small")
    )
    def test_strict_reading_refuses_a_clamp(self, word, dtype, size):
        with self.assertRaisesRegex(UsageError, f"is too {size} for"):
            notation.parse(word, formats.dtype_named(dtype), strict=True)

    def test_the_largest_number_is_not_written_as_one_that_is_clamped_to_it(self):
        self.assertEqual(notation.decimal(formats.dtype_named("f6e2m3fn").type(7.5)), "7.5")


class SpaceTest(parameterized.TestCase):
    @parameterized.named_parameters(BYTES)
    def test_a_domain_holds_just_the_values_inside_it(self, fmt):
        every = every_value(fmt)
        wide = formats.widen(every)
        ends = [-math.inf, -1e50, -1.1, -1e-50, -0.0, 0.0, 1e-50, 0.5, 2.9, fmt.max, 1e50, math.inf]
        for low in ends:
            for high in (end for end in ends if end >= low):
                space, want = Space(fmt.dtype, (low, high)), every[(low <= wide) & (wide <= high)]
                if not want.size:
                    self.assertRaisesRegex(UsageError, "holds no", lambda s=space: s.size)
                    continue
                assert_identical(space.at(np.arange(space.size, dtype=np.uint64)), want)
                drawn = np.concatenate([space.specials(), space.draw(32, np.random.default_rng(0))])
                self.assertTrue(space.contains(drawn).all())

    @parameterized.named_parameters(SMALL)
    def test_a_plots_axis_keeps_the_order(self, fmt):
        wide = formats.widen(every_value(fmt))
        places = Axis.over("x", fmt, None, cells=256).position(np.unique(wide[np.isfinite(wide)]))
        self.assertEqual((places[0], places[-1]), (0, 1))
        self.assertTrue((np.diff(places) > 0).all())


if __name__ == "__main__":
    absltest.main()
