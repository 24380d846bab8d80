"""Runs one case of a check, and gives it a verdict by holding it against a config.

`check` makes a `Job` for each case and sends it to a worker. A case passes if it keeps its bound,
and is `known` if a deviation in the config covers each of its findings. A case that the compiler
refuses fails, unless the config lists it as unsupported.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from xla_ops import catalog
from xla_ops.catalog.layouts import Layout
from xla_ops.conformance import array_drafts, drafts, reproducers, shrinking, tallies
from xla_ops.conformance.budget import Budget
from xla_ops.conformance.cases import Case, Function, absence, experiment_of, forms_of, inputs_of
from xla_ops.conformance.config import Config
from xla_ops.conformance.forms import Forms, usual_dtype
from xla_ops.conformance.unsupported import Unsupported
from xla_ops.engine.experiment import Experiment, NothingJudged
from xla_ops.engine.targets import accuracy
from xla_ops.engine.targets.devices import find_device, refusal, why_unsupported
from xla_ops.engine.targets.foreign import XLA, Refused, first_line, name_of
from xla_ops.numbers import notation
from xla_ops.records import shell
from xla_ops.records.measurements import Measurement
from xla_ops.records.results import Result, Verdict, verdict_of


@dataclass(frozen=True)
class Job:
    """All that another process needs to run a case."""

    case: Case
    config: Config
    platform: str | None
    implementation: Function | None
    """What runs in place of the op, if its record in the selecting process says so."""
    seed: int = 0
    drafting: bool = False
    """Whether a failing case is run once more, to draft its deviations."""
    backend: Any = XLA

    @property
    def is_collective(self) -> bool:
        return catalog.ALL[self.case.op].is_collective

    def run(self) -> Result:
        start = time.perf_counter()
        result = self._judge()
        return structs.replace(result, seconds=round(time.perf_counter() - start, 3))

    def _judge(self) -> Result:
        case, op = self.case, catalog.ALL[self.case.op]
        device = find_device(self.platform, self.backend)
        unsupported = self.config.listing(op, case.dtype, case.variant)
        try:
            if reason := absence(case, device):
                return self.result("skipped", reason=reason)
            if unsupported and not unsupported.run:
                return self.result(
                    "skipped", reason=f"unsupported, and not run: {unsupported.reason}"
                )
            if reason := why_unsupported(device, case.dtype) or why_unsupported(
                device, op.result(case.dtype)
            ):
                return self._refused(reason, unsupported)
            if unsupported and op.has_forms:
                return self._measure_listed_forms(device, unsupported)
            result = self._measure(device)
        except Exception as error:
            return self._after(error, device, unsupported)
        return _now_compiles(result, unsupported) if unsupported else result

    def _measure_listed_forms(self, device: Any, unsupported: Unsupported) -> Result:
        """Judges the forms that the device takes, since a skip would hide what they give."""
        refusals: list[Exception] = []
        forms = replace(self._forms(device), refusals=refusals)
        try:
            result = self._measure(device, forms.experiment())
        except NothingJudged:
            if not refusals:
                raise
            return self._refused(first_line(refusals[0]), unsupported)
        if not refusals:
            # The other cases of an op try too few forms to show that all of them compile.
            is_usual = forms.dtype == usual_dtype(forms.op) and forms.context == "jit"
            return _now_compiles(result, unsupported) if is_usual else result
        note = f"{len(refusals)} of its forms are unsupported: {unsupported.reason}"
        return structs.replace(result, note="; ".join(filter(None, [result.note, note])))

    def _after(self, error: Exception, device: Any, unsupported: Unsupported | None) -> Result:
        """Tells a case that the device refuses from one that went wrong in another way."""
        case, op = self.case, catalog.ALL[self.case.op]
        is_the_devices = isinstance(error, shrinking.REFUSALS)
        if op.has_forms and is_the_devices and (found := shrinking.refusal(self._forms(device))):
            refused = self._refused(found.reason, None)
            return structs.replace(refused, drafts=found.attributes if self.drafting else ())
        if isinstance(error, Refused):
            if device.has_run.is_set():
                # A skip would hide what the other programs gave.
                return self.result("error", reason=f"only some of its programs ran. {error}")
            return self._refused(str(error), unsupported)
        # XLA has no error of its own for a refusal, so the op is compiled once more, alone.
        if op.elementwise and not case.rounded:
            function = accuracy.in_mode(op.name, case.mode) if case.mode else self._function()
            if reason := refusal(device, function, op.operands(case.dtype)):
                return self._refused(reason, unsupported)
        return self.result("error", reason=f"{type(error).__name__}: {error}")

    def _forms(self, device: Any) -> Forms:
        return forms_of(self._case(), self._function(), device, self.seed)

    def _case(self) -> Case:
        case = self.case
        left_out = self.config.left_out(catalog.ALL[case.op], case.dtype, case.variant)
        return replace(case, left_out=left_out)

    def _function(self) -> Function:
        return self.implementation or catalog.ALL[self.case.op].function

    def _refused(self, reason: str, unsupported: Unsupported | None) -> Result:
        if unsupported:
            return self.result("skipped", reason=f"unsupported: {unsupported.reason}\n{reason}")
        advice = (
            "No config can list a rounded op as unsupported."
            if self.case.rounded
            else "The config does not list it as unsupported; --suggest-config drafts the entry."
        )
        return self.result("fail", reason=f"{reason}\n{advice}")

    def _measure(self, device: Any, experiment: Experiment | None = None) -> Result:
        case, op = self.case, catalog.ALL[self.case.op]
        budget = self.config.budget(op, case.dtype, case.variant)
        experiment = experiment or experiment_of(self._case(), self._function(), device, self.seed)
        remembering = tallies.remembering(experiment, case, self.config)
        measurement, findings = budget.hold(replace(remembering, digests=True))
        if measurement.undecided:
            reason = f"the right result is undecided at {measurement.undecided:,} inputs"
            return self.result("error", measurement, reason=reason)
        verdict = verdict_of(findings)
        drafted: Sequence[str] = ()
        if verdict == "fail" and op.has_forms:
            if shrunk := [*shrinking.failures(self._forms(device), budget)]:
                findings = [*(f for f, _ in shrunk), *(f for f in findings if f.cause)]
                drafted = [keys for _, keys in shrunk]
        elif verdict == "fail" and self.drafting and not op.rounded_product:
            drafted = (drafts if op.elementwise else array_drafts).describe(experiment, budget)
        return self.result(
            verdict,
            measurement,
            findings=reproducers.attached(findings, experiment, budget, self._writer(experiment)),
            stale=tuple(_stale_deviations(experiment, budget)),
            drafts=tuple(drafted) if self.drafting else (),
        )

    def result(
        self, verdict: Verdict, measured: Measurement | None = None, **overrides: Any
    ) -> Result:
        case = self.case
        overrides |= {"op": case.op, "dtype": case.dtype.name, "context": case.variant}
        overrides["backend"] = name_of(self.backend)
        overrides["bound"] = self.config.bound(catalog.ALL[case.op], case.dtype, case.variant)
        fields = structs.asdict(measured) if measured else {}
        return Result(id=case.id, verdict=verdict, **fields | overrides)

    def _writer(self, experiment: Experiment) -> reproducers.Writer:
        """Returns what writes the shell command that reproduces a finding of this case."""
        case, platform = self.case, experiment.target.device.platform
        backend = name_of(self.backend)
        words = [case.op, "--dtype", case.dtype.name]
        words += ["--platform", platform] if backend == XLA else ["--backend", backend]
        if case.rounded or case.mode or not catalog.ALL[case.op].elementwise:
            if case.depth != "quick" and (case.rounded or not case.mode):
                words += ["--depth", case.depth]
            if self.seed:
                words += ["--seed", str(self.seed)]
            if case.rounded:
                return lambda *_: shell.command(["xla-ops", "check", "--rounded", "--op", *words])
            if self.config.name not in (platform, backend):
                words += ["--config", self.config.name]
            # With --strict, a known deviation shows too.
            return lambda *_: shell.command(["xla-ops", "check", "--op", *words, "--strict"])
        if case.gradient is not None:
            words += ["--derivative", str(case.gradient)]
        inputs = [
            "--inputs",
            str(inputs_of(case, experiment.target.device)),
            "--seed",
            str(self.seed),
        ]
        return reproducers.as_command(experiment, words, inputs)


def _now_compiles(result: Result, unsupported: Unsupported) -> Result:
    note = f"It now compiles, though the config lists it as unsupported: {unsupported.reason}"
    return structs.replace(result, stale=(*result.stale, note))


def _stale_deviations(experiment: Experiment, budget: Budget) -> Iterator[str]:
    without_deviations = replace(budget, exemptions=())
    for exemption in budget.exemptions:
        if exemption.witness and not without_deviations.hold(experiment.at(exemption.witness))[1]:
            place = ", ".join(
                str(w) if isinstance(w, Layout) else notation.decimal(w) for w in exemption.witness
            )
            yield f"The witness {place} of this deviation no longer fails: {exemption.cause}"
