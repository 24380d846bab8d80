"""Sifts the float32 results of a smooth function, through ever dearer screens."""

from collections.abc import Sequence

import numpy as np

from xla_ops import formats
from xla_ops.accuracy.ledger import Ledger
from xla_ops.accuracy.regions import quantities
from xla_ops.accuracy.sweeps import blocks, device, host_screens
from xla_ops.accuracy.sweeps.chunks import BLOCK, IN_BLOCK, Chunk
from xla_ops.accuracy.sweeps.sifted import Bounds, Screened, Sifted
from xla_ops.formats import Array

_FORMAT = formats.FORMATS[formats.FLOAT32]


def sift(lane: device.Lane, batch: Sequence[Chunk], ledger: Ledger) -> Sifted:
    sifter = _Sifter(batch, ledger)
    for index, chunk in enumerate(batch):
        rows = chunk.length // BLOCK
        sifter.sift(lane, chunk, slice(index * rows, (index + 1) * rows))
    return sifter.sifted


class _Sifter:
    """Arrays have a row for each block of the batch."""

    def __init__(self, batch: Sequence[Chunk], ledger: Ledger):
        starts = [chunk.block_starts() for chunk in batch]
        self.whole = np.concatenate(
            [
                chunk.counts(s) & chunk.counts(s + (BLOCK - 1))
                for chunk, s in zip(batch, starts, strict=True)
            ]
        )
        self.ledger, self.starts = ledger, np.concatenate(starts)
        self.fitted = blocks.fit(ledger.meaning, self.starts)
        self.screened = Screened(self.starts)
        self.sifted = Sifted(screened=self.screened)
        self.screened.zones[:], uncut = self._zones(self.starts, self.fitted.wants)
        self.fits = self.fitted.fits & self.whole & uncut
        self.unclear = np.ones(self.starts.size, bool)

    def sift(self, lane: device.Lane, chunk: Chunk, rows: slice) -> None:
        results, screened = lane.run(chunk), self.screened
        if self.fits[rows].any():
            distances = device.screen(results, self.fitted.table[rows])
            self._take_from_device(np.asarray(distances), rows)
        if self.unclear[rows].any():
            self._screen_on_host(chunk, rows, np.asarray(results).reshape(-1, BLOCK))
        screened.leads[rows.start + screened.error[rows].argmax()] = True
        if (suspects := np.flatnonzero(screened.suspects(self.ledger, rows))).size:
            got = np.asarray(results).reshape(-1, BLOCK)[suspects]
            screened.results.update(zip((rows.start + suspects).tolist(), got, strict=True))

    def _take_from_device(self, distances: Array, rows: slice) -> None:
        clear = self.fits[rows] & np.isfinite(distances)
        error = np.where(clear & ~self.fitted.constant[rows], formats.widen(distances), -np.inf)
        ceiling = np.fmax(
            error * (1 + 2.0**-22) + np.where(clear, self.fitted.margin[rows], 0), error
        )
        self.unclear[rows] = ~clear
        self.screened.error[rows], self.screened.ceiling[rows] = error, ceiling
        self.screened.gap[rows] = ceiling * self.fitted.ulp[rows]

    def _screen_on_host(self, chunk: Chunk, rows: slice, got: Array) -> None:
        meaning = self.ledger.meaning

        def left(among: Array) -> tuple[Array, Array]:
            mask = self.unclear[rows] & among[rows]
            return rows.start + np.flatnonzero(mask), got if mask.all() else got[mask]

        some, results = left(self.whole & self.fitted.bounded)
        if some.size:
            fitted = self.fitted.at(some)
            bounds = host_screens.by_extremes(
                meaning, self.starts[some], results, fitted, self.ledger.atol
            )
            self.screened.alike[self._take(some, bounds)] = True
            self.screened.first_results[some] = results[:, 0]
        some, results = left(self.whole)
        if some.size:
            self._take(some, host_screens.by_distance(meaning, self.starts[some], results))
        if (mask := self.unclear[rows]).any():
            patterns = np.add.outer(self.starts[rows][mask], IN_BLOCK).ravel()
            inside = chunk.counts(patterns)
            self.sifted.unclear.append(
                ([patterns[inside].view(np.float32)], got[mask].ravel()[inside])
            )

    @np.errstate(all="ignore")
    def _take(self, rows: Array, bounds: Bounds) -> Array:
        """Clears the blocks for which `bounds` hold, and returns their rows."""
        zones, uncut = self._zones(self.starts[rows], bounds.wants)
        holds = bounds.holds & uncut
        rows, screened = rows[holds], self.screened
        self.unclear[rows], screened.zones[rows] = False, zones[holds]
        screened.error[rows], screened.ceiling[rows] = bounds.error[holds], bounds.ceiling[holds]
        screened.gap[rows] = screened.ceiling[rows] * _FORMAT.ulp(
            np.abs(bounds.wants[holds]).max(axis=1)
        )
        return rows

    def _zones(self, starts: Array, wants: Array) -> tuple[Array, Array]:
        """Each block's zone, and whether all of the block lies in it."""
        uncut = np.ones(starts.size, bool)
        if not self.ledger.regions:
            return np.zeros(starts.size, np.int64), uncut
        first, last = (
            quantities([(starts + offset).view(np.float32)], want)
            for offset, want in zip(IN_BLOCK[[0, -1]], wants.T, strict=True)
        )
        for region in self.ledger.regions:
            uncut &= ~region.may_cut(first, last)
        return self.ledger.zone_keys(first), uncut
