"""Reads a JAX function as a graph."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from xla_ops import catalog, formats
from xla_ops.accuracy.formulas.graph import ONE, Node, both, node, number
from xla_ops.errors import UsageError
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
    "or": lambda a, b: node("maximum", a, b),
    "xor": lambda a, b: node("not_equal", a, b),
    "not": lambda a: node("sub", ONE, a),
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


def jaxpr_of(formula: Callable[..., Any], dtypes: Sequence[Any]) -> Any:
    """The closed jaxpr of a formula of scalars, which must give one scalar."""
    name = getattr(formula, "__name__", "the formula")
    with jax.enable_x64(True):
        try:
            closed, result = jax.make_jaxpr(
                lambda *operands: formula(*operands), return_shape=True
            )(*(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))
        except Exception as error:
            raise UsageError(
                f"like={name} must be a JAX formula of {len(dtypes)} scalar(s), but it raised "
                f"{type(error).__name__}: {error}"
            ) from error
    if getattr(result, "shape", None) != ():
        raise UsageError(f"like={name} must give one scalar for scalar operands, but gave {result}")
    return closed


def trace(formula: Callable[..., Any], operands: Sequence[Node]) -> Node:
    return read(jaxpr_of(formula, [np.float64] * len(operands)), operands)[0]


def read(closed: Any, operands: Sequence[Node]) -> list[Node]:
    jaxpr = getattr(closed, "jaxpr", closed)
    nodes = dict(zip(jaxpr.constvars, map(_literal, getattr(closed, "consts", ())), strict=True))
    nodes |= zip(jaxpr.invars, operands, strict=True)

    def value(atom: Any) -> Node:
        return _literal(atom.val) if isinstance(atom, core.Literal) else nodes[atom]

    for eqn in jaxpr.eqns:
        nodes |= zip(eqn.outvars, _equation(eqn, [*map(value, eqn.invars)]), strict=True)
    return [*map(value, jaxpr.outvars)]


def op_called(eqn: Any) -> str | None:
    """The name of the op that an equation calls, if it does."""
    name = eqn.params.get("name", "") if eqn.primitive.name in _CALLS else ""
    return name.removeprefix(JIT_PREFIX) if name.startswith(JIT_PREFIX) else None


def _literal(value: Any) -> Node:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind == "c":
        raise UsageError(
            f"a formula's constants must be real scalars, but one is {array.dtype}{list(array.shape)}. {_APPROXIMATION}"
        )
    return number(float(array.reshape(())))


def _equation(eqn: Any, args: list[Node]) -> list[Node]:
    name, params = op_called(eqn) or eqn.primitive.name, eqn.params
    if name in _CALLS:
        return read(params.get("jaxpr") or params["call_jaxpr"], args)
    if name in _SAME_VALUE and all(v.aval.size == 1 for v in eqn.outvars):
        return args[: len(eqn.outvars)]
    takes, gives = (
        variables[0].aval.dtype if variables else np.dtype(object)
        for variables in (eqn.invars, eqn.outvars)
    )
    logic = name.removeprefix("logical_").removeprefix("bitwise_")
    if logic in _LOGIC and takes == np.bool_:
        return [_LOGIC[logic](*args)]
    if (
        name == "convert_element_type"
        and takes.kind != "c"
        and (gives == np.float64 or takes == np.bool_ or takes == gives)
    ):
        return args
    if name == "select_n" and takes == np.bool_:
        return [node("select", args[0], args[2], args[1])]
    if takes == formats.FLOAT64 and (
        result := _arithmetic(name, params, args, is_op=bool(op_called(eqn)))
    ):
        return [result]
    advice = _ADVICE.get(
        name, "Build it from elementwise float operations of jax.numpy, jax.lax or xla_ops.ops"
    )
    if name not in _ADVICE and takes != formats.FLOAT64:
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
