"""A formula of arrays as a reference: its program, and the program of its true derivative."""

import copy
import math
import warnings
from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from xla_ops.catalog.primitives import linalg
from xla_ops.catalog.primitives.complexes import name_of_primitive
from xla_ops.catalog.recognition import read_formula
from xla_ops.domains import least_noise
from xla_ops.domains.arithmetic import Arithmetic, mark_recurrences, mark_what_feeds_a_dot
from xla_ops.domains.complex_parts import in_parts
from xla_ops.domains.differentiable import Differentiable, require_differentiable
from xla_ops.domains.gram_matrices import mark_gram_matrices
from xla_ops.domains.noise import mark_sources_of_dots, sources_of_operands
from xla_ops.domains.reals import dtype_for, is_quantisation, record_of, rounding_of
from xla_ops.domains.stored import stored_variables
from xla_ops.errors import UsageError
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array, DType
from xla_ops.program import jaxprs, reader
from xla_ops.program.interpreter import applied_equations, run
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Constant, Equation, Program, is_float

# Work is counted in operations on single values. One evaluation at this limit takes minutes.
MAX_WORK = 1 << 35
# From this much work on, each sample of the noise takes a noticeable time.
_HEAVY_WORK = 1 << 26
# From this much on, dozens of samples do.
_MODERATE_WORK = 1 << 22
# Measured roughly: what Python spends on an equation, and how much faster BLAS does a product's terms.
_OVERHEAD = 5000
_BLAS_SPEEDUP = 32
# Also roughly: how much slower quad is than float64, in single values and in a product's terms.
_QUAD_SLOWDOWN, _QUAD_PRODUCT_SLOWDOWN = 16, 256
# With arrays of this size, NumPy spends most of its time without Python's lock.
_WORTH_THREADS = 1 << 17

# These pick or arrange values by their size, so ties leave their outcome open.
_ORDERING = (
    *("argmax", "argmin", "sort", "top_k", "reduce_max", "reduce_min", "cummax", "cummin"),
    *(
        "reduce_window_max",
        "reduce_window_min",
        "select_and_scatter_add",
        "scatter-max",
        "scatter-min",
    ),
)
# These give floats that jump where an operand crosses some value.
_STEPS = ("floor", "ceil", "round", "sign", "rem", "sort", "atan2", "copysign")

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


def with_finer_literals(function: Flat, closed: Jaxpr) -> Jaxpr:
    """A 16-bit function's jaxpr, traced again in float32 if that only spares its literals a rounding."""
    specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in closed.in_avals]
    floats = [spec.dtype for spec in specs if is_float(spec.dtype)]
    # Among mixed dtypes, those of the equations say how fine each must be.
    dtypes = {*floats, *(aval.dtype for aval in closed.out_avals)}
    if not floats or not dtypes.isdisjoint((formats.FLOAT32, formats.FLOAT64)):
        return closed
    wider = [jax.ShapeDtypeStruct(s.shape, np.float32) if is_float(s.dtype) else s for s in specs]
    with suppress(UsageError), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        wide = traced(function, wider, "")[0]
        ours, theirs = (reader.read(each).all_equations() for each in (closed, wide))
        numbers = np.array(_literals(theirs), np.float64)
        same_numbers = all(n in numbers.astype(n.dtype) or n != n for n in _literals(ours))
        same_shapes = [a.shape for a in closed.out_avals] == [a.shape for a in wide.out_avals]
        if same_numbers and same_shapes and _outline(ours) == _outline(theirs):
            return wide
    return closed


def _literals(equations: Sequence[Equation]) -> list[Array]:
    operands = (operand for equation in equations for operand in equation.operands)
    return [x.array[()] for x in operands if isinstance(x, Constant) and x.is_float and not x.shape]


def _outline(equations: Sequence[Equation]) -> list[object]:
    """What must not depend on the dtype: the equations but for casts between floats, and the types of
    all integers and quantised values. Random bits, for one, are as wide as the float they are for."""
    outline: list[object] = []
    for equation in equations:
        is_plain_cast = equation.name == "convert_element_type" and not is_quantisation(equation)
        if not (is_plain_cast and equation.result.is_float):
            kept = [r.dtype for r in equation.results if not r.is_float or r.dtype.itemsize == 1]
            outline.append((equation.name, kept))
    return outline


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
        self.as_traced = program
        """With its complex numbers, which `program` holds as pairs of reals."""
        program = in_parts(program)
        self.program, self.arity = program, len(program.parameters)
        self.dtype = dtype_for(program)
        """What its true values are computed in."""
        self.work, self.longest_sum, self.largest = 0, 1, 0
        self.literals: dict[Constant, Array] = {}
        """Finer values for constants that tracing rounded. See `array_literals`."""
        self.uncertain_literals: list[Constant] = []
        """The constants that tracing may have rounded, and that have no finer value."""
        self.functions: set[str] = set()
        """The library functions that it calls, such as `exp`."""
        self.is_elementwise = True
        self._float_equations: list[Equation] = []
        self._coarsest: dict[Arithmetic, float] = {}
        roundings = []
        for equation, times in applied_equations(program):
            record = record_of(equation)
            size, terms = max(each.size for each in equation.variables), record.terms(equation)
            products = equation.result.size * terms // _BLAS_SPEEDUP if record.matrix_product else 0
            self.largest = max(self.largest, size)
            if self.is_wide:
                size, products = _QUAD_SLOWDOWN * size, _QUAD_PRODUCT_SLOWDOWN * products
            self.work += times * (_OVERHEAD + size + products)
            is_sum = record.rounding is Rounding.SUM
            self.longest_sum = max(self.longest_sum, times, terms if is_sum else 1)
            self.is_elementwise &= terms == 1 and equation.name not in _ORDERING
            if record.rounding is Rounding.FUNCTION or name_of_primitive(equation) == "expm":
                self.functions.add(equation.name)
            if equation.result.is_float:
                self._float_equations.append(equation)
                if record.rounding.is_arithmetic:
                    roundings.append((record.rounding, times))
        names = {equation.name for equation in program.all_equations()}
        self.gives_indices = not names.isdisjoint(("argmax", "argmin", "sort", "top_k"))
        self.has_complex = program is not self.as_traced
        self.has_fft = "fft" in names
        self.has_linalg = bool(linalg.equations_in(self.as_traced))
        self.orders_values = not names.isdisjoint(_ORDERING)
        self.quantises = any(map(is_quantisation, self._float_equations))
        self.has_jumps = self.quantises or any(map(_may_jump, program.all_equations()))
        """Whether the last bit of some value may decide between far different results."""
        self.is_exact = all(rounding_of(e).is_exact for e in self._float_equations)
        """Whether it only moves, picks or reinterprets values, so that nothing in it rounds."""
        self.is_one_sum = roundings == [(Rounding.SUM, 1)]
        if self.work > MAX_WORK:
            raise UsageError(
                f"the formula is about {self.work:.1e} operations on single values, and the limit "
                f"is 2^{math.log2(MAX_WORK):.0f}. Test it at a smaller size"
            )
        self.stored = stored_variables(program)
        """The weights, which stay in their own dtype until an equation computes with them."""
        mark_what_feeds_a_dot(program)
        mark_recurrences(program)
        if self.has_linalg:
            mark_gram_matrices(program)
        mark_sources_of_dots(program)

    @classmethod
    def of(cls, closed: Jaxpr, on_device: Container[str] = ()) -> "ArrayFormula":
        """What a jaxpr means as a formula, in which a catalogue function is its definition."""
        dtypes = [aval.dtype for aval in closed.in_avals if isinstance(aval.dtype, np.dtype)]
        return cls(read_formula(closed, dtypes, of_arrays=True, on_device=on_device).program)

    def without(self, outputs: Collection[int]) -> "ArrayFormula":
        """The same formula, except that it leaves these outputs empty."""
        if not outputs:
            return self
        results = [
            Constant.of(np.zeros(0)) if number in outputs else result
            for number, result in enumerate(self.program.results)
        ]
        part = copy.copy(self)
        part.program = replace(self.program, results=results).pruned()
        return part

    @cached_property
    def last_steps(self) -> list[list[Equation]]:
        """For each output, the equations from which a lower bound on its noise follows."""
        return least_noise.last_steps(self.program)

    @property
    def last_dots(self) -> set[Equation]:
        """The dots among `last_steps` for which one more product is likely to spare several samples."""
        if self.is_wide or self.stored:
            return set()
        return {step for steps in self.last_steps for step in steps if sources_of_operands(step)}

    @property
    def is_wide(self) -> bool:
        """Whether it takes or gives float64, and so is computed in quad."""
        return self.dtype == quad.QUAD

    @property
    def is_worth_threads(self) -> bool:
        return self.largest >= _WORTH_THREADS

    @property
    def is_heavy(self) -> bool:
        return self.work >= _HEAVY_WORK

    @property
    def is_light(self) -> bool:
        return self.work < _MODERATE_WORK

    @property
    def spares_samples(self) -> bool:
        """Whether sampling stops as soon as the scores are beyond chance. Where a rare sample may
        flip a choice, only a heavy formula does that."""
        is_smooth = not (self.has_jumps or self.has_linalg or self.has_complex)
        return self.is_heavy or (is_smooth and not self.is_light)

    def coarsest(self, arithmetic: Arithmetic) -> float:
        """The coarsest rounding that any equation is granted."""
        if arithmetic not in self._coarsest:
            granted = (
                max(arithmetic.of_equation(e), arithmetic.deliberate(e)[0], arithmetic.cut(e))
                for e in self._float_equations
                if not is_quantisation(e)
            )
            self._coarsest[arithmetic] = max(granted, default=arithmetic.intermediate)
        return self._coarsest[arithmetic]


def _may_jump(equation: Equation) -> bool:
    if equation.bodies or not any(x.is_float for x in equation.operands):
        return False
    is_decision = equation.name != "is_finite" and not all(x.is_float for x in equation.results)
    return is_decision or equation.name in _STEPS


def require_judgeable(dtype: DType, what: str) -> None:
    is_complex = jax.numpy.issubdtype(dtype, np.complexfloating)
    if is_complex or (is_float(dtype) and dtype not in formats.FORMATS):
        known = ", ".join(map(str, formats.FORMATS))
        raise UsageError(f"{what} is {dtype}, which is not among {known}")
