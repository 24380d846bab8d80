"""Sifts by comparing bits. For floor, sqrt, add and the like nearly every block ties for the worst
error, but NumPy gives the right results quickly."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import jax
import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.sweep.chunks import BLOCK, HALF, IN_BLOCK, Chunk
from xla_ops.engine.sweep.device import Lane, misrounded_rows
from xla_ops.engine.sweep.picks import pick
from xla_ops.engine.sweep.sifted import Sifted
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import Reference

# The temporaries of this many blocks stay in cache.
_PIECE = 16


def sift(lane: Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus) -> Sifted:
    """Right results are dropped, so one more of them must be unable to change the tally."""
    sifted = Sifted()
    for chunk in batch:
        results = lane.run(chunk)
        got = np.asarray(results)
        if len(lane.dtypes) == 1:
            differing = list(_unary(reference, chunk, got))
        else:
            differing = list(_pairs(reference, chunk, results, lane.dtypes))
        if differing:
            patterns = np.concatenate(differing)
            patterns = patterns[chunk.counts(patterns)]
            sifted.unclear.append(lane.outcome(patterns, got[patterns - chunk.start]))
        sifted.picks += pick(lane, chunk, got, focus)
        del got
    return sifted


def _unary(reference: Reference, chunk: Chunk, got: Array) -> Iterator[Array]:
    """The patterns whose results are not right."""
    native, starts, got = _quiet(reference), chunk.block_starts(), got.reshape(-1, BLOCK)
    if reference.monotonic:
        first, last = (native((starts + end).view(np.float32)) for end in IN_BLOCK[[0, -1]])
        level = _identical(first, last) & _identical(first, got[:, 0])
        if level.any():
            level &= formats.bits(got).min(axis=1) == formats.bits(got).max(axis=1)
            starts, got = starts[~level], got[~level]
    for row in range(0, starts.size, _PIECE):
        patterns = np.add.outer(starts[row : row + _PIECE], IN_BLOCK).ravel()
        wrong = _differing(got[row : row + _PIECE].ravel(), native(patterns.view(np.float32)))
        if wrong.size:
            yield patterns[wrong]


def _pairs(
    reference: Reference, chunk: Chunk, results: jax.Array, dtypes: Sequence[DType]
) -> Iterator[Array]:
    """The same for 16-bit operands. Float32 has over twice their bits, so it is safe to round again."""
    native, (xs, ys) = _quiet(reference), map(_in_float32, dtypes)
    starts = np.arange(chunk.start, chunk.start + chunk.length, HALF)
    want, got = native(xs, ys[starts // HALF, np.newaxis]), np.asarray(results).reshape(-1, HALF)
    rows = np.arange(starts.size)
    if got.dtype in dtypes:
        # NumPy's cast to float16 would take most of the time.
        rows = rows[np.asarray(misrounded_rows(results, want.view(np.int32)))]
    for row in rows:
        with np.errstate(all="ignore"):
            wrong = _differing(got[row], want[row].astype(got.dtype, copy=False))
        if wrong.size:
            yield (starts[row] + wrong).astype(np.uint32)


def _quiet(reference: Reference) -> Callable[..., Array]:
    assert reference.native is not None
    return np.errstate(all="ignore")(reference.native)


_identical = np.errstate(all="ignore")(formats.identical)


def _differing(got: Array, want: Array) -> Array:
    unequal = formats.bits(got) != formats.bits(want)
    places = np.flatnonzero(unequal) if unequal.any() else np.empty(0, np.intp)
    return places[~_identical(got[places], want[places])] if places.size else places


@cache
@np.errstate(all="ignore")
def _in_float32(dtype: DType) -> Array:
    """Every value of a 16-bit float, by its pattern."""
    return np.arange(HALF, dtype=np.uint16).view(dtype).astype(np.float32)
