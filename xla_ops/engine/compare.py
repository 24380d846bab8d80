"""`compare`: holds any function of arrays against its formula."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xla_ops.engine import arguments as parsing
from xla_ops.engine import recording
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.array_experiment import Mismatch, Setup, setup_of
from xla_ops.engine.metrics.noise import Noise, witness
from xla_ops.engine.metrics.scores import LIMIT, Scores
from xla_ops.engine.targets.devices import backend_of
from xla_ops.engine.targets.digests import Digest
from xla_ops.engine.targets.foreign import XLA
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.errors import UsageError
from xla_ops.records.comparisons import Comparison, Verdict, Worst, whereabouts

# Once it is unstable, the other families are tried only if the formula is no more work than this.
_CHEAP = 1 << 18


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
      *args: Pytrees of arrays or `ShapeDtypeStruct`s. Integers, bools and all else stay as given.
      like: The textbook formula, which is read over the real numbers. It must give the same
        shapes and dtypes. Default: `fn`'s own steps.
      inputs: "hard" is the given arrays and then hard families in their shapes; or "given" alone.
      grad: Whether the backward pass is judged too, against the formula's true derivative.
      fixed: Positions of arguments that stay as given, such as weights. A path, as in
        `[(0, "bias")]`, names a part of one.
      domain: For a position or a path, `(low, high)` or "probabilities" along the last axis.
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
        setup = replace(setup, hard=inputs.strip().lower() == "hard")
        arguments = parsing.parse(args, fixed, domain)
        if not setup.hard and any(slot.given is None for slot in arguments.slots):
            raise UsageError("inputs='given' needs arrays, and a ShapeDtypeStruct has no values")
        digests = Digest(entry.wanted), Digest(entry.wanted)
        found = _compare(setup, arguments, parsing.other_lengths(lengths, arguments), digests)
        found = (
            replace(found, _digests=(str(digests[0]), str(digests[1]))) if entry.wanted else found
        )
        found = replace(found, backend=backend_of(setup.device))
        entry.compared(found, [slot.dtype for slot in arguments.slots], grad, setup.device)
    return found


@dataclass(frozen=True)
class _Found:
    """One output of one call, judged."""

    arguments: Arguments
    output: str
    outcome: Outcome
    scores: Scores

    @property
    def family(self) -> str:
        return self.outcome.operands.family  # type: ignore[attr-defined]

    @property
    def score(self) -> float:
        return float(self.scores.score.max(initial=-1))

    @property
    def verdict(self) -> Verdict:
        failing = self.scores.score > LIMIT
        # Noise is sampled, so a few elements may seem beyond what the formula's steps explain.
        unexplained = 10 * np.count_nonzero(failing & ~self.scores.as_written) > failing.sum()
        return "wrong" if unexplained else "unstable" if failing.any() else "pass"

    def is_worse_than(self, earlier: "_Found") -> bool:
        """A failure on milder inputs tells more, so a later one must be far larger."""
        margin = 1 if earlier.verdict == "pass" else 4
        ours, theirs = (found.verdict == "wrong" for found in (self, earlier))
        return (ours, self.score) > (theirs, margin * earlier.score)

    @property
    def worst(self) -> Worst:
        found, count = (
            witness(self.outcome, self.scores, self.scores.score),
            len(self.arguments.slots),
        )
        return Worst(
            args=self.arguments.filled(self.outcome.operands[:count]),
            got=found.got,
            want=found.want,
            family=self.family,
            output=self.output,
            index=found.index or (),
            cotangents=tuple(self.outcome.operands[count:]),
        )


def _judged(
    setup: Setup, arguments: Arguments, label: str = ""
) -> Iterator[tuple[list[_Found], int]]:
    """For each family, its outputs and the work of one evaluation."""
    experiment, names = setup.experiment(arguments, label)
    metric, call = experiment.metric, experiment.target.caller(0)
    assert isinstance(metric, Noise)
    for operands in experiment.inputs.chunks():
        with experiment.target.scope():
            found: list[_Found] = []
            for outcome in setup.run(call, operands):
                # A gradient has nothing to add where the values already fail.
                if outcome.output == metric.scorer.outputs and any(f.score > LIMIT for f in found):
                    break
                found.append(
                    _Found(arguments, names[outcome.output], outcome, metric.scorer.scores(outcome))
                )
        yield found, (metric.scorer.gradient or metric.scorer.formula).work


def _compare(
    setup: Setup,
    arguments: Arguments,
    lengths: list[tuple[int, int]],
    digests: tuple[Digest, Digest],
) -> Comparison:
    variants = [
        (arguments, ""),
        *((arguments.resized(*pair), f" at length {pair[1]}") for pair in lengths),
    ]
    scores: dict[str, float] = {}
    worst: _Found | None = None
    count = undecided = total = 0
    summed = 0.0
    try:
        for outputs, work in (
            family for variant in variants for family in _judged(setup, *variant)
        ):
            digests[0].add(*(outputs[0].outcome.operands if outputs else ()))
            digests[1].add(*(found.outcome.got for found in outputs))
            for found in outputs:
                count += int(np.count_nonzero(found.scores.score >= 0))
                undecided += int(found.scores.undecided.sum())
                summed += float(np.clip(found.scores.score, 0, LIMIT).sum())
                total += found.outcome.got.size
                if found.score >= 0:
                    scores[found.family] = max(found.score, scores.get(found.family, 0))
                    worst = found if worst is None or found.is_worse_than(worst) else worst
            if worst and (worst.verdict == "wrong" or (worst.verdict != "pass" and work > _CHEAP)):
                break
    except Mismatch as mismatch:
        output, what, got, want = mismatch.args
        args = arguments.structure.unflatten(arguments.leaves)
        shown = Worst(args=args, got=got, want=want, family="any", output=output, index=())
        return Comparison(
            name=setup.name, verdict="wrong", score=math.inf, limit=LIMIT, worst=shown, where=what
        )
    failed = worst is not None and worst.verdict != "pass"
    comparison = Comparison(
        name=setup.name,
        verdict=worst.verdict
        if worst and failed
        else "undecided"
        if undecided or not count
        else "pass",
        score=max(scores.values(), default=0.0),
        limit=LIMIT,
        worst=worst.worst if worst else None,
        scores=scores,
        count=count,
        undecided=undecided,
        undefined=total - count - undecided,
        _mean=summed / max(count, 1),
        _map=worst.scores.score if worst else None,
    )
    if not (worst and failed):
        return comparison
    small = _shrunk(setup, worst)
    shapes = ", ".join(f"{slot.dtype}{list(slot.shape)}" for slot in small.arguments.slots[:4])
    options = f"grad=True, seed={setup.seed}, " * setup.grad
    options += f"backend={backend_of(setup.device)!r}, " * (backend_of(setup.device) != XLA)
    return replace(
        comparison,
        worst=replace(small.worst, family=worst.family),
        _is_cut=small.worst.index != worst.worst.index,
        where=whereabouts(worst.scores.score > LIMIT),
        again=f'compare(fn, *c.worst.args, like=..., {options}inputs="given")'
        + f", cut down to {shapes}" * (small is not worst),
    )


def _shrunk(setup: Setup, found: _Found) -> _Found:
    """Cuts each leading axis down to the worst element's row, if the very same values still fail."""
    for axis in range(0 if setup.grad else len(found.outcome.shape)):
        worst, length = found.worst, found.outcome.shape[axis]
        for rows in (n for n in (1, 8, 128) if n < length):
            start = worst.index[axis] // rows * rows
            slots = [
                replace(slot, given=array, shape=array.shape)
                for slot, whole in zip(found.arguments.slots, found.outcome.operands, strict=True)
                for cut in [slot.shape[axis : axis + 1] == (length,) and not slot.fixed]
                for array in [
                    whole[(*[slice(None)] * axis, slice(start, start + rows))] if cut else whole
                ]
            ]
            index = (*worst.index[:axis], worst.index[axis] - start, *worst.index[axis + 1 :])
            # A kernel may refuse a shape in any way.
            with suppress(Exception):
                ((outputs, _),) = _judged(
                    replace(setup, hard=False), replace(found.arguments, slots=slots)
                )
                small = outputs[found.outcome.output]
                fewer = replace(
                    small.scores, score=np.where(_only(index, small), small.scores.score, -1)
                )
                small = replace(small, scores=fewer)
                same = repr((small.worst.got, small.worst.want)) == repr((worst.got, worst.want))
                if same and small.score > LIMIT and small.outcome.got.size < found.outcome.got.size:
                    found = small
                    break
    return found


def _only(index: tuple[int, ...], found: _Found) -> Any:
    mask = np.zeros(found.outcome.shape, bool)
    mask[index] = True
    return mask
