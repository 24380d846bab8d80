"""Runs a program over the reals, and notes each value that it makes and what that was made from.

A loop's equation makes a new `Value` in each iteration, so a scan over layers and a Python loop over
them leave the same trace. The arrays are shown to a visitor, and are not kept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from xla_ops.domains.reals import Reals
from xla_ops.domains.stored import Change, run_exactly
from xla_ops.numbers import quad
from xla_ops.numbers.formats import FLOAT64, FORMATS, Array, DType
from xla_ops.program import interpreter, jaxprs, pallas
from xla_ops.program.program import Constant, Equation, Program, Variable


@dataclass(eq=False)
class Value:
    """One result of one run of an equation."""

    number: int
    """Its place in the trace."""
    equation: Equation
    variable: Variable
    iteration: tuple[int, ...]
    parents: list["Value"]
    """What it was made from. Arguments and constants are not listed."""
    depth: int
    """The length of the longest chain of values from an argument to it, or 0 if there is none."""
    roundoff: float
    """The unit roundoff of the narrowest argument or constant array that went into it."""
    scalars: tuple[float, ...]
    """Its equation's operands that are single floats."""


# It sees each value with its array. That is None for weights that were only moved, and for PRNG keys.
Visitor = Callable[[Value, Array | None], None]


@dataclass(frozen=True)
class Trace:
    values: list[Value]
    results: list[Array]
    makers: list[list[Value]]
    """For each result, the values that it consists of."""


@dataclass(frozen=True)
class Run:
    """A program with its operands, and with other values for some of its literals."""

    program: Program
    operands: Sequence[Any]
    literals: Mapping[Constant, Array]
    uncertain_literals: Sequence[Constant] = ()
    """Those that tracing may have rounded, and whose exact values are not known."""
    guessed_literals: Sequence[Constant] = ()
    """Those whose value in `literals` is a guess."""
    dtype: DType = FLOAT64
    """What it is computed in."""

    @np.errstate(all="ignore")
    def results(
        self,
        change: Change = lambda x, *_: x,
        observer: interpreter.Observer[Array] | None = None,
        iteration: list[int] | None = None,
    ) -> list[Array]:
        operands = self.operands[: len(self.program.parameters)]
        return run_exactly(
            self.program, Reals(self.dtype, self.literals), operands, observer, iteration, change
        )

    def trace(self, visit: Visitor) -> Trace:
        lineage, values = _Lineage(self.program), list[Value]()
        iteration: list[int] = []

        def observe(equation: Equation, operands: list[Array], results: list[Array]) -> list[Array]:
            parents = [parent for each in equation.operands for parent in lineage.makers(each)]
            depth = max((parent.depth for parent in parents), default=0)
            data = [x for each in equation.operands for x in lineage.data(each)]
            depth += bool(depth or data)
            precisions = (FORMATS[x.dtype].precision for x in data if x.dtype in FORMATS)
            roundoff = max([0.0, *(2.0**-p for p in precisions), *(x.roundoff for x in parents)])
            pairs = zip(operands, equation.operands, strict=True)
            scalars = tuple(float(x.flat[0]) for x, v in pairs if v.is_float and v.size == 1)
            for variable, array in zip(equation.results, results, strict=True):
                value = Value(
                    len(values),
                    equation,
                    variable,
                    tuple(iteration),
                    parents,
                    depth,
                    roundoff,
                    scalars,
                )
                values.append(value)
                lineage.made[variable].append(value)
                is_plain = type(array) is np.ndarray and array.size
                is_plain = is_plain and (quad.is_real(array) or array.dtype.kind in "iub")
                visit(value, array if is_plain else None)
            return results

        results = self.results(observer=observe, iteration=iteration)
        return Trace(values, results, [*map(lineage.makers, self.program.results)])

    def arrays_of(self, wanted: Iterable[Value]) -> dict[int, Array]:
        """By their numbers, the arrays of some values of an earlier trace."""
        numbers, arrays = {value.number for value in wanted}, {}

        def keep(value: Value, array: Array | None) -> None:
            if value.number in numbers and array is not None:
                arrays[value.number] = array
            if value.number == max(numbers):
                raise _Enough

        with suppress(_Enough):
            self.trace(keep)
        return arrays


class _Enough(Exception):
    """Ends a run whose later values are not needed."""


def ancestors(values: Iterable[Value]) -> set[Value]:
    """The values, and all that they were made from."""
    found, pending = set[Value](), [*values]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.parents
    return found


class _Lineage:
    """Tells which values a variable holds, also if those came through a loop, a branch or a kernel."""

    def __init__(self, program: Program):
        self.made: dict[Variable, list[Value]] = defaultdict(list)
        self._parameters = set(program.parameters)
        self._sources: dict[Variable, list[Variable]] = defaultdict(list)
        for equation in program.all_equations():
            for target, source in _passed(equation):
                self._sources[target].append(source)
                if source.is_reference and target.is_reference:
                    self._sources[source].append(target)
        self._origins = cache(self._find_origins)
        self._last: dict[Variable, tuple[list[int], list[Value]]] = {}

    def _find_origins(self, variable: Variable) -> list[Variable]:
        """The variables whose values can be passed on to this one."""
        found = [variable]
        for each in found:
            found += [x for x in dict.fromkeys(self._sources.get(each, ())) if x not in found]
        return [each for each in found if each not in self._sources]

    def data(self, variable: Variable) -> list[Variable]:
        """The arguments and the constant arrays of floats that a variable may hold."""
        return [
            x
            for x in self._origins(variable)
            if x in self._parameters or (isinstance(x, Constant) and x.is_float and x.size > 1)
        ]

    def makers(self, variable: Variable) -> list[Value]:
        """What has reached a variable since it was last read, or else what had reached it then."""
        if variable not in self._sources:
            return self.made[variable][-1:]
        made = [self.made[origin] for origin in self._origins(variable)]
        counts, held = self._last.get(variable, ([0] * len(made), []))
        held = [x for each, count in zip(made, counts, strict=True) for x in each[count:]] or held
        self._last[variable] = [*map(len, made)], held
        return held


def _passed(equation: Equation) -> Iterator[tuple[Variable, Variable]]:
    """The pairs of a variable and another whose value the interpreter itself gives it."""
    name, operands, results, bodies = (
        equation.name,
        equation.operands,
        equation.results,
        equation.bodies,
    )
    if name in pallas.ACCESSES and operands:
        memory = next(x for x in operands if x.is_reference)
        yield from ((result, memory) for result in results)
        stored = [x for x in operands if x.dtype == memory.dtype and x is not memory]
        if equation.may_write and bodies:
            yield from zip(bodies[0].parameters, [memory, *stored], strict=False)
            yield memory, bodies[0].results[0]
        elif equation.may_write:
            yield from ((memory, x) for x in stored)
    elif name == "pallas_call" and bodies:
        yield from zip(bodies[0].parameters, operands, strict=False)
        yield from zip(results, bodies[0].parameters[len(operands) :], strict=False)
    elif name == "cond":
        for branch in bodies:
            yield from zip(branch.parameters, operands[1:], strict=True)
            yield from zip(results, branch.results, strict=True)
    elif name in ("custom_linear_solve", "custom_root") and bodies:
        yield from zip(bodies[0].parameters, operands, strict=True)
        yield from zip(results, bodies[0].results, strict=True)
    elif name in ("scan", "while") and bodies:
        body = bodies[-1]
        if name == "scan":
            fixed, carried = jaxprs.scan_layout(equation.params)
        else:
            fixed, carried = equation.params["body_nconsts"], len(results)
        yield from zip(
            body.parameters, operands[len(operands) - len(body.parameters) :], strict=True
        )
        yield from zip(body.parameters[fixed:], body.results[:carried], strict=False)
        yield from zip(results, body.results, strict=True)
