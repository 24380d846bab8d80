"""`compare`, on sound kernels and on ones that are wrong on purpose."""

import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import xla_ops
from tests import kernels
from tests.helpers import run_cli, scratch, thorough
from tests.kernels import common, layers
from tests.kernels.common import BF16, F32, array, dot, softmax, variance
from xla_ops import compare, precision, testing

ROWS = array((8, 64), F32)
SQUARES = (array((16, 16), F32),) * 2
LAYERS = {kernel.name: kernel for kernel in kernels.of(layers)}


def from_hex(text):
    return np.float32(float.fromhex(text))


class KernelsTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{k.name}", k) for k in kernels.of(common))
    @thorough(except_for=["sum_*", "softmax_*"])
    def test_common(self, kernel):
        found = kernel.compare()
        self.assertIn(found.verdict, ["pass"] if kernel.sound else ["wrong", "unstable"], found)

    @parameterized.named_parameters((f"_{name}", k) for name, k in LAYERS.items())
    @thorough
    def test_layers(self, kernel):
        found = kernel.compare()
        self.assertIn(found.verdict, ["pass"] if kernel.sound else ["wrong", "unstable"], found)

    def test_the_worst_order_of_a_sum(self):
        x = np.float32([[2**24] + [1] * 4095])
        in_order = partial(common.running_sum, dtype=F32)
        testing.assert_matches(in_order, x, like=lambda x: x.sum(-1), inputs="given")

    def test_a_mask_may_drop_a_nan(self):
        mask = np.resize([False, True], ROWS.shape)
        testing.assert_matches(lambda x, m: jnp.where(m, x, 0), ROWS, mask, like=jnp.multiply)

    def test_a_gradient_from_the_rounded_result(self):
        x = array((32, 256), F32)
        testing.assert_matches(
            jax.nn.silu, x, like=lambda x: x / (1 + jnp.exp(-x)), grad=True, seed=2
        )

    def test_angles_of_late_positions(self):
        testing.assert_matches(lambda x: x * jnp.cos(jnp.arange(4096) * 0.7), array((4096,), F32))

    def test_a_domain_is_tried_to_its_ends(self):
        clipped = partial(jnp.clip, min=-2e4, max=2e4)
        self.assertFalse(compare(clipped, ROWS, like=lambda x: x, domain={0: (-1e6, 1e6)}))


@thorough
class ReportedFaultsTest(parameterized.TestCase):
    def test_standardize_is_found_from_a_shape(self):
        self.assertEqual(compare(jax.nn.standardize, ROWS).verdict, "unstable")

    def test_standardize_of_two_neighbours(self):
        found = compare(
            lambda x: jax.nn.standardize(x)[1], np.float32([8192, 8193]), inputs="given"
        )
        self.assertNotEqual(found.verdict, "pass")
        self.assertEqual(found.worst.want, from_hex("0x1.fffd6p-1"))

    def test_a_running_sum_in_bfloat16(self):
        def running(x):
            return lax.scan(lambda total, v: (total + v,) * 2, jnp.zeros((), BF16), x)[1]

        found = compare(running, jnp.array([256] + [1] * 8, BF16), like=jnp.cumsum, inputs="given")
        worst = found.worst
        self.assertEqual(found.verdict, "unstable")
        self.assertEqual((worst.index, worst.got, worst.want), ((8,), 256, 264))

    def test_a_masked_logit_with_no_weight(self):
        def loss(logits, labels):
            return -(labels * jax.nn.log_softmax(logits)).sum()

        found = compare(loss, np.float32([0, 1, -np.inf]), np.float32([1, 0, 0]), inputs="given")
        self.assertNotEqual(found.verdict, "pass")
        self.assertTrue(np.isnan(found.worst.got))
        self.assertEqual(found.worst.want, from_hex("0x1.5031eap+0"))

    def test_the_top_quantile_is_infinite(self):
        x, top = np.float32([1, np.inf]), partial(jnp.quantile, q=1.0)
        found = compare(top, x, inputs="given")
        self.assertEqual(found.worst.want, np.inf)
        self.assertEqual(found.verdict == "pass", bool(jax.jit(top)(x) == np.inf))


class OptionsTest(parameterized.TestCase):
    def assert_only_passes(self, options, *args, **common_options):
        self.assertNotEqual(compare(*args, **common_options).verdict, "pass")
        testing.assert_matches(*args, **common_options, **options)

    def test_given_tries_nothing_else(self):
        x = np.float32(np.random.default_rng(0).normal(size=(4, 32)))
        self.assert_only_passes(
            {"inputs": "given"},
            lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True),
            x,
            like=softmax,
        )

    @parameterized.parameters(([1],), ([(1, "gain")],))
    def test_fixed_keeps_the_given_values(self, fixed):
        self.assert_only_passes(
            {"fixed": fixed},
            lambda x, _: 2 * x,
            ROWS,
            {"gain": np.float32(2)},
            like=lambda x, p: p["gain"] * x,
        )

    def test_a_domain(self):
        self.assert_only_passes({"domain": {0: (0, np.inf)}}, jnp.abs, ROWS, like=lambda x: x)

    def test_probabilities(self):
        self.assert_only_passes(
            {"domain": {0: "probabilities"}},
            lambda p: p,
            ROWS,
            like=lambda p: p / p.sum(-1, keepdims=True),
        )

    def test_a_wider_dtype_may_be_demanded_inside(self):
        def step(x):
            return lax.reduce_precision(x * 1.1, 8, 7)

        def like(x):
            return x * 1.1 - x

        x = array((512,), BF16)
        for fn, verdict in (
            (lambda x: step(x.astype(F32)) - x, "unstable"),
            (lambda x: like(x.astype(F32)), "pass"),
        ):
            narrowed = lambda x, fn=fn: fn(x).astype(BF16)  # noqa: E731
            self.assertEqual(compare(narrowed, x, like=like, inside="float32").verdict, verdict)
        testing.assert_matches(lambda x: (step(x.astype(F32)) - x).astype(BF16), x, like=like)

    def test_a_narrow_accumulator_may_be_allowed(self):
        self.assert_only_passes(
            {"accumulator": "bfloat16"},
            partial(common.running_sum, dtype=BF16),
            array((4, 100), BF16),
            like=lambda x: x.sum(-1),
        )

    def test_other_lengths_find_a_dropped_tail(self):
        def blocked(x):
            return x[:, : x.shape[1] // 8 * 8].sum(-1)

        testing.assert_matches(blocked, ROWS, like=lambda x: x.sum(-1))
        found = compare(blocked, ROWS, like=lambda x: x.sum(-1), lengths={64: [56, 65]})
        self.assertEqual(found.verdict, "wrong")
        self.assertEndsWith(found.worst.family, "at length 65")

    def test_integers_and_flags_are_kept(self):
        def pick(x, labels, negate):
            picked = x[jnp.arange(len(x)), labels]
            return {"picked": -picked if negate else picked, "best": x.argmax(-1)}

        labels = np.arange(8, dtype=np.int32)
        testing.assert_matches(pick, ROWS, labels, True)
        found = compare(
            lambda *a: pick(*a) | {"best": a[0].argmin(-1)}, ROWS, labels, True, like=pick
        )
        self.assertEqual((found.verdict, found.worst.output), ("wrong", "output['best']"))
        self.assertContainsSubset(found.worst.args[1], labels)

    def test_each_of_mixed_dtypes_is_held_to_its_own(self):
        def update(m, g, keep=F32):
            return (0.9 * m).astype(keep).astype(F32) + 0.1 * g.astype(F32)

        def halved(m, g):
            return lax.reduce_precision(0.9 * m, 8, 7) + 0.1 * g.astype(F32)

        args = ROWS, array(ROWS.shape, BF16)
        testing.assert_matches(update, *args)
        self.assertEqual(compare(halved, *args, like=update).verdict, "unstable")

    @thorough
    def test_emulated_precision(self):
        rounded = precision.emulate(jnp.matmul)
        self.assertEqual(compare(rounded, *SQUARES).verdict, "unstable")
        self.assertEqual(compare(rounded, *SQUARES, like=dot).verdict, "unstable")
        testing.assert_matches(precision.emulate(dot), *SQUARES, like=dot, grad=True)

    def test_a_dot_that_feeds_another_may_round_its_terms(self):
        def by_terms(a, b):
            terms = lax.reduce_precision(a.astype(F32)[:, :, None] * b.astype(F32), 8, 7)
            return terms.sum(1).astype(BF16)

        a, eye = array((64, 64), BF16), jnp.eye(64, dtype=BF16)
        testing.assert_matches(
            lambda a, b: by_terms(a, b) @ eye, a, a, like=lambda a, b: a @ b @ eye
        )
        self.assertEqual(compare(by_terms, a, a, like=jnp.matmul).verdict, "unstable")


class FailureTest(parameterized.TestCase):
    @thorough
    def test_says_where_and_gives_a_small_witness(self):
        def fn(x):
            return softmax(x).at[:, 48:].multiply(1.001)

        with self.assertRaisesRegex(
            AssertionError, r"(?s)wrong.*normal.*\[:, 48:\].*again"
        ) as caught:
            testing.assert_matches(fn, ROWS, like=softmax)
        worst = caught.exception.comparison.worst
        self.assertEqual(worst.args[0].shape, (1, 64))
        self.assertEqual(jax.jit(fn)(*worst.args)[worst.index], worst.got)
        self.assertEqual(compare(fn, *worst.args, like=softmax, inputs="given").verdict, "wrong")

    def test_a_formula_that_cancels_excuses_nothing(self):
        found = compare(lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, ROWS)
        self.assertEqual(found.verdict, "unstable")

    def test_a_long_sum_does_not_excuse_the_functions_own_cast(self):
        found = compare(lambda x: lax.reduce_precision(x, 8, 7).sum(-1), array((64, 512), F32))
        self.assertEqual(found.verdict, "unstable")
        self.assertGreater(found.scores["normal"], found.limit)

    def test_a_pass_shows_each_family(self):
        self.assertRegex(str(compare(variance, ROWS)), r"(?s)pass.*normal +\d.*offset +\d")

    def test_nothing_judged_is_no_pass(self):
        self.assertEqual(compare(jnp.log, np.float32([-1]), inputs="given").verdict, "undecided")

    @parameterized.parameters(
        ("shape", lambda x: x[None]), ("dtype", lambda x: x.astype(BF16)), ("tree", lambda x: [x])
    )
    def test_a_result_of_another_kind(self, what, fn):
        with self.assertRaisesRegex(AssertionError, f"wrong: its output has the {what}"):
            testing.assert_matches(fn, ROWS, like=lambda x: x)

    @parameterized.parameters(
        ("limit is 2\\^35", (softmax, array((1 << 20, 1 << 20), F32)), {}),
        ("limit is 2\\^35", (dot, *[array((16384, 16384), F32)] * 2), {}),
        ("scatter", (lambda x: x.at[0].apply(jnp.sin), SQUARES[0]), {}),
        ("give its values", (jnp.take, ROWS, array((2,), np.int32)), {}),
        ("has no values", (softmax, ROWS), {"inputs": "given"}),
        ("fixed names 1", (softmax, ROWS), {"fixed": 1}),
        ("low <= high", (softmax, ROWS), {"domain": {0: (1, 0)}}),
        ("no argument has an axis", (softmax, ROWS), {"lengths": 5}),
        ("'hard' or 'given'", (softmax, ROWS), {"inputs": "all"}),
    )
    def test_refusals(self, message, args, options):
        with self.assertRaisesRegex(ValueError, message):
            compare(*args, **options)

    @parameterized.parameters(
        (jax.nn.softmax, None),
        (softmax, softmax),
        (jnp.cumsum, "exp"),
        (jnp.sum, "neg"),
        (common.layer_norm, "neg"),
    )
    def test_measure_points_here(self, fn, like):
        with self.assertRaisesRegex(ValueError, "elementwise.*`compare`"):
            xla_ops.measure(fn, like=like, dtype="bfloat16")

    def test_measure_takes_a_sum_within_each_element(self):
        found = xla_ops.measure(
            lambda x: jnp.stack([x, x]).sum(0), like=lambda x: 2 * x, inputs=100
        )
        self.assertEqual(found.max_ulp, 0)


class CommandTest(parameterized.TestCase):
    def run_on(self, function, *words):
        return run_cli("compare", f"{common.__file__}:{function}", *words)

    @parameterized.parameters("f32[8,64]", "Float32(8, 64)", " f32[8x64] ")
    @thorough(except_for=["0"])
    def test_a_pass(self, shape):
        status, out, _ = self.run_on("online_softmax", "--like", "jax.nn:softmax", "--arg", shape)
        self.assertEqual(status, 0)
        self.assertStartsWith(out, "online_softmax: pass")

    @thorough
    def test_a_failure_as_json_and_as_a_picture(self):
        picture = scratch(self) / "where.png"
        status, out, _ = self.run_on(
            "softmax",
            "--like",
            "jax.nn:log_softmax",
            "--arg",
            "bf16[8,64]",
            "--json",
            "--plot",
            picture,
        )
        found = json.loads(out)
        self.assertEqual(
            (status, found["verdict"], found["worst"]["family"]), (1, "wrong", "normal")
        )
        self.assertStartsWith(found["again"], "xla-ops compare ")
        self.assertStartsWith(picture.read_bytes(), b"\x89PNG")

    def test_the_options_reach_compare(self):
        words = "compare", "abs", "--like", "jax.nn:relu", "--arg", "f32[64]"
        self.assertEqual(run_cli(*words)[0], 1)
        self.assertEqual(run_cli(*words, "--domain", 0, 0, "inf", "--lengths", 64, 3)[0], 0)

    def test_a_bad_shape(self):
        status, _, err = self.run_on("softmax", "--arg", "f32[8,-1]")
        self.assertEqual(status, 2)
        self.assertIn("such as 'bf16[8,256]'", err)


if __name__ == "__main__":
    absltest.main()
