"""Lowers the programs of a check for a platform that need not be there. Nothing is run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
class _Absent(Foreign):
    """It lowers each program, and gives zeros."""

    platforms: Sequence[str] = ()
    lowered: list[int] = field(default_factory=list)

    def compiled(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        traced = jax.jit(lambda *operands: function(*operands)).trace(*arrays)
        for platform in self.platforms:
            traced.lower(lowering_platforms=(platform,))
        self.lowered.append(1)
        return lambda _: jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), traced.out_info)


@dataclass(frozen=True)
class Rehearsed:
    name: str
    programs: int = 0
    skipped: str | None = None
    error: str | None = None


def cross_lower(cases: Sequence[Case], platforms: Sequence[str]) -> Iterator[Rehearsed]:
    """Each case, and then each program that a sweep runs beside the op."""
    names = [name for platform in platforms for name in PLATFORMS[platform]]

    def tried(name: str, lower: Callable[..., Any], *args: Any) -> Rehearsed:
        absent = _Absent("lowering", None, platforms=names)  # type: ignore[arg-type]
        try:
            lower(absent, *args)
        except Exception as error:
            return Rehearsed(name, error=f"{type(error).__name__}: {error}")
        return Rehearsed(name, len(absent.lowered))

    for case in cases:
        why = absence(case)
        yield Rehearsed(case.id, skipped=why) if why else tried(case.id, _lower, case)
    for name, function, specs in sweep.programs():
        yield tried(f"sweep/{name}", _Absent.compiled, function, specs)


def _lower(absent: _Absent, case: Case) -> None:
    op = catalog.ALL[case.op]
    # Op by op, it is made of the same primitives.
    case = replace(case, context="jit") if case.context == "eager" else case
    experiment = experiment_of(case, op.implementation or op.function, absent, 0)
    target = experiment.target
    with target.scope():
        call = target.caller(experiment.inputs.length)
        if isinstance(target, Elementwise):
            call([np.array([1, 2]).astype(dtype) for dtype in target.dtypes])
        else:
            for operands in experiment.inputs.chunks():
                call(operands)
