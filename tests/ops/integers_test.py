"""The integer results that XLA leaves open."""

import jax
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, check, thorough
from xla_ops import ops
from xla_ops.numbers import formats


def table(dtype):
    low, bits = np.iinfo(dtype).min, 8 * dtype.itemsize
    yield from [(name, 7, 0, -1) for name in ("div", "truncate_div", "floor_div")]
    yield from [
        ("remainder", 7, 0, 7),
        ("floor_mod", 7, 0, 7),
        ("left_shift", 1, bits, 0),
        ("left_shift", 1, -1, 0),
    ]
    yield from [
        ("left_shift", 1, bits - 1, 2 ** (bits - 1)),
        ("right_shift", 100, bits, 0),
        ("pow", 3, 64, 3**64),
    ]
    if low:
        yield from [("div", low, -1, low), ("floor_div", low, -1, low), ("remainder", low, -1, 0)]
        yield from [
            ("div", -7, 2, -3),
            ("floor_div", -7, 2, -4),
            ("remainder", -7, 2, -1),
            ("floor_mod", -7, 2, 1),
        ]
        yield from [
            ("right_shift", -8, -1, -1),
            ("pow", -1, -3, -1),
            ("pow", 2, -1, 0),
            ("pow", 0, -1, 0),
        ]


class IntegersTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{dtype}", dtype) for dtype in formats.INTEGERS)
    @thorough
    def test_at_run_time_and_folded(self, dtype):
        names, *columns = zip(*table(dtype), strict=True)
        x, y, want = (
            np.array([n % 2**64 for n in column], np.uint64).astype(dtype) for column in columns
        )

        def each(x, y):
            return [getattr(ops, name)(x[i], y[i]) for i, name in enumerate(names)]

        with jax.enable_x64(True):
            assert_identical(jax.jit(each)(x, y), want)
            assert_identical(jax.jit(lambda: each(x, y))(), want)
        assert_identical(
            [xla_ops.reference(name, x[i], y[i]) for i, name in enumerate(names)], want
        )

    @thorough
    def test_all_pairs_of_8_bit_integers_are_tried(self):
        for result in check(["div", "pow"], ["i8", "u8"]).results:
            self.assertEqual(
                (result.count, result.exhaustive, result.verdict), (65536, True, "pass")
            )

    def test_a_scalar_must_fit(self):
        with self.assertRaisesRegex(ValueError, "300 does not fit int8"):
            ops.add(np.int8(1), 300)
        with self.assertRaisesRegex(TypeError, "Python float"):
            ops.add(np.int8(1), 0.5)


if __name__ == "__main__":
    absltest.main()
