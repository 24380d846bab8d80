"""Replays a function over the reals, with the errors of chosen equations put back in.

Each equation is first run alone on the device, and its error against the reference is kept. A replay then
shows how much of the final error any set of equations accounts for.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from xla_ops.domains.device import run_equation
from xla_ops.domains.reals import Reals, rounding_of
from xla_ops.domains.stored import Stored, run_exactly
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.explaining.shelf import Shelf
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Equation, Program

# To save memory, the errors of arrays with more elements than this are kept in float32.
_SMALL = 1 << 12
Iteration = tuple[int, ...]


class Step(NamedTuple):
    """One run of an equation."""

    equation: Equation
    number: int
    """How often the equation has run before."""
    iteration: Iteration


# Sees a step with its operands and its results, and returns the results to go on with.
Watcher = Callable[[Step, list[Any], list[Any]], list[Any]]


@dataclass(frozen=True)
class Event:
    """One element of one run of an equation."""

    equation: Equation
    operands: tuple[Any, ...]
    """Empty unless the equation is elementwise."""
    got: Any
    exact: Any
    iteration: Iteration = ()

    @classmethod
    def at(cls, index: int, step: Step, args: list[Any], got: Array, exact: Array) -> "Event":
        equation = step.equation
        elementwise = rounding_of(equation) not in (Rounding.SUM, Rounding.PRODUCT) and all(
            x.ndim in (0, got.ndim)
            and all(n in (1, m) for n, m in zip(x.shape, got.shape, strict=False))
            for x in args
        )
        operands = (np.broadcast_to(x, got.shape).flat[index] for x in args if elementwise)
        return cls(equation, tuple(operands), got.flat[index], exact.flat[index], step.iteration)

    @property
    def size(self) -> float:
        return float(relative_error(self.got, self.exact))


@np.errstate(all="ignore")
def relative_error(got: Any, exact: Any) -> Array:
    """The relative error, cut off at 1. It is 2 where the values differ and one is not finite."""
    got, exact = (np.asarray(x) for x in (got, exact))
    got, exact = (x if quad.is_real(x) and x.itemsize > 8 else quad.wide(x) for x in (got, exact))
    same = (got == exact) | (np.isnan(got) & np.isnan(exact))
    gap = np.asarray(np.minimum(abs(got - exact) / abs(exact), 1), float)
    return np.where(same, 0, np.where(np.isfinite(got) & np.isfinite(exact), gap, 2))


class _Error:
    """What one run of an equation got wrong, in a form that carries over to nearby operands.

    That is an absolute error for a sum, and a relative one otherwise. A total loss, such as an
    overflow, is kept as the very value that came out.
    """

    def __init__(self, equation: Equation, got: Array, exact: Array, errors: Array, shelf: Shelf):
        self._adds = rounding_of(equation) in (Rounding.ADDITION, Rounding.SUM)
        total = (errors >= (2 if self._adds else 1)) | ((errors > 0) & (not quad.is_real(got)))
        self._places = np.flatnonzero(total)
        self._got, self._exact = got.flat[self._places], exact.flat[self._places]
        self._change: Callable[[], Array] | None = None
        if quad.is_real(got):
            change = got - exact if self._adds else (got - exact) / exact
            change = np.where(total | (errors == 0), 0, change)
            if change.dtype == quad.QUAD:
                change = change.astype(np.float64)
            elif change.size > _SMALL:
                change = change.astype(np.float32)
            self._change = shelf.put(change)

    def added_to(self, exact: Array) -> Array:
        result = np.array(exact)
        if self._change is not None:
            change = self._change()
            result += change if self._adds else np.where(np.isfinite(exact), exact, 0) * change
        # An overflow of what an earlier equation had spoilt is not this equation's doing.
        alike = relative_error(exact.flat[self._places], self._exact) < 0.5
        result.flat[self._places[alike]] = self._got[alike]
        return result


class Replay:
    """A program with the error that each of its equations makes on the default device."""

    def __init__(
        self,
        formula: ArrayFormula,
        operands: Sequence[Any],
        focus: tuple[int, int],
        *,
        quantises: bool,
    ):
        """`focus` is an output and a flat index in it. Events are taken from there if they can be."""
        self.program, self.work = formula.program, formula.work
        self._operands, self._focus = operands, focus
        self._errors: dict[Equation, dict[int, _Error]] = defaultdict(dict)
        self._shelf = Shelf()
        self.events: dict[Equation, Event] = {}
        """The worst element of each equation that made an error."""
        self.runs: Counter[Equation] = Counter()
        self.steps: dict[Step, None] = {}
        """In order, those that computed or cast floats."""
        self._reals, self._quantises = Reals(formula.dtype, quantises=quantises), quantises
        self.is_wide = formula.is_wide
        flags: set[str] = set()
        self.exact = self.run(on_flag=flags.add)
        is_finite = all(np.isfinite(x).all() for x in self.exact)
        if not self.is_wide and ("overflow" in flags or ("underflow" in flags and not is_finite)):
            self._reals = Reals(np.longdouble, quantises=quantises)
            self.exact = self.run()
        self.stepwise = self.run(self._record)

    @staticmethod
    @np.errstate(all="ignore")
    def exactly(program: Program, operands: Sequence[Any]) -> list[Array]:
        return run_exactly(program, Reals(), operands)

    def _record(self, step: Step, args: list[Any], results: list[Any]) -> list[Any]:
        equation = step.equation
        self.runs[equation] += 1
        if isinstance(results[0], Stored):
            return self._record_cast_of_weights(step, args[0], results)
        if (
            rounding_of(equation) is Rounding.MOVE
            or len(results) > 1
            or not any(each.is_float for each in equation.variables)
        ):
            return results
        if equation.result.is_float:
            self.steps[step] = None
        # Quad has no cast to formats such as bfloat16.
        narrowed = (x.astype(float) if x.dtype == quad.QUAD else x for x in args)
        exact, got = results[0], self._reals.value(run_equation(equation, *narrowed)[0])
        if (errors := relative_error(got, exact)).any():
            self._errors[equation][step.number] = _Error(equation, got, exact, errors, self._shelf)
            if rounding_of(equation) is Rounding.SUM and errors.max() < 2:
                errors = np.where(errors > 0, abs(got - exact), 0)
            output, index = self._focus
            if got.shape != self.exact[output].shape or not errors.flat[index] or errors.max() >= 1:
                index = int(errors.argmax())
            event = Event.at(index, step, args, got, exact)
            self.events[equation] = max(
                event, self.events.get(equation, event), key=lambda e: e.size
            )
        return [got]

    def _record_cast_of_weights(self, step: Step, weights: Array, results: list[Any]) -> list[Any]:
        """Their errors are not kept, since a replay can cast them again."""
        if rounding_of(step.equation) is Rounding.MOVE:
            return results
        first = np.asarray(weights.flat[:_SMALL])
        exact, got = first.astype(float), first.astype(step.equation.result.dtype).astype(float)
        if not (errors := relative_error(got, exact)).any():
            return results
        self.steps[step] = None
        self.events[step.equation] = Event.at(int(errors.argmax()), step, [exact], got, exact)
        return [_cast(weights, step.equation)]

    def with_errors_of(
        self, equations: Container[Equation], watcher: Watcher | None = None
    ) -> list[Array]:
        return self.with_errors(lambda step: step.equation in equations, watcher)

    def with_errors(
        self,
        is_chosen: Callable[[Step], bool],
        watcher: Watcher | None = None,
        dtype: DTypeLike | None = None,
    ) -> list[Array]:
        """The results with the errors of the chosen steps. `dtype` is what the rest is computed in."""

        def spoil(step: Step, args: list[Any], results: list[Any]) -> list[Any]:
            if step.equation in self.events and is_chosen(step):
                if isinstance(results[0], Stored):
                    results = [_cast(args[0], step.equation)]
                elif error := self._errors[step.equation].get(step.number):
                    results = [error.added_to(results[0])]
            return watcher(step, args, results) if watcher else results

        return self.run(spoil, dtype=dtype)

    def run(
        self,
        watcher: Watcher | None = None,
        on_flag: Callable[[str], None] = lambda _: None,
        dtype: DTypeLike | None = None,
    ) -> list[Array]:
        runs: Counter[Equation] = Counter()
        iteration: list[int] = []

        def observe(equation: Equation, args: list[Array], results: list[Array]) -> list[Array]:
            step = Step(equation, runs[equation], tuple(iteration))
            runs[equation] += 1
            return watcher(step, args, results) if watcher else results

        reals = Reals(dtype or self._reals.dtype, quantises=self._quantises)
        with np.errstate(all="call", call=lambda kind, _: on_flag(kind)):
            return run_exactly(self.program, reals, self._operands, observe, iteration)


def _cast(weights: Array, cast: Equation) -> Array:
    return weights.astype(cast.result.dtype)
