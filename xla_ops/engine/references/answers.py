"""Turns `like` into the reference that `measure` judges an elementwise function against.

`like` is an op, a formula, a derivative or a host function. An op's own reference serves where it
fits the dtypes, and anything else in JAX becomes an expression over the reals.
"""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xla_ops import catalog
from xla_ops.catalog import spellings
from xla_ops.catalog.library import LibraryFunction
from xla_ops.catalog.record import HardInputs, Op
from xla_ops.domains.symbolic import calculus, complex_ops, domain, expressions, integer_ops
from xla_ops.domains.symbolic.expressions import Expression
from xla_ops.engine.hosts import Host
from xla_ops.engine.references import hosted
from xla_ops.engine.references.derivative import Derivative
from xla_ops.engine.references.formulas.formula import ScalarFormula, promoted
from xla_ops.engine.references.formulas.reference import formula_reference
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType, FloatFormat
from xla_ops.numbers.reference import Reference
from xla_ops.records.measurements import MAX_OPERANDS

# The size of a search in which each input takes Arb many steps, or mpmath.
_EXPENSIVE_SAMPLE = 1 << 12


@dataclass(frozen=True, kw_only=True)
class Answer:
    reference: Reference
    dtype: DType
    hard: HardInputs | None = None
    is_formula: bool = False
    sample: int | None = None
    note: str | None = None


def base_of(function: Any) -> Any:
    """The function under any number of `derivative`s."""
    return base_of(function.of) if isinstance(function, Derivative) else function


def own_meaning(function: Any) -> Any:
    """The `like` of an op or a well-known function, or of its derivative. None for any other."""
    if isinstance(function, Derivative):
        inner = own_meaning(function.of)
        return inner and replace(function, of=inner)
    op = catalog.lookup(function)
    return op.name if op else spellings.meaning_of(function)


def arity_of(function: Any) -> int | None:
    """How many operands a function needs, if its signature says."""
    if op := catalog.lookup(base_of(own_meaning(function) or function)):
        return op.arity
    function = base_of(function)
    function = function.function if isinstance(function, Host) else function
    if isinstance(count := getattr(function, "nin", None), int):
        return count
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(p.kind in positional and p.default is p.empty for p in parameters) or None


def record_of(like: object, arity: int | None = None) -> Op | None:
    """The record of `like`. A function of JAX's with more operands than that has is a formula."""
    op = catalog.lookup(base := base_of(like))
    return None if op and op.path and callable(base) and arity not in (None, op.arity) else op


def answer(like: object, dtypes: Sequence[DType], result: DType | None = None) -> Answer:
    """The answer for a function whose result has the dtype `result`, by default that of `like`."""
    base = base_of(like)
    op = record_of(like, len(dtypes))
    if op is None and not callable(base):
        raise UsageTypeError(f"like must be an op, its name or a formula, got {like!r}")
    if not 1 <= len(dtypes) <= MAX_OPERANDS:
        raise UsageError(f"a formula takes one to {MAX_OPERANDS} operands, not {len(dtypes)}")
    if isinstance(base, Host):
        return _of_host(base, dtypes, result)
    if op:
        return _of_record(like, op, dtypes, result)
    formula = ScalarFormula(base, dtypes, result, is_differentiated=like is not base)
    if like is base and (op := formula.lone_op()):
        return _of_record(op.function, op, dtypes, result)
    root = formula.graph(_operands(dtypes))
    result = _default_result(like, dtypes, formula.result) if result is None else result
    of_graph = _of_graph(like, root, dtypes, formula.dtype, result)
    return replace(of_graph, hard=_hard_inputs(root, dtypes), is_formula=True)


def _default_result(like: object, dtypes: Sequence[DType], usual: DType) -> DType:
    """A derivative is complex where its operand is, whatever the function gives."""
    if not isinstance(like, Derivative) or like.argnum >= len(dtypes):
        return usual
    operand = dtypes[like.argnum]
    return operand if "c" in (operand.kind, usual.kind) else usual


def _of_host(like: Host, dtypes: Sequence[DType], result: DType | None) -> Answer:
    result = hosted.default_result(like, dtypes, promoted(dtypes)) if result is None else result
    return Answer(
        reference=hosted.hosted(like, result),
        dtype=result,
        sample=_EXPENSIVE_SAMPLE if like.numbers == "mpmath" else None,
        note=hosted.note(like, result),
    )


def _of_record(like: object, op: Op, dtypes: Sequence[DType], result: DType | None) -> Answer:
    dtype = op.require(dtypes) if result is None and not op.path else op.dtype_among(dtypes)
    usual = op.result(promoted(dtypes) if dtype is None else dtype)
    result = _default_result(like, dtypes, usual) if result is None else result
    floats = all(d in formats.FORMATS for i, d in enumerate(dtypes) if i not in op.counts)
    hard = op.hard if floats else None
    if not floats and dtype is not None:
        hard = op.hard_inputs(dtype)
    if op.target is None and not any(map(formats.is_inexact, dtypes)):
        hard = None
    applies = dtype is not None and not isinstance(like, Derivative) and (op.real or not floats)
    if applies and result == usual:
        return Answer(reference=op.reference(dtypes), dtype=usual, hard=hard, sample=op.sample)
    if applies and _serves_other_formats(op, dtypes, usual, result):
        reference = replace(op.reference(dtypes), native=None)
        return Answer(reference=reference, dtype=result, hard=hard, sample=op.sample)

    operands = _operands(dtypes)
    exactly = not any(map(formats.is_inexact, (*dtypes, result))) and op.integer
    gives = promoted(dtypes) if exactly else formats.FLOAT64
    root = (
        operands[0]
        if op.target is not None and not op.listed_as
        else domain.applied(op, operands, gives)
    )
    if root is None:
        raise UsageTypeError(
            f"{op.name} has no meaning for {' and '.join(map(str, dtypes))} with a result of {result}"
        )
    # A caller's formula of JAX's is NaN there as written, so only a name stands for the limits.
    if isinstance(op, LibraryFunction) and op.ends and isinstance(like, str):
        for end, limit in zip((-math.inf, math.inf), op.ends, strict=True):
            at_end = expressions.node("equal", operands[0], expressions.number(end))
            root = expressions.node("select", at_end, expressions.number(float(limit)), root)
    of_graph = _of_graph(like, root, dtypes, gives, result)
    is_expensive = op.path and any(map(formats.needs_x64, dtypes))
    sample = op.sample or of_graph.sample or (_EXPENSIVE_SAMPLE if is_expensive else None)
    is_formula = not op.path or callable(base_of(like))
    return replace(of_graph, hard=hard, sample=sample, is_formula=is_formula and not op.sample)


def _serves_other_formats(op: Op, dtypes: Sequence[DType], usual: DType, result: DType) -> bool:
    """Whether the op's float64 reference has bits to spare for these operands and this result."""
    alike = (
        formats.is_inexact(usual)
        and formats.is_inexact(result)
        and (usual.kind == "c") == (result.kind == "c")
    )
    narrow = all(formats.is_inexact(d) and not formats.needs_x64(d) for d in dtypes)
    return alike and narrow and op.in_formulas and not formats.needs_x64(result)


def _operands(dtypes: Sequence[DType]) -> list[Expression]:
    inputs = map(expressions.operand, range(2 * len(dtypes)))
    return [
        complex_ops.pair(next(inputs), next(inputs)) if dtype.kind == "c" else next(inputs)
        for dtype in dtypes
    ]


def _of_graph(
    like: object, root: Expression, dtypes: Sequence[DType], gives: DType, result: DType
) -> Answer:
    """`gives` says whether the graph's value is a float or an integer."""
    if isinstance(like, Derivative):
        root = _differentiated(like, root, dtypes)
    is_complex = any(node.op in ("pair", "part") for node in expressions.in_order(root))
    if (root.op == "pair") != (result.kind == "c"):
        kind = "complex" if root.op == "pair" else "real"
        raise UsageTypeError(
            f"the reference is {kind}, but the function's result has dtype {result}"
        )
    if not formats.is_inexact(result):
        root = integer_ops.cast(root, gives, result)
        root = root if result.kind == "b" else integer_ops.wrapped(root, result)
    return Answer(
        reference=formula_reference(root, is_derivative=isinstance(like, Derivative)),
        dtype=result,
        sample=_EXPENSIVE_SAMPLE if is_complex else None,
    )


def _differentiated(like: object, base: Expression, dtypes: Sequence[DType]) -> Expression:
    if not isinstance(like, Derivative):
        return base
    if like.argnum >= len(dtypes):
        raise UsageError(f"argnum is {like.argnum}, but there are {len(dtypes)} operand(s)")
    if not formats.is_inexact(dtypes[like.argnum]):
        raise UsageTypeError(f"there is no derivative in an operand of {dtypes[like.argnum]}")
    inner = _differentiated(like.of, base, dtypes)
    return calculus.differentiate(inner, _operands(dtypes), like.argnum)


def _hard_inputs(root: Expression, dtypes: Sequence[DType]) -> HardInputs | None:
    """The hard inputs of a formula: those of its ops, and its own numbers, tried as each operand."""
    if not any(map(formats.is_inexact, dtypes)):
        return None
    nodes, arity = expressions.in_order(root), len(dtypes)
    sources: list[HardInputs] = [
        op.hard
        for name in dict.fromkeys(node.op for node in nodes)
        if (op := catalog.ALL.get(name)) and op.hard
    ]
    if all(dtype.kind == "c" for dtype in dtypes):
        names = dict.fromkeys(node.value[0] for node in nodes if node.op == "part")
        sources = [source for name in names if (source := catalog.ALL[name].hard_complex)]
    numbers = [node.value for node in nodes if node.op == "number"]

    def hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
        groups = [
            np.array([numbers + [-n for n in numbers]]),
            *(np.array(source(fmt, rng)) for source in sources),
        ]
        groups = [
            group
            if len(group) == arity
            else np.array([rng.permutation(group[-1]) for _ in range(arity)])
            for group in groups
        ]
        return list(np.concatenate(groups, axis=1)[:, :2048])

    return hard
