"""Reproduces known faulty lowerings of ops on arrays, such as a sum that adds its terms in order.

A deviation for a reduction, a scan or a product names one of `LOWERINGS` as its `model`. Each is
written here in NumPy, and a result counts as known only if it is exactly what that lowering gives.
`Budget` asks through `ArraySymptom`, and `array_drafts` tries them all on a new failure.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jax import lax

from xla_ops.catalog.layouts import Layout
from xla_ops.engine.metrics.noise import Scored
from xla_ops.engine.metrics.zones import ArrayResults
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.numbers.products import as_matrices


class Lowering(NamedTuple):
    ops: tuple[str, ...]
    matches: Callable[..., Array] | None = None
    """Takes a layout, the results and the operands, and marks the results that it reproduces."""
    misreads: Callable[[Array], Array] | None = None
    """Or, if the lowering is right but for how it reads its operands: what it makes of one."""


def _same(a: Array, b: Array) -> Array:
    a, b = formats.widen(np.asarray(a)), formats.widen(np.asarray(b))
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _in_order(layout: Layout, got: Array, x: Array, ids: Array | None = None) -> Array:
    if ids is None:
        running = np.add.accumulate(x, layout.axis, x.dtype)
        return _same(got, running if got.ndim == x.ndim else running.take(-1, layout.axis))
    sums, kept = np.zeros_like(got), (ids >= 0) & (ids < len(got))
    np.add.at(sums, ids[kept], x[kept])
    return _same(got, sums)


def _matmul_in_order(layout: Layout, got: Array, a: Array, b: Array) -> Array:
    a, b = as_matrices(a, b)
    total = np.zeros((), got.dtype)
    for k in range(layout.length):
        total = total + a[..., :, k, None] * b[..., None, k, :]
    return _same(got, total.reshape(got.shape))


def _conv_in_order(layout: Layout, got: Array, x: Array, kernel: Array) -> Array:
    """Adds the products one position of the window after another, with channels innermost."""
    window, stride = kernel.shape[2:], layout.options.get("stride", 1)
    padding = layout.options.get("padding", "valid").upper()
    pads = lax.padtype_to_pads(x.shape[2:], window, [stride] * len(window), padding)
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    total = np.zeros_like(got)
    for *position, channel in np.ndindex(*window, kernel.shape[1]):
        spans = zip(position, got.shape[2:], strict=True)
        patch = x[:, channel, None, *(slice(at, at + stride * n, stride) for at, n in spans)]
        total += patch * kernel[:, channel, *position].reshape(-1, *[1] * len(window))
    return _same(got, total)


def _scan(x: Array, block: int) -> Array:
    """Scans the first axis in order within each block, and adds the scan of the earlier totals."""
    if len(x) <= block:
        return np.add.accumulate(x, 0, x.dtype)
    padded = np.concatenate([x, np.zeros((-len(x) % block, *x.shape[1:]), x.dtype)])
    within = np.add.accumulate(padded.reshape(-1, block, *x.shape[1:]), 1, x.dtype)
    within[1:] += _scan(within[:, -1], block)[:-1, None]
    return within.reshape(padded.shape)[: len(x)]


def _in_blocks(block: int, layout: Layout, got: Array, x: Array) -> Array:
    return _same(got, np.moveaxis(_scan(np.moveaxis(x, layout.axis, 0), block), 0, layout.axis))


def _loses_nan(identity: float, layout: Layout, got: Array, x: Array) -> Array:
    x, got = formats.widen(x), formats.widen(got)
    among = (x == np.expand_dims(got, layout.axis)).any(layout.axis)
    return np.asarray(np.isnan(x).any(layout.axis) & (among | (got == identity)))


def _start_as(kind: str, x: Array) -> Array:
    return x.view(f"{kind}{x.itemsize}") if x.dtype.kind in "iu" and not x.ndim else x


_DYNAMIC_SLICES = ("dynamic_slice", "dynamic_update_slice")
LOWERINGS = {
    "start_as_signed": Lowering(_DYNAMIC_SLICES, misreads=partial(_start_as, "i")),
    "start_as_unsigned": Lowering(_DYNAMIC_SLICES, misreads=partial(_start_as, "u")),
    "in_order": Lowering(("sum", "cumsum", "segment_sum"), _in_order),
    "matmul_in_order": Lowering(("matmul",), _matmul_in_order),
    "conv_in_order": Lowering(("conv",), _conv_in_order),
    "in_blocks_of_16": Lowering(("cumsum",), partial(_in_blocks, 16)),
    "max_loses_nan": Lowering(("reduce_max",), partial(_loses_nan, -np.inf)),
    "min_loses_nan": Lowering(("reduce_min",), partial(_loses_nan, np.inf)),
}


@dataclass(frozen=True, kw_only=True)
class ArraySymptom:
    """A result has the symptom if it is one of `values`, or what one of `lowerings` gives."""

    values: Sequence[np.generic] = ()
    lowerings: Sequence[str] = ()

    @np.errstate(all="ignore")
    def shown_by(self, scored: Scored | ArrayResults) -> Array:
        """A flat mask of the results that have the symptom."""
        outcome = scored.outcome
        got, shown = outcome.got.reshape(outcome.shape), np.zeros(outcome.got.size, bool)
        for value in self.values:
            shown |= _same(outcome.got, np.asarray(value))
        for _, matches, misreads in map(LOWERINGS.__getitem__, self.lowerings):
            if matches:
                shown |= matches(scored.layout, got, *outcome.operands).ravel()
            elif misreads and isinstance(scored, ArrayResults) and scored.misread:
                shown |= _same(got, scored.misread(misreads)).ravel()
        return shown
