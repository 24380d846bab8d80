"""The metric of array functions: scores each output and tallies it, as multiples of the rounding noise."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.engine import status
from xla_ops.engine.inputs.families import Drawn
from xla_ops.engine.metrics.array_scores import ArrayScores, ScoredOutput, Scores
from xla_ops.engine.metrics.far_scales import at_a_far_scale
from xla_ops.engine.metrics.ill_posed import unless_ill_posed
from xla_ops.engine.metrics.magnitudes import Magnitude
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.output import Output
from xla_ops.engine.metrics.scorer import Call, Scorer
from xla_ops.engine.metrics.scores import scores_of
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally, Zone
from xla_ops.engine.metrics.ties import with_ties_judged
from xla_ops.engine.references.pieces import rows_of
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import Unit, Witness


@dataclass(frozen=True)
class Noise:
    scorer: Scorer
    layout: Layout | None = None
    """In a check: what regions and witnesses say of the operands."""
    unit: ClassVar[Unit] = "noise"

    @np.errstate(all="ignore")
    def _scores(self, outcome: Outcome) -> Scores:
        assert isinstance(outcome.operands, Drawn)
        call, got = self.scorer.call_at(outcome.operands), outcome.got.reshape(outcome.shape)
        status.say(f"{call.operands.family} inputs")
        if outcome.output in self.scorer.plan.pieces:
            return self._in_pieces(call, outcome.output, got)
        if got.ndim or not self.scorer.formula.is_wide:
            return self._judged(Output(call, outcome.output, got))
        # In quad, a scalar is judged as an array of one element.
        found = self._judged(Output(call, outcome.output, got.reshape(1)))
        want, score, undecided = (x.reshape(()) for x in (found.want, found.score, found.undecided))
        return replace(found, want=want, score=score, undecided=undecided)

    def _in_pieces(self, call: Call, number: int, got: Array) -> Scores:
        pieces, operands = self.scorer.plan.pieces[number], call.operands
        is_float = got.dtype in formats.FORMATS
        want = np.empty(got.shape, self.scorer.formula.dtype if is_float else got.dtype)
        for rows, piece in call.pieces(number):
            rows_of(want, pieces.axis, rows)[...] = piece.forward.values[number]
        whole = Scores(want=want, score=np.empty(got.shape), undecided=np.zeros(got.shape, bool))
        magnitude, gravest, count = Magnitude.of(want), (False, 0.0), len([*pieces])
        limit = earlier_limit = operands.limit
        for done, (rows, piece) in enumerate(call.pieces(number)):
            status.say(f"{operands.family} inputs, piece {done + 1} of {count}", done / count)
            # That one piece ends the range must not excuse the others.
            operands.limit = earlier_limit
            part = self._judged(Output(piece, number, rows_of(got, pieces.axis, rows), magnitude))
            operands.limit = limit = limit or operands.limit
            rows_of(whole.score, pieces.axis, rows)[...] = part.score
            rows_of(whole.undecided, pieces.axis, rows)[...] = part.undecided
            if part.cause and (gravity := (part.has_gap, float(part.score.max()))) > gravest:
                whole, gravest = replace(whole, cause=part.cause, has_gap=part.has_gap), gravity
            ours, theirs = whole.evidence, part.evidence
            whole = replace(
                whole,
                evidence=ours + theirs if ours and theirs else ours or theirs,
                approximation=max(whole.approximation, part.approximation),
                spreads_nan=whole.spreads_nan or part.spreads_nan,
            )
        return whole

    def _judged(self, output: Output) -> Scores:
        scores = at_a_far_scale(output) if output.call.operands.exponent else scores_of(output)
        scores = unless_ill_posed(output, scores)
        scores = scores if scores.cause else with_ties_judged(output, scores)
        self.scorer.has_failed |= scores.cause is not None
        self.scorer.has_gap |= scores.has_gap
        if scores.evidence and not output.call.operands.exponent:
            known = self.scorer.sensitivities
            known[output.number] = min(
                scores.evidence.sensitivity, known.get(output.number, np.inf)
            )
        return scores

    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        scores, got = self._scores(outcome), outcome.got.reshape(outcome.shape)
        judged = scores.score >= 0
        assert isinstance(outcome.operands, Drawn)
        if outcome.operands.exponent and scores.cause is None:
            # Operands that only probe the range are not counted, unless they show a failure.
            return Tally()
        keys = np.zeros(got.shape, np.min_scalar_type((1 << len(focus.sections)) - 1))
        scored = Scored(self.scorer, outcome, scores, self.layout)
        for index, section in enumerate(focus.sections):
            inside = section.region.contains(scored.quantities)
            if section.picks and (inside.any() or not got.size):
                inside = section.picks(scored, inside)
            keys |= inside.reshape(got.shape).astype(keys.dtype) << index
        kinds, zones = scored.faults, {}
        for key in np.unique(keys[judged] if focus.sections else keys[judged][:1]).tolist():
            inside = judged & (keys == key)
            faults = {k: m for k, mask in kinds.items() if (m := mask & inside).any()}
            measured = inside & np.isfinite(scores.score)
            error = float(scores.score.max(initial=NO_DISTANCE, where=measured))
            measured &= scores.score == error
            zones[key] = Zone(
                error,
                witness(outcome, scores, measured, self.layout) if error >= 0 else None,
                counts={kind: int(mask.sum()) for kind, mask in faults.items()},
                firsts={
                    kind: witness(outcome, scores, mask, self.layout)
                    for kind, mask in faults.items()
                },
            )
        count, undecided = int(judged.sum()), int(scores.undecided.sum())
        output = ScoredOutput(
            outcome.operands.family, outcome, scores, outcome.output >= self.scorer.outputs
        )
        return Tally(
            count=count,
            undecided=undecided,
            undefined=got.size - count - undecided,
            zones=zones,
            array_scores=ArrayScores.of(output) if count or not got.size else None,
        )


@dataclass(frozen=True)
class Scored:
    """What a section's `picks` gets."""

    scorer: Scorer
    outcome: Outcome
    scores: Scores
    layout: Layout | None = None

    @property
    def faults(self) -> dict[FaultKind, Array]:
        """By kind, the results that no distance describes."""
        got, faulty = self.outcome.got.reshape(self.outcome.shape), np.isinf(self.scores.score)
        if not formats.is_inexact(got.dtype):
            return {"wrong": faulty}
        nan = np.isnan(got) | np.isnan(self.scores.want)
        return {"nan": faulty & nan, "inf": faulty & ~nan}

    @property
    def quantities(self) -> dict[str, Array]:
        """What a region can speak of, for each result."""
        want = self.scores.want.reshape(1, -1)
        facts = self.layout.quantities if self.layout else {}
        return {"want": want} | {k: np.broadcast_to(v, want.shape) for k, v in facts.items()}


def witness(
    outcome: Outcome, scores: Scores, ranking: Array, layout: Layout | None = None
) -> Witness:
    index = tuple(map(int, np.unravel_index(ranking.argmax(), ranking.shape)))
    got: Any = outcome.got.reshape(outcome.shape)[index]
    want: Any = scores.want[index]
    score = float(scores.score[index])
    if got.dtype in formats.FORMATS:
        want = formats.rounded(want, got.dtype)[()]
    assert isinstance(outcome.operands, Drawn)
    return Witness(
        inputs=(),
        got=got,
        want=want,
        ulp=score if np.isfinite(score) else None,
        index=index,
        place=f"element {list(index)}, on {outcome.operands.family} inputs"
        + (f" of {layout}" if layout else ""),
    )
