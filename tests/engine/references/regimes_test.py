"""The quick ways to a formula's values, against Arb on the formula as it is written."""

from unittest import mock

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.numpy import exp, log, log1p, sqrt, tanh

import xla_ops
from benchmarks.textbook import FORMULAS
from tests.helpers import planted, thorough
from xla_ops import derivative
from xla_ops.engine.references.answers import answer
from xla_ops.engine.sweep import blocks
from xla_ops.numbers import balls, formats

F32 = formats.FLOAT32
STARTS = np.arange(0, 2**32, 4096).astype(np.uint32)
OTHERS = {
    "log_of_exp": lambda x: log(exp(x)),
    "log_of_sigmoid": lambda x: -log(1 - jax.nn.sigmoid(x)),
    "log_of_softplus": lambda x: log(log1p(exp(x))),
    "log_of_erf": lambda x: log(0.5 * (1 + lax.erf(x / sqrt(2.0)))),
    "sech_squared": lambda x: 1 - tanh(x) ** 2,
    "exprel": lambda x: (exp(x) - 1) / x,
    "high_powers": lambda x: x**9 / (1 + x**8),
    "root_of_exp": lambda x: sqrt(1 + exp(2 * x)) / (1 + exp(x)),
    "two_rates": lambda x: log(2.0**x + 3.0**x),
    "tanh_of_exp": lambda x: x * tanh(exp(x)),
    "log_log": lambda x: log(1 - exp(-exp(x))),
    "gumbel": lambda x: exp(-x - exp(-x)),
    "tanhshrink": lambda x: x - tanh(x),
}
EVERY = {name.replace(" ", "_"): like for name, (_, like) in FORMULAS.items()} | OTHERS
UNARY = [
    *(exp, log, log1p, sqrt, tanh, jnp.expm1, jnp.cosh, jnp.sinh, jnp.cos, jnp.abs, jnp.cbrt),
    *(jnp.exp2, jnp.log2, jnp.negative, jnp.square, jnp.sign, jnp.arctan, lax.erf, lax.erfc),
    *(lax.rsqrt, jax.nn.sigmoid, lambda x: x**-1.5, lambda x: 1 - x, lambda x: x + 1),
]
BINARY = [
    *(jnp.add, jnp.add, jnp.subtract, jnp.subtract, jnp.multiply, jnp.divide, jnp.maximum),
    *(jnp.hypot, jnp.power, lambda a, b: jnp.where(a < b, a, 3 * b)),
]


def random_formula(rng, depth, arity):
    if not depth:
        index, factor = rng.integers(arity), float(rng.choice([1, 1, -1, 2, 0.3]))
        return lambda *x: factor * x[index]
    choices, count = (UNARY, 1) if rng.random() < 0.6 else (BINARY, 2)
    op = choices[rng.integers(len(choices))]
    args = [
        random_formula(rng, rng.integers(max(depth - 2, 0), depth), arity) for _ in range(count)
    ]
    return lambda *x: op(*(arg(*x) for arg in args))


def spread(rng, count=60):
    patterns = rng.integers(0, 2**32, count).astype(np.uint32).view(F32)
    middle = rng.choice([-1, 1], count) * 2 ** rng.uniform(-14, 11, count)
    return rng.permutation(np.concatenate([patterns, middle.astype(F32)]))


class EstimatesTest(parameterized.TestCase):
    @np.errstate(all="ignore")
    def assert_holds(self, reference, operands):
        """Each estimate is within its margin, and on the side of a power of two that it claims."""
        rough = reference.estimate(operands, F32)
        wide = [*map(formats.widen, operands)]
        fmt, bounds = formats.FORMATS[F32], (-np.inf, np.inf)
        exact = balls.settle(reference.exact, wide, fmt, parts=1, bounds=bounds, thorough=True)
        a, b = ((v.units + v.residue) * v.ulp for v in (rough, exact))
        right = (np.abs(a - b) <= (1.1 * rough.margin + 2.0**-26) * rough.ulp) | (a == b)
        right |= np.isnan(a) & np.isnan(b)
        # Arb takes a value for a power of two if 5,120 bits cannot part them.
        sure = ~rough.rounding_in_doubt() & ~rough.binade_in_doubt(fmt) & (exact.residue != 0)
        same = (rough.ulp == exact.ulp) & (rough.want == exact.want)
        signed = (np.signbit(rough.want) == np.signbit(exact.want)) | reference.partial
        right &= ~(sure & np.isfinite(b)) | (same & signed)
        right |= (rough.margin > 1) | np.isinf(exact.margin)
        self.assertTrue(right.all(), ([x[~right[0]] for x in operands], a[~right], b[~right]))
        return rough

    @parameterized.named_parameters(
        (f"_{name}{mark}", wrap(like))
        for name, like in EVERY.items()
        for mark, wrap in (("", lambda f: f), ("_slope", derivative))
    )
    @thorough(except_for=["log_of_softplus", "mish_slope"])
    def test_a_textbook_formula_needs_no_arb(self, like):
        plain, x = answer(like, [F32]).reference, spread(np.random.default_rng(0), 40)
        self.assertLess(self.assert_holds(plain, [x]).rounding_in_doubt().mean(), 0.05)
        # One binade in nine, and all of those near 1.
        binades = (STARTS >> 23) % 256
        starts = STARTS[(binades % 9 == 4) | (abs(binades - 130.0) < 8)]
        ready = plain.for_blocks(starts)
        self.assert_holds(ready, [x])
        self.assertLess(np.sum(~ready.smooth(formats.widen(starts.view(F32)), None)), 200)

    @parameterized.parameters("relu", "soft_sign", "squareplus", "sigmoid", "mish")
    def test_the_device_screens_what_is_all_but_a_power_of_two(self, name):
        starts = STARTS[1000::2048]
        for like in (FORMULAS[name][1], derivative(FORMULAS[name][1])):
            ready = answer(like, [F32]).reference.for_blocks(starts)
            self.assertGreater(blocks.fit(ready, starts).fits.mean(), 0.98)

    @parameterized.parameters(range(40))
    @thorough(except_for=["0", "1", "2"])
    def test_a_random_formula(self, seed):
        rng, arity = np.random.default_rng(seed), 1 + (seed % 4 == 3)
        formula = random_formula(rng, 4, arity)
        like = derivative(formula) if seed % 4 == 2 else formula
        reference = answer(like, [F32] * arity).reference
        operands = [spread(rng, 30) for _ in range(arity)]
        self.assert_holds(reference, operands)
        if arity == 1:
            self.assert_holds(reference.for_blocks(formats.bits(operands[0]) >> 12 << 12), operands)

    def test_the_sign_of_what_arb_cannot_see(self):
        x, formula = np.float32([1e9]), OTHERS["sech_squared"]
        m = xla_ops.measure(lambda x: x * -0.0, like=formula, inputs=(x,))
        self.assertEqual((m.undecided, [*m.faults]), (0, ["flushed"]))

    @parameterized.product(
        formula=[lambda x: 1 / (1 + exp(-x)), lambda x: 1 - exp(-exp(x))],
        dtype=[F32, formats.FLOAT64],
    )
    def test_the_ulp_just_below_one(self, formula, dtype):
        below, x = np.nextafter(dtype.type(1), 0), np.array([1e5], dtype)
        m = xla_ops.measure(lambda x: x * 0 + below, like=formula, inputs=(x,))
        self.assertAlmostEqual(m.max_ulp, 1)

    def test_a_term_that_mpmath_loses_at_first(self):
        like = xla_ops.host(lambda x: mpmath.log(1 + mpmath.exp(x)), numbers="mpmath")
        x = np.float64([-150, -300, -700])
        np.testing.assert_allclose(xla_ops.reference(like, x), np.exp(x), 1e-15)

    @parameterized.parameters("softplus", "mish", "squareplus")
    @thorough(except_for=["0"])
    def test_a_search_seldom_asks_arb(self, name):
        fn, like = map(derivative, FORMULAS[name])
        with mock.patch.object(balls, "evaluate", wraps=balls.evaluate) as evaluate:
            m = xla_ops.measure(fn, like=like)
        self.assertLess(sum(call.args[1][0].size for call in evaluate.mock_calls), m.count / 50)


class PlantedTest(parameterized.TestCase):
    @parameterized.parameters(
        ("softplus", False, 1e30, 1.000001e30),
        ("log_sigmoid", False, 1e9, 1e-44),
        ("mish", True, 1e20, 1.0000005),
        ("sigmoid", True, 1e9, -1e-44),
        ("sigmoid", True, 1e-20, 0.2500002),
        ("relu", True, -1e-40, 1e-44),
        ("squareplus", False, 1e-20, 0.9999996),
    )
    @thorough(except_for=["1"])
    def test_a_sweep_finds_one_wrong_result(self, name, slope, at, value):
        fn, like = map(derivative, FORMULAS[name]) if slope else FORMULAS[name]
        fn, x = planted(fn, at, value), np.float32([at])
        alone = xla_ops.measure(fn, like=like, inputs=(x,))
        swept = xla_ops.measure(fn, like=like, inputs="all", domain=sorted([at * 0.9, at * 9]))
        self.assertGreater(alone.max_ulp, 3)
        self.assertEqual((swept.max_ulp, swept.worst.inputs), (alone.max_ulp, (x[0],)))

    @thorough
    def test_a_bump_behind_a_level_step_is_not_missed(self):
        def formula(x):
            return 1 + (tanh(25 + ((x - 0.1) * 1e7) ** 2) - 1) * 1e21

        m = xla_ops.measure(jnp.ones_like, like=formula, inputs="all", domain=(0.0995, 0.1005))
        self.assertGreater(m.max_ulp, 1e6)


if __name__ == "__main__":
    absltest.main()
