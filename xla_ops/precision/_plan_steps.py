"""Divides a float32 function into the steps that a plan can lower or keep.

The equations of one line and scope that are not products make one step, since a person edits lines.
Each product makes two. Its operands decide how fast it runs. Its result can stay in float32 at little
cost, since a matrix unit sums in float32 anyway.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.precision._products import find
from xla_ops.precision._unseen import Unseen, unseen_message
from xla_ops.program import jaxprs, rewriter
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Line, Origin
from xla_ops.program.primitives import PRIMITIVES, Rounding

Kind = Literal["product", "result", "arithmetic"]
PRODUCTS = ("dot_general", "conv_general_dilated", "ragged_dot_general")
# It stands for the caller, whose line must not become part of a step, or `plan.fn` would not know
# its steps again when it is called from another line.
_CALLER = Origin(Line("", 0), None)


class Place(NamedTuple):
    """What identifies a step, in any trace of the function and at any shapes."""

    kind: Kind
    user: Line | None
    library: Line | None
    scope: str
    number: int = 0
    """Counts the products of one line and scope from 1."""


@dataclass
class Steps:
    """A traced function and its steps, in the order in which they first run."""

    closed: Jaxpr
    places: dict[core.JaxprEqn, Place] = field(default_factory=dict)
    """The step of each equation that has one. For a product, it is that of the operands."""
    work: Counter[Place] = field(default_factory=Counter)
    """The multiplications of each product, over all iterations of the scans around it."""
    primitives: dict[Place, list[str]] = field(default_factory=dict)
    """The names of the primitives in each step. Its keys list all steps."""


def result_of(product: Place) -> Place:
    return product._replace(kind="result")


def steps_of(closed: Jaxpr, only_products: bool, accepted: frozenset[str]) -> Steps:
    """Finds the steps of a closed jaxpr. It raises if a product may lie out of reach."""
    steps, unseen = Steps(closed), []
    products_so_far: Counter[Place] = Counter()

    def visit(eqn: core.JaxprEqn, origin: Origin, repeats: int) -> list[core.JaxprEqn]:
        name = eqn.primitive.name
        if name in ("scan", "while", "cond") or jaxprs.body(eqn) is not None:
            rule = partial(visit, repeats=repeats * (eqn.params["length"] if name == "scan" else 1))
            return [jaxprs.map_inner(eqn, partial(rewriter.rewrite, rule=rule, outer=origin))]
        user = None if origin.user == _CALLER.user else origin.user
        place = Place("arithmetic", user, origin.library, origin.scope)
        if name in PRODUCTS and _is_float32_product(eqn, place):
            products_so_far[place] += 1
            place = place._replace(kind="product", number=products_so_far[place])
            steps.work[place] = repeats * _multiplications(eqn)
            steps.primitives[place] = [name]
            if not only_products:
                steps.primitives[result_of(place)] = [name]
        elif _rounds_float32(eqn) and not only_products:
            steps.primitives.setdefault(place, []).append(name)
        else:
            unseen.extend(_out_of_reach(eqn, origin._replace(user=user)))
            return [eqn]
        # JAX shares one jaxpr among the calls of a jitted function, so each call needs its own copy.
        copy = eqn.replace()
        steps.places[copy] = place
        return [copy]

    jaxpr = rewriter.rewrite(closed.jaxpr, partial(visit, repeats=1), _CALLER)
    if message := unseen_message("plan cannot reach the products in these", unseen, accepted):
        raise UsageError(message)
    steps.closed = closed.replace(jaxpr=jaxpr)
    return steps


def require_float32(dtype: np.dtype, what: str) -> None:
    if jnp.issubdtype(dtype, jnp.floating) and dtype != np.float32:
        raise UsageTypeError(f"plan starts from a float32 function, but {what} is {dtype}")


def _dtypes(variables: list[Any]) -> list[Any]:
    return [getattr(variable.aval, "dtype", None) for variable in variables]


def _is_float32_product(eqn: core.JaxprEqn, place: Place) -> bool:
    dtypes = _dtypes([*eqn.invars[:2], *eqn.outvars])
    for dtype in dtypes:
        require_float32(dtype, f"the product at {place.user or place.library or 'its top'}")
    return all(dtype == np.float32 for dtype in dtypes)


def _rounds_float32(eqn: core.JaxprEqn) -> bool:
    """Linear algebra and FFTs are left out, since libraries have them only from float32 up."""
    record = PRIMITIVES.get(eqn.primitive.name)
    if record is None or record.matrix_product or record.rounding is Rounding.NORMWISE:
        return False
    return record.rounding.is_arithmetic and _dtypes(eqn.outvars) == [np.float32]


def _out_of_reach(eqn: core.JaxprEqn, origin: Origin) -> list[Unseen]:
    """The products of floats in an equation that is no step, and the code that may hide some."""
    name, unseen = eqn.primitive.name, []
    names = jaxprs.kernel_names(eqn) or (name,)
    inside = (each for jaxpr in jaxprs.inner(eqn) for each in jaxprs.walk(jaxpr))
    for finding in (finding for each in (eqn, *inside) for finding in find(each)):
        if isinstance(finding, str):
            unseen.append(Unseen(finding, (finding, *names), origin))
        elif not all(dtype.startswith(("int", "uint", "bool")) for dtype in finding.dtypes):
            what = f"a {finding.kind} of {finding.dtypes[0]} in {name}"
            unseen.append(Unseen(what, names, origin))
    return unseen


def _multiplications(eqn: core.JaxprEqn) -> int:
    avals: list[Any] = [variable.aval for variable in (*eqn.invars[:2], *eqn.outvars)]
    left, right, result = (aval.shape for aval in avals)
    if eqn.primitive.name == "conv_general_dilated":
        _, *summed = eqn.params["dimension_numbers"].rhs_spec
        return math.prod(result) * math.prod(right[axis] for axis in summed)
    ragged = eqn.params.get("ragged_dot_dimension_numbers")
    (summed, _), _ = ragged.dot_dimension_numbers if ragged else eqn.params["dimension_numbers"]
    return math.prod(result) * math.prod(left[axis] for axis in summed)
