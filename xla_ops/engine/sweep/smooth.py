"""The sweep's filter for a smooth function of one float32.

Each block of 4096 inputs goes through ever more expensive screens until one of them bounds its
errors: the distance from a cubic on the device (`blocks.py`), and then two on the host
(`host_screens.py`). A block that none can bound stays unclear, and is judged result by result.
"""

from collections.abc import Sequence

import jax
import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.regions import quantities
from xla_ops.engine.sweep import blocks, device, host_screens
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK, Chunk
from xla_ops.engine.sweep.filtered import BlockBounds, FilteredBatch, ScreenedBlocks
from xla_ops.engine.sweep.sampling import sample_of
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.numbers.reference import Reference

# Judging this many blocks result by result takes about as long as a second screen on the device.
_BLOCKS_PER_SCREEN = 4


def filter_batch(
    lane: device.Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus
) -> FilteredBatch:
    batch_filter = _BatchFilter(lane, batch, reference, focus)
    for index, chunk in enumerate(batch):
        rows = chunk.length // BLOCK
        batch_filter.filter_chunk(chunk, slice(index * rows, (index + 1) * rows))
    return batch_filter.filtered


class _BatchFilter:
    """The state of filtering one batch. Its arrays have a row for each block."""

    def __init__(
        self, lane: device.Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus
    ):
        starts = [chunk.block_starts() for chunk in batch]
        self.in_domain = np.concatenate(
            [
                chunk.counts(s) & chunk.counts(s + (BLOCK - 1))
                for chunk, s in zip(batch, starts, strict=True)
            ]
        )
        self.lane, self.reference, self.focus = lane, reference, focus
        self.starts = np.concatenate(starts)
        self.fitted = blocks.fit(reference, self.starts)
        self.screened = ScreenedBlocks(self.starts, lane.shape, self.fitted.exacts)
        self.filtered = FilteredBatch(screened=self.screened)
        self.screened.zones[:], straddles, self.picked = self._zones(self.starts, self.fitted.wants)
        self.fits = self.fitted.fits & self.in_domain & ~straddles
        self.unclear = np.ones(self.starts.size, bool)
        if reference.partial:
            self.unclear = ~(self.fitted.nan & self.in_domain)
            self.fits &= self.unclear
            self.screened.no_derivative = BLOCK * int(np.count_nonzero(~self.unclear))

    def filter_chunk(self, chunk: Chunk, rows: slice) -> None:
        results, screened = self.lane.run(chunk), self.screened
        if self.fits[rows].any():
            distances = device.screen(results, self.fitted.table[rows])
            self._accept_distances(np.asarray(distances), rows)
            self._settle_close_calls(chunk, rows, results)
        if self.unclear[rows].any():
            self._screen_on_host(chunk, rows, np.asarray(results).reshape(-1, BLOCK))
        screened.worst_of_chunk[rows.start + screened.error[rows].argmax()] = True
        if (suspects := np.flatnonzero(screened.suspects(self.focus, rows))).size:
            got = np.asarray(results).reshape(-1, BLOCK)[suspects]
            screened.results.update(zip((rows.start + suspects).tolist(), got, strict=True))
        self.filtered.samples += sample_of(self.lane, chunk, results, self.focus)

    def _accept_distances(self, distances: Array, rows: slice) -> None:
        clear = self.fits[rows] & np.isfinite(distances)
        error = np.where(clear & ~self.fitted.constant[rows], formats.widen(distances), -np.inf)
        ceiling = np.fmax(
            error * (1 + 2.0**-22) + np.where(clear, self.fitted.margin[rows], 0), error
        )
        self.unclear[rows] &= ~clear
        self.screened.error[rows], self.screened.ceiling[rows] = error, ceiling

    def _settle_close_calls(self, chunk: Chunk, rows: slice, results: jax.Array) -> None:
        """Hands on the few results that decide whether a block is over a threshold.

        A threshold can lie within the cubic's margin of a block's error, as 0.5 does for a
        correctly rounded function. Without this second screen, nearly every such block would be a
        suspect.
        """
        screened, margin = self.screened, self.fitted.margin[rows]
        for bound in self.focus.thresholds:
            close = (screened.ceiling[rows] > bound) & (screened.error[rows] - margin <= bound)
            if np.count_nonzero(close) > _BLOCKS_PER_SCREEN:
                limits = np.where(close, (bound - margin) * (1 - 2.0**-21), np.inf)
                marked = device.further_than(results, self.fitted.table[rows], limits.astype("f"))
                places = np.flatnonzero(np.asarray(marked))
                patterns = (places + chunk.start).astype(np.uint32)
                self.filtered.unclear.append(
                    self.lane.outcome(patterns, np.asarray(results)[places])
                )
                screened.ceiling[rows][close] = bound

    def _screen_on_host(self, chunk: Chunk, rows: slice, got: Array) -> None:
        reference = self.reference

        def still_unclear(among: Array) -> tuple[Array, Array]:
            mask = self.unclear[rows] & among[rows]
            return rows.start + np.flatnonzero(mask), got if mask.all() else got[mask]

        remaining, results = still_unclear(self.in_domain & self.fitted.bounded & ~self.picked)
        if remaining.size:
            fitted = self.fitted.at(remaining)
            bounds = host_screens.by_extremes(
                reference, self.starts[remaining], results, fitted, self.focus.allowance
            )
            self.screened.uniform[self._accept_bounds(remaining, bounds)] = True
            self.screened.first_results[remaining] = results[:, 0]
        remaining, results = still_unclear(self.in_domain)
        if remaining.size:
            bounds = host_screens.by_distance(
                reference, self.starts[remaining], results, self.focus
            )
            self._accept_bounds(remaining, bounds)
        if (mask := self.unclear[rows]).any():
            patterns = np.add.outer(self.starts[rows][mask], IN_BLOCK).ravel()
            inside = chunk.counts(patterns)
            self.filtered.unclear.append(self.lane.outcome(patterns, got[mask].ravel()).at(inside))

    @np.errstate(all="ignore")
    def _accept_bounds(self, rows: Array, bounds: BlockBounds) -> Array:
        """Clears the blocks for which `bounds` hold, and returns their rows."""
        zones, straddles, _ = self._zones(self.starts[rows], bounds.wants)
        holds = bounds.holds & ~straddles
        rows, screened = rows[holds], self.screened
        self.unclear[rows], screened.zones[rows] = False, zones[holds]
        screened.error[rows], screened.ceiling[rows] = bounds.error[holds], bounds.ceiling[holds]
        screened.exacts[rows] = bounds.exacts[holds]
        for name, peak in bounds.peaks.items():
            screened.peaks[name][rows] = peak[holds]
        return rows

    def _zones(self, starts: Array, wants: Array) -> tuple[Array, Array, Array]:
        """Returns each block's zone, whether it may straddle zones, and whether `picks` may apply.

        A section's `picks` takes only failing results, which make their block a suspect in any
        zone.
        """
        first, last = (
            quantities([(starts + offset).view(np.float32)], want)
            for offset, want in zip(IN_BLOCK[[0, -1]], wants.T, strict=True)
        )
        keys = np.zeros(starts.size, np.int64)
        straddles, picked = np.zeros((2, starts.size), bool)
        for index, section in enumerate(self.focus.sections):
            inside, crossed = section.region.contains(first), section.region.may_cut(first, last)
            if section.picks:
                picked |= inside | crossed
            else:
                keys |= inside.astype(np.int64) << index
                straddles |= crossed
        return keys, straddles, picked
