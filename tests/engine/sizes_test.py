"""Holds the ways of judging large functions against the plain way, on small ones."""

import io
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import pallas as pl
from rich.console import Console

import xla_ops
from tests.engine import small_model
from xla_ops.domains import random_errors, stored
from xla_ops.engine import arguments, memory, status
from xla_ops.engine.array_experiment import setup_of
from xla_ops.engine.references import array_formula, evaluation, pieces
from xla_ops.errors import UsageError

TOKENS = np.arange(12, dtype=np.int32) * 13


@contextmanager
def as_if_large():
    """Small arrays are then stored, widened in blocks, and judged in pieces."""
    thresholds = {
        stored: {"_MANY": 1, "_LARGE": 256, "_BLOCK": 1024},
        pieces: {"LARGE": 1000, "PIECE": 700},
        array_formula: {"_HEAVY_WORK": 0},
        memory: {"_SAMPLES": 1},
    }
    with ExitStack() as stack:
        for module, values in thresholds.items():
            stack.enter_context(mock.patch.multiple(module, **values))
        yield


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def scorer_of(fn, *args, like=None):
    return setup_of(fn, like).experiment(arguments.parse(args))[0].metric.scorer


def cancelling_gelu(x):
    return jax.nn.gelu(x) + 8 - 8


def one_pass_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / jnp.sqrt((x * x).mean(-1, keepdims=True) - mean**2)


def two_pass_norm(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


class ModelTest(parameterized.TestCase):
    @parameterized.parameters(
        (jax.nn.gelu, jnp.bfloat16, "pass", None),
        (jax.nn.gelu, jnp.float32, "pass", None),
        (jax.nn.silu, jnp.bfloat16, "wrong", "mathematics"),
        (cancelling_gelu, jnp.bfloat16, "unstable", "equations"),
    )
    def test_the_verdict_is_that_of_the_plain_way(self, activation, dtype, verdict, cause):
        port = partial(small_model.logits, first_activation=activation)
        args = small_model.weights(dtype=dtype), TOKENS
        judge = partial(xla_ops.compare, port, *args, like=small_model.logits, inputs="given")
        plain = judge()
        with as_if_large():
            scorer, large = scorer_of(port, *args), judge()
        self.assertTrue(scorer.plan.pieces and scorer.formula.stored)
        for found in (plain, large):
            self.assertEqual((found.verdict, found.cause, found.count), (verdict, cause, 12 * 200))
        if verdict == "pass":
            self.assertAlmostEqual(large.max_rel, plain.max_rel)
            self.assertBetween(large.sensitivity / plain.sensitivity, 0.5, 2)

    def test_weights_that_are_closed_over_and_scanned_stay_narrow(self):
        layers, x = normal(3, 48, 48, dtype=jnp.bfloat16) / 8, normal(4, 48, dtype=jnp.bfloat16)
        transposed = [np.ascontiguousarray(w.T) for w in layers]

        def scanned(x):
            return jax.lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, layers)[0]

        def looped(x):
            for w in transposed:
                x = jnp.tanh(jnp.einsum("ij,kj->ik", x, w))
            return x

        with as_if_large():
            scorer = scorer_of(scanned, x, like=looped)
            found = xla_ops.compare(scanned, x, like=looped, inputs="given")
        self.assertEqual(found.verdict, "pass")
        self.assertTrue(scorer.own.stored and scorer.formula.stored)
        self.assertEmpty(scorer.own.uncertain_literals + scorer.formula.uncertain_literals)
        # Data that the other program does not hold may well have been rounded.
        transposed[1] = normal(48, 48, dtype=jnp.bfloat16)
        self.assertLen(scorer_of(scanned, x, like=looped).formula.uncertain_literals, 1)

    def test_a_stored_argument_has_the_same_errors_at_each_use(self):
        def covariance(x):
            return x.T @ x / len(x) - jnp.outer(x.mean(0), x.mean(0))

        judge = partial(xla_ops.compare, covariance, normal(64, 30) + 3000, inputs="given")
        plain = judge()
        with as_if_large():
            large = judge()
        self.assertEqual((plain.verdict, large.verdict), ("unstable", "unstable"))

    def test_an_element_has_the_same_error_in_every_view(self):
        whole = normal(6, 300, 70)

        def moved(view):
            return random_errors.ErrorsByPlace([1], view, whole).relative(view.astype(float), 0.1)

        self.assertBetween(np.std(moved(whole) / whole), 0.09, 0.11)
        for index in (np.s_[3], np.s_[:, 5:, 20:], np.s_[::-1, :, ::3], np.s_[1, 2, 3, ...]):
            np.testing.assert_array_equal(moved(whole[index].T).T, moved(whole)[index])

    def test_a_kernel_gets_wide_values(self):
        def kernel(x, out):
            out[...] = x[...] * x[...] + 1

        def square(x):
            return pl.pallas_call(kernel, out_shape=x, interpret=True)(x)

        with as_if_large():
            found = xla_ops.compare(square, normal(8, 256), like=lambda x: x**2 + 1, inputs="given")
        self.assertEqual(found.verdict, "pass")


class PiecesTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("softmax", lambda x, w: jax.nn.softmax(x @ w)),
        ("over_rows", lambda x, w: jax.nn.log_softmax(x @ w, 0).T),
        ("reshaped", lambda x, w: (x @ w).reshape(6, 4, 90)),
        ("batched", lambda x, w: jnp.einsum("ik,kj->kji", x, w).cumsum(1)),
        ("masked", lambda x, w: jnp.where(jnp.tri(24, 90, dtype=bool), x @ w, w[0])),
        ("both_sides", lambda x, w: w.T @ w + x.sum()),
        ("bools", lambda x, w: x @ w > 0),
        ("two_outputs", lambda x, w: (x.sum(0), x @ w)),
    )
    def test_pieces_have_the_values_of_the_whole_along_every_axis(self, fn):
        args = normal(24, 4), normal(4, 90)
        formula = scorer_of(fn, *args).formula
        evaluate = partial(evaluation.Evaluation, formula, args, "never", extended=False)
        whole, number = evaluate().values[-1], len(formula.program.results) - 1
        with as_if_large():
            ways = [*pieces.ways_to_cut([formula], number)]
            self.assertEqual(xla_ops.compare(fn, *args, inputs="given").verdict, "pass")
        self.assertLen(ways, whole.ndim)
        self.assertTrue(any(way.splits[formula].tail(1).equations for way in ways))
        for way in ways:
            trunk = evaluation.Trunk(way.splits[formula])
            parts = [evaluate(piece=(trunk, rows)).values[number] for rows in way]
            np.testing.assert_allclose(np.concatenate(parts, way.axis), whole, 1e-12, 1e-12)

    @parameterized.product(row=[0, 17, 39], is_readable=[True, False])
    def test_a_fault_in_one_element_of_one_piece_is_found(self, row, is_readable):
        factors = np.ones((40, 64), np.float32)
        factors[row, 5] = 1.001

        def faulty(x):
            if not is_readable:
                x = jax.pure_callback(lambda x: x, x, x)
            return jax.nn.softmax(x) * factors

        with as_if_large():
            x = normal(40, 64)
            self.assertNotEmpty(scorer_of(faulty, x, like=jax.nn.softmax).plan.pieces)
            found = xla_ops.compare(faulty, x, like=jax.nn.softmax, inputs="given")
        self.assertEqual((found.verdict, found.worst.index), ("wrong", (row, 5)))
        self.assertStartsWith(found.where, "1 of 2,560 elements")

    @parameterized.parameters(
        (jax.nn.softmax, jax.nn.softmax, "pass"), (one_pass_norm, two_pass_norm, "unstable")
    )
    def test_the_same_families_are_judged(self, fn, like, verdict):
        judge = partial(xla_ops.compare, fn, normal(16, 64), like=like)
        plain = judge()
        with as_if_large():
            large = judge()
        self.assertEqual((plain.verdict, large.verdict), (verdict, verdict))
        self.assertEqual((large.scores.keys(), large.range), (plain.scores.keys(), plain.range))


class MemoryTest(absltest.TestCase):
    def test_a_job_that_will_not_fit_is_refused_before_it_runs(self):
        x = jax.ShapeDtypeStruct((200_000, 1024), "float32")
        with (
            mock.patch.object(memory, "available", return_value=4 * 10**9),
            self.assertRaisesRegex(UsageError, r"softmax would need about [\d.]+ GB .* 4.0 GB is"),
        ):
            xla_ops.compare(jax.nn.softmax, x)

    def test_short_memory_costs_a_thread(self):
        x = jax.ShapeDtypeStruct((2000, 1024), "float32")
        with mock.patch.object(memory, "available", return_value=10**11):
            roomy = scorer_of(jax.nn.softmax, x).plan
        with mock.patch.object(memory, "fits", lambda needed: needed < roomy.needed):
            self.assertEqual((roomy.threads, scorer_of(jax.nn.softmax, x).plan.threads), (2, 1))

    def test_depth_takes_no_memory_beyond_the_weights(self):
        def peak(layers):
            formula = scorer_of(small_model.logits, small_model.weights(layers), TOKENS).formula
            return memory.peak(formula.program, {*formula.stored, *formula.program.parameters})

        with as_if_large():
            self.assertEqual(peak(2), peak(6))

    def test_running_out_is_a_clear_error(self):
        with (
            mock.patch.object(evaluation, "run", side_effect=MemoryError),
            self.assertRaisesRegex(UsageError, "softmax ran out of memory"),
        ):
            xla_ops.compare(jax.nn.softmax, normal(2, 8))


class StatusTest(absltest.TestCase):
    def test_nested_work_shows_one_bar_with_plain_text(self):
        screen = io.StringIO()
        console = Console(file=screen, force_terminal=True, force_interactive=True, width=100)
        with (
            mock.patch.object(status, "Console", return_value=console),
            mock.patch.object(threading, "Timer") as timer,
            status.working("[red]outer"),
            status.working("inner"),
        ):
            status.say("piece 2 of 3", 1 / 3)
            self.assertEmpty(screen.getvalue())
            timer.assert_called_once()
            show = timer.call_args.args[1]
            show()
        self.assertIn("[red]outer: piece 2 of 3", screen.getvalue())


if __name__ == "__main__":
    absltest.main()
