"""The programs by which an array function is judged, and their evaluations at one input.

A `Scorer` holds the formula, its true backward pass and the function's own equations, with the
arithmetic that each is granted. A `Call` evaluates them as they are needed. `scores` does the judging.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from xla_ops.domains.arithmetic import Arithmetic
from xla_ops.domains.in_formats import InFormats
from xla_ops.domains.zero_wins import ZeroWins
from xla_ops.engine import threads
from xla_ops.engine.inputs.families import GIVEN, Drawn
from xla_ops.engine.memory import Plan
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.references.evaluation import Evaluation, Trunk
from xla_ops.engine.unit_use import UnitUse
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.program.program import UnsupportedEquation

# This much work takes a few milliseconds.
_QUICK_WORK = 1 << 21


@dataclass(kw_only=True)
class Scorer:
    formula: ArrayFormula
    gradient: ArrayFormula | None = None
    """The formula's true backward pass. Its outputs follow the formula's."""
    own: ArrayFormula | None = None
    """The function's own equations, backward pass included. None if they cannot be read."""
    unreadable: str = ""
    """Why they cannot."""
    unit_use: UnitUse
    is_own_formula: bool = False
    """Whether the formula is the function itself, so that their values have no gap."""
    is_of_op: bool = False
    """Whether it judges an op in a check, which must also keep a NaN from spreading."""
    arithmetic: Callable[[DType, bool], Arithmetic]
    """What a sound function computes in, for an output of a dtype that is a gradient or not."""
    own_arithmetic: Arithmetic
    flushes: Callable[[DType], bool]
    plan: Plan
    is_brief: bool = False
    """Whether few samples will do throughout, as they do for an explanation."""
    starts_with_bound: bool = False
    """Whether a lower bound on the noise clears what it can, before any is sampled."""
    has_failed: bool = False
    """Once it has, the remaining inputs are judged with fewer samples."""
    has_gap: bool = False
    """Once it is known to be other mathematics, no further sample can change the verdict or its cause."""
    sensitivities: dict[int, float] = field(default_factory=dict)
    """By the number of an output, the smallest relative fault that would have failed so far."""
    _masked_anyway: int = 0
    """How many values the formula masks by itself, as a causal attention does."""
    _call: "Call | None" = field(default=None, repr=False)
    _waiting: deque["Call"] = field(default_factory=deque, repr=False)
    """The calls that were found usable, and have not been judged yet."""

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

    @property
    def works_ahead(self) -> bool:
        """Whether it pays, and there is the memory, to evaluate two programs or inputs at once."""
        return self.plan.threads > 1 and not self.plan.pieces

    def true_values(self, operands: Drawn) -> list[Array]:
        return self.call_at(operands).forward.values

    def usable(self, operands: Drawn) -> bool:
        """Whether made-up operands are within float64's range, and any -inf in them is a mask."""
        call = Call(self, operands)
        will_ask_own = not (self.is_own_formula or self.own_is_slow or call.has_nan)
        if self.works_ahead and will_ask_own and not operands.masks:
            threads.together(lambda: call.forward, lambda: call.own)
        if is_usable := self._is_usable(call):
            self._waiting.append(call)
        return is_usable

    def _is_usable(self, call: "Call") -> bool:
        masks, masked, nans, size = call.operands.masks, 0, 0, 0
        pieces = (piece for number in self.plan.pieces for _, piece in call.pieces(number))
        for forward in (each.forward for each in chain([call], pieces)):
            if forward.out_of_range:
                return False
            masked += forward.masked
            for value in forward.values if masks else ():
                nans, size = nans + int(np.count_nonzero(value != value)), size + value.size
        if not masks:
            self._masked_anyway = masked
            return True
        if self.is_of_op:
            return bool(2 * nans <= size)
        return not nans and masked > self._masked_anyway and not self.formula.is_elementwise

    def forget(self) -> None:
        """A call and its scorer refer to each other, so its arrays would wait for the collector."""
        self._call = None

    def call_at(self, operands: Drawn) -> "Call":
        if self._call is None or self._call.operands is not operands:
            is_next = self._waiting and self._waiting[0].operands is operands
            self._call = self._waiting.popleft() if is_next else Call(self, operands)
        return self._call


class Call:
    """The evaluations at one input, which all outputs share. Each is made when it is first needed.

    They leave out the outputs that are judged in pieces. Each of those pieces has a `Call` of its own.
    """

    def __init__(self, scorer: Scorer, operands: Drawn):
        self.scorer, self.operands = scorer, operands
        self._trunks: dict[int, dict[ArrayFormula, Trunk]] = {}
        self._piece: dict[ArrayFormula, tuple[Trunk, slice]] = {}
        self.is_given = operands.family.startswith(GIVEN)
        self.is_ordinary = self.is_given or operands.family.startswith("normal")
        self._formats: dict[tuple[Evaluation, bool, float], tuple[list[Array], InFormats]] = {}

    @cached_property
    def has_nan(self) -> bool:
        floats = (x for x in self.operands if x.dtype in formats.FORMATS)
        return any(np.isnan(x).any() for x in floats)

    @property
    def has_made_up_nan(self) -> bool:
        """Such a NaN may spread, as through a product with a one-hot matrix. An op's may not."""
        return self.has_nan and not (self.is_given or self.scorer.is_of_op)

    def pieces(self, output: int) -> Iterator[tuple[slice, "Call"]]:
        """The rows of each piece of an output, with the call that evaluates them."""
        pieces = self.scorer.plan.pieces[output]
        unused = {formula: Trunk(split) for formula, split in pieces.splits.items()}
        trunks = self._trunks.setdefault(output, unused)
        for rows in pieces:
            call = Call(self.scorer, self.operands)
            call.has_nan = self.has_nan
            call._piece = {formula: (trunk, rows) for formula, trunk in trunks.items()}
            yield rows, call

    def _evaluated(self, formula: ArrayFormula, zero_wins: ZeroWins) -> Evaluation:
        plan, piece = self.scorer.plan, self._piece.get(formula)
        return Evaluation(
            formula if piece else formula.without(plan.pieces),
            self.operands,
            zero_wins,
            extended=self.is_ordinary,
            threads=plan.threads,
            piece=piece,
            # The noise is seldom asked for at a far scale, or of the function's own equations.
            bounds_dots=self.scorer.starts_with_bound
            and not (formula is self.scorer.own or self.operands.exponent),
        )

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
            self._formats[key] = evaluation.observed((rounds, headroom), observer), observer
        return self._formats[key]
