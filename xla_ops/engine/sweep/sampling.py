"""Takes an even sample of a sweep's results, for the histogram of errors.

The filters drop most results without judging them, and the rest are the worst ones. A histogram of
those would be biased, so each filter also calls `sample_of` on every chunk.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.sweep.chunks import Chunk
from xla_ops.engine.sweep.device import Lane
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers.formats import Array

_SAMPLE_SIZE = 1 << 17
# 2^64 over the golden ratio, which scatters consecutive integers well.
_FIBONACCI_HASH = np.uint64(0x9E3779B97F4A7C15)


def sample_of(lane: Lane, chunk: Chunk, results: Array | jax.Array, focus: Focus) -> list[Outcome]:
    """Takes one result from each stretch of inputs. Its offset varies: low bits decide rounding."""
    if not (focus.survey and focus.survey.everything):
        return []
    stride = -(-focus.survey.everything // _SAMPLE_SIZE)
    stretches = np.arange(chunk.first // stride, chunk.last // stride + 1, dtype=np.uint64)
    jitter = stretches * _FIBONACCI_HASH >> np.uint64(32)
    patterns = stretches * np.uint64(stride) + jitter % np.uint64(stride)
    patterns = patterns[chunk.counts(patterns)].astype(np.uint32)
    places = patterns - chunk.start
    on_host = isinstance(results, np.ndarray) or lane.on_cpu
    got = np.asarray(results)[places] if on_host else np.asarray(results[places])
    return [lane.outcome(patterns, got)]


def concatenated(outcomes: Sequence[Outcome]) -> Outcome:
    columns = zip(
        *((outcome.got, outcome.places, *outcome.operands) for outcome in outcomes), strict=True
    )
    got, places, *operands = map(np.concatenate, columns)
    return replace(outcomes[0], operands=operands, got=got, places=places)
