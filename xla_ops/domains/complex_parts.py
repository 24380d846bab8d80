"""Rewrites a program with complex numbers as one of their real and imaginary parts.

So no domain and no metric needs to know of complex numbers. Each equation is treated in one of three ways:

- A move or a sum is applied to each part.
- A product, a cast or a comparison is written out in simpler equations, by a rule in JAX.
- Anything else, such as `exp`, `fft` or a loop, stays one equation. Its complex operands and results
  become *pairs*: real arrays that have the two parts along a new last axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.catalog.primitives.complexes import (
    EITHER_ZERO,
    ROUNDING,
    WHOLE,
    is_complex,
    name_on_pairs,
)
from xla_ops.domains.device import as_pair, from_pair, with_dtypes_of
from xla_ops.program import jaxprs, reader
from xla_ops.program.primitives import PRIMITIVES, is_move
from xla_ops.program.program import Constant, Equation, Program, Variable

_SUMS = ("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "reduce_window_sum", "psum")
_WITH_CUTS = ("sqrt", "log", "log1p", "pow", "asin", "acos", "atan", "asinh", "acosh", "atanh")
_ADVICE = "Write it for the real and the imaginary parts"


def in_parts(program: Program) -> Program:
    """The same program without complex variables. Complex parameters and results become pairs."""
    return _rewritten(program, _shown_parts(program))


def _rewritten(program: Program, shown: Sequence[Equation] = ()) -> Program:
    inside = (x for equation in program.all_equations() for x in equation.variables)
    if not any(map(is_complex, (*program.parameters, *program.results, *inside))):
        return program
    rewriter = _Rewriter(shown)
    parameters = [*map(rewriter.new_pair, program.parameters)]
    for equation in program.equations:
        rewriter.add(equation)
    results = [*map(rewriter.pair, program.results)]
    return Program(parameters, rewriter.equations, results).pruned()


def _shown_parts(program: Program) -> list[Equation]:
    """The `real` and `imag` equations that give the program's results, but for moves and signs.

    A result may be off by a rounding of its modulus, even in a part that is far smaller. Inside the program
    that is not granted, since it would count as conditioning, and so excuse an unstable formula.
    """
    reaching, shown = set(program.results), []
    for equation in reversed(program.equations):
        if reaching.isdisjoint(equation.results):
            continue
        if equation.name in ("real", "imag"):
            shown.append(equation)
        elif is_move(equation) or equation.name in ("neg", "add_any"):
            reaching.update(equation.operands)
    return shown


def _part_of(x: Variable, *last_axis: int) -> Variable:
    return Variable((*x.shape, *last_axis), np.finfo(x.dtype).dtype, is_weak=x.is_weak)


class _Rewriter:
    """It holds each complex variable as two parts or as a pair, and converts when the other is needed."""

    def __init__(self, shown: Sequence[Equation]):
        self.equations: list[Equation] = []
        self._shown = set(shown)
        self._parts: dict[Variable, list[Variable]] = {}
        self._pairs: dict[Variable, Variable] = {}
        self._same: dict[Variable, Variable] = {}
        self._rounded: dict[Variable, Variable] = {}
        self._makers: dict[Variable, Equation] = {}

    def new_pair(self, x: Variable) -> Variable:
        return self._pairs.setdefault(x, _part_of(x, 2)) if is_complex(x) else x

    def pair(self, x: Variable) -> Variable:
        """A complex variable as a pair. For any other, the variable that now holds its value."""
        x = self._same.get(x, x)
        if is_complex(x) and x not in self._pairs:
            if isinstance(x, Constant):
                self._pairs[x] = Constant.of(np.stack([x.array.real, x.array.imag], -1))
            else:
                (self._pairs[x],) = self._traced(as_pair, [x], self._makers[x])
        return self._pairs.get(x, x)

    def parts(self, x: Variable, user: Equation) -> list[Variable]:
        """The two parts of a complex variable. Any other is given twice."""
        x = self._same.get(x, x)
        if is_complex(x) and x not in self._parts:
            if isinstance(x, Constant):
                values = np.real(np.asarray(x.value)), np.imag(np.asarray(x.value))
                self._parts[x] = [replace(x, dtype=_part_of(x).dtype, value=v) for v in values]
            else:
                (joined,) = self._traced(from_pair, [self._pairs[x]], user)
                self._parts[x] = self._parts[joined]
        return self._parts.get(x, [x, x])

    def add(self, equation: Equation) -> None:
        name, operands = equation.name, equation.operands
        self._makers |= dict.fromkeys(equation.results, equation)
        if not any(map(is_complex, equation.variables)):
            bodies = [*map(_rewritten, equation.bodies)]
            operands = [*map(self.pair, operands)]
            self.equations.append(replace(equation, operands=operands, bodies=bodies))
        elif name == "pallas_call" or any(x.is_reference for x in operands):
            raise equation.unsupported(_ADVICE, " of complex numbers")
        elif equation.runs_on_device or equation.is_function:
            self._on_pairs(equation)
        elif name == "complex":
            if operands[0].shape != operands[1].shape:
                operands = self._traced(jnp.broadcast_arrays, operands, equation)
            self._parts[equation.result] = [*map(self.pair, operands)]
        elif name in ("real", "imag"):
            z = self._as_result(equation) if equation in self._shown else operands[0]
            self._same[equation.result] = self.parts(z, equation)[name == "imag"]
        elif name in _WITH_CUTS:
            z = self._through(EITHER_ZERO, operands[0], equation)
            self._on_pairs(replace(equation, operands=[z, *operands[1:]]))
        elif name in _RULES and (name != "scatter-mul" or equation.params["unique_indices"]):
            results = self._traced(partial(_RULES[name], equation), operands, equation)
            self._same.update(zip(equation.results, results, strict=True))
        elif name in _SUMS or is_move(equation):
            self._on_each_part(equation)
        else:
            self._on_pairs(equation)

    def _on_each_part(self, equation: Equation) -> None:
        given = [self.parts(x, equation) for x in equation.operands]
        for x in filter(is_complex, equation.results):
            self._parts[x] = [_part_of(x), _part_of(x)]
        # A real result, as a barrier may have among complex ones, is taken from the first of the two.
        made = [self._parts.get(x) or [x, replace(x)] for x in equation.results]
        for side in (0, 1):
            operands, results = ([x[side] for x in each] for each in (given, made))
            self.equations.append(replace(equation, operands=operands, results=results))

    def _on_pairs(self, equation: Equation) -> None:
        has_record = equation.name in PRIMITIVES and not equation.runs_on_device
        on_pairs = replace(
            equation,
            name=name_on_pairs(equation.name) if has_record else equation.name,
            operands=[*map(self.pair, equation.operands)],
            results=[*map(self.new_pair, equation.results)],
            params={**equation.params, WHOLE: equation},
            bodies=[*map(_rewritten, equation.bodies)],
        )
        record = PRIMITIVES.get(on_pairs.name)
        if has_record and not (record and record.supports(on_pairs)):
            raise equation.unsupported(_ADVICE, " of complex numbers")
        self.equations.append(on_pairs)

    def _as_result(self, part: Equation) -> Variable:
        """The operand of `real` or `imag`, rounded in norm."""
        (z,) = part.operands
        if z not in self._rounded:
            self._rounded[z] = self._through(ROUNDING, z, part)
        return self._rounded[z]

    def _through(self, record: str, z: Variable, place: Equation) -> Variable:
        """The same complex value, after an equation that does nothing but take that record's noise."""
        result = Variable(z.shape, z.dtype)
        (self._pairs[result],) = self._traced(lax.optimization_barrier, [self.pair(z)], place)
        self.equations[-1].name = record
        return result

    def _traced(
        self, rule: Callable[..., Any], operands: Sequence[Variable], place: Equation
    ) -> list[Variable]:
        """Adds the equations of a JAX function, at the line of `place`, and returns their results."""
        specs = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
        with with_dtypes_of(place), jax.numpy_rank_promotion("allow"):
            program = reader.read(jaxprs.trace(rule, *specs)[0]).pruned()
        passed = dict(zip(program.parameters, operands, strict=True))
        for equation in program.equations:
            equation.operands = [passed.get(x, x) for x in equation.operands]
            equation.origin = place.origin
            if equation.source and place.source:
                equation.source = equation.source.replace(source_info=place.source.source_info)
            self.add(equation)
        results = (passed.get(x, x) for x in program.results)
        return [self._same.get(x, x) for x in results]


def _on_reals(equation: Equation, *operands: Any, **changes: Any) -> Any:
    """The equation's own primitive, with the dtype of a part wherever its parameters have a complex one."""
    assert equation.source
    part = _part_of(equation.result).dtype
    params = {
        key: part if isinstance(value, np.dtype) and value.kind == "c" else value
        for key, value in equation.source.params.items()
    }
    return equation.source.primitive.bind(*operands, **params | changes)


def _product(equation: Equation, z: Any, w: Any, *rest: Any) -> Any:
    def times(x: Any, y: Any) -> Any:
        return _on_reals(equation, x, y, *rest)

    (a, b), (c, d) = ((x.real, x.imag) for x in (z, w))
    if equation.name == "conv_general_dilated":
        # JAX lowers it to Gauss's three products, which mix the errors of the two parts.
        shared = times(a + b, c)
        return lax.complex(shared - times(b, c + d), shared + times(a, d - c))
    return lax.complex(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _cast(equation: Equation, x: Any) -> Any:
    if not is_complex(equation.result):
        return x != 0 if equation.result.dtype == bool else x.real.astype(equation.result.dtype)
    real = x.real.astype(_part_of(equation.result).dtype)
    return lax.complex(real, x.imag.astype(real.dtype))


def _gather(equation: Equation, z: Any, indices: Any) -> Any:
    fill = complex(equation.params["fill_value"] or 0)
    return lax.complex(
        _on_reals(equation, z.real, indices, fill_value=fill.real),
        _on_reals(equation, z.imag, indices, fill_value=fill.imag),
    )


def _scatter(scatter: Callable[..., Any], equation: Equation, z: Any, indices: Any, w: Any) -> Any:
    if equation.name == "scatter" and equation.params["update_jaxpr"] is not None:
        raise equation.unsupported("In place of `x.at[i].apply(f)`, write `x.at[i].set(f(x[i]))`")
    names = "dimension_numbers", "indices_are_sorted", "unique_indices", "mode"
    options = {name: equation.params[name] for name in names}
    return lax.complex(
        scatter(z.real, indices, w.real, **options), scatter(z.imag, indices, w.imag, **options)
    )


def _scatter_mul(equation: Equation, z: Any, indices: Any, w: Any) -> Any:
    """With unique indices, each element has one factor."""
    return z * _scatter(lax.scatter, equation, jnp.ones_like(z), indices, w)


def _sort(equation: Equation, *arrays: Any) -> list[Any]:
    groups = [[x.real, x.imag] if jnp.iscomplexobj(x) else [x] for x in arrays]
    keys = sum(map(len, groups[: equation.params["num_keys"]]))
    axis, is_stable = equation.params["dimension"], equation.params["is_stable"]
    flat = iter(lax.sort(jax.tree.leaves(groups), axis, is_stable, keys))
    return [lax.complex(next(flat), next(flat)) if len(g) == 2 else next(flat) for g in groups]


def _is_above(z: Any, w: Any) -> Any:
    """JAX orders complex numbers by their real parts, and then by their imaginary ones."""
    return jnp.where(z.real == w.real, z.imag > w.imag, z.real > w.real)


def _integer_power(equation: Equation, z: Any) -> Any:
    power = equation.params["y"]
    squares = [z]
    while len(squares) < abs(power).bit_length():
        squares.append(squares[-1] * squares[-1])
    factors = [square for bit, square in enumerate(squares) if abs(power) >> bit & 1]
    result = reduce(lax.mul, factors) if factors else jnp.ones_like(z)
    return 1 / result if power < 0 else result


def _cumulative(combine: Callable[..., Any], equation: Equation, z: Any) -> Any:
    return lax.associative_scan(combine, z, equation.params["reverse"], equation.params["axis"])


def _extreme(pick: Callable[..., Any], worst: float, equation: Equation, z: Any) -> Any:
    axes = equation.params["axes"]
    real = pick(z.real, axes)
    is_tied = z.real == jnp.expand_dims(real, axes)
    return lax.complex(real, pick(jnp.where(is_tied, z.imag, worst), axes))


def _reduce_prod(equation: Equation, z: Any) -> Any:
    if not z.size:
        return jnp.ones(equation.result.shape, z.dtype)
    axes = equation.params["axes"]
    rows = jnp.moveaxis(z, axes, range(len(axes))).reshape(-1, *equation.result.shape)
    while (half := len(rows) // 2) > 0:
        rows = jnp.concatenate([rows[:half] * rows[half : 2 * half], rows[2 * half :]])
    return rows[0]


def _sign(_: Equation, z: Any) -> Any:
    size = jnp.where(z == 0, 1, abs(z))
    return lax.complex(z.real / size, z.imag / size)


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mul", "dot_general", "ragged_dot_general", "conv_general_dilated"), _product),
    **dict.fromkeys(("empty", "empty2"), lambda e: jnp.zeros(e.result.shape, e.result.dtype)),
    "iota": lambda equation: _on_reals(equation).astype(equation.result.dtype),
    "convert_element_type": _cast,
    # JAX takes a complex number only to its own dtype.
    "bitcast_convert_type": lambda _, z: z,
    "gather": _gather,
    "scatter": partial(_scatter, lax.scatter),
    "scatter-add": partial(_scatter, lax.scatter_add),
    "scatter-sub": partial(_scatter, lax.scatter_sub),
    "scatter-mul": _scatter_mul,
    "sort": _sort,
    "conj": lambda _, z: lax.complex(z.real, -z.imag),
    "eq": lambda _, z, w: (z.real == w.real) & (z.imag == w.imag),
    "ne": lambda _, z, w: (z.real != w.real) | (z.imag != w.imag),
    "max": lambda _, z, w: jnp.where(_is_above(z, w), z, w),
    "min": lambda _, z, w: jnp.where(_is_above(w, z), z, w),
    "clamp": lambda _, low, z, high: lax.min(lax.max(z, low), high),
    "sign": _sign,
    "integer_pow": _integer_power,
    "square": lambda _, z: z * z,
    "one_minus_square": lambda _, z: (1 - z) * (1 + z),
    "logistic": lambda _, z: 1 / (1 + lax.exp(-z)),
    "rsqrt": lambda _, z: 1 / lax.sqrt(z),
    "exp2": lambda _, z: lax.exp(z * lax.log(z.dtype.type(2))),
    "log2": lambda _, z: lax.log(z) / lax.log(z.dtype.type(2)),
    "atan2": lambda _, y, x: -1j * lax.log((x + 1j * y) / lax.sqrt(x * x + y * y)),
    "reduce_prod": _reduce_prod,
    "reduce_max": partial(_extreme, jnp.max, -np.inf),
    "reduce_min": partial(_extreme, jnp.min, np.inf),
    "cumprod": partial(_cumulative, lax.mul),
    "cummax": partial(_cumulative, lax.max),
    "cummin": partial(_cumulative, lax.min),
    "cumlogsumexp": partial(_cumulative, jnp.logaddexp),
}
