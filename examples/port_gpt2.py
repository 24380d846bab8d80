"""Checks a bfloat16 port of distilgpt2 against the textbook model, and says where they part.

It needs `huggingface_hub` and `safetensors`, and downloads 350 MB once. To check the port against
PyTorch too, run record_gpt2_in_torch.py and give its file as `--recorded`.
"""

import argparse
import math

import jax
import jax.numpy as jnp
import numpy as np

import xla_ops

# "In the morning the engineer ported the model to a new framework, and in the afternoon she found
# that its answers were almost, but not quite, the same as"
TOKENS = np.array([
    818, 262, 3329, 262, 11949, 49702, 262, 2746, 284, 257, 649, 9355, 11, 290, 287, 262,
    6672, 673, 1043, 326, 663, 7429, 547, 2048, 11, 475, 407, 2407, 11, 262, 976, 355,
], np.int32)  # fmt: skip
EPSILON = 1e-5


def reference(weights, tokens):
    """GPT-2 as a textbook has it. It is read over the real numbers, so it needs no care for dtypes."""

    def norm(x, p):
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred**2).mean(-1, keepdims=True)
        return centred / jnp.sqrt(variance + EPSILON) * p["weight"] + p["bias"]

    def linear(x, p):
        return x @ p["weight"] + p["bias"].ravel()

    length = len(tokens)
    depth, _, heads, size = weights["layers"]["qkv"]["bias"].shape
    with jax.named_scope("embedding"):
        x = weights["tokens"][tokens] + weights["positions"][:length]
    for index in range(depth):
        with jax.named_scope(f"layer_{index}"):
            p = jax.tree.map(lambda stack, index=index: stack[index], weights["layers"])
            with jax.named_scope("attention"):
                qkv = linear(norm(x, p["norm_1"]), p["qkv"])
                q, k, v = qkv.reshape(length, 3, heads, size).transpose(1, 2, 0, 3)
                scores = q @ k.mT / math.sqrt(size)
                scores = jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)
                mixed = jax.nn.softmax(scores) @ v
                x = x + linear(mixed.transpose(1, 0, 2).reshape(x.shape), p["out"])
            with jax.named_scope("mlp"):
                hidden = linear(norm(x, p["norm_2"]), p["up"])
                x = x + linear(jax.nn.gelu(hidden, approximate=True), p["down"])
    with jax.named_scope("head"):
        return (norm(x, weights["norm"]) @ weights["tokens"].T).astype(jnp.float32)


def port(weights, tokens):
    """The same as a scan in the dtype of the weights, with norms, softmax and logits in float32."""

    def norm(x, p):
        wide = x.astype(jnp.float32)
        scale = jax.lax.rsqrt(wide.var(-1, keepdims=True) + EPSILON)
        normed = (wide - wide.mean(-1, keepdims=True)) * scale
        return (normed * p["weight"] + p["bias"]).astype(x.dtype)

    @jax.named_scope("attention")
    def attention(x, qkv, out):
        pairs = zip(jnp.split(qkv["weight"], 3, axis=1), qkv["bias"], strict=True)
        q, k, v = ((x @ weight).reshape(-1, *bias.shape) + bias for weight, bias in pairs)
        scores = jnp.einsum("qhd,khd->hqk", q, k, preferred_element_type=jnp.float32)
        position = jnp.arange(len(x))
        scores = jnp.where(position[:, None] >= position, scores * q.shape[-1] ** -0.5, -jnp.inf)
        mixed = jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores).astype(x.dtype), v)
        return mixed.reshape(x.shape) @ out["weight"] + out["bias"]

    @jax.named_scope("mlp")
    def mlp(x, up, down):
        hidden = jax.nn.gelu(x @ up["weight"] + up["bias"], approximate=True)
        return hidden @ down["weight"] + down["bias"]

    def layer(x, p):
        x = x + attention(norm(x, p["norm_1"]), p["qkv"], p["out"])
        x = x + mlp(norm(x, p["norm_2"]), p["up"], p["down"])
        return x, None

    with jax.named_scope("embedding"):
        x = weights["tokens"][tokens] + weights["positions"][: len(tokens)]
    with jax.named_scope("layers"):
        x, _ = jax.lax.scan(layer, x, weights["layers"])
    with jax.named_scope("head"):
        x = norm(x, weights["norm"])
        return jnp.einsum("tw,vw->tv", x, weights["tokens"], preferred_element_type=jnp.float32)


def pretrained_weights(dtype=jnp.bfloat16):
    """Loads distilgpt2, with its layers stacked. The shape of the qkv bias tells the heads apart."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    saved = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    depth, heads = 6, 12

    def module(name):
        return {part: saved[f"transformer.{name}.{part}"] for part in ("weight", "bias")}

    def stacked(name):
        modules = [module(f"h.{index}.{name}") for index in range(depth)]
        return jax.tree.map(lambda *arrays: np.stack(arrays), *modules)

    layers = {
        "norm_1": stacked("ln_1"),
        "qkv": stacked("attn.c_attn"),
        "out": stacked("attn.c_proj"),
        "norm_2": stacked("ln_2"),
        "up": stacked("mlp.c_fc"),
        "down": stacked("mlp.c_proj"),
    }
    layers["qkv"]["bias"] = layers["qkv"]["bias"].reshape(depth, 3, heads, -1)
    weights = {
        "tokens": saved["transformer.wte.weight"],
        "positions": saved["transformer.wpe.weight"],
        "layers": layers,
        "norm": module("ln_f"),
    }
    return jax.tree.map(lambda array: jnp.asarray(array, dtype), weights)


def random_weights(layers, width, heads, vocabulary, positions=64, dtype=jnp.bfloat16, seed=0):
    """Returns weights of the same form for a model of any size."""
    rng = np.random.default_rng(seed)

    def normal(*shape, mean=0.0, deviation=0.2):
        return jnp.asarray(rng.normal(mean, deviation, shape), dtype)

    def norm(*shape):
        return {"weight": normal(*shape, mean=1.0), "bias": normal(*shape)}

    def linear(inputs, *outputs):
        weight = normal(layers, inputs, math.prod(outputs), deviation=inputs**-0.5)
        return {"weight": weight, "bias": normal(layers, *outputs)}

    return {
        "tokens": normal(vocabulary, width),
        "positions": normal(positions, width),
        "layers": {
            "norm_1": norm(layers, width),
            "qkv": linear(width, 3, heads, width // heads),
            "out": linear(width, width),
            "norm_2": norm(layers, width),
            "up": linear(width, 4 * width),
            "down": linear(4 * width, width),
        },
        "norm": norm(width),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorded", help="a file that record_gpt2_in_torch.py wrote")
    recorded = parser.parse_args().recorded

    weights = pretrained_weights()
    print(xla_ops.compare(port, weights, TOKENS, like=reference, inputs="given"), end="\n\n")
    print(xla_ops.explain(port, weights, TOKENS, like=reference), end="\n\n")
    if recorded:
        print(xla_ops.explain(port, weights, TOKENS, recorded=recorded))


if __name__ == "__main__":
    main()
