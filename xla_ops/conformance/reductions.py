"""The experiment that checks an op on arrays, such as a sum: that of `compare`, at several layouts.

A layout is a choice of shapes and of the op's options, such as its axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.catalog.record import Op
from xla_ops.engine import arguments
from xla_ops.engine.array_experiment import Setup
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.families import Families
from xla_ops.engine.inputs.rows import rows
from xla_ops.engine.metrics.noise import Noise
from xla_ops.engine.targets.devices import max_inputs
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType


def fewer(device: Any) -> str | None:
    """The note for a backend that gets only small arrays."""
    return f"{device.name} is slow, so it takes only small arrays" if max_inputs(device) else None


def experiment(
    op: Op, fn: Callable[..., Any], dtype: DType, *, full: bool, device: Any, seed: int
) -> Experiment:
    at_layout = partial(_at_layout, op, fn, dtype, device, seed)
    first, *others = _layouts(op, full, max_inputs(device))
    return replace(
        at_layout(first),
        at_other_shapes=lambda: map(at_layout, others),
        at_witness=at_layout,
        note=fewer(device),
    )


def _layouts(op: Op, full: bool, most: int | None) -> Sequence[Layout]:
    """`most` is how many elements a slow backend takes."""
    if not most:
        return [layout for layout in op.layouts if full or layout.quick]
    # A scan is written as a window as long as its axis, whose work is the square of that.
    small = [x for x in op.layouts if x.quantities["size"] <= most and x.length**2 <= most * 4]
    return small if full else small[:: max(len(small) // 3, 1)]


def _at_layout(
    op: Op, fn: Callable[..., Any], dtype: DType, device: Any, seed: int, layout: Layout
) -> Experiment:
    assert op.formula
    rng = np.random.default_rng([seed, layout.length])
    args: list[Any] = [jax.ShapeDtypeStruct(shape, dtype) for shape in layout.shapes]
    along_axis = [*rows(layout.shapes[0], layout.axis, dtype, rng)]
    if dtype not in formats.FORMATS:
        args[0] = rng.integers(-1000, 1000, layout.shapes[0], dtype)
    if count := layout.options.get("num_segments"):
        # With ids out of range on both sides.
        args.append(rng.integers(-1, count + 1, layout.length, np.int32))
    fn, like = partial(fn, **layout.options), partial(op.formula, **layout.options)
    usual, _ = Setup(fn=fn, like=like, device=device, seed=seed, is_of_op=True).experiment(
        arguments.parse(tuple(args))
    )
    assert isinstance(usual.inputs, Families) and isinstance(usual.metric, Noise)
    return replace(
        usual,
        target=replace(usual.target, name=op.name, dtypes=[dtype], result_dtype=op.result(dtype)),
        inputs=replace(usual.inputs, first_operands=along_axis),
        metric=replace(usual.metric, layout=layout),
    )
