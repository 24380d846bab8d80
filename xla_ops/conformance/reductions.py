"""The experiment of an op on whole arrays: that of `compare` at each layout, one after another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.catalog.record import Op
from xla_ops.engine import arguments
from xla_ops.engine.array_experiment import Setup
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.choices import Inputs
from xla_ops.engine.inputs.families import Drawn
from xla_ops.engine.inputs.rows import rows
from xla_ops.engine.metrics.metric import Focus, Metric
from xla_ops.engine.metrics.noise import Noise
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.targets.devices import max_inputs
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import Caller, Target
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.records.measurements import Unit


class _Laid(Drawn):
    """Operands that bring their layout's compiled function and metric along."""

    call: Caller
    metric: Metric


class _AtLayouts(Target):
    def caller(self, length: int) -> Caller:
        return lambda operands: _laid(operands).call(operands)


class _NoiseAtLayouts:
    unit: ClassVar[Unit] = "noise"

    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        return _laid(outcome.operands).metric.tally(outcome, focus)


def _laid(operands: Any) -> _Laid:
    assert isinstance(operands, _Laid)
    return operands


@dataclass(frozen=True)
class _Layouts(Inputs):
    op: Op
    target: Target
    layouts: Sequence[Layout]
    seed: int
    count = 0

    def chunks(self) -> Iterator[_Laid]:
        for layout in self.layouts:
            yield from self._at(layout)

    def _at(self, layout: Layout) -> Iterator[_Laid]:
        assert self.op.formula
        dtype, rng = self.target.dtypes[0], np.random.default_rng([self.seed, layout.length])
        args: list[Any] = [jax.ShapeDtypeStruct(shape, dtype) for shape in layout.shapes]
        own = [*rows(layout.shapes[0], layout.axis, dtype, rng)]
        if dtype not in formats.FORMATS:
            args[0] = rng.integers(-1000, 1000, layout.shapes[0], dtype)
        if count := layout.options.get("num_segments"):
            # With ids out of range on both sides.
            args.append(rng.integers(-1, count + 1, layout.length, np.int32))
        part, _ = Setup(
            fn=partial(self.target.function, **layout.options),
            like=partial(self.op.formula, **layout.options),
            device=self.target.device,
            seed=self.seed,
        ).experiment(arguments.parse(tuple(args)))
        assert isinstance(part.metric, Noise)
        call, metric = part.target.caller(0), replace(part.metric, layout=layout)

        def laid(family: str, operands: Sequence[Any]) -> _Laid:
            found = _Laid(operands)
            found.family, found.call, found.metric = family, call, metric
            return found

        families: list[Any] = [*part.inputs.chunks()]
        yield from (laid(drawn.family, drawn) for drawn in families)
        for family, x in own:
            if metric.scorer.usable(more := laid(family, [x, *families[0][1:]])):
                yield more


class _Reduction(Experiment):
    def at(self, values: Sequence[Any], size: int | None = None) -> Experiment:
        """The experiment at these layouts alone."""
        assert isinstance(self.inputs, _Layouts)
        return replace(self, inputs=replace(self.inputs, layouts=values), digests=False)


def fewer(device: Any) -> str | None:
    return f"{device.name} is slow, so it takes only small arrays" if max_inputs(device) else None


def experiment(
    op: Op, fn: Callable[..., Any], dtype: DType, *, full: bool, device: Any, seed: int
) -> Experiment:
    target = _AtLayouts(
        function=fn, name=op.name, dtypes=[dtype], result_dtype=op.result(dtype), device=device
    )
    layouts = [layout for layout in op.layouts if full or layout.quick]
    if most := max_inputs(device):
        # A scan is written as a window as long as its axis, whose work is the square of that.
        layouts = [
            each
            for each in op.layouts
            if each.quantities["size"] <= most and each.length**2 <= most * 4
        ]
        layouts = layouts if full else layouts[:: max(len(layouts) // 3, 1)]
    return _Reduction(
        target=target,
        inputs=_Layouts(op, target, layouts, seed),
        metric=_NoiseAtLayouts(),
        note=fewer(device),
    )
