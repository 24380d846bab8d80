"""Runs a sweep: every input of a float32 function, or of a function of two 16-bit floats.

`Experiment.run` takes this path where `Sweep.of` allows it. Worker threads run batches of inputs on
the device, and a filter (`bitwise`, `rows` or `smooth`, depending on the reference) keeps only the
results that could change what is reported. The caller's thread tallies those in order, so the
outcome does not depend on timing.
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
from xla_ops.engine.sweep.filtered import FilteredBatch, UnjudgedBlocks
from xla_ops.engine.sweep.revisits import Revisit
from xla_ops.engine.sweep.sampling import concatenated, sample_of
from xla_ops.engine.targets.devices import max_inputs
from xla_ops.engine.targets.digests import Digest
from xla_ops.engine.targets.elementwise import Elementwise
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import Target
from xla_ops.engine.threads import in_order
from xla_ops.numbers import formats
from xla_ops.numbers.formats import BFLOAT16, FLOAT16, FLOAT32, Array
from xla_ops.numbers.reference import Reference

# More threads than this only wait for Python's lock.
_MAX_THREADS = 4
# The pilot judges a chunk's first results or, where the reference is slower, evenly spaced ones.
_PILOT_SIZE = 1 << 20
_PILOT_STRIDE = 67
_Filter = Callable[[Lane, Sequence[Chunk], Reference, Focus], FilteredBatch]


@dataclass(frozen=True)
class Sweep:
    target: Elementwise
    spaces: Sequence[Space]
    metric: Ulps

    @classmethod
    def of(cls, target: Target, inputs: Inputs, metric: Metric) -> "Sweep | None":
        """Returns the sweep for an experiment's pieces, or None if they need the plain path."""
        if not (isinstance(target, Elementwise) and isinstance(metric, Ulps)):
            return None
        if not isinstance(inputs, Everything) or inputs.count <= CHUNK or target.context != "jit":
            return None
        length = chunks.length_on(target.device.platform)
        if length % (target.fixed_length or 1) or max_inputs(target.device):
            return None
        reference = _prepared(metric.reference, target, inputs.spaces, length)
        if reference is None:
            return None
        return cls(target, inputs.spaces, replace(metric, reference=reference))

    def run(
        self, focus: Focus, advance: Callable[[int], None], inputs: Digest, outputs: Digest
    ) -> Tally:
        """Tallies every input. `advance` is told of progress, and the digests are added to."""
        target, reference, tally = self.target, self.metric.reference, Tally()
        survey = focus.survey
        focus = replace(focus, survey=survey and replace(survey, counting=False))
        samples: list[Outcome] = []
        unjudged: list[UnjudgedBlocks] = []
        postponed: dict[Chunk, float] = {}
        inputs.add(np.array([space.ranks for space in self.spaces]))
        length = chunks.length_on(target.device.platform)
        all_chunks = chunks.chunks_of(self.spaces, length)
        batches = [list(batch) for _, batch in groupby(all_chunks, lambda c: c.start // BATCH)]
        copies = [replace(target, device=d) for d in [target.device, *target.peers][: len(batches)]]
        programs = [(copy, compile_alone(copy, length)) for copy in copies]
        threads = max(min((os.cpu_count() or 1) + 1, _MAX_THREADS), len(copies))
        lanes: SimpleQueue[Lane] = SimpleQueue()
        for index in range(threads):
            lanes.put(Lane(*programs[index % len(programs)], length, summed=outputs.wanted))

        def work(
            filter_batch: _Filter, batch: Sequence[Chunk]
        ) -> tuple[FilteredBatch, list[Array]]:
            lane = lanes.get()
            try:
                # The tally lags behind here, which only makes more results suspect.
                with target.scope():
                    filtered = filter_batch(lane, batch, reference, focus.after(tally))
                filtered.unclear += lane.take_repeats()
                return filtered, lane.take_checksums()
            finally:
                lanes.put(lane)

        def tally_of(
            batch: Sequence[Chunk], filtered: FilteredBatch, checksums: list[Array]
        ) -> Tally:
            count = sum(chunk.last - chunk.first + 1 for chunk in batch)
            batch_tally = filtered.tally(self.metric, focus.after(tally))
            samples.extend(filtered.samples)
            postponed.update(filtered.postponed)
            if survey and filtered.screened:
                unjudged.append(filtered.screened.unjudged(survey))
            outputs.add(*checksums)
            advance(count)
            return batch_tally + Tally(count=count - batch_tally.seen)

        if reference.native or reference.in_rows:
            tally = self._pilot(Lane(*programs[0], length, summed=False), all_chunks, focus)
        if reference.native:
            while batches and not self._ignores_right_results(focus.after(tally)):
                batch = batches.pop(0)
                tally += tally_of(batch, *work(_keep_all, batch))
        filtered_batches = in_order(partial(work, _filter_for(reference)), batches, threads)
        for batch, outcome in zip(batches, filtered_batches, strict=True):
            tally += tally_of(batch, *outcome)
        for chunk, ceiling in postponed.items():
            if ceiling > max(focus.harmless(focus.after(tally).worst(0)), 0):
                filtered, _ = work(partial(rows.filter_batch, postpones=False), [chunk])
                again = replace(filtered, counted=Tally()).tally(self.metric, focus.after(tally))
                tally += Tally(zones=(again * 0).zones)
        if survey:
            # A weight of 0 keeps the sample's histogram and errors, but counts no result twice.
            counting = replace(focus.after(tally), survey=survey)
            tally += self.metric.tally(concatenated(samples), counting) * 0
        if unjudged:
            blocks = UnjudgedBlocks.stacked(unjudged)
            tally = Revisit(lanes.get(), all_chunks, self.metric, focus, blocks).completed(tally)
        return tally

    @property
    def samples_rounding(self) -> bool:
        """Whether correctly rounded results, though inexact, enter the peaks only by a sample."""
        reference, inexact = self.metric.reference, formats.is_inexact(self.target.result_dtype)
        return bool(reference.native) and inexact and not reference.lossless

    def _pilot(self, lane: Lane, all_chunks: Sequence[Chunk], focus: Focus) -> Tally:
        """Judges inputs near 1 first, so that the filters start with a worst error to beat."""
        at_one = int(np.ones(len(lane.dtypes), lane.dtypes[-1]).view(np.uint32)[0])
        chunk = min(all_chunks, key=lambda c: (c.first - c.last, abs(c.first % 2**31 - at_one)))
        # The sweep makes this same call again, and counts and judges all of it then.
        (outcome,) = _keep_all(lane, [chunk], self.metric.reference, Focus()).unclear
        judged = (
            slice(_PILOT_SIZE) if self.metric.reference.native else slice(0, None, _PILOT_STRIDE)
        )
        return self.metric.tally(outcome.at(judged), focus) * 0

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


def _prepared(
    reference: Reference, target: Elementwise, spaces: Sequence[Space], length: int
) -> Reference | None:
    """Returns the reference in a form that one of the filters can use, if it has one."""
    dtypes = list(target.dtypes)
    is_pair = dtypes in ([FLOAT16] * 2, [BFLOAT16] * 2) and spaces[0].domain is None
    if dtypes != [FLOAT32] and not is_pair:
        return None
    if reference.native:
        return reference
    if is_pair and target.result_dtype in (FLOAT16, BFLOAT16):
        reference = reference.for_pairs(dtypes)
        return reference if reference.in_rows else None
    if not is_pair and reference.smooth and target.result_dtype == FLOAT32:
        starts = [chunk.block_starts() for chunk in chunks.chunks_of(spaces, length)]
        return reference.for_blocks(np.concatenate(starts))
    return None


def _filter_for(reference: Reference) -> _Filter:
    if reference.native:
        return bitwise.filter_batch
    return rows.filter_batch if reference.in_rows else smooth.filter_batch


def _keep_all(lane: Lane, batch: Sequence[Chunk], _: Reference, focus: Focus) -> FilteredBatch:
    filtered = FilteredBatch()
    for chunk in batch:
        patterns = np.arange(chunk.first, chunk.last + 1).astype(np.uint32)
        got = np.asarray(lane.run(chunk))
        filtered.unclear.append(lane.outcome(patterns, got[patterns - chunk.start]))
        filtered.samples += sample_of(lane, chunk, got, focus)
        del got
    return filtered
