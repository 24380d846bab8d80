"""`compare`: holds any function of arrays against its formula."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from xla_ops.engine import arguments as parsing
from xla_ops.engine import memory, recording, sharding, status, threads
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.array_experiment import Setup, scored_outputs, setup_of
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.families import GIVEN, Drawn, Families
from xla_ops.engine.inputs.scales import ScaleRange
from xla_ops.engine.metrics.array_scores import LIMIT, ArrayScores, Evidence, ScoredOutput
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.noise import Noise, witness
from xla_ops.engine.programs import Mismatch
from xla_ops.engine.targets.devices import backend_of
from xla_ops.engine.targets.foreign import XLA
from xla_ops.errors import UsageError
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import Comparison, Worst, describe_mask

# A NaN that so many samples of the noise leave as it is does not hang on a rounding.
_NAN_SAMPLES = 32


def compare(
    fn: Callable[..., Any],
    *args: Any,
    like: Callable[..., Any] | None = None,
    inputs: str = "hard",
    grad: bool = False,
    fixed: Any = (),
    domain: Any = None,
    lengths: Any = None,
    inside: Any = None,
    accumulator: Any = None,
    seed: int = 0,
    device: Any = None,
    backend: Any = XLA,
) -> Comparison:
    """Tells whether a function of arrays is as near its formula as sound arithmetic would be.

    Args:
      fn: Any JAX function, a Pallas kernel too.
      *args: Pytrees of arrays or `ShapeDtypeStruct`s. Integers and bools stay as given unless they
        have a `domain`, and so does all that is no array.
      like: The textbook formula, which is read over the real numbers. It must give the same
        shapes and dtypes. Default: `fn`'s own steps.
      inputs: "hard" is the given arrays and then hard families in their shapes; or "given" alone.
      grad: Whether the backward pass is judged too, against the formula's true derivative.
      fixed: Positions of arguments that stay as given, such as weights. A path, as in
        `[(0, "bias")]`, names a part of one.
      domain: For a position or a path, `(low, high)`, "probabilities" along the last axis, or a
        kind of matrix: "symmetric", "positive definite" or "triangular".
      lengths: A length in the shapes, to try short and odd ones in its place; or a dict from that
        length to the ones to try.
      inside: The dtype that `fn` must compute in. Default: the narrowest that it takes or gives.
      accumulator: The dtype that sums may be kept in. Default: float32.
      seed: Of the families.
      device: A JAX device or the name of a platform. Default: JAX's default.
      backend: What compiles and runs `fn`: "xla", "stablehlo", "iree", "module:object" or a
        `Backend`.
    """
    if not isinstance(inputs, str) or inputs.strip().lower() not in ("hard", "given"):
        raise UsageError(f"inputs must be 'hard' or 'given', got {inputs!r}")
    with recording.entry(fn) as entry:
        setup = setup_of(fn, like, grad, inside, accumulator, seed, device, backend)
        setup = replace(setup, hard=inputs.strip().lower() == "hard", is_reported=entry.wanted)
        arguments = parsing.parse(args, fixed, domain)
        if not setup.hard and any(slot.given is None for slot in arguments.slots):
            raise UsageError("inputs='given' needs arrays, and a ShapeDtypeStruct has no values")
        others = parsing.other_lengths(lengths, arguments)
        with (
            sharding.without_mesh(),
            threads.half_of_blas(),
            status.working(setup.name),
            memory.guarded(f"judging {setup.name}"),
        ):
            found = _compare(setup, arguments, others)
        found = replace(found, backend=backend_of(setup.device))
        entry.compared(found, [slot.given_dtype for slot in arguments.slots], grad, setup.device)
    return found


def _compare(setup: Setup, arguments: Arguments, lengths: list[tuple[int, int]]) -> Comparison:
    def at_other_lengths() -> Iterator[Experiment]:
        for old, new in lengths:
            yield setup.experiment(arguments.resized(old, new), f" at length {new}")[0]

    try:
        experiment, names = setup.experiment(arguments)
        experiment = replace(
            experiment, at_other_shapes=at_other_lengths, digests=setup.is_reported
        )
        tally = experiment.run(Focus())
    except Mismatch as mismatch:
        output, what, got, want = mismatch.args
        args = arguments.structure.unflatten(arguments.leaves)
        shown = Worst(args=args, got=got, want=want, family="any", output=output, index=())
        return Comparison(
            name=setup.name, verdict="wrong", score=math.inf, limit=LIMIT, worst=shown, where=what
        )
    assert isinstance(experiment.metric, Noise) and isinstance(experiment.inputs, Families)
    scorer = experiment.metric.scorer
    scorer.forget()
    comparison = Comparison(
        name=setup.name,
        verdict="undecided",
        score=0.0,
        limit=LIMIT,
        worst=None,
        count=tally.count,
        undecided=tally.undecided,
        undefined=tally.undefined,
        _digests=tally.digests or (None, None),
    )
    if not (tally.count and (scores := tally.array_scores)):
        if not setup.hard and tally.undefined and (outputs := _rightly_nan(experiment)):
            return replace(
                comparison,
                verdict="pass",
                worst=_worst(outputs[0], arguments, names),
                scores={GIVEN: 0.0},
                count=tally.undefined,
                undefined=0,
                notes=("every result is NaN, as IEEE 754 demands of the formula here",),
            )
        return comparison
    worst = scores.worst
    comparison = replace(
        comparison,
        verdict="undecided" if worst.verdict == "pass" and tally.undecided else worst.verdict,
        score=max(scores.by_family.values()),
        worst=_worst(worst, arguments, names),
        scores=dict(scores.by_family),
        _mean=scores.total / tally.count,
        _map=worst.scores.score,
    )
    notes = (
        *_notes(scores, scorer.unreadable),
        *scorer.unit_use.notes(None if worst.verdict == "pass" else worst.cause),
    )
    if worst.verdict == "pass":
        comparison = _with_evidence(replace(comparison, notes=notes), scores, names)
        return _with_range(comparison, experiment.inputs.scale_range)
    # Each try compiles and judges the function again.
    is_slow = scorer.formula.is_heavy or scorer.plan.pieces
    small = worst if is_slow else _shrunk(setup, arguments, worst)
    return replace(
        comparison,
        worst=replace(_worst(small, arguments, names), family=worst.family),
        cause=worst.cause,
        notes=notes,
        _is_cut=_index(small) != _index(worst),
        where=describe_mask(worst.scores.score > LIMIT),
        again=_call_again(setup, arguments, () if small is worst else small.outcome.operands),
    )


def _rightly_nan(experiment: Experiment) -> list[ScoredOutput]:
    """The outputs of one call, if all of them are NaN by an invalid operation such as 0/0. Else none.

    A NaN from a library function or a factorisation may only mean that the reference has failed. One
    that noise takes away may come from a difference that cancelled, in the reference too.
    """
    assert isinstance(experiment.metric, Noise)
    scorer = experiment.metric.scorer
    formula = scorer.formula
    is_plain = not (formula.functions or formula.has_linalg or formula.has_complex)
    if not is_plain or scorer.gradient or scorer.plan.pieces:
        return []
    outputs = [each for each in scored_outputs(experiment) if each.outcome.got.size]
    for output in outputs:
        got, operands = output.outcome.got, output.outcome.operands
        assert isinstance(operands, Drawn)
        evaluation = scorer.call_at(operands).forward
        noise = evaluation.under_rounding(scorer.arithmetic(got.dtype, False), _NAN_SAMPLES)
        spread = noise[output.outcome.output]
        is_nan = np.isnan(spread.true).all() and np.isnan(got).all()
        if evaluation.out_of_range or not is_nan or np.any(spread.defined):
            return []
    return outputs


def _notes(scores: ArrayScores, unreadable: str) -> tuple[str, ...]:
    notes = []
    if unreadable:
        notes.append(
            f"its own equations cannot be evaluated, because of {unreadable}. So only its results were judged"
        )
    # Less than this is the rounding of literals.
    if scores.approximation > 2.0**-22:
        notes.append(
            f"it approximates the formula, to {scores.approximation:.2g} of the values' size"
        )
    if scores.spreads_nan:
        notes.append("a NaN among its inputs spreads further than in the formula")
    return tuple(notes)


def _with_evidence(comparison: Comparison, scores: ArrayScores, names: Sequence[str]) -> Comparison:
    """A pass with what it found and what it could have seen, or else `undecided`."""
    blind, device, mathematics = [], [], []
    ordinary: list[tuple[str, Evidence]] = []
    for number, name in enumerate(names):
        told = scores.evidence.get(number, ())
        if not told:
            blind.append(name)
        ordinary += told[:1]
        # An output that is zero throughout, such as the gradient of a frozen target, is judged by that.
        if telling := [evidence for _, evidence in told if evidence.nonzero]:
            device.append(min(evidence.sensitivity for evidence in telling))
            mathematics.append(min(evidence.formula_sensitivity for evidence in telling))
            if device[-1] >= 1:
                blind.append(name)
    if blind:
        note = f"a wrong answer, such as zero, would have passed too for {', '.join(blind)}"
        return replace(comparison, verdict="undecided", notes=(note, *comparison.notes))
    return replace(
        comparison,
        max_abs=max((evidence.max_abs for _, evidence in ordinary), default=None),
        max_rel=max((evidence.max_rel for _, evidence in ordinary), default=None),
        sensitivity=max(device, default=None),
        formula_sensitivity=max(mathematics)
        if mathematics and max(mathematics) < math.inf
        else None,
    )


def _with_range(comparison: Comparison, found: ScaleRange) -> Comparison:
    if len(found.exponents) < 2:
        return comparison
    # The largest of some normal samples is about four times their scale.
    low, high = 2.0 ** found.exponents[-1], 4 * 2.0 ** found.exponents[1]
    limits = [
        f"{'above' if side > 0 else 'below'} that, {limit}" for side, limit in found.limits.items()
    ]
    return replace(comparison, range=(low, high), range_limits=tuple(limits))


def _index(output: ScoredOutput) -> tuple[int, ...]:
    score = output.scores.score
    return tuple(map(int, np.unravel_index(score.argmax(), score.shape)))


def _worst(output: ScoredOutput, arguments: Arguments, names: Sequence[str]) -> Worst:
    element, count = (
        witness(output.outcome, output.scores, output.scores.score),
        len(arguments.slots),
    )
    return Worst(
        args=arguments.filled(output.outcome.operands[:count]),
        got=element.got,
        want=element.want,
        family=output.family,
        output=names[output.outcome.output],
        index=_index(output),
        cotangents=tuple(output.outcome.operands[count:]),
    )


def _call_again(setup: Setup, arguments: Arguments, cut_down: Sequence[Array]) -> str:
    options = ["like=..."]
    if setup.grad:
        options += ["grad=True", f"seed={setup.seed}"]
    if backend_of(setup.device) != XLA:
        options.append(f"backend={backend_of(setup.device)!r}")
    text = f'compare(fn, *c.worst.args, {", ".join(options)}, inputs="given")'
    if cut_down:
        pairs = zip(arguments.slots[:4], cut_down, strict=False)
        slots = (replace(slot, shape=x.shape, domain=None) for slot, x in pairs)
        text += ", cut down to " + ", ".join(f"{x.given_dtype}{[*x.given_shape]}" for x in slots)
    return text


def _shrunk(setup: Setup, arguments: Arguments, failure: ScoredOutput) -> ScoredOutput:
    """The failure with each axis cut down to the worst element's rows, where that changes nothing."""
    for axis in range(0 if setup.grad else len(failure.outcome.shape)):
        for rows in (n for n in (1, 8, 128) if n < failure.outcome.shape[axis]):
            # A kernel may refuse a shape in any way.
            with suppress(Exception):
                if smaller := _on_fewer_rows(setup, arguments, failure, axis, rows):
                    failure = smaller
                    break
    return failure


def _on_fewer_rows(
    setup: Setup, arguments: Arguments, failure: ScoredOutput, axis: int, rows: int
) -> ScoredOutput | None:
    """The failure on so many rows of an axis, if the very same values fail there."""
    index, length = [*_index(failure)], failure.outcome.shape[axis]
    start = index[axis] // rows * rows
    index[axis] -= start
    slots = []
    for slot, array in zip(arguments.slots, failure.outcome.operands, strict=True):
        if array.shape[axis : axis + 1] == (length,) and not slot.fixed:
            array = array[(*[slice(None)] * axis, slice(start, start + rows))]
        slots.append(replace(slot, given=array, shape=array.shape))
    experiment = replace(setup, hard=False).experiment(replace(arguments, slots=slots))[0]
    assert isinstance(experiment.metric, Noise)
    # Compiling is most of the time, so the formula is asked first.
    true = experiment.metric.scorer.true_values(Drawn(slot.given for slot in slots))
    if not np.isclose(
        true[failure.outcome.output][*index],
        failure.scores.want[_index(failure)],
        1e-6,
        0,
        equal_nan=True,
    ):
        return None
    small = scored_outputs(experiment)[failure.outcome.output]
    only = np.full(small.outcome.shape, -1.0)
    only[*index] = small.scores.score[*index]
    small = replace(small, scores=replace(small.scores, score=only))
    ours, theirs = (witness(x.outcome, x.scores, x.scores.score) for x in (small, failure))
    is_same = repr((ours.got, ours.want)) == repr((theirs.got, theirs.want))
    is_smaller = small.outcome.got.size < failure.outcome.got.size
    return small if is_same and is_smaller and small.score > LIMIT else None
