"""Tells the user how long a run will take, with an estimate beforehand and a progress bar.

`Experiment.run` calls both. Nearly all of a long run's time goes into the reference, so the
estimate times it on a small sample. In a sweep, only the inputs that the device cannot screen
count.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from rich import progress
from rich.console import Console
from rich.markup import escape

from xla_ops.engine.inputs.choices import Everything, Inputs, Sample
from xla_ops.engine.metrics.metric import Metric
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.sweep import blocks
from xla_ops.engine.sweep.chunks import BLOCK
from xla_ops.engine.targets.target import Target
from xla_ops.numbers import formats
from xla_ops.numbers.notation import one_line
from xla_ops.numbers.reference import ROWS_AT_ONCE, UNSURE

_MIN_INPUTS_FOR_BAR = 1 << 22
_LONG_SECONDS = 60
_TIMED_INPUTS = 1 << 13
# Roughly what the host spends on one input, besides its reference.
_JUDGING_SECONDS = 4e-8


def announce_if_long(target: Target, inputs: Inputs, metric: Metric, *, on_device: bool) -> None:
    """Times the reference on inputs from all over, and prints an estimate if it is a long one."""
    if not (isinstance(inputs, Everything | Sample) and isinstance(metric, Ulps)):
        return
    reference, spaces, count = metric.reference, inputs.spaces, inputs.count
    quick = reference.native or reference.in_strides
    if count < _MIN_INPUTS_FOR_BAR or (on_device and quick):
        return
    rng = np.random.default_rng(0)
    operands = [
        space.at(
            rng.integers(0, min(space.size, 2**64) - 1, _TIMED_INPUTS, np.uint64, endpoint=True)
        )
        for space in spaces
    ]
    if on_device and reference.in_rows:
        xs, groups = formats.bits(operands[0]), formats.bits(operands[1][:8]) // ROWS_AT_ONCE
        ys = np.add.outer(groups * ROWS_AT_ONCE, np.arange(ROWS_AT_ONCE, dtype=np.uint16)).ravel()
        values = reference.in_rows(ys)[np.arange(xs.size) % ys.size, xs]
        unsure = formats.bits(values) == UNSURE.view(np.uint32)
        operands = [operands[0][unsure], np.resize(ys, xs.size).view(operands[1].dtype)[unsure]]
    elif on_device:
        starts = formats.bits(operands[0]) // BLOCK * BLOCK
        operands = [operands[0][~blocks.fit(reference, starts).fits]]
    on_host = count * operands[0].size / _TIMED_INPUTS
    if operands[0].size < 64:
        return
    start = time.perf_counter()
    reference.rounded(
        [np.resize(operand, _TIMED_INPUTS) for operand in operands], target.result_dtype
    )
    seconds = on_host * ((time.perf_counter() - start) / _TIMED_INPUTS + _JUDGING_SECONDS)
    if seconds > _LONG_SECONDS:
        length = f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} min"
        print(
            f"{one_line(target.name)}: about {length}, since the host must judge some {on_host:.2g} inputs",
            file=sys.stderr,
            flush=True,
        )


@contextmanager
def bar(name: str, count: int) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar on a terminal, and yields the function that advances it."""
    console = Console(stderr=True)
    if count < _MIN_INPUTS_FOR_BAR or not console.is_terminal:
        yield lambda _: None
        return
    with progress.Progress(console=console, transient=True, refresh_per_second=4) as shown:
        task = shown.add_task(f"{escape(one_line(name))}: {count:,} inputs", total=count)
        yield lambda done: shown.advance(task, done)
