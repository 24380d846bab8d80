"""Finds the step at which a compiled function parts from its steps run one by one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from xla_ops.explaining.symptom import Discrepancy
from xla_ops.program import jaxprs
from xla_ops.program.program import Equation, is_literal


class _Node(NamedTuple):
    step: Equation
    operands: list[int]
    results: list[int]


class _Flat:
    """A jaxpr without its calls. Values are numbered, and a loop or a kernel is one step."""

    def __init__(self, closed: Any, operands: Sequence[Any]):
        self.nodes: list[_Node] = []
        self.given, self._count = dict(enumerate(operands)), len(operands)
        self.literals: dict[int, Any] = {}
        self.results = self._add(closed, [*self.given], jaxprs.here())

    def _new(self, *constant: Any) -> int:
        self._count += 1
        self.literals.update(zip([self._count], constant, strict=False))
        return self._count

    def _add(self, closed: Any, operands: list[int], outer: jaxprs.Origin) -> list[int]:
        numbers = dict(zip(closed.jaxpr.invars, operands, strict=True))
        numbers |= zip(closed.jaxpr.constvars, map(self._new, closed.consts), strict=True)

        def read(atom: Any) -> int:
            return (
                self._new(np.asarray(atom.val, atom.aval.dtype))
                if is_literal(atom)
                else numbers[atom]
            )

        for eqn in closed.jaxpr.eqns:
            taken, origin = [*map(read, eqn.invars)], jaxprs.origin(eqn, outer)
            if body := jaxprs.body(eqn):
                results = self._add(body, taken, origin)
            else:
                results = [self._new() for _ in eqn.outvars]
                self.nodes.append(_Node(Equation(eqn, origin, []), taken, results))
            numbers |= zip(eqn.outvars, results, strict=True)
        return [*map(read, closed.jaxpr.outvars)]

    def _run(self, nodes: Sequence[_Node], values: dict[int, Any]) -> dict[int, Any]:
        values = self.literals | values
        for step, operands, results in nodes:
            made = step.eqn.primitive.bind(*map(values.get, operands), **step.eqn.params)
            values |= zip(
                results, made if step.eqn.primitive.multiple_results else [made], strict=True
            )
        return values

    def with_compiled(self, count: int) -> list[Any]:
        """The results, if the first so many steps are compiled together."""
        first, rest = self.nodes[:count], self.nodes[count:]
        needed = {*self.results, *(number for node in rest for number in node.operands)}

        def start(given: dict[int, Any]) -> dict[int, Any]:
            return {n: value for n, value in self._run(first, given).items() if n in needed}

        values = self._run(rest, jax.jit(start)(self.given))
        return [values[number] for number in self.results]


def first_to_differ(closed: Any, symptom: Discrepancy) -> Equation | None:
    """The step with which a compiled start of the function first shows the error."""
    flat = _Flat(closed, symptom.operands)
    sound, spoilt = 0, len(flat.nodes)
    if not spoilt or symptom.part(flat.with_compiled(spoilt)) < 0.5:
        return None
    while spoilt - sound > 1:
        middle = (sound + spoilt) // 2
        if symptom.part(flat.with_compiled(middle)) < 0.5:
            sound = middle
        else:
            spoilt = middle
    return flat.nodes[spoilt - 1].step
