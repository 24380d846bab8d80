"""The right answer that `like` stands for: an op of the catalogue, a formula or a derivative."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops import catalog, formats
from xla_ops.accuracy.derivative import Derivative
from xla_ops.accuracy.formulas import calculus, graph, tracing
from xla_ops.accuracy.formulas.meaning import formula_meaning
from xla_ops.catalog.record import HardInputs, Op
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.formats import Array, DType, FloatFormat
from xla_ops.oracle.meaning import Meaning

MAX_OPERANDS = 3


@dataclass(frozen=True, kw_only=True)
class Answer:
    meaning: Meaning
    dtype: DType
    hard: HardInputs | None
    is_formula: bool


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
    closed = (
        None
        if op
        else tracing.jaxpr_of(base_of(like), [formats.FLOAT64] * len(dtypes) if real else dtypes)
    )
    if op := op or (None if isinstance(like, Derivative) else _lone_op(closed)):
        return Answer(
            meaning=op.meaning(dtypes),
            dtype=op.result(dtypes[0]),
            hard=op.hard_inputs(dtypes[0]),
            is_formula=False,
        )
    if not real:
        raise UsageTypeError(
            f"a formula takes float operands. For {dtypes[0]}, `like` must be an op"
        )
    assert closed is not None
    operands = [graph.operand(index) for index in range(len(dtypes))]
    (base,) = tracing.read(closed, operands)
    return Answer(
        meaning=formula_meaning(
            _differentiated(like, base, operands), is_derivative=isinstance(like, Derivative)
        ),
        dtype=formats.BOOL if closed.out_avals[0].dtype == np.bool_ else _promoted(dtypes),
        hard=_hard_inputs(base, len(dtypes)) if len(set(dtypes)) == 1 else None,
        is_formula=True,
    )


def _promoted(dtypes: Sequence[DType]) -> DType:
    with jax.enable_x64(True):
        try:
            return np.dtype(jnp.result_type(*dtypes))
        except ValueError:
            # JAX never promotes an 8-bit float.
            return max(dtypes, key=lambda dtype: dtype.itemsize)


def _lone_op(closed: Any) -> Op | None:
    """The op, if a formula does nothing but call it on its operands."""
    jaxpr = closed.jaxpr
    if (
        len(jaxpr.eqns) != 1
        or list(jaxpr.eqns[0].invars) != list(jaxpr.invars)
        or list(jaxpr.outvars) != list(jaxpr.eqns[0].outvars)
    ):
        return None
    eqn = jaxpr.eqns[0]
    if name := tracing.op_called(eqn):
        return catalog.find(name)
    if eqn.primitive.name == "jit":
        return _lone_op(eqn.params["jaxpr"])
    # Of JAX's primitives, only the ones that need no graph: those on integers and complex numbers.
    op = catalog.ALL.get(eqn.primitive.name)
    return op if op and eqn.invars[0].aval.dtype not in formats.FORMATS else None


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
