"""`explain`, and the same for the witness of a failed test."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from xla_ops.engine import arguments as parsing
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.array_experiment import Mismatch, Setup, scored_outputs, setup_of
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.array_scores import LIMIT, ScoredOutput
from xla_ops.engine.metrics.noise import Noise
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.errors import UsageError
from xla_ops.explaining import losses
from xla_ops.explaining.causes import MAX_WORK, explained, require_work, with_opaque_equations
from xla_ops.explaining.discrepancy import Discrepancy, worst_of
from xla_ops.numbers import formats
from xla_ops.records.explanations import Explanation
from xla_ops.records.measurements import Witness

# A failing test waits for its explanation only if the function is no more work than this.
_BRIEF_WORK = 1 << 25
_ONLY_EAGER = "It shows only without `jit`, where XLA does not rewrite the steps."


def explain(
    fn: Callable[..., Any],
    *args: Any,
    like: Callable[..., Any] | None = None,
    grad: bool = False,
    inside: Any = None,
    accumulator: Any = None,
    seed: int = 0,
    device: Any = None,
) -> Explanation:
    """Names the lines of `fn` that lose the accuracy at these arguments.

    The arguments are as for `compare`, but must have values. A sound function has no `causes`.
    """
    setup = setup_of(fn, like, grad, inside, accumulator, seed, device)
    return _explain(setup, parsing.parse(args), MAX_WORK)


def _explain(setup: Setup, arguments: Arguments, max_work: int) -> Explanation:
    if any(slot.given is None for slot in arguments.slots):
        raise UsageError(
            "explain needs arrays, and a ShapeDtypeStruct has no values. `compare` finds some, as `c.worst.args`"
        )
    try:
        (discrepancy, only_eager), notes = with_opaque_equations(
            lambda opaque: _discrepancy(
                replace(setup, hard=False, on_device=opaque), arguments, max_work
            )
        )
    except Mismatch as mismatch:
        output, what, got, want = mismatch.args
        raise UsageError(
            f"its {output} has the {what} {got}, and the formula's has {want}"
        ) from None
    if discrepancy.failures:
        found = explained(discrepancy, max_work)
        return replace(found, notes=(*found.notes, _ONLY_EAGER)) if only_eager else found
    return Explanation(name=setup.name, summary=discrepancy.summary, notes=notes)


def _discrepancy(setup: Setup, arguments: Arguments, max_work: int) -> tuple[Discrepancy, bool]:
    """What fails under `jit`, or else what fails without it; and whether it is the latter."""
    experiment, names = setup.experiment(arguments)
    assert isinstance(experiment.metric, Noise)
    target, scorer = experiment.target, experiment.metric.scorer
    scorer.is_brief = True
    operands = next(iter(experiment.inputs.chunks()))
    require_work(scorer.gradient or scorer.formula, max_work)
    formula = arguments.flat(setup.like or setup.fn)
    for context in ("jit", "eager"):
        with jax.default_device(setup.device):
            outputs = scored_outputs(replace(experiment, target=replace(target, context=context)))
        has_no_sum = scorer.formula.longest_sum == 1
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
        if failures:
            break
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
    return discrepancy, context == "eager"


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
    return _explain(setup, parsing.parse(args), _BRIEF_WORK if brief else MAX_WORK)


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
    return explained(discrepancy, _BRIEF_WORK if brief else MAX_WORK)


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
