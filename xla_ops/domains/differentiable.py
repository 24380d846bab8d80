"""The domain in which JAX differentiates a formula to get its true derivative.

A program has no custom derivative rules left, so JAX applies the chain rule to its primitives. A
catalogue function that was recognised takes the slopes in its record, and not those of JAX's
algorithm for it.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend import source_info_util

from xla_ops import catalog
from xla_ops.catalog.library import named_call
from xla_ops.domains.device import OnDevice
from xla_ops.errors import UsageError
from xla_ops.precision._rounding import round_p
from xla_ops.program import jaxprs
from xla_ops.program.interpreter import run
from xla_ops.program.program import Constant, Equation, Program, Variable


class Differentiable(OnDevice):
    def apply(self, equation: Equation, operands: list[Any]) -> list[Any]:
        """The equations of the derivative keep the line and the scope of the one that they come from."""
        origin = equation.origin
        # Those outside the innermost loop are already around that loop's own equation.
        inside = [*takewhile(bool, origin.scopes[::-1])][::-1]
        scopes = reduce(
            source_info_util.NameStack.extend,
            map(str, inside),
            source_info_util.current_name_stack(),
        )
        with source_info_util.user_context(origin.traceback, name_stack=scopes):
            return self._applied(equation, operands)

    def _applied(self, equation: Equation, operands: list[Any]) -> list[Any]:
        if equation.name == round_p.name:
            return operands
        if equation.is_function:
            return [_call(equation, operands)]
        if equation.name == "cond" and equation.bodies:
            index, *args = operands
            branches = [partial(run, branch, self) for branch in equation.bodies]
            return lax.switch(index, branches, args)
        if equation.name == "scan" and equation.bodies:
            return self._scan(equation, operands)
        return super().apply(equation, operands)

    def _scan(self, equation: Equation, operands: list[Any]) -> list[Any]:
        fixed, carried = jaxprs.scan_layout(equation.params)

        def body(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
            results = run(equation.bodies[0], self, [*operands[:fixed], *carry, *rows])
            return results[:carried], results[carried:]

        carry, stacks = operands[fixed : fixed + carried], operands[fixed + carried :]
        length, reverse = equation.params["length"], equation.params["reverse"]
        carry, stacks = lax.scan(body, carry, stacks, length=length, reverse=reverse)
        return [*carry, *stacks]


def _call(equation: Equation, operands: list[Any]) -> jax.Array:
    result, counts = equation.result, catalog.ALL[equation.name].counts
    typed = (
        x if index in counts else jnp.asarray(x, result.dtype) for index, x in enumerate(operands)
    )
    values = _with_true_slopes(equation.name)(*jnp.broadcast_arrays(*typed))
    if values.size == result.size:
        return values.reshape(result.shape)
    return jnp.broadcast_to(values, result.shape)


@cache
def _with_true_slopes(name: str) -> Callable[..., jax.Array]:
    function = jax.custom_jvp(named_call(name))

    @partial(function.defjvp, symbolic_zeros=True)
    def chain_rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        value = function(*primals)
        total = jnp.zeros_like(value)
        for index, tangent in enumerate(tangents):
            if isinstance(tangent, SymbolicZero):
                continue
            slope = catalog.ALL[name].slopes[index]
            if slope is None:
                raise UsageError(f"{name} has no derivative in its operand {index}")
            total += jnp.asarray(slope(*primals), value.dtype) * tangent
        return value, total

    return function


def require_differentiable(program: Program) -> None:
    """Refuses a program that makes a float from the bits of another.

    JAX would take the derivative of that for zero. A float's leading bits alone do not count, since
    they are constant between its jumps.
    """
    float_bits: set[Variable] = set()
    for equation in program.all_equations():
        has_float_bits = not float_bits.isdisjoint(equation.operands)
        if equation.name == "bitcast_convert_type":
            if has_float_bits and equation.result.is_float:
                raise UsageError(
                    "the formula takes floats apart and rebuilds them with `bitcast_convert_type`, as `frexp` "
                    "and `ldexp` do, and that has no derivative. Give a formula of arithmetic as `like`"
                )
            has_float_bits |= equation.operands[0].is_float
        if has_float_bits and not _masks_last_bit(equation):
            float_bits.update(r for r in equation.results if jnp.issubdtype(r.dtype, jnp.integer))


def _masks_last_bit(equation: Equation) -> bool:
    masks = (operand.array for operand in equation.operands if isinstance(operand, Constant))
    return equation.name == "and" and any(np.all(mask % 2 == 0) for mask in masks)
