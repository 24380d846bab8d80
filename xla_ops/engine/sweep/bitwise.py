"""The sweep's filter for functions that NumPy rounds correctly, such as floor, sqrt and add.

For these functions nearly every block of inputs ties for the worst error, so a bound on a block's
error would clear nothing. Instead each result is compared bit for bit with NumPy's (the reference's
`native` form), and only those that differ go on to be judged.
"""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.sweep.blocks import subnormal_blocks
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK, PATTERNS_16_BIT, Chunk, in_float32
from xla_ops.engine.sweep.device import Lane, misrounded_rows
from xla_ops.engine.sweep.filtered import FilteredBatch, ScreenedBlocks
from xla_ops.engine.sweep.sampling import sample_of
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import Reference

# The temporaries of this many blocks stay in cache.
_BLOCKS_AT_ONCE = 16
_Native = Callable[..., Array]


@np.errstate(all="ignore")
def filter_batch(
    lane: Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus
) -> FilteredBatch:
    """Drops the correctly rounded results. `Sweep.run` first makes sure that they cannot matter."""
    assert reference.native is not None
    filtered, flushed = FilteredBatch(), dict[np.uint32, np.generic]()
    for chunk in batch:
        results = lane.run(chunk)
        got = np.asarray(results)
        if len(lane.dtypes) == 2:
            differing = list(_pairs(reference.native, chunk, results, lane.dtypes))
        else:
            starts, blocks = chunk.block_starts(), got.reshape(-1, BLOCK)
            if subnormal_blocks(starts[0]) and not (focus.sections or focus.allowance.tolerant):
                lost = _flushed_blocks(reference.native, chunk, blocks)
                flushed.update(zip(starts[lost], blocks[lost, 0], strict=True))
                starts, blocks = starts[~lost], blocks[~lost]
            differing = list(_unary(reference.native, reference.monotonic, starts, blocks))
            del blocks
        if differing:
            patterns = np.concatenate(differing)
            patterns = patterns[chunk.counts(patterns)]
            filtered.unclear.append(lane.outcome(patterns, got[patterns - chunk.start]))
        filtered.samples += sample_of(lane, chunk, got, focus)
        del got
    if flushed:
        screened = ScreenedBlocks(np.array([*flushed]), lane.shape, np.zeros((len(flushed), 2)))
        screened.uniform[:], screened.first_results = True, np.array([*flushed.values()])
        filtered.screened = screened
    return filtered


def _flushed_blocks(native: _Native, chunk: Chunk, got: Array) -> Array:
    """Marks the blocks of subnormals in which each result is wrong, and is the one for zero."""
    starts = chunk.block_starts()
    want = native(np.add.outer(starts, IN_BLOCK).ravel().view(np.float32)).reshape(got.shape)
    at_zero = native((starts[:1] >> 31 << 31).view(np.float32))
    lost = formats.identical(got, at_zero) & ~formats.identical(got, want)
    return np.asarray(lost.all(axis=1) & chunk.counts(starts) & chunk.counts(starts + (BLOCK - 1)))


def _unary(native: _Native, monotonic: bool, starts: Array, got: Array) -> Iterator[Array]:
    """Yields the bit patterns of the float32 inputs whose results differ from NumPy's."""
    if monotonic:
        # A monotonic function that is equal at both ends of a block is constant within it.
        first, last = (native((starts + end).view(np.float32)) for end in IN_BLOCK[[0, -1]])
        constant = formats.identical(first, last) & formats.identical(first, got[:, 0])
        if constant.any():
            constant &= formats.bits(got).min(axis=1) == formats.bits(got).max(axis=1)
            starts, got = starts[~constant], got[~constant]
    for row in range(0, starts.size, _BLOCKS_AT_ONCE):
        rows = slice(row, row + _BLOCKS_AT_ONCE)
        patterns = np.add.outer(starts[rows], IN_BLOCK).ravel()
        wrong = _differing(got[rows].ravel(), native(patterns.view(np.float32)))
        if wrong.size:
            yield patterns[wrong]


def _pairs(
    native: _Native, chunk: Chunk, results: jax.Array, dtypes: Sequence[DType]
) -> Iterator[Array]:
    """Yields the bit patterns of the pairs of 16-bit operands whose results differ from NumPy's.

    NumPy computes in float32, which has over twice their precision, so rounding twice is harmless.
    """
    xs, ys = map(in_float32, dtypes)
    starts = np.arange(chunk.start, chunk.start + chunk.length, PATTERNS_16_BIT)
    want = native(xs, ys[starts // PATTERNS_16_BIT, np.newaxis])
    got = np.asarray(results).reshape(-1, PATTERNS_16_BIT)
    rows = np.arange(starts.size)
    if got.dtype in dtypes:
        # NumPy's cast to float16 would take most of the time.
        rows = rows[np.asarray(misrounded_rows(results, want.view(np.int32)))]
    for row in rows:
        wrong = _differing(got[row], want[row].astype(got.dtype, copy=False))
        if wrong.size:
            yield (starts[row] + wrong).astype(np.uint32)


def _differing(got: Array, want: Array) -> Array:
    unequal = formats.bits(got) != formats.bits(want)
    places = np.flatnonzero(unequal) if unequal.any() else np.empty(0, np.intp)
    return places[~formats.identical(got[places], want[places])] if places.size else places
