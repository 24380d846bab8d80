"""The equations that `lax.custom_root` and `lax.custom_linear_solve` solve.

That of a root is held only by its derivative rule, in one way up to jax 0.10 and in another since.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from xla_ops.program import jaxprs
from xla_ops.program.program import Equation

Arrays = Sequence[jax.Array]


@dataclass(frozen=True)
class ImplicitEquation:
    """An equation that defines the first `count` results of a call, which are its unknowns."""

    count: int
    residual: Callable[[Arrays, Arrays], Arrays]
    """From the call's operands and the unknowns, what is zero at the solution."""
    solve_linearised: Callable[[Arrays, Arrays, Arrays], Arrays]
    """The user's solver, from the same and a right-hand side."""


def equation_of_root(equation: Equation) -> ImplicitEquation:
    return _of_rule(equation.params, len(equation.operands))


def _of_rule(params: Mapping[str, Any], arity: int) -> ImplicitEquation:
    """From the parameters of a `custom_jvp_call`, whose first operands its rule does not get."""
    traced, first = params["jvp_jaxpr_fun"], params["num_consts"]
    rule = _closure(_closure(traced.f)["fn"])["jvp"]
    closure = _closure(rule.f)
    transforms = {transform.__name__: arguments for transform, arguments in rule.transforms}
    if "bind" in closure:
        inner = _of_primitive(closure["bind"].keywords["_prim"])
    elif "jvp_jaxpr_fun" in closure:
        # The call was traced, and then bound again.
        inner = _of_rule(closure, arity - first)
    else:
        inner = _of_jaxprs(*(static.val for static in transforms["_prepend_static_args"][0]))
    for (transform, arguments), store in zip(rule.transforms[::-1], rule.stores[::-1], strict=True):
        if transform.__name__ == "batch_custom_jvp_subtrace":
            # Tracing the rule stores the batch axes of the results.
            traced.call_wrapped(*(False for _ in range(arity - first)))
            _, axis, in_axes = arguments
            inner = _batched(inner, axis.name, [*in_axes], [*store.val][: inner.count])
    return ImplicitEquation(
        inner.count,
        lambda operands, x: inner.residual(operands[first:], x),
        lambda operands, x, b: inner.solve_linearised(operands[first:], x, b),
    )


def _batched(one: ImplicitEquation, name: Any, in_axes: Any, axes: Any) -> ImplicitEquation:
    residual = jax.vmap(one.residual, (in_axes, axes), axes, name)
    solve = jax.vmap(one.solve_linearised, (in_axes, axes, axes), axes, name)
    return ImplicitEquation(one.count, residual, solve)


def _of_jaxprs(lengths: Any, parts: Any) -> ImplicitEquation:
    """The operands are the constants of the function, of the solver and of the tangent solver."""
    of_tangent = slice(lengths.f + lengths.solve, sum(lengths))
    return ImplicitEquation(
        len(parts.f.out_avals),
        lambda operands, x: _called(parts.f, *operands[: lengths.f], *x),
        lambda operands, x, b: _called(parts.l_and_s, *operands[of_tangent], *x, *b),
    )


def equation_of_linear_solve(equation: Equation) -> ImplicitEquation:
    assert equation.source
    primitive, params = equation.source.primitive, equation.source.params
    lengths, matvec = params["const_lengths"], params["jaxprs"].matvec
    count, of_b = len(matvec.out_avals), sum(lengths)

    def residual(operands: Arrays, x: Arrays) -> Arrays:
        products = _called(matvec, *operands[: lengths.matvec], *x)
        return [product - b for product, b in zip(products, operands[of_b:], strict=True)]

    return ImplicitEquation(
        count,
        residual,
        lambda operands, _, b: primitive.bind(*operands[:of_b], *b, **params)[:count],
    )


def _of_primitive(root: Any) -> ImplicitEquation:
    """Its arguments are the solver's constants, the guess, and the constants of the two other parts."""
    if type(root).__name__ == "VmapOf":
        one, in_axes = _of_primitive(root.prim), root.in_tree.flatten_up_to(root.in_dims)
        axes = root.out_tree.flatten_up_to(root.out_dim)
        return _batched(one, root.axis_data.name, in_axes, axes[: one.count])
    tree = jax.tree.structure(root.in_avals[1])

    def called(part: Callable[..., Any], position: int, operands: Arrays, *trees: Arrays) -> Arrays:
        constants = jax.tree.unflatten(root.in_tree, operands)[position]
        return jax.tree.leaves(part(constants, *(jax.tree.unflatten(tree, x) for x in trees)))

    return ImplicitEquation(
        len(jax.tree.leaves(root.in_avals[1])),
        lambda operands, x: called(root.f, 2, operands, x),
        lambda operands, x, b: called(root.tangent_solve, 3, operands, x, b),
    )


def _closure(function: Callable[..., Any]) -> Any:
    return inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}


def _called(closed: jaxprs.Jaxpr, *args: jax.Array) -> Arrays:
    return [*jaxprs.evaluate(jaxprs.opened(closed), closed.consts, args)]
