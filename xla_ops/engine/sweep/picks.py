"""A sample of a sweep's own results, of which most are otherwise never judged one by one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.sweep.chunks import Chunk
from xla_ops.engine.sweep.device import Lane
from xla_ops.engine.targets.outcome import Outcome

_SAMPLE = 1 << 17


def pick(lane: Lane, chunk: Chunk, results: Any, focus: Focus) -> list[Outcome]:
    """One from each stretch of inputs, at a place that varies, since low bits decide a rounding."""
    if not (focus.survey and focus.survey.everything):
        return []
    stride = -(-focus.survey.everything // _SAMPLE)
    stretches = np.arange(chunk.first // stride, chunk.last // stride + 1, dtype=np.uint64)
    jitter = stretches * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    patterns = stretches * np.uint64(stride) + jitter % np.uint64(stride)
    patterns = patterns[chunk.counts(patterns)].astype(np.uint32)
    places = patterns - chunk.start
    on_host = isinstance(results, np.ndarray) or lane.on_cpu
    got = np.asarray(results)[places] if on_host else np.asarray(results[places])
    return [lane.outcome(patterns, got)]


def together(picks: Sequence[Outcome]) -> Outcome:
    columns = zip(*((each.got, each.places, *each.operands) for each in picks), strict=True)
    got, places, *operands = map(np.concatenate, columns)
    return replace(picks[0], operands=operands, got=got, places=places)
