"""Finds the equations that one call of a known function made, and makes them one equation.

Most of JAX's functions leave no call in a jaxpr. So such a function is traced alone, as a pattern,
and its equations are looked for in the program.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xla_ops.program.program import Constant, Equation, Program, Variable


class Dataflow:
    """Which equation made each value, looking through equations that only pass values on."""

    def __init__(self, program: Program, passes_values_on: Callable[[Equation], bool]):
        self.program, self.passes_values_on = program, passes_values_on
        self._sources: dict[Variable, Variable] = {}
        self.producers: dict[Variable, Equation] = {}
        for equation in program.equations:
            if passes_values_on(equation):
                sources = map(self.source, equation.operands)
                self._sources.update(zip(equation.results, sources, strict=False))
            else:
                self.producers.update(dict.fromkeys(equation.results, equation))

    def source(self, variable: Variable) -> Variable:
        """The parameter, constant or computed result whose value a variable holds."""
        return self._sources.get(variable, variable)

    def operands(self, equation: Equation) -> list[Variable]:
        return [*map(self.source, equation.operands)]

    @property
    def result(self) -> Variable:
        return self.source(self.program.results[0])


@dataclass(frozen=True)
class Pattern:
    name: str
    flow: Dataflow
    """Of the function traced alone. It has one result."""
    params: Mapping[str, object]
    """For the equation that replaces a match."""


def with_matches_replaced(
    program: Program, patterns: Sequence[Pattern], passes_values_on: Callable[[Equation], bool]
) -> Program:
    """The program with one equation for each match. The outermost and then the longest wins."""
    patterns = [pattern for pattern in patterns if pattern.flow.result in pattern.flow.producers]
    patterns.sort(key=lambda pattern: -len(pattern.flow.producers))
    if not patterns:
        return program
    program = program.map_bodies(lambda b: with_matches_replaced(b, patterns, passes_values_on))
    flow, equations = Dataflow(program, passes_values_on), []
    for equation in program.equations:
        # A match defines its result anew, and pruning then drops what only it needed.
        equations.append(equation)
        for result in filter(flow.producers.__contains__, equation.results):
            for pattern in patterns:
                if operands := _matched_operands(pattern.flow, flow, result):
                    call = replace(equation, name=pattern.name, params=pattern.params, bodies=())
                    equations.append(
                        replace(call, operands=operands, results=[result], is_function=True)
                    )
                    break
    return replace(program, equations=equations).pruned()


def _matched_operands(pattern: Dataflow, flow: Dataflow, result: Variable) -> list[Variable] | None:
    """The variables that stand for the pattern's parameters, if it matches and ends in `result`."""
    parameters = pattern.program.parameters
    bound: dict[Variable, Variable] = {}
    pending, seen = [(pattern.result, result)], set()
    while pending:
        pair = wanted, actual = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if wanted in parameters:
            first = bound.setdefault(wanted, actual)
            if first is not actual and not _same_constant(first, actual):
                return None
        elif isinstance(wanted, Constant):
            if not _same_constant(wanted, actual):
                return None
        else:
            ours, theirs = pattern.producers[wanted], flow.producers.get(actual)
            if theirs is None or _signature(ours, wanted) != _signature(theirs, actual):
                return None
            pending += zip(pattern.operands(ours), flow.operands(theirs), strict=True)
    return [bound[each] for each in parameters] if len(bound) == len(parameters) else None


def _same_constant(a: Variable, b: Variable) -> bool:
    if not (isinstance(a, Constant) and isinstance(b, Constant) and a.size == b.size):
        return False
    first, second = np.asarray(a.value), np.asarray(b.value)
    return first.dtype == second.dtype and first.tobytes() == second.tobytes()


def _signature(equation: Equation, result: Variable) -> tuple[object, ...]:
    """What two equations must share, apart from their operands, for this result to be the same."""
    params = {
        key: value
        for key, value in equation.params.items()
        if isinstance(value, int | np.dtype) and key != "weak_type"
    }
    position = equation.results.index(result)
    return equation.name, len(equation.operands), position, result.dtype, params
