"""From a failure to its causes.

It tries, in order: a NaN or an infinity that exact arithmetic gives too, a constant that tracing
rounded, other mathematics, the rounding of single equations, and a change that shows only under `jit`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xla_ops.catalog.recognition import matrix_function
from xla_ops.domains.reals import is_quantisation
from xla_ops.engine import memory
from xla_ops.engine.references import array_formula as formulas
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.errors import UsageError
from xla_ops.explaining import blame, compiled, diagnosis
from xla_ops.explaining.discrepancy import Discrepancy
from xla_ops.explaining.replay import Replay, relative_error
from xla_ops.numbers import formats, notation
from xla_ops.program import reader
from xla_ops.program.program import Constant, UnsupportedEquation
from xla_ops.records.explanations import Cause, Explanation

OTHER_MATHEMATICS = (
    "Rounding does not explain it: the function computes something other than the formula."
)
_EVEN_IN_REFERENCE = "Its equations lose this even in {}, or JAX approximates a function in them, so no line is blamed."


def with_opaque_equations(attempt: Callable[[frozenset[str]], Any]) -> tuple[Any, tuple[str, ...]]:
    """The result of `attempt`, and a note for each primitive that had to be left to the device.

    `attempt` takes the names of those primitives, and is repeated until it needs no more.
    """
    opaque: frozenset[str] = frozenset()
    while True:
        try:
            notes = (
                f"`{name}` was run as one step, so an error inside it is not seen."
                for name in sorted(opaque)
            )
            return attempt(opaque), tuple(notes)
        except UnsupportedEquation as refusal:
            if refusal.opaque_name is None or refusal.opaque_name in opaque:
                raise UsageError(
                    str(refusal).replace("a formula cannot use", "explain cannot follow")
                ) from None
            opaque |= {refusal.opaque_name}


def replayed(discrepancy: Discrepancy, max_work: int) -> tuple[Replay, tuple[str, ...]]:
    """The function's replay, and a note for each primitive that it cannot enter."""

    def attempt(opaque: frozenset[str]) -> Replay:
        program = reader.read(discrepancy.traced, function_name=matrix_function, on_device=opaque)
        formula = ArrayFormula(program.pruned())
        require_work(formula, max_work)
        # Two replays run at once, and an equation's error takes a few arrays of its size.
        memory.require(
            4 * memory.peak(formula.program, formula.stored), f"replaying {discrepancy.name}"
        )
        return Replay(
            formula,
            discrepancy.operands,
            discrepancy.worst_element,
            quantises=discrepancy.quantises,
        )

    with discrepancy.scope():
        return with_opaque_equations(attempt)


def explained(discrepancy: Discrepancy, replay: Replay, notes: tuple[str, ...]) -> Explanation:
    with discrepancy.scope():
        causes, why = _causes(discrepancy, replay, sees_all=not notes)
    notes = (*filter(None, [why]), *notes)
    return Explanation(
        name=discrepancy.name, summary=discrepancy.summary, causes=causes, notes=notes
    )


def require_work(formula: ArrayFormula, limit: int) -> None:
    if formula.work > limit:
        raise UsageError(
            f"the function is about {formula.work:.1e} steps on single values, and an explanation "
            f"takes at most {limit:.1e}. Try it at a smaller size"
        )


def _causes(discrepancy: Discrepancy, replay: Replay, *, sees_all: bool) -> tuple[list[Cause], str]:
    if np.isfinite(discrepancy.got).all() and (discrepancy.got == discrepancy.want).all():
        return [], "Only the sign of a zero differs, which is not traced."
    exact = discrepancy.at_failures(replay.exact)
    if discrepancy.mean(~np.isfinite(exact) & ~np.isfinite(discrepancy.got)) > 0.5:
        blames = blame.births(replay, discrepancy)
        if causes := _constant(discrepancy, replay) or [*map(diagnosis.of_birth, blames)]:
            return causes, ""
        if not np.isfinite(discrepancy.want).any():
            return [], "No step makes it: it comes in with the arguments or a constant."
    # In 16 bits the rounding can be most of the error, and yet not the reason for the failure.
    quantises_alone = any(map(is_quantisation, replay.runs)) and not discrepancy.quantises
    if discrepancy.share_in(replay.exact) > 0.5 or (
        discrepancy.cause == "mathematics" and not quantises_alone
    ):
        if causes := _constant(discrepancy, replay):
            return causes, ""
        if not sees_all:
            return [], "No rounding that can be seen explains it."
        is_same = discrepancy.has_own_formula and discrepancy.cause != "mathematics"
        reference = "quad" if replay.is_wide else "float64"
        return [], _EVEN_IN_REFERENCE.format(reference) if is_same else OTHER_MATHEMATICS
    discrepancy = discrepancy.measured_from(replay.exact)
    # Rounding errors differ between the two runs, but not by much on the opaque.
    if discrepancy.share_in(replay.stepwise) > 0.05:
        blames, is_device = blame.roundings(replay, discrepancy), discrepancy.cause == "device"
        return [diagnosis.of_rounding(each, replay, is_device) for each in blames], ""
    if (equation := compiled.first_to_differ(reader.read(discrepancy.traced), discrepancy)) is None:
        return [], "It does not show when the function runs on these values alone."
    cause = Cause(
        **diagnosis.place(
            equation,
            f"{equation.name} is right alone, and not when compiled with the steps before it",
        ),
        kind="only under jit",
        share=1.0,
    )
    return [cause], ""


def _constant(discrepancy: Discrepancy, replay: Replay) -> list[Cause]:
    """A number in the source is rounded when it is traced, so no equation shows its error."""
    dtypes = {x.dtype for x in discrepancy.operands} & {formats.FLOAT16, formats.BFLOAT16}
    if not dtypes or any(equation.runs_on_device for equation in replay.runs):
        return []
    wide = formulas.with_finer_literals(discrepancy.function, discrepancy.traced)
    if [aval.dtype for aval in wide.in_avals] == [x.dtype for x in discrepancy.operands]:
        return []
    if (
        discrepancy.share_in(Replay.exactly(reader.read(wide).pruned(), discrepancy.operands))
        > 0.25
    ):
        return []
    dtype, found = dtypes.pop(), []
    for equation in reader.read(wide).all_equations():
        for operand in equation.operands:
            if isinstance(operand, Constant) and not operand.shape and operand.dtype == np.float32:
                value = operand.array[()]
                rounded = formats.rounded(np.asarray(value, float), dtype)[()]
                error = float(relative_error(float(rounded), float(value)))
                text = f"the constant {notation.decimal(value)} is {notation.decimal(rounded)} in {dtype}"
                found.append((error, rounded, diagnosis.place(equation, text)))
    error, kept, where = max(found, key=lambda item: item[0], default=(0, 0, {}))
    if not error:
        return []
    cause = Cause(**where, kind="narrow cast", share=1.0)
    return [cause if error < 1 else replace(cause, kind="overflow" if kept else "underflow")]
