"""Replaces equations of a traced function, at any depth, so that JAX can run the result.

It works on the jaxpr and not on a `Program`, because the result must keep what a `Program` leaves
out: the boundaries of `jit` and `remat`, shardings and effects.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jax.extend import core

from xla_ops.program import jaxprs, origins
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Origin

# Gives the equations that replace one, or None to keep it and rewrite the jaxprs inside it.
Rule = Callable[[core.JaxprEqn, Origin], list[core.JaxprEqn] | None]


def rewrite(jaxpr: Jaxpr, rule: Rule, outer: Origin | None = None) -> Jaxpr:
    """An open jaxpr of the same type, with `rule` applied to each equation."""
    outer = outer or origins.here()
    eqns: list[core.JaxprEqn] = []
    for eqn in jaxpr.eqns:
        origin = origins.origin(eqn, outer)
        replacement = rule(eqn, origin)
        if replacement is None:
            replacement = [jaxprs.map_inner(eqn, partial(rewrite, rule=rule, outer=origin))]
        eqns += replacement
    return jaxpr.replace(eqns=eqns)


def as_call(eqn: core.JaxprEqn, function: Callable[..., Sequence[Any]]) -> core.JaxprEqn:
    """An equation that gives the same results by calling a JAX function of the same operands."""
    with eqn.ctx.manager:
        closed, _ = jaxprs.trace(function, *(x.aval for x in eqn.invars))
    return eqn.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": closed})


def with_operands_through(
    eqn: core.JaxprEqn, indices: list[int], primitive: core.Primitive, params: dict[str, object]
) -> list[core.JaxprEqn]:
    """An equation, after a unary primitive that keeps the type was applied to some operands."""
    before, operands = [], list(eqn.invars)
    for index in indices:
        result = core.Var(operands[index].aval)
        before.append(
            eqn.replace(
                primitive=primitive, invars=[operands[index]], outvars=[result], params=params
            )
        )
        operands[index] = result
    return [*before, eqn.replace(invars=operands)]
