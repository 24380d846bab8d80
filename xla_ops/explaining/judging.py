"""Asks `compare`'s judge whether a function loses anything at the given values, and what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from xla_ops.engine.arguments import Arguments
from xla_ops.engine.array_experiment import Setup, scored_outputs
from xla_ops.engine.inputs.families import GIVEN
from xla_ops.engine.metrics.array_scores import LIMIT, ScoredOutput
from xla_ops.engine.metrics.noise import Noise
from xla_ops.engine.metrics.scorer import Scorer
from xla_ops.engine.programs import Mismatch
from xla_ops.errors import UsageError
from xla_ops.explaining import losses
from xla_ops.explaining.causes import with_opaque_equations
from xla_ops.explaining.discrepancy import Discrepancy, worst_of
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import Comparison

# A larger function is not tried without `jit` as well.
_EAGER_WORK = 1 << 27


@dataclass(frozen=True)
class Judged:
    """What `compare`'s judge makes of a function at the given values."""

    setup: Setup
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


def judged(setup: Setup, arguments: Arguments) -> Judged:
    if any(slot.given is None for slot in arguments.slots):
        raise UsageError(
            "explain needs arrays, and a ShapeDtypeStruct has no values. `compare` finds some, as `c.worst.args`"
        )
    try:
        found, notes = with_opaque_equations(
            lambda opaque: _with_and_without_jit(
                replace(setup, hard=False, on_device=opaque), arguments
            )
        )
    except Mismatch as mismatch:
        output, what, got, want = mismatch.args
        hint = ". End the formula with a cast if that is meant" if what == "dtype" else ""
        raise UsageError(
            f"its {output} has the {what} {got}, and the formula's has {want}{hint}"
        ) from None
    return replace(found, notes=notes)


def _with_and_without_jit(setup: Setup, arguments: Arguments) -> Judged:
    """What fails under `jit`, or else what fails without it."""
    experiment, names = setup.experiment(arguments)
    assert isinstance(experiment.metric, Noise)
    target, scorer = experiment.target, experiment.metric.scorer
    scorer.is_brief = True
    operands = next(iter(experiment.inputs.chunks()))
    formula, has_no_sum = arguments.flat(setup.like or setup.fn), scorer.formula.longest_sum == 1

    def judge(context: str) -> Judged:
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
        return Judged(setup, scorer, outputs, discrepancy, only_eager=context == "eager")

    jitted = judge("jit")
    if jitted.discrepancy.failures or scorer.formula.work > _EAGER_WORK:
        return jitted
    eager = judge("eager")
    return eager if eager.discrepancy.failures else jitted


def _without_failure(outputs: Sequence[ScoredOutput], inputs_are_exact: bool) -> str:
    if any(each.scores.undecided.any() for each in outputs):
        return "its true value overflows or cancels even in the reference, so nothing can be said"
    evidence = (each.scores.evidence for each in outputs)
    if not inputs_are_exact and any(
        each and each.nonzero and each.sensitivity >= 1 for each in evidence
    ):
        return "the problem is so ill-conditioned here that any result could be right"
    return "it loses no more than sound arithmetic would"
