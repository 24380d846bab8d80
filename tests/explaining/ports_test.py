"""Where a port parts from its reference or from recorded values, and how its rounding drifts."""

import json
import linecache
import math
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl
from safetensors.numpy import save_file

from xla_ops import explain, testing
from xla_ops.engine import recording
from xla_ops.errors import UsageError
from xla_ops.explaining import shelf

LAYERS, LENGTH, HEADS, SIZE = 3, 10, 4, 6
WIDTH, FAULTY_LAYER = HEADS * SIZE, 1
RNG = np.random.default_rng(0)
X = RNG.normal(size=(LENGTH, WIDTH)).astype(np.float32)
WEIGHTS = {
    name: (RNG.normal(size=(LAYERS, WIDTH, n * WIDTH)) / WIDTH**0.5).astype(np.float32)
    for name, n in (("qkv", 3), ("out", 1), ("mlp", 1))
}
NARROW = jax.tree.map(lambda x: x.astype(jnp.bfloat16), (WEIGHTS, X))


def source(place):
    return linecache.getline(place.file, place.line)


def reference_layer(x, w, seen=lambda name, value: value):
    centred = x - x.mean(-1, keepdims=True)
    y = seen("norm", centred / jnp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5))
    qkv = seen("qkv", y @ w["qkv"])
    q, k, v = qkv.reshape(LENGTH, 3, HEADS, SIZE).transpose(1, 2, 0, 3)
    scores = q @ k.mT / math.sqrt(SIZE)
    scores = jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -jnp.inf)
    mixed = (seen("weights", jax.nn.softmax(scores)) @ v).transpose(1, 0, 2).reshape(x.shape)
    x = x + seen("attention", mixed @ w["out"])
    return seen("out", x + seen("gelu", jax.nn.gelu(seen("up", x @ w["mlp"]))))


def reference(weights, x):
    return lax.scan(lambda x, w: (reference_layer(x, w), None), x, weights)[0]


def port(weights, x, fault=None):
    """A Python loop with split projections, a variance in one pass and an additive mask."""
    for index in range(LAYERS):
        with jax.named_scope(f"layer_{index}"):
            w = {name: stack[index] for name, stack in weights.items()}
            x = port_layer(x, w, fault if index == FAULTY_LAYER else None)
    return x


def port_layer(x, w, fault):
    def pick(name, wrong, right):
        return wrong if fault == name else right

    wide = x.astype(jnp.float32)
    mean = wide.mean(-1, keepdims=True)
    variance = (wide * wide).mean(-1, keepdims=True) - mean * mean
    y = (wide - mean) * lax.rsqrt(variance + pick("epsilon", 1e-12, 1e-5))  # epsilon
    q, k, v = (y.astype(x.dtype) @ part for part in jnp.split(w["qkv"], 3, 1))
    q, k = (t.reshape(LENGTH, HEADS, SIZE).transpose(1, 0, 2) for t in (q, k))
    v = v.reshape(pick("split", (HEADS, LENGTH, SIZE), (LENGTH, HEADS, SIZE)))  # split
    v = v if fault == "split" else v.transpose(1, 0, 2)
    scores = jnp.einsum("hqd,hkd->hqk", *pick("swapped", (k, q), (q, k)))  # swapped
    scores = scores * pick("scale", 1 / SIZE, SIZE**-0.5)  # scale
    rows = jnp.arange(LENGTH)
    keeps = rows[:, None] + pick("mask", 1, 0) >= rows  # mask
    scores = scores + jnp.where(keeps, 0, -1e9).astype(x.dtype)
    mixed = jax.nn.softmax(scores, pick("axis", -2, -1)) @ v  # axis
    mixed = mixed.transpose(pick("merge", (0, 1, 2), (1, 0, 2))).reshape(x.shape)  # merge
    out = w["out"].T if fault == "transposed" else w["out"]  # transposed
    x = x + mixed @ out
    return x + jax.nn.gelu(x @ w["mlp"], approximate=fault != "gelu")  # gelu


class DifferenceTest(parameterized.TestCase):
    @parameterized.parameters(
        ("epsilon", "constant offset"),
        ("split", "another order"),
        ("swapped", "another order"),
        ("scale", "constant factor: 0.408"),
        ("mask", "some positions only"),
        ("axis", ""),
        ("merge", "another order"),
        ("transposed", "another order"),
        ("gelu", "off by up to"),
    )
    def test_a_fault_in_one_layer_of_bfloat16(self, fault, difference):
        (cause,) = explain(partial(port, fault=fault), *NARROW, like=reference).causes
        self.assertEqual((cause.kind, cause.scope), ("different mathematics", "layer_1"))
        self.assertIn(f"# {fault}", source(cause))
        self.assertIn(difference, cause.difference)
        self.assertEqual(cause.reference.iteration, (FAULTY_LAYER,))
        self.assertIn(source(cause.reference).strip(), str(cause))

    @parameterized.parameters((NARROW,), ((WEIGHTS, X),))
    def test_harmless_rewrites_are_no_cause(self, args):
        self.assertEmpty(explain(port, *args, like=reference).causes)

    def test_a_fault_in_a_scan_has_its_iteration(self):
        (cause,) = explain(reference, WEIGHTS, X, like=partial(port, fault="scale")).causes
        self.assertIn("math.sqrt(SIZE)", source(cause))
        self.assertIn("at iteration 1", str(cause))

    def test_a_fault_in_every_layer_is_not_blamed_on_the_slices_of_weights(self):
        def fn(weights, x):
            for index in range(LAYERS):
                w = weights[index]
                x = jnp.tanh(jnp.einsum("ti,oi->to", x, w))  # fault
            return x

        def like(weights, x):
            return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)[0]

        self.assertIn("# fault", source(explain(fn, WEIGHTS["out"], X, like=like).causes[0]))

    @parameterized.parameters(0.3, 0.204, 1.702, 1 / 3, 0.1005)
    def test_a_rounded_literal_is_no_cause(self, factor):
        def like(x):
            return jnp.tanh(
                x.astype(jnp.float32) / (2 / factor) + x.astype(jnp.float32) / (2 / factor)
            )

        found = explain(lambda x: jnp.tanh(x * factor).astype(jnp.float32), NARROW[1], like=like)
        self.assertNotIn("different mathematics", str(found))

    def test_heads_one_by_one(self):
        def one_by_one(x):
            heads = []
            for head in x:
                weights = jax.nn.softmax(head @ head.T)
                heads.append(weights @ (head + 1))  # fault
            return jnp.stack(heads)

        x = X.reshape(HEADS, LENGTH, SIZE)
        (cause,) = explain(one_by_one, x, like=lambda x: jax.nn.softmax(x @ x.mT) @ x).causes
        self.assertIn("# fault", source(cause))

    def test_an_index(self):
        def shifted(table, ids):
            ids = ids + 1  # fault
            return jnp.tanh(table[ids])

        ids = np.array([3, 1, 4, 1, 5])
        (cause,) = explain(shifted, X, ids, like=lambda table, ids: jnp.tanh(table[ids])).causes
        self.assertIn("# fault", source(cause))

    def test_a_row_that_a_huge_number_masks(self):
        def attention(x, keeps):
            return jnp.tanh(jax.nn.softmax(jnp.where(keeps, x @ x.T, -1e30)) @ x)

        keeps = np.arange(LENGTH) < 7
        found = explain(
            lambda x: attention(x, keeps[:, None]), X / 4, like=lambda x: attention(x, keeps[None])
        )
        self.assertEqual([cause.kind for cause in found.causes], ["different mathematics"])

    def test_indices_in_another_order_behind_a_rewrite(self):
        def experts(x, choose):
            for index in range(LAYERS):
                with jax.named_scope(f"layer_{index}"):
                    gates = x[:, :4]
                    chosen = jax.nn.one_hot(choose(gates, index), 4) * jnp.array([[0.7], [0.3]])
                    x = jnp.tanh(x + chosen.sum(1) @ WEIGHTS["out"][index, :4])
            return x

        def by_sorting(gates, index):
            best = jnp.argsort(-gates)[:, :2]
            return best[:, ::-1] if index == FAULTY_LAYER else best  # fault

        like = partial(experts, choose=lambda gates, _: lax.top_k(gates, 2)[1])
        (cause,) = explain(partial(experts, choose=by_sorting), X, like=like).causes
        self.assertEqual(cause.scope, "layer_1")
        self.assertIn("# fault", source(cause))

    def test_a_stray_stop_gradient(self):
        def fn(x):
            bent = lax.stop_gradient(jnp.sin(x))  # fault
            return jax.nn.softmax(x + bent)

        found = explain(fn, X, like=lambda x: jax.nn.softmax(x + jnp.sin(x)), grad=True)
        self.assertIn("# fault", source(found.causes[0]))

    def test_inside_a_kernel(self):
        def kernel(x, out):
            grown = jnp.exp(x[...])
            out[...] = grown / (1.01 + grown)  # fault

        def tiled(x):
            block = pl.BlockSpec((2, WIDTH), lambda i: (i, 0))
            shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
            call = pl.pallas_call(
                kernel, shape, grid=(5,), in_specs=[block], out_specs=block, interpret=True
            )
            return call(x)

        (cause,) = explain(tiled, X, like=lambda x: jnp.exp(x) / (1 + jnp.exp(x))).causes
        self.assertIn("# fault", source(cause))

    def test_a_backward_rule(self):
        @jax.custom_vjp
        def sine(x):
            return jnp.sin(x)

        def backward(x, cotangent):
            return (cotangent * jnp.cos(x) * 2,)  # fault

        def like(x):
            return jnp.exp(jnp.sin(x))

        sine.defvjp(lambda x: (jnp.sin(x), x), backward)
        (cause,) = explain(lambda x: jnp.exp(sine(x)), X, like=like, grad=True).causes
        self.assertIn("in the backward pass", cause.step)
        self.assertIn("jnp.exp(jnp.sin(x))", source(cause.reference))

    def test_an_approximation_to_float32s_accuracy_is_no_cause(self):
        def series(x):
            return sum(x**n / math.factorial(n) for n in range(1, 5)) + 1

        self.assertEmpty(explain(series, X / 64, like=jnp.exp).causes)

    def test_an_error_of_float64_is_no_cause(self):
        found = explain(lambda x: (x + 1e7) - 1e7 + 1e3, X / 1e3, like=lambda x: x + 1e3)
        self.assertNotIn("different mathematics", str(found))

    def test_a_failing_assertion_ends_with_it(self):
        with self.assertRaisesRegex(AssertionError, "(?s)different mathematics.*layer_1.*# scale"):
            testing.assert_matches(
                partial(port, fault="scale"), *NARROW, like=reference, inputs="given"
            )


def recorded_values():
    """As another framework would save them: in float32, and with an axis for the batch."""
    values, x = {}, jnp.asarray(X)
    for index in range(LAYERS):

        def seen(name, value, index=index):
            values[f"h.{index}.{name}"] = np.asarray(value)[None]
            return value

        x = reference_layer(x, {name: stack[index] for name, stack in WEIGHTS.items()}, seen)
    return values


class RecordedTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.values = recorded_values()

    def path(self, name):
        return Path(self.enter_context(tempfile.TemporaryDirectory()), name)

    @parameterized.parameters(
        ("gelu", (WEIGHTS, X), "up", "gelu"),
        ("transposed", (WEIGHTS, X), "weights", "attention"),
        ("scale", NARROW, "qkv", "weights"),
    )
    def test_a_fault_lies_between_two_names(self, fault, args, last, first):
        found = explain(partial(port, fault=fault), *args, recorded=self.values)
        names = found.recorded.last_reproduced, found.recorded.first_missed
        self.assertEqual(names, (f"h.1.{last}", f"h.1.{first}"))
        self.assertIn(f"# {fault}", "".join(linecache.getline(*x) for x in found.recorded.lines))
        self.assertNotIn("# epsilon", str(found))
        self.assertEqual(found.causes[0].scope, "layer_1")

    @parameterized.parameters((NARROW,), ((WEIGHTS, X),))
    def test_a_sound_port_reproduces_them(self, args):
        found = explain(port, *args, recorded=self.values)
        self.assertEqual((found.recorded.last_reproduced, found.causes), ("h.2.out", []))

    @parameterized.parameters("npz", "safetensors", "safetensors with the order")
    def test_from_a_file(self, kind):
        path = self.path("values.npz" if kind == "npz" else "values.safetensors")
        if kind == "npz":
            np.savez(path, **self.values)
        else:
            save_file(
                self.values,
                path,
                {"order": json.dumps([*self.values])} if "order" in kind else None,
            )
        found = explain(partial(port, fault="gelu"), WEIGHTS, X, recorded=path).recorded
        self.assertEqual((found.last_reproduced, found.first_missed), ("h.1.up", "h.1.gelu"))

    def test_what_follows_the_last_value_is_said_to_be_unchecked(self):
        found = explain(lambda *args: jnp.roll(port(*args), 1), WEIGHTS, X, recorded=self.values)
        self.assertIn("nothing recorded checks", str(found))

    def test_a_value_from_beyond_the_function_is_no_fault(self):
        found = explain(port, WEIGHTS, X, recorded={**self.values, "loss": np.float32(3.3)})
        self.assertIsNone(found.recorded.first_missed)

    def test_bad_input(self):
        (text := self.path("notes.npz")).write_text("no arrays")
        for recorded, message in (
            (text, "cannot be read"),
            (self.path("missing.npz"), "missing.npz"),
            ({}, "no array of floats"),
            ({"x": "words"}, "'x' is no array"),
            ([X], "a dict of arrays"),
            ({"x": np.ones(7)}, "same inputs"),
        ):
            with self.assertRaisesRegex((UsageError, TypeError), message):
                explain(jnp.tanh, X, recorded=recorded)


def lossy_in_one_layer(weights, x, bits=4):
    for index in range(LAYERS):
        with jax.named_scope(f"layer_{index}"):
            x = jnp.tanh(x @ weights[index])
            if index == FAULTY_LAYER:
                x = lax.reduce_precision(x, 8, bits)
    return x


class DriftTest(absltest.TestCase):
    def test_the_layer_that_loses_the_accuracy(self):
        found = explain(lossy_in_one_layer, WEIGHTS["out"], X)
        first, lossy, last = found.drift
        self.assertEqual([row.scope for row in found.drift], ["layer_0", "layer_1", "layer_2"])
        self.assertLess(first.error, 1e-6)
        self.assertBetween(lossy.error, 2**-8, 2**-5)
        self.assertGreater(lossy.share, 0.99)
        self.assertAlmostEqual(last.error, found.error, delta=found.error / 100)
        self.assertEqual(found.causes[0].scope, "layer_1")

    def test_a_pass_has_a_row_for_each_iteration(self):
        found = explain(reference, *NARROW)
        self.assertEmpty(found.causes)
        self.assertEqual([row.scope for row in found.drift], ["loop[0]", "loop[1]", "loop[2]"])
        self.assertAlmostEqual(sum(row.share for row in found.drift), 1)
        self.assertIn("loop[2]", str(found))
        self.assertNotEmpty(found.plot().axes)

    def test_a_rounding_in_a_loop_has_its_iteration(self):
        def fn(x):
            return lax.map(lambda row: jnp.exp(row) / jnp.exp(row).sum(), x)

        x = abs(X) * np.where(np.arange(LENGTH) == 7, 100, 1)[:, None].astype(np.float32)
        self.assertEqual(explain(fn, x).causes[0].iteration, (7,))

    def test_errors_kept_in_a_file_give_the_same_drift(self):
        in_memory = explain(reference, *NARROW).drift
        with mock.patch.object(shelf, "_BYTES_IN_MEMORY", 1000):
            self.assertEqual(explain(reference, *NARROW).drift, in_memory)

    def test_a_report_gets_it(self):
        with recording.into(recording.Recording(lambda: ("test", None))) as cases:
            found = explain(port, *NARROW)
        (case,) = cases.results
        self.assertEqual((case.verdict, case.context, case.drift), ("pass", "explain", found.drift))

    def test_without_scopes_there_is_nothing_to_plot(self):
        with self.assertRaisesRegex(UsageError, "named_scope"):
            explain(jnp.tanh, X).plot()


if __name__ == "__main__":
    absltest.main()
