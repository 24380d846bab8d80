"""Runs a sweep.

Worker threads sift batches and hand on only the results that could matter. The caller's thread
takes those into the ledger in order, so the outcome does not depend on timing.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from queue import SimpleQueue

import numpy as np

from xla_ops.execution.digests import Digest
from xla_ops.execution.target import Elementwise
from xla_ops.formats import BFLOAT16, FLOAT16, FLOAT32, Array
from xla_ops.inputs.spaces import Space
from xla_ops.judging.ulps import Ledger
from xla_ops.oracle.reference import Reference
from xla_ops.sweep import bitwise, chunks, smooth
from xla_ops.sweep.chunks import BATCH, Chunk
from xla_ops.sweep.device import Lane, compile_alone
from xla_ops.sweep.sifted import Sifted
from xla_ops.sweep.threads import in_order

# More threads than this only wait for Python's lock.
_MAX_THREADS = 4
_PILOT = 1 << 20
_Sift = Callable[[Lane, Sequence[Chunk], Ledger], Sifted]


def can_sweep(target: Elementwise, reference: Reference, spaces: Sequence[Space]) -> bool:
    if chunks.length_on(target.device.platform) % (target.fixed_length or 1):
        return False
    if list(target.dtypes) == [FLOAT32]:
        return bool(reference.native or (reference.smooth and target.result_dtype == FLOAT32))
    pair = list(target.dtypes) in ([FLOAT16] * 2, [BFLOAT16] * 2)
    return pair and reference.native is not None and spaces[0].domain is None


def sweep(
    target: Elementwise,
    spaces: Sequence[Space],
    ledger: Ledger,
    advance: Callable[[int], None],
    digest: Digest | None,
) -> None:
    """Takes every input of `spaces` into `ledger`."""
    length = chunks.length_on(target.device.platform)
    everything = chunks.chunks_of(spaces, length)
    batches = [list(some) for _, some in groupby(everything, lambda chunk: chunk.start // BATCH)]
    copies = [replace(target, device=d) for d in [target.device, *target.peers][: len(batches)]]
    programs = [(copy, compile_alone(copy, length)) for copy in copies]
    threads = max(min(os.cpu_count() or 1, _MAX_THREADS), len(copies))
    lanes: SimpleQueue[Lane] = SimpleQueue()
    for index in range(threads):
        lanes.put(Lane(*programs[index % len(programs)], length, summed=digest is not None))

    def work(sift: _Sift, batch: Sequence[Chunk]) -> tuple[Sifted, list[Array]]:
        lane = lanes.get()
        try:
            with target.scope():
                sifted = sift(lane, batch, ledger)
            sifted.unclear += lane.take_repeats()
            return sifted, lane.take_checksums()
        finally:
            lanes.put(lane)

    def take(batch: Sequence[Chunk], sifted: Sifted, checksums: list[Array]) -> None:
        count = sum(chunk.last - chunk.first + 1 for chunk in batch)
        before = ledger.seen
        sifted.confirm(ledger)
        ledger.count += before + count - ledger.seen
        if digest:
            digest.add(np.concatenate(checksums))
        advance(count)

    if ledger.reference.native:
        _look_for_a_tie(Lane(*programs[0], length, summed=False), everything, ledger)
        while batches and not ledger.ignores_right_results(target.result_dtype):
            batch = batches.pop(0)
            take(batch, *work(_keep_all, batch))
    sift = partial(work, bitwise.sift if ledger.reference.native else smooth.sift)
    for batch, outcome in zip(batches, in_order(sift, batches, threads), strict=True):
        take(batch, *outcome)


def _look_for_a_tie(lane: Lane, everything: Sequence[Chunk], ledger: Ledger) -> None:
    """Judges inputs near 1, where some right result is half a ULP off. No other can then be worse."""

    ones = np.ones(len(lane.dtypes), lane.dtypes[-1])
    at_one = int(ones.view(np.uint32)[0])
    chunk = min(everything, key=lambda c: (c.first - c.last, abs(c.first % 2**31 - at_one)))
    # The sweep makes this same call again, and judges the rest of it then.
    (outcome,) = _keep_all(lane, [chunk], ledger).unclear
    ledger.add(outcome.at(slice(_PILOT)), weight=0)


def _keep_all(lane: Lane, batch: Sequence[Chunk], ledger: Ledger) -> Sifted:
    sifted = Sifted()
    for chunk in batch:
        patterns = np.arange(chunk.first, chunk.last + 1).astype(np.uint32)
        got = np.asarray(lane.run(chunk))[patterns - chunk.start]
        sifted.unclear.append(lane.outcome(patterns, got))
    return sifted
