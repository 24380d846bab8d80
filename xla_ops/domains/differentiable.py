"""The domain in which JAX differentiates a formula to get its true derivative.

A program has no custom derivative rules left, so JAX applies the chain rule to its primitives. A
catalogue function that was recognised takes the slopes in its record, and not those of JAX's
algorithm for it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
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
from xla_ops.catalog.recognition import read_formula
from xla_ops.domains.device import OnDevice
from xla_ops.domains.implicit_derivatives import with_implicit_derivative
from xla_ops.errors import UsageError
from xla_ops.precision._on_unit import as_plain
from xla_ops.precision._rounding import round_p
from xla_ops.program import jaxprs
from xla_ops.program.implicit_equations import (
    ImplicitEquation,
    equation_of_linear_solve,
    equation_of_root,
)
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
        if equation.source and "route" in equation.params:
            return [as_plain(equation.source, *operands)]
        if equation.name == "acosh" and equation.result.dtype.kind == "c":
            # In jax 0.10.2 its own derivative has the wrong sign in the left half-plane.
            (z,) = operands
            return [2 * jnp.log(jnp.sqrt((z + 1) / 2) + jnp.sqrt((z - 1) / 2))]
        if equation.name == "expm":
            return [_expm(*operands)]
        if equation.name in ("eigh", "svd") and len(equation.results) > 1:
            operands = [_with_ties_broken(equation, *operands)]
        if equation.name == "custom_root":
            return self._solution(equation, equation_of_root(equation), operands)
        if equation.name == "custom_linear_solve" and _is_solve_of_users(equation):
            return self._solution(equation, equation_of_linear_solve(equation), operands)
        if equation.is_function:
            return [_call(equation, operands)]
        if equation.name == "cond" and equation.bodies:
            index, *args = operands
            branches = [partial(run, branch, self) for branch in equation.bodies]
            return lax.switch(index, branches, args)
        if equation.name == "scan" and equation.bodies:
            return self._scan(equation, operands)
        return super().apply(equation, operands)

    def _solution(
        self, call: Equation, equation: ImplicitEquation, operands: list[Any]
    ) -> list[Any]:
        assert call.source
        primitive, count = call.source.primitive, equation.count
        params = primitive.get_bind_params(call.source.params)
        results = primitive.bind(*lax.stop_gradient(operands), **params)
        # The equation is a formula too, whose own derivative rules are not trusted.
        closed = jaxprs.trace(equation.residual, operands, results[:count])[0]
        dtypes = [x.dtype for x in call.operands if x.is_float]
        program = read_formula(closed, dtypes, of_arrays=True).program
        true = replace(equation, residual=lambda given, x: run(program, self, [*given, *x]))
        return [*with_implicit_derivative(true, operands, results[:count]), *results[count:]]

    def _scan(self, equation: Equation, operands: list[Any]) -> list[Any]:
        fixed, carried = jaxprs.scan_layout(equation.params)

        def body(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
            results = run(equation.bodies[0], self, [*operands[:fixed], *carry, *rows])
            return results[:carried], results[carried:]

        carry, stacks = operands[fixed : fixed + carried], operands[fixed + carried :]
        length, reverse = equation.params["length"], equation.params["reverse"]
        carry, stacks = lax.scan(body, carry, stacks, length=length, reverse=reverse)
        return [*carry, *stacks]


@jax.custom_vjp
def _expm(a: jax.Array) -> jax.Array:
    return jax.scipy.linalg.expm(a)


def _expm_backward(a: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
    """The exponential of [[A, E], [0, A]] has the derivative in the direction E at its top right."""
    # With E as large as 1, errors in the norm of the whole are of the derivative's own size.
    n, size = a.shape[-1], abs(cotangent).max((-2, -1), keepdims=True)
    size = jnp.where(size > 0, size, 1)
    block = jnp.block([[a.mT, cotangent / size], [jnp.zeros_like(a), a.mT]])
    return (jax.scipy.linalg.expm(block)[..., :n, n:] * size,)


_expm.defvjp(lambda a: (_expm(a), a), _expm_backward)


def _is_solve_of_users(equation: Equation) -> bool:
    """JAX's own solves, such as `jnp.linalg.solve`, have a transposed solver that can be trusted."""
    parts = equation.params["jaxprs"]
    solvers = parts.solve, parts.transpose_solve
    return not all(jaxprs.is_jaxs_own(solver) for solver in solvers if solver)


def _with_ties_broken(equation: Equation, a: jax.Array) -> jax.Array:
    """The operand of `eigh` or `svd`, with equal values moved apart by a sixteenth of a rounding.

    The chain rule divides by the differences of the values. At a tie that gives NaN, even where the
    formula is smooth, as a matrix's square root is at the identity. Next to the tie it gives the limit.
    """
    if min(a.shape[-2:]) < 2:
        return a
    fixed, share = lax.stop_gradient(a), float(jnp.finfo(a.dtype).eps) / 32
    if equation.name == "svd":
        left, values, right = lax.linalg.svd(fixed, full_matrices=False)
    else:
        lower = equation.params["lower"]
        left, values = lax.linalg.eigh(fixed, lower=lower, symmetrize_input=False)
        left, values = left[..., ::-1], values[..., ::-1]
        right = left.conj().mT
    step = share * abs(values).max(-1, keepdims=True)
    is_tied = (-jnp.diff(values) < step).any(-1, keepdims=True)
    moves = jnp.where(is_tied, step * jnp.arange(values.shape[-1], 0, -1, values.dtype), 0)
    return a + (left * moves[..., None, :]) @ right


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
    for equation in _differentiated(program):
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


def _differentiated(program: Program) -> Iterator[Equation]:
    """The equations at any depth, but for the steps of solvers."""
    for equation in program.equations:
        yield equation
        if equation.name not in ("custom_linear_solve", "custom_root"):
            for body in equation.bodies:
                yield from _differentiated(body)


def _masks_last_bit(equation: Equation) -> bool:
    masks = (operand.array for operand in equation.operands if isinstance(operand, Constant))
    return equation.name == "and" and any(np.all(mask % 2 == 0) for mask in masks)
