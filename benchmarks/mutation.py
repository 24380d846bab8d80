"""Changes one equation of a function's jaxpr, in its forward or its backward pass."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from xla_ops.program import jaxprs, rewriter

Function = Callable[..., Any]
_OTHER_OPERATOR = {
    **{"add": lax.sub, "add_any": lax.sub, "sub": lax.add, "mul": lax.div, "div": lax.mul},
    **{"max": lax.min, "min": lax.max, "exp": lax.expm1, "log": lax.log1p, "log1p": lax.log},
    **{
        "expm1": lax.exp,
        "tanh": lax.erf,
        "logistic": lax.tanh,
        "rsqrt": lax.sqrt,
        "sqrt": lax.rsqrt,
    },
    **{
        "neg": lax.abs,
        "abs": lax.neg,
        "erfc": lax.erf,
        "exp2": lax.exp,
        "lt": lax.gt,
        "gt": lax.lt,
    },
    **{"ge": lax.lt, "le": lax.gt},
}
_REDUCTIONS = {"reduce_sum": jnp.sum, "reduce_max": jnp.max}


class Mutation(NamedTuple):
    site: int
    """The number of the equation, among those that can be changed."""
    primitive: str
    kind: str


def _changes(eqn: core.JaxprEqn, narrow: tuple[int, int]) -> dict[str, Function]:
    """By kind, a function of the equation's operands to put in its place."""
    name, changes = eqn.primitive.name, {}
    if name not in (
        *_OTHER_OPERATOR,
        *_REDUCTIONS,
        "dot_general",
        "conv_general_dilated",
        "gather",
    ):
        return changes
    first, result = eqn.invars[0].aval, eqn.outvars[0].aval
    if not jnp.issubdtype(first.dtype, jnp.floating):
        return changes

    def original(*operands: Any) -> Any:
        return eqn.primitive.bind(*operands, **eqn.params)

    if name in _OTHER_OPERATOR:
        changes["operator"] = _OTHER_OPERATOR[name]
    for index, atom in enumerate(eqn.invars):
        if isinstance(atom, core.Literal) and 0 < abs(float(atom.val)) < np.inf:
            changed = np.asarray(1.02 * float(atom.val), atom.aval.dtype)
            changes["constant"] = lambda *x, i=index, c=changed: original(*x[:i], c, *x[i + 1 :])
    if name in ("add", "add_any", "sub") and first.shape == result.shape:
        changes["dropped term"] = lambda x, _: lax.copy_p.bind(x)
    if name == "reduce_sum" and first.ndim:
        axis = eqn.params["axes"][-1] if eqn.params["axes"] else 0
        changes["dropped term"] = lambda x: original(lax.slice_in_dim(x, 0, -1, axis=axis))
    if name in _REDUCTIONS and len(eqn.params["axes"]) == 1 and first.ndim > 1 and result.size > 1:
        # The same number of terms, taken along the other axes.
        changes["axis"] = lambda x: original(x.T.reshape(x.shape))
    if name in ("dot_general", "conv_general_dilated", "gather", "mul", "sub") and first.size > 1:
        changes["index"] = lambda x, *rest: original(jnp.roll(x, 1, np.argmax(x.shape)), *rest)
    if jnp.issubdtype(result.dtype, jnp.floating) and result.size > 1:
        changes["narrower dtype"] = lambda *x: lax.reduce_precision(original(*x), *narrow)
    return changes


def mutations(closed: Any) -> Iterator[Mutation]:
    sites = (eqn for eqn in jaxprs.walk(closed) if _changes(eqn, (8, 7)))
    for site, eqn in enumerate(sites):
        yield from (Mutation(site, eqn.primitive.name, kind) for kind in _changes(eqn, (8, 7)))


def mutated(closed: Any, mutation: Mutation, narrow: tuple[int, int]) -> Function:
    """The jaxpr as a function with one change. `narrow` is the exponent's and the mantissa's bits."""
    sites = count()

    def rule(eqn: core.JaxprEqn, _: Any) -> list[core.JaxprEqn] | None:
        if not (changes := _changes(eqn, narrow)) or next(sites) != mutation.site:
            return None
        body = jaxprs.trace(changes[mutation.kind], *(atom.aval for atom in eqn.invars))[0]
        return [eqn.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": body})]

    jaxpr = rewriter.rewrite(closed.jaxpr, rule)
    return lambda *args: jaxprs.evaluate(jaxpr, closed.consts, args)


def pass_of(function: Function, specs: Sequence[Any], backward: bool) -> Any:
    """The jaxpr from the flat arguments to the result, or with its cotangent to the gradients."""
    if not backward:
        return jaxprs.trace(function, *specs)[0]

    def gradients(args: Any, cotangent: jax.Array) -> Any:
        return jax.vjp(function, *args)[1](cotangent)

    return jaxprs.trace(gradients, specs, jax.eval_shape(function, *specs))[0]


def with_pass(function: Function, flat_pass: Function, backward: bool) -> Function:
    """The function with one of its passes replaced."""
    if not backward:
        return lambda *args: flat_pass(*jax.tree.leaves(args))[0]

    def pull_back(args: Any, cotangent: jax.Array) -> Any:
        return jax.tree.structure(args).unflatten(flat_pass(*jax.tree.leaves(args), cotangent))

    changed = jax.custom_vjp(lambda *args: function(*args))
    changed.defvjp(lambda *args: (function(*args), args), pull_back)
    return changed
