"""`explain`, and the same for the witness of a failed test."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from xla_ops.engine import arguments as parsing
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.array_experiment import Mismatch, Setup, scored_outputs, setup_of
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.array_scores import LIMIT, ScoredOutput, Scores
from xla_ops.engine.metrics.noise import Noise
from xla_ops.engine.metrics.scores import Scorer
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.errors import UsageError
from xla_ops.explaining.causes import MAX_WORK, explained, require_work, with_opaque_equations
from xla_ops.explaining.discrepancy import Discrepancy, Failure, worst_of
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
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
    operands = next(iter(experiment.inputs.chunks()))
    require_work(scorer.gradient or scorer.formula, max_work)
    for context in ("jit", "eager"):
        in_context = replace(experiment, target=replace(target, context=context))
        with jax.default_device(setup.device):
            failures, summary = _failures(scorer, scored_outputs(in_context), names)
        if failures:
            break
    discrepancy = Discrepancy(
        function=target.function,
        name=setup.name,
        operands=operands,
        device=setup.device,
        failures=failures,
        summary=summary,
    )
    return discrepancy, context == "eager"


def _failures(
    scorer: Scorer, scored: list[ScoredOutput], names: list[str]
) -> tuple[list[Failure], str]:
    outcomes, scores = [each.outcome for each in scored], [each.scores for each in scored]
    gots = [outcome.got.reshape(outcome.shape) for outcome in outcomes]
    largest = max(_usual(s.want) for s in scores)
    floats = (x for x in (*outcomes[0].operands, *gots) if x.dtype in formats.FORMATS)
    unit = max((2.0 ** -formats.FORMATS[x.dtype].precision for x in floats), default=0)
    # Without a sum, the inputs can be taken for exact, as `measure` takes them.
    strict = max(256 * 2.0**-24, 16 * unit) if scorer.formula.longest_sum == 1 else np.inf
    outputs = zip(names, gots, scores, strict=True)
    failures, summary = worst_of(
        [(n, got, s.want, _failing(got, s, strict, largest)) for n, got, s in outputs]
    )
    if not failures and any(s.undecided.any() for s in scores):
        summary = "its true value overflows or cancels even in float64, so nothing can be said"
    return failures, summary or "it loses no more than sound arithmetic would"


@np.errstate(all="ignore")
def _usual(want: Array) -> float:
    finite = want[np.isfinite(want)].astype(float)
    return float(np.sqrt(np.mean(finite**2))) if finite.size else 0.0


@np.errstate(all="ignore")
def _failing(got: Array, scores: Scores, strict: float, largest: float) -> Array:
    """The scores of what `compare` fails, of each NaN or infinity, and of any error over `strict`."""
    score = np.where(scores.score > LIMIT, scores.score, 0)
    if got.dtype not in formats.FORMATS:
        return np.minimum(score, LIMIT * 2)
    wide, usual = formats.widen(got), _usual(scores.want)
    error = abs(wide - scores.want)
    if usual < 2.0**-40 * largest:
        # An output that is zero throughout, such as the gradient of a key's bias, is all rounding.
        score = np.where(error < 2.0**-12 * largest, 0, score)
    else:
        over = error / (
            strict * np.maximum(abs(scores.want), usual) + formats.FORMATS[got.dtype].tiny
        )
        own = error / (strict * abs(scores.want) + formats.FORMATS[got.dtype].tiny)
        # One small result may have cancelled by chance, but not an eighth of them, nor to so few digits.
        over = own if np.mean(own > 1) > 1 / 8 else np.maximum(over, np.where(own > 1024, own, 0))
        score = np.maximum(score, np.where(over > 1, LIMIT * over, 0))
    unjudged = np.isnan(scores.want) & (scores.score < 0)
    is_meant = (wide == scores.want) & (wide < 0) & np.isfinite(wide).any()
    return np.where(
        np.isfinite(wide) | is_meant, np.where(unjudged, 0, np.minimum(score, 1e300)), np.inf
    )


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
