"""Holds the complex circular and hyperbolic functions against mpmath and C99's Annex G."""

import itertools
import math
from math import inf, nan, pi

import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import assert_identical, on_cpu, run_cli, thorough
from xla_ops import catalog
from xla_ops.conformance import config
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.functions import complexes
from xla_ops.numbers.reference import Reference

DIRECT = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
NAMES = (*DIRECT, *(f"a{name}" for name in DIRECT))
CASES = [(f"_{name}_{dtype}", name, dtype) for name in NAMES for dtype in formats.COMPLEXES]

# Annex G in the first quadrant: a row for each real part, and a column for each imaginary one, of
# 0, 2, inf and nan. "~" leaves a sign open, and "." stands for a value that is not special.
# cos(2) and sin(4) are negative.
PARTS = (0, 2, inf, nan)
ANNEX_G = {
    "sinh": """0,0     -0,.      ~0,nan     ~0,nan
               .,0     .,.       nan,nan    nan,nan
               inf,0   -inf,inf  ~inf,nan   ~inf,nan
               nan,0   nan,nan   nan,nan    nan,nan""",
    "cosh": """1,0     .,0       nan,~0     nan,~0
               .,0     .,.       nan,nan    nan,nan
               inf,0   -inf,inf  ~inf,nan   inf,nan
               nan,~0  nan,nan   nan,nan    nan,nan""",
    "tanh": """0,0     0,.       nan,nan    nan,nan
               .,0     .,.       nan,nan    nan,nan
               1,0     1,-0      1,~0       1,~0
               nan,0   nan,nan   nan,nan    nan,nan""",
    "asinh": """0,0    .,90      inf,90     nan,nan
               .,0     .,.       inf,90     nan,nan
               inf,0   inf,0     inf,45     inf,nan
               nan,0   nan,nan   ~inf,nan   nan,nan""",
    "acos": """90,-0   90,.      90,-inf    90,nan
               0,.     .,.       90,-inf    nan,nan
               0,-inf  0,-inf    45,-inf    nan,~inf
               nan,nan nan,nan   nan,-inf   nan,nan""",
    "acosh": """0,90   .,90      inf,90     nan,nan
               .,0     .,.       inf,90     nan,nan
               inf,0   inf,0     inf,45     inf,nan
               nan,nan nan,nan   inf,nan    nan,nan""",
    "atanh": """0,0    0,.       0,90       0,nan
               .,90    .,.       0,90       nan,nan
               0,90    0,90      0,90       0,nan
               nan,nan nan,nan   ~0,90      nan,nan""",
}
DEGREES = {"45": pi / 4, "90": pi / 2}


def joined(real, imag, dtype):
    return formats.join(np.array([real, imag], np.float64), dtype)


def nearest(value, fmt):
    """An mpmath number, correctly rounded."""
    if not value or not mp.isfinite(value):
        return float(value)
    top = mp.frexp(value)[1] - 1
    if not fmt.emin - fmt.precision - 2 < top <= fmt.emax:
        return math.copysign(inf if top > 0 else 0, mp.sign(value))
    quantum = max(top, fmt.emin) - fmt.precision + 1
    size = mp.ldexp(mp.nint(mp.ldexp(abs(value), -quantum)), quantum)
    return math.copysign(inf if size > fmt.max else float(size), mp.sign(value))


def by_mpmath(function, operands, *, nudge):
    """mpmath has no -0, so `nudge` moves a zero part off its axis, by too little to show."""
    dtype, rows = operands[0].dtype, []
    fmt = formats.format_of(dtype)
    hair = mp.ldexp(nudge, 2 * (fmt.emin - 2 * fmt.precision))
    for point in zip(*(operand.tolist() for operand in operands), strict=True):
        parts = [[p or hair * math.copysign(1, p) for p in (z.real, z.imag)] for z in point]
        # Its error is relative to the modulus, or to 1.
        reach = sum(abs(mp.mag(p)) for p in itertools.chain(*parts) if p)
        with mp.workprec(200 + 2 * reach):
            value = mp.mpc(function(*(mp.mpc(*z) for z in parts)))
            rows.append([nearest(value.real, fmt), nearest(value.imag, fmt)])
    return joined(*np.transpose(rows), dtype)


@np.errstate(all="ignore")
def sample(name, dtype, hard_count, random_count):
    rng = np.random.default_rng(0)
    hard = formats.rounded(catalog.ALL[name].hard_complex(formats.format_of(dtype), rng)[0], dtype)
    z = np.concatenate([rng.permutation(hard)[:hard_count], Space(dtype).draw(random_count, rng)])
    return z[np.isfinite(z)]


def assert_agrees_with_mpmath(name, z):
    # At a pole, a nudge does show.
    z = z[~np.isin(z, {"atanh": [1, -1], "atan": [1j, -1j]}.get(name, []))]
    got = xla_ops.reference(name, z)
    if name in DIRECT:
        np.testing.assert_array_equal(got, by_mpmath(getattr(mp, name), [z], nudge=0))
    else:
        assert_identical(got, by_mpmath(getattr(mp, name), [z], nudge=1))


class ValuesTest(parameterized.TestCase):
    @parameterized.named_parameters(CASES)
    @thorough(except_for=["acos_complex128", "acosh_complex64", "asinh_complex128"])
    def test_mpmath(self, name, dtype):
        assert_agrees_with_mpmath(name, sample(name, dtype, 40, 20))

    @parameterized.parameters(*NAMES)
    def test_the_fast_form_is_within_its_error(self, name):
        z, reference = sample(name, formats.COMPLEXES[0], 1000, 1000), catalog.ALL[name].complex
        with np.errstate(all="ignore"):
            fast, error = reference.approximate(formats.widen(z))
            exact = reference.settle([z], fast.dtype, thorough=False).want
            # Far outside complex64's range, only the side matters.
            seen = (np.abs(exact) > 1e-100) & (np.abs(exact) < 1e100)
            self.assertTrue((np.abs(formats.split(fast) - exact) <= error)[seen].all())
        assert_identical(reference.rounded([z], z.dtype), reference.rounded_exactly([z], z.dtype))

    @parameterized.product(name=list(ANNEX_G), dtype=formats.COMPLEXES)
    def test_annex_g(self, name, dtype):
        z = joined(*zip(*itertools.product(PARTS, PARTS), strict=True), dtype)
        exact = catalog.ALL[name].complex.settle([z], dtype)
        for index, cell in enumerate(ANNEX_G[name].split()):
            for part, word in enumerate(cell.split(",")):
                got, is_open = exact.want[part, index], word.startswith("~")
                self.assertEqual(exact.either_sign[part, index], is_open, z[index])
                if word == ".":
                    self.assertTrue(0 < abs(got) < inf, z[index])
                else:
                    want = formats.format_of(dtype).round(DEGREES.get(word, float(word.strip("~"))))
                    self.assertEqual(repr(float(abs(got) if is_open else got)), repr(float(want)))

    @parameterized.parameters(*NAMES)
    def test_annex_g_s_symmetries(self, name):
        dtype = formats.COMPLEXES[1]
        x, y = formats.split(Space(dtype).specials())

        def values(name, real, imag):
            exact = catalog.ALL[name].complex.settle([joined(real, imag, dtype)], dtype)
            return exact.want, exact.either_sign

        want, is_open = values(name, x, y)

        def assert_gives(other):
            assert_identical(*(np.where(is_open, np.abs(a), a) for a in (want, np.array(other))))

        real, imag = values(name, x, -y)[0]
        assert_gives([real, -imag])
        if not name.startswith("acos"):
            assert_gives(values(name, -x, -y)[0] * (1 if name.startswith("cos") else -1))
        if name in ("sin", "cos", "tan", "asin", "atan"):
            real, imag = values(f"{name}h", -y, x)[0]
            assert_gives([real, imag] if name == "cos" else [imag, -real])

    @parameterized.parameters(
        ("acos", (-inf, 2), (pi, -inf)),
        ("acos", (-inf, inf), (3 * pi / 4, -inf)),
        ("acosh", (-inf, -0.0), (inf, -pi)),
        ("acosh", (-inf, inf), (inf, 3 * pi / 4)),
        ("acosh", (-0.0, 0), (0, pi / 2)),
        ("atanh", (1, 0), (inf, 0)),
        ("atan", (-0.0, -1), (-0.0, -inf)),
    )
    def test_poles_and_the_left_half_plane(self, name, z, want):
        for dtype in formats.COMPLEXES:
            assert_identical(xla_ops.reference(name, joined(*z, dtype)), joined(*want, dtype))

    @parameterized.parameters((0.5, 2.0**-53), (1.5, 2.0**-52))
    def test_on_which_side_of_one_tanh_levels_off(self, y, ulp):
        z = np.array([complex(x, y) for x in (30, -3000, 1e300)])
        exact = catalog.ALL["tanh"].complex.settle([z], z.dtype)
        np.testing.assert_array_equal(exact.ulp[0], ulp)


class FormulaStepsTest(parameterized.TestCase):
    """The exact forms that only formulas use."""

    def rounded(self, name, *operands):
        reference = Reference(fast=None, exact=getattr(complexes, name))
        return reference.rounded_exactly(operands, operands[0].dtype)

    @parameterized.product(name=("log1p", "expm1"), dtype=formats.COMPLEXES)
    def test_mpmath(self, name, dtype):
        z = np.concatenate([sample(like, dtype, 30, 15) for like in ("asin", "sinh")])
        z = z[z.imag != 0]
        function = {"log1p": lambda z: mp.log(1 + z), "expm1": lambda z: mp.exp(z) - 1}[name]
        np.testing.assert_array_equal(self.rounded(name, z), by_mpmath(function, [z], nudge=0))

    @parameterized.parameters(*formats.COMPLEXES)
    def test_power_against_mpmath(self, dtype):
        z = sample("asin", dtype, 40, 40)
        z = z[z.imag != 0]
        w = joined(*np.random.default_rng(0).normal(0, 2, (2, z.size)), dtype)
        w.imag[::2] = 0
        np.testing.assert_array_equal(
            self.rounded("power", z, w), by_mpmath(mp.power, [z, w], nudge=0)
        )

    @parameterized.parameters(
        ("log1p", [(-1, -0.0)], (-inf, -0.0)),
        ("log1p", [(-2, -0.0)], (0, -pi)),
        ("log1p", [(nan, inf)], (inf, nan)),
        ("log1p", [(1e-300, 1e-300)], (1e-300, 1e-300)),
        ("expm1", [(-0.0, -0.0)], (-0.0, -0.0)),
        ("expm1", [(-inf, 2)], (-1, 0)),
        ("expm1", [(-1e300, -2)], (-1, -0.0)),
        ("expm1", [(inf, 2)], (-inf, inf)),
        ("power", [(nan, nan), (0, 0)], (1, 0)),
        ("power", [(0, 0), (2, 1)], (0, 0)),
        ("power", [(1, 1), (2, 0)], (0, 2)),
        ("power", [(2, 1), (3, 0)], (2, 11)),
        ("power", [(-4, 0), (0.5, 0)], (0, 2)),
        ("power", [(-4, -0.0), (0.5, 0)], (0, -2)),
        ("power", [(-1, -0.0), (0, 1)], (23.14069263277927, 0)),
        ("power", [(-2, 0), (1e300, 0)], (inf, 0)),
    )
    def test_special_values(self, name, operands, want):
        got = self.rounded(name, *(np.array([complex(*z)]) for z in operands))
        assert_identical(got, np.array([complex(*want)]))


class SubnormalBesideTheCutTest(absltest.TestCase):
    """From a public report on arcsinh."""

    Z = np.complex64([complex(-(2.0**-127), 2)])
    RIGHT = np.complex64([complex(-1.316958, pi / 2)])

    def test_the_right_value(self):
        assert_identical(xla_ops.reference("arcsinh", self.Z), self.RIGHT)

    @thorough
    def test_flushing_does_not_explain_the_wrong_side(self):
        op = catalog.ALL["asinh"]
        results = Ulps(op.complex).judge(Outcome([self.Z], -self.RIGHT.conj(), np.arange(1), (1,)))
        self.assertEmpty(results.judged.faults)
        for name, verdict in (("standard", "fail"), ("cpu", "known")):
            budget = config.load(name).on("0.10.2", "cpu").budget(op, self.Z.dtype)
            self.assertEqual(budget.verdicts(results), [verdict])

    def test_a_check_finds_it(self):
        if not on_cpu():
            self.skipTest("the fault is known on the CPU")
        op = catalog.ALL["asinh"]
        self.assertIn(self.Z[0], sample(op.name, self.Z.dtype, None, 0))
        status, out, _ = run_cli("check", "--op", "asinh", "--dtype", "c64", "--strict")
        self.assertEqual(status, 1)
        self.assertIn("reads a subnormal as zero", " ".join(out.split()))


if __name__ == "__main__":
    absltest.main()
