"""Judges each output of an array function, by three questions.

1. Is it the same mathematics? The function's own equations are held against the formula's, both over
   the reals (`gap`). A failure is `wrong`.
2. Does the result stay within what the problem must lose? It is held against the formula's noise
   (`tolerance`).
3. If not, did the device follow the function's equations? The result is held against their noise, in
   their own dtypes. If it did, the equations are `unstable`. If not, the compiler or device is `wrong`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from xla_ops.domains.arithmetic import Arithmetic
from xla_ops.domains.noise import InFormats
from xla_ops.engine.inputs.families import GIVEN, Drawn
from xla_ops.engine.metrics.array_scores import LIMIT, UNJUDGED, Evidence, Scores
from xla_ops.engine.metrics.gap import Gap, find_gap
from xla_ops.engine.metrics.gradients import slopes_at
from xla_ops.engine.metrics.tolerance import (
    NoiseScores,
    NoiseTest,
    distance,
    smallest_kept,
    usual_size,
)
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.references.evaluation import Evaluation, ZeroWins
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.program.program import UnsupportedEquation
from xla_ops.records.comparisons import FailureCause

# Between these powers of two, a gap or a broken gradient at any scale is a failure. The lower one is
# about 1e-12, the smallest epsilon in common use. Beyond them it only ends the range that holds.
_DEMANDED_SCALES = (-40, 20)
# This much work takes a few milliseconds.
_QUICK_WORK = 1 << 21
# Where the gap of a slow function is looked for. The others are scales at which an epsilon shows.
_TELLING_FAMILIES, _TELLING_EXPONENTS = (
    (GIVEN, "normal", "large", "constants", "zero row"),
    (-17, -40),
)


@dataclass(kw_only=True)
class Scorer:
    formula: ArrayFormula
    gradient: ArrayFormula | None = None
    """The formula's true backward pass. Its outputs follow the formula's."""
    own: ArrayFormula | None = None
    """The function's own equations, backward pass included. None if they cannot be read."""
    unreadable: str = ""
    """Why they cannot."""
    is_own_formula: bool = False
    """Whether the formula is the function itself, so that their values have no gap."""
    is_of_op: bool = False
    """Whether it judges an op in a check, which must also keep a NaN from spreading."""
    arithmetic: Callable[[DType, bool], Arithmetic]
    """What a sound function computes in, for an output of a dtype that is a gradient or not."""
    own_arithmetic: Arithmetic
    flushes: Callable[[DType], bool]
    is_brief: bool = False
    """Whether few samples will do throughout, as they do for an explanation."""
    has_failed: bool = False
    """Once it has, the remaining inputs are judged with fewer samples."""
    _masked_anyway: int = 0
    """How many values the formula masks by itself, as a causal attention does."""
    _call: "_Call | None" = field(default=None, repr=False)

    @property
    def outputs(self) -> int:
        """How many results the formula has. Any after those are gradients."""
        return len(self.formula.program.results)

    @property
    def own_is_slow(self) -> bool:
        """Whether the function's own equations take far longer to evaluate than the formula's, as a
        loop over single elements does. The gap is then looked for only on a few kinds of input."""
        formulas = self.formula.work + (self.gradient.work if self.gradient else 0)
        return self.own is not None and self.own.work > max(4 * formulas, _QUICK_WORK)

    def true_values(self, operands: Drawn) -> list[Array]:
        return self._at(operands).forward.values

    def usable(self, operands: Drawn) -> bool:
        """Whether made-up operands are within float64's range, and any -inf in them is a mask."""
        forward = self._at(operands).forward
        if forward.out_of_range or not operands.masks:
            self._masked_anyway = self._masked_anyway if operands.masks else forward.masked
            return not forward.out_of_range
        nans = sum(np.count_nonzero(value != value) for value in forward.values)
        if self.is_of_op:
            return 2 * nans <= sum(value.size for value in forward.values)
        return not nans and forward.masked > self._masked_anyway and not self.formula.is_elementwise

    @np.errstate(all="ignore")
    def scores(self, outcome: Outcome) -> Scores:
        assert isinstance(outcome.operands, Drawn)
        output = _Output(
            self._at(outcome.operands), outcome.output, outcome.got.reshape(outcome.shape)
        )
        scores = output.at_a_far_scale() if outcome.operands.exponent else output.scores()
        self.has_failed |= scores.cause is not None
        return scores

    def _at(self, operands: Drawn) -> "_Call":
        if self._call is None or self._call.operands is not operands:
            self._call = _Call(self, operands)
        return self._call


class _Call:
    """The evaluations at one input, which all outputs share. Each is made when it is first needed."""

    def __init__(self, scorer: Scorer, operands: Drawn):
        self.scorer, self.operands = scorer, operands
        self.is_given = operands.family.startswith(GIVEN)
        self.is_ordinary = self.is_given or operands.family.startswith("normal")
        self._formats: dict[tuple[Evaluation, bool, float], tuple[list[Array], InFormats]] = {}

    @cached_property
    def has_nan(self) -> bool:
        floats = (x for x in self.operands if x.dtype in formats.FORMATS)
        return any(np.isnan(formats.widen(x)).any() for x in floats)

    def _evaluated(self, formula: ArrayFormula, zero_wins: ZeroWins) -> Evaluation:
        return Evaluation(formula, self.operands, zero_wins, extended=self.is_ordinary)

    @cached_property
    def forward(self) -> Evaluation:
        return self._evaluated(self.scorer.formula, "over_infinity" if self.is_given else "never")

    @cached_property
    def backward(self) -> Evaluation:
        """A zero cotangent wins over the NaN of a branch that is not taken, unless there are true
        NaNs or made-up masks about, which a sound backward pass may spread."""
        assert self.scorer.gradient
        is_undefined = any(np.isnan(value).any() for value in self.forward.values)
        return self._evaluated(
            self.scorer.gradient, "never" if is_undefined or self.operands.masks else "always"
        )

    @cached_property
    def own(self) -> Evaluation | None:
        try:
            return self._evaluated(self.scorer.own, "never") if self.scorer.own else None
        except UnsupportedEquation as error:
            self.scorer.own, self.scorer.unreadable = None, error.what
            return None

    def in_formats(
        self, evaluation: Evaluation, *, rounds: bool = False, headroom: float = 1
    ) -> tuple[list[Array], InFormats]:
        """The function's values in its own dtypes, or the formula's in that of the arguments."""
        if (key := (evaluation, rounds, headroom)) not in self._formats:
            fmts = [formats.FORMATS[x.dtype] for x in self.operands if x.dtype in formats.FLOATS]
            fmt = min(fmts, key=lambda each: each.max, default=formats.FORMATS[formats.FLOAT32])
            observer = InFormats(
                None if evaluation is self.own else fmt,
                rounds=rounds,
                headroom=min(headroom, fmt.max**0.125),
            )
            self._formats[key] = evaluation.observed(observer), observer
        return self._formats[key]


class _Output:
    """One output of one call."""

    def __init__(self, call: _Call, number: int, got: Array):
        self.call, self.scorer, self.number, self.got = call, call.scorer, number, got
        self.wide, self.fmt = formats.widen(got), formats.FORMATS.get(got.dtype)
        self.is_gradient = number >= self.scorer.outputs
        self.formula = call.backward if self.is_gradient else call.forward
        self.index = number - self.scorer.outputs if self.is_gradient else number
        """Of this output among those of `formula`."""
        self.true = self.formula.values[self.index]
        self.undecided = ~np.isfinite(self.true) & self.formula.out_of_range
        self.judged = np.isfinite(self.true)
        self.want = self.own_want = self.true
        """The right values that are nearest to the result, and to the function's own over the reals."""

    def scores(self) -> Scores:
        call = self.call
        if self.is_gradient and call.has_nan:
            return self._unjudged()
        # A NaN that the caller did not give may spread, as through a product with a one-hot matrix.
        spreads_nan = False
        if call.has_nan and not (call.is_given or self.scorer.is_of_op) and self.fmt:
            spreads_nan = bool((self.judged & np.isnan(self.wide)).any())
            self.judged &= ~np.isnan(self.wide)
        if self.is_gradient and (call.is_given or call.operands.has_ties):
            self._allow_for_kinks()
        scores = self._finite_scores()
        if scores.cause and self.is_gradient and self.want is self.true and self._allow_for_kinks():
            scores = self._finite_scores()
        score = scores.score if self.is_gradient else self._with_special_values(scores.score)
        score, cause = np.where(scores.undecided, UNJUDGED, score), scores.cause
        if not (score > LIMIT).any():
            cause = None
        elif cause is None:
            cause = partial(self._cause_of_special, score > LIMIT)
        return replace(scores, score=score, cause=cause, spreads_nan=spreads_nan)

    def _unjudged(self) -> Scores:
        nowhere = np.zeros(self.got.shape, bool)
        return Scores(want=self.true, score=nowhere + UNJUDGED, undecided=nowhere)

    def _allow_for_kinks(self) -> bool:
        """Takes the right slopes that are nearest. Returns whether that changes anything."""
        slopes = slopes_at(self.formula, self.index, self.scorer.formula.is_elementwise)
        was_judged, self.judged = self.judged, self.judged & slopes.exists
        self.want = np.where(self.judged, slopes.nearest(self.wide), self.true)
        if self.call.own:
            self.own_want = np.where(
                self.judged, slopes.nearest(self.call.own.values[self.number]), self.true
            )
        return bool(
            (
                was_judged & ~(self.judged & (slopes.low == self.true) & (slopes.high == self.true))
            ).any()
        )

    def _finite_scores(self) -> Scores:
        gap = self._gap()
        if gap and gap.exceeds.any():
            return self._failing_by(gap)
        scored = self._against_formula()
        score, undecided = scored.score, self.undecided | scored.unsure
        failing = (score > LIMIT) & ~undecided
        cause: Callable[[], FailureCause] | None = (
            partial(self._cause, failing) if failing.any() else None
        )
        if cause is None and self.call.is_ordinary and self._may_hide_a_device_fault():
            own_score = self._against_own_equations(self.judged, is_brief=False)
            if (own_score > LIMIT).any():
                score, cause = (
                    np.where(self.judged, np.maximum(score, own_score), score),
                    lambda: "device",
                )
        usual = usual_size(self.want)
        return Scores(
            want=self.want,
            score=score,
            undecided=undecided,
            cause=cause,
            evidence=self._evidence(scored, gap, usual),
            approximation=_largest_share(gap.size, self.want, usual, np.isfinite(gap.limit))
            if gap and self.call.is_ordinary
            else 0.0,
        )

    def _failing_by(self, gap: Gap) -> Scores:
        score = np.where(self.judged, gap.score, UNJUDGED)
        return Scores(
            want=self.want,
            score=score,
            undecided=self.undecided,
            cause=lambda: "mathematics",
            has_gap=True,
        )

    def _gap(self, *, in_any_case: bool = False) -> Gap | None:
        """None if the function's own equations tell nothing here, or are not worth asking."""
        operands = self.call.operands
        is_telling = (
            operands.family.startswith(_TELLING_FAMILIES) or operands.exponent in _TELLING_EXPONENTS
        )
        if self.scorer.own_is_slow and not (
            in_any_case or (is_telling and not self.scorer.has_failed)
        ):
            return None
        is_same = self.scorer.is_own_formula and not self.is_gradient
        if is_same or self.call.has_nan or not (own := self.call.own) or own.out_of_range:
            return None
        judged = self.judged & ~(self.formula.out_of_range & (abs(self.true) < 1e-290))
        return find_gap(
            (own, self.number),
            (self.formula, self.index),
            self.got,
            self.own_want,
            judged,
            is_brief=self.scorer.has_failed and not in_any_case,
        )

    def _against_formula(self) -> NoiseScores:
        test = NoiseTest(
            evaluation=self.formula,
            output=self.index,
            arithmetic=self.scorer.arithmetic(self.got.dtype, self.is_gradient),
            capped=not self.is_gradient,
            flushes=self._flushes,
            is_brief=self.scorer.has_failed or self.scorer.is_brief,
        )
        return test.scored(self.got, self.want, self.judged)

    @property
    def _flushes(self) -> bool:
        return self.fmt is not None and self.scorer.flushes(self.got.dtype)

    def _may_hide_a_device_fault(self) -> bool:
        """Whether the formula is granted coarser arithmetic than the function may be asking for."""
        granted = self.scorer.arithmetic(self.got.dtype, self.is_gradient)
        return granted.intermediate > granted.finest and self.fmt is not None

    def _against_own_equations(self, among: Array, *, is_brief: bool = True) -> Array:
        """The scores against the function's own equations, in their own dtypes. They are `UNJUDGED`
        where those, once rounded, give no finite value or are as far off as the result."""
        own = self.call.own
        if own is None or own.out_of_range:
            return np.full(self.got.shape, UNJUDGED)
        value = own.values[self.number]
        test = NoiseTest(
            evaluation=own,
            output=self.number,
            arithmetic=self.scorer.own_arithmetic,
            capped=False,
            flushes=self._flushes,
            is_brief=is_brief,
        )
        score = test.scored(self.got, value, among & np.isfinite(value)).score
        if not (score > LIMIT).any():
            return score
        rounded = self.call.in_formats(own, rounds=True)[0][self.number]
        explained = ~np.isfinite(rounded) | (
            distance(self.got, value) <= 4 * abs(rounded.astype(float) - value)
        )
        spread = own.under_rounding(self.scorer.own_arithmetic, 2)[self.number]
        # Over the reals the equations are not the formula here, and the device is with the formula.
        is_artefact = 4 * distance(self.got, self.want) < distance(self.got, value)
        return np.where(explained | spread.left_domain | is_artefact, UNJUDGED, score)

    def _cause(self, failing: Array) -> FailureCause:
        """Why these elements lose more than the problem must."""
        if self.call.own is None:
            return self._cause_from_the_formula_alone(failing)
        if (gap := self._gap(in_any_case=True)) and _most(gap.exceeds, failing):
            return "mathematics"
        if not self.scorer.is_own_formula and _most(self._breaks_only_in_function(), failing):
            return "range"
        # Noise is sampled, so a few elements may seem beyond what the equations explain.
        unexplained = np.count_nonzero(self._against_own_equations(failing) > LIMIT)
        return "device" if 2 * unexplained > np.count_nonzero(failing) else "equations"

    def _cause_from_the_formula_alone(self, failing: Array) -> FailureCause:
        if self.scorer.is_of_op:
            return "unknown"
        arithmetic = self.scorer.arithmetic(self.got.dtype, self.is_gradient)
        test = NoiseTest(
            evaluation=self.formula,
            output=self.index,
            arithmetic=arithmetic,
            capped=False,
            flushes=self._flushes,
            is_brief=True,
        )
        explained = (test.scored(self.got, self.want, failing).score <= LIMIT) | self._breaks(
            self.formula, self.index
        )
        return "equations" if _most(explained, failing) else "unknown"

    def _breaks(self, evaluation: Evaluation, index: int, headroom: float = 1) -> Array:
        """Where overflow or underflow alone moves a program's value by over half of the result's error."""
        limited = self.call.in_formats(evaluation, headroom=headroom)[0][index].astype(float)
        return ~(
            abs(limited - self.want)
            < np.minimum(distance(self.got, self.want), abs(self.want) + usual_size(self.want)) / 2
        )

    def _breaks_only_in_function(self, headroom: float = 1) -> Array:
        own = self.call.own
        in_function = self._breaks(own, self.number) if own else ~np.isfinite(self.wide)
        return in_function & ~self._breaks(self.formula, self.index, headroom)

    def _with_special_values(self, score: Array) -> Array:
        """An infinity of the formula's must come out, and so must a NaN that a result depends on."""
        if not self.fmt or np.isfinite(self.true).all():
            return score
        is_right = (self.wide == self.true) | (np.isnan(self.wide) & (not self.fmt.has_inf))
        # In a check, a long product may underflow to zero before it meets a made-up infinity.
        if (self.call.has_nan or self.scorer.is_of_op) and not self.call.is_given:
            is_right |= np.isnan(self.wide)
        score = np.where(np.isinf(self.true), np.where(is_right, 0, np.inf), score)
        if self.call.has_nan:
            a, b, c = (values[self.index] for values in self.formula.without_nan)
            depends = np.isnan(self.true) & ~(_same(a, b) & _same(a, c))
            score = np.where(depends, np.where(np.isnan(self.wide), 0, np.inf), score)
        return score

    def _cause_of_special(self, failing: Array) -> FailureCause:
        if (own := self.call.own) is None:
            return "unknown"
        if not _most(_same(own.values[self.number], self.true), failing):
            return "mathematics"
        rounded = self.call.in_formats(own, rounds=True)[0][self.number]
        return "device" if _most(_same(rounded, self.true), failing) else "equations"

    def _evidence(self, scored: NoiseScores, gap: Gap | None, usual: float) -> Evidence:
        judged, size = scored.score >= 0, abs(self.want.astype(float))
        error, nonzero = distance(self.got, self.want), judged & ~scored.is_zero
        is_same = self.scorer.is_own_formula and not self.is_gradient
        # An index of 0 is as telling as any other.
        size = size if self.fmt else np.maximum(size, 1)
        return Evidence(
            nonzero=bool(nonzero.any()),
            sensitivity=float(((scored.tolerance + error) / size)[nonzero].min(initial=np.inf)),
            formula_sensitivity=float((gap.limit / size)[nonzero].min(initial=np.inf))
            if gap and not is_same
            else np.inf,
            max_abs=float(error[judged].max(initial=0)),
            max_rel=_largest_share(error, self.want, usual, judged),
        )

    def at_a_far_scale(self) -> Scores:
        """Looks only for gross faults, on inputs that were scaled toward an end of their format.

        Most faults there only end the range of inputs that holds, which `operands.limit` then says.
        """
        operands, exponent = self.call.operands, self.call.operands.exponent
        if operands.limit or self.formula.out_of_range or not self.fmt:
            return self._unjudged()
        error, least = distance(self.got, self.want), smallest_kept(self.fmt, self.want, True)
        is_gross = self.judged & (
            error > (abs(self.want) + usual_size(self.want)) / 4 + LIMIT * least
        )
        gap = self._gap()
        if gap and gap.exceeds.any() and self.is_gradient and self._allow_for_kinks():
            gap = self._gap()
        is_demanded = _DEMANDED_SCALES[0] <= exponent <= _DEMANDED_SCALES[1]
        if gap and gap.exceeds.any():
            # A finite mask such as -1e9 lets a few rows leak at such scores, in any sound kernel.
            is_widespread = _most(gap.exceeds, self.judged) and (
                is_demanded or not self.is_gradient
            )
            if is_demanded if exponent < 0 else is_widespread:
                return self._failing_by(gap)
            operands.limit = "it parts from the formula"
        elif is_gross.any():
            return self._broken_at_a_far_scale(is_gross, is_demanded)
        return self._unjudged()

    def _broken_at_a_far_scale(self, is_gross: Array, is_demanded: bool) -> Scores:
        operands, own = self.call.operands, self.call.own
        broken = is_gross & ~np.isfinite(self.wide)
        if own:
            broken |= is_gross & self._breaks(own, self.number)
        if not broken.any():
            # Rounding can flip a choice at such scales, and the noise knows whether it could here.
            if _most(is_gross, self.judged) and _most(
                self._against_formula().score > LIMIT, is_gross
            ):
                if self._cause(is_gross) in ("device", "unknown"):
                    return self.scores()
                operands.limit = "it loses its accuracy"
            return self._unjudged()
        # The formula must have room to spare, since a sound kernel may scale in another order.
        is_avoidable = self._breaks_only_in_function(headroom=2.0**8)
        is_demanded = (is_demanded or not self.is_gradient) and not self.scorer.is_own_formula
        if is_demanded and is_avoidable[broken].all():
            score = np.where(broken, np.inf, UNJUDGED)
            return Scores(
                want=self.want, score=score, undecided=broken & False, cause=lambda: "range"
            )
        observer = self.call.in_formats(own or self.formula)[1]
        overflows = operands.exponent > 0 or not observer.underflowed
        equation = observer.overflowed if overflows else observer.underflowed
        where = f" at {equation.origin.line}" if equation and equation.origin.line else ""
        what = f"`{equation.name}`{where}" if equation else "it"
        operands.limit = f"{what} {'overflows' if overflows else 'underflows'}"
        return self._unjudged()


def _most(mask: Array, among: Array) -> bool:
    return 2 * np.count_nonzero(mask & among) > np.count_nonzero(among)


def _same(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def _largest_share(error: Array, want: Array, usual: float, among: Array) -> float:
    shares = np.where(error > 0, error / (abs(want.astype(float)) + usual), 0)
    return float(shares[among].max(initial=0))
