"""The metric of array functions: scores each output and tallies it, as multiples of the rounding noise."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.engine.inputs.families import Drawn
from xla_ops.engine.metrics.array_scores import ArrayScores, ScoredOutput, Scores
from xla_ops.engine.metrics.far_scales import at_a_far_scale
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.output import Output
from xla_ops.engine.metrics.scorer import Scorer
from xla_ops.engine.metrics.scores import scores_of
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally, Zone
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
        output = Output(
            self.scorer.call_at(outcome.operands),
            outcome.output,
            outcome.got.reshape(outcome.shape),
        )
        scores = at_a_far_scale(output) if outcome.operands.exponent else scores_of(output)
        self.scorer.has_failed |= scores.cause is not None
        self.scorer.has_gap |= scores.has_gap
        return scores

    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        scores, got = self._scores(outcome), outcome.got.reshape(outcome.shape)
        judged = scores.score >= 0
        assert isinstance(outcome.operands, Drawn)
        if outcome.operands.exponent and scores.cause is None:
            # Operands that only probe the range are not counted, unless they show a failure.
            return Tally()
        keys = np.zeros(got.shape, np.int64)
        scored = Scored(self.scorer, outcome, scores, self.layout)
        for index, section in enumerate(focus.sections):
            inside = section.region.contains(scored.quantities)
            if section.picks and (inside.any() or not got.size):
                inside = section.picks(scored, inside)
            keys |= inside.reshape(got.shape).astype(np.int64) << index
        kinds, zones = scored.faults, {}
        for key in np.unique(keys[judged] if focus.sections else keys[judged][:1]).tolist():
            inside = judged & (keys == key)
            faults = {k: m for k, mask in kinds.items() if (m := mask & inside).any()}
            errors = np.where(inside & np.isfinite(scores.score), scores.score, NO_DISTANCE)
            zones[key] = Zone(
                float(errors.max()),
                witness(outcome, scores, errors, self.layout) if errors.max() >= 0 else None,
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
        nan = np.isnan(formats.widen(got)) | np.isnan(self.scores.want)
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
