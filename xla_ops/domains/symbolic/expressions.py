"""A formula as a graph of operations on real numbers, whose nodes are `Expression`s.

Equal expressions are one object, so `is` compares them and a shared part is evaluated once.
"""

import math
import weakref
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import reduce
from typing import Any

from flint import arb

from xla_ops import catalog
from xla_ops.numbers import formats
from xla_ops.numbers.reference import Reference


@dataclass(frozen=True, eq=False)
class Expression:
    """An op of the catalogue applied to `args`, or one of these operations:

    - Leaves: `input`, `number`, `constant` (such as pi), `ratio` (a fraction), `nearly_one` (1 to
      within 2^-52) and `open` (a result that JAX leaves to the device).
    - `select` and `square`. A truth value is the number 0 or 1.
    - For derivatives: `chain` (slope times rate), `same` (known to be equal) and `limit`.
    - `pair` and `part` for complex numbers, and `integer` for an op on integers.
    """

    op: str
    args: tuple["Expression", ...]
    value: Any

    @property
    def reference(self) -> Reference:
        return catalog.ALL[self.op].reference([formats.FLOAT64])


_nodes: weakref.WeakValueDictionary[object, Expression] = weakref.WeakValueDictionary()


def shared(op: str, args: tuple[Expression, ...] = (), value: object = None) -> Expression:
    return _nodes.setdefault(
        (op, args, value if isinstance(value, Expression) else repr(value)),
        Expression(op, args, value),
    )


def operand(index: int) -> Expression:
    return shared("input", value=index)


class FrozenIndex(int):
    """The number of an operand as `stop_gradient` sees it: the same value, which never moves."""

    def __repr__(self) -> str:
        return f"frozen {int(self)}"


def frozen(root: Expression) -> Expression:
    """An expression with the same value, whose derivative is zero."""
    new: dict[Expression, Expression] = {}
    for expr in in_order(root):
        value = FrozenIndex(expr.value) if expr.op == "input" else expr.value
        new[expr] = shared(expr.op, tuple(new[arg] for arg in expr.args), value)
    return new[root]


def _roots_and_logarithms() -> dict[str, Callable[[], arb]]:
    named: dict[str, Callable[[], arb]] = {
        "pi": arb.pi,
        "e": arb.const_e,
        "sqrt(2)": lambda: arb(2).sqrt(),
        "sqrt(3)": lambda: arb(3).sqrt(),
        "sqrt(pi)": lambda: arb.pi().sqrt(),
        "sqrt(2 pi)": lambda: (2 * arb.pi()).sqrt(),
        "ln 2": arb.const_log2,
        "ln 10": arb.const_log10,
        "log2 10": lambda: arb(10).log_base(2),
        "ln pi": lambda: arb.pi().log(),
        "ln 2 pi": lambda: (2 * arb.pi()).log(),
        "pi / 180": lambda: arb.pi() / 180,
    }

    def reciprocal(value: Callable[[], arb]) -> Callable[[], arb]:
        return lambda: 1 / value()

    return named | {f"1 / {name}": reciprocal(value) for name, value in named.items()}


CONSTANTS = _roots_and_logarithms()
_MANTISSAS = {name: math.frexp(float(value())) for name, value in CONSTANTS.items()}


def number(value: float) -> Expression:
    """The float64 as written, unless it is a well-known constant times a small power of two."""
    mantissa, exponent = math.frexp(abs(value))
    for name, (known, known_exponent) in _MANTISSAS.items():
        # 1 / np.sqrt(2) and np.sqrt(0.5) differ in their last bit.
        if abs(mantissa - known) <= 2.0**-52 and abs(exponent - known_exponent) <= 8:
            return shared(
                "constant",
                value=(name, math.copysign(2.0 ** (exponent - known_exponent), value), value),
            )
    return shared("number", value=value)


ZERO, ONE, TWO, NAN = map(number, (0.0, 1.0, 2.0, math.nan))
# A result that JAX leaves to the device. It is evaluated as 0, and never judged.
OPEN = shared("open")


def node(op: str, *args: Expression) -> Expression:
    """An operation, rewritten where an identity of the reals avoids a cancellation."""
    if op == "mul" and args[0] is args[1]:
        return shared("square", args[:1])
    if op == "select" and args[1] is args[2]:
        return args[1]
    if op == "select" and args[0] in (ZERO, ONE):
        return args[1] if args[0] is ONE else args[2]
    if op == "select" and args[1:] == (ONE, ZERO):
        return args[0]
    if op in ("maximum", "minimum") and args[0] is args[1]:
        return args[0]
    if op == "neg" and args[0].op == "neg":
        return args[0].args[0]
    if op == "equal" and all(arg.op == "number" for arg in args):
        return ONE if args[0].value == args[1].value else ZERO
    if op == "sub" and args[1] is ZERO:
        return args[0]
    if op in ("equal", "not_equal") and args[0] is args[1]:
        return (
            node("is_nan", args[0])
            if op == "not_equal"
            else node("sub", ONE, node("is_nan", args[0]))
        )
    if op == "log" and args[0].op == "add" and ONE in args[0].args:
        return shared("log1p", (_other(args[0].args, ONE),))
    if op == "sub" and args[0].op == "exp" and args[1] is ONE:
        return shared("expm1", args[0].args)
    if (op == "add" and ONE in args) or (op == "sub" and args[0] is ONE):
        term = _other(args, ONE)
        if term.op in ("erf", "tanh") or (term.op, op) == ("logistic", "sub"):
            inner = term.args[0]
            if term.op == "erf":
                return node("erfc", node("neg", inner) if op == "add" else inner)
            inner = inner if op == "add" else node("neg", inner)
            if term.op == "tanh":
                return node("mul", TWO, node("logistic", node("mul", TWO, inner)))
            return node("logistic", inner)
    return shared(op, args)


def _other(pair: tuple[Expression, ...], one: Expression) -> Expression:
    return pair[1] if pair[0] is one else pair[0]


def both(a: Expression, b: Expression) -> Expression:
    """Logical and. Where `a` is false, `b` need not be known."""
    return a if b is ONE or a is b else node("select", a, b, ZERO)


def either(a: Expression, b: Expression) -> Expression:
    """Logical or. Where `a` is true, `b` need not be known."""
    return a if b is ZERO or a is b else node("select", a, ONE, b)


def negated(a: Expression) -> Expression:
    return node("select", a, ZERO, ONE)


def left_open(root: Expression) -> Expression:
    """Whether the result depends on `OPEN`."""
    is_open: dict[Expression, Expression] = {}
    for expr in in_order(root):
        inner = [is_open[arg] for arg in expr.args]
        if expr.op == "select":
            inner = [inner[0], node("select", expr.args[0], *inner[1:])]
        is_open[expr] = ONE if expr is OPEN else reduce(either, inner, ZERO)
    return is_open[root]


def in_order(root: Expression, known: Container[Expression] = ()) -> list[Expression]:
    """All that `root` depends on, each after its arguments, and `root` last. It stops at `known`."""
    done: dict[Expression, None] = {}
    stack = [] if root in known else [root]
    while stack:
        if waiting := [arg for arg in stack[-1].args if arg not in done and arg not in known]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)
