import io
from contextlib import redirect_stderr
from unittest import mock

import hypothesis
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import strategies as st
from jax import lax, nn

import xla_ops
from tests.helpers import assert_identical, cases, check, planted, replace_op, stepped, thorough
from xla_ops import derivative, ops, testing
from xla_ops.engine import progress
from xla_ops.engine.inputs.choices import Sample
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.measure import prepare
from xla_ops.engine.references.answers import answer
from xla_ops.numbers import formats


def gelu(x):
    return 0.5 * x * (1 + lax.erf(x / jnp.sqrt(2.0)))


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


ACTIVATIONS = [
    ("_sigmoid", nn.sigmoid, sigmoid),
    ("_softplus", nn.softplus, lambda x: mp.log1p(mp.exp(x))),
    ("_silu", nn.silu, lambda x: x * sigmoid(x)),
    ("_elu", nn.elu, lambda x: x if x > 0 else mp.expm1(x)),
    ("_mish", nn.mish, lambda x: x * mp.tanh(mp.log1p(mp.exp(x)))),
    ("_gelu_tanh", nn.gelu, lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3))),
    ("_gelu_exact", lambda x: nn.gelu(x, approximate=False), lambda x: x * mp.ncdf(x)),
    ("_gelu_textbook", gelu, lambda x: x * mp.ncdf(x)),
]


class ValuesTest(parameterized.TestCase):
    @parameterized.named_parameters(ACTIVATIONS)
    def test_activations_and_their_derivatives_match_mpmath(self, formula, exact):
        x = np.array([-36.5, -13.0625, -7.25, -1, -1e-3, 0.3, 5.5, 30])
        with mp.workprec(400):
            values = [float(exact(mp.mpf(point))) for point in x]
            slopes = [float(mp.diff(exact, mp.mpf(point))) for point in x]
        np.testing.assert_array_equal(xla_ops.reference(formula, x), values)
        np.testing.assert_array_equal(xla_ops.reference(derivative(formula), x), slopes)

    def test_gelu_in_the_far_tail_of_bfloat16(self):
        x = np.unique(formats.rounded(-np.geomspace(4, 1e38, 4000), formats.BFLOAT16))
        with mp.workprec(200):
            want = [
                float(point * mp.ncdf(point)) if point > -40 else -0.0 for point in map(float, x)
            ]
        assert_identical(xla_ops.reference(gelu, x), formats.rounded(want, formats.BFLOAT16))

    @parameterized.parameters(
        (lambda x: jnp.sin(np.pi * x), [1], 0),
        (lambda x: x * (1 / np.sqrt(2)) * np.sqrt(2) - 1, [3], 2),
        (lambda x: x * 0.1, [3], 0.30000000000000004),
        (lambda x: jnp.exp(x) / jnp.exp(x - 1), [1e6], np.e),
        (lambda x: jnp.where(x > 0, x, jnp.floor(x / 3 * 3)), [1], 1),
        (lambda a, b, c: a * b + c, [1 + 2.0**-30, 1 - 2.0**-30, -1], -(2.0**-60)),
        (lambda x, y: ops.hypot(x, y) * 2, [3e300, 4e300], 1e301),
        (lambda x: -(x * 0), [2], -0.0),
        (lambda x: x**-3, [-0.0], -np.inf),
        (lambda x: jnp.sqrt(x) + 1, [-1], np.nan),
    )
    def test_means_the_real_numbers(self, formula, inputs, want):
        assert_identical(xla_ops.reference(formula, *np.float64(inputs)), np.float64(want))

    def test_a_lone_op_means_itself(self):
        assert_identical(
            xla_ops.reference(lambda x, y: ops.floor_div(x, y), np.float32(1), 0.1), np.float32(10)
        )
        self.assertEqual(
            xla_ops.reference(lambda x: ops.convert(x, "f16"), np.float32(1)).dtype, np.float16
        )
        assert_identical(
            xla_ops.reference(lambda x, y: x * y, np.int8(16), np.int8(17)), np.int8(16)
        )

    def test_a_condition_gives_bools(self):
        m = xla_ops.measure(lambda x: x >= 2, like=lambda x: (x * x > 4) & (x > 0), dtype="f16")
        self.assertEqual((m.faults["wrong"].count, m.faults["wrong"].witness.inputs), (1, (2,)))

    def test_what_never_resolves_is_counted_and_never_passes(self):
        def formula(x):
            return jnp.floor(x * (jnp.sin(x - 3) ** 2 + jnp.cos(x - 3) ** 2))

        arguments = {"like": formula, "inputs": (np.float32([1, 1.5, 3]),)}
        m = xla_ops.measure(jnp.floor, **arguments)
        self.assertEqual((m.count, m.undecided), (2, 1))
        self.assertRaisesRegex(
            AssertionError, "undecided", testing.assert_accurate, jnp.floor, max_ulp=9, **arguments
        )
        self.assertRaisesRegex(ValueError, "undecided", xla_ops.reference, formula, np.float32(1))

    @parameterized.parameters(
        (lambda x: x.astype(np.float16) + x, "`convert_element_type`.*narrowing"),
        (lambda x: lax.bitcast_convert_type(x, np.int64) * 1.0, "`bitcast_convert_type`"),
        (lambda x: lax.fori_loop(0, 3, lambda _, y: y * y, x), "`scan`"),
        (lambda x: jnp.polyval(np.arange(40.0), x), "textbook formula"),
        (lambda x: ops.nextafter(x, 1.0) + 1, "`nextafter`"),
        (lambda x: (x, x), "one scalar"),
        (np.exp, "must be a JAX formula"),
        (eval(f"lambda {', '.join('abcdefghijklmnopq')}: a"), "one to 16 operands"),
    )
    def test_refuses_by_name(self, formula, message):
        self.assertRaisesRegex(ValueError, message, xla_ops.measure, jnp.exp, like=formula)


UNARY = [
    "exp",
    "log",
    "sqrt",
    "tanh",
    "sin",
    "abs",
    "neg",
    "erfc",
    "log1p",
    "logistic",
    "cosh",
    "floor",
    "atanh",
    "rsqrt",
]
BINARY = ["add", "sub", "mul", "div", "maximum", "pow", "hypot"]
FORMULAS = st.recursive(
    st.sampled_from(
        [
            lambda x: x,
            lambda x: x,
            *(lambda x, c=c: jnp.full_like(x, c) for c in (0, 1, -2, 0.3, 1e30)),
        ]
    ),
    lambda parts: st.one_of(
        st.builds(
            lambda name, f: lambda x: getattr(ops, name)(f(x)), st.sampled_from(UNARY), parts
        ),
        st.builds(
            lambda name, f, g: lambda x: getattr(ops, name)(f(x), g(x)),
            st.sampled_from(BINARY),
            parts,
            parts,
        ),
        st.builds(lambda f, g: lambda x: jnp.where(f(x) > g(x), f(x), -x), parts, parts),
    ),
    max_leaves=5,
)


class FormsAgreeTest(parameterized.TestCase):
    def assert_agree(self, formula, size):
        reference = answer(formula, [formats.FLOAT32]).reference
        operands = next(Sample([Space(formats.FLOAT32)], size, None, 0).chunks())
        exact = reference.settle(operands, formats.FLOAT32)
        fast, want = formats.widen(reference.rounded(operands, formats.FLOAT32)), exact.want[0]
        same = formats.identical(fast, want) | (
            (exact.either_sign[0] | reference.partial) & (fast == want)
        )
        wrong = ~same & np.isfinite(exact.margin[0])
        self.assertFalse(
            wrong.any(),
            (
                jax.make_jaxpr(formula)(1.0),
                operands[0][wrong][:3],
                fast[wrong][:3],
                want[wrong][:3],
            ),
        )

    @parameterized.named_parameters(ACTIVATIONS)
    @thorough(except_for=["silu"])
    def test_activations(self, formula, _):
        self.assert_agree(formula, 2000)
        self.assert_agree(derivative(formula), 500)

    @hypothesis.settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @hypothesis.given(FORMULAS)
    @thorough
    def test_random_formulas(self, formula):
        self.assert_agree(formula, 120)


class SweepTest(parameterized.TestCase):
    @parameterized.named_parameters(ACTIVATIONS)
    @thorough
    def test_the_device_and_the_host_agree(self, formula, _):
        for centre in (1e-20, -3, -95, 20, -1e20):
            ends = sorted(
                map(float, stepped(np.float32([centre] * 2), np.array([-35_000, 35_000])))
            )
            experiment = prepare(formula, like=formula, inputs="all", domain=ends)
            swept, plain = experiment.measure(), experiment.measure(host_only=True)
            self.assertEqual(
                {k: f.count for k, f in swept.faults.items()},
                {k: f.count for k, f in plain.faults.items()},
            )
            self.assertAlmostEqual(
                swept.max_ulp, plain.max_ulp, delta=max(0.01, plain.max_ulp / 1000)
            )

    @parameterized.parameters(
        (lambda x: jnp.where(x == 0.100000001490116119384765625, 1, x),),
        (lambda x: x + jnp.exp(-(((x - 0.1) * 1e7) ** 2)),),
        (lambda x: x + 1e-9 / (1e-9 + ((x - 0.1) * 1e3) ** 2) ** 1 * jnp.exp(-abs(x - 0.1) * 1e7),),
        (lambda x: x + jnp.maximum(0, 1 - abs(x - 0.1) * 1e7),),
    )
    @thorough(except_for=["0"])
    def test_a_feature_between_the_samples_is_not_missed(self, formula):
        m = xla_ops.measure(lambda x: x, like=formula, inputs="all", domain=(0.0995, 0.1005))
        self.assertAlmostEqual(m.worst.inputs[0], 0.1, delta=2e-7)
        self.assertGreater(m.max_ulp, 1e6)

    def test_finds_one_wrong_result(self):
        fn = planted(nn.silu, -1e20, 0.0)
        self.assertEqual(
            xla_ops.measure(fn, like=nn.silu, inputs="all", domain=(-1e21, -1e19))
            .faults["flushed"]
            .count,
            1,
        )

    @thorough
    def test_a_long_run_says_so_at_once(self):
        with (
            redirect_stderr(io.StringIO()) as said,
            mock.patch.object(progress, "bar", side_effect=KeyboardInterrupt),
        ):
            self.assertRaises(
                KeyboardInterrupt,
                xla_ops.measure,
                jnp.sin,
                like=lambda x: jnp.sin(x / 3),
                inputs="all",
            )
        self.assertRegex(said.getvalue(), r"about .* (hours|min)")


class DerivativeTest(parameterized.TestCase):
    @parameterized.named_parameters(
        cases(lambda op, dtype: dtype == formats.FLOAT64 and any(op.gradients))
    )
    @thorough(except_for=["abs_float64", "asin_float64", "atanh_float64"])
    def test_each_rule_matches_differences_of_the_op(self, op, dtype):
        def operands(values):
            return [np.array(v).astype(d) for v, d in zip(values, op.operands(dtype), strict=True)]

        for point in ([0.3, 1.7, 0.6, 0.4], [2.3, 1.7, 0.6, 0.4]):
            point = np.float64(point[: op.arity])
            for argnum, step in enumerate(1e-6 * np.eye(op.arity)):
                if op.gradients[argnum]:
                    ends = [
                        xla_ops.reference(op.name, *operands(point + side * step))
                        for side in (1, -1)
                    ]
                    slope = xla_ops.reference(derivative(op.name, argnum), *operands(point))
                    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, 1e-7, 1e-8)

    def test_a_nan_gradient_shows_though_jax_gives_it_for_the_formula_too(self):
        slope = derivative(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0))
        negative_normals = 30 * 1024
        self.assertEqual(
            xla_ops.measure(slope, like=slope, dtype="f16").faults["nan"].count, negative_normals
        )

    def test_a_wrong_custom_rule_is_not_its_own_reference(self):
        sine = jax.custom_jvp(lambda x: jnp.sin(x))
        sine.defjvps(lambda dx, _, x: 0 * dx)
        self.assertGreater(
            xla_ops.measure(derivative(sine), like=derivative(sine), dtype="f16").max_ulp, 1000
        )

    @parameterized.parameters(nn.relu, nn.relu6, jnp.abs, nn.leaky_relu)
    def test_any_result_is_right_at_a_kink(self, fn):
        testing.assert_accurate(derivative(fn), like=derivative(fn), dtype="f16", max_ulp=0.5)

    def test_kinks_that_cancel_leave_a_derivative(self):
        self.assertEqual(xla_ops.reference(derivative(nn.softplus), np.float32(0)), 0.5)

    def test_a_second_derivative_and_a_second_operand(self):
        self.assertEqual(
            xla_ops.reference(derivative(derivative(lambda x: x**3)), np.float32(2)), 12
        )
        assert_identical(
            derivative("mul", 1)(np.float32([2, 3]), np.float32(5)), np.float32([2, 3])
        )

    def test_the_full_check_catches_a_wrong_gradient(self):
        replace_op(self, "exp", lambda x: lax.stop_gradient(ops.exp(x)))
        with mock.patch("xla_ops.conformance.cases.inputs_of", lambda *_: 1000):
            report = check("exp", "f64", depth="full")
        self.assertEqual(
            {r.context: r.verdict for r in report.results}, {"jit": "pass", "grad_x": "fail"}
        )
        self.assertIn("--derivative 0", report.results[1].findings[0].command)


if __name__ == "__main__":
    absltest.main()
