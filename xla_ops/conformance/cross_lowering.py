"""Lowers each case for GPU or TPU without the device, to find missing lowering rules.

`check --lower-for` calls this. Each experiment is built as usual, but on a stand-in device that
lowers every program for the chosen platforms and returns zeros. Nothing is compiled or run.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import jax
import numpy as np

from xla_ops import catalog
from xla_ops.conformance.cases import Case, absence, experiment_of
from xla_ops.engine.sweep import device as sweep
from xla_ops.engine.targets.elementwise import Elementwise
from xla_ops.engine.targets.foreign import Foreign

PLATFORMS = {"gpu": ("cuda", "rocm"), "tpu": ("tpu",)}


@dataclass(frozen=True, eq=False)
class _LoweringDevice(Foreign):
    """A stand-in device that lowers each program, and returns zeros as its results."""

    platforms: Sequence[str] = ()
    lowered: list[int] = field(default_factory=list)
    """One entry for each program, since a frozen record cannot hold a counter."""

    def compiled(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        traced = jax.jit(lambda *operands: function(*operands)).trace(*arrays)
        for platform in self.platforms:
            traced.lower(lowering_platforms=(platform,))
        self.lowered.append(1)
        return lambda _: jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), traced.out_info)


@dataclass(frozen=True)
class CrossLowered:
    name: str
    programs: int = 0
    skipped: str | None = None
    error: str | None = None


def cross_lower(cases: Sequence[Case], platforms: Sequence[str]) -> Iterator[CrossLowered]:
    """Lowers each case, and then each program that a device sweep runs beside the op."""
    names = [name for platform in platforms for name in PLATFORMS[platform]]

    def attempt(name: str, lower: Callable[..., object], *args: object) -> CrossLowered:
        device = _LoweringDevice("lowering", None, platforms=names)  # type: ignore[arg-type]
        try:
            lower(device, *args)
        except Exception as error:
            return CrossLowered(name, error=f"{type(error).__name__}: {error}")
        return CrossLowered(name, len(device.lowered))

    for case in cases:
        reason = absence(case)
        yield CrossLowered(case.id, skipped=reason) if reason else attempt(case.id, _lower, case)
    for name, function, specs in sweep.programs():
        yield attempt(f"sweep/{name}", _LoweringDevice.compiled, function, specs)


def _lower(device: _LoweringDevice, case: Case) -> None:
    op = catalog.ALL[case.op]
    # An eager call runs the same primitives as a jitted one, which can be lowered.
    case = replace(case, context="jit") if case.context == "eager" else case
    experiment = experiment_of(case, op.implementation or op.function, device, 0)
    target = experiment.target
    with target.scope():
        if isinstance(target, Elementwise):
            target.caller(experiment.inputs.length)(
                [np.array([1, 2]).astype(d) for d in target.dtypes]
            )
            return
        for each in chain([experiment], experiment.at_other_shapes() if op.has_forms else ()):
            call = each.target.caller(each.inputs.length)
            for operands in each.inputs.chunks():
                call(operands)
