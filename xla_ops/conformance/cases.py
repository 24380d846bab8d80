"""The cases of a check, and the verdict on each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from xla_ops import catalog, formats, notation
from xla_ops.catalog.record import Op
from xla_ops.conformance import drafts, reproducers
from xla_ops.conformance.budget import Budget
from xla_ops.conformance.config import GRADIENTS, Config
from xla_ops.errors import UsageError, unknown
from xla_ops.execution.contexts import CONTEXTS
from xla_ops.execution.target import lack
from xla_ops.formats import DType
from xla_ops.inputs.choices import CHUNK, Given
from xla_ops.judging.forward_bound import measure_product
from xla_ops.measuring.api import prepare
from xla_ops.measuring.experiment import Experiment
from xla_ops.precision._setting import MODES
from xla_ops.records import Finding, Measurement, Result, Verdict
from xla_ops.references.derivative import Derivative

DEPTHS = ("quick", "full")


@dataclass(frozen=True)
class Case(ABC):
    name: str
    dtype: DType
    context: str
    depth: str
    implementation: Callable[..., Any] | None = None
    """What runs in place of the op, if its record in the selecting process says so."""

    @property
    def op(self) -> Op:
        return replace(catalog.ALL[self.name], implementation=self.implementation)

    @property
    def id(self) -> str:
        return f"{self.name}/{self.dtype}/{self.context}"

    def budget(self, config: Config) -> Budget:
        return config.budget(self.op, self.dtype, self.context)

    @abstractmethod
    def hold(self, budget: Budget, device: Any, seed: int) -> tuple[Measurement, list[Finding]]: ...

    def stale(self, budget: Budget, device: Any) -> tuple[str, ...]:
        return ()

    def drafts(self, budget: Budget, device: Any, seed: int) -> tuple[str, ...]:
        return ()

    def run(self, config: Config, device: Any, seed: int, *, drafting: bool = False) -> Result:
        try:
            if reason := lack(device, self.dtype) or lack(device, self.op.result(self.dtype)):
                return self.unmeasured(config, "skipped", reason)
            budget = self.budget(config)
            measurement, findings = self.hold(budget, device, seed)
            stale = self.stale(budget, device)
            failed = any(finding.cause is None for finding in findings)
            drafted = self.drafts(budget, device, seed) if drafting and failed else ()
        except Exception as error:
            return self.unmeasured(config, "error", f"{type(error).__name__}: {error}")
        if measurement.undecided:
            reason = f"the right result is undecided at {measurement.undecided:,} inputs"
            return self._result(config, measurement, "error", reason=reason)
        return self._result(
            config,
            measurement,
            "fail" if failed else "known" if findings else "pass",
            findings=tuple(findings),
            stale=stale,
            drafts=drafted,
        )

    def unmeasured(self, config: Config, verdict: Verdict, reason: str) -> Result:
        nothing = Measurement(op=self.name, dtype=self.dtype.name, context=self.context)
        return self._result(config, nothing, verdict, reason=reason)

    def _result(
        self, config: Config, measurement: Measurement, verdict: Verdict, **details: Any
    ) -> Result:
        fields = structs.asdict(measurement) | details
        fields |= {
            "op": self.name,
            "context": self.context,
            "bound": config.bound(self.op, self.dtype, self.context),
        }
        return Result(id=self.id, verdict=verdict, **fields)


class ElementwiseCase(Case):
    """Its context is one of `measure`'s, or names the operand of a gradient."""

    @property
    def inputs(self) -> str | int:
        if self.depth == "quick" or self.context != "jit":
            return "auto"
        if self.op.arity == 1 and self.dtype == formats.FLOAT32:
            return "all"
        return 1 << 16 if formats.needs_x64(self.dtype) or self.dtype.kind == "c" else 1 << 20

    def hold(self, budget: Budget, device: Any, seed: int) -> tuple[Measurement, list[Finding]]:
        arguments = [self.name, "--dtype", self.dtype.name, "--platform", device.platform]
        if self.context in GRADIENTS:
            arguments += ["--derivative", str(GRADIENTS.index(self.context))]
        experiment = replace(self._experiment(self.inputs, device, seed), digests=True)
        measurement, findings = budget.hold(experiment)
        inputs = ["--inputs", str(self.inputs), "--seed", str(seed)]
        write = reproducers.as_command(experiment, arguments, inputs)
        return measurement, reproducers.attached(findings, experiment, budget, write)

    def drafts(self, budget: Budget, device: Any, seed: int) -> tuple[str, ...]:
        return drafts.describe(self._experiment(self.inputs, device, seed), budget)

    def stale(self, budget: Budget, device: Any) -> tuple[str, ...]:
        notes = []
        for exemption in budget.exemptions:
            if exemption.witness:
                witness = Given([np.array([value]) for value in exemption.witness], repeat_to=CHUNK)
                if not replace(budget, exemptions=()).hold(self._experiment(witness, device, 0))[1]:
                    place = ", ".join(map(notation.decimal, exemption.witness))
                    notes.append(
                        f"The witness {place} of this deviation no longer fails: {exemption.cause}"
                    )
        return tuple(notes)

    def _experiment(self, inputs: Any, device: Any, seed: int) -> Experiment:
        fn: Any = self.implementation or self.op.function
        like: Any = self.name
        context = self.context
        if context in GRADIENTS:
            argnum, context = GRADIENTS.index(context), "jit"
            fn, like = Derivative(fn, argnum), Derivative(self.op.function, argnum)
        experiment = prepare(
            fn,
            like=like,
            dtype=self.dtype,
            inputs=inputs,
            context=context,
            seed=seed,
            device=device,
        )
        # A search follows the outputs, and two runs of a check must try the same inputs.
        return replace(experiment, search_seed=None)


class ProductCase(Case):
    """Its context is a matmul mode."""

    def hold(self, budget: Budget, device: Any, seed: int) -> tuple[Measurement, list[Finding]]:
        measured = measure_product(
            self.op.implementation or self.op.function, self.dtype, self.context, device, seed
        )
        command = f"xla-ops check --op matmul --dtype {self.dtype} --platform {device.platform}"
        findings = [
            Finding(kind=kind, witness=fault.witness, command=command)
            for kind, fault in measured.faults.items()
        ]
        if measured.worst and measured.max_ulp > budget.max_ulp:
            findings.append(
                Finding(
                    kind="forward_bound",
                    witness=measured.worst,
                    limit=budget.max_ulp,
                    command=command,
                )
            )
        return measured, findings


def _cases(op: Op, dtype: DType, depth: str) -> Iterator[Case]:
    if op.name == "matmul":
        return (ProductCase(op.name, dtype, mode, depth, op.implementation) for mode in MODES)
    contexts = ["jit"]
    # Each context takes many compilations, so they run in an op's most common float and integer dtype.
    common = [d for d in map(formats.dtype_named, ("f32", "i32")) if d in op.dtypes] or [
        op.dtypes[-1]
    ]
    if dtype in common if depth == "full" else op.contexts_when_quick and dtype == formats.FLOAT32:
        contexts += CONTEXTS[1:]
    if depth == "full" and dtype in (formats.FLOAT32, formats.FLOAT64):
        contexts += [name for name, slope in zip(GRADIENTS, op.gradients, strict=False) if slope]
    return (
        ElementwiseCase(op.name, dtype, context, depth, op.implementation) for context in contexts
    )


def select(ops: Any, dtypes: Any, depth: str) -> list[Case]:
    """The cases for some ops and dtypes, or for all where that is None."""
    if depth not in DEPTHS:
        raise unknown("depth", depth, DEPTHS)
    chosen = [
        op
        for spec in (catalog.ALL if ops is None else _several(ops))
        for op in catalog.members(spec) or [catalog.find(spec)]
    ]
    wanted = (
        formats.DTYPES if dtypes is None else [formats.dtype_named(d) for d in _several(dtypes)]
    )
    cases = [
        case
        for op in chosen
        for dtype in op.dtypes
        if dtype in wanted
        for case in _cases(op, dtype, depth)
    ]
    if not cases:
        takes = "".join(
            f"; {op.name} takes {', '.join(map(str, op.dtypes))}"
            for op in chosen[:3]
            if ops is not None
        )
        raise UsageError(f"the selection matches no case{takes}")
    return list(dict.fromkeys(cases))


def _several(spec: Any) -> Iterable[Any]:
    return spec if isinstance(spec, Iterable) and not isinstance(spec, str) else [spec]
