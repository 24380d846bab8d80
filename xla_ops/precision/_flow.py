"""Follows the values of a jaxpr into its products, through calls, loops and kernels."""

from collections.abc import Sequence
from typing import Any

from jax.extend import core
from jax.ref import AbstractRef

from xla_ops.precision import _stablehlo
from xla_ops.precision._products import find
from xla_ops.precision._request import Request
from xla_ops.precision._unseen import Unseen
from xla_ops.precision._values import SIDE_BY_SIDE, Value, drops_bits, feed
from xla_ops.program import jaxprs


class Flow:
    """The products of a closed jaxpr with their operands, and the code that may hide more."""

    def __init__(self, closed: Any):
        self.products: list[tuple[Request, Sequence[Value], jaxprs.Origin]] = []
        self.unseen: list[Unseen] = []
        arguments, _ = self._jaxpr(closed.jaxpr, closed.jaxpr.invars, jaxprs.here(), ())
        feed(arguments, [*map(_given, closed.in_avals)])

    def _jaxpr(
        self, jaxpr: Any, parameters: Sequence[Any], outer: jaxprs.Origin, kernels: tuple[str, ...]
    ) -> tuple[list[Value], list[Value]]:
        """Returns the values of `parameters`, which the caller has yet to feed, and of its results."""
        values = {var: _given(var.aval) for var in jaxpr.constvars}
        values |= {var: Value(_dtype(var.aval)) for var in parameters}

        def read(atom: Any) -> Value:
            if not isinstance(atom, core.Literal):
                return values[atom]
            return _given(atom.aval) if getattr(atom.aval, "ndim", 0) else Value(_dtype(atom.aval))

        for eqn in jaxpr.eqns:
            operands = [*map(read, eqn.invars)]
            results = self._equation(eqn, operands, jaxprs.origin(eqn, outer), kernels)
            values.update(zip(eqn.outvars, results, strict=True))
        return [*map(read, parameters)], [*map(read, jaxpr.outvars)]

    def _equation(
        self,
        eqn: core.JaxprEqn,
        operands: list[Value],
        origin: jaxprs.Origin,
        kernels: tuple[str, ...],
    ) -> list[Value]:
        name, dtypes = eqn.primitive.name, [_dtype(var.aval) for var in eqn.outvars]
        line = str(origin.user or origin.library or "an unknown line")
        kernels = (*jaxprs.kernel_names(eqn), *kernels)
        if name in SIDE_BY_SIDE:
            return [operand.moved() for operand in operands]
        if name == "call_exported":
            module = _stablehlo.Module(eqn.params["exported"], operands, line)
            self.products += [(request, values, origin) for request, values in module.products]
            self.unseen += [Unseen(what, (what, name), origin) for what in module.unseen]
            return module.results[len(module.results) - len(dtypes) :]
        for found in find(eqn):
            if isinstance(found, Request):
                self.products.append((found, operands, origin))
                return [*map(Value.fresh, dtypes)]
            self.unseen.append(Unseen(found, (found, name, *kernels), origin))

        bodies = jaxprs.inner(eqn)
        if bodies and jaxprs.only_nests(eqn):
            results = [*map(Value, dtypes)]
            for body in bodies:
                inside = self._jaxpr(body, jaxprs.parameters(eqn, body), origin, kernels)
                _connect(eqn, body, operands, results, *inside)
            return results
        for body in bodies:
            feed(self._jaxpr(body, body.invars, origin, kernels)[0], operands)
        for atom, reference in zip(eqn.invars, operands, strict=True):
            if isinstance(atom.aval, AbstractRef):
                # The equation may write its other operands there.
                reference.sources += [other for other in operands if other.dtype == reference.dtype]
        rounds = name == "reduce_precision" and drops_bits(**eqn.params)
        is_scalar = not any(getattr(var.aval, "shape", ()) for var in eqn.outvars)
        return [
            Value.computed(name, dtype, operands, line, rounds=rounds, is_scalar=is_scalar)
            for dtype in dtypes
        ]


def _connect(
    eqn: core.JaxprEqn,
    body: Any,
    operands: list[Value],
    results: list[Value],
    arguments: list[Value],
    returned: list[Value],
) -> None:
    """Joins the values around an equation to those of one of its jaxprs."""
    name, params = eqn.primitive.name, eqn.params
    # A loop's result stands for its carry at every step.
    if name == "scan":
        constants, carried = jaxprs.scan_layout(eqn)
        feed(results[:carried], operands[constants:])
        passed = [*operands[:constants], *results[:carried], *operands[constants + carried :]]
    elif name == "while":
        split, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        feed(results, operands[end:])
        is_test = body is params["cond_jaxpr"].jaxpr
        passed = [*(operands[:split] if is_test else operands[split:end]), *results]
    elif name == "cond":
        passed = operands[1:]
    elif name == "pallas_call":
        passed = [*operands[params["grid_mapping"].num_dynamic_grid_bounds :], *results]
    elif name == "custom_linear_solve":
        lengths = params["const_lengths"]
        start = lengths.matvec + lengths.vecmat
        passed = [*operands[start : start + lengths.solve], *operands[sum(lengths) :]]
    else:
        passed = operands
    feed(arguments, passed)
    feed(results, returned)
    for var, argument, outside in zip(
        jaxprs.parameters(eqn, body), arguments, passed, strict=False
    ):
        if isinstance(var.aval, AbstractRef):
            outside.sources.append(argument)


def _given(aval: Any) -> Value:
    # A Python number has no precision of its own: it takes that of what it meets.
    is_number = getattr(aval, "weak_type", False) and not aval.shape
    return Value(_dtype(aval)) if is_number else Value.fresh(_dtype(aval))


def _dtype(aval: Any) -> str:
    return str(getattr(aval, "dtype", ""))
