"""Scores each element of an array: its error, in units of what sound arithmetic would give.

With y the formula's value and u the result's unit roundoff, the unit is

    hypot(min(steps, cap), u y) + 2^-48 max|y| + the smallest number that the device keeps.

`steps` is how far y moves under the rounding of each step of the formula. `cap` is how far it moves
under the rounding of the inputs alone, plus what a long sum may add to values of y's usual size. So
a formula that loses more than its problem must does not excuse a kernel.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from xla_ops.domains.noise import SINGLE, Arithmetic
from xla_ops.engine.inputs.families import GIVEN, Drawn
from xla_ops.engine.metrics.array_scores import LIMIT, Scores
from xla_ops.engine.metrics.tally import NO_DISTANCE
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.references.evaluation import Evaluation, ZeroWins
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

# Samples of the noise, and the score up to which so few of them clear an element.
_STAGES = ((2, 3.0), (4, 4.0), (8, 5.0), (16, 6.0), (32, LIMIT))
_MANY_SAMPLES_ARE_CHEAP = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Scorer:
    formula: ArrayFormula
    outputs: int
    """How many results the formula has. Any after those are gradients."""
    gradient: ArrayFormula | None = None
    arithmetic: Callable[[DType, bool], Arithmetic]
    """For an output of a dtype, and whether that is a gradient."""
    flushes: Callable[[DType], bool]
    stop_sampling_above: float = np.inf
    """A score at which few samples of the noise will do. Not for a verdict."""
    _last: dict[str, Any] = field(default_factory=dict, repr=False)

    def usable(self, operands: Drawn) -> bool:
        """Whether drawn operands are within float64's range, and a mask means one to the formula."""
        found = self._evaluation(operands, self.formula)
        nans = sum(np.count_nonzero(value != value) for value in found.values)
        takes_masks = bool(2 * nans <= sum(value.size for value in found.values))
        return not found.out_of_range and (takes_masks or not operands.masks)

    def _evaluation(self, operands: Drawn, formula: ArrayFormula) -> Evaluation:
        if self._last.get("operands") is not operands:
            self._last.clear()
            self._last["operands"] = operands
        key, given = (
            "gradient" if formula is self.gradient else "values",
            operands.family.startswith(GIVEN),
        )
        if key not in self._last:
            zero_wins: ZeroWins = (
                "always" if key == "gradient" else "over_infinity" if given else "never"
            )
            own = operands[: formula.arity]
            extended = given or operands.family.startswith("normal")
            self._last[key] = Evaluation(formula, own, zero_wins, extended=extended)
        return self._last[key]

    def _once(self, name: str, work: Callable[[], Any]) -> Any:
        if name not in self._last:
            self._last[name] = work()
        return self._last[name]

    @np.errstate(all="ignore")
    def scores(self, outcome: Outcome, accumulator: float | None = None) -> Scores:
        operands, got = outcome.operands, outcome.got.reshape(outcome.shape)
        assert isinstance(operands, Drawn)
        forward = found = self._evaluation(operands, self.formula)
        number, has_nan = outcome.output, any(map(_has_nan, operands))
        if is_gradient := number >= self.outputs:
            assert self.gradient
            if has_nan or not all(np.isfinite(value).all() for value in forward.values):
                nothing = np.zeros(got.shape, bool)
                return Scores(
                    want=nothing * np.nan,
                    score=nothing + NO_DISTANCE,
                    as_written=nothing,
                    undecided=nothing,
                )
            found, number = self._evaluation(operands, self.gradient), number - self.outputs
        want, wide = found.values[number], formats.widen(got)
        arithmetic = self.arithmetic(got.dtype, is_gradient)
        arithmetic = replace(arithmetic, accumulator=accumulator or arithmetic.accumulator)
        finite = np.isfinite(want)
        undecided = ~finite & found.out_of_range
        usual = np.sqrt(np.mean(np.square(want[finite], dtype=float))) if finite.any() else 0.0
        if is_gradient:
            # At a kink or a tie there is no derivative.
            jump = self._once("jumps", found.jumps)[number]
            finite &= jump <= SINGLE * (usual + abs(want)) + 1e-30
        score, as_written, unsure = self._finite(
            found, number, arithmetic, got, finite, usual, capped=not is_gradient
        )
        undecided |= unsure
        if not is_gradient and got.dtype in formats.FORMATS:
            # Only given arrays are held to an infinity: a compensated sum, for one, makes it NaN.
            lenient = not (operands.family.startswith(GIVEN) and formats.FORMATS[got.dtype].has_inf)
            right = (wide == want) | (np.isnan(wide) & lenient)
            score = np.where(np.isinf(want), np.where(right, 0, np.inf), score)
            if has_nan:
                a, b, c = (values[number] for values in self._once("stand-ins", found.without_nan))
                depends = np.isnan(want) & ~(_same(a, b) & _same(a, c))
                score = np.where(depends, np.where(np.isnan(wide), 0, np.inf), score)
        score = np.where(undecided, NO_DISTANCE, score)
        if (score > LIMIT).any() and got.dtype in formats.FORMATS:
            fmt = min(
                (
                    formats.FORMATS[x.dtype]
                    for x in (*operands, got)
                    if x.dtype in formats.FORMATS and x.dtype.itemsize > 1
                ),
                key=lambda f: f.max,
                default=formats.FORMATS[formats.FLOAT32],
            )
            ranged = self._once(f"within {fmt.max} {is_gradient}", partial(found.within, fmt))[
                number
            ]
            near = abs(ranged - wide) <= abs(want - wide) / 2
            as_written |= finite & (~np.isfinite(ranged) | near)
        return Scores(want=want, score=score, as_written=as_written, undecided=undecided)

    def _finite(
        self,
        found: Evaluation,
        number: int,
        arithmetic: Arithmetic,
        got: Array,
        finite: Array,
        usual: float,
        *,
        capped: bool,
    ) -> tuple[Array, Array, Array]:
        """Where the value is finite: the scores, whether `steps` alone allows each, and whether the
        reference's own rounding is too large to say."""
        want, wide, fmt = found.values[number], formats.widen(got), formats.FORMATS.get(got.dtype)
        error = np.asarray(abs(wide.astype(float) - want))
        if fmt:
            # An overflow is as far off as the largest number would be.
            overflow = np.isinf(wide) if fmt.has_inf else np.isnan(wide)
            side = np.sign(wide if fmt.has_inf else want)
            error = np.where(overflow, np.maximum(fmt.max - side * want, 0), error)
            error = np.where(np.isnan(error), np.inf, error)
            rounding = 2.0**-fmt.precision * abs(want)
            if found.formula.is_one_sum and SINGLE < arithmetic.intermediate <= 2.0**-fmt.precision:
                # Its one rounding is the result's own, so it is held to a few of those.
                rounding, arithmetic = rounding / 2, replace(arithmetic, rounds_sums=False)
            if not capped and got.dtype == formats.FLOAT32:
                # A rule that starts from the rounded result, as in y (1 - y), loses a few bits more.
                rounding = 4 * rounding
            least = fmt.tiny if self.flushes(got.dtype) else fmt.smallest
            least += SINGLE**2 * abs(want[finite]).max(initial=0)
        else:
            error = np.where(wide == want, 0, np.maximum(error, 1))
            rounding, least, capped = np.zeros(got.shape), 0.0, False
        coarsest = found.formula.allowance(arithmetic)
        floor = (2 * coarsest + 64 * arithmetic.summation(found.formula.longest_sum)) * usual

        def scaled(spread: Array) -> Array:
            # An integer is right or not, so it passes only where noise changes it.
            unit = np.hypot(spread, rounding) + least if fmt else np.where(spread > 0, error, 0)
            return np.where(error == 0, 0, np.nan_to_num(error / unit, nan=np.inf, posinf=np.inf))

        score, pending = np.full(got.shape, np.inf), finite & (error > 0)
        steps = cap = np.zeros(got.shape)
        for count, clears in _STAGES[found.formula.work < _MANY_SAMPLES_ARE_CHEAP :]:
            if not (pending & np.isfinite(error)).any():
                break
            steps = found.deviations(arithmetic, count, of_steps=True)[number]
            cap = floor + np.zeros(got.shape) if capped else steps
            if capped and (pending & (steps > floor) & (scaled(cap) > clears)).any():
                cap = floor + found.deviations(arithmetic, count, of_steps=False)[number]
            latest = scaled(np.minimum(steps, cap))
            score = np.where(pending, latest, np.minimum(score, latest))
            pending &= latest > clears
            if count >= 8 and (latest[pending] > self.stop_sampling_above).any():
                break
        spread = np.minimum(steps, cap)
        score = np.where(error == 0, 0, np.minimum(score, sys.float_info.max) if fmt else score)
        score = np.where((score > LIMIT) & ~np.isfinite(wide), np.inf, score)
        own_error = steps * (2.0**-53 / arithmetic.intermediate)
        unsure = pending & np.isfinite(own_error) & (own_error * LIMIT > error)
        could_lose = np.isinf(steps) | found.formula.is_coarser_than(arithmetic)
        # Noise that leaves the formula's domain bounds nothing.
        judged = finite & (np.isfinite(spread) | (error == 0) | np.isinf(error))
        return (
            np.where(judged, score, NO_DISTANCE),
            finite & ((scaled(steps) <= LIMIT) | could_lose),
            unsure,
        )


def _same(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def _has_nan(operand: Any) -> bool:
    return operand.dtype in formats.FORMATS and bool(np.isnan(formats.widen(operand)).any())
