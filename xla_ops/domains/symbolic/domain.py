"""The domain whose values are expressions over the real numbers.

Running a formula of scalars on it gives one `Expression`, which can then be differentiated, rewritten,
and evaluated in Arb or in intervals. A complex value is a `pair` of expressions, and an integer is a
real number with no fraction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from jax import lax

from xla_ops import catalog
from xla_ops.catalog.library import LibraryFunction
from xla_ops.catalog.recognition import Call, is_harmless_cast, passes_values_on
from xla_ops.catalog.record import Op
from xla_ops.domains.symbolic import complex_ops, integer_ops
from xla_ops.domains.symbolic.expressions import (
    ONE,
    OPEN,
    ZERO,
    Expression,
    both,
    either,
    frozen,
    negated,
    node,
    number,
)
from xla_ops.domains.symbolic.tracing import trace_scalars
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.program.interpreter import Domain, run
from xla_ops.program.program import Constant, Equation, Program

_LOGIC: dict[str, Callable[..., Expression]] = {
    "and": both,
    "or": either,
    "mul": both,
    "xor": lambda a, b: node("not_equal", a, b),
    "ne": lambda a, b: node("not_equal", a, b),
    "eq": lambda a, b: node("equal", a, b),
    "not": negated,
}
_APPROXIMATION = (
    "That is an approximation, whose own error would go unseen. Write the textbook formula"
)
_USUAL_ADVICE = "Build it from elementwise operations of jax.numpy, jax.lax or xla_ops.ops"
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


def literal(constant: Constant) -> complex:
    """A constant's value as JAX holds it: a Python float, or a complex number."""
    array = np.asarray(constant.value)
    if array.size != 1:
        raise UsageError(
            f"a formula's constants must be scalars, but one is {array.dtype}{list(array.shape)}. {_APPROXIMATION}"
        )
    return (complex if array.dtype.kind == "c" else float)(array.reshape(()))


@dataclass(frozen=True)
class Symbolic(Domain[Expression]):
    dtypes: Sequence[DType]
    """The dtypes of the formula's operands. A cast to a narrower one rounds, and is refused."""
    value_of: Callable[[Constant], complex] = literal
    stops_gradients: bool = False
    """Whether `stop_gradient` counts, as it must in a formula that is to be differentiated."""
    has_concrete_arrays = False

    def constant(self, constant: Constant) -> Expression:
        value = self.value_of(constant)
        if isinstance(value, complex):
            return complex_ops.pair(number(value.real), number(value.imag))
        if formats.is_integer((array := np.asarray(constant.value)).dtype):
            return integer_ops.constant(int(array.reshape(())))
        return number(value)

    def apply(self, equation: Equation, operands: list[Expression]) -> list[Expression]:
        name, call = equation.name, Call.of(equation)
        if name == "stop_gradient" and self.stops_gradients:
            return [frozen(operands[0])]
        if passes_values_on(equation, self.dtypes) and equation.result.size == 1:
            return operands[: len(equation.results)]
        if len(equation.results) == 1 and (result := _meaning(name, call, operands, self.dtypes)):
            return [result]
        if name not in _ADVICE and call.takes not in formats.FORMATS:
            name = f"{name} on {call.takes}"
        raise UsageError(f"a formula cannot use `{name}`. {_ADVICE.get(name, _USUAL_ADVICE)}")


@cache
def _program_of(formula: Callable[..., object], arity: int) -> Program:
    return trace_scalars(formula, [formats.FLOAT64] * arity).program


def trace(formula: Callable[..., object], operands: Sequence[Expression]) -> Expression:
    """The expression of one of the catalogue's own formulas, which hold for every dtype."""
    return run(_program_of(formula, len(operands)), Symbolic([formats.FLOAT64]), operands)[0]


def applied(op: Op, args: Sequence[Expression], dtype: DType) -> Expression | None:
    """What a record means in a formula, for operands of `dtype`. None if it means nothing."""
    if any(arg.op == "pair" for arg in args) or op.name == "complex":
        return complex_ops.applied(op.name, args)
    if not formats.is_inexact(dtype) and op.integer:
        result = integer_ops.applied(op.name, args, dtype)
        if isinstance(op, LibraryFunction) and op.open_integers:
            return node("select", trace(op.open_integers, args), OPEN, result)
        return result
    if op.definition:
        return trace(op.definition, args)
    return node(op.name, *args) if op.real and op.in_formulas else None


def _meaning(
    name: str, call: Call, args: list[Expression], dtypes: Sequence[DType]
) -> Expression | None:
    def apply_op(name: str, *args: Expression) -> Any:
        return applied(catalog.ALL[name], args, call.takes)

    logic = name.removeprefix("logical_").removeprefix("bitwise_")
    if logic in _LOGIC and call.takes == np.bool_:
        return _LOGIC[logic](*args)
    if name == "convert_element_type" or name.startswith("convert_to_"):
        return _cast(call, args[0], dtypes)
    if name.startswith("saturate_to_"):
        return _saturated(args[0], call.takes, call.gives)
    if name == "select_n" and call.takes == np.bool_:
        return complex_ops.select(args[0], args[2], args[1])
    if name in ("integer_pow", "square") and not call.is_function:
        return _power(apply_op, args[0], call.params.get("y", 2))
    if name == "one_minus_square":
        return apply_op("mul", apply_op("sub", ONE, args[0]), apply_op("add", ONE, args[0]))
    if name == "clamp":
        return apply_op("minimum", apply_op("maximum", args[1], args[0]), args[2])
    if name in integer_ops.PRIMITIVES and formats.is_integer(call.takes):
        return integer_ops.applied(name, args, call.takes)
    to_even = call.params.get("rounding_method") == lax.RoundingMethod.TO_NEAREST_EVEN
    name = "round_nearest_even" if to_even else name
    known = (op for op in catalog.elementwise() if name in (op.name, *op.primitives))
    return next((apply_op(op.name, *args) for op in known), None)


def _cast(call: Call, value: Expression, dtypes: Sequence[DType]) -> Expression | None:
    takes, gives = call.takes, call.gives
    if is_harmless_cast(call, dtypes):
        return value
    if gives.kind == "c" and takes.kind != "c":
        return complex_ops.pair(value, ZERO)
    if takes.kind == "c" or formats.is_inexact(gives):
        return None
    return integer_ops.cast(value, takes, gives)


def _saturated(value: Expression, takes: DType, gives: DType) -> Expression | None:
    """A saturating cast to an integer. One to a float rounds, so it gives None and is refused."""
    if not formats.is_integer(gives):
        return None
    if formats.is_inexact(takes):
        value = node("select", node("is_nan", value), ZERO, node("round_nearest_even", value))
    low, high = map(integer_ops.constant, formats.integer_range(gives))
    return node("add", node("minimum", node("maximum", value, low), high), ZERO)


def _power(apply_op: Callable[..., Expression], base: Expression, exponent: int) -> Expression:
    if exponent <= 0:
        return apply_op("div", ONE, _power(apply_op, base, -exponent)) if exponent else ONE
    factors, square = [], base
    while exponent:
        if exponent & 1:
            factors.append(square)
        square, exponent = apply_op("mul", square, square), exponent >> 1
    return reduce(lambda a, b: apply_op("mul", a, b), factors)
