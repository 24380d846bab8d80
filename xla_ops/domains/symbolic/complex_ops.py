"""The complex operations of a formula, each on `pair`s of real expressions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xla_ops import catalog
from xla_ops.domains.symbolic.expressions import (
    ONE,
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
