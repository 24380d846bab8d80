"""Reads a jaxpr as a `Program`.

Every call is inlined: `jit`, `remat`, and functions with custom derivative rules, whose rules are
dropped. Loops, branches and kernels stay as equations with bodies. So do `custom_linear_solve` and, in
a formula, `custom_root`: their derivatives are those of the solution, and not of the solver's steps.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from xla_ops.program import jaxprs, origins
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Origin
from xla_ops.program.program import Constant, Equation, Program, Variable

# From a call and its body, the name of the catalogue function that it is, if it is to be kept.
FunctionNamer = Callable[[core.JaxprEqn, Jaxpr], str | None]


def read(
    closed: Jaxpr, *, function_name: FunctionNamer | None = None, on_device: Container[str] = ()
) -> Program:
    """The program of a closed jaxpr, with its unused equations still in it.

    Args:
      closed: A jaxpr from `jaxprs.trace`.
      function_name: Picks the calls that stay one equation.
      on_device: The names of primitives whose equations are marked `runs_on_device`.
    """
    reader = _Reader(function_name, on_device)
    return reader.program(closed, jaxprs.opened(closed).invars, origins.here())


def _type_of(atom: Any) -> dict[str, Any]:
    """The fields of a `Variable`. Tokens and semaphores have no shape or dtype."""
    aval = atom.aval
    return {
        "shape": tuple(getattr(aval, "shape", ())),
        "dtype": getattr(aval, "dtype", np.dtype(object)),
        "is_reference": hasattr(aval, "inner_aval"),
        "is_weak": getattr(aval, "weak_type", False),
    }


@dataclass(frozen=True)
class _Reader:
    function_name: FunctionNamer | None
    on_device: Container[str]

    def program(self, jaxpr: Jaxpr, passed: Sequence[core.Var], outer: Origin) -> Program:
        parameters = {var: Variable(**_type_of(var)) for var in passed}
        equations: list[Equation] = []
        results = self._inline(jaxpr, parameters, outer, equations)
        return Program([*parameters.values()], equations, results)

    def _inline(
        self,
        jaxpr: Jaxpr,
        arguments: dict[core.Var, Variable],
        outer: Origin,
        equations: list[Equation],
    ) -> list[Variable]:
        """Appends the equations of a jaxpr, and returns the variables of its results."""
        consts, jaxpr = getattr(jaxpr, "consts", ()), jaxprs.opened(jaxpr)
        variables: dict[core.Var, Variable] = {
            var: Constant(**_type_of(var), value=value)
            for var, value in zip_longest(jaxpr.constvars, consts)
        }
        variables |= arguments

        def variable(atom: Any) -> Variable:
            if isinstance(atom, core.Literal):
                return Constant(**_type_of(atom), value=atom.val, is_literal=True)
            return variables[atom]

        for eqn in jaxpr.eqns:
            operands, origin = [*map(variable, eqn.invars)], origins.origin(eqn, outer)
            body = jaxprs.body(eqn)
            function = self.function_name(eqn, body) if body and self.function_name else None
            is_root = bool(body and self.function_name and jaxprs.is_root(eqn, body))
            if body and not (function or is_root):
                passed = dict(zip(body.jaxpr.invars, operands, strict=True))
                results = self._inline(body, passed, origin, equations)
            else:
                results = [Variable(**_type_of(var)) for var in eqn.outvars]
                name = function or ("custom_root" if is_root else jaxprs.meaning(eqn))
                is_opaque = bool(function) or name in self.on_device
                equations.append(
                    Equation(
                        name,
                        operands,
                        results,
                        eqn.params,
                        origin,
                        bodies=() if is_opaque else self._bodies(eqn, origin),
                        source=eqn,
                        is_function=bool(function),
                        runs_on_device=name in self.on_device,
                    )
                )
            variables.update(zip(eqn.outvars, results, strict=True))
        return [*map(variable, jaxpr.outvars)]

    def _bodies(self, eqn: core.JaxprEqn, origin: Origin) -> list[Program]:
        if eqn.primitive.name == "addupdate":
            return [_addition(eqn, origin)]
        if eqn.primitive.name in ("scan", "while"):
            origin = origin.in_loop()
        bodies = [
            self.program(body, jaxprs.parameters(eqn, jaxprs.opened(body)), origin)
            for body in jaxprs.bodies(eqn)
        ]
        if eqn.primitive.name == "custom_linear_solve":
            return [_taking_all_operands(eqn, *bodies)]
        return bodies


def _taking_all_operands(eqn: core.JaxprEqn, solver: Program) -> Program:
    """The solver of a `custom_linear_solve`, as a program that the equation simply calls."""
    used = dict(zip(jaxprs.solve_operands(eqn), solver.parameters, strict=True))
    parameters = [used.get(i) or Variable(**_type_of(var)) for i, var in enumerate(eqn.invars)]
    return Program(parameters, solver.equations, solver.results)


def _addition(eqn: core.JaxprEqn, origin: Origin) -> Program:
    """The sum inside a kernel's `ref[...] += x`, as a body, so that it rounds like any other."""
    old, added, new = (Variable(**_type_of(eqn.invars[1])) for _ in range(3))
    source = eqn.replace(primitive=lax.add_p, params={})
    return Program(
        [old, added], [Equation("add", [old, added], [new], {}, origin, (), source)], [new]
    )
