"""Runs a `Program` on any domain.

A `Domain` says what a value is and what an equation does to values: float64 arrays, arrays with
rounding noise, symbolic expressions, arrays on the device. The interpreter does the rest. It follows
loops, branches and Pallas kernels, frees each value after its last use, and shows each result to an
observer.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.errors import UsageError
from xla_ops.program import jaxprs, pallas
from xla_ops.program.program import Constant, Equation, Program, Variable, is_key

MAX_ITERATIONS = 1 << 17

Value = TypeVar("Value")
# Sees an equation with its operands and its results, and returns the results to go on with.
Observer = Callable[[Equation, list[Value], list[Value]], list[Value]]


class Domain(ABC, Generic[Value]):
    has_concrete_arrays: ClassVar[bool] = True
    """Whether values are NumPy arrays, with which the interpreter can follow control flow. If they
    are not, loops, branches and kernels go to `apply` like any other equation."""

    @abstractmethod
    def constant(self, constant: Constant) -> Value: ...

    @abstractmethod
    def apply(self, equation: Equation, operands: list[Value]) -> list[Value]:
        """The results of one equation."""


def run(
    program: Program,
    domain: Domain[Value],
    args: Sequence[Value],
    observer: Observer[Value] | None = None,
    iteration: list[int] | None = None,
) -> list[Value]:
    """The program's results. `observer` sees every equation that goes to the domain.

    For the observer to read, `iteration` is kept at the index in each running loop, the outermost first.
    """
    return _run(program, domain, observer, [] if iteration is None else iteration, args)


def applied_equations(
    program: Program, times: int = 1, in_kernel: bool = False
) -> Iterator[tuple[Equation, int]]:
    """Each equation that a domain of concrete arrays is given, and how often.

    A `while` loop counts as one iteration, and every branch as taken. It raises `UnsupportedEquation` for
    a kernel that the interpreter cannot follow.
    """
    for equation in program.equations:
        is_access = in_kernel and equation.name in pallas.ACCESSES
        if not (is_access or _is_control(equation)):
            yield equation, times
            continue
        is_kernel = equation.name == "pallas_call"
        if is_kernel or is_access:
            pallas.require_supported(equation)
        repeats = pallas.grid_size(equation) if is_kernel else equation.params.get("length", 1)
        for body in equation.bodies:
            yield from applied_equations(body, times * repeats, in_kernel or is_kernel)


def _is_control(equation: Equation) -> bool:
    return bool(equation.bodies) and (equation.name in _CONTROL or equation.name == "pallas_call")


def _run(
    program: Program,
    domain: Domain[Any],
    observer: Observer[Any] | None,
    iteration: list[int],
    args: Sequence[Any],
    index: int | None = None,
    position: pallas.Position | None = None,
) -> list[Any]:
    """`index` is given for the body of a loop, and `position`, the place in the grid, inside a kernel."""
    if index is not None:
        iteration.append(index)
    values: dict[Variable, Any] = dict(zip(program.parameters, args, strict=True))

    def value(variable: Variable) -> Any:
        return domain.constant(variable) if isinstance(variable, Constant) else values[variable]

    def bodies(equation: Equation) -> list[_Body]:
        return [
            partial(_run, body, domain, observer, iteration, position=position)
            for body in equation.bodies
        ]

    for equation, freed in program.freed_after:
        operands = [*map(value, equation.operands)]
        if position is not None and equation.name in pallas.ACCESSES:
            is_used = not freed.issuperset(equation.results)
            results = pallas.access(equation, operands, position, is_used, *bodies(equation))
        elif not (equation.bodies and domain.has_concrete_arrays and _is_control(equation)):
            results = domain.apply(equation, operands)
            if observer:
                results = observer(equation, operands, results)
        elif equation.name == "pallas_call":
            results = pallas.call(equation, operands, domain.constant, *bodies(equation))
        else:
            results = _CONTROL[equation.name](equation, operands, *bodies(equation))
        values.update(zip(equation.results, results, strict=True))
        for variable in freed:
            del values[variable]
    if index is not None:
        iteration.pop()
    return [*map(value, program.results)]


_Body = Callable[..., list[Any]]


def _cond(_: Equation, args: list[Any], *branches: _Body) -> list[Any]:
    index, *operands = args
    return branches[min(max(int(index), 0), len(branches) - 1)](operands)


def _while(equation: Equation, args: list[Any], test: _Body, body: _Body) -> list[Any]:
    split = equation.params["cond_nconsts"]
    end = split + equation.params["body_nconsts"]
    test_constants, body_constants, carry = args[:split], args[split:end], args[end:]
    for index in range(MAX_ITERATIONS):
        (goes_on,) = test([*test_constants, *carry], index)
        if not goes_on.any():
            return carry
        updated = body([*body_constants, *carry], index)
        if goes_on.ndim:
            # Under vmap each element has a condition of its own, along the leading axes.
            pairs = zip(updated, carry, strict=True)
            updated = [_module(new).where(goes_on.T, new.T, old.T).T for new, old in pairs]
        carry = updated
    raise UsageError(f"a `while` loop ran for more than the limit of {MAX_ITERATIONS:,} iterations")


def _scan(equation: Equation, args: list[Any], body: _Body) -> list[Any]:
    fixed, carried = jaxprs.scan_layout(equation.params)
    constants, carry, stacks = args[:fixed], args[fixed : fixed + carried], args[fixed + carried :]
    order = range(equation.params["length"])
    rows: list[Any] = [None] * len(order)
    for index in reversed(order) if equation.params["reverse"] else order:
        results = body([*constants, *carry, *(stack[index, ...] for stack in stacks)], index)
        carry, rows[index] = results[:carried], results[carried:]
    if not rows:
        return [*carry, *map(_empty, equation.results[carried:])]
    return [*carry, *(_module(column[0]).stack(column) for column in zip(*rows, strict=True))]


def _module(value: object) -> Any:
    """The array library of a value. Only PRNG keys stay in JAX."""
    return jnp if isinstance(value, jax.Array) else np


def _empty(variable: Variable) -> Any:
    if is_key(variable.dtype):
        return jnp.zeros(variable.shape, variable.dtype)
    return np.zeros(variable.shape, float if variable.is_float else variable.dtype)


def _call(_: Equation, args: list[Any], body: _Body) -> list[Any]:
    return body(args)


_CONTROL: dict[str, Callable[..., list[Any]]] = {
    "cond": _cond,
    "while": _while,
    "scan": _scan,
    # These stay equations only because their derivatives are not those of their bodies.
    "custom_linear_solve": _call,
    "custom_root": _call,
}
