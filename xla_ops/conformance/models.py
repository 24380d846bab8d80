"""A model of a faulty lowering: a few lines of arithmetic, with every step rounded.

It is written like Python, but it is only parsed, never run as that.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xla_ops import catalog
from xla_ops.catalog.arithmetic import FMA
from xla_ops.catalog.record import lossless
from xla_ops.engine.metrics.regions import OPERANDS
from xla_ops.errors import UsageError, unknown
from xla_ops.numbers import formats, reals
from xla_ops.numbers.formats import Array, DType, FloatFormat
from xla_ops.numbers.reference import Reference

MAX_STEPS = 2000

# A model may have dozens of powers, which Arb would take seconds over in float64.
_POW = Reference(fast=np.power, exact=reals.power)
# The operands that double a result when they are doubled together.
_LINEAR = {"mul": (0,), "div": (0,), "fma": (0, 2)}
_EXTRAS = {"fma": (3, FMA), "pow": (2, _POW), "flush": (1, lossless(np.positive, lambda a: a))}
# These move bits about, so they neither round nor flush.
_MOVES: dict[str, tuple[int, Callable[..., Any]]] = {
    "abs": (1, np.abs),
    "neg": (1, np.negative),
    "copysign": (2, np.copysign),
    "where": (3, lambda condition, a, b: np.where(condition != 0, a, b)),
    "and": (2, np.minimum),
    "or": (2, np.maximum),
    "not": (1, lambda a: 1 - a),
}
_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"},
    **{ast.Eq: "equal", ast.NotEq: "not_equal", ast.USub: "neg"},
    **{ast.And: "and", ast.Or: "or", ast.Not: "not"},
}
_CONSTANTS: dict[str, Callable[[FloatFormat], float]] = {
    "inf": lambda _: np.inf,
    "nan": lambda _: np.nan,
    "pi": lambda _: np.pi,
    "eps": lambda fmt: 2.0 ** (1 - fmt.precision),
    "tiny": lambda fmt: fmt.tiny,
    "huge": lambda fmt: fmt.max,
}


@dataclass(frozen=True, eq=False)
class Term:
    """A step, or without `args` a number, a constant or a quantity such as `x.real`."""

    name: str | float
    args: tuple["Term", ...] = ()


@dataclass(frozen=True)
class Model:
    terms: Sequence[Term]
    """Each after its arguments."""
    parts: tuple[Term, ...]
    """One, or the real and the imaginary one."""

    def rounded(self, values: Mapping[str, Array], fmt: FloatFormat, *, flush: bool) -> Array:
        """From `quantities`, with each step rounded. In float64, with a row per part."""

        def flushed(value: Array) -> Array:
            return np.where(flush & (np.abs(value) < fmt.tiny), np.copysign(0.0, value), value)

        def once(name: str, args: Sequence[Array]) -> Array:
            operands = [arg.astype(fmt.dtype) for arg in args]
            reference, dtype = _reference(name, fmt)
            if reference.native and fmt.precision >= 24:
                return reference.native(*operands).astype(np.float64)
            if reference is _POW and fmt.precision == 53:
                return reference.fast(*operands)
            return reference.rounded(operands, dtype).astype(np.float64)

        def step(name: str, args: Sequence[Array]) -> Array:
            args = [*map(flushed, args)]
            result = once(name, args)
            if flush and name in _LINEAR and (edge := np.abs(result) == fmt.tiny).any():
                # Hardware flushes what only the coarser grid of subnormals would round up.
                doubled = [arg[edge] * (1 + (i in _LINEAR[name])) for i, arg in enumerate(args)]
                result[edge] *= np.abs(once(name, doubled)) >= 2 * fmt.tiny
            return flushed(result)

        return self._evaluate(values, fmt, step, lambda number: float(fmt.round(number)))

    def wrapped(self, values: Mapping[str, Array], dtype: DType) -> Array:
        """For integer operands and results, with each step wrapped into `dtype`."""
        known: dict[Term, Array] = {}
        for term in self.terms:
            name, args = term.name, [known[arg] for arg in term.args]
            if not isinstance(name, str):
                known[term] = np.full(values["x"].shape[1], int(name)).astype(dtype)
            elif not args:
                known[term] = values[name][0].astype(dtype)
            elif name in _MOVES:
                known[term] = _MOVES[name][1](*args)
            else:
                known[term] = catalog.ALL[name].reference([dtype]).rounded(args, dtype)
        return known[self.parts[0]]

    def estimate(self, values: Mapping[str, Array], fmt: FloatFormat) -> Array:
        """The first part in plain float64, for a limit. Only the constants are those of `fmt`."""
        return self._evaluate(values, fmt, lambda f, args: _reference(f, fmt)[0].fast(*args) * 1.0)[
            0
        ]

    @np.errstate(all="ignore")
    def _evaluate(
        self,
        values: Mapping[str, Array],
        fmt: FloatFormat,
        step: Callable[[str, Sequence[Array]], Array],
        number: Callable[[float], float] = float,
    ) -> Array:
        known: dict[Term, Array] = {}
        for term in self.terms:
            name, args = term.name, [known[arg] for arg in term.args]
            if not isinstance(name, str) or name in _CONSTANTS:
                constant = _CONSTANTS[name](fmt) if isinstance(name, str) else name
                known[term] = np.full(values["x"].shape[1], number(constant))
            elif not args:
                quantity, _, part = name.partition(".")
                known[term] = values[quantity][-1 if part == "imag" else 0].astype(np.float64)
            else:
                known[term] = _MOVES[name][1](*args) if name in _MOVES else step(name, args)
        return np.stack([known[part] for part in self.parts])


def _reference(name: str, fmt: FloatFormat) -> tuple[Reference, DType]:
    if name in _EXTRAS:
        return _EXTRAS[name][1], fmt.dtype
    return catalog.ALL[name].reference([fmt.dtype]), catalog.ALL[name].result(fmt.dtype)


def parse(text: str, quantities: Sequence[str], named: Mapping[str, str]) -> Model:
    """Assignments and then a result. It may use `quantities`, and call the `named` models."""
    try:
        parser = _Parser(named)
        parts = parser.program(text, {name: parser.new(name) for name in quantities})
        return Model(parser.terms, parts)
    except SyntaxError as error:
        raise UsageError(f"{error.msg}, in {(error.text or '').strip()!r}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise UsageError("it is nested too deeply, calls itself or has too long a number") from None


class _Parser:
    def __init__(self, named: Mapping[str, str]):
        self._named, self._steps = named, 0
        self.terms: list[Term] = []

    def new(self, name: str | float, *args: Term) -> Term:
        self.terms.append(Term(name, args))
        return self.terms[-1]

    def program(self, text: str, scope: dict[str, Term]) -> tuple[Term, ...]:
        *steps, last = ast.parse("\n".join(map(str.strip, text.splitlines()))).body or [ast.Pass()]
        for step in steps:
            match step:
                case ast.Assign([ast.Name(name)], value):
                    scope[name] = self._term(value, scope)
                case _:
                    raise UsageError(f"only the last line is a result; got {ast.unparse(step)!r}")
        match last:
            case ast.Expr(ast.Tuple([real, imag])):
                return self._term(real, scope), self._term(imag, scope)
            case ast.Expr(ast.Call(ast.Name(name), args, [])) if name in self._named:
                return self._call(name, args, scope)
            case ast.Expr(value):
                return (self._term(value, scope),)
        raise UsageError("its last line must be the result")

    def _call(self, name: str, args: list[ast.expr], scope: dict[str, Term]) -> tuple[Term, ...]:
        """The arguments stand for x, y and z. With none, the model sees its caller's names."""
        given = dict(zip(OPERANDS, (self._term(arg, scope) for arg in args), strict=False))
        return self.program(self._named[name], given or dict(scope))

    def _term(self, node: ast.expr, scope: dict[str, Term]) -> Term:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise UsageError(f"it has more than the limit of {MAX_STEPS:,} steps")

        def step(name: str, *args: ast.expr) -> Term:
            return self.new(name, *(self._term(arg, scope) for arg in args))

        match node:
            case ast.Constant(int() | float() as number):
                return self.new(float(number))
            case ast.Name() | ast.Attribute():
                if (name := ast.unparse(node)) not in (*scope, *_CONSTANTS):
                    raise unknown("name", name, (*scope, *_CONSTANTS))
                return scope.get(name) or self.new(name)
            case ast.UnaryOp(op, a) if type(op) in _OPERATORS:
                return step(_OPERATORS[type(op)], a)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                return step(_OPERATORS[type(op)], a, b)
            case ast.BoolOp(op, [a, b, *rest]):
                return step(_OPERATORS[type(op)], a, ast.BoolOp(op, [b, *rest]) if rest else b)
            case ast.Call(ast.Name(name), args, []) if name in self._named:
                if len(parts := self._call(name, args, scope)) == 1:
                    return parts[0]
            case ast.Call(ast.Name(name), args, []):
                if len(args) != _arity(name):
                    raise UsageError(f"{name} takes {_arity(name)} operand(s), not {len(args)}")
                return step(name, *args)
        raise UsageError(f"a model cannot use {ast.unparse(node)!r}")


def _arity(name: str) -> int:
    if name in _MOVES or name in _EXTRAS:
        return (_MOVES.get(name) or _EXTRAS[name])[0]
    if (op := catalog.ALL.get(name)) and op.elementwise and set(formats.FLOATS) <= set(op.dtypes):
        return op.arity
    raise unknown("function of floats", name, [*_MOVES, *_EXTRAS, *catalog.ALL])
