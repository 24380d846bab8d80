"""Traces a JAX function into steps.

Wrappers, reshapes and casts that keep every value are dropped before anything else looks at a
formula, so none of them can change what it means. JAX's own functions become one step each, since
their code is a method, and often an approximation.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend import core

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.domains.symbolic.expressions import Expression, in_order
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.ops._operands import JIT_PREFIX
from xla_ops.program import jaxprs, patterns
from xla_ops.program.patterns import Call, Pattern

_SAME_VALUE = {
    *("broadcast_in_dim", "copy", "optimization_barrier", "reshape", "squeeze"),
    *("stop_gradient", "name"),
}


@dataclass(frozen=True)
class Traced:
    """A formula as JAX traced it.

    Each step is an `input`, a `literal` that holds an array, or has a record's or a primitive's
    name and holds a `Call`.
    """

    root: Expression
    dtype: DType


def traced(
    formula: Callable[..., Any],
    dtypes: Sequence[DType],
    *,
    x64: bool = True,
    operands: Sequence[DType] | None = None,
) -> Traced:
    """A formula of scalars of `dtypes`. Casts are judged against `operands`, if those differ."""
    operands = tuple(operands or dtypes)
    found, closed = _as_written(formula, dtypes, x64, operands)
    called = jaxprs.functions_of_jax(closed)
    records = [op for op in catalog.elementwise() if op.path.rpartition(".")[2] in called]
    if "hypot" in called:
        records.append(catalog.ALL["hypot"])
    calls = (step.value for step in in_order(found.root) if isinstance(step.value, Call))
    seen = dict.fromkeys([*dtypes, *(call.gives for call in calls)])
    known = (_pattern(op.name, dtype, x64, operands) for op in records for dtype in seen)
    return replace(found, root=patterns.replaced(found.root, [*filter(None, known)]))


@cache
def _pattern(name: str, dtype: DType, x64: bool, operands: tuple[DType, ...]) -> Pattern | None:
    op: Op = catalog.ALL[name]
    if not (dtype in op.dtypes or (dtype in formats.FORMATS and formats.FLOAT32 in op.dtypes)):
        return None
    function = op.function if op.path else jax.numpy.hypot

    def one_result(*args: Any) -> Any:
        return function(*args) if op.output is None else function(*args)[op.output]

    try:
        found = _as_written(one_result, op.operands(dtype), x64, operands)[0]
    except UsageError:
        return None
    return Pattern(name, op.arity, found.root, Call(dtype, found.dtype, {}, is_record=True))


def _as_written(
    formula: Callable[..., Any], dtypes: Sequence[DType], x64: bool, operands: Sequence[DType]
) -> tuple[Traced, Any]:
    name = getattr(formula, "__name__", "the formula")
    with jax.enable_x64(x64), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        try:
            scalars = (jax.ShapeDtypeStruct((), dtype) for dtype in dtypes)
            closed, result = jaxprs.trace(formula, *scalars)
        except Exception as error:
            raise UsageError(
                f"like={name} must be a JAX formula of {len(dtypes)} scalar(s), but it raised "
                f"{type(error).__name__}: {error}\n"
                "Wrap a function of NumPy, SciPy or mpmath in `xla_ops.host`"
            ) from error
    if getattr(result, "shape", None) != ():
        raise UsageError(f"like={name} must give one scalar for scalar operands, but gave {result}")
    inputs = [Expression("input", (), index) for index in range(len(dtypes))]
    return Traced(_inlined(closed, inputs, operands)[0], result.dtype), closed


def _callee(eqn: Any) -> tuple[str, Any]:
    """An equation's record or primitive by name, and the jaxpr that it wraps if that is all it does."""
    if (inner := jaxprs.body(eqn)) is None:
        return jaxprs.meaning(eqn), None
    if (name := eqn.params.get("name") or "").startswith(JIT_PREFIX):
        return name.removeprefix(JIT_PREFIX), None
    # Its `series_order` changes its steps, and not its meaning.
    if jaxprs.traced_from(inner) == "log_ndtr":
        return "log_ndtr", None
    return eqn.primitive.name, inner


def _inlined(closed: Any, args: Sequence[Expression], dtypes: Sequence[DType]) -> list[Expression]:
    jaxpr = closed.jaxpr
    consts = [Expression("literal", (), np.asarray(c)) for c in closed.consts]
    steps = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def step(atom: Any) -> Expression:
        if isinstance(atom, core.Literal):
            return Expression("literal", (), np.asarray(atom.val))
        return steps[atom]

    for eqn in jaxpr.eqns:
        name, inner = _callee(eqn)
        results = given = [*map(step, eqn.invars)]
        if inner is not None:
            results = _inlined(inner, given, dtypes)
        elif not _keeps_value(name, eqn, dtypes):
            results = [Expression(name, tuple(given), call) for call in _calls(name, eqn)]
        steps |= zip(eqn.outvars, results, strict=False)
    return [*map(step, jaxpr.outvars)]


def _calls(name: str, eqn: Any) -> list[Call]:
    """One for each result."""
    takes = eqn.invars[0].aval.dtype if eqn.invars else np.dtype(object)
    return [
        Call(takes, result.aval.dtype, eqn.params, name != jaxprs.meaning(eqn), output)
        for output, result in enumerate(eqn.outvars)
    ]


def _keeps_value(name: str, eqn: Any, dtypes: Sequence[DType]) -> bool:
    if name in _SAME_VALUE:
        return all(v.aval.size == 1 for v in (*eqn.invars, *eqn.outvars))
    return name == "convert_element_type" and harmless_cast(_calls(name, eqn)[0], dtypes)


def harmless_cast(call: Call, dtypes: Sequence[DType]) -> bool:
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
