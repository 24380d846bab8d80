"""How to see a failure again."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from xla_ops.conformance.budget import Budget
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.choices import CHUNK
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.targets.elementwise import SCALAR_CONTEXTS
from xla_ops.numbers import formats, notation
from xla_ops.records import shell
from xla_ops.records.measurements import Finding, Witness

# From a finding's own budget, and its witness if that fails without the other inputs.
Writer = Callable[[Budget, Witness | None], str]


def attached(
    findings: Sequence[Finding], experiment: Experiment, budget: Budget, write: Writer
) -> tuple[Finding, ...]:
    """Each finding with a reproducer. That of a failure has been seen to fail."""

    def reproducer(finding: Finding) -> str:
        witness = finding.witness
        own = replace(
            budget, max_ulp=finding.limit or budget.max_ulp, exemptions=(), detailed=False
        )
        if not witness.inputs:
            return write(own, None)
        # Text drops a NaN's bits, and a result from the wrong place is right if all inputs are alike.
        printed = [notation.parse(notation.hexadecimal(v), v.dtype) for v in witness.inputs]
        alone = finding.cause or own.hold(experiment.at(printed, witness.size))[1]
        return write(own, witness if alone else None)

    return tuple(structs.replace(finding, command=reproducer(finding)) for finding in findings)


def as_command(experiment: Experiment, function: Sequence[str], inputs: Sequence[str]) -> Writer:
    """From the arguments of `xla-ops measure` that name the function, and that choose the inputs."""

    def write(budget: Budget, witness: Witness | None) -> str:
        words = ["xla-ops", "measure", *function]
        words += ["--at", *map(notation.hexadecimal, witness.inputs)] if witness else inputs
        if experiment.target.context != "jit":
            words += ["--context", experiment.target.context]
        if shape := experiment.target.shape or (witness and _shape(witness, CHUNK)):
            words += ["--shape", *map(str, shape)]
        allowance = budget.allowance or Allowance(budget.max_ulp)
        if allowance.max_ulp is not None:
            words += ["--max-ulp", repr(allowance.max_ulp).removesuffix(".0")]
        for flag, value in (("--atol", allowance.atol), ("--rtol", allowance.rtol)):
            words += [flag, repr(value)] * bool(value)
        if budget.faults != {"flushed"}:
            words += [
                word for kind in sorted(budget.faults) or ["none"] for word in ("--allow", kind)
            ]
        return shell.command(words)

    return write


def as_arguments(experiment: Experiment) -> Writer:
    """For a call in Python."""

    def write(_: Budget, witness: Witness | None) -> str:
        if witness is None:
            return "alone it passes, so it depends on other places of the array, or on a NaN's bits"
        count = witness.size if experiment.target.context == "vmap" else 1
        arrays = [f'np.full({count}, {_literal(v)}, "{v.dtype}"),' for v in witness.inputs]
        shape = None if experiment.target.shape else _shape(witness, 1)
        return f"again with inputs=({' '.join(arrays)})" + (f", shape={shape[0]}" if shape else "")

    return write


def _shape(witness: Witness, usual: int) -> tuple[int, ...] | None:
    if witness.context in ("vmap", "sizes") or witness.size in (None, 0, usual):
        return None
    is_usual = witness.context in SCALAR_CONTEXTS and usual == CHUNK
    return None if is_usual else (witness.size or 0,)


def _literal(value: np.generic) -> str:
    number = formats.widen(np.asarray(value)).item()
    return (
        repr(number)
        if np.isfinite(number) and value.dtype.kind != "c"
        else f'{type(number).__name__}("{number!r}")'
    )
