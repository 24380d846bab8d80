"""Drafts deviations for a failing op on arrays, for `check --suggest-config`.

The case is run again, and each kind of failure becomes one entry whose region spans the failing
layouts (a layout is a choice of shapes and axis). The entry names a known lowering if one
reproduces every failure, or else lists the few values that came out, or else gives a limit.
"""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.conformance.budget import Budget
from xla_ops.conformance.drafts import MAX_LISTED_VALUES, outward
from xla_ops.conformance.lowerings import LOWERINGS, ArraySymptom
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.metric import Section
from xla_ops.engine.metrics.noise import Scored
from xla_ops.engine.metrics.regions import EVERYWHERE, LAYOUT_QUANTITIES
from xla_ops.numbers import notation
from xla_ops.numbers.formats import Array


class _CallFailures(NamedTuple):
    """The failures of one kind in one call."""

    layout: Layout
    score: float
    values: set[str]
    lowerings: set[str]
    """The names of the lowerings that reproduce all of these failures."""


def describe(experiment: Experiment, budget: Budget) -> tuple[str, ...]:
    """Runs an experiment again, and gives TOML keys for each kind of failure."""
    candidates = [name for name, known in LOWERINGS.items() if experiment.target.name in known.ops]
    calls_by_kind: dict[str, list[_CallFailures]] = defaultdict(list)

    def record(scored: Scored, inside: Array) -> Array:
        assert scored.layout
        for kind, mask in budget.failures(scored).items():
            if mask.any():
                lowerings = {
                    name
                    for name in candidates
                    if ArraySymptom(lowerings=[name]).shown_by(scored)[mask].all()
                }
                distinct = np.unique(scored.outcome.got[mask])[: MAX_LISTED_VALUES + 1]
                values = {*map(notation.decimal, distinct)}
                score = float(scored.scores.score.ravel()[mask].max())
                calls_by_kind[kind].append(_CallFailures(scored.layout, score, values, lowerings))
        return inside

    experiment.run(budget.focus(Section(EVERYWHERE, record)))
    return tuple(_keys(kind, calls) for kind, calls in calls_by_kind.items())


def _keys(kind: str, calls: list[_CallFailures]) -> str:
    spans = {name: [call.layout.quantities[name] for call in calls] for name in LAYOUT_QUANTITIES}
    region = ", ".join(f"{name} = [{min(span)}, {max(span)}]" for name, span in spans.items())
    values = set().union(*(call.values for call in calls))
    if lowerings := set.intersection(*(call.lowerings for call in calls)):
        symptom = f'model = "{min(lowerings)}"'
    elif len(values) <= MAX_LISTED_VALUES:
        symptom = f"values = {json.dumps(sorted(values))}"
    elif kind == "noise":
        symptom = f"max_ulp = {outward(max(call.score for call in calls), 1)}"
    else:
        symptom = f'faults = ["{kind}"]  # Any such result passes.'
    return f'region = {{ {region} }}\n{symptom}\nwitness = ["{calls[0].layout}"]'
