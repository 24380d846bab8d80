"""Shrinks each failure of a structural op to a small form, and writes that as a StableHLO module.

A step of the search resets an attribute, or shortens or removes an axis, and is kept if the form
still fails. What is left says which attributes the fault needs, so it is also the draft of a
deviation.
"""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
from msgspec import structs

from xla_ops.conformance.budget import Budget
from xla_ops.conformance.forms import Forms, Trial
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.targets import modules
from xla_ops.engine.targets.foreign import Faulted, Refused, first_line
from xla_ops.records.measurements import Finding

# Each step of the search is a compilation.
_MAX_STEPS = 80
_MAX_FAILURES = 4
REFUSALS = (Refused, Faulted, jax.errors.JaxRuntimeError)


def failures(forms: Forms, budget: Budget) -> Iterator[tuple[Finding, str]]:
    """A small finding for each failure that needs other attributes, and the keys of its deviation."""

    def findings(trial: Trial) -> list[Finding]:
        tally: Tally = forms.experiment_of(trial).run(budget.focus())
        return [finding for finding in budget.findings(tally, "noise") if not finding.cause]

    def fails(trial: Trial) -> bool:
        try:
            return bool(findings(trial))
        except Exception:
            # A step that fails in another way is no smaller case of this failure.
            return False

    def is_explained(trial: Trial) -> bool:
        return any(trial.layout.has(small.layout.attributes) for small in found)

    found: list[Trial] = []
    for trial in forms.trials():
        if len(found) == _MAX_FAILURES:
            return
        if is_explained(trial) or not fails(trial):
            continue
        small = _shrunk(forms, trial, fails)
        # A result that is read from stray memory may be right by chance.
        if not is_explained(small) and (shown := findings(small)):
            found.append(small)
            yield structs.replace(shown[0], module=_module(forms, small)), _deviation(small, shown)


class Refusal(NamedTuple):
    reason: str
    attributes: tuple[str, ...]
    """Of a small form that is refused."""


def refusal(forms: Forms) -> Refusal | None:
    """None if the device takes every form."""

    def error(trial: Trial) -> Exception | None:
        try:
            target = forms.experiment_of(trial).target
            with target.scope():
                target.caller(0)(trial.arguments)
        except Exception as error:
            return error if isinstance(error, REFUSALS) else None
        return None

    if (first := next(filter(error, forms.trials()), None)) is None:
        return None
    small = _shrunk(forms, first, lambda trial: bool(error(trial)))
    if (raised := error(small)) is None:
        return None
    return Refusal(f"for {small.layout}: {first_line(raised)}", small.layout.attributes)


def _shrunk(forms: Forms, trial: Trial, fails: Callable[[Trial], bool]) -> Trial:
    tried = {str(trial.layout)}

    def is_a_step(simpler: Trial | None) -> bool:
        if not simpler or str(simpler.layout) in tried or len(tried) > _MAX_STEPS:
            return False
        tried.add(str(simpler.layout))
        return not forms.is_left_out(simpler) and fails(simpler)

    while simpler := next(filter(is_a_step, _simpler(forms, trial)), None):
        trial = simpler
    return trial


def _simpler(forms: Forms, trial: Trial) -> Iterator[Trial | None]:
    (shape,), numbered = trial.layout.shapes, {**trial.numbered}
    for name in filter(numbered.get, numbered):
        yield forms.at(shape, numbered | {name: 0})
    for axis, length in enumerate(shape):
        yield forms.at((*shape[:axis], *shape[axis + 1 :]), numbered)
        for shorter in (1, 2, 4, length // 8, length // 2, length - 1 if length < 9 else 0):
            if 0 < shorter < length:
                yield forms.at((*shape[:axis], shorter, *shape[axis + 1 :]), numbered)
    for name, number in numbered.items():
        yield from (forms.at(shape, numbered | {name: earlier}) for earlier in range(1, number))


def _module(forms: Forms, trial: Trial) -> str:
    with forms.experiment_of(trial).target.scope():
        title = f"{forms.op.name} in {forms.dtype}, {trial.layout}"
        return modules.stand_alone(title, trial.function, trial.arguments, trial.metric.want)


def _deviation(trial: Trial, findings: list[Finding]) -> str:
    lines = [f"attributes = {json.dumps(trial.layout.attributes)}"]
    if kinds := [finding.kind for finding in findings if finding.kind != "noise"]:
        lines.append(f"faults = {json.dumps(kinds)}  # Any such result passes.")
    lines += (f"max_ulp = {2 * f.witness.ulp:.2g}" for f in findings if f.witness.ulp)
    return "\n".join([*lines, f"witness = {json.dumps([str(trial.layout)])}"])
