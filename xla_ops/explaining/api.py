"""`explain`, and the same for the witness of a failed test."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from xla_ops.engine import arguments as parsing
from xla_ops.engine import memory, recording, sharding, status, threads
from xla_ops.engine.array_experiment import Setup, setup_of
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.array_scores import LIMIT
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.errors import UsageError
from xla_ops.explaining import (
    constants,
    cures,
    differences,
    drift,
    judging,
    recordings,
    reproduction,
)
from xla_ops.explaining.causes import OTHER_MATHEMATICS, explained, replayed
from xla_ops.explaining.discrepancy import Discrepancy, worst_of
from xla_ops.explaining.judging import Judged
from xla_ops.explaining.recordings import Recorded
from xla_ops.explaining.replay import Replay
from xla_ops.numbers import formats
from xla_ops.records.explanations import Explanation
from xla_ops.records.measurements import Witness

# A replay of more work than this takes over a minute. A failing test waits for one of far less.
_MAX_WORK, _BRIEF_WORK = 1 << 33, 1 << 25
_TOO_SMALL_TO_FAIL = (
    "it differs from the formula, though by less than `compare` fails at these values"
)
_ONLY_EAGER = "It shows only without `jit`, where XLA does not rewrite the steps."


def explain(
    fn: Callable[..., Any],
    *args: Any,
    like: Callable[..., Any] | None = None,
    recorded: recordings.Source | None = None,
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
    with recording.entry(fn) as entry:
        setup = setup_of(fn, like, grad, inside, accumulator, seed, device)
        setup = replace(setup, is_reported=entry.wanted)
        arguments = parsing.parse(args)
        loaded = None if recorded is None else recordings.load(recorded)
        with _working(setup.name):
            judged = judging.judged(setup, arguments)
            explanation = _explanation(judged, _MAX_WORK, with_drift=True)
            explanation = _with_cures(explanation, judged, arguments, brief=False)
            if loaded:
                explanation = _with_recorded(explanation, judged, *loaded)
        entry.explained(
            explanation, judged.comparison, [x.given_dtype for x in arguments.slots], setup.device
        )
    return explanation


@contextmanager
def _working(name: str) -> Iterator[None]:
    with (
        sharding.without_mesh(),
        threads.half_of_blas(),
        status.working(name),
        memory.guarded(f"explaining {name}"),
        # Arithmetic in quad raises flags that mean nothing.
        np.errstate(all="ignore"),
    ):
        yield


def _explanation(judged: Judged, max_work: int, *, with_drift: bool) -> Explanation:
    discrepancy, function = judged.discrepancy, judged.scorer.own or judged.scorer.formula
    replay = cache(partial(replayed, discrepancy, max_work))
    found = _with_causes(judged, replay)
    error = drift.relative_error(judged.got, [each.scores.want for each in judged.outputs])
    found = replace(found, error=error, has_formula=not judged.scorer.is_own_formula)
    if not (with_drift and drift.has_scopes(function.program)):
        return found
    status.say("the drift through the scopes")
    try:
        with discrepancy.scope():
            return replace(found, drift=drift.by_scope(replay()[0]))
    except UsageError as refusal:
        return replace(found, notes=(*found.notes, f"There is no table of drift: {refusal}."))


def _with_causes(
    judged: Judged, replay: Callable[[], tuple[Replay, tuple[str, ...]]]
) -> Explanation:
    discrepancy, scorer = judged.discrepancy, judged.scorer
    failing = next(
        (n for n, x in enumerate(judged.outputs) if x.score > LIMIT and x.cause == "mathematics"),
        None,
    )
    different = None
    if not scorer.is_own_formula or failing is not None:
        status.say("where it parts from the formula")
        with discrepancy.scope():
            different = differences.find(scorer, discrepancy.operands, judged.got, failing)
    found = Explanation(name=discrepancy.name, summary=discrepancy.summary, notes=judged.notes)
    is_other_mathematics = different is not None and failing is not None
    # A replay could still tell more, such as that a constant underflowed, but not quickly.
    if discrepancy.failures and not (is_other_mathematics and scorer.formula.work > _BRIEF_WORK):
        status.say("the error of each equation")
        found = explained(discrepancy, *replay())
        if judged.only_eager:
            found = replace(found, notes=(*found.notes, _ONLY_EAGER))
    if not different or (is_other_mathematics and found.causes):
        return found
    notes = [note for note in found.notes if note != OTHER_MATHEMATICS]
    return replace(
        found,
        summary=found.summary if discrepancy.failures else _TOO_SMALL_TO_FAIL,
        causes=sorted([*found.causes, different], key=lambda cause: -cause.share),
        notes=tuple(notes),
    )


def _with_cures(
    found: Explanation, judged: Judged, arguments: parsing.Arguments, brief: bool
) -> Explanation:
    context = "eager" if judged.only_eager else "jit"
    return cures.with_cures(
        found, judged.setup, arguments, judged.discrepancy, brief=brief, context=context
    )


def _with_recorded(
    found: Explanation, judged: Judged, recorded: list[Recorded], is_ordered: bool
) -> Explanation:
    own, operands = judged.scorer.own, judged.discrepancy.operands
    if own is None:
        raise UsageError(
            f"the function's values cannot be worked out, because of {judged.scorer.unreadable}"
        )
    status.say("the recorded values")
    with judged.discrepancy.scope():
        values, cause, text = reproduction.narrowed(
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


def of_comparison(
    fn: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], brief: bool = False
) -> Explanation:
    """For the worst arguments of a comparison with these options."""
    names = ("like", "grad", "inside", "accumulator", "seed", "device", "backend")
    setup = setup_of(fn, **{name: options[name] for name in names if name in options})
    _require_xla(setup.device)
    with _working(setup.name):
        arguments, max_work = parsing.parse(args), _BRIEF_WORK if brief else _MAX_WORK
        judged = judging.judged(setup, arguments)
        found = _explanation(judged, max_work, with_drift=not brief or recording.is_open())
        return _with_cures(found, judged, arguments, brief)


def of_faults(
    experiment: Experiment, witnesses: Iterable[Witness], brief: bool = False
) -> Explanation:
    """For an elementwise function, at the first of these inputs that shows each kind of fault."""
    by_kind: dict[tuple[bool, ...], Witness] = {}
    for witness in witnesses:
        by_kind.setdefault(_kind_of_fault(witness), witness)
    first, *others = (_of_witness(experiment, each, brief) for each in by_kind.values())
    return replace(first, other_faults=tuple(each for each in others if each.causes))


def _kind_of_fault(witness: Witness) -> tuple[bool, ...]:
    """Tells apart a NaN, an infinity, a fault such as a flushed result, and a large error."""
    values = np.array([witness.got, witness.want]).astype(complex)
    return bool(np.isnan(values).any()), bool(np.isinf(values).any()), witness.ulp is None


def _of_witness(experiment: Experiment, witness: Witness, brief: bool) -> Explanation:
    target = experiment.target
    _require_xla(target.device)
    if not all(value.dtype in formats.FORMATS for value in (*witness.inputs, witness.got)):
        raise UsageError("only real floats can be explained")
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
    found = explained(discrepancy, *replayed(discrepancy, _BRIEF_WORK if brief else _MAX_WORK))
    setup = Setup(fn=target.function, device=target.device)
    arguments = parsing.parse(tuple(discrepancy.operands))
    with _working(target.name):
        return cures.with_cures(found, setup, arguments, discrepancy, brief=brief)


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
