"""After a sweep, runs and judges again the few blocks that decide its peaks and its regions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xla_ops.engine.metrics.details import Details, Pile, Sort
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.spots import Spots
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK, Chunk
from xla_ops.engine.sweep.device import Lane
from xla_ops.engine.sweep.sifted import PEAK_SLACK, Unjudged
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32, Array

_FORMAT = formats.FORMATS[FLOAT32]


class Revisit:
    """It counts nothing, since the sweep has counted these very calls."""

    def __init__(
        self, lane: Lane, chunks: Sequence[Chunk], metric: Ulps, focus: Focus, blocks: Unjudged
    ):
        self._lane, self._metric, self._focus, self._blocks = lane, metric, focus, blocks
        self._chunks, self._length = {chunk.start: chunk for chunk in chunks}, chunks[0].length
        self._open = np.ones(blocks.starts.size, bool)

    def completed(self, tally: Tally) -> Tally:
        tally = self._judged(tally, np.flatnonzero(self._blocks.unsure))
        for name, ceilings in self._blocks.ceilings.items():
            rows = np.flatnonzero(self._open & (ceilings > _details(tally).peak(name)))
            step = 1
            while rows.size:
                top = np.argpartition(-ceilings[rows], min(step, rows.size) - 1)[:step]
                tally, step = self._judged(tally, rows[top]), step * 4
                enough = _details(tally).peak(name) * (1 + PEAK_SLACK)
                rows = rows[self._open[rows] & (ceilings[rows] > enough)]
        while True:
            marked = self._marked(_details(tally))
            if not (rows := self._decisive(marked)).size:
                return replace(tally, details=marked)
            tally = self._judged(tally, rows)

    def _marked(self, details: Details) -> Details:
        """With a spot for each open block that is over the bound. Its witness is yet to be found."""
        rows = np.flatnonzero(self._open & self._blocks.over)
        if not rows.size:
            return details
        starts, ruler = self._blocks.starts[rows], details.survey.ruler
        unknown = Outcome([starts.view(FLOAT32)], np.zeros(rows.size, FLOAT32), starts, ())
        spots = Spots.at(unknown, self._blocks.severity[rows], ruler)
        spots = replace(spots, low=spots.low & -BLOCK, high=spots.high | (BLOCK - 1))
        piles = {Sort("ulp", False): Pile.of(spots.in_runs(ruler))}
        return details + Details(details.survey, piles=piles)

    def _decisive(self, marked: Details) -> Array:
        """The open blocks that hold an end or the witness of a region."""
        inputs = [
            values
            for kind, spots in marked.regions()
            if kind == "ulp"
            for values in (*spots.operands, *_FORMAT.unrank(np.vstack([spots.low, spots.high])))
        ]
        starts = formats.bits(np.concatenate([np.empty(0, FLOAT32), *inputs])) // BLOCK * BLOCK
        rows = np.flatnonzero(self._open & self._blocks.over)
        return rows[np.isin(self._blocks.starts[rows], starts)]

    def _judged(self, tally: Tally, rows: Array) -> Tally:
        self._open[rows], starts = False, self._blocks.starts[rows]
        chunk_starts = starts // self._length * self._length
        for start in np.unique(chunk_starts).tolist():
            patterns = np.add.outer(starts[chunk_starts == start], IN_BLOCK).ravel()
            got = np.asarray(self._lane.run(self._chunks[start]))[patterns - start]
            outcome = self._lane.outcome(patterns, got)
            tally += self._metric.tally(outcome, self._focus.after(tally)) * 0
        return tally


def _details(tally: Tally) -> Details:
    assert tally.details is not None
    return tally.details
