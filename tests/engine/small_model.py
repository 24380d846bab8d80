"""A language model in the shape of GPT-2, with random weights of any size."""

import jax
import jax.numpy as jnp
import numpy as np


def weights(layers=2, width=32, words=200, positions=16, dtype=jnp.bfloat16):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return (0.02 * rng.standard_normal(shape, np.float32)).astype(dtype)

    def layer():
        sizes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        return {k: (normal(m * width, n * width), normal(n * width)) for k, (m, n) in sizes.items()}

    return {
        "words": normal(words, width),
        "positions": normal(positions, width),
        "layers": [layer() for _ in range(layers)],
    }


def _norm(x):
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    return (centred / jnp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)


def _dense(x, parameters):
    matrix, bias = parameters
    return x @ matrix.astype(x.dtype) + bias.astype(x.dtype)


def _attention(x, layer):
    length, width = x.shape
    size = min(width // 2, 64)
    q, k, v = (a.reshape(length, -1, size) for a in jnp.split(_dense(x, layer["qkv"]), 3, -1))
    scores = jnp.einsum("qhd,khd->hqk", q, k) / size**0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -1e9))
    return _dense(jnp.einsum("hqk,khd->qhd", shares, v).reshape(x.shape), layer["out"])


def logits(weights, tokens, first_activation=jax.nn.gelu):
    words = jnp.asarray(weights["words"]).astype(jnp.bfloat16)
    x = words[tokens] + weights["positions"][: len(tokens)].astype(jnp.bfloat16)
    for number, layer in enumerate(weights["layers"]):
        x += _attention(_norm(x), layer)
        activation = jax.nn.gelu if number else first_activation
        x += _dense(activation(_dense(_norm(x), layer["up"])), layer["down"])
    return _norm(x) @ words.T
