"""The device's side of a float32 sweep: making inputs, running the function, screening results."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.accuracy.blocks import BLOCK, CENTRE
from xla_ops.accuracy.digests import checksum
from xla_ops.accuracy.spaces import Space
from xla_ops.accuracy.subject import Subject
from xla_ops.formats import Array

# Inputs per call on the device: on a CPU, about what stays in cache.
LENGTH = 1 << 20
ROWS = LENGTH // BLOCK
# XLA's CPU row maximum is slow, so slices are first folded with an elementwise one.
_FOLDS = 16
_SIGN = 1 << 31


@dataclass(frozen=True)
class Chunk:
    """`LENGTH` bit patterns from `start`, of which those from `first` to `last` count."""

    start: int
    first: int
    last: int


def chunks_of(space: Space) -> list[Chunk]:
    """A float32 space in the order of its bit patterns."""
    first, last = space.ranks
    spans = [(max(first, 0), last), (_SIGN + max(-1 - last, 0), _SIGN - 1 - first)]
    return [
        Chunk(start, max(start, low), min(start + LENGTH - 1, high))
        for low, high in spans
        if low <= high
        for start in range(low - low % LENGTH, high + 1, LENGTH)
    ]


# A donated `_spare` lends its memory to the result. Fresh buffers would fault in page by page.
@partial(jax.jit, donate_argnums=1, keep_unused=True)
def _make_inputs(limits: jax.Array, _spare: jax.Array) -> jax.Array:
    patterns = jnp.clip(limits[0] + lax.iota(np.uint32, LENGTH), limits[1], limits[2])
    return lax.bitcast_convert_type(patterns, np.float32)


def compile_alone(subject: Subject) -> Any:
    """Compiled ahead of time, so that the caller's thread-local JAX settings hold in any thread."""

    def whole_chunk(x: jax.Array, _spare: jax.Array) -> jax.Array:
        if subject.fixed_length is None:
            return subject.call(x)
        return lax.map(subject.call, x.reshape(-1, subject.fixed_length)).ravel()

    run = jax.jit(whole_chunk, donate_argnums=1, keep_unused=True)
    return run.lower(*_buffers(subject)).compile()


def _buffers(subject: Subject) -> list[jax.Array]:
    return [
        jax.device_put(np.zeros(LENGTH, dtype), subject.device)
        for dtype in (np.float32, subject.result_dtype)
    ]


class Lane:
    """One thread's pair of buffers."""

    def __init__(self, subject: Subject, compiled: Any, *, checksums: bool):
        self._checksums: list[jax.Array] | None = [] if checksums else None
        self._compiled = compiled
        with subject.scope():
            self._inputs, self._results = _buffers(subject)

    def run(self, chunk: Chunk) -> jax.Array:
        """The function's results, valid until the next call."""
        self._inputs = _make_inputs(
            np.array([chunk.start, chunk.first, chunk.last], np.uint32), self._inputs
        )
        self._results = self._compiled(self._inputs, self._results)
        if self._checksums is not None:
            self._checksums.append(checksum(self._results))
        return self._results

    def take_checksums(self) -> list[int]:
        """Of each call since this was last asked."""
        taken = [int(value) for value in self._checksums or ()]
        if self._checksums:
            self._checksums.clear()
        return taken


@jax.jit
def screen(results: jax.Array, table: Array) -> jax.Array:
    """Each block's largest distance from its cubic; infinite if a result leaves its window."""
    width = BLOCK // _FOLDS
    rows = results.reshape(-1, BLOCK)
    mask, lowest, span, whole, *rest = (table[:, column, np.newaxis] for column in range(8))
    c0, c1, c2, c3 = (lax.bitcast_convert_type(column, np.float32) for column in rest)
    worst = jnp.zeros((len(table), width), np.int32)
    for fold in range(_FOLDS):
        t = (lax.iota(np.int32, width)[np.newaxis] + (fold * width - CENTRE)).astype(np.float32)
        patterns = lax.bitcast_convert_type(rows[:, fold * width : (fold + 1) * width], np.uint32)
        place = (patterns & mask) - lowest
        steps = lax.bitcast_convert_type(place - whole, np.int32).astype(np.float32)
        error = jnp.where(
            place > span, np.float32(np.inf), abs(steps - (c0 + t * (c1 + t * (c2 + t * c3))))
        )
        worst = jnp.maximum(worst, lax.bitcast_convert_type(error, np.int32))
    return lax.bitcast_convert_type(worst.max(axis=1), np.float32)
