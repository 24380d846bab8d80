"""The complex operations of a formula, each on `pair`s of real expressions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from xla_ops import catalog
from xla_ops.domains.symbolic.expressions import (
    ONE,
    TWO,
    ZERO,
    Expression,
    both,
    negated,
    node,
    number,
    shared,
)
from xla_ops.numbers.functions import complexes


def pair(real: Expression, imag: Expression) -> Expression:
    return shared("pair", (real, imag))


def parts(value: Expression) -> tuple[Expression, ...]:
    return value.args if value.op == "pair" else (value, ZERO)


def select(condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
    if "pair" not in (if_true.op, if_false.op):
        return node("select", condition, if_true, if_false)
    return pair(*map(partial(node, "select", condition), parts(if_true), parts(if_false)))


def applied(name: str, args: Sequence[Expression]) -> Expression | None:
    """An op applied to complex operands, or None if it has no meaning for them."""
    if name in _BY_IDENTITY:
        return _BY_IDENTITY[name](*args)
    if name in ("add", "sub", "neg"):
        return pair(*map(partial(node, name), *map(parts, args)))
    if name == "isclose" or not (name in _WITHOUT_RECORD or catalog.ALL[name].complex):
        return None
    flat = tuple(part for arg in args for part in parts(arg))
    return pair(*(shared("part", flat, (name, index)) for index in range(2)))


def exact_part(name: str, index: int) -> Callable[..., Any]:
    """The exact form of a `part` expression, whose arguments are the parts of its operands."""
    reference = catalog.ALL[name].complex
    function = reference.exact if reference else getattr(complexes, _WITHOUT_RECORD[name])
    return lambda *flat: function(*zip(flat[::2], flat[1::2], strict=True))[index]


def _of(name: str, *args: Expression) -> Expression:
    result = applied(name, args)
    assert result is not None
    return result


def _equal(z: Expression, w: Expression) -> Expression:
    return both(*map(partial(node, "equal"), parts(z), parts(w)))


def _sign(z: Expression) -> Expression:
    size = _of("abs", z)
    return select(node("equal", size, ZERO), z, pair(*(node("div", p, size) for p in parts(z))))


_WITHOUT_RECORD = {"log1p": "log1p", "expm1": "expm1", "pow": "power"}
_BY_IDENTITY: dict[str, Callable[..., Expression]] = {
    "complex": pair,
    "real": lambda z: parts(z)[0],
    "imag": lambda z: parts(z)[1],
    "conj": lambda z: pair(parts(z)[0], node("neg", parts(z)[1])),
    "abs": lambda z: node("hypot", *parts(z)),
    "sign": _sign,
    "equal": _equal,
    "not_equal": lambda z, w: negated(_equal(z, w)),
    "square": lambda z: _of("mul", z, z),
    "reciprocal": lambda z: _of("div", ONE, z),
    "rsqrt": lambda z: _of("div", ONE, _of("sqrt", z)),
    "jnp.power": lambda z, w: _of("pow", z, w),
    "exp2": lambda z: _of("pow", number(2.0), z),
    "log2": lambda z: _of("div", _of("log", z), node("log", number(2.0))),
    "log10": lambda z: _of("div", _of("log", z), node("log", number(10.0))),
    "logistic": lambda z: _of("div", ONE, _of("add", ONE, _of("exp", _of("neg", z)))),
}


def slope_of_part(expr: Expression, index: int) -> Expression:
    """The derivative of a `part` in one part of an operand, by the Cauchy-Riemann equations."""
    name, which = expr.value
    operands = map(pair, expr.args[::2], expr.args[1::2])
    real, imag = parts(_SLOPES[name](*operands)[index // 2])
    return ((real, node("neg", imag)), (imag, real))[which][index % 2]


def crosses_cut(expr: Expression, index: int) -> Expression:
    """Whether a `part` is on its function's branch cut, and that part of the operand leads off it."""
    name = expr.value[0]
    across = 0 if name in ("atan", "asinh") else 1
    if name not in _CUTS or index != across:
        return ZERO
    return both(node("equal", expr.args[across], ZERO), _CUTS[name](expr.args[1 - across]))


def _plus_one(z: Expression) -> Expression:
    """The imaginary part keeps the sign of its zero, which picks the side of a cut."""
    return pair(node("add", z.args[0], ONE), z.args[1])


def _over(*factors: Expression) -> Expression:
    return _of("reciprocal", reduce(partial(_of, "mul"), factors))


def _asin_slope(z: Expression) -> Expression:
    return _over(_of("sqrt", _plus_one(z)), _of("sqrt", _plus_one(_of("neg", z))))


def _atanh_slope(z: Expression) -> Expression:
    return _over(_plus_one(z), _plus_one(_of("neg", z)))


def _acosh_slope(z: Expression) -> Expression:
    less_one = pair(node("sub", z.args[0], ONE), z.args[1])
    return _over(_of("sqrt", _plus_one(z)), _of("sqrt", less_one))


def _times_i(z: Expression) -> Expression:
    return pair(node("neg", z.args[1]), z.args[0])


# The complex derivative of each function that a `part` may be of, in each of its operands.
_SLOPES: dict[str, Callable[..., list[Expression]]] = {
    "mul": lambda z, w: [w, z],
    "div": lambda z, w: [_over(w), _of("neg", _of("mul", z, _over(w, w)))],
    "pow": lambda z, w: [
        _of("mul", w, _of("pow", z, _of("sub", w, ONE))),
        _of("mul", _of("pow", z, w), _of("log", z)),
    ],
    "exp": lambda z: [_of("exp", z)],
    "expm1": lambda z: [_of("exp", z)],
    "log": lambda z: [_over(z)],
    "log1p": lambda z: [_over(_plus_one(z))],
    "sqrt": lambda z: [_over(TWO, _of("sqrt", z))],
    "sin": lambda z: [_of("cos", z)],
    "cos": lambda z: [_of("neg", _of("sin", z))],
    "tan": lambda z: [_of("square", _over(_of("cos", z)))],
    "sinh": lambda z: [_of("cosh", z)],
    "cosh": lambda z: [_of("sinh", z)],
    "tanh": lambda z: [_of("square", _over(_of("cosh", z)))],
    "asin": lambda z: [_asin_slope(z)],
    "acos": lambda z: [_of("neg", _asin_slope(z))],
    "atan": lambda z: [_atanh_slope(_times_i(z))],
    "asinh": lambda z: [_asin_slope(_times_i(z))],
    "acosh": lambda z: [_acosh_slope(z)],
    "atanh": lambda z: [_atanh_slope(z)],
}
# Where along its axis each branch cut lies.
_CUTS: dict[str, Callable[[Expression], Expression]] = {
    **dict.fromkeys(("log", "sqrt", "pow"), lambda t: node("less_equal", t, ZERO)),
    **dict.fromkeys(
        ("asin", "acos", "atan", "asinh", "atanh"),
        lambda t: node("less_equal", ONE, node("abs", t)),
    ),
    "log1p": lambda t: node("less_equal", t, node("neg", ONE)),
    "acosh": lambda t: node("less_equal", t, ONE),
}
