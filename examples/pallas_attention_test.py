"""A causal attention kernel in Pallas, held against the textbook formula."""

from functools import partial

import jax
import jax.numpy as jnp
from absl.testing import absltest
from jax.experimental import pallas as pl

from xla_ops import testing

BLOCK = 32


def attention_kernel(q_ref, k_ref, v_ref, out_ref, *, start):
    q, block = q_ref[...], pl.program_id(1)
    rows = block * BLOCK + jnp.arange(BLOCK)[:, None]

    def step(index, state):
        top, total, out = state
        keys, values = (ref[pl.ds(index * BLOCK, BLOCK), :] for ref in (k_ref, v_ref))
        scores = jnp.dot(q, keys.T, preferred_element_type=jnp.float32) / q.shape[-1] ** 0.5
        scores = jnp.where(index * BLOCK + jnp.arange(BLOCK) <= rows, scores, -jnp.inf)
        new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
        weights, shrink = jnp.exp(scores - new_top), jnp.exp(top - new_top)
        part = jnp.dot(weights.astype(values.dtype), values, preferred_element_type=jnp.float32)
        return new_top, total * shrink + weights.sum(-1, keepdims=True), out * shrink + part

    zeros = jnp.zeros((BLOCK, 1), jnp.float32)
    state = zeros + start, zeros, jnp.zeros(q.shape, jnp.float32)
    _, total, out = jax.lax.fori_loop(0, block + 1, step, state)
    out_ref[...] = (out / total).astype(out_ref.dtype)


def attention(q, k, v, start=-jnp.inf):
    heads, length, width = q.shape
    some = pl.BlockSpec((None, BLOCK, width), lambda head, block: (head, block, 0))
    every = pl.BlockSpec((None, length, width), lambda head, _: (head, 0, 0))
    return pl.pallas_call(
        partial(attention_kernel, start=start),
        jax.ShapeDtypeStruct(q.shape, q.dtype),
        grid=(heads, length // BLOCK),
        in_specs=[some, every, every],
        out_specs=some,
        interpret=jax.default_backend() == "cpu",
    )(q, k, v)


def textbook_attention(q, k, v):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -jnp.inf)) @ v


QKV = [jax.ShapeDtypeStruct((2, 64, 32), jnp.bfloat16)] * 3


class AttentionTest(absltest.TestCase):
    def test_matches_the_formula(self):
        testing.assert_matches(attention, *QKV, like=textbook_attention)

    def test_a_running_maximum_must_not_start_at_zero(self):
        # That is right on normal inputs, and NaN where all of a row's scores are very negative.
        with self.assertRaisesRegex(AssertionError, "got nan"):
            testing.assert_matches(partial(attention, start=0.0), *QKV, like=textbook_attention)


if __name__ == "__main__":
    absltest.main()
