"""A sound port of the model in llama.py, written to be edited in the same way as gpt2_port.py."""

import jax
import jax.numpy as jnp

EPSILON = 1e-5
THETA = 100_000.0


def norm(x, gain, layer):
    wide = x.astype(jnp.float32)
    mean_square = (wide * wide).mean(-1, keepdims=True)
    standard = wide * jax.lax.rsqrt(mean_square + EPSILON)
    scaled = standard.astype(x.dtype) * gain
    return scaled


def rotate(x, layer):
    length, _, size = x.shape
    exponents = jnp.arange(size // 2, dtype=jnp.float32) * (-2 / size)
    frequencies = THETA**exponents
    angles = jnp.arange(length, dtype=jnp.float32)[:, None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    halves = jnp.split(x, 2, axis=-1)
    first, second = halves
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(x.dtype)


@jax.named_scope("attention")
def attention(x, p, layer):
    heads, size, _ = p["q"].shape
    group = heads // len(p["k"])
    position = jnp.arange(len(x))
    normed = norm(x, p["norm_1"], layer)
    q = rotate(jnp.einsum("tw,hdw->thd", normed, p["q"]), layer)
    k = rotate(jnp.einsum("tw,hdw->thd", normed, p["k"]), layer)
    v = jnp.einsum("tw,hdw->thd", normed, p["v"])
    keys = jnp.repeat(k, group, axis=1)
    values = jnp.repeat(v, group, axis=1)
    mask = position[:, None] >= position
    products = jnp.einsum("qhd,khd->hqk", q, keys, preferred_element_type=jnp.float32)
    scores = jnp.where(mask, products * size**-0.5, -jnp.inf)
    shares = jax.nn.softmax(scores, axis=-1).astype(x.dtype)
    mixed = jnp.einsum("hqk,khd->qhd", shares, values)
    attended = x + mixed.reshape(x.shape) @ p["out"].T
    return attended


@jax.named_scope("mlp")
def mlp(x, p, layer):
    mlp_input = norm(x, p["norm_2"], layer)
    gate = mlp_input @ p["gate"].T
    up = mlp_input @ p["up"].T
    gated = jax.nn.silu(gate) * up
    output = x + gated @ p["down"].T
    return output


@jax.named_scope("embedding")
def embed(weights, tokens):
    return weights["tokens"][tokens]


@jax.named_scope("head")
def head(weights, x):
    final = norm(x, weights["norm"], layer=None)
    return jnp.einsum("tw,vw->tv", final, weights["tokens"], preferred_element_type=jnp.float32)


def loop(weights, tokens):
    x, stacks = embed(weights, tokens), weights["layers"]
    for layer in range(len(stacks["q"])):
        with jax.named_scope(f"layer_{layer}"):
            p = {name: stack[layer] for name, stack in stacks.items()}
            x = mlp(attention(x, p, layer), p, layer)
    return head(weights, x)


def scan(weights, tokens):
    x, stacks = embed(weights, tokens), weights["layers"]

    def step(x, sliced):
        layer, p = sliced
        return mlp(attention(x, p, layer), p, layer), None

    with jax.named_scope("layers"):
        x, _ = jax.lax.scan(step, x, (jnp.arange(len(stacks["q"])), stacks))
    return head(weights, x)
