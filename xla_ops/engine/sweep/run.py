"""Runs a sweep.

Worker threads sift batches and hand on only the results that could matter. The caller's thread
tallies those in order, so the outcome does not depend on timing.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from queue import SimpleQueue

import numpy as np

from xla_ops.engine.inputs.choices import CHUNK, Everything, Inputs
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.metrics.metric import SLACK, Focus, Metric
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.sweep import bitwise, chunks, rows, smooth
from xla_ops.engine.sweep.chunks import BATCH, Chunk
from xla_ops.engine.sweep.device import Lane, compile_alone
from xla_ops.engine.sweep.picks import pick, together
from xla_ops.engine.sweep.revisits import Revisit
from xla_ops.engine.sweep.sifted import Sifted, Unjudged
from xla_ops.engine.sweep.threads import in_order
from xla_ops.engine.targets.devices import max_inputs
from xla_ops.engine.targets.digests import Digest
from xla_ops.engine.targets.elementwise import Elementwise
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import Target
from xla_ops.numbers import formats
from xla_ops.numbers.formats import BFLOAT16, FLOAT16, FLOAT32, Array
from xla_ops.numbers.reference import Reference

# More threads than this only wait for Python's lock.
_MAX_THREADS = 4
_PILOT = 1 << 20
_Sift = Callable[[Lane, Sequence[Chunk], Reference, Focus], Sifted]


@dataclass(frozen=True)
class Sweep:
    target: Elementwise
    spaces: Sequence[Space]
    metric: Ulps

    @classmethod
    def of(cls, target: Target, inputs: Inputs, metric: Metric) -> "Sweep | None":
        """None unless it is the one combination that can be swept."""
        if not (isinstance(target, Elementwise) and isinstance(metric, Ulps)):
            return None
        if not isinstance(inputs, Everything) or inputs.count <= CHUNK or target.context != "jit":
            return None
        reference, dtypes = metric.reference, list(target.dtypes)
        length = chunks.length_on(target.device.platform)
        if length % (target.fixed_length or 1) or max_inputs(target.device):
            return None
        able = bool(reference.native)
        if dtypes == [FLOAT32]:
            if not able and (able := bool(reference.smooth) and target.result_dtype == FLOAT32):
                starts = [each.block_starts() for each in chunks.chunks_of(inputs.spaces, length)]
                reference = reference.for_blocks(np.concatenate(starts))
        elif dtypes not in ([FLOAT16] * 2, [BFLOAT16] * 2) or inputs.spaces[0].domain is not None:
            return None
        elif not able and target.result_dtype in (FLOAT16, BFLOAT16):
            reference = reference.for_pairs(dtypes)
            able = bool(reference.in_rows)
        return cls(target, inputs.spaces, replace(metric, reference=reference)) if able else None

    def run(
        self, focus: Focus, advance: Callable[[int], None], inputs: Digest, outputs: Digest
    ) -> Tally:
        target, reference, tally = self.target, self.metric.reference, Tally()
        survey = focus.survey
        focus = replace(focus, survey=survey and replace(survey, counting=False))
        picks: list[Outcome] = []
        unjudged: list[Unjudged] = []
        inputs.add(np.array([space.ranks for space in self.spaces]))
        length = chunks.length_on(target.device.platform)
        everything = chunks.chunks_of(self.spaces, length)
        batches = [list(some) for _, some in groupby(everything, lambda c: c.start // BATCH)]
        copies = [replace(target, device=d) for d in [target.device, *target.peers][: len(batches)]]
        programs = [(copy, compile_alone(copy, length)) for copy in copies]
        threads = max(min((os.cpu_count() or 1) + 1, _MAX_THREADS), len(copies))
        lanes: SimpleQueue[Lane] = SimpleQueue()
        for index in range(threads):
            lanes.put(Lane(*programs[index % len(programs)], length, summed=outputs.wanted))

        def work(sift: _Sift, batch: Sequence[Chunk]) -> tuple[Sifted, list[Array]]:
            lane = lanes.get()
            try:
                # The tally lags behind here, which only makes more results suspect.
                with target.scope():
                    sifted = sift(lane, batch, reference, focus.after(tally))
                sifted.unclear += lane.take_repeats()
                return sifted, lane.take_checksums()
            finally:
                lanes.put(lane)

        def tally_of(batch: Sequence[Chunk], sifted: Sifted, checksums: list[Array]) -> Tally:
            count = sum(chunk.last - chunk.first + 1 for chunk in batch)
            found = sifted.tally(self.metric, focus.after(tally))
            picks.extend(sifted.picks)
            if survey and sifted.screened:
                unjudged.append(sifted.screened.unjudged(survey))
            outputs.add(*checksums)
            advance(count)
            return found + Tally(count=count - found.seen)

        if reference.native or reference.in_rows:
            tally = self._pilot(Lane(*programs[0], length, summed=False), everything, focus)
        if reference.native:
            while batches and not self._ignores_right_results(focus.after(tally)):
                batch = batches.pop(0)
                tally += tally_of(batch, *work(_keep_all, batch))
        way = bitwise if reference.native else rows if reference.in_rows else smooth
        sift = partial(work, way.sift)
        for batch, outcome in zip(batches, in_order(sift, batches, threads), strict=True):
            tally += tally_of(batch, *outcome)
        if survey:
            counting = replace(focus.after(tally), survey=survey)
            tally += self.metric.tally(together(picks), counting) * 0
        if unjudged:
            blocks = Unjudged.stacked(unjudged)
            tally = Revisit(lanes.get(), everything, self.metric, focus, blocks).completed(tally)
        return tally

    @property
    def samples_rounding(self) -> bool:
        """Whether correctly rounded results, though inexact, enter the peaks only by a sample."""
        reference, inexact = self.metric.reference, formats.is_inexact(self.target.result_dtype)
        return bool(reference.native) and inexact and not reference.lossless

    def _pilot(self, lane: Lane, everything: Sequence[Chunk], focus: Focus) -> Tally:
        """Judges inputs near 1, so that the screens know an error that others must exceed."""
        at_one = int(np.ones(len(lane.dtypes), lane.dtypes[-1]).view(np.uint32)[0])
        chunk = min(everything, key=lambda c: (c.first - c.last, abs(c.first % 2**31 - at_one)))
        # The sweep makes this same call again, and counts and judges all of it then.
        (outcome,) = _keep_all(lane, [chunk], self.metric.reference, Focus()).unclear
        some = slice(_PILOT) if self.metric.reference.native else slice(None, None, 67)
        return self.metric.tally(outcome.at(some), focus) * 0

    def _ignores_right_results(self, focus: Focus) -> bool:
        """Whether one more correctly rounded result could change nothing but the count."""
        if not formats.is_inexact(self.target.result_dtype):
            return True
        error = 0.0 if self.metric.reference.lossless else 0.5
        if not focus.sections:
            settled = focus.harmless(focus.worst(0)) >= error
            if settled or not focus.allowance.tolerant:
                return settled
        worst = max(focus.found.values(), default=NO_DISTANCE)
        passes = all(threshold >= error for threshold in focus.thresholds)
        passes |= focus.allowance.tolerates_rounding(formats.format_of(self.target.result_dtype))
        return worst + SLACK >= error and passes


def _keep_all(lane: Lane, batch: Sequence[Chunk], _: Reference, focus: Focus) -> Sifted:
    sifted = Sifted()
    for chunk in batch:
        patterns = np.arange(chunk.first, chunk.last + 1).astype(np.uint32)
        got = np.asarray(lane.run(chunk))
        sifted.unclear.append(lane.outcome(patterns, got[patterns - chunk.start]))
        sifted.picks += pick(lane, chunk, got, focus)
        del got
    return sifted
