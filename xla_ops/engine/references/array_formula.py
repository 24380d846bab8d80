"""Traces a formula of arrays, and its true derivative."""

import math
import warnings
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from xla_ops.catalog.primitives.scalar import rule_of
from xla_ops.domains.noise import Arithmetic, mark_inner_products
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.precision._rounding import round_p
from xla_ops.program import jaxprs
from xla_ops.program.program import Program, is_float, is_literal

# Float64 values in one step, and in all steps of one evaluation.
MAX_STEP_SIZE = 1 << 26
MAX_WORK = 1 << 31
# What a step costs in Python, in values.
_OVERHEAD = 5000

Flat = Callable[..., Any]


def traced(function: Flat, specs: Sequence[Any], name: str) -> tuple[Any, Any]:
    """The closed jaxpr and the result's shapes. What the function raises becomes a usage error."""
    try:
        return jaxprs.trace(function, *specs)
    except Exception as error:
        given = ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in specs)
        raise UsageError(f"{name}({given}) raised {type(error).__name__}: {error}") from error


def over_the_reals(function: Flat, specs: Sequence[Any], name: str) -> tuple[Any, Any]:
    """The same, but traced in float32 where that only spares its literals a coarser rounding."""
    with np.errstate(over="ignore"):
        closed, shapes = traced(function, specs, name)
    wider = [
        jax.ShapeDtypeStruct(s.shape, np.float32)
        if is_float(s.dtype) and s.dtype.itemsize < 4
        else s
        for s in specs
    ]
    # Among mixed dtypes, those of the steps say how fine each must be.
    if wider != [*specs] and not any(spec.dtype == formats.FLOAT32 for spec in specs):
        with (
            suppress(UsageError),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            wide, wide_shapes = traced(function, wider, name)
            numbers = np.array([*_literals(wide)], np.float64)
            same_numbers = all(n in numbers.astype(n.dtype) or n != n for n in _literals(closed))
            if same_numbers and jax.tree.map(np.shape, shapes) == jax.tree.map(
                np.shape, wide_shapes
            ):
                return wide, shapes
    return closed, shapes


def _literals(closed: Any) -> list[Any]:
    atoms: Any = (atom for eqn, _ in jaxprs.walk(closed) for atom in eqn.invars)
    literals: Any = (a for a in atoms if is_literal(a) and a.aval.shape == ())
    return [np.asarray(a.val, a.aval.dtype)[()] for a in literals if is_float(a.aval.dtype)]


def with_backward_pass(function: Flat, count: int) -> Flat:
    """Of `count` operands and then a cotangent for each float result. It gives the results, and
    then the gradient of each float operand."""

    def both(*values: Any) -> list[Any]:
        operands, cotangents = values[:count], values[count:]
        moving = [i for i, operand in enumerate(operands) if is_float(operand.dtype)]

        def floats(*moved: Any) -> list[Any]:
            replaced = dict(zip(moving, moved, strict=True))
            results = function(*(replaced.get(i, operand) for i, operand in enumerate(operands)))
            return [result for result in results if is_float(result.dtype)]

        results, pull_back = jax.vjp(floats, *(operands[i] for i in moving))
        given = [c.astype(r.dtype) for c, r in zip(cotangents, results, strict=True)]
        return [*function(*operands), *pull_back(given)]

    return both


def true_backward_pass(closed: Any, cotangents: Sequence[Any]) -> Any:
    """The jaxpr of the gradients, by the chain rule over the formula's own primitives."""
    plain = jaxprs.without_custom_rules(closed.jaxpr, identities=[round_p.name])
    run = partial(jaxprs.evaluate, plain, closed.consts)
    both = with_backward_pass(lambda *operands: run(operands), len(closed.in_avals))
    results = len(closed.out_avals)
    return traced(
        lambda *values: both(*values)[results:],
        [*closed.in_avals, *cotangents],
        "the formula's derivative",
    )[0]


class ArrayFormula:
    """Making one refuses what cannot be evaluated, or not in reasonable time."""

    def __init__(self, closed: Any, whole: Container[str] = ()):
        self.program, self.arity = Program(closed, jaxprs.here(), whole=whole), len(closed.in_avals)
        mark_inner_products(self.program)
        self.work, self.longest_sum, self.largest = 0, 1, 0
        kinds = []
        for step, times in self.program.leaves():
            rule = rule_of(step)
            if is_float(step.result.dtype) and rule.kind not in ("exact", "cast"):
                kinds.append((rule.kind, times))
            size = max(getattr(v.aval, "size", 0) for v in (*step.eqn.invars, *step.eqn.outvars))
            terms = rule.terms(step)
            products = step.name in ("dot_general", "conv_general_dilated")
            self.work += times * (_OVERHEAD + size + products * step.result.size * terms // 32)
            self.longest_sum = max(self.longest_sum, times, terms if rule.kind == "sum" else 1)
            self.largest = max(self.largest, size)
            require_size(size, f"the formula's `{step.name}`")
        self.is_one_sum = kinds == [("sum", 1)]
        if self.work > MAX_WORK:
            raise UsageError(
                f"the formula is about {self.work:.1e} steps on single values, and the limit is "
                f"2^{math.log2(MAX_WORK):.0f}. Test it at a smaller size"
            )

    def is_coarser_than(self, arithmetic: Arithmetic) -> bool:
        """Whether it has a cast or a rounding of its own that is not allowed."""
        steps = (step for step, _ in self.program.leaves() if is_float(step.result.dtype))
        return any(arithmetic.coarser(step)[0] > arithmetic.allowed(step) for step in steps)

    def allowance(self, arithmetic: Arithmetic) -> float:
        """The coarsest rounding that any step is granted."""
        steps = (step for step, _ in self.program.leaves() if is_float(step.result.dtype))
        units = (
            (arithmetic.unit(s.result.dtype), arithmetic.allowed(s), arithmetic.cut(s))
            for s in steps
        )
        return max(map(max, units), default=arithmetic.step)


def require_size(size: int, what: str) -> None:
    if size > MAX_STEP_SIZE:
        raise UsageError(
            f"{what} has {size:,} elements, and the limit is 2^26 ({MAX_STEP_SIZE:,}). Test it at a smaller size"
        )


def require_judgeable(dtype: Any, what: str) -> None:
    if dtype == formats.FLOAT64:
        raise UsageError(
            f"{what} is float64, which a float64 reference cannot judge. Pass float32 or narrower"
        )
    if jax.numpy.issubdtype(dtype, np.complexfloating) or (
        is_float(dtype) and dtype not in formats.FORMATS
    ):
        raise UsageError(
            f"{what} is {dtype}, which is not among {', '.join(map(str, [*formats.FORMATS][:-1]))}"
        )
