"""The equations that `lax.custom_root` and `lax.custom_linear_solve` solve.

That of a root is held only by its derivative rule, in one way up to jax 0.10 and in another since.
"""

import inspect
from collections.abc import Callable, Sequence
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
    rule = _closure(_closure(equation.params["jvp_jaxpr_fun"].f)["fn"])["jvp"]
    transforms = {transform.__name__: arguments for transform, arguments in rule.transforms}
    if "batch_custom_jvp_subtrace" in transforms:
        advice = "Solve for the whole batch in one call"
        raise equation.unsupported(advice, " under `vmap` or `shard_map` for a gradient")
    first = equation.params["num_consts"]
    if bind := _closure(rule.f).get("bind"):
        return _of_primitive(bind.keywords["_prim"], first)
    lengths, parts = (static.val for static in transforms["_prepend_static_args"][0])
    of_solver = first + lengths.f + lengths.solve
    return ImplicitEquation(
        len(parts.f.out_avals),
        lambda operands, x: _called(parts.f, *operands[first:][: lengths.f], *x),
        lambda operands, x, b: _called(
            parts.l_and_s, *operands[of_solver:][: lengths.l_and_s], *x, *b
        ),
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


def _of_primitive(root: Any, first: int) -> ImplicitEquation:
    """Its arguments are the solver's constants, the guess, and the constants of the two other parts."""
    tree = jax.tree.structure(root.in_avals[1])

    def called(part: Callable[..., Any], position: int, operands: Arrays, *trees: Arrays) -> Arrays:
        constants = jax.tree.unflatten(root.in_tree, operands[first:])[position]
        return jax.tree.leaves(part(constants, *(jax.tree.unflatten(tree, x) for x in trees)))

    return ImplicitEquation(
        len(jax.tree.leaves(root.in_avals[1])),
        lambda operands, x: called(root.f, 2, operands, x),
        lambda operands, x, b: called(root.tangent_solve, 3, operands, x, b),
    )


def _closure(function: Callable[..., Any]) -> Any:
    return inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}


def _called(closed: jaxprs.Jaxpr, *args: jax.Array) -> Arrays:
    return jaxprs.evaluate(jaxprs.opened(closed), closed.consts, args)
