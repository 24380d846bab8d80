"""A sound port of GPT-2, as a loop and as a scan. Its reference is in examples/port_gpt2.py.

A fault or a rewrite replaces the line that assigns to some name. So each such name is assigned
once, on one line, and the index of the `layer` is at hand wherever a fault may go.
"""

import jax
import jax.numpy as jnp

EPSILON = 1e-5


def norm(x, p, layer):
    wide = x.astype(jnp.float32)
    mean = wide.mean(-1, keepdims=True)
    variance = ((wide - mean) ** 2).mean(-1, keepdims=True)
    standard = (wide - mean) * jax.lax.rsqrt(variance + EPSILON)
    affine = standard * p["weight"] + p["bias"]
    return affine.astype(x.dtype)


@jax.named_scope("attention")
def attention(x, p, layer, stacks):
    length = len(x)
    _, heads, size = p["qkv"]["bias"].shape
    wq, wk, wv = jnp.split(p["qkv"]["weight"], 3, axis=1)
    bq, bk, bv = p["qkv"]["bias"].reshape(3, -1)
    wo, bo = p["out"]["weight"], p["out"]["bias"]
    position = jnp.arange(length)
    normed = norm(x, p["norm_1"], layer)
    flat_q = normed @ wq + bq
    flat_k = normed @ wk + bk
    flat_v = normed @ wv + bv
    q = flat_q.reshape(length, heads, size)
    k = flat_k.reshape(length, heads, size)
    v = flat_v.reshape(length, heads, size)
    mask = position[:, None] >= position
    products = jnp.einsum("qhd,khd->hqk", q, k, preferred_element_type=jnp.float32)
    scores = jnp.where(mask, products * size**-0.5, -jnp.inf)
    shares = jax.nn.softmax(scores, axis=-1).astype(x.dtype)
    mixed = jnp.einsum("hqk,khd->hqd", shares, v)
    merged = mixed.swapaxes(0, 1).reshape(x.shape)
    attended = x + (merged @ wo + bo)
    return attended


@jax.named_scope("mlp")
def mlp(x, p, layer, stacks):
    up, down = p["up"], p["down"]
    mlp_input = norm(x, p["norm_2"], layer)
    hidden = mlp_input @ up["weight"] + up["bias"]
    active = jax.nn.gelu(hidden, approximate=True)
    output = x + (active @ down["weight"] + down["bias"])
    return output


@jax.named_scope("embedding")
def embed(weights, tokens):
    table = weights["tokens"]
    embedded = table[tokens]
    return embedded + weights["positions"][: len(tokens)]


@jax.named_scope("head")
def head(weights, x):
    final = norm(x, weights["norm"], layer=None)
    return jnp.einsum("tw,vw->tv", final, weights["tokens"], preferred_element_type=jnp.float32)


def loop(weights, tokens):
    x, stacks = embed(weights, tokens), weights["layers"]
    for layer in range(len(stacks["up"]["bias"])):
        with jax.named_scope(f"layer_{layer}"):
            p = jax.tree.map(lambda stack, layer=layer: stack[layer], stacks)
            x = mlp(attention(x, p, layer, stacks), p, layer, stacks)
    return head(weights, x)


def scan(weights, tokens):
    x, stacks = embed(weights, tokens), weights["layers"]

    def step(x, sliced):
        layer, p = sliced
        return mlp(attention(x, p, layer, stacks), p, layer, stacks), None

    with jax.named_scope("layers"):
        x, _ = jax.lax.scan(step, x, (jnp.arange(len(stacks["up"]["bias"])), stacks))
    return head(weights, x)
