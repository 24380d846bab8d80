"""The faults and the harmless rewrites of each model.

Where a fault leaves a step out, its line also holds the next step. That line is then both the one
that should have done the step, and the first that makes a value which the reference lacks.
"""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax

from benchmarks.porting import gpt2_port, llama, llama_port
from benchmarks.porting.planting import Fault, Planted, Rewrite, plant
from examples import port_gpt2

GPT2_REWRITES: dict[str, Rewrite] = {
    "one_pass_variance": {"variance": "(wide * wide).mean(-1, keepdims=True) - mean * mean"},
    "folded_norm_gain": {
        "standard": 'jax.lax.rsqrt(variance + EPSILON) * p["weight"]',
        "affine": 'wide * standard + (p["bias"] - mean * standard)',
    },
    "scale_on_q": {
        "q": "flat_q.reshape(length, heads, size) * size**-0.5",
        "scores": "jnp.where(mask, products, -jnp.inf)",
    },
    "scale_in_weight": {
        "flat_k": "normed @ (wk * size**-0.5) + bk * size**-0.5",
        "scores": "jnp.where(mask, products, -jnp.inf)",
    },
    # It adds the same to every score of a query, which the softmax ignores.
    "no_key_bias": {"flat_k": "normed @ wk"},
    # The shares of a query sum to one.
    "value_bias_afterwards": {
        "flat_v": "normed @ wv",
        "merged": "mixed.swapaxes(0, 1).reshape(x.shape) + bv",
    },
    "einsum_over_heads": {
        "merged": "wo.reshape(heads, size, -1)",
        "attended": 'x + bo + jnp.einsum("hqd,hdw->qw", mixed, merged)',
    },
    "heads_one_by_one": {
        "products": "jnp.stack([jnp.dot(q[:, h], k[:, h].T, preferred_element_type=jnp.float32)"
        " for h in range(heads)])",
        "mixed": "jnp.stack([shares[h] @ v[:, h] for h in range(heads)])",
    },
    "additive_mask": {
        "scores": "products * size**-0.5 + jnp.where(mask, 0, jnp.finfo(jnp.float32).min)"
    },
    "divide_after_values": {
        "shares": "jnp.exp(scores - scores.max(-1, keepdims=True))",
        "mixed": '(jnp.einsum("hqk,khd->hqd", shares, v) / shares.sum(-1, keepdims=True))'
        ".astype(x.dtype)",
    },
    "one_hot_embedding": {
        "embedded": "jax.nn.one_hot(tokens, len(table), dtype=table.dtype) @ table"
    },
    "gelu_by_sigmoid": {
        "active": "hidden * jax.nn.sigmoid((8 / jnp.pi) ** 0.5 * (hidden + 0.044715 * hidden**3))"
    },
    "gelu_by_products": {
        "active": "0.5 * hidden * (1 + jnp.tanh((2 / jnp.pi) ** 0.5"
        " * (hidden + 0.044715 * hidden * hidden * hidden)))"
    },
    "bias_before_product": {"output": 'x + down["bias"] + active @ down["weight"]'},
}

GPT2_FAULTS = {
    "exact_gelu": Fault("active", "jax.nn.gelu(hidden, approximate=False)", 3),
    "quick_gelu": Fault("active", "hidden * jax.nn.sigmoid(1.702 * hidden)", 1),
    "relu": Fault("active", "jnp.maximum(hidden, 0)", 5),
    "small_epsilon": Fault("standard", "(wide - mean) * jax.lax.rsqrt(variance + 1e-12)", 2),
    "epsilon_outside_root": Fault("standard", "(wide - mean) / (jnp.sqrt(variance) + EPSILON)", 0),
    "rms_for_layer_norm": Fault("variance", "(wide**2).mean(-1, keepdims=True)", 4),
    "unbiased_variance": Fault("variance", "wide.var(-1, keepdims=True, ddof=1)", 1),
    "mean_over_all_axes": Fault("mean", "jnp.full((len(x), 1), wide.mean())", 3),
    "gain_plus_one": Fault("affine", 'standard * (1 + p["weight"]) + p["bias"]', 2),
    "no_scale": Fault("scores", "jnp.where(mask, products, -jnp.inf)", 2),
    "scale_by_width": Fault(
        "scores", "jnp.where(mask, products * x.shape[1] ** -0.5, -jnp.inf)", 4
    ),
    "mask_with_zero": Fault("scores", "jnp.where(mask, products * size**-0.5, 0)", 1),
    "mask_off_by_one": Fault("mask", "position[:, None] + 1 >= position", 3),
    "mask_transposed": Fault("mask", "position[:, None] <= position", 0),
    "sliding_window": Fault("mask", "jnp.triu(position[:, None] >= position, -4)", 5),
    "swapped_q_and_k": Fault(
        "products", 'jnp.einsum("qhd,khd->hqk", k, q, preferred_element_type=jnp.float32)', 1
    ),
    "softmax_over_queries": Fault("shares", "jax.nn.softmax(scores, axis=-2).astype(x.dtype)", 4),
    "interleaved_heads": Fault("q", "flat_q.reshape(length, size, heads).swapaxes(1, 2)", 2),
    "merge_without_transpose": Fault("merged", "mixed.reshape(x.shape)", 3),
    "transposed_value_weight": Fault("flat_v", "normed @ wv.T + bv", 5),
    "transposed_out_weight": Fault("attended", "x + (merged @ wo.T + bo)", 0),
    "key_bias_for_query": Fault("flat_q", "normed @ wq + bk", 4),
    "keys_before_norm": Fault("flat_k", "x @ wk + bk", 2),
    "no_out_bias": Fault("attended", "x + merged @ wo", 1),
    "bias_of_another_layer": Fault(
        "hidden", 'mlp_input @ up["weight"] + stacks["up"]["bias"][layer - 1]', 4
    ),
    "residual_from_normed": Fault("attended", "normed + (merged @ wo + bo)", 3),
    "bias_subtracted": Fault("output", 'x + (active @ down["weight"] - down["bias"])', 2),
}


def _among(name: str, *rewrites: str) -> dict[str, Fault]:
    return {f"{name}_among_rewrites": GPT2_FAULTS[name]._replace(rewrites=rewrites)}


GPT2_FAULTS |= {
    **_among("exact_gelu", "one_pass_variance", "scale_on_q", "divide_after_values"),
    **_among("small_epsilon", "heads_one_by_one", "additive_mask", "gelu_by_sigmoid"),
    **_among("mask_off_by_one", "one_hot_embedding", "scale_in_weight", "folded_norm_gain"),
    **_among("no_out_bias", "no_key_bias", "gelu_by_products", "bias_before_product"),
}

# The module of PyTorch's layer that holds each fault. PyTorch's weights are not rounded to bfloat16,
# so its values cannot show a fault that is smaller than that rounding, such as a wrong epsilon.
GPT2_MODULES = {
    "quick_gelu": "mlp.act",
    "relu": "mlp.act",
    "gain_plus_one": "ln_1",
    "no_scale": "attn",
    "mask_off_by_one": "attn",
    "swapped_q_and_k": "attn",
    "merge_without_transpose": "attn",
    "transposed_value_weight": "attn.c_attn",
    "bias_of_another_layer": "mlp.c_fc",
    "bias_subtracted": "mlp.c_proj",
}

LLAMA_REWRITES: dict[str, Rewrite] = {
    "gain_in_weights": {
        "mlp_input": 'norm(x, jnp.ones_like(p["norm_2"]), layer)',
        "gate": 'mlp_input @ (p["gate"] * p["norm_2"]).T',
        "up": 'mlp_input @ (p["up"] * p["norm_2"]).T',
    },
    "groups_without_copies": {
        "keys": "q.reshape(len(x), -1, group, size)",
        "products": 'jnp.einsum("qngd,knd->ngqk", keys, k, preferred_element_type=jnp.float32)',
        "values": "v.swapaxes(0, 1)",
        "mixed": 'jnp.einsum("ngqk,nkd->qngd", shares, values)',
    },
    "frequencies_by_exp": {"frequencies": "jnp.exp(exponents * jnp.log(jnp.float32(THETA)))"},
    # Scores depend only on the difference of two positions.
    "positions_from_one": {
        "angles": "jnp.arange(1, length + 1, dtype=jnp.float32)[:, None, None] * frequencies"
    },
    "silu_by_tanh": {"gated": "gate * (0.5 + 0.5 * jnp.tanh(gate / 2)) * up"},
}

LLAMA_FAULTS = {
    "rope_theta": Fault("frequencies", "10_000.0**exponents", 7),
    "rope_interleaved": Fault("halves", "[x[..., ::2], x[..., 1::2]]", 12),
    "rope_backwards": Fault(
        "rotated",
        "jnp.concatenate([first * cos + second * sin, second * cos - first * sin], axis=-1)",
        20,
    ),
    "keys_tiled": Fault("keys", "jnp.tile(k, (1, group, 1))", 3),
    "gate_and_up_swapped": Fault("gated", "jax.nn.silu(up) * gate", 16),
    "geglu": Fault("gated", "jax.nn.gelu(gate) * up", 29),
    "rms_epsilon": Fault("standard", "wide * jax.lax.rsqrt(mean_square + 1e-6)", 0),
    "rms_gain_plus_one": Fault("scaled", "standard.astype(x.dtype) * (1 + gain)", 25),
}

LLAMA_MODULES = {
    "rope_theta": "self_attn",
    "keys_tiled": "self_attn",
    "gate_and_up_swapped": "mlp",
    "rms_gain_plus_one": "input_layernorm",
}


class Model(NamedTuple):
    """A textbook model with its port, and all that is planted in that port."""

    textbook: ModuleType
    """It has `reference`, `pretrained_weights`, `random_weights` and `TOKENS`."""
    port: ModuleType
    faults: dict[str, Fault]
    rewrites: dict[str, Rewrite]
    torch_layers: str
    """What the names of PyTorch's layers start with."""
    torch_modules: dict[str, str]
    small_sizes: dict[str, int]

    @property
    def reference(self) -> Callable[..., jax.Array]:
        return self.textbook.reference

    def arguments(self, small: bool, dtype: str = "bfloat16") -> tuple[dict, jax.Array]:
        """Returns the weights and the tokens, of the pretrained model or of a small random one."""
        if not small:
            return self.textbook.pretrained_weights(dtype), self.textbook.TOKENS
        weights = self.textbook.random_weights(**self.small_sizes, dtype=dtype)
        return weights, self.textbook.TOKENS[:10] % self.small_sizes["vocabulary"]

    def planted(self, name: str | None, layout: str, small: bool = False) -> Planted:
        """Returns the port with the fault or the rewrite of this name, or with none."""
        source = inspect.getsource(self.port)
        if name not in self.faults:
            return plant(source, layout, rewrites=[self.rewrites[name]] if name else [])
        fault = self.faults[name]
        if small:
            fault = fault._replace(layer=fault.layer % self.small_sizes["layers"])
        return plant(source, layout, fault, [self.rewrites[other] for other in fault.rewrites])


GPT2 = Model(
    textbook=port_gpt2,
    port=gpt2_port,
    faults=GPT2_FAULTS,
    rewrites=GPT2_REWRITES,
    torch_layers="transformer.h",
    torch_modules=GPT2_MODULES,
    small_sizes={"layers": 3, "width": 48, "heads": 3, "vocabulary": 101},
)
LLAMA = Model(
    textbook=llama,
    port=llama_port,
    faults=LLAMA_FAULTS,
    rewrites=LLAMA_REWRITES,
    torch_layers="model.layers",
    torch_modules=LLAMA_MODULES,
    small_sizes={"layers": 3, "width": 96, "heads": 6, "key_heads": 2, "vocabulary": 101},
)
