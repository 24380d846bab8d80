"""Reads a formula so that each catalogue function in it is one equation, and means its definition.

JAX's code for `hyp1f1` or `ndtri` is one method of computing it, and often an approximation. A formula
that calls such a function means the function itself. Formulas of scalars and of arrays both come
through here, so they agree on that.
"""

import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.ops._operands import JIT_PREFIX
from xla_ops.program import jaxprs, origins, patterns, reader
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.patterns import Dataflow, Pattern
from xla_ops.program.program import Equation, Program

Shape = tuple[int, ...]
_IDENTITIES = ("copy", "optimization_barrier", "name")
_RESHAPES = ("broadcast_in_dim", "reshape", "squeeze")


@dataclass(frozen=True)
class Call:
    """The types and parameters with which an equation applies its primitive or function."""

    takes: DType
    """The dtype of its first operand."""
    gives: DType
    params: Mapping[str, Any]
    is_function: bool = False

    @classmethod
    def of(cls, equation: Equation) -> "Call":
        params, operands = equation.params, equation.operands
        # A match starts and ends inside any casts around it, so its dtypes are kept in its parameters.
        takes = params.get("takes", operands[0].dtype if operands else np.dtype(object))
        return cls(takes, params.get("gives", equation.result.dtype), params, equation.is_function)


def read_formula(
    closed: Jaxpr,
    dtypes: Sequence[DType],
    *,
    of_arrays: bool,
    stops_gradients: bool = True,
    on_device: Container[str] = (),
) -> Dataflow:
    """The pruned program of a formula whose operands have `dtypes`.

    In a formula `of_arrays`, only the functions that JAX approximates are recognised. The equations
    of the others are right over the reals, and tell how much rounding a sound kernel may have.
    Unless it `stops_gradients`, as one that is differentiated does, `stop_gradient` is looked through.
    """
    name_of = partial(_function_name, of_arrays)
    program = reader.read(closed, function_name=name_of, on_device=on_device).pruned()
    called = set[str]().union(*map(origins.running_jax_functions, jaxprs.walk(closed)))
    setting = (
        tuple(dict.fromkeys(dtypes)),
        of_arrays,
        stops_gradients,
        bool(jax.config.values["jax_enable_x64"]),
    )
    candidates = [
        _pattern(op.name, dtype, shapes, *setting)
        for op in catalog.elementwise()
        if _jax_name(op) in called and (op.is_approximated or not of_arrays)
        for dtype in dict.fromkeys([*dtypes, *(e.result.dtype for e in _with_results(program))])
        for shapes in (_shapes_of_calls(op, closed) if of_arrays else [((),) * op.arity])
    ]
    passes_on = partial(passes_values_on, dtypes=dtypes, stops_gradients=stops_gradients)
    program = patterns.with_matches_replaced(program, [*filter(None, candidates)], passes_on)
    return Dataflow(program, passes_on)


def _with_results(program: Program) -> list[Equation]:
    return [equation for equation in program.all_equations() if equation.results]


def _jax_name(op: Op) -> str:
    """The name of JAX's function for it. Of our own ops, only `hypot` is more than a primitive."""
    return "hypot" if op.name == "hypot" else op.path.rpartition(".")[2]


def _function_name(of_arrays: bool, eqn: core.JaxprEqn, body: Jaxpr) -> str | None:
    """The function that a call is known to be, by its name alone."""
    name = eqn.params.get("name") or ""
    if name.startswith(JIT_PREFIX):
        name = name.removeprefix(JIT_PREFIX)
        # In arrays, one of our own ops is as good as its primitives.
        return name if not of_arrays or (name in catalog.ALL and catalog.ALL[name].path) else None
    if of_arrays and (function := matrix_function(eqn, body)):
        return function
    # Its `series_order` changes its equations, and not its meaning.
    return "log_ndtr" if not of_arrays and jaxprs.traced_from(body) == "log_ndtr" else None


def matrix_function(_: core.JaxprEqn, body: Jaxpr) -> str | None:
    """Names a call of a function of matrices that JAX only approximates, for `reader.read`."""
    return "expm" if _is_expm(body) else None


def _is_expm(body: Jaxpr) -> bool:
    """Whether this is JAX's matrix exponential over the last two axes, and no derivative of it."""
    if jaxprs.traced_from(body) != "expm" or not len(body.in_avals) == len(body.out_avals) == 1:
        return False
    # Under `vmap` the batch may lie along any axis. The 1-norm's sum shows where the rows are.
    sums = (eqn for eqn in jaxprs.walk(body) if eqn.primitive.name == "reduce_sum")
    first, shape = next(sums, None), body.in_avals[0].shape
    if first is None or body.out_avals[0] != body.in_avals[0]:
        return False
    is_on_rows = tuple(first.params["axes"]) == (len(shape) - 2,)
    return is_on_rows and getattr(first.invars[0].aval, "shape", None) == shape


def _shapes_of_calls(op: Op, closed: Jaxpr) -> set[tuple[Shape, ...]]:
    """The shapes of operands with which a function may have been called, since its loops and
    branches are traced otherwise for arrays than for scalars."""
    name = _jax_name(op)
    shapes: set[tuple[Shape, ...]] = {((),) * op.arity}
    for eqn in jaxprs.walk(closed):
        body = jaxprs.body(eqn)
        if body and jaxprs.traced_from(body) == name and len(eqn.invars) == op.arity:
            shapes.add(tuple(aval.shape for aval in body.in_avals))
        elif name in origins.running_jax_functions(eqn):
            shapes.update((getattr(v.aval, "shape", ()),) * op.arity for v in eqn.outvars)
    return shapes


@cache
def _pattern(
    name: str,
    dtype: DType,
    shapes: tuple[Shape, ...],
    formula_dtypes: tuple[DType, ...],
    of_arrays: bool,
    stops_gradients: bool,
    _x64: bool,
) -> Pattern | None:
    """A function traced alone. The setting of x64 is an argument only to key the cache."""
    op = catalog.ALL[name]
    if not (dtype in op.dtypes or (dtype in formats.FORMATS and formats.FLOAT32 in op.dtypes)):
        return None
    function: Callable[..., Any] = op.function if op.path else jax.numpy.hypot

    def one_result(*args: jax.Array) -> jax.Array:
        return function(*args) if op.output is None else function(*args)[op.output]

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            specs = map(jax.ShapeDtypeStruct, shapes, op.operands(dtype))
            closed, result = jaxprs.trace(one_result, *specs)
    except Exception:
        # JAX does not take this dtype or these shapes, so the formula did not call it with them.
        return None
    program = reader.read(closed, function_name=partial(_function_name, of_arrays)).pruned()
    flow = Dataflow(
        program, partial(passes_values_on, dtypes=formula_dtypes, stops_gradients=stops_gradients)
    )
    return Pattern(name, flow, {"takes": dtype, "gives": result.dtype})


def passes_values_on(
    equation: Equation, dtypes: Sequence[DType], stops_gradients: bool = False
) -> bool:
    """Whether an equation gives its operands' values, at most broadcast as NumPy would."""
    if equation.is_function:
        return False
    if equation.name == "convert_element_type":
        return is_harmless_cast(Call.of(equation), dtypes)
    if equation.name in _RESHAPES and equation.result.size == 1:
        return True
    if equation.name == "broadcast_in_dim":
        rank, axes = equation.result.ndim, tuple(equation.params["broadcast_dimensions"])
        return axes == tuple(range(rank - len(axes), rank))
    return equation.name in _IDENTITIES or (
        equation.name == "stop_gradient" and not stops_gradients
    )


def is_harmless_cast(call: Call, dtypes: Sequence[DType]) -> bool:
    """A cast to a float is not meant to round if it gives a format that holds an operand's."""
    takes, gives = call.takes, call.gives
    if takes == gives or (takes == np.bool_ and gives.kind != "c"):
        return True
    if not formats.is_inexact(gives) or (takes.kind == "c") != (gives.kind == "c"):
        return False
    to = formats.format_of(gives)
    held = [formats.format_of(dtype) for dtype in dtypes if formats.is_inexact(dtype)]
    # No format is an integer's own, so JAX's usual one stands in.
    if len(held) < len(dtypes):
        held.append(formats.FORMATS[formats.FLOAT32])
    return not formats.is_inexact(takes) or any(
        to.precision >= fmt.precision and to.max >= fmt.max and to.smallest <= fmt.smallest
        for fmt in held
    )
