"""Replaces equations of a traced function, at any depth, so that JAX can run the result.

It works on the jaxpr and not on a `Program`, because the result must keep what a `Program` leaves
out: the boundaries of `jit` and `remat`, shardings and effects.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jax import lax
from jax.extend import core

from xla_ops.program import jaxprs, origins
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Origin

# An operand of an equation.
Atom = core.Var | core.Literal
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


def with_bodies_through(
    eqn: core.JaxprEqn, call: Callable[..., list[Any]], operands: Sequence[Any]
) -> list[Any]:
    """The results of a call, a loop or a branch, with each body run as `call(body, *args)`.

    Unlike a rewritten body, `call` may close over traced values. Custom derivatives are dropped.
    """
    name, params = eqn.primitive.name, eqn.params
    if name == "cond":
        branches = [partial(call, branch) for branch in params["branches"]]
        return list(lax.switch(operands[0], branches, *operands[1:]))
    if name == "while":
        first = params["cond_nconsts"]
        second = first + params["body_nconsts"]

        def test(carry: list[Any]) -> Any:
            return call(params["cond_jaxpr"], *operands[:first], *carry)[0]

        def advance(carry: list[Any]) -> list[Any]:
            new = call(params["body_jaxpr"], *operands[first:second], *carry)
            # Under `vmap` the test has a result for each lane, and a lane that is done stands still.
            going = test(carry)
            masks = (lax.broadcast_in_dim(going, x.shape, range(going.ndim)) for x in new)
            return list(map(lax.select, masks, new, carry)) if going.ndim else new

        return lax.while_loop(lambda carry: test(carry).any(), advance, list(operands[second:]))
    if name == "scan":
        constants, carried = jaxprs.scan_layout(params)

        def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
            results = call(params["jaxpr"], *operands[:constants], *carry, *slices)
            return results[:carried], results[carried:]

        rest = list(operands[constants:])
        carry, stacked = lax.scan(
            step, rest[:carried], rest[carried:], params["length"], params["reverse"]
        )
        return [*carry, *stacked]
    return call(jaxprs.body(eqn), *operands)


def as_copy(eqn: core.JaxprEqn, operand: Atom, result: core.Var) -> core.JaxprEqn:
    """An equation at the same place in the source, which only passes a value on."""
    return eqn.replace(primitive=lax.copy_p, invars=[operand], outvars=[result], params={})


def inline_jit(eqn: core.JaxprEqn, origin: Origin) -> list[core.JaxprEqn] | None:
    """A rule that puts the equations of a `jit` in its place, so that later rules see across it."""
    body = jaxprs.body(eqn) if eqn.primitive.name == "jit" and not eqn.effects else None
    if body is None or body.consts:
        return None
    inner = rewrite(body.jaxpr, inline_jit, origin)
    # JAX shares one jaxpr among all calls of a function, so each call needs variables of its own.
    renamed: dict[core.Var, Atom] = dict(zip(inner.invars, eqn.invars, strict=True))

    def atom(old: Atom) -> Atom:
        return old if isinstance(old, core.Literal) else renamed[old]

    eqns = []
    for each in inner.eqns:
        results = [core.Var(old.aval) for old in each.outvars]
        renamed.update(zip(each.outvars, results, strict=True))
        traceback = origins.origin(each, origin).traceback or each.source_info.traceback
        source_info = each.source_info.replace(traceback=traceback)
        eqns.append(
            each.replace(invars=[*map(atom, each.invars)], outvars=results, source_info=source_info)
        )
    pairs = zip(inner.outvars, eqn.outvars, strict=True)
    return [*eqns, *(as_copy(eqn, atom(old), result) for old, result in pairs)]
