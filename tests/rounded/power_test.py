"""The float64 form of pow gives the bits of its integer form, and seldom needs that form."""

from unittest import mock

import jax
import mpmath
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, on_cpu, thorough
from xla_ops import rounded
from xla_ops.conformance.rounded import _powers_at_ties
from xla_ops.numbers import formats
from xla_ops.rounded import _float64, _power

F32 = np.float32
# Bases and exponents whose powers are so near a tie that the float64 value was seen on its wrong side.
HARD = np.uint32(
    [
        [0x21D35223, 0x3F97BECA, 0x3F8D7814, 0x3F9D5FA0, 0x3F5705FC, 0x3F418DB9, 0x402C99DE],
        [0x3FEFB92C, 0x43FF72D5, 0xC4329E37, 0xC3CA2088, 0xC3CC4E62, 0x43842F90, 0x42AFF7E9],
    ]
).view(F32)


def all_pairs(xs, ys):
    return np.stack(np.meshgrid(F32(xs), F32(ys))).reshape(2, -1)


def over_the_range(count):
    """Bases of every size, half of them near 1, with powers from underflow to overflow."""
    rng = np.random.default_rng(0)
    x = F32(2 ** (rng.uniform(-149, 128, count) * rng.choice([1, 2.0**-9], count)))
    return np.stack([x, F32(rng.uniform(-152, 129, count) / np.log2(x))])


def short_powers():
    return all_pairs(np.arange(-300, 6000), [-2, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 7, 15])


def special_pairs():
    sizes = [0, 1e-45, 1e-39, 0.5, 1 - 2.0**-24, 1, 1.5, 2, 3, 75, 150, 2**24 - 1, 2**24, 3.4e38]
    values = [sign * size for size in (*sizes, np.inf, np.nan) for sign in (1, -1)]
    # The last is the NaN that marks a doubt.
    return all_pairs(*[np.append(F32(values), _power._IN_DOUBT.view(F32))] * 2)


def every_kind():
    ties = _powers_at_ties(formats.format_of(formats.FLOAT32), np.random.default_rng(0))
    kinds = [HARD, ties, special_pairs(), short_powers(), over_the_range(1 << 15), HARD]
    return np.concatenate(kinds, axis=1, dtype=F32)


@np.errstate(over="ignore")
def in_integers(x, y):
    """Runs the integer form in NumPy, so that it owes nothing to the compiler."""
    return _power.pow(x.view("u4"), y.view("u4"), formats.FLOAT32).view(F32)


def assert_same_bits(found, want):
    np.testing.assert_array_equal(np.asarray(found).view("u4"), want.view("u4"))


def in_doubt(x, y):
    with jax.enable_x64(True):
        return jax.jit(_power._pow_or_doubt)(x.view("u4"), y.view("u4")) == _power._IN_DOUBT


class PowerTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        if not on_cpu():
            self.skipTest("the fast paths are the CPU's")

    @parameterized.parameters(False, True)
    @thorough(except_for=["0"])
    def test_it_gives_the_bits_of_the_integer_form(self, fast_math):
        x, y = every_kind()
        self.assertNotEqual(x.size % _power._BLOCK, 0)
        power = jax.jit(rounded.pow, compiler_options={"xla_cpu_enable_fast_math": fast_math})
        assert_same_bits(power(x, y), in_integers(x, y))

    def test_hard_pairs_are_in_doubt_and_common_ties_are_not(self):
        doubts = np.asarray(in_doubt(*np.concatenate([HARD, short_powers()], axis=1)))
        self.assertTrue(doubts[: HARD.shape[1]].all())
        self.assertLess(doubts[HARD.shape[1] :].sum(), 4)

    @thorough
    def test_too_small_an_error_bound_is_noticed(self):
        with mock.patch.object(_power, "_ERROR_ULPS", 0), jax.enable_x64(True):
            found = jax.jit(lambda x, y: _power._pow_or_doubt(x, y))(*HARD.view("u4"))
        self.assertTrue((np.asarray(found) != in_integers(*HARD).view("u4")).any())

    @thorough
    def test_the_float64_value_is_within_its_error_bound(self):
        def unrounded(x, y):
            with mock.patch.object(_float64, "lifted", wraps=_float64.lifted) as lifted:
                _power._pow_or_doubt(x, y)
            return lifted.call_args.args[0]

        x, y = over_the_range(4000)
        with jax.enable_x64(True), mpmath.workprec(100):
            values = np.asarray(jax.jit(unrounded)(x.view("u4"), y.view("u4")))
            rows = zip(x.tolist(), y.tolist(), values.tolist(), strict=True)
            gaps = [float(abs(mpmath.power(a, b) - value)) for a, b, value in rows]
        self.assertLess(max(gaps / np.spacing(values)), _power._ERROR_ULPS)

    def test_a_subnormal_base_has_its_slope_in_the_exponent(self):
        slope = jax.jit(jax.grad(lambda x, y: rounded.pow(x, y).sum(), 1))
        base = float(np.float32(1e-40))
        for length in (_power._BLOCK - 1, _power._BLOCK):
            got = slope(*(np.full(length, value, np.float32) for value in (base, 0.5)))
            np.testing.assert_allclose(got, base**0.5 * np.log(base), rtol=1e-6)

    @thorough
    def test_doubts_are_settled_under_transformations(self):
        x, y = np.tile(HARD, 5)
        table = in_integers(*np.broadcast_arrays(x[:, None], y))
        assert_same_bits(jax.vmap(rounded.pow, (0, None))(x, y), table)
        self.assertGreater(table.size, _power._BLOCK)
        assert_same_bits(jax.jit(lambda: rounded.pow(x[:, None], y))(), table)
        assert_same_bits(jax.vjp(rounded.pow, x[:, None], y)[0], table)
        assert_identical(rounded.pow(x[:0], y[:0]), x[:0])


if __name__ == "__main__":
    absltest.main()
