"""The right answer that `like` stands for: an op of the catalogue, a formula or a derivative."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops import catalog, formats
from xla_ops.catalog.record import HardInputs
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.formats import Array, DType, FloatFormat
from xla_ops.oracle.reference import Reference
from xla_ops.records import MAX_OPERANDS
from xla_ops.references.derivative import Derivative
from xla_ops.references.formulas import calculus, graph
from xla_ops.references.formulas.formula import Formula
from xla_ops.references.formulas.reference import formula_reference


@dataclass(frozen=True, kw_only=True)
class Answer:
    reference: Reference
    dtype: DType
    hard: HardInputs | None
    is_formula: bool
    sample: int | None = None


def base_of(function: Any) -> Any:
    """The function under any number of `derivative`s."""
    return base_of(function.of) if isinstance(function, Derivative) else function


def arity_of(function: Any) -> int | None:
    """How many operands a function needs, if its signature says."""
    if op := catalog.lookup(base_of(function)):
        return op.arity
    try:
        parameters = inspect.signature(base_of(function)).parameters.values()
    except (TypeError, ValueError):
        return None
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(p.kind in positional and p.default is p.empty for p in parameters) or None


def answer(like: Any, dtypes: Sequence[DType]) -> Answer:
    op = catalog.lookup(like)
    if op is None and not callable(like):
        raise UsageTypeError(f"like must be an op, its name or a formula, got {like!r}")
    if not 1 <= len(dtypes) <= MAX_OPERANDS:
        raise UsageError(f"a formula takes one to {MAX_OPERANDS} operands, not {len(dtypes)}")
    real = all(dtype in formats.FORMATS for dtype in dtypes)
    if (own := catalog.lookup(base_of(like))) and own.path and isinstance(like, Derivative):
        operands = [graph.operand(index) for index in range(len(dtypes))]
        root = _differentiated(like, graph.node(own.name, *operands), operands)
        return Answer(
            reference=formula_reference(root, is_derivative=True),
            dtype=own.require(dtypes),
            hard=own.hard,
            is_formula=False,
            sample=own.sample,
        )
    formula = None if op else Formula(base_of(like), dtypes)
    if formula and not isinstance(like, Derivative):
        op = formula.lone_op()
    if op:
        return Answer(
            reference=op.reference(dtypes),
            dtype=op.result(op.require(dtypes)),
            hard=op.hard_inputs(op.require(dtypes)),
            sample=op.sample,
            is_formula=False,
        )
    if not real:
        raise UsageTypeError(
            f"a formula takes float operands. For {dtypes[0]}, `like` must be an op"
        )
    assert formula is not None
    operands = [graph.operand(index) for index in range(len(dtypes))]
    base = formula.graph(operands)
    return Answer(
        reference=formula_reference(
            _differentiated(like, base, operands), is_derivative=isinstance(like, Derivative)
        ),
        dtype=formats.BOOL if formula.traced.dtype == np.bool_ else _promoted(dtypes),
        hard=_hard_inputs(base, len(dtypes)) if len(set(dtypes)) == 1 else None,
        is_formula=True,
    )


def _promoted(dtypes: Sequence[DType]) -> DType:
    with jax.enable_x64(True):
        try:
            return np.dtype(jnp.result_type(*dtypes))
        except ValueError:
            # JAX never promotes an 8-bit float.
            return max(dtypes, key=formats.width)


def _differentiated(like: Any, base: graph.Node, operands: Sequence[graph.Node]) -> graph.Node:
    if not isinstance(like, Derivative):
        return base
    if like.argnum >= len(operands):
        raise UsageError(f"argnum is {like.argnum}, but there are {len(operands)} operand(s)")
    return calculus.differentiate(_differentiated(like.of, base, operands), operands, like.argnum)


def _hard_inputs(root: graph.Node, arity: int) -> HardInputs:
    """Those of the ops in a formula, and its own numbers, tried as each operand."""
    steps = graph.in_order(root)
    sources: list[Callable[..., Any]] = [
        op.hard
        for name in dict.fromkeys(step.op for step in steps)
        if (op := catalog.ALL.get(name)) and op.hard
    ]
    numbers = [step.value for step in steps if step.op == "number"]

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
