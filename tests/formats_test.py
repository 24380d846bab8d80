import hypothesis
import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import strategies as st

from tests.helpers import assert_identical
from xla_ops import formats, notation
from xla_ops.errors import UsageError
from xla_ops.inputs.spaces import Space

SMALL = [(f"_{dtype}", fmt) for dtype, fmt in formats.FORMATS.items() if dtype.itemsize <= 2]


def every_value(fmt):
    half = 1 << (8 * fmt.dtype.itemsize - 1)
    return fmt.unrank(np.arange(-half, half))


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
        assert_identical(fmt.round(ties), np.where(formats.bits(below) % 2, above, below))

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
        value = np.frombuffer(data, dtype)[0]
        for write in (notation.decimal, notation.hexadecimal):
            assert_identical(notation.parse(write(value), dtype), value)

    def test_a_decimal_is_rounded_once(self):
        beside_a_tie = "1.000488281250000000000000000001"
        self.assertEqual(notation.parse(beside_a_tie, formats.FLOAT16), 1 + 2.0**-10)

    @parameterized.parameters(
        ("1,5", "f32"), ("300", "i8"), ("1.5", "i8"), ("", "f16"), ("2", "bool")
    )
    def test_bad_text(self, word, dtype):
        with self.assertRaisesRegex(UsageError, "is not a value of"):
            notation.parse(word, formats.dtype_named(dtype))


class NewFormatTest(parameterized.TestCase):
    @parameterized.parameters(ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e3m2fn)
    def test_one_record_orders_a_format_that_is_narrower_than_its_storage(self, scalar_type):
        fmt = formats.float_format(scalar_type, has_inf=False)
        with absltest.mock.patch.dict(formats.FORMATS, {fmt.dtype: fmt}):
            space = Space(fmt.dtype)
            values = space.at(np.arange(space.size, dtype=np.uint64))
        self.assertEqual((values.size, float(values[0])), (2**fmt.bits, -fmt.max))
        self.assertEqual(values.tolist(), sorted(values.tolist()))
        np.testing.assert_array_equal(np.diff(fmt.rank(values)), 1)


if __name__ == "__main__":
    absltest.main()
