"""Ops that combine many elements. Each formula is read over the reals, and never run by XLA."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops import ops
from xla_ops.catalog import layouts
from xla_ops.catalog.record import Op


def _mean(x: Any, axis: int) -> Any:
    return x.sum(axis) / x.shape[axis]


def _logsumexp(x: Any, axis: int) -> Any:
    top = x.max(axis, keepdims=True)
    top = jnp.where(jnp.isfinite(top), top, 0)
    return jnp.log(jnp.exp(x - top).sum(axis)) + top.squeeze(axis)


def _softmax(x: Any, axis: int) -> Any:
    powers = jnp.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - jnp.log(jnp.exp(shifted).sum(axis, keepdims=True))


def _segment_sum(x: Any, ids: Any, num_segments: int) -> Any:
    # One more row takes what is dropped.
    rows = jnp.where((ids >= 0) & (ids < num_segments), ids, num_segments)
    return jnp.zeros((num_segments + 1, *x.shape[1:]), x.dtype).at[rows].add(x)[:-1]


def _conv(x: Any, kernel: Any, stride: int = 1, padding: str = "valid") -> Any:
    return lax.conv(x, kernel, [stride] * (x.ndim - 2), padding.upper())


def _record(
    function: Callable[..., Any], formula: Callable[..., Any], *aliases: str, **more: Any
) -> Op:
    more = {"layouts": layouts.AXES} | more
    return Op(function, None, aliases, formula=formula, unit="noise", in_formulas=False, **more)


def _index(_: Any) -> np.dtype[Any]:
    return np.dtype(np.int32)


OPS = (
    _record(ops.sum, jnp.sum, "ReduceSum"),
    _record(ops.prod, jnp.prod, "ReduceProd"),
    _record(ops.mean, _mean, "ReduceMean"),
    # `max` and `min` name `maximum` and `minimum`, as they do in XLA.
    _record(ops.max, jnp.max, "amax", listed_as="reduce_max"),
    _record(ops.min, jnp.min, "amin", listed_as="reduce_min"),
    _record(ops.argmax, jnp.argmax, result=_index),
    _record(ops.argmin, jnp.argmin, result=_index),
    _record(ops.cumsum, lax.cumsum),
    _record(ops.cummax, lax.cummax),
    _record(ops.logsumexp, _logsumexp),
    _record(ops.softmax, _softmax),
    _record(ops.log_softmax, _log_softmax),
    _record(ops.segment_sum, _segment_sum, "UnsortedSegmentSum", layouts=layouts.SEGMENTS),
    _record(ops.conv, _conv, "Convolution", layouts=layouts.WINDOWS),
)
