"""Sifts by comparing bits. For floor, sqrt, add and the like nearly every block ties for the worst
error, but NumPy gives the right results quickly."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from xla_ops import formats
from xla_ops.accuracy.ledger import Ledger
from xla_ops.accuracy.sweeps.chunks import BLOCK, HALF, IN_BLOCK, Chunk, operands_at
from xla_ops.accuracy.sweeps.device import Lane
from xla_ops.accuracy.sweeps.sifted import Sifted
from xla_ops.formats import Array, DType
from xla_ops.oracle.meaning import Meaning

# The temporaries of this many blocks stay in cache.
_PIECE = 16
# Of float32 patterns, with the binades that are normal in float16.
_EXPONENT, _LOWEST_BINADE, _HIGHEST_BINADE = map(np.int32, (0xFF << 23, 113 << 23, 142 << 23))
_DROPPED_BITS, _FLOAT16_INF = 13, 0x7C00


def sift(lane: Lane, batch: Sequence[Chunk], ledger: Ledger) -> Sifted:
    """Right results are dropped, so the ledger must be one that `ignores_right_results`."""
    sifted = Sifted()
    for chunk in batch:
        got = np.asarray(lane.run(chunk))
        if len(lane.dtypes) == 1:
            differing = list(_unary(ledger.meaning, chunk, got))
        else:
            differing = list(_pairs(ledger.meaning, chunk, got, lane.dtypes))
        if differing:
            patterns = np.concatenate(differing)
            patterns = patterns[chunk.counts(patterns)]
            sifted.unclear.append((operands_at(patterns, lane.dtypes), got[patterns - chunk.start]))
        del got
    return sifted


def _unary(meaning: Meaning, chunk: Chunk, got: Array) -> Iterator[Array]:
    """The patterns whose results are not right."""
    native, starts, got = _quiet(meaning), chunk.block_starts(), got.reshape(-1, BLOCK)
    if meaning.monotonic:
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


def _pairs(meaning: Meaning, chunk: Chunk, got: Array, dtypes: Sequence[DType]) -> Iterator[Array]:
    """The same for 16-bit operands. Float32 has over twice their bits, so it is safe to round again."""
    native, (xs, ys) = _quiet(meaning), map(_in_float32, dtypes)
    for start, results in zip(
        range(chunk.start, chunk.last + 1, HALF), got.reshape(-1, HALF), strict=False
    ):
        want = native(xs, ys[start // HALF])
        wrong = _differing(results, _narrowed(want, got.dtype))
        if wrong.size:
            yield (start + wrong).astype(np.uint32)


def _quiet(meaning: Meaning) -> Callable[..., Array]:
    assert meaning.native is not None
    return np.errstate(all="ignore")(meaning.native)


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


@np.errstate(all="ignore")
def _narrowed(values: Array, dtype: DType) -> Array:
    """A cast from float32. NumPy's own to float16 takes several times as long."""
    if dtype != formats.FLOAT16:
        return values.astype(dtype, copy=False)
    patterns = values.view(np.int32)
    binade = patterns & _EXPONENT
    np.clip(binade, _LOWEST_BINADE, _HIGHEST_BINADE, out=binade)
    # In a sum with this, a float32 ULP is the value's float16 ULP. So the sum's bits count those.
    large = binade + (_DROPPED_BITS << 23)
    size = np.abs(values)
    size += large.view(np.float32)
    narrow = size.view(np.int32)
    narrow -= large
    binade -= _LOWEST_BINADE
    binade >>= _DROPPED_BITS
    narrow += binade
    np.minimum(narrow, _FLOAT16_INF, out=narrow)
    halves = narrow.astype(np.uint16)
    halves += np.isnan(values)
    halves |= np.signbit(values) * np.uint16(0x8000)
    return halves.view(dtype)
