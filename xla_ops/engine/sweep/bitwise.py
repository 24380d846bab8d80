"""The sweep's filter for functions that NumPy rounds correctly, such as floor, sqrt and add.

For these functions nearly every block of inputs ties for the worst error, so a bound on a block's
error would clear nothing. Instead each result is compared bit for bit with NumPy's (the reference's
`native` form), and only those that differ go on to be judged.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import jax
import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK, PATTERNS_16_BIT, Chunk
from xla_ops.engine.sweep.device import Lane, misrounded_rows
from xla_ops.engine.sweep.filtered import FilteredBatch
from xla_ops.engine.sweep.sampling import sample_of
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import Reference

# The temporaries of this many blocks stay in cache.
_BLOCKS_AT_ONCE = 16


def filter_batch(
    lane: Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus
) -> FilteredBatch:
    """Drops the correctly rounded results. `Sweep.run` first makes sure that they cannot matter."""
    filtered = FilteredBatch()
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
            filtered.unclear.append(lane.outcome(patterns, got[patterns - chunk.start]))
        filtered.samples += sample_of(lane, chunk, got, focus)
        del got
    return filtered


def _unary(reference: Reference, chunk: Chunk, got: Array) -> Iterator[Array]:
    """Yields the bit patterns of the float32 inputs whose results differ from NumPy's."""
    native, starts, got = (
        _native_without_warnings(reference),
        chunk.block_starts(),
        got.reshape(-1, BLOCK),
    )
    if reference.monotonic:
        # A monotonic function that is equal at both ends of a block is constant within it.
        first, last = (native((starts + end).view(np.float32)) for end in IN_BLOCK[[0, -1]])
        constant = _identical(first, last) & _identical(first, got[:, 0])
        if constant.any():
            constant &= formats.bits(got).min(axis=1) == formats.bits(got).max(axis=1)
            starts, got = starts[~constant], got[~constant]
    for row in range(0, starts.size, _BLOCKS_AT_ONCE):
        patterns = np.add.outer(starts[row : row + _BLOCKS_AT_ONCE], IN_BLOCK).ravel()
        wrong = _differing(
            got[row : row + _BLOCKS_AT_ONCE].ravel(), native(patterns.view(np.float32))
        )
        if wrong.size:
            yield patterns[wrong]


def _pairs(
    reference: Reference, chunk: Chunk, results: jax.Array, dtypes: Sequence[DType]
) -> Iterator[Array]:
    """Yields the bit patterns of the pairs of 16-bit operands whose results differ from NumPy's.

    NumPy computes in float32, which has over twice their precision, so rounding twice is harmless.
    """
    native, (xs, ys) = _native_without_warnings(reference), map(_in_float32, dtypes)
    starts = np.arange(chunk.start, chunk.start + chunk.length, PATTERNS_16_BIT)
    want, got = (
        native(xs, ys[starts // PATTERNS_16_BIT, np.newaxis]),
        np.asarray(results).reshape(-1, PATTERNS_16_BIT),
    )
    rows = np.arange(starts.size)
    if got.dtype in dtypes:
        # NumPy's cast to float16 would take most of the time.
        rows = rows[np.asarray(misrounded_rows(results, want.view(np.int32)))]
    for row in rows:
        with np.errstate(all="ignore"):
            wrong = _differing(got[row], want[row].astype(got.dtype, copy=False))
        if wrong.size:
            yield (starts[row] + wrong).astype(np.uint32)


def _native_without_warnings(reference: Reference) -> Callable[..., Array]:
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
    """Returns every value of a 16-bit float as a float32, indexed by its bit pattern."""
    return np.arange(PATTERNS_16_BIT, dtype=np.uint16).view(dtype).astype(np.float32)
