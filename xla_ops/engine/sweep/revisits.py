"""After a sweep, runs and judges again the few blocks that decide its peaks and its regions.

The filters look for the worst error in ULPs, and keep only bounds for the other blocks. A survey
also reports peaks (the largest absolute and relative errors, and the margin) and the regions of
inputs that are over the bound. `Sweep.run` calls `Revisit.completed` to find those from the bounds.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xla_ops.engine.metrics.boxes import FailureBoxes
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.piles import Pile, PileKey
from xla_ops.engine.metrics.survey import Details
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK, Chunk
from xla_ops.engine.sweep.device import Lane
from xla_ops.engine.sweep.filtered import PEAK_SLACK, UnjudgedBlocks
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32, Array

_FORMAT = formats.FORMATS[FLOAT32]


class Revisit:
    """Judges pending blocks on demand. It adds to no count, as the sweep has counted them."""

    def __init__(
        self,
        lane: Lane,
        chunks: Sequence[Chunk],
        metric: Ulps,
        focus: Focus,
        blocks: UnjudgedBlocks,
    ):
        self._lane, self._metric, self._focus, self._blocks = lane, metric, focus, blocks
        self._chunks, self._length = {chunk.start: chunk for chunk in chunks}, chunks[0].length
        self._pending = np.ones(blocks.starts.size, bool)

    def completed(self, tally: Tally) -> Tally:
        """Returns the tally with its peaks, and with the ends and witnesses of its regions."""
        tally = self._judge_blocks(tally, np.flatnonzero(self._blocks.unsure))
        for name, ceilings in self._blocks.ceilings.items():
            rows = np.flatnonzero(self._pending & (ceilings > _details(tally).peak(name)))
            step = 1
            while rows.size:
                top = np.argpartition(-ceilings[rows], min(step, rows.size) - 1)[:step]
                tally, step = self._judge_blocks(tally, rows[top]), step * 4
                enough = _details(tally).peak(name) * (1 + PEAK_SLACK)
                rows = rows[self._pending[rows] & (ceilings[rows] > enough)]
        while True:
            marked = self._with_pending_boxes(_details(tally))
            if not (rows := self._decisive(marked)).size:
                return replace(tally, details=marked)
            tally = self._judge_blocks(tally, rows)

    def _with_pending_boxes(self, details: Details) -> Details:
        """Adds a box for each pending block that is over the bound, with a placeholder witness."""
        rows = np.flatnonzero(self._pending & self._blocks.over)
        if not rows.size:
            return details
        starts, ruler = self._blocks.starts[rows], details.survey.ruler
        unknown = Outcome([starts.view(FLOAT32)], np.zeros(rows.size, FLOAT32), starts, ())
        boxes = FailureBoxes.at(unknown, self._blocks.severity[rows], ruler)
        boxes = replace(boxes, low=boxes.low & -BLOCK, high=boxes.high | (BLOCK - 1))
        piles = {PileKey("ulp", False): Pile.of(boxes.in_runs(ruler))}
        return details + Details(details.survey, piles=piles)

    def _decisive(self, marked: Details) -> Array:
        """Returns the pending blocks that hold an end or the witness of a region."""
        inputs = [
            values
            for kind, boxes in marked.regions()
            if kind == "ulp"
            for values in (*boxes.operands, *_FORMAT.unrank(np.vstack([boxes.low, boxes.high])))
        ]
        starts = formats.bits(np.concatenate([np.empty(0, FLOAT32), *inputs])) // BLOCK * BLOCK
        rows = np.flatnonzero(self._pending & self._blocks.over)
        return rows[np.isin(self._blocks.starts[rows], starts)]

    def _judge_blocks(self, tally: Tally, rows: Array) -> Tally:
        self._pending[rows], starts = False, self._blocks.starts[rows]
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
