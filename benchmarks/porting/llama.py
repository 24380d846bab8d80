"""The textbook form of SmolLM2, a Llama: RMS norm, rotary positions, grouped queries and SwiGLU.

Matrices are stored as PyTorch has them, outputs first, and the layers are stacked. The shapes of
q, k and v tell their heads apart.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

# The first 32 tokens of the text in examples/record_gpt2_in_torch.py.
TOKENS = np.array([
    788, 260, 5738, 260, 10776, 2399, 277, 260, 1743, 288, 253, 725, 6211, 28, 284, 281,
    260, 11342, 1041, 983, 338, 624, 5360, 592, 2743, 28, 564, 441, 3100, 28, 260, 1142,
], np.int32)  # fmt: skip
EPSILON = 1e-5
THETA = 100_000.0


def reference(weights, tokens):
    length = len(tokens)
    depth, heads, size, _ = weights["layers"]["q"].shape
    group = heads // weights["layers"]["k"].shape[1]
    frequencies = 1 / THETA ** (jnp.arange(0, size, 2, dtype=jnp.float32) / size)
    angles = jnp.tile(jnp.outer(jnp.arange(length), frequencies), 2)

    def norm(x, gain):
        return x / jnp.sqrt((x**2).mean(-1, keepdims=True) + EPSILON) * gain

    def rotate(x):
        first, second = jnp.split(x, 2, axis=-1)
        turned = jnp.concatenate([-second, first], axis=-1)
        return (x * jnp.cos(angles) + turned * jnp.sin(angles)).astype(x.dtype)

    with jax.named_scope("embedding"):
        x = weights["tokens"][tokens]
    for index in range(depth):
        with jax.named_scope(f"layer_{index}"):
            p = {name: stack[index] for name, stack in weights["layers"].items()}
            with jax.named_scope("attention"):
                normed = norm(x, p["norm_1"])
                q, k, v = (jnp.einsum("tw,hdw->htd", normed, p[name]) for name in "qkv")
                scores = rotate(q) @ jnp.repeat(rotate(k), group, axis=0).mT / math.sqrt(size)
                scores = jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)
                mixed = jax.nn.softmax(scores) @ jnp.repeat(v, group, axis=0)
                x = x + mixed.transpose(1, 0, 2).reshape(x.shape) @ p["out"].T
            with jax.named_scope("mlp"):
                normed = norm(x, p["norm_2"])
                x = x + (jax.nn.silu(normed @ p["gate"].T) * (normed @ p["up"].T)) @ p["down"].T
    with jax.named_scope("head"):
        return (norm(x, weights["norm"]) @ weights["tokens"].T).astype(jnp.float32)


def pretrained_weights(dtype=jnp.bfloat16):
    """Loads SmolLM2-135M-Instruct."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    saved = load_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
    depth, size, width = 30, 64, 576

    def stacked(name):
        return np.stack([saved[f"model.layers.{index}.{name}.weight"] for index in range(depth)])

    layers = {
        "norm_1": stacked("input_layernorm"),
        "out": stacked("self_attn.o_proj"),
        "norm_2": stacked("post_attention_layernorm"),
    }
    for name in ("q", "k", "v"):
        layers[name] = stacked(f"self_attn.{name}_proj").reshape(depth, -1, size, width)
    for name in ("gate", "up", "down"):
        layers[name] = stacked(f"mlp.{name}_proj")
    weights = {
        "tokens": saved["model.embed_tokens.weight"],
        "layers": layers,
        "norm": saved["model.norm.weight"],
    }
    return jax.tree.map(lambda array: jnp.asarray(array, dtype), weights)


def random_weights(layers, width, heads, key_heads, vocabulary, dtype=jnp.bfloat16, seed=0):
    """Returns weights of the same form for a model of any size."""
    rng = np.random.default_rng(seed)
    size = width // heads

    def normal(*shape, mean=0.0, deviation=0.2):
        return jnp.asarray(rng.normal(mean, deviation, shape), dtype)

    def matrices(*shape):
        return normal(layers, *shape, deviation=shape[-1] ** -0.5)

    return {
        "tokens": normal(vocabulary, width),
        "layers": {
            "norm_1": normal(layers, width, mean=1.0),
            "q": matrices(heads, size, width),
            "k": matrices(key_heads, size, width),
            "v": matrices(key_heads, size, width),
            "out": matrices(width, width),
            "norm_2": normal(layers, width, mean=1.0),
            "gate": matrices(3 * width, width),
            "up": matrices(3 * width, width),
            "down": matrices(width, 3 * width),
        },
        "norm": normal(width, mean=1.0),
    }
