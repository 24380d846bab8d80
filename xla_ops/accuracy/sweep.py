"""Every float32 input of a unary function: the device screens, and the host confirms.

Worker threads sift batches and hand on only the results that could matter. The caller's thread
takes those into the ledger in order, so the outcome does not depend on timing.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from queue import SimpleQueue

import numpy as np

from xla_ops import formats
from xla_ops.accuracy import blocks, screen
from xla_ops.accuracy.blocks import BLOCK
from xla_ops.accuracy.digests import Digest
from xla_ops.accuracy.ledger import NEGLIGIBLE, Ledger
from xla_ops.accuracy.regions import quantities
from xla_ops.accuracy.screen import ROWS, Chunk, Lane
from xla_ops.accuracy.spaces import Space
from xla_ops.accuracy.subject import Subject
from xla_ops.accuracy.threads import in_order
from xla_ops.formats import Array

_CHUNKS_PER_BATCH = 8
# More threads than this only wait for Python's lock.
_MAX_THREADS = 4
_FORMAT = formats.FORMATS[formats.FLOAT32]
_OFFSETS = np.arange(screen.LENGTH, dtype=np.uint32)


@dataclass
class _Sifted:
    """What is left of a batch for the host."""

    unclear: list[tuple[Array, Array]] = field(default_factory=list)
    """Inputs and results that must be judged."""
    suspects: list[tuple[float, float, int, int, Array]] = field(default_factory=list)
    """Blocks that may hold a zone's worst error: screened error, ceiling, zone, start, results."""
    screened: list[tuple[Array, Array]] = field(default_factory=list)
    """An input of each cleared block, and about how large the block's error is."""
    checksums: list[int] = field(default_factory=list)


def sweep(
    subject: Subject,
    space: Space,
    ledger: Ledger,
    advance: Callable[[int], None],
    digest: Digest | None,
) -> None:
    """Takes every input of a float32 `space` into `ledger`, whose meaning is native or smooth."""
    sift = _sift_by_bits if ledger.meaning.native else _sift_by_screen
    chunks = screen.chunks_of(space)
    batches = [
        chunks[start : start + _CHUNKS_PER_BATCH]
        for start in range(0, len(chunks), _CHUNKS_PER_BATCH)
    ]
    devices = [subject.device, *subject.peers][: len(batches)]
    programs = [
        (replace(subject, device=device), screen.compile_alone(replace(subject, device=device)))
        for device in devices
    ]
    threads = max(min(os.cpu_count() or 1, _MAX_THREADS), len(devices))
    lanes: SimpleQueue[Lane] = SimpleQueue()
    for index in range(threads):
        lanes.put(Lane(*programs[index % len(programs)], checksums=digest is not None))

    def work(batch: Sequence[Chunk]) -> _Sifted:
        lane = lanes.get()
        try:
            with subject.scope():
                sifted = sift(lane, batch, ledger)
            sifted.checksums = lane.take_checksums()
            return sifted
        finally:
            lanes.put(lane)

    for batch, sifted in zip(batches, in_order(work, batches, threads), strict=True):
        count = sum(chunk.last - chunk.first + 1 for chunk in batch)
        judged = _confirm(ledger, sifted, subject.fixed_length or screen.LENGTH)
        ledger.count += count - judged
        if digest:
            digest.add(np.array(sifted.checksums, np.uint32))
        advance(count)


def _sift_by_screen(lane: Lane, batch: Sequence[Chunk], ledger: Ledger) -> _Sifted:
    starts = np.concatenate([chunk.start + _OFFSETS[::BLOCK] for chunk in batch])
    fitted = blocks.fit(ledger.meaning, starts)
    first, last = (
        quantities([x], want) for x, want in zip(fitted.inputs, fitted.wants, strict=True)
    )
    low, high = np.repeat([(chunk.first, chunk.last) for chunk in batch], ROWS, axis=0).T
    fits = fitted.fits & (starts >= low) & (starts + (BLOCK - 1) <= high)
    for region in ledger.regions:
        fits &= ~region.may_cut(first, last)
    zones = ledger.zone_keys(first)
    ulp = _FORMAT.ulp(fitted.wants[1])
    # The ledger may lag behind, which only keeps more than is needed.
    worst, harmless = np.empty((2, starts.size))
    negligible = ledger.harmless(NEGLIGIBLE)
    for zone in np.unique(zones).tolist():
        worst[zones == zone], harmless[zones == zone] = ledger.worst(zone), ledger.harmless(zone)

    sifted = _Sifted()
    for index, chunk in enumerate(batch):
        rows = slice(index * ROWS, (index + 1) * ROWS)
        results = lane.run(chunk)
        screened = np.asarray(screen.screen(results, fitted.table[rows]), np.float64)
        clear = fits[rows] & np.isfinite(screened)
        error = np.where(clear & ~fitted.constant[rows], screened, -np.inf)
        ceiling = error * (1 + 2.0**-22) + fitted.margin[rows]
        suspect, top = ceiling > harmless[rows], error.argmax()
        suspect[top] |= error[top] > worst[rows][top]
        if ledger.atol:
            suspect &= (ceiling * ulp[rows] > ledger.atol) | (ceiling > negligible)
        sifted.screened.append((fitted.inputs[0][rows], error))
        if clear.all() and not suspect.any():
            continue
        got = np.asarray(results).reshape(ROWS, BLOCK)
        patterns = (chunk.start + _OFFSETS.reshape(ROWS, BLOCK)[~clear]).ravel()
        inside = (patterns >= chunk.first) & (patterns <= chunk.last)
        sifted.unclear.append((patterns[inside].view(np.float32), got[~clear].ravel()[inside]))
        sifted.suspects += [
            (error[row], ceiling[row], zones[rows][row], starts[rows][row], got[row].copy())
            for row in np.flatnonzero(suspect)
        ]
        del got  # A view would keep the buffer from being donated.
    return sifted


@np.errstate(all="ignore")
def _sift_by_bits(lane: Lane, batch: Sequence[Chunk], ledger: Ledger) -> _Sifted:
    """For floor, sqrt and the like nearly every block ties for worst, but NumPy has the bits."""
    native = ledger.meaning.native
    assert native is not None
    sifted = _Sifted()
    for chunk in batch:
        got = np.asarray(lane.run(chunk))[chunk.first - chunk.start : chunk.last + 1 - chunk.start]
        inputs = (_OFFSETS[: got.size] + np.uint32(chunk.first)).view(np.float32)
        if not ledger.ignores_right_results(got.dtype):
            sifted.unclear.append((inputs, got.copy()))
        elif not np.array_equal(formats.bits(got), formats.bits(want := native(inputs))):
            differs = ~formats.identical(got, want)
            sifted.unclear.append((inputs[differs], got[differs]))
        del got
    return sifted


def _confirm(ledger: Ledger, sifted: _Sifted, size: int) -> int:
    """Judges on the host what still matters, and returns how many inputs that was."""
    before = ledger.count + ledger.undecided
    if sifted.screened:
        inputs, errors = map(np.concatenate, zip(*sifted.screened, strict=True))
        ledger.profiler.add([inputs], errors, {})
    for inputs, got in sifted.unclear:
        ledger.add([inputs], got, size)
    suspects = sorted(sifted.suspects, key=lambda suspect: -suspect[0])
    step = 1
    while suspects := [
        (error, ceiling, zone, start, got)
        for error, ceiling, zone, start, got in suspects
        if error > ledger.worst(zone) + 1e-4 or ceiling > ledger.harmless(zone)
    ]:
        *_, starts, results = zip(*suspects[:step], strict=True)
        patterns = np.add.outer(starts, _OFFSETS[:BLOCK]).ravel()
        ledger.add([patterns.view(np.float32)], np.concatenate(results), size)
        suspects, step = suspects[step:], step * 4
    return ledger.count + ledger.undecided - before
