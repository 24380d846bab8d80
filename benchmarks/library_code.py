"""Sound functions that others wrote, from `jax.nn`, Flax, Optax and JAX's Pallas kernels.

It needs a jax before 0.12, which no longer ships these kernels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from jax.experimental.pallas.ops.gpu import attention, layer_norm, rms_norm


class Code(NamedTuple):
    function: Callable[..., Any]
    shapes: tuple[Any, ...]
    """A shape for each float argument, or a pytree of arrays with the shapes."""
    domain: dict[int, Any] = {}

    def specs(self, dtype: Any) -> list[Any]:
        def spec(shape: Any) -> Any:
            if isinstance(shape, tuple):
                return jax.ShapeDtypeStruct(shape, dtype)
            return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, dtype), shape)

        return [*map(spec, self.shapes)]


ROWS = (4, 32)
HEADS = (1, 16, 2, 16)
LABELS = np.array([3, 0, 31, 17], np.int32)
UNIT = (0.01, 0.99)


def layer(module: linen.Module, *shapes: tuple[int, ...]) -> Code:
    inputs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return Code(module.apply, (jax.eval_shape(module.init, jax.random.key(0), *inputs), *shapes))


def updates(optimizer: optax.GradientTransformation) -> Code:
    """The parameters after two steps."""

    def run(parameters: jax.Array, *gradients: jax.Array) -> jax.Array:
        state = optimizer.init(parameters)
        for gradient in gradients:
            update, state = optimizer.update(gradient, state, parameters)
            parameters = optax.apply_updates(parameters, update)
        return parameters

    return Code(run, (ROWS,) * 3)


def flash_attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    blocks = attention.BlockSizes(*[16] * 6)
    return attention.mha(
        q, k, v, None, sm_scale=0.25, causal=True, block_sizes=blocks, interpret=True
    )


_ACTIVATIONS = "gelu silu softplus elu selu celu leaky_relu relu6 log_sigmoid mish hard_silu squareplus soft_sign"
CODE = {
    **{f"nn.{name}": Code(getattr(jax.nn, name), (ROWS,)) for name in _ACTIVATIONS.split()},
    **{
        f"nn.{name}": Code(getattr(jax.nn, name), (ROWS,))
        for name in ("softmax", "log_softmax", "glu")
    },
    "nn.gelu exact": Code(partial(jax.nn.gelu, approximate=False), (ROWS,)),
    "nn.logsumexp": Code(partial(jax.nn.logsumexp, axis=-1), (ROWS,)),
    "nn.dot_product_attention": Code(
        partial(jax.nn.dot_product_attention, is_causal=True), (HEADS,) * 3
    ),
    "flax.Dense": layer(linen.Dense(16), ROWS),
    "flax.Conv": layer(linen.Conv(4, (3,)), (2, 12, 4)),
    "flax.LayerNorm": layer(linen.LayerNorm(use_fast_variance=False), ROWS),
    "flax.RMSNorm": layer(linen.RMSNorm(), ROWS),
    "flax.GroupNorm": layer(linen.GroupNorm(2, use_fast_variance=False), ROWS),
    "flax.avg_pool": Code(partial(linen.avg_pool, window_shape=(3,), strides=(2,)), ((2, 13, 4),)),
    "optax.softmax_cross_entropy": Code(
        optax.softmax_cross_entropy, (ROWS,) * 2, {1: "probabilities"}
    ),
    "optax.integer_cross_entropy": Code(
        lambda x: optax.softmax_cross_entropy_with_integer_labels(x, LABELS), (ROWS,)
    ),
    "optax.sigmoid_cross_entropy": Code(optax.sigmoid_binary_cross_entropy, (ROWS,) * 2, {1: UNIT}),
    "optax.huber_loss": Code(optax.huber_loss, (ROWS,) * 2),
    "optax.l2_loss": Code(optax.l2_loss, (ROWS,) * 2),
    "optax.hinge_loss": Code(optax.hinge_loss, (ROWS,) * 2),
    "optax.smooth_labels": Code(
        partial(optax.smooth_labels, alpha=0.1), (ROWS,), {0: "probabilities"}
    ),
    "optax.sgd": updates(optax.sgd(0.1, momentum=0.9, nesterov=True)),
    "pallas.layer_norm": Code(
        partial(layer_norm.layer_norm, interpret=True), ((1, 4, 32), (32,), (32,))
    ),
    "pallas.rms_norm": Code(partial(rms_norm.rms_norm, interpret=True), ((1, 4, 32), (32,), (32,))),
    "pallas.attention": Code(flash_attention, (HEADS,) * 3),
}
# A kernel has no true derivative of its own, so these have a textbook formula.
FORMULAS: dict[str, Callable[..., Any]] = {
    "pallas.layer_norm": lambda x, w, b: (
        (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + b
    ),
    "pallas.rms_norm": lambda x, w, b: x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w + b,
    "pallas.attention": partial(jax.nn.dot_product_attention, is_causal=True),
}
# It asks for a dot algorithm that XLA lacks there.
NOT_ON_CPU = {("nn.dot_product_attention", "float16")}
# It mixes int32 and int64 once 64 bits are on, so there is no telling which of its mutants matter.
NOT_IN_FLOAT64 = {"pallas.attention"}
