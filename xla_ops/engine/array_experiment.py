"""From a function of arrays and its formula to an experiment.

This gives their programs a judge, inputs and a device to run on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from jax.sharding import Mesh

from xla_ops.catalog.primitives import linalg, movement
from xla_ops.engine import memory, sharding
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.granted import Granted, asks_for_less, float_dtype
from xla_ops.engine.inputs.families import GIVEN, Families, Slot
from xla_ops.engine.metrics.array_scores import ScoredOutput
from xla_ops.engine.metrics.metric import Focus, Section
from xla_ops.engine.metrics.noise import Noise, Scored
from xla_ops.engine.metrics.regions import EVERYWHERE
from xla_ops.engine.metrics.scorer import Scorer
from xla_ops.engine.programs import name_of, traced_programs
from xla_ops.engine.references import array_literals
from xla_ops.engine.targets.devices import find_device, flushes, x64_for
from xla_ops.engine.targets.foreign import Refused
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import ArrayFunction, Caller
from xla_ops.engine.unit_use import UnitUse
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers.formats import Array, DType

Function = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class _UsersFunction(ArrayFunction):
    """What it raises when it runs is the caller's mistake, and no fault of ours."""

    on_all_devices: Function | None = None
    """What runs, if it spans several devices. `function` is then the same mathematics on one."""

    def compiled(self) -> Function:
        return self.on_all_devices or super().compiled()

    def places(self, size: int) -> Array:
        """Its outputs are judged in their shapes, so nothing needs an index for each element."""
        return np.arange(0)

    def caller(self, length: int) -> Caller:
        call = super().caller(length)

        def guarded(operands: Sequence[Any]) -> list[Outcome]:
            try:
                return call(operands)
            except Refused:
                raise
            except Exception as error:
                raise UsageError(
                    f"{self.name} did not run: {type(error).__name__}: {error}"
                ) from error

        return guarded


@dataclass(frozen=True, kw_only=True)
class Setup:
    fn: Function
    like: Function | None = None
    device: Any
    grad: bool = False
    hard: bool = True
    seed: int = 0
    inside: DType | None = None
    accumulator: DType | None = None
    mesh: Mesh | None = None
    """The one that was in context."""
    on_device: frozenset[str] = frozenset()
    """Primitives of the formula that are left to the device. No verdict may rest on those."""
    is_reported: bool = False
    """Whether its scores go into a report. A `diff` needs their unit to be the same for any result, so
    the noise is then always sampled."""
    is_of_op: bool = False
    """Whether `fn` is an op in a check. Only its results are judged then, on the basic families."""

    @property
    def name(self) -> str:
        return name_of(self.fn)

    def experiment(self, arguments: Arguments, label: str = "") -> tuple[Experiment, list[str]]:
        """The experiment, and a name for each of its outputs."""
        with self.scope(arguments):
            programs = traced_programs(
                self.fn,
                self.like,
                arguments,
                self.mesh,
                self.on_device,
                grad=self.grad,
                reads_own=not self.is_of_op,
            )
        formula, gradient, own_equations = programs.formula, programs.gradient, programs.own
        slots = [*arguments.slots]
        slots += [
            Slot(shape=c.shape, dtype=c.dtype, group="", fixed=True, is_cotangent=True)
            for c in programs.cotangents
        ]
        true = [formula, gradient] if gradient else [formula]
        if own_equations:
            array_literals.reconcile(own_equations, true)
            movement.follow_unstable_sorts(own_equations.program, [x.program for x in true])
        dtypes = [slot.dtype for slot in slots if isinstance(slot.dtype, np.dtype)]
        takes, results = [spec.dtype for spec in arguments.specs], programs.result_dtypes
        is_own_formula = self.like in (None, self.fn)
        granted = Granted(
            inside=self.inside,
            accumulator=self.accumulator,
            has_formula=not is_own_formula,
            unit_use=UnitUse.of(programs.own_jaxpr, self.device),
        )
        cut = cache(partial(granted.cut, asks_for_less(programs.own_jaxpr)))
        plan = memory.plan(formula, gradient, own_equations, slots, hard=self.hard)
        memory.require(plan.needed, f"judging {self.name}")
        scorer = Scorer(
            plan=plan,
            formula=formula,
            gradient=gradient,
            own=own_equations,
            unreadable=programs.unreadable,
            unit_use=granted.unit_use,
            is_own_formula=is_own_formula,
            is_of_op=self.is_of_op,
            starts_with_bound=not (self.is_reported or self.is_of_op or formula.is_light),
            own_arithmetic=granted.of_function(takes, results),
            arithmetic=cache(partial(granted.of_formula, takes, results, cut)),
            flushes=partial(flushes, self.device),
        )
        inputs = Families(slots, self.seed, scorer.usable, self.hard, label)
        if not self.is_of_op:
            read = [formula, own_equations] if own_equations else [formula]
            inputs = replace(
                inputs,
                thresholds=array_literals.thresholds(read),
                linear_algebra=linalg.equations_in(*(each.as_traced for each in read)),
                works_ahead=scorer.works_ahead,
                climbs=lambda: not (scorer.has_failed or label),
            )
        return Experiment(
            target=_UsersFunction(
                function=programs.function,
                on_all_devices=programs.on_all_devices,
                name=self.name,
                dtypes=dtypes,
                result_dtype=results[0],
                device=self.device,
            ),
            inputs=inputs,
            metric=Noise(scorer),
        ), programs.names

    def scope(self, arguments: Arguments) -> Any:
        return x64_for(
            *(slot.dtype for slot in arguments.slots if isinstance(slot.dtype, np.dtype))
        )


def scored_outputs(experiment: Experiment) -> list[ScoredOutput]:
    """Runs an experiment of one call, and gives each of its outputs with every element's score."""
    outputs: list[ScoredOutput] = []

    def keep(scored: Scored, inside: Array) -> Array:
        outputs.append(ScoredOutput(GIVEN, scored.outcome, scored.scores))
        return inside

    experiment.run(Focus([Section(EVERYWHERE, keep)]))
    return outputs


def setup_of(
    fn: Function,
    like: Function | None = None,
    grad: bool = False,
    inside: Any = None,
    accumulator: Any = None,
    seed: int = 0,
    device: Any = None,
    backend: Any = None,
) -> Setup:
    """Checks the caller's options."""
    for name, function in (("fn", fn), ("like", fn if like is None else like)):
        if not callable(function):
            raise UsageTypeError(f"{name} must be a function, got {function!r}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"seed must be an integer from 0 up, got {seed!r}")
    return Setup(
        fn=fn,
        like=like,
        device=find_device(device, backend),
        grad=bool(grad),
        seed=seed,
        mesh=sharding.mesh_in_context(),
        inside=float_dtype("inside", inside),
        accumulator=float_dtype("accumulator", accumulator),
    )
