"""Writes the command, or the Python arguments, that show a failure again.

`attached` gives each finding a reproducer. It first runs the finding's *witness*, its worst input,
alone, because some failures depend on the rest of the array. If the witness then passes, the
reproducer repeats the entire run. A `Writer` supplies the wording, for a shell or for Python.
"""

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
from xla_ops.records.measurements import AGAIN_WITH, PASSES_ALONE, Finding, Witness

# A writer takes the budget that a finding exceeds, and its witness if that fails when run alone.
Writer = Callable[[Budget, Witness | None], str]


def attached(
    findings: Sequence[Finding], experiment: Experiment, budget: Budget, write: Writer
) -> tuple[Finding, ...]:
    """Returns the findings, each with a reproducer in its `command`."""

    def reproducer(finding: Finding) -> str:
        witness = finding.witness
        exceeded = replace(
            budget, max_ulp=finding.limit or budget.max_ulp, exemptions=(), detailed=False
        )
        if not witness.inputs:
            return write(exceeded, None)
        # The witness may pass alone: text drops a NaN's payload, and a result that was taken from
        # the wrong position is right when all inputs are equal.
        printed = [notation.parse(notation.hexadecimal(v), v.dtype) for v in witness.inputs]
        fails_alone = finding.cause or exceeded.hold(experiment.at(printed, witness.size))[1]
        return write(exceeded, witness if fails_alone else None)

    return tuple(structs.replace(finding, command=reproducer(finding)) for finding in findings)


def as_command(experiment: Experiment, function: Sequence[str], inputs: Sequence[str]) -> Writer:
    """A writer of `xla-ops measure` commands. `function` and `inputs` are arguments of that."""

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
            if value:
                words += [flag, repr(value)]
        if budget.faults != {"flushed"}:
            for kind in sorted(budget.faults) or ["none"]:
                words += ["--allow", kind]
        return shell.command(words)

    return write


def as_arguments(experiment: Experiment) -> Writer:
    """A writer of the arguments for a call in Python."""

    def write(_: Budget, witness: Witness | None) -> str:
        if witness is None:
            return PASSES_ALONE
        count = witness.size if experiment.target.context == "vmap" else 1
        arrays = [f'np.full({count}, {_literal(v)}, "{v.dtype}"),' for v in witness.inputs]
        shape = None if experiment.target.shape else _shape(witness, 1)
        return f"{AGAIN_WITH}inputs=({' '.join(arrays)})" + (f", shape={shape[0]}" if shape else "")

    return write


def _shape(witness: Witness, usual: int) -> tuple[int, ...] | None:
    """The shape that the witness failed in, or None if a rerun needs no shape to be given."""
    if witness.context in ("vmap", "sizes") or witness.size in (None, 0, usual):
        return None
    is_usual = witness.context in SCALAR_CONTEXTS and usual == CHUNK
    return None if is_usual else (witness.size or 0,)


def _literal(value: np.generic) -> str:
    number = formats.widen(np.asarray(value)).item()
    if np.isfinite(number) and value.dtype.kind != "c":
        return repr(number)
    return f'{type(number).__name__}("{number!r}")'
