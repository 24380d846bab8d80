"""Describes the failures of an op on whole arrays as a deviation would."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.conformance.budget import Budget
from xla_ops.conformance.drafts import FEW, outward
from xla_ops.conformance.lowerings import LOWERINGS, ArraySymptom
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.metric import Section
from xla_ops.engine.metrics.noise import Scored
from xla_ops.engine.metrics.regions import EVERYWHERE, OF_LAYOUTS
from xla_ops.numbers import notation
from xla_ops.numbers.formats import Array


class _Seen(NamedTuple):
    """The failures of one kind in one call."""

    layout: Layout
    score: float
    values: set[str]
    lowerings: set[str]
    """Those that give all of them."""


def describe(experiment: Experiment, budget: Budget) -> tuple[str, ...]:
    """Runs an experiment again, and gives TOML keys for each kind of failure."""
    fitting = [name for name, known in LOWERINGS.items() if experiment.target.name in known.ops]
    seen: dict[str, list[_Seen]] = defaultdict(list)

    def record(scored: Scored, inside: Array) -> Array:
        assert scored.layout
        for kind, mask in budget.array_shortfalls(scored).items():
            if mask.any():
                shown = {
                    n for n in fitting if ArraySymptom(lowerings=[n]).shown_by(scored)[mask].all()
                }
                values = {*map(notation.decimal, np.unique(scored.outcome.got[mask])[: FEW + 1])}
                score = float(scored.scores.score.ravel()[mask].max())
                seen[kind].append(_Seen(scored.layout, score, values, shown))
        return inside

    experiment.run(budget.focus(Section(EVERYWHERE, record)))
    return tuple(_keys(kind, calls) for kind, calls in seen.items())


def _keys(kind: str, calls: list[_Seen]) -> str:
    spans = {name: [call.layout.quantities[name] for call in calls] for name in OF_LAYOUTS}
    region = ", ".join(f"{name} = [{min(span)}, {max(span)}]" for name, span in spans.items())
    values = set().union(*(call.values for call in calls))
    if lowerings := set.intersection(*(call.lowerings for call in calls)):
        what = f'model = "{min(lowerings)}"'
    elif len(values) <= FEW:
        what = f"values = {json.dumps(sorted(values))}"
    elif kind == "noise":
        what = f"max_ulp = {outward(max(call.score for call in calls), 1)}"
    else:
        what = f'faults = ["{kind}"]  # Any such result passes.'
    return f'region = {{ {region} }}\n{what}\nwitness = ["{calls[0].layout}"]'
