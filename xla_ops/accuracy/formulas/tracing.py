"""Reads a JAX function as a graph.

Wrappers, reshapes and casts that keep every value are dropped before anything else looks at a
formula, so none of them can change what it means.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from xla_ops import catalog, formats
from xla_ops.accuracy.formulas import textbook
from xla_ops.accuracy.formulas.graph import (
    ONE,
    Node,
    both,
    either,
    in_order,
    negated,
    node,
    number,
)
from xla_ops.errors import UsageError
from xla_ops.formats import DType
from xla_ops.ops._operands import JIT_PREFIX

_SAME_VALUE = {
    "broadcast_in_dim",
    "copy",
    "optimization_barrier",
    "reshape",
    "squeeze",
    "stop_gradient",
    "name",
}
_CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "eval_jaxpr",
    "custom_jvp_call",
    "custom_vjp_call",
    "remat2",
    "checkpoint",
}
_RENAMED = {
    "max": "maximum",
    "min": "minimum",
    "rem": "remainder",
    "add_any": "add",
    "eq": "equal",
    "ne": "not_equal",
}
_RENAMED |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_LOGIC: dict[str, Callable[..., Node]] = {
    "and": both,
    "or": either,
    "xor": lambda a, b: node("not_equal", a, b),
    "ne": lambda a, b: node("not_equal", a, b),
    "eq": lambda a, b: node("equal", a, b),
    "not": negated,
}
# What these give depends on a format, so they mean nothing over the reals.
_NOT_REAL = {"nextafter", "isclose", "matmul", "complex", "convert"}

_APPROXIMATION = (
    "That is an approximation, whose own error would go unseen. Write the textbook formula"
)
_ADVICE = {
    "polynomial": _APPROXIMATION,
    "scan": f"A loop is refused. {_APPROXIMATION}",
    "while": f"A loop is refused. {_APPROXIMATION}",
    "cond": "Choose with jnp.where",
    "pallas_call": "A kernel is the function to test. Write the textbook formula for `like`",
    "bitcast_convert_type": "Bits mean nothing over the reals. Write the textbook formula, with jnp.where for signs",
    "convert_element_type": "A narrowing cast rounds, and a formula is exact. Leave the cast out",
    "reduce_precision": "It rounds, and a formula is exact. Leave it out",
}


@dataclass(frozen=True)
class Traced:
    """A formula as JAX traced it.

    Each step is an `input`, a `literal` that holds an array, or has an op's or a primitive's name
    and holds its equation.
    """

    root: Node
    dtype: DType


def traced(
    formula: Callable[..., Any],
    dtypes: Sequence[DType],
    *,
    x64: bool = True,
    operands: Sequence[DType] | None = None,
) -> Traced:
    """A formula of scalars of `dtypes`. Casts are judged against `operands`, if those differ."""
    name = getattr(formula, "__name__", "the formula")
    with jax.enable_x64(x64), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        try:
            staged = jax.jit(lambda *args: formula(*args)).trace(
                *(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes)
            )
            # This spells out the wrappers that flags such as `jax_remat3` make opaque.
            closed, result = staged.lojax.jaxpr, staged.out_info
        except Exception as error:
            raise UsageError(
                f"like={name} must be a JAX formula of {len(dtypes)} scalar(s), but it raised "
                f"{type(error).__name__}: {error}"
            ) from error
    if getattr(result, "shape", None) != ():
        raise UsageError(f"like={name} must give one scalar for scalar operands, but gave {result}")
    inputs = [Node("input", (), index) for index in range(len(dtypes))]
    return Traced(_inlined(closed, inputs, operands or dtypes)[0], result.dtype)


def _call(eqn: Any) -> tuple[str, Any]:
    """An equation's op or primitive by name, and the jaxpr that it wraps if that is all it does."""
    if eqn.primitive.name not in _CALLS:
        return eqn.primitive.name, None
    if (name := eqn.params.get("name") or "").startswith(JIT_PREFIX):
        return name.removeprefix(JIT_PREFIX), None
    inner = eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
    known = textbook.name_of(getattr(inner, "jaxpr", inner))
    return (known, None) if known else (eqn.primitive.name, inner)


def _inlined(closed: Any, args: Sequence[Node], dtypes: Sequence[DType]) -> list[Node]:
    jaxpr = getattr(closed, "jaxpr", closed)
    consts = [Node("literal", (), np.asarray(c)) for c in getattr(closed, "consts", ())]
    steps = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def step(atom: Any) -> Node:
        if isinstance(atom, core.Literal):
            return Node("literal", (), np.asarray(atom.val))
        return steps[atom]

    for eqn in jaxpr.eqns:
        name, inner = _call(eqn)
        results = given = [*map(step, eqn.invars)]
        if inner is not None:
            results = _inlined(inner, given, dtypes)
        elif not _keeps_value(name, eqn, dtypes):
            results = [Node(name, tuple(given), eqn)] * len(eqn.outvars)
        steps |= zip(eqn.outvars, results, strict=False)
    return [*map(step, jaxpr.outvars)]


def _keeps_value(name: str, eqn: Any, dtypes: Sequence[DType]) -> bool:
    if name in _SAME_VALUE:
        return all(v.aval.size == 1 for v in (*eqn.invars, *eqn.outvars))
    return name == "convert_element_type" and _harmless_cast(eqn, dtypes)


def _harmless_cast(eqn: Any, dtypes: Sequence[DType]) -> bool:
    """A cast is not meant to round if it gives a format that holds an operand's."""
    takes, gives = eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
    if takes == gives or not all(dtype in formats.FORMATS for dtype in dtypes):
        return bool(takes == gives)
    if takes.kind == "c" or gives not in formats.FORMATS:
        return bool(takes == np.bool_)
    to = formats.FORMATS[gives]
    return takes == np.bool_ or any(
        to.precision >= fmt.precision and to.max >= fmt.max and to.smallest <= fmt.smallest
        for fmt in (formats.FORMATS[dtype] for dtype in dtypes)
    )


def is_op(step: Node) -> bool:
    """Whether a traced step calls a function of `ops`."""
    return step.op not in ("input", "literal") and step.op != step.value.primitive.name


@cache
def _rule(formula: Callable[..., Any], arity: int) -> Node:
    return traced(formula, [formats.FLOAT64] * arity).root


def trace(rule: Callable[..., Any], operands: Sequence[Node]) -> Node:
    """One of the catalogue's own formulas, which hold for every dtype."""
    return read(_rule(rule, len(operands)), operands, [formats.FLOAT64])


def literal(step: Node) -> float:
    array = step.value
    if array.size != 1 or array.dtype.kind == "c":
        raise UsageError(
            f"a formula's constants must be real scalars, but one is {array.dtype}{list(array.shape)}. {_APPROXIMATION}"
        )
    return float(array.reshape(()))


def read(
    root: Node,
    operands: Sequence[Node],
    dtypes: Sequence[DType],
    value_of: Callable[[Node], float] = literal,
) -> Node:
    """The graph of real operations that traced steps stand for."""
    nodes: dict[Node, Node] = {}
    for step in in_order(root):
        if step.op == "input":
            nodes[step] = operands[step.value]
        elif step.op == "literal":
            nodes[step] = number(value_of(step))
        else:
            nodes[step] = _equation(step, [nodes[arg] for arg in step.args], dtypes)
    return nodes[root]


def _equation(step: Node, args: list[Node], dtypes: Sequence[DType]) -> Node:
    name, eqn = step.op, step.value
    takes = eqn.invars[0].aval.dtype if eqn.invars else np.dtype(object)
    logic = name.removeprefix("logical_").removeprefix("bitwise_")
    if logic in _LOGIC and takes == np.bool_:
        return _LOGIC[logic](*args)
    if name in textbook.MEANINGS and takes.kind != "c":
        return trace(textbook.MEANINGS[name], args)
    if name.startswith("convert_to_") and _harmless_cast(eqn, dtypes):
        return args[0]
    if name == "select_n" and takes == np.bool_:
        return node("select", args[0], args[2], args[1])
    real = takes in formats.FORMATS
    if real and (result := _arithmetic(name, eqn.params, args, is_op=is_op(step))):
        return result
    advice = _ADVICE.get(
        name, "Build it from elementwise float operations of jax.numpy, jax.lax or xla_ops.ops"
    )
    if name not in _ADVICE and not real:
        name = f"{name} on {takes}"
    raise UsageError(f"a formula cannot use `{name}`. {advice}")


def _arithmetic(name: str, params: dict[str, Any], args: list[Node], *, is_op: bool) -> Node | None:
    if name == "integer_pow":
        return _power(args[0], params["y"])
    if name == "square":
        return _power(args[0], 2)
    if name == "one_minus_square":
        return node("mul", node("sub", ONE, args[0]), node("add", ONE, args[0]))
    if name == "clamp":
        return node("minimum", node("maximum", args[1], args[0]), args[2])
    if (
        name == "round"
        and not is_op
        and params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    ):
        name = "round_nearest_even"
    op = catalog.ALL.get(_RENAMED.get(name, name))
    return node(op.name, *args) if op and op.real and op.family not in _NOT_REAL else None


def _power(base: Node, exponent: int) -> Node:
    if exponent <= 0:
        return node("div", ONE, _power(base, -exponent)) if exponent else ONE
    factors, square = [], base
    while exponent:
        factors += [square] * (exponent & 1)
        square, exponent = node("mul", square, square), exponent >> 1
    return reduce(lambda a, b: node("mul", a, b), factors)
