"""A formula of arrays as a reference: its program, and the program of its true derivative."""

import math
import warnings
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from xla_ops.catalog.recognition import read_formula
from xla_ops.domains.differentiable import Differentiable, require_differentiable
from xla_ops.domains.noise import Arithmetic, mark_inner_products
from xla_ops.domains.reals import record_of
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.program import jaxprs, reader
from xla_ops.program.interpreter import applied_equations, run
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Constant, Equation, Program, is_float

# Work is counted in operations on single values. These are the limits for one equation, and for one
# evaluation of a formula.
MAX_EQUATION_SIZE = 1 << 26
MAX_WORK = 1 << 31
# Measured roughly: what Python spends on an equation, and how much faster BLAS does a product's terms.
_OVERHEAD = 5000
_BLAS_SPEEDUP = 32

# A function of arrays alone, given as positional arguments.
Flat = Callable[..., Any]
Specs = Sequence[jax.ShapeDtypeStruct]


def traced(function: Flat, specs: Specs, name: str) -> tuple[Jaxpr, Any]:
    """The closed jaxpr and the result's shapes. What the function raises becomes a usage error."""
    try:
        return jaxprs.trace(function, *specs)
    except Exception as error:
        given = ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in specs)
        raise UsageError(f"{name}({given}) raised {type(error).__name__}: {error}") from error


def over_the_reals(function: Flat, specs: Specs, name: str) -> tuple[Jaxpr, Any]:
    """As `traced`, but in float32 where that only spares the literals a coarser rounding."""
    with np.errstate(over="ignore"):
        closed, shapes = traced(function, specs, name)
    wider = [
        jax.ShapeDtypeStruct(spec.shape, np.float32)
        if is_float(spec.dtype) and spec.dtype.itemsize < 4
        else spec
        for spec in specs
    ]
    # Among mixed dtypes, those of the equations say how fine each must be.
    if wider == [*specs] or any(spec.dtype == formats.FLOAT32 for spec in specs):
        return closed, shapes
    with suppress(UsageError), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        wide, wide_shapes = traced(function, wider, name)
        numbers = np.array(_literals(wide), np.float64)
        same_numbers = all(n in numbers.astype(n.dtype) or n != n for n in _literals(closed))
        if same_numbers and jax.tree.map(np.shape, shapes) == jax.tree.map(np.shape, wide_shapes):
            return wide, shapes
    return closed, shapes


def _literals(closed: Jaxpr) -> list[Array]:
    return [
        operand.array[()]
        for equation in reader.read(closed).all_equations()
        for operand in equation.operands
        if isinstance(operand, Constant) and operand.is_float and not operand.shape
    ]


def with_backward_pass(function: Flat, count: int) -> Flat:
    """A function of `count` operands and then a cotangent for each float result.

    It gives the results of `function`, and then the gradient of each float operand.
    """

    def both(*values: jax.Array) -> list[jax.Array]:
        operands, cotangents = values[:count], values[count:]
        moving = [i for i, operand in enumerate(operands) if is_float(operand.dtype)]

        def floats(*moved: jax.Array) -> list[jax.Array]:
            replaced = dict(zip(moving, moved, strict=True))
            results = function(*(replaced.get(i, operand) for i, operand in enumerate(operands)))
            return [result for result in results if is_float(result.dtype)]

        results, pull_back = jax.vjp(floats, *(operands[i] for i in moving))
        given = [c.astype(r.dtype) for c, r in zip(cotangents, results, strict=True)]
        return [*function(*operands), *pull_back(given)]

    return both


def true_backward_pass(program: Program, cotangents: Specs) -> Jaxpr:
    """The jaxpr of the gradients, by the chain rule over the program's own equations."""
    require_differentiable(program)
    specs = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in program.parameters]
    both = with_backward_pass(lambda *args: run(program, Differentiable(), args), len(specs))

    def gradients(*values: jax.Array) -> list[jax.Array]:
        return both(*values)[len(program.results) :]

    return traced(gradients, [*specs, *cotangents], "the formula's derivative")[0]


class ArrayFormula:
    """A program that is known to have a meaning over the reals, and to take a reasonable time."""

    def __init__(self, program: Program):
        self.program, self.arity = program, len(program.parameters)
        self.work, self.longest_sum, self.largest = 0, 1, 0
        self._float_equations: list[Equation] = []
        roundings = []
        for equation, times in applied_equations(program):
            record = record_of(equation)
            size, terms = max(each.size for each in equation.variables), record.terms(equation)
            require_size(size, f"the formula's `{equation.name}`")
            products = equation.result.size * terms // _BLAS_SPEEDUP if record.matrix_product else 0
            self.work += times * (_OVERHEAD + size + products)
            self.largest = max(self.largest, size)
            is_sum = record.rounding is Rounding.SUM
            self.longest_sum = max(self.longest_sum, times, terms if is_sum else 1)
            if equation.result.is_float:
                self._float_equations.append(equation)
                if record.rounding.is_arithmetic:
                    roundings.append((record.rounding, times))
        self.is_one_sum = roundings == [(Rounding.SUM, 1)]
        if self.work > MAX_WORK:
            raise UsageError(
                f"the formula is about {self.work:.1e} operations on single values, and the limit "
                f"is 2^{math.log2(MAX_WORK):.0f}. Test it at a smaller size"
            )
        mark_inner_products(program)

    @classmethod
    def of(cls, closed: Jaxpr, on_device: Container[str] = ()) -> "ArrayFormula":
        """What a jaxpr means as a formula, in which a catalogue function is its definition."""
        dtypes = [aval.dtype for aval in closed.in_avals if isinstance(aval.dtype, np.dtype)]
        return cls(read_formula(closed, dtypes, of_arrays=True, on_device=on_device).program)

    def is_coarser_than(self, arithmetic: Arithmetic) -> bool:
        """Whether the formula has a cast or a rounding of its own that is not allowed."""
        return any(arithmetic.coarser(e)[0] > arithmetic.allowed(e) for e in self._float_equations)

    def allowance(self, arithmetic: Arithmetic) -> float:
        """The coarsest rounding that any equation is granted."""
        units = (
            max(arithmetic.unit(e.result.dtype), arithmetic.allowed(e), arithmetic.cut(e))
            for e in self._float_equations
        )
        return max(units, default=arithmetic.intermediate)


def require_size(size: int, what: str) -> None:
    if size > MAX_EQUATION_SIZE:
        raise UsageError(
            f"{what} has {size:,} elements, and the limit is 2^26 ({MAX_EQUATION_SIZE:,}). Test it at a smaller size"
        )


def require_judgeable(dtype: DType, what: str) -> None:
    if dtype == formats.FLOAT64:
        raise UsageError(
            f"{what} is float64, which a float64 reference cannot judge. Pass float32 or narrower"
        )
    is_complex = jax.numpy.issubdtype(dtype, np.complexfloating)
    if is_complex or (is_float(dtype) and dtype not in formats.FORMATS):
        known = ", ".join(str(each) for each in formats.FORMATS if each != formats.FLOAT64)
        raise UsageError(f"{what} is {dtype}, which is not among {known}")
