"""What `compare`'s verdicts mean: each kind of fault fails by its true name, beside a sound twin."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl
from jax.extend import core
from jax.interpreters import mlir

import xla_ops
from tests.helpers import thorough
from tests.kernels.common import BF16, F32, array, running_sum
from xla_ops import compare, explain

ROWS, NARROW_ROWS = array((8, 64), F32), array((8, 64), BF16)
KEEP = np.arange(64) < 50


def with_backward(function, change):
    """The function, with `change` applied to its true gradient."""
    changed = jax.custom_vjp(lambda x: function(x))
    changed.defvjp(
        lambda x: (function(x), x), lambda x, g: (change(jax.vjp(function, x)[1](g)[0], x),)
    )
    return changed


def masked_log_softmax(fill):
    return lambda x: jax.nn.log_softmax(jnp.where(KEEP, x, fill))


def attention(width):
    def function(q, k, v):
        weights = jax.nn.softmax(jnp.dot(q, k.T, preferred_element_type=F32) / width**0.5)
        return jnp.dot(weights.astype(v.dtype), v, preferred_element_type=F32).astype(v.dtype)

    return function


def quantised(x):
    return jnp.round(x / (abs(x).max(-1, keepdims=True) / 127)).astype(jnp.int8)


def norm(x):
    return jnp.sqrt((x * x).sum(-1, keepdims=True))


def scaling_kernel(factor):
    def kernel(x, out):
        out[...] = (x[...].astype(F32) * factor).astype(out.dtype)

    return lambda x: pl.pallas_call(kernel, array(x.shape, x.dtype), interpret=True)(x)


def frozen_loss(a, b):
    return ((a - lax.stop_gradient(b)) ** 2).mean(-1)


def to_float8(factor):
    return lambda a, b: (a @ b * factor).astype(jnp.float8_e5m2)


def rms_norm(epsilon):
    return lambda x: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon)


def saturated(dtype):
    largest = float(jnp.finfo(dtype).max)
    return lambda x: jnp.clip(x, -largest, largest).astype(dtype)


def top_two(x):
    return lax.top_k(x, 2)[0]


# Each is a formula, a function with other mathematics, the arguments and the options.
OTHER_MATHEMATICS = {
    "beside_a_mask": (
        masked_log_softmax(-1e30),
        lambda x: masked_log_softmax(-1e30)(-x),
        [ROWS],
        {},
    ),
    "nan_for_minus_inf": (
        partial(jnp.where, KEEP, -jnp.inf),
        partial(jnp.where, KEEP, jnp.nan),
        [ROWS],
        {},
    ),
    "gradient_beside_minus_inf": (
        masked_log_softmax(-jnp.inf),
        with_backward(masked_log_softmax(-jnp.inf), lambda g, _: g * jnp.nan),
        [ROWS],
        {"grad": True},
    ),
    "long_sum": (
        lambda x: (x * x).mean(),
        lambda x: 1.001 * (x * x).mean(),
        [array((512, 512), F32)],
        {},
    ),
    "attention_scale": (attention(64), attention(63), [array((16, 64), BF16)] * 3, {}),
    "one_percent_in_a_kernel": (lambda x: x * 3, scaling_kernel(3.03), [NARROW_ROWS], {}),
    "integer_sign": (
        quantised,
        lambda x: jnp.where(abs(q := quantised(x)) > 99, -q, q),
        [NARROW_ROWS],
        {},
    ),
    "halved_float8": (to_float8(1.0), to_float8(0.5), [array((16, 16), F32)] * 2, {}),
    "forgotten_stop_gradient": (
        frozen_loss,
        lambda a, b: ((a - b) ** 2).mean(-1),
        [ROWS] * 2,
        {"grad": True},
    ),
    "zero_row": (lambda x: x / jnp.maximum(norm(x), 1e-12), lambda x: x / norm(x), [ROWS], {}),
    "halves": (jnp.round, lax.round, [ROWS], {}),
    "at_a_constant": (
        lambda x: jnp.where(x > 77.7, x, 0),
        lambda x: jnp.where(x >= 77.7, x, 0),
        [ROWS],
        {},
    ),
    "tiny_epsilon": (rms_norm(1e-20), rms_norm(1e-18), [NARROW_ROWS], {}),
    "slope_at_a_smooth_zero": (
        jax.nn.softplus,
        lambda x: jax.nn.relu(x) + jnp.log1p(jnp.exp(-abs(x))),
        [ROWS],
        {"grad": True},
    ),
    "slope_outside_a_kink": (
        jax.nn.relu,
        with_backward(jax.nn.relu, lambda g, x: jnp.where(x == 0, 9.0, g)),
        [ROWS],
        {"grad": True},
    ),
    "unsaturated_float16": (saturated(jnp.float16), jnp.float16, [ROWS], {}),
    "unsaturated_float8": (saturated(jnp.float8_e4m3fn), jnp.float8_e4m3fn, [ROWS], {}),
    "clipped_cotangent": (
        jnp.sin,
        with_backward(jnp.sin, lambda g, _: jnp.clip(g, -9, 9)),
        [ROWS],
        {"grad": True},
    ),
    "small_cotangent_dropped": (
        jnp.negative,
        with_backward(jnp.negative, lambda g, _: jnp.where(abs(g) < 1e-6, 0, g)),
        [ROWS],
        {"grad": True},
    ),
    "gradient_beside_a_tie": (
        top_two,
        with_backward(top_two, lambda g, _: 0 * g),
        [np.float32([[5, 5, 1, 0], [4, 3, 2, 1]])],
        {"grad": True, "inputs": "given"},
    ),
    "beside_a_given_nan": (
        lambda x: x * 3,
        scaling_kernel(3.06),
        [np.array([np.nan, 1, 2, 3], BF16)],
        {"inputs": "given"},
    ),
    "swallowed_nan": (top_two, lambda x: -jnp.sort(-x)[:, :2], [ROWS], {}),
    "repeated_indices": (
        lambda x, i: jnp.zeros(8).at[i].add(x),
        lambda x, i: jnp.zeros(8).at[i].set(x),
        [array((8,), F32), np.arange(8, dtype=np.int32)],
        {"domain": {1: (0, 7)}},
    ),
}
IDS = np.arange(8, dtype=np.int32)
# Each is a sound function, its formula, the arguments and the options.
SOUND = {
    "frozen_target": (frozen_loss, None, [ROWS] * 2, {"grad": True}),
    "ties_of_a_median": (partial(jnp.median, axis=-1), None, [ROWS], {"grad": True}),
    "one_hot_product": (lambda t, i: jax.nn.one_hot(i, 8) @ t, lambda t, i: t[i], [ROWS, IDS], {}),
    "random_bits": (
        lambda x: x + jax.random.uniform(jax.random.key(0), x.shape, x.dtype),
        None,
        [NARROW_ROWS],
        {},
    ),
    "categorical": (
        lambda x: jax.random.categorical(jax.random.key(0), x),
        None,
        [NARROW_ROWS],
        {},
    ),
    "rounded_reciprocal": (lambda x: x * (1 / 3) - 1, lambda x: x / 3 - 1, [NARROW_ROWS], {}),
    "rounded_threshold": (lambda x: jnp.where(x > 0.1, x, 0), None, [NARROW_ROWS], {}),
    "finite_mask": (masked_log_softmax(-1e30), None, [ROWS], {"grad": True}),
    "additive_mask": (
        lambda x: jax.nn.softmax(x + jnp.where(KEEP, 0, -1e9)),
        lambda x: jax.nn.softmax(jnp.where(KEEP, x, -jnp.inf)),
        [ROWS],
        {},
    ),
    "indices_by_sorting": (
        lambda x: jnp.argsort(-x)[:, :3],
        lambda x: lax.top_k(x, 3)[1],
        [ROWS],
        {},
    ),
    "kernel": (scaling_kernel(3), lambda x: x * 3, [NARROW_ROWS], {}),
}


def in_a_callback(function):
    return lambda x: jax.pure_callback(function, array(x.shape, x.dtype), x)


class MathematicsTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{k}", *case) for k, case in OTHER_MATHEMATICS.items())
    @thorough(except_for=["beside_a_mask", "halves", "one_percent_in_a_kernel", "*stop_gradient"])
    def test_another_formula_is_wrong_and_the_same_one_passes(self, like, wrong, args, options):
        found = compare(wrong, *args, like=like, **options)
        self.assertEqual((found.verdict, found.cause), ("wrong", "mathematics"), found)
        found = compare(lambda *a: like(*a), *args, like=like, **options)
        self.assertEqual(found.verdict, "pass", found)

    @parameterized.named_parameters((f"_{k}", *case) for k, case in SOUND.items())
    @thorough(except_for=["random_bits", "one_hot_product"])
    def test_sound_code_passes(self, fn, like, args, options):
        found = compare(fn, *args, like=like, **options)
        self.assertEqual(found.verdict, "pass", found)

    def test_an_approximation_within_a_rounding_passes_and_is_stated(self):
        def polynomial(x):
            x = x.astype(F32)
            return (1 + x * (1 + x * (1 / 2 + x / 6))).astype(BF16)

        found = compare(polynomial, NARROW_ROWS, like=jnp.exp, domain={0: (-0.25, 0.25)})
        self.assertRegex(str(found), r"(?s)pass.*approximates the formula, to .*e-0[45]")
        self.assertEqual(
            compare(polynomial, NARROW_ROWS, like=jnp.exp, domain={0: (-1, 1)}).cause, "mathematics"
        )

    def test_a_literal_is_allowed_its_own_rounding_and_no_more(self):
        def like(x):
            return x / 0.9

        self.assertEqual(compare(lambda x: x * (1 / 0.9), NARROW_ROWS, like=like).verdict, "pass")
        self.assertEqual(compare(lambda x: x * 1.1, NARROW_ROWS, like=like).cause, "mathematics")

    def test_stop_gradient_counts_in_a_derivative(self):
        slope = xla_ops.derivative(lambda x: x * lax.stop_gradient(abs(x)))
        np.testing.assert_array_equal(xla_ops.reference(slope, np.float32([-3, 0, 2])), [3, 0, 2])

    def test_explain_has_the_same_true_value_at_a_threshold(self):
        found = explain(
            lambda x: jnp.where(x >= 0.3, x, 0),
            np.float32([0.3]),
            like=lambda x: jnp.where(x > 0.3, x, 0),
        )
        self.assertIn("is 0.3, and should be 0.0", str(found))

    def test_explain_blames_no_rounding_for_a_forgotten_scale(self):
        args = [np.random.default_rng(i).normal(size=(16, 64)).astype(BF16) for i in range(3)]
        found = explain(attention(60), *args, like=attention(64))
        self.assertEqual([cause.kind for cause in found.causes], ["different mathematics"])


class CausesTest(parameterized.TestCase):
    def test_a_miscompiled_sum_is_the_fault_of_the_device(self):
        primitive = core.Primitive("cumsum")
        primitive.def_abstract_eval(lambda x, **_: x)
        lowered = lambda x, **_: jnp.cumsum(x.astype(F32) * 1.25, 1).astype(x.dtype)  # noqa: E731
        primitive.def_impl(lowered)
        mlir.register_lowering(primitive, mlir.lower_fun(lowered, multiple_results=False))
        miscompiled = partial(primitive.bind, axis=1, reverse=False)
        found = compare(miscompiled, NARROW_ROWS, like=partial(jnp.cumsum, axis=1))
        self.assertEqual((found.verdict, found.cause), ("wrong", "device"))
        x = np.random.default_rng(0).normal(size=(8, 64)).astype(BF16)
        self.assertEqual(explain(miscompiled, x).causes[0].kind, "inaccurate primitive")

    def test_a_narrow_accumulator_is_unstable(self):
        found = compare(
            partial(running_sum, dtype=BF16), array((4, 400), BF16), like=lambda x: x.sum(-1)
        )
        self.assertEqual((found.verdict, found.cause), ("unstable", "equations"))

    def test_an_overflow_that_the_formula_avoids_is_wrong(self):
        found = compare(
            lambda x: (x.astype("float16") * 2).astype(BF16), NARROW_ROWS, like=lambda x: x * 2
        )
        self.assertEqual((found.verdict, found.cause), ("wrong", "range"))

    def test_a_cotangent_that_leaves_float16_is_wrong(self):
        narrow = with_backward(jnp.negative, lambda g, _: g.astype(jnp.float16).astype(BF16))
        found = compare(narrow, NARROW_ROWS, grad=True)
        self.assertEqual((found.cause, found.worst.family), ("range", "large cotangents"), found)

    def test_a_result_cut_to_its_operands_is_unstable(self):
        like = partial(jnp.dot, preferred_element_type=F32)
        found = compare(
            lambda a, b: lax.reduce_precision(like(a, b), 8, 7),
            NARROW_ROWS,
            array((64, 8), BF16),
            like=like,
        )
        self.assertEqual(found.verdict, "unstable")

    def test_a_function_that_cannot_be_read_is_judged_by_its_results(self):
        found = compare(in_a_callback(np.negative), ROWS, like=jnp.negative)
        self.assertRegex(str(found), r"(?s)pass.*cannot be evaluated, because of `pure_callback`")
        self.assertIsNone(found.formula_sensitivity)
        found = compare(in_a_callback(np.abs), ROWS, like=jnp.negative)
        self.assertEqual((found.verdict, found.cause), ("wrong", "unknown"))

    def test_a_failure_hides_no_other_family(self):
        sound, wrong = (compare(lambda x, k=k: k * x, ROWS, like=lambda x: x) for k in (1, 2))
        self.assertEqual(wrong.scores.keys(), sound.scores.keys())

    @parameterized.parameters(
        (jnp.arcsinh, 2.0**80), (jax.scipy.special.i0, 1e-10), (jax.scipy.special.i0, 1e-30)
    )
    @thorough
    def test_explain_denies_no_loss_that_measure_finds(self, fn, value):
        x = np.float32([value])
        measured = xla_ops.measure(xla_ops.derivative(fn), like=xla_ops.derivative(fn), inputs=(x,))
        is_lost = measured.max_ulp > 256 or bool(measured.faults)
        self.assertEqual("loses no more" not in explain(fn, x, grad=True).summary, is_lost)


class PassTest(absltest.TestCase):
    def test_it_states_its_error_and_what_it_would_have_seen(self):
        x = np.random.default_rng(0).normal(size=(8, 64)).astype(BF16)
        found = compare(lambda x: x * 3, x, like=lambda x: 3 * x, inputs="given")
        self.assertEqual(found.max_abs, abs((x * 3).astype(float) - 3 * x.astype(float)).max())
        self.assertBetween(found.max_rel, 2.0**-11, 2.0**-8)
        self.assertBetween(found.formula_sensitivity, 2.0**-9, 2.0**-7)
        self.assertBetween(found.sensitivity, found.formula_sensitivity, 0.1)
        off = in_a_callback(lambda x: (x * np.float32(3 + 6 * found.sensitivity)).astype(BF16))
        self.assertFalse(compare(off, x, like=lambda x: 3 * x, inputs="given"))

    def test_a_fault_of_twice_the_sensitivity_fails(self):
        def product(a, b):
            return (a * a) @ b

        for like, *shapes in [
            (product, (3, 16), (16, 5)),
            (product, (64, 16), (16, 64)),
            (lambda a, b: product(a, b).sum(), (3, 16), (16, 5)),
        ]:
            args = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
            factor = 1 + 2 * compare(like, *args, like=like).sensitivity
            scaled = in_a_callback(
                lambda y, factor=factor: (np.float64(y) * factor).astype(y.dtype)
            )
            off = compare(
                lambda *args, like=like, scaled=scaled: scaled(like(*args)), *args, like=like
            )
            self.assertEqual(off.verdict, "wrong", shapes)

    def test_it_states_its_range_and_a_domain_demands_one(self):
        fn = partial(jnp.linalg.norm, axis=-1)
        found = compare(fn, ROWS)
        self.assertBetween(found.range[1], 1e18, 2e19)
        self.assertRegex(str(found), r"(?s)pass.*above that, `\w+`.* overflows")
        self.assertTrue(compare(fn, ROWS, domain={0: (-1e15, 1e15)}))
        self.assertFalse(compare(fn, ROWS, domain={0: (-1e20, 1e20)}))

    def test_a_gradient_at_nothing_but_ties_is_undecided(self):
        negated = with_backward(lambda x: x.max(-1), lambda g, _: -g)
        found = compare(negated, np.ones((4, 8), F32), grad=True, inputs="given")
        self.assertEqual(found.verdict, "undecided")

    def test_it_is_undecided_where_zero_would_have_passed(self):
        x = np.float32([[1e8, 1, -1e8]])
        found = compare(lambda x: x.sum(-1), x, inputs="given")
        self.assertEqual(found.verdict, "undecided")
        self.assertIn("a wrong answer, such as zero, would have passed too for output", str(found))


if __name__ == "__main__":
    absltest.main()
