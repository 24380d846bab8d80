"""Holds the references of jax.scipy.special's unary functions, and their slopes, against mpmath."""

from math import inf, nan, pi

import jax.scipy.special as jsp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, thorough
from xla_ops import catalog
from xla_ops.catalog.named_functions import OPS
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.references.answers import answer
from xla_ops.numbers import formats, intervals


def erfcx(x):
    if x < 1e6:
        return mp.exp(x * x) * mp.erfc(x) if x > -100 else mp.inf
    # mpmath's erfc fails far out, where each term of this series adds 36 bits or more.
    return mp.fsum(mp.fac2(2 * k - 1) / (-2 * x * x) ** k for k in range(12)) / (x * mp.sqrt(mp.pi))


def ndtr(x):
    return 1 - ndtr(-x) if x > 0 else erfcx(-x / mp.sqrt(2)) * mp.exp(-x * x / 2) / 2


def log_ndtr(x):
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(ndtr(x))


def ndtri(p):
    if p >= 0.5:
        return -ndtri(1 - p) if p > 0.5 else mp.mpf(0)
    x, step = -mp.sqrt(-2 * mp.log(2 * p)), 1
    while abs(step) > 2 ** (-mp.mp.prec // 2):
        mass = ndtr(x)
        step = mp.log(mass / p) * mass / mp.npdf(x)
        x -= step
    return x


def spence(x):
    if x > 2:
        return -spence(1 / x) - mp.log(x) ** 2 / 2
    if x < 0.5:
        return mp.pi**2 / 6 - mp.log(x) * mp.log1p(-x) - spence(1 - x)
    return -spence(1 / x) - mp.log(x) ** 2 / 2 if x > 1.5 else mp.polylog(2, 1 - x)


def within(low, high, function):
    return lambda x: function(x) if low < x < high else mp.nan


MPMATH = {
    "erfcx": erfcx,
    "dawsn": lambda x: x * mp.hyp1f1(1, 1.5, -x * x),
    "ndtr": ndtr,
    "log_ndtr": log_ndtr,
    "ndtri": within(0, 1, ndtri),
    "logit": within(0, 1, lambda p: mp.log(p / (1 - p))),
    "entr": lambda x: -x * mp.log(x) if x > 0 else -mp.inf,
    "gamma": lambda x: mp.nan if x < 0 and mp.isint(x) else mp.gamma(min(x, 1000)),
    "i0": lambda x: mp.besseli(0, abs(x)),
    "i0e": lambda x: mp.besseli(0, abs(x)) * mp.exp(-abs(x)),
    "i1": lambda x: mp.besseli(1, abs(x)) * mp.sign(x),
    "i1e": lambda x: mp.besseli(1, abs(x)) * mp.exp(-abs(x)) * mp.sign(x),
    "exp1": within(0, inf, mp.e1),
    "expi": mp.ei,
    "spence": within(0, inf, spence),
}


def inputs(op, dtype, count):
    """Hard inputs and random ones, without those that `test_special_values` has."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        hard = formats.rounded(op.hard(formats.FORMATS[dtype], rng)[0], dtype)
        x = np.concatenate([hard, Space(dtype).specials(), Space(dtype).draw(count, rng)])
        wide = np.unique(formats.widen(x))
    pole = (wide == 1) & (op.name in ("ndtri", "logit"))
    return wide[np.isfinite(wide) & (wide != 0) & ~pole].astype(dtype)


class MpmathTest(parameterized.TestCase):
    def assert_rounds_to(self, x, got, function):
        """No neighbour of a result is nearer to mpmath's value."""
        fmt = formats.FORMATS[got.dtype]
        below, above = (formats.widen(fmt.unrank(fmt.rank(got) + step)) for step in (-1, 1))
        table = np.stack([formats.widen(x), formats.widen(got), below, above], axis=1)
        # Rounding treats an infinity as the next power of two.
        top = mp.mpf(2) ** (fmt.emax + 1)
        for at, *results in table.tolist():
            exact = function(mp.mpf(at))
            self.assertEqual(bool(mp.isnan(exact)), np.isnan(results[0]), at)
            if not mp.isnan(exact):
                exact, best, *others = (
                    max(min(value, top), -top) for value in (exact, *results) if value == value
                )
                slack = abs(exact) * 2.0**-120
                self.assertLessEqual(
                    abs(exact - best), min(abs(exact - o) for o in others) + slack, at
                )

    @parameterized.named_parameters(
        (f"_{op.name}_{dtype}", op, dtype) for op in OPS for dtype in op.dtypes
    )
    @thorough(except_for=["dawsn_bfloat16", "dawsn_float16", "dawsn_float32"])
    def test_value(self, op, dtype):
        x = inputs(op, dtype, 64)
        got = xla_ops.reference(op.name, x)
        assert_identical(op.real.rounded_exactly([x], dtype), got)
        with mp.workprec(160):
            self.assert_rounds_to(x, got, MPMATH[op.name])

    @parameterized.named_parameters((f"_{op.name}", op) for op in OPS)
    def test_slope(self, op):
        x = inputs(op, formats.FLOAT64, 200)
        x = x[(np.abs(x) > 1e-6) & (np.abs(x) < 25) & np.isfinite(xla_ops.reference(op.name, x))]
        x = x[:: x.size // 24]
        slope = answer(xla_ops.derivative(op.name), [formats.FLOAT64]).reference
        # Enough for ndtr(25), which is within 2^-450 of 1.
        with mp.workprec(700 if op.name == "ndtr" else 160):
            self.assert_rounds_to(
                x, slope.decided([x], formats.FLOAT64), lambda at: mp.diff(MPMATH[op.name], at)
            )


class FormulaTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{op.name}", op) for op in OPS)
    @np.errstate(all="ignore")
    def test_the_curve_encloses_it(self, op):
        rng = np.random.default_rng(0)
        x = formats.widen(inputs(op, formats.FLOAT32, 200))
        x = rng.choice(x, 300)
        low, high = (x + side * np.abs(x) * 2.0 ** -rng.uniform(-1, 30, x.size) for side in (-1, 1))
        box = op.enclose(op.real, intervals.between(low, high))
        self.assertGreater(np.mean(~box.unknown), 0.3)
        for point in (low, x, high):
            exact = op.real.decided([point], formats.FLOAT64)
            inside = ((box.low <= exact) & (exact <= box.high)) | (box.nan & np.isnan(exact))
            self.assertEmpty(point[~inside & ~box.unknown])

    @parameterized.parameters(
        ("i0", 0, 0), ("i1", 0, 0.5), ("i1e", 0, 0.5), ("spence", 1, -1), ("dawsn", 0, 1),
        ("i0e", 0, nan), ("entr", 0, nan), ("spence", 0, nan), ("gamma", -2, nan), ("ndtri", 1, nan),
    )  # fmt: skip
    def test_slopes_at_gaps_and_breaks(self, name, x, want):
        slope = answer(xla_ops.derivative(name), [formats.FLOAT32]).reference
        np.testing.assert_array_equal(slope.decided([np.float32([x])], formats.FLOAT32), [want])


class ValuesTest(parameterized.TestCase):
    @parameterized.parameters(
        ("erfcx", [inf, 1, 1, 0.0]), ("dawsn", [-0.0, -0.0, 0.0, 0.0]), ("ndtr", [0.0, 0.5, 0.5, 1]),
        ("log_ndtr", [-inf, -np.log(2), -np.log(2), -0.0]), ("ndtri", [nan, -inf, -inf, nan]),
        ("logit", [nan, -inf, -inf, nan]), ("entr", [-inf, 0.0, 0.0, -inf]),
        ("gamma", [nan, -inf, inf, inf]), ("i0", [inf, 1, 1, inf]), ("i0e", [0.0, 1, 1, 0.0]),
        ("i1", [-inf, -0.0, 0.0, inf]), ("i1e", [-0.0, -0.0, 0.0, 0.0]), ("exp1", [nan, inf, inf, 0.0]),
        ("expi", [-0.0, -inf, -inf, inf]), ("spence", [nan, pi**2 / 6, pi**2 / 6, -inf]),
    )  # fmt: skip
    def test_special_values(self, name, want):
        self.assert_gives(name, [-inf, -0.0, 0.0, inf, nan], [*want, nan])

    @parameterized.parameters(
        ("ndtri", [0.5, 1], [0.0, inf]),
        ("logit", [0.5, 1], [0.0, inf]),
        ("entr", [1], [-0.0]),
        ("spence", [1], [0.0]),
        ("gamma", [-1, 1, 5, -200.5], [nan, 1, 24, -0.0]),
    )
    def test_zeros_and_poles(self, name, x, want):
        wide = (formats.FLOAT32, formats.FLOAT64)
        self.assert_gives(name, x, want, wide if name == "gamma" else None)

    def assert_gives(self, name, x, want, dtypes=None):
        op = catalog.ALL[name]
        for dtype in dtypes or op.dtypes:
            for form in (op.real.rounded, op.real.rounded_exactly):
                assert_identical(form([np.array(x, dtype)], dtype), formats.rounded(want, dtype))

    def test_inputs_from_public_bug_reports(self):
        assert_identical(
            xla_ops.reference(jsp.spence, np.float32(2.0**127)),
            np.float32(float.fromhex("-0x1.e48844p+11")),
        )
        assert_identical(xla_ops.reference(jsp.exp1, np.float32(inf)), np.float32(0))

    @parameterized.named_parameters((f"_{op.name}", op) for op in OPS)
    def test_few_float32_inputs_need_arb(self, op):
        x = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
        fast = op.real.estimate([x], formats.FLOAT32)
        doubt = fast.rounding_in_doubt() | fast.binade_in_doubt(formats.FORMATS[formats.FLOAT32])
        self.assertLess(doubt.sum(), 10)


if __name__ == "__main__":
    absltest.main()
