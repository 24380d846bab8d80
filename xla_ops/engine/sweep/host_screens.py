"""Two screens on the host, for the float32 blocks that the device's screen could not clear.

A screen bounds the errors of an entire block more cheaply than judging each result would.
`smooth.py` tries `by_extremes` first, which needs no new reference value, and then `by_distance`. A
block that neither can bound is judged result by result.
"""

import numpy as np

from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.distances import Distances
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.sweep.blocks import Blocks, subnormal_blocks
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK
from xla_ops.engine.sweep.filtered import BlockBounds, extreme_sizes
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32, Array
from xla_ops.numbers.reference import Reference

_FORMAT = formats.FORMATS[FLOAT32]
_FLOAT64_EXPONENT = 0x7FF << 52
# The float64 temporaries of this many blocks stay in cache.
_BLOCKS_AT_ONCE = 8


@np.errstate(all="ignore")
def by_extremes(
    reference: Reference, starts: Array, got: Array, blocks: Blocks, allowance: Allowance
) -> BlockBounds:
    """Bounds the uniform blocks: those whose results are all wrong, with the same fault or none.

    A kind of fault depends only on which side of a few edges the result and the exact value lie.
    With results in [least, most] and exact values in [below, above], no error exceeds max(most -
    below, above - least).
    """
    patterns = got.view(np.int32)
    ends = np.stack([patterns.min(axis=1), patterns.max(axis=1)])
    values = formats.widen(ends.view(np.float32))
    low, high = _FORMAT.round(reference.range).astype(np.float64)
    sides = np.stack(
        [ends < 0, values == 0, np.isinf(values), np.isnan(values), values < low, values > high]
    )
    holds = blocks.bounded & (sides[:, 0] == sides[:, 1]).all(axis=0)

    least, most = values.min(axis=0), values.max(axis=0)
    lowest, highest = blocks.wants.T
    sizes = np.abs(blocks.wants)
    holds &= (most < lowest) | (least > highest) | (np.isnan(least) != np.isnan(lowest))
    holds &= (least != 0) | (sizes.max(axis=1) < _FORMAT.tiny) | (sizes.min(axis=1) > _FORMAT.tiny)
    holds &= ~np.isinf(least) | blocks.constant | (sizes.max(axis=1) < 2.0**_FORMAT.emax)
    # Any one result for a subnormal could be the one for zero, which itself is never flushed.
    holds &= ~subnormal_blocks(starts) | ((ends[0] == ends[1]) & (starts << 1 != 0))

    below, above = blocks.exacts.T
    uncertainty = blocks.margin * blocks.ulp
    widest = np.maximum(most - below, above - least) * (1 + 2.0**-22) + uncertainty
    has_distance = np.isfinite(widest)
    if allowance.tolerant:
        narrowest = np.maximum(least - above, below - most) * (1 - 2.0**-22) - uncertainty
        tightest, loosest = map(allowance.tolerance, extreme_sizes(blocks.exacts))
        holds &= ~has_distance | (widest < tightest) | (narrowest > loosest)
    return BlockBounds(
        holds=holds,
        error=np.where(has_distance, np.maximum(most - above, below - least) / blocks.ulp, -np.inf),
        ceiling=np.where(has_distance, widest / blocks.ulp, -np.inf),
        wants=blocks.wants,
        exacts=blocks.exacts,
    )


@np.errstate(all="ignore")
def by_distance(reference: Reference, starts: Array, got: Array, focus: Focus) -> BlockBounds:
    """Bounds the blocks without a fault, whose exact values are well inside the normal range.

    The blocks lie in one binade. This takes a reference value for each input, and little else:
    with v within d of the exact value, the error is at most (|got - v| + 3 d) / ulp(|v| - d).
    """
    pieces = [
        _distances(
            reference, starts[row : row + _BLOCKS_AT_ONCE], got[row : row + _BLOCKS_AT_ONCE], focus
        )
        for row in range(0, starts.size, _BLOCKS_AT_ONCE)
    ]
    error, smallest, lowest, highest, *peaks = map(np.concatenate, zip(*pieces, strict=True))
    error *= 2.0**23
    low, high = _FORMAT.round(reference.range)
    holds = (error < np.inf) & ~subnormal_blocks(starts)
    holds &= (smallest > 2 * _FORMAT.tiny) & ~(np.maximum(-lowest, highest) > _FORMAT.max / 4)
    if np.isfinite([low, high]).any():
        holds &= (got.min(axis=1) >= low) & (got.max(axis=1) <= high)
    # How far a right result can be from the value that is known.
    relative_error = (np.maximum(error, 0) + 1) * 2.0**-22
    wants = np.stack(
        [lowest - np.abs(lowest) * relative_error, highest + np.abs(highest) * relative_error],
        axis=1,
    )
    return BlockBounds(
        holds=holds,
        error=error,
        ceiling=error * (1 + 2.0**-22),
        wants=wants,
        exacts=wants,
        peaks={
            name: peak * (1 + 2.0**-22)
            for name, peak in zip(("abs", "rel", "margin"), peaks, strict=False)
        },
    )


def _distances(reference: Reference, starts: Array, got: Array, focus: Focus) -> tuple[Array, ...]:
    """Returns for each block a bound on |error| / binade, the smallest |value|, the lowest and the
    highest value, and the peaks that the focus needs.
    """
    if reference.in_strides:
        first, second = (formats.widen((starts + step).view(np.float32)) for step in IN_BLOCK[:2])
        value, uncertainty = reference.in_strides(first, float(second[0] - first[0]), BLOCK)
    else:
        inputs = formats.widen(np.add.outer(starts, IN_BLOCK).view(np.float32))
        value, uncertainty = reference.approximate(inputs.ravel())
        value, uncertainty = (
            value.reshape(got.shape),
            np.broadcast_to(uncertainty, got.size).reshape(got.shape),
        )
    size, error = np.abs(value), np.abs(got - value)
    size -= uncertainty
    # A value that was moved `beside` a power of two is further off than its uncertainty says.
    error += 3 * uncertainty
    if not size.max() < np.inf:
        # A right infinity or NaN at a pole has no distance, and does not spoil its block.
        right = (
            ~np.isfinite(value) & (uncertainty == 0) & formats.identical(formats.widen(got), value)
        )
        # But where there is no derivative, the host has to count.
        right &= not reference.partial
        value, size[right], error[right] = np.where(right, np.nan, value), 1, -np.inf
    smallest, peaks = size.min(axis=1), []
    if focus.survey or focus.allowance.tolerant:
        relative = error / size
        peaks = [error.max(axis=1), relative.max(axis=1)]
    if focus.allowance.tolerant:
        ulps = error / _FORMAT.ulp(size)
        distances = Distances(error=ulps, gap=error, relative=relative, floored=relative)
        peaks.append(focus.allowance.share(distances).max(axis=1))
    binade = size.view(np.int64)
    binade &= _FLOAT64_EXPONENT
    error /= binade.view(np.float64)
    return error.max(axis=1), smallest, np.fmin.reduce(value, 1), np.fmax.reduce(value, 1), *peaks
