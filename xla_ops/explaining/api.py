"""`explain`, and the same for the witness of a failed test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from xla_ops.engine import arguments as parsing
from xla_ops.engine import recording, threads
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.array_experiment import Mismatch, Setup, scored_outputs, setup_of
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.families import GIVEN
from xla_ops.engine.metrics.array_scores import LIMIT, ScoredOutput
from xla_ops.engine.metrics.noise import Noise
from xla_ops.engine.metrics.scorer import Scorer
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.errors import UsageError
from xla_ops.explaining import constants, differences, drift, losses
from xla_ops.explaining import recorded as recorded_values
from xla_ops.explaining.causes import OTHER_MATHEMATICS, explained, replayed, with_opaque_equations
from xla_ops.explaining.discrepancy import Discrepancy, worst_of
from xla_ops.explaining.recorded import Recorded
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import Comparison
from xla_ops.records.explanations import Explanation
from xla_ops.records.measurements import Witness

# A replay of more work than this takes over a minute. A failing test waits for one of far less.
_MAX_WORK, _BRIEF_WORK = 1 << 33, 1 << 25
# A larger function is not tried without `jit` as well.
_EAGER_WORK = 1 << 27
_TOO_SMALL_TO_FAIL = "The mathematics differs by less than `compare` allows at these values."
_ONLY_EAGER = "It shows only without `jit`, where XLA does not rewrite the steps."


def explain(
    fn: Callable[..., Any],
    *args: Any,
    like: Callable[..., Any] | None = None,
    recorded: recorded_values.Source | None = None,
    grad: bool = False,
    inside: Any = None,
    accumulator: Any = None,
    seed: int = 0,
    device: Any = None,
) -> Explanation:
    """Names the lines of `fn` that lose the accuracy at these arguments, or that differ from `like`.

    The arguments are as for `compare`, but must have values. A sound function has no `causes`.
    `recorded` has intermediate values from another framework, in the order of their making: a dict of
    arrays, or the path of an .npz or safetensors file.
    """
    with recording.entry(fn) as entry, threads.half_of_blas():
        setup = setup_of(fn, like, grad, inside, accumulator, seed, device)
        arguments = parsing.parse(args)
        loaded = None if recorded is None else recorded_values.load(recorded)
        judged = _judged(setup, arguments)
        explanation = _explanation(judged, _MAX_WORK, with_drift=True)
        if loaded:
            explanation = _with_recorded(explanation, judged, *loaded)
        entry.explained(
            explanation, judged.comparison, [x.dtype for x in arguments.slots], setup.device
        )
    return explanation


@dataclass(frozen=True)
class _Judged:
    """What `compare`'s judge makes of a function at the given values."""

    scorer: Scorer
    outputs: Sequence[ScoredOutput]
    discrepancy: Discrepancy
    only_eager: bool
    notes: tuple[str, ...] = ()

    @property
    def got(self) -> list[Array]:
        return [each.outcome.got.reshape(each.outcome.shape) for each in self.outputs]

    @property
    def comparison(self) -> Comparison:
        worst = max(self.outputs, key=lambda each: each.score)
        count = sum(int(np.count_nonzero(each.scores.score >= 0)) for each in self.outputs)
        undecided = sum(int(each.scores.undecided.sum()) for each in self.outputs)
        is_open = worst.verdict == "pass" and (undecided or not count)
        return Comparison(
            name=self.discrepancy.name,
            verdict="undecided" if is_open else worst.verdict,
            score=max(worst.score, 0),
            limit=LIMIT,
            worst=None,
            scores={GIVEN: max(worst.score, 0)},
            count=count,
            undecided=undecided,
            cause=worst.cause,
        )


def _judged(setup: Setup, arguments: Arguments) -> _Judged:
    if any(slot.given is None for slot in arguments.slots):
        raise UsageError(
            "explain needs arrays, and a ShapeDtypeStruct has no values. `compare` finds some, as `c.worst.args`"
        )
    try:
        judged, notes = with_opaque_equations(
            lambda opaque: _with_and_without_jit(
                replace(setup, hard=False, on_device=opaque), arguments
            )
        )
    except Mismatch as mismatch:
        output, what, got, want = mismatch.args
        raise UsageError(
            f"its {output} has the {what} {got}, and the formula's has {want}"
        ) from None
    return replace(judged, notes=notes)


def _with_and_without_jit(setup: Setup, arguments: Arguments) -> _Judged:
    """What fails under `jit`, or else what fails without it."""
    experiment, names = setup.experiment(arguments)
    assert isinstance(experiment.metric, Noise)
    target, scorer = experiment.target, experiment.metric.scorer
    scorer.is_brief = True
    operands = next(iter(experiment.inputs.chunks()))
    formula, has_no_sum = arguments.flat(setup.like or setup.fn), scorer.formula.longest_sum == 1

    def judge(context: str) -> _Judged:
        with jax.default_device(setup.device):
            outputs = scored_outputs(replace(experiment, target=replace(target, context=context)))
        wants = (
            losses.exact_values(formula, outputs, scorer.formula.arity)
            if has_no_sum
            else [each.scores.want for each in outputs]
        )
        failures, summary = worst_of(
            [
                (
                    name,
                    each.outcome.got.reshape(want.shape),
                    want,
                    losses.weights_of_losses(each, want, has_no_sum),
                )
                for name, each, want in zip(names, outputs, wants, strict=True)
            ]
        )
        causes = [each.cause for each in outputs if each.score > LIMIT]
        discrepancy = Discrepancy(
            function=target.function,
            name=setup.name,
            operands=operands,
            device=setup.device,
            failures=failures,
            summary=summary or _without_failure(outputs, has_no_sum),
            cause=causes[0] if causes else None,
            quantises=scorer.formula.quantises,
            has_own_formula=scorer.is_own_formula,
        )
        return _Judged(scorer, outputs, discrepancy, only_eager=context == "eager")

    jitted = judge("jit")
    if jitted.discrepancy.failures or scorer.formula.work > _EAGER_WORK:
        return jitted
    eager = judge("eager")
    return eager if eager.discrepancy.failures else jitted


def _explanation(judged: _Judged, max_work: int, *, with_drift: bool) -> Explanation:
    discrepancy, scorer = judged.discrepancy, judged.scorer
    replay = cache(partial(replayed, discrepancy, max_work))
    failing = next(
        (n for n, x in enumerate(judged.outputs) if x.score > LIMIT and x.cause == "mathematics"),
        None,
    )
    different = None
    if not scorer.is_own_formula or failing is not None:
        with discrepancy.scope():
            different = differences.find(scorer, discrepancy.operands, judged.got, failing)
    found = Explanation(name=discrepancy.name, summary=discrepancy.summary, notes=judged.notes)
    if discrepancy.failures and not (
        different and failing is not None and scorer.formula.work > _BRIEF_WORK
    ):
        found = explained(discrepancy, *replay())
        if judged.only_eager:
            found = replace(found, notes=(*found.notes, _ONLY_EAGER))
    if different and not (failing is not None and found.causes):
        notes = [note for note in found.notes if note != OTHER_MATHEMATICS]
        found = replace(
            found,
            causes=sorted([*found.causes, different], key=lambda cause: -cause.share),
            notes=(*notes, _TOO_SMALL_TO_FAIL) if failing is None else tuple(notes),
        )
    found = replace(
        found, error=drift.relative_error(judged.got, [x.scores.want for x in judged.outputs])
    )
    program = (scorer.own or scorer.formula).program
    if with_drift and drift.has_scopes(program) and (scorer.own or scorer.formula).work <= max_work:
        with discrepancy.scope():
            found = replace(found, drift=drift.by_scope(replay()[0]))
    return found


def _with_recorded(
    found: Explanation, judged: _Judged, recorded: list[Recorded], is_ordered: bool
) -> Explanation:
    own, operands = judged.scorer.own, judged.discrepancy.operands
    if own is None:
        raise UsageError(
            f"the function's values cannot be worked out, because of {judged.scorer.unreadable}"
        )
    with judged.discrepancy.scope():
        values, cause, text = recorded_values.narrowed(
            constants.refined(own, operands), recorded, is_ordered
        )
    has_line = any(each.kind == "different mathematics" for each in found.causes)
    causes = [cause, *found.causes] if cause and not has_line else found.causes
    summary = found.summary
    if values.first_missed and not judged.discrepancy.failures:
        summary = "it parts from the recorded values"
    return replace(
        found, summary=summary, causes=causes, notes=(*found.notes, text), recorded=values
    )


def _without_failure(outputs: Sequence[ScoredOutput], inputs_are_exact: bool) -> str:
    if any(each.scores.undecided.any() for each in outputs):
        return "its true value overflows or cancels even in float64, so nothing can be said"
    evidence = (each.scores.evidence for each in outputs)
    if not inputs_are_exact and any(
        each and each.nonzero and each.sensitivity >= 1 for each in evidence
    ):
        return "the problem is so ill-conditioned here that any result could be right"
    return "it loses no more than sound arithmetic would"


def of_comparison(
    fn: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], brief: bool = False
) -> Explanation:
    """For the worst arguments of a comparison with these options."""
    names = ("like", "grad", "inside", "accumulator", "seed", "device", "backend")
    setup = setup_of(fn, **{name: options[name] for name in names if name in options})
    _require_xla(setup.device)
    with threads.half_of_blas():
        judged = _judged(setup, parsing.parse(args))
        return _explanation(
            judged, _BRIEF_WORK if brief else _MAX_WORK, with_drift=not brief or recording.is_open()
        )


def of_witness(experiment: Experiment, witness: Witness, brief: bool = False) -> Explanation:
    """For one input of an elementwise function."""
    target = experiment.target
    _require_xla(target.device)
    if not all(
        value.dtype in formats.FORMATS and value.dtype != formats.FLOAT64
        for value in (*witness.inputs, witness.got)
    ):
        raise UsageError("only floats of up to 32 bits can be explained")
    shape = target.shape or (max(witness.size or 0, 64),)
    got, want = (np.full(1, value) for value in (witness.got, witness.want))
    failures, _ = worst_of([("", got, formats.widen(want).astype(float), np.ones(1))])
    discrepancy = Discrepancy(
        function=lambda *operands: [target.function(*operands)],
        name=target.name,
        operands=[np.full(shape, value) for value in witness.inputs],
        device=target.device,
        failures=failures,
        summary=str(witness),
    )
    return explained(discrepancy, *replayed(discrepancy, _BRIEF_WORK if brief else _MAX_WORK))


def _require_xla(device: Any) -> None:
    if isinstance(device, Foreign):
        raise UsageError(f"steps are replayed on XLA, which tells nothing of {device.name}")


def postscript(explanation: Callable[[], Explanation]) -> str:
    """What a failure ends with. Nothing that goes wrong here may hide that failure."""
    try:
        text = explanation().in_brief()
    except Exception as error:
        text = f"It could not be explained: {error}".splitlines()[0]
    return f"\n\n{text}" if text else ""
