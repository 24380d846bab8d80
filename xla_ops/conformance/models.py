"""A model of a faulty lowering: a few lines of arithmetic, with every step rounded.

A known deviation in a config gives one, to say exactly which wrong results it excuses. It is written
like Python, but never run as that: it is parsed into a `Program`, which runs on a domain of its own.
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
from xla_ops.program.interpreter import Domain, run
from xla_ops.program.program import Constant, Equation, Program, Variable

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


@dataclass(frozen=True)
class Model:
    program: Program
    """It gives one value, or the real and the imaginary part of one."""
    quantities: Sequence[str]
    """What its parameters stand for, such as `x.real`."""

    @property
    def parts(self) -> Sequence[Variable]:
        return self.program.results

    def rounded(self, values: Mapping[str, Array], fmt: FloatFormat, *, flush: bool) -> Array:
        """The result with each operation rounded to `fmt`. It is in float64, with a row per part."""
        return self._run(_Rounded(_count(values), fmt, flush), values, formats.FLOAT64)

    def wrapped(self, values: Mapping[str, Array], dtype: DType) -> Array:
        """The result for integer operands, with each operation wrapped into `dtype`."""
        return self._run(_Wrapping(_count(values), dtype), values, dtype)[0]

    def estimate(self, values: Mapping[str, Array], fmt: FloatFormat) -> Array:
        """The first part in plain float64, for a limit. Only the constants are those of `fmt`."""
        return self._run(_Float64(_count(values), fmt), values, formats.FLOAT64)[0]

    @np.errstate(all="ignore")
    def _run(self, domain: Domain[Array], values: Mapping[str, Array], dtype: DType) -> Array:
        names = (name.partition(".") for name in self.quantities)
        args = [values[name][-1 if part == "imag" else 0].astype(dtype) for name, _, part in names]
        return np.stack(run(self.program, domain, args))


def _count(values: Mapping[str, Array]) -> int:
    return values["x"].shape[1]


@dataclass(frozen=True)
class _Float64(Domain[Array]):
    count: int
    """How many inputs the model is run on."""
    fmt: FloatFormat

    def constant(self, constant: Constant) -> Array:
        return self._filled(float(constant.value))

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        name = equation.name
        if name in _CONSTANTS:
            return [self._filled(_CONSTANTS[name](self.fmt))]
        return [_MOVES[name][1](*operands) if name in _MOVES else self._computed(name, operands)]

    def _filled(self, number: float) -> Array:
        return np.full(self.count, number)

    def _computed(self, name: str, operands: Sequence[Array]) -> Array:
        return _reference(name, self.fmt)[0].fast(*operands) * 1.0


@dataclass(frozen=True)
class _Rounded(_Float64):
    flush: bool

    def _filled(self, number: float) -> Array:
        return np.full(self.count, float(self.fmt.round(number)))

    def _computed(self, name: str, operands: Sequence[Array]) -> Array:
        operands, tiny = [*map(self._flushed, operands)], self.fmt.tiny
        result = self._rounded_once(name, operands)
        if self.flush and name in _LINEAR and (edge := np.abs(result) == tiny).any():
            # Hardware flushes what only the coarser grid of subnormals would round up.
            doubled = [x[edge] * (2 if i in _LINEAR[name] else 1) for i, x in enumerate(operands)]
            result[edge] *= np.abs(self._rounded_once(name, doubled)) >= 2 * tiny
        return self._flushed(result)

    def _rounded_once(self, name: str, operands: Sequence[Array]) -> Array:
        operands = [operand.astype(self.fmt.dtype) for operand in operands]
        reference, dtype = _reference(name, self.fmt)
        if reference.native and self.fmt.precision >= 24:
            return reference.native(*operands).astype(np.float64)
        if reference is _POW and self.fmt.precision == 53:
            return reference.fast(*operands)
        return reference.rounded(operands, dtype).astype(np.float64)

    def _flushed(self, value: Array) -> Array:
        return np.where(
            self.flush & (np.abs(value) < self.fmt.tiny), np.copysign(0.0, value), value
        )


@dataclass(frozen=True)
class _Wrapping(Domain[Array]):
    count: int
    dtype: DType

    def constant(self, constant: Constant) -> Array:
        return np.full(self.count, int(constant.value)).astype(self.dtype)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        if equation.name in _MOVES:
            return [_MOVES[equation.name][1](*operands)]
        return [catalog.ALL[equation.name].reference([self.dtype]).rounded(operands, self.dtype)]


def _reference(name: str, fmt: FloatFormat) -> tuple[Reference, DType]:
    if name in _EXTRAS:
        return _EXTRAS[name][1], fmt.dtype
    return catalog.ALL[name].reference([fmt.dtype]), catalog.ALL[name].result(fmt.dtype)


def parse(text: str, quantities: Sequence[str], named: Mapping[str, str]) -> Model:
    """Assignments and then a result. It may use `quantities`, and call the `named` models."""
    try:
        parser, parameters = _Parser(named), {name: Variable() for name in quantities}
        parts = parser.program(text, dict(parameters))
        return Model(Program([*parameters.values()], parser.equations, parts), [*parameters])
    except SyntaxError as error:
        raise UsageError(f"{error.msg}, in {(error.text or '').strip()!r}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise UsageError("it is nested too deeply, calls itself or has too long a number") from None


class _Parser:
    def __init__(self, named: Mapping[str, str]):
        self._named, self._steps = named, 0
        self.equations: list[Equation] = []

    def new(self, name: str, *operands: Variable) -> Variable:
        self.equations.append(Equation(name, operands, [Variable()]))
        return self.equations[-1].result

    def program(self, text: str, scope: dict[str, Variable]) -> tuple[Variable, ...]:
        *steps, last = ast.parse("\n".join(map(str.strip, text.splitlines()))).body or [ast.Pass()]
        for step in steps:
            match step:
                case ast.Assign([ast.Name(name)], value):
                    scope[name] = self._value(value, scope)
                case _:
                    raise UsageError(f"only the last line is a result; got {ast.unparse(step)!r}")
        match last:
            case ast.Expr(ast.Tuple([real, imag])):
                return self._value(real, scope), self._value(imag, scope)
            case ast.Expr(ast.Call(ast.Name(name), args, [])) if name in self._named:
                return self._call(name, args, scope)
            case ast.Expr(value):
                return (self._value(value, scope),)
        raise UsageError("its last line must be the result")

    def _call(
        self, name: str, args: list[ast.expr], scope: dict[str, Variable]
    ) -> tuple[Variable, ...]:
        """The arguments stand for x, y and z. With none, the model sees its caller's names."""
        given = dict(zip(OPERANDS, (self._value(arg, scope) for arg in args), strict=False))
        return self.program(self._named[name], given or dict(scope))

    def _value(self, node: ast.expr, scope: dict[str, Variable]) -> Variable:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise UsageError(f"it has more than the limit of {MAX_STEPS:,} steps")

        def step(name: str, *args: ast.expr) -> Variable:
            return self.new(name, *(self._value(arg, scope) for arg in args))

        match node:
            case ast.Constant(int() | float() as number):
                return Constant(value=float(number))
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
