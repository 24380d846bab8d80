"""Records of the ops that combine many elements. Their formulas are read, and never run by XLA."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops import ops
from xla_ops.catalog.layouts import AXES, SEGMENTS, WINDOWS, Layout
from xla_ops.catalog.record import Formula, Op
from xla_ops.numbers.formats import DType


@dataclass(frozen=True, kw_only=True)
class Reduction(Op):
    unit = "noise"
    formula: Formula
    """The textbook formula, which takes the operands and a layout's options."""
    layouts: tuple[Layout, ...] = AXES
    in_formulas: bool = False
    """It is no operation of a scalar formula. An array formula reads its primitives instead."""


def _mean(x: jax.Array, axis: int) -> jax.Array:
    return x.sum(axis) / x.shape[axis]


def _logsumexp(x: jax.Array, axis: int) -> jax.Array:
    top = x.max(axis, keepdims=True)
    top = jnp.where(jnp.isfinite(top), top, 0)
    return jnp.log(jnp.exp(x - top).sum(axis)) + top.squeeze(axis)


def _softmax(x: jax.Array, axis: int) -> jax.Array:
    powers = jnp.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _log_softmax(x: jax.Array, axis: int) -> jax.Array:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - jnp.log(jnp.exp(shifted).sum(axis, keepdims=True))


def _segment_sum(x: jax.Array, ids: jax.Array, num_segments: int) -> jax.Array:
    # One more row takes what is dropped.
    rows = jnp.where((ids >= 0) & (ids < num_segments), ids, num_segments)
    return jnp.zeros((num_segments + 1, *x.shape[1:]), x.dtype).at[rows].add(x)[:-1]


def _conv(x: jax.Array, kernel: jax.Array, stride: int = 1, padding: str = "valid") -> jax.Array:
    return lax.conv(x, kernel, [stride] * (x.ndim - 2), padding.upper())


def _index(_: DType) -> DType:
    return np.dtype(np.int32)


OPS = (
    Reduction(ops.sum, aliases=("ReduceSum",), formula=jnp.sum),
    Reduction(ops.prod, aliases=("ReduceProd",), formula=jnp.prod),
    Reduction(ops.mean, aliases=("ReduceMean",), formula=_mean),
    # The names `max` and `min` are taken: as in XLA, they mean the binary ops.
    Reduction(ops.max, aliases=("amax",), formula=jnp.max, listed_as="reduce_max"),
    Reduction(ops.min, aliases=("amin",), formula=jnp.min, listed_as="reduce_min"),
    Reduction(ops.argmax, formula=jnp.argmax, result=_index),
    Reduction(ops.argmin, formula=jnp.argmin, result=_index),
    Reduction(ops.cumsum, formula=lax.cumsum),
    Reduction(ops.cummax, formula=lax.cummax),
    Reduction(ops.logsumexp, formula=_logsumexp),
    Reduction(ops.softmax, formula=_softmax),
    Reduction(ops.log_softmax, formula=_log_softmax),
    Reduction(
        ops.segment_sum, aliases=("UnsortedSegmentSum",), formula=_segment_sum, layouts=SEGMENTS
    ),
    Reduction(ops.conv, aliases=("Convolution",), formula=_conv, layouts=WINDOWS),
)
