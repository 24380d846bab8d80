"""Sifts the float32 results of a smooth function, through ever dearer screens."""

from collections.abc import Sequence

import jax
import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.regions import quantities
from xla_ops.engine.sweep import blocks, device, host_screens
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK, Chunk
from xla_ops.engine.sweep.picks import pick
from xla_ops.engine.sweep.sifted import Bounds, Screened, Sifted
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.numbers.reference import Reference

# So many blocks are judged whole in the time of a second screen.
_FEW = 4


def sift(lane: device.Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus) -> Sifted:
    sifter = _Sifter(lane, batch, reference, focus)
    for index, chunk in enumerate(batch):
        rows = chunk.length // BLOCK
        sifter.sift(chunk, slice(index * rows, (index + 1) * rows))
    return sifter.sifted


class _Sifter:
    """Arrays have a row for each block of the batch."""

    def __init__(
        self, lane: device.Lane, batch: Sequence[Chunk], reference: Reference, focus: Focus
    ):
        starts = [chunk.block_starts() for chunk in batch]
        self.whole = np.concatenate(
            [
                chunk.counts(s) & chunk.counts(s + (BLOCK - 1))
                for chunk, s in zip(batch, starts, strict=True)
            ]
        )
        self.lane, self.reference, self.focus = lane, reference, focus
        self.starts = np.concatenate(starts)
        self.fitted = blocks.fit(reference, self.starts)
        self.screened = Screened(self.starts, lane.shape, self.fitted.exacts)
        self.sifted = Sifted(screened=self.screened)
        self.screened.zones[:], cut, self.picked = self._zones(self.starts, self.fitted.wants)
        self.fits = self.fitted.fits & self.whole & ~cut
        self.unclear = np.ones(self.starts.size, bool)
        if reference.partial:
            self.unclear = ~(self.fitted.nan & self.whole)
            self.fits &= self.unclear
            self.screened.no_derivative = BLOCK * int(np.count_nonzero(~self.unclear))

    def sift(self, chunk: Chunk, rows: slice) -> None:
        results, screened = self.lane.run(chunk), self.screened
        if self.fits[rows].any():
            distances = device.screen(results, self.fitted.table[rows])
            self._take_from_device(np.asarray(distances), rows)
            self._settle_close_calls(chunk, rows, results)
        if self.unclear[rows].any():
            self._screen_on_host(chunk, rows, np.asarray(results).reshape(-1, BLOCK))
        screened.leads[rows.start + screened.error[rows].argmax()] = True
        if (suspects := np.flatnonzero(screened.suspects(self.focus, rows))).size:
            got = np.asarray(results).reshape(-1, BLOCK)[suspects]
            screened.results.update(zip((rows.start + suspects).tolist(), got, strict=True))
        self.sifted.picks += pick(self.lane, chunk, results, self.focus)

    def _take_from_device(self, distances: Array, rows: slice) -> None:
        clear = self.fits[rows] & np.isfinite(distances)
        error = np.where(clear & ~self.fitted.constant[rows], formats.widen(distances), -np.inf)
        ceiling = np.fmax(
            error * (1 + 2.0**-22) + np.where(clear, self.fitted.margin[rows], 0), error
        )
        self.unclear[rows] &= ~clear
        self.screened.error[rows], self.screened.ceiling[rows] = error, ceiling

    def _settle_close_calls(self, chunk: Chunk, rows: slice, results: jax.Array) -> None:
        """Where a bound lies within the margin of a block's error, as 0.5 does for a correctly
        rounded function, only the results within that margin of it need to be judged."""
        screened, margin = self.screened, self.fitted.margin[rows]
        for bound in self.focus.thresholds:
            close = (screened.ceiling[rows] > bound) & (screened.error[rows] - margin <= bound)
            if np.count_nonzero(close) > _FEW:
                limits = np.where(close, (bound - margin) * (1 - 2.0**-21), np.inf)
                marked = device.further_than(results, self.fitted.table[rows], limits.astype("f"))
                places = np.flatnonzero(np.asarray(marked))
                patterns = (places + chunk.start).astype(np.uint32)
                self.sifted.unclear.append(self.lane.outcome(patterns, np.asarray(results)[places]))
                screened.ceiling[rows][close] = bound

    def _screen_on_host(self, chunk: Chunk, rows: slice, got: Array) -> None:
        reference = self.reference

        def left(among: Array) -> tuple[Array, Array]:
            mask = self.unclear[rows] & among[rows]
            return rows.start + np.flatnonzero(mask), got if mask.all() else got[mask]

        some, results = left(self.whole & self.fitted.bounded & ~self.picked)
        if some.size:
            fitted = self.fitted.at(some)
            bounds = host_screens.by_extremes(
                reference, self.starts[some], results, fitted, self.focus.allowance
            )
            self.screened.alike[self._take(some, bounds)] = True
            self.screened.first_results[some] = results[:, 0]
        some, results = left(self.whole)
        if some.size:
            bounds = host_screens.by_distance(reference, self.starts[some], results, self.focus)
            self._take(some, bounds)
        if (mask := self.unclear[rows]).any():
            patterns = np.add.outer(self.starts[rows][mask], IN_BLOCK).ravel()
            inside = chunk.counts(patterns)
            self.sifted.unclear.append(self.lane.outcome(patterns, got[mask].ravel()).at(inside))

    @np.errstate(all="ignore")
    def _take(self, rows: Array, bounds: Bounds) -> Array:
        """Clears the blocks for which `bounds` hold, and returns their rows."""
        zones, cut, _ = self._zones(self.starts[rows], bounds.wants)
        holds = bounds.holds & ~cut
        rows, screened = rows[holds], self.screened
        self.unclear[rows], screened.zones[rows] = False, zones[holds]
        screened.error[rows], screened.ceiling[rows] = bounds.error[holds], bounds.ceiling[holds]
        screened.exacts[rows] = bounds.exacts[holds]
        for name, peak in bounds.peaks.items():
            screened.peaks[name][rows] = peak[holds]
        return rows

    def _zones(self, starts: Array, wants: Array) -> tuple[Array, Array, Array]:
        """Each block's zone, whether it may lie in several, and whether a section may pick from it.

        Only results that fall short are picked, and those make their block a suspect in any zone.
        """
        first, last = (
            quantities([(starts + offset).view(np.float32)], want)
            for offset, want in zip(IN_BLOCK[[0, -1]], wants.T, strict=True)
        )
        keys = np.zeros(starts.size, np.int64)
        cut, picked = np.zeros((2, starts.size), bool)
        for index, section in enumerate(self.focus.sections):
            inside, crossed = section.region.contains(first), section.region.may_cut(first, last)
            if section.picks:
                picked |= inside | crossed
            else:
                keys |= inside.astype(np.int64) << index
                cut |= crossed
        return keys, cut, picked
