"""The loss of a small transformer. One of its norms may take the variance in one pass."""

import jax
import jax.numpy as jnp
import numpy as np


def norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def hasty_norm(x):
    x = x + 300
    mean = x.mean(-1, keepdims=True)
    variance = (x**2).mean(-1, keepdims=True) - mean**2  # fault
    return (x - mean) * jax.lax.rsqrt(variance + 1e-5)


def attention(x, layer, heads=4):
    q, k, v = ((x @ layer[name]).reshape(*x.shape[:2], heads, -1) for name in "qkv")
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ layer["o"]


def loss(params, tokens, hasty_layer=None):
    x = params["embedding"][tokens[:, :-1]]
    for number, layer in enumerate(params["layers"]):
        x = x + attention(norm(x), layer)
        normed = hasty_norm(x) if number == hasty_layer else norm(x)
        x = x + jax.nn.gelu(normed @ layer["up"]) @ layer["down"]
    log_chances = jax.nn.log_softmax(norm(x) @ params["out"])
    return -jnp.take_along_axis(log_chances, tokens[:, 1:, None], -1).mean()


def arguments(layers, width, length, batch=2, words=256):
    rng = np.random.default_rng(0)

    def weights(rows, columns):
        return np.float32(rng.normal(size=(rows, columns)) / rows**0.5)

    def layer():
        mixing = {name: weights(width, width) for name in "qkvo"}
        return mixing | {"up": weights(width, 4 * width), "down": weights(4 * width, width)}

    params = {
        "embedding": weights(words, width) * words**0.5,
        "layers": [layer() for _ in range(layers)],
        "out": weights(width, words),
    }
    return params, rng.integers(words, size=(batch, length + 1), dtype=np.int32)
