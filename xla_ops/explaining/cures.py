"""Tries changes on a function, and keeps those that cut its error and break no other input.

Each changed function runs on the device, and is held against the true values of the original: first at
the input that failed, and then on all of `compare`'s families.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from xla_ops.engine import status
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.array_experiment import Setup
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.families import Families
from xla_ops.engine.metrics.array_scores import LIMIT
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.noise import Noise
from xla_ops.engine.programs import Mismatch
from xla_ops.engine.references.array_formula import ArrayFormula, traced
from xla_ops.engine.references.evaluation import Evaluation
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import Caller
from xla_ops.errors import UsageError
from xla_ops.explaining import changes
from xla_ops.explaining.changes import Change
from xla_ops.explaining.discrepancy import Discrepancy
from xla_ops.explaining.replay import relative_error
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array
from xla_ops.program import jaxprs, origins, reader
from xla_ops.records.explanations import Cause, Explanation

# A change must make the error this many times smaller, which chance seldom does.
_LEAST_GAIN = 4
# An error of this many roundings of the result is left alone.
_GOOD_ROUNDINGS = 16
# Float64 is slow or missing on accelerators, so it is not tried once the error is this much smaller.
_GAIN_WITHOUT_FLOAT64 = 30
_MOST_LOCAL_CHANGES = 8
# Up to this much work, the families take under a minute. A failing test waits a few seconds.
_MAX_WORK, _BRIEF_WORK = 1 << 26, 1 << 19
# Each changed function is compiled anew, so together they may have only so many equations.
_MOST_COMPILED = 1000
_NOTHING_HELPS = (
    "No cure is shown, since no change that was tried cut the error and kept other inputs right."
)
_TOO_LARGE = (
    "No cure was tried, since that takes too long at this size. Try `explain` on smaller arrays."
)


def with_cures(
    found: Explanation,
    setup: Setup,
    arguments: Arguments,
    discrepancy: Discrepancy,
    *,
    brief: bool,
    context: str = "jit",
) -> Explanation:
    """The explanation with its `fixed` and the cure of each cause, or with the reason why it has none."""
    causes = [cause for cause in found.causes if cause.kind != "different mathematics"]
    if not (causes and discrepancy.failures):
        return found
    # What JAX has to say of a change that the user never made would only confuse.
    with discrepancy.scope(), warnings.catch_warnings(action="ignore"):
        try:
            trials = _Trials(setup, arguments, discrepancy, context)
            if not trials.left or trials.formula.work > (_BRIEF_WORK if brief else _MAX_WORK):
                return replace(found, why_no_cure=_TOO_LARGE)
            status.say("trying cures")
            gains = _search(trials, causes)
        except UsageError as refusal:
            return replace(
                found, why_no_cure=notation.printable(f"No cure could be tried: {refusal}.")
            )
    if not gains:
        return replace(found, why_no_cure=_NOTHING_HELPS)

    def cured(cause: Cause) -> Cause:
        own = [each for each in gains if cause in causes and each.lines & changes.lines_of(cause)]
        text, gain = "; ".join(each.text for each in own), math.prod(gains[each] for each in own)
        return replace(cause, cure=text, cure_gain=gain) if own else cause

    fixed = changes.applied(setup.fn, [*gains], trials.caller)
    return replace(found, causes=[*map(cured, found.causes)], fixed=fixed)


def _search(trials: "_Trials", causes: Sequence[Cause]) -> dict[Change, float]:
    """The changes to make, each with its gain over those before it."""
    gains: dict[Change, float] = {}
    error = trials.error(trials.original)

    def attempt(change: Change) -> None:
        nonlocal error
        if not trials.left or error == 0 or (gains and error < trials.good_error):
            return
        # Widening the whole function takes the place of widening a part of it.
        replaced = [x for x in gains if x.widens_to and x.widens_to == change.widens_to]
        made = [*(each for each in gains if each not in replaced), change]
        if (
            not (call := trials.changed(made))
            or (after := trials.error(call)) * _LEAST_GAIN > error
        ):
            return
        # A guard is other mathematics, so it must make the result right, and not merely finite.
        if not change.is_exact and after > trials.good_error:
            return
        if not trials.breaks_an_input(call, is_exact=all(each.is_exact for each in made)):
            gain = error / after if after else math.inf
            gains[change], error = gain * math.prod(map(gains.pop, replaced)), after

    jaxpr = trials.forward_jaxpr
    for change in changes.local_changes(jaxpr, causes, trials.caller)[:_MOST_LOCAL_CHANGES]:
        attempt(change)
    equations = reader.read(jaxpr).all_equations()
    sizes = [x.dtype.itemsize for each in equations for x in each.variables if x.is_float]
    sizes += [2 for each in equations if each.name == "reduce_precision"]
    for dtype in (formats.FLOAT32, formats.FLOAT64):
        is_spared = dtype == formats.FLOAT64 and math.prod(gains.values()) > _GAIN_WITHOUT_FLOAT64
        if min(sizes, default=8) < dtype.itemsize and not is_spared:
            for change in changes.widenings(causes, dtype):
                attempt(change)
    return gains


class _Trials:
    def __init__(self, setup: Setup, arguments: Arguments, discrepancy: Discrepancy, context: str):
        self._setup, self._arguments = replace(setup, hard=True), arguments
        self._discrepancy, self._context = discrepancy, context
        self.caller = origins.here()
        self.formula = ArrayFormula.of(discrepancy.traced, setup.on_device)
        self.left = _MOST_COMPILED // max(len(self.formula.program.all_equations()), 1)
        """How many more changed functions may be tried."""

    @cached_property
    def _experiment(self) -> Experiment:
        return self._setup.experiment(self._arguments)[0]

    @cached_property
    def forward_jaxpr(self) -> jaxprs.Jaxpr:
        flat = self._arguments.flat(self._setup.fn)
        return traced(flat, self._arguments.specs, self._setup.name)[0].jaxpr

    @cached_property
    def original(self) -> Caller:
        return self._caller(self._experiment)

    def changed(self, made: Sequence[Change]) -> Caller | None:
        """None if JAX or the device refuses the changed function, as for a dtype that a kernel lacks."""
        self.left -= 1
        fn = changes.applied(self._setup.fn, made, self.caller)
        like = self._setup.like or self._setup.fn
        try:
            call = self._caller(
                replace(self._setup, fn=fn, like=like).experiment(self._arguments)[0]
            )
            call(self._discrepancy.operands)
        except (UsageError, Mismatch):
            return None
        return call

    def _caller(self, experiment: Experiment) -> Caller:
        return replace(experiment.target, context=self._context).caller(experiment.inputs.length)

    @cached_property
    def _want(self) -> Array:
        """In a gradient, a zero cotangent wins over the NaN or the infinity of a masked slope."""
        want = self._discrepancy.want
        equations = self.formula.program.all_equations()
        if np.isfinite(want).all() or not any(each.origin.is_backward for each in equations):
            return want
        operands = self._discrepancy.operands
        masked = Evaluation(self.formula, operands, "always", extended=True).values
        return np.where(np.isfinite(want), want, self._discrepancy.at_failures(masked))

    @cached_property
    def _dtypes(self) -> set[formats.DType]:
        avals = self._discrepancy.traced.out_avals
        return {avals[each.output].dtype for each in self._discrepancy.failures}

    @cached_property
    def good_error(self) -> float:
        fmts = map(formats.FORMATS.get, self._dtypes)
        return _GOOD_ROUNDINGS * max((2.0**-fmt.precision for fmt in fmts if fmt), default=0)

    def _at_failures(self, call: Caller) -> Array:
        return self._discrepancy.at_failures([x.got for x in call(self._discrepancy.operands)])

    @cached_property
    def _scale(self) -> Array:
        """What errors are measured against: the true value, or the original's error if that is larger."""
        error = abs(self._at_failures(self.original) - self._want)
        return np.where(np.isfinite(error) & (error > abs(self._want)), error, abs(self._want))

    def error(self, call: Caller) -> float:
        """The mean relative error of the elements that failed. A wrong NaN or infinity counts as 2."""
        got = self._at_failures(call)
        capped, error = relative_error(got, self._want), abs(got - self._want) / self._scale
        # XLA may flush a subnormal result to zero, and no change to the function helps that.
        tiny = np.finfo(np.float64 if formats.FLOAT64 in self._dtypes else np.float32).tiny
        capped = np.where((got == 0) & (abs(self._want) < tiny), 0, capped)
        is_measured = (capped > 0) & (capped < 2) & (self._scale > 0)
        return self._discrepancy.mean(np.where(is_measured, error.astype(float), capped))

    def breaks_an_input(self, call: Caller, *, is_exact: bool) -> bool:
        """Whether on some family an element that passed is not finite, or over twice as many fail.

        So a family that passed must still pass, and one that fails for another reason may vary a little.
        An infinite true value is a pole, or an overflow in the reference. A function that `is_exact`
        over the reals may give the other infinity there, or the finite value, but no NaN. Any other
        function must not hide a NaN or an infinity behind a wrong number.
        """
        inputs, metric = self._experiment.inputs, self._experiment.metric
        assert isinstance(inputs, Families) and isinstance(metric, Noise)
        metric.scorer.is_brief = True

        def scores(outcome: Outcome) -> Array:
            found = metric.tally(outcome, Focus([])).array_scores
            if found is None:
                return np.zeros(outcome.got.size)
            judged = found.worst.scores
            is_excused = is_exact & np.isinf(judged.want).ravel() & (outcome.got == outcome.got)
            return np.where(is_excused, 0, judged.score.ravel())

        for operands in replace(inputs, climbs=lambda: True, works_ahead=False).chunks():
            pairs = [*zip(self.original(operands), call(operands), strict=True)]
            if all(old.got.tobytes() == new.got.tobytes() for old, new in pairs):
                continue
            after = np.concatenate([scores(new) for _, new in pairs])
            if failing := np.sum(after > LIMIT):
                before = np.concatenate([scores(old) for old, _ in pairs])
                is_lost = np.isinf(after) & (before <= LIMIT)
                if not is_exact:
                    is_lost |= np.isinf(before) & np.isfinite(after) & (after > LIMIT)
                if is_lost.any() or failing > 2 * np.sum(before > LIMIT):
                    return True
        return False
