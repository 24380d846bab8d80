"""The one form of a program: a flat list of equations between variables.

`reader.read` makes a `Program` from a jaxpr, and `interpreter.run` runs it. Calls are inlined, so
only control flow and kernels nest. Each equation remembers the user's line that made it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from xla_ops.errors import UsageError
from xla_ops.numbers.formats import FLOAT64, DType
from xla_ops.program.origins import NOWHERE, Line, Origin, line_in_jax

# The equations that use a kernel's memory without changing it.
LOADS = ("get", "masked_load")


def is_float(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def is_key(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


@dataclass(eq=False)
class Variable:
    shape: tuple[int, ...] = ()
    dtype: DType = FLOAT64
    is_reference: bool = False
    """Whether it is mutable memory, as the arguments of a Pallas kernel are."""
    is_weak: bool = False
    """Whether it has JAX's weak type, as a Python number does."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_float(self) -> bool:
        return is_float(self.dtype)


@dataclass(eq=False)
class Constant(Variable):
    """A literal, or an array that the function closed over."""

    value: Any = None
    """As JAX holds it. A Python number may not have been rounded to `dtype` yet."""
    is_literal: bool = False
    """Whether it stood in the equation itself, as a number in the source does."""

    @classmethod
    def of(cls, value: np.ndarray[Any, Any]) -> "Constant":
        return cls(value.shape, value.dtype, value=value)

    @cached_property
    def array(self) -> Any:
        """The value in its dtype, as a NumPy array unless it is a PRNG key."""
        return self.value if is_key(self.dtype) else np.asarray(self.value, self.dtype)


class UnsupportedEquation(UsageError):
    """An equation has no meaning in a domain."""

    what: str = ""
    """The primitive and its line, without the advice."""
    opaque_name: str | None = None
    """The primitive to run on the device as one unit to get past this, if that would help."""


@dataclass(eq=False)
class Equation:
    name: str
    """Of a primitive, or if `is_function` of a function in the catalogue."""
    operands: Sequence[Variable]
    results: Sequence[Variable]
    params: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin = NOWHERE
    bodies: Sequence["Program"] = ()
    """The programs inside it, such as a loop's body or a kernel."""
    source: core.JaxprEqn | None = None
    """The equation of the jaxpr that it was read from, if it was."""
    is_function: bool = False
    """Whether it stands for all the equations of one call of a catalogue function."""
    runs_on_device: bool = False
    """Whether it is handed to the device as it is, since it cannot be evaluated exactly."""
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """For what a domain works out once about it."""

    @property
    def result(self) -> Variable:
        return self.results[0]

    @property
    def variables(self) -> list[Variable]:
        return [*self.operands, *self.results]

    @property
    def line_in_jax(self) -> Line | None:
        """The line in `jax.nn` or `jax.scipy` that made it, if one did."""
        return line_in_jax(self.source) if self.source else None

    @property
    def may_write(self) -> bool:
        """Whether it may change a reference, and so matters even if its results go unused."""
        return self.name not in LOADS and any(each.is_reference for each in self.operands)

    def unsupported(self, advice: str, detail: str = "") -> UnsupportedEquation:
        """The error to raise for it. `detail` says which use of the primitive is the trouble."""
        where = f", at {self.origin.line}" if self.origin.line else ""
        error = UnsupportedEquation(f"a formula cannot use `{self.name}`{detail}{where}. {advice}")
        error.what = f"`{self.name}`{detail}{where}"
        if self.name == "pallas_call" or any(each.is_reference for each in self.operands):
            error.opaque_name = "pallas_call"
        elif not detail:
            error.opaque_name = self.name
        return error


@dataclass(frozen=True, eq=False)
class Program:
    parameters: Sequence[Variable]
    equations: Sequence[Equation]
    results: Sequence[Variable]

    @cached_property
    def freed_after(self) -> list[tuple[Equation, set[Variable]]]:
        """Each equation, with the variables that nothing later reads."""
        live, freed = set(self.results), []
        for equation in reversed(self.equations):
            variables = {each for each in equation.variables if not isinstance(each, Constant)}
            freed.append((equation, variables - live))
            live.difference_update(equation.results)
            live.update(equation.operands)
        return freed[::-1]

    def map_bodies(self, change: Callable[["Program"], "Program"]) -> "Program":
        """The program with `change` applied to the bodies of its equations."""
        equations = [
            replace(equation, bodies=[*map(change, equation.bodies)])
            if equation.bodies
            else equation
            for equation in self.equations
        ]
        return replace(self, equations=equations)

    def pruned(self) -> "Program":
        """The program without the equations that cannot affect its results, at any depth."""
        live, kept = set(self.results), []
        for equation in reversed(self.equations):
            if equation.may_write or not live.isdisjoint(equation.results):
                kept.append(equation)
                live.difference_update(equation.results)
                live.update(equation.operands)
        return replace(self, equations=kept[::-1]).map_bodies(Program.pruned)

    def split(self, count: int) -> tuple["Program", "Program"]:
        """The first `count` equations, and the rest as a program of the first one's results."""
        head, tail = self.equations[:count], self.equations[count:]
        needed = {*self.results, *(each for equation in tail for each in equation.operands)}
        defined = [*self.parameters, *(each for equation in head for each in equation.results)]
        passed = [variable for variable in defined if variable in needed]
        return Program(self.parameters, head, passed), Program(passed, tail, self.results)

    def all_equations(self) -> list[Equation]:
        """Its equations at any depth, each before those in its bodies."""
        return [
            each
            for equation in self.equations
            for each in [equation, *(e for body in equation.bodies for e in body.all_equations())]
        ]
