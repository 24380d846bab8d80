"""The cause "different mathematics": the first equation at which a function parts from its formula.

Both programs run over the reals, so the rounding of the device plays no part. That finds an epsilon of
1e-12 for 1e-5 in one layer of a bfloat16 model, although its effect is far below one rounding.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from xla_ops.domains.reals import rounding_of
from xla_ops.engine.metrics.magnitudes import usual_size
from xla_ops.engine.metrics.output import same_values
from xla_ops.engine.metrics.scorer import Scorer
from xla_ops.explaining import constants, contrast, diagnosis
from xla_ops.explaining.agreement import Agreement, is_same_step, use_the_same_axes
from xla_ops.explaining.fingerprints import FLOAT64_AGREEMENT, distances
from xla_ops.explaining.sides import Side
from xla_ops.explaining.traces import Run, Value, ancestors
from xla_ops.numbers import quad
from xla_ops.numbers.formats import FLOAT64, Array
from xla_ops.program.interpreter import applied_equations
from xla_ops.program.primitives import Rounding
from xla_ops.records.explanations import Cause, Place

# Each value takes about 100 microseconds to trace and to match.
_MOST_VALUES = 1 << 17
# A gap that `compare` lets pass is a cause if it is at least this large, in at least this share of the
# elements. A function that does without one of the formula's may approximate it to float32's accuracy.
_LEAST_GAP, _LEAST_APPROXIMATION, _WIDESPREAD = 1e-10, 2.0**-20, 0.1
# `compare` has looked into a larger one, and found that a tie or a rounding trick made it.
_LARGEST_UNSEEN = 2.0**-4
# Values agree to this share of the final gap, within these bounds. The tightest is for quad.
_AGREEMENT, _TIGHTEST, _LOOSEST = 1e-4, 1e-28, 1e-9
# So many values after the first difference are searched for a pair that shows what it is.
_WINDOW = 16


@np.errstate(all="ignore")
def find(
    scorer: Scorer, operands: Sequence[Any], got: Sequence[Array], failing: int | None
) -> Cause | None:
    """`failing` is the output in which `compare` found other mathematics, if it did."""
    own, formulas = scorer.own, [scorer.formula, *filter(None, [scorer.gradient])]
    if own is None or any(
        sum(times for _, times in applied_equations(x.program)) > _MOST_VALUES
        for x in (own, *formulas)
    ):
        return None
    run = constants.refined(own, operands, [Run(x.program, operands, x.literals) for x in formulas])
    runs = [constants.refined(x, operands, [run]) for x in formulas]
    ours, theirs = (Side([replace(x, dtype=own.dtype) for x in side]) for side in ([run], runs))
    if (output := _with_a_small_gap(ours, theirs) if failing is None else failing) is None:
        return None
    gap, error = (_size(_gaps(x[output], theirs.results[output])) for x in (ours.results, got))
    tightest = _TIGHTEST if own.is_wide else FLOAT64_AGREEMENT
    agreement = Agreement(ours, theirs, min(max(_AGREEMENT * gap, tightest), _LOOSEST))
    lacking = scorer.formula.functions - own.functions if gap < _LEAST_APPROXIMATION else set()
    if failing is None and (
        _approximates(agreement, output, lacking) or _is_due_to_guesses(ours, theirs, output)
    ):
        return None
    cause = _located(agreement, output)
    return cause and replace(cause, share=gap / max(error, gap, 1e-300))


def _gaps(ours: Array, theirs: Array) -> Array:
    """Each element's distance, over its true magnitude plus the usual one. It is at most 1."""
    a, b = (quad.wide(np.asarray(x)) for x in (ours, theirs))
    shares = np.asarray(abs(a - b) / (abs(b) + usual_size(b)), float)
    return np.where(same_values(a, b), 0, np.fmin(shares, 1))


def _size(gaps: Array) -> float:
    return float(np.sqrt(np.mean(gaps**2))) if gaps.size else 0.0


def _with_a_small_gap(ours: Side, theirs: Side) -> int | None:
    """The first output with a gap that is too small to fail, and that is no error of float64's."""

    @cache
    def nudged(side: Side) -> list[Array]:
        # Other low bits give other rounding errors, and the same mathematics.
        return [x for run in side.runs for x in run.results(lambda x, *_: x * (1 + 2.0**-44))]

    for output, (a, b) in enumerate(zip(ours.results, theirs.results, strict=True)):
        gaps = _gaps(a, b)
        # In quad, `compare` has failed any gap that is over one rounding of float64.
        if not (gaps.size and b.dtype.kind == "f") or gaps.max() > _LARGEST_UNSEEN:
            continue
        doubt = ours.result_doubts[output] + theirs.result_doubts[output]
        is_gap = (gaps > _LEAST_GAP) & (abs(a - b) > doubt)
        if is_gap.mean() > _WIDESPREAD:
            again = nudged(ours)[output] - nudged(theirs)[output]
            if np.mean(is_gap & (abs(again - (a - b)) < abs(a - b) / 64)) > _WIDESPREAD:
                return output
    return None


def _approximates(agreement: Agreement, output: int, lacking: set[str]) -> bool:
    """Whether the reference parts at, or just before, a library function that the function does without."""
    first = agreement.first_difference(agreement.reference, output)
    following = _made_from(agreement.reference, first)[:4] if first else []
    return any(value.equation.name in lacking for value in following)


def _is_due_to_guesses(ours: Side, theirs: Side, output: int) -> bool:
    """Whether other values for the guessed literals would close the gap. A wrong guess is our fault."""
    changes = []
    for side in (ours, theirs):
        guesses = side.unconfirmed_guesses()
        runs = [
            replace(run, uncertain_literals=[x for x in run.guessed_literals if x in guesses])
            for run in side.runs
        ]
        for number, run in enumerate(runs):
            # The reference's gradients are the results of its second run.
            index = output - sum(len(x.program.results) for x in runs[:number])
            if 0 <= index < len(run.program.results):
                changes += [
                    x.results()[index] - side.results[output] for x, _ in constants.moved(run)
                ]
    if not changes:
        return False
    gap, *columns = (
        np.nan_to_num(x, posinf=0, neginf=0).ravel()
        for x in (ours.results[output] - theirs.results[output], *changes)
    )
    table = np.stack(columns, 1)
    left = gap - table @ np.linalg.lstsq(table, gap)[0]
    return bool(np.linalg.norm(left) < np.linalg.norm(gap) / 8)


def _located(agreement: Agreement, output: int) -> Cause | None:
    own, reference = agreement.own, agreement.reference
    theirs = agreement.first_difference(reference, output)
    ours = agreement.first_difference(own, output, theirs)
    is_gradient = any(x.equation.origin.is_backward for x in ancestors(reference.makers[output]))
    if is_gradient and (stop := _extra_stop(own, reference)):
        return _cause(stop, theirs, "it stops a gradient that the reference lets through")
    operands = ours.parents if ours else own.makers[output]
    their_operands = theirs.parents if theirs else reference.makers[output]
    same_axes = use_the_same_axes(ours, theirs) if ours and theirs else ours is theirs
    if pair := agreement.reordered(operands, their_operands, same_axes=same_axes):
        return _cause(*pair, contrast.REORDERED)
    if ours is None:
        # Its result is one of the reference's values on the way.
        last = max(operands, key=lambda value: value.number, default=None)
        return (
            _cause(last, theirs, "the function ends here, and the reference goes on")
            if last
            else None
        )
    if theirs is None:
        last = max(their_operands, key=lambda value: value.number, default=None)
        return _cause(ours, last, "the reference ends there, and the function goes on")
    if (turned := _square_transpose(ours)) and not _square_transpose(theirs) and same_axes:
        return _cause(turned, theirs, contrast.REORDERED)
    agreeing = [
        x
        for x in ours.parents
        if x.depth and x in own.agreeing and x.equation.origin.line != ours.equation.origin.line
    ]
    last = max(agreeing, key=lambda value: value.depth, default=None)
    return _cause(ours, theirs, _how(agreement, ours, theirs), last)


def _extra_stop(own: Side, reference: Side) -> Value | None:
    """A `stop_gradient` that the reference lacks. It changes no value, and only takes equations away."""

    def stops(side: Side) -> list[Value]:
        found = (x for x in side.prints if x.equation.name == "stop_gradient" and x.depth)
        return [x for x in found if x.variable.is_float and not _is_a_maximum(x)]

    theirs = [reference.prints[x].moments for x in stops(reference)]
    extra = (
        x for x in stops(own) if not any(distances(own.prints[x].moments, y) < 1e-6 for y in theirs)
    )
    return next(extra, None)


def _is_a_maximum(value: Value) -> bool:
    """The shift of a softmax cancels, so it does not matter whether a gradient goes through it."""
    name = value.equation.name
    passes_on = name in (
        "stop_gradient",
        "max",
        "broadcast_in_dim",
        "reshape",
        "select_n",
        "convert_element_type",
    )
    return name == "reduce_max" or (passes_on and any(map(_is_a_maximum, value.parents)))


def _square_transpose(value: Value) -> Value | None:
    """The transpose of a square matrix that a product takes. Weights have no fingerprint to show it."""
    moves = value.parents if value.equation.name == "dot_general" else []
    while moves := [x for x in moves if rounding_of(x.equation) in (Rounding.MOVE, Rounding.CAST)]:
        for move in moves:
            equation = move.equation
            if equation.name == "transpose" and move.variable.shape == equation.operands[0].shape:
                return move
        moves = [x for move in moves for x in move.parents]
    return None


def _how(agreement: Agreement, ours: Value, theirs: Value) -> str:
    """Describes the pair, or else a pair that follows. Where one program has a step that the other
    lacks, as a missing scale, their first differences are not the same quantity."""
    own, reference = agreement.own, agreement.reference
    pairs = [
        (a, b)
        for a, b in itertools.product(_made_from(own, ours), _made_from(reference, theirs))
        if a.variable.size == b.variable.size
    ]
    if not pairs:
        return "the reference has no value of this size there"
    pairs.sort(key=lambda pair: pair[0].number + pair[1].number)
    alike = [(a, b) for a, b in pairs if is_same_step(a, b)]
    nearest = min(
        pairs,
        key=lambda pair: float(
            distances(own.prints[pair[0]].moments, reference.prints[pair[1]].moments)
        ),
    )
    if alike and alike[0] == (ours, theirs):
        nearest = alike[0]
    same = [(a, b) for a, b in alike if a.equation.name == b.equation.name]
    tried = [*alike[:1], *same[:1], pairs[0], nearest]
    our_arrays = own.run_of[ours].arrays_of(a for a, _ in tried)
    their_arrays = reference.run_of[theirs].arrays_of(b for _, b in tried)

    def described(a: Value, text: str) -> str:
        if a.equation.origin.line == ours.equation.origin.line:
            return text
        return f"{text} (at the `{a.equation.name}` of {a.equation.origin.line})"

    tolerance = max(agreement.tolerance, FLOAT64_AGREEMENT)
    for a, b in tried:
        if text := contrast.pattern(our_arrays[a.number], their_arrays[b.number], tolerance):
            return described(a, text)
    a, b = nearest
    return described(a, contrast.size(our_arrays[a.number], their_arrays[b.number]))


def _made_from(side: Side, first: Value) -> list[Value]:
    """A value, and the next few that are made from it."""
    found = [first]
    for value in side.prints:
        if len(found) < _WINDOW and not set(found).isdisjoint(value.parents):
            found.append(value)
    return found


def _cause(ours: Value, theirs: Value | None, difference: str, last: Value | None = None) -> Cause:
    cause = Cause(
        **place_of(ours),
        kind="different mathematics",
        share=1.0,
        reference=Place(**place_of(theirs)) if theirs else None,
        difference=difference,
    )
    if last and (line := last.equation.origin.line):
        return replace(cause, through=(*cause.through, f"its operand from {line} still agrees"))
    return cause


def place_of(value: Value) -> dict[str, Any]:
    text = f"{value.equation.name} of shape {[*value.variable.shape]}"
    if value.scalars:
        digits = 16 if value.variable.dtype == FLOAT64 else 7
        text += f", with {' and '.join(f'{x:.{digits}g}' for x in value.scalars)}"
    if value.equation.origin.is_backward:
        text += ", in the backward pass"
    return diagnosis.place(value.equation, text, value.iteration)
