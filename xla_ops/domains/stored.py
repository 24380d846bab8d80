"""Keeps a model's weights in their own dtype until an equation computes with them.

In float64 the weights of a bfloat16 model take four times its memory. `Widening` wraps a domain of
NumPy arrays, and lets them stay as they are stored. Moves and casts leave them narrow, a dot widens
one block at a time, and any other equation widens them for as long as it runs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xla_ops.domains.reals import Reals, is_quantisation, record_of
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.interpreter import Domain, Observer, run
from xla_ops.program.primitives import Rounding
from xla_ops.program.program import Constant, Equation, Program, Variable

# Arguments stay narrow if together they have this many elements, and then each of at least this many.
_MANY, _LARGE = 1 << 23, 1 << 15
# In float64, a block of so many elements stays in the processor's cache.
_BLOCK = 1 << 18
# It is given some values of an argument when they are wide, the same as stored, and its position.
Change = Callable[[Array, Array, int], Array]


class Stored(np.ndarray[Any, Any]):
    """Values of an argument or a constant, in its own dtype."""

    position: int | None = None
    """Among the arguments. A constant has none."""
    casts: tuple[Equation, ...] = ()
    """The casts that they have been through, which are applied once they are wide."""

    def __array_finalize__(self, source: object) -> None:
        if isinstance(source, Stored):
            self.position, self.casts = source.position, source.casts


def stays_narrow(arguments: Iterable[Any]) -> list[bool]:
    """For each array or variable among a program's arguments, whether `Widening` keeps it as stored."""
    sizes = [x.size if x.dtype in formats.FORMATS else 0 for x in arguments]
    return [sum(sizes) >= _MANY and size >= _LARGE for size in sizes]


def stored_variables(program: Program) -> set[Variable]:
    """The variables, at any depth, whose values `Widening` keeps narrow.

    There are none if one would enter a kernel. Its memory does not go through the domain, so such a
    program must be run without `Widening`.
    """
    parameters = program.parameters
    stored = {x for x, stays in zip(parameters, stays_narrow(parameters), strict=True) if stays}
    for equation in program.all_equations():
        stored.update(filter(_is_weight, equation.operands))
        if stored.isdisjoint(equation.operands):
            continue
        if equation.name == "pallas_call":
            return set()
        for body in equation.bodies:
            # Loops and branches pass on their last operands.
            passed = zip(equation.operands[::-1], body.parameters[::-1], strict=False)
            stored.update(inside for outside, inside in passed if outside in stored)
        floats = [x for x in equation.operands if x.is_float]
        if not equation.bodies and stored.issuperset(floats) and _keeps_values(equation):
            stored.update(x for x in equation.results if _is_still_weight(equation, x))
    return stored


def _is_weight(x: Variable) -> bool:
    return isinstance(x, Constant) and x.size >= _BLOCK and x.dtype in formats.FORMATS


def _is_still_weight(move: Equation, result: Variable) -> bool:
    # The rows that an embedding picks are activations from then on.
    is_pick = move.name == "gather" and 2 * result.size < move.operands[0].size
    return result.size >= _LARGE and not is_pick


def _stored(x: Array, position: int | None, casts: tuple[Equation, ...] = ()) -> Stored:
    view = np.asarray(x).view(Stored)
    view.position, view.casts = position, casts
    return view


@dataclass(frozen=True)
class Widening(Domain[Array]):
    inner: Domain[Array]
    exact: Reals
    """The domain that `inner` is, or builds on."""
    change: Change = lambda x, *_: x
    """What happens to an argument's values once they are wide. It sees a stored one at each use."""

    def arguments(self, arrays: Sequence[Any]) -> list[Array]:
        """The values to run a program on."""
        return [
            _stored(x, position) if is_narrow else self.argument(x, position)
            for position, (x, is_narrow) in enumerate(
                zip(arrays, stays_narrow(arrays), strict=True)
            )
        ]

    def argument(self, x: Any, position: int) -> Array:
        """Some or all of an argument, widened and changed."""
        value = self.exact.value(x)
        return self.change(value, x, position) if x.dtype in formats.FORMATS else value

    def is_narrow(self, x: Array) -> bool:
        # A loop that stacks stored values gives a plain array.
        return isinstance(x, Stored) or (x.dtype != self.exact.dtype and x.dtype in formats.FORMATS)

    def widened(self, x: Array) -> Array:
        """Any value of this domain, as one of `inner`."""
        if not self.is_narrow(x):
            return x
        position, casts = (x.position, x.casts) if isinstance(x, Stored) else (None, ())
        wide = (
            self.inner.constant(Constant.of(np.asarray(x)))
            if position is None
            else self.argument(x, position)
        )
        for cast in casts:
            (wide,) = self.inner.apply(cast, [wide])
        return wide

    def constant(self, constant: Constant) -> Array:
        if _is_weight(constant):
            return _stored(self.exact.literals.get(constant, constant.array), None)
        return self.inner.constant(constant)

    def apply(self, equation: Equation, operands: list[Array]) -> list[Array]:
        stored = [x for x in operands if isinstance(x, Stored)]
        if stored and _are_alike(stored, equation) and _keeps_values(equation):
            return self._moved(equation, operands, stored[0])
        if equation.name == "dot_general" and stored:
            return [self._dot(equation, operands)]
        return self.inner.apply(equation, [*map(self.widened, operands)])

    def _moved(self, equation: Equation, operands: list[Array], source: Stored) -> list[Array]:
        record = record_of(equation)
        if record.rounding is Rounding.CAST:
            return [_stored(source, source.position, (*source.casts, equation))]
        assert record.evaluate
        results = record.evaluate(equation, *operands)
        moved = (
            _stored(x, source.position, source.casts)
            for x in (results if isinstance(results, list | tuple) else [results])
        )
        return [
            x if _is_still_weight(equation, variable) else self.widened(x)
            for x, variable in zip(moved, equation.results, strict=True)
        ]

    def _dot(self, equation: Equation, operands: list[Array]) -> Array:
        """The product, from blocks of the larger stored operand along its longest free axis."""
        side = max((0, 1), key=lambda i: operands[i].size * isinstance(operands[i], Stored))
        weights, other = operands[side], self.widened(operands[1 - side])
        axes = free_axes(equation, side)
        if not axes or not other.size or weights.size <= _BLOCK:
            pair = [other, self.widened(weights)]
            return self.inner.apply(equation, pair if side else pair[::-1])[0]
        axis = max(axes, key=weights.shape.__getitem__)
        length, place = weights.shape[axis], axes[axis]
        # Noise goes over the other operand once for each block, so no block is smaller than that.
        step = max(length * max(_BLOCK, other.size) // weights.size, 1)
        result = np.empty(equation.result.shape, self.exact.dtype)
        for start in range(0, length, step):
            rows = slice(start, start + step)
            pair = [other, self.widened(weights[(*[slice(None)] * axis, rows)])]
            block = result[(*[slice(None)] * place, rows)]
            part = _with_result_shape(equation, block.shape)
            block[...] = self.inner.apply(part, pair if side else pair[::-1])[0]
        return result


def run_exactly(
    program: Program,
    exact: Reals,
    arrays: Sequence[Any],
    observer: Observer[Array] | None = None,
    iteration: list[int] | None = None,
    change: Change = lambda x, *_: x,
) -> list[Array]:
    """A program's results. The observer sees whole equations, so some of its values are `Stored`."""
    widening = Widening(exact, exact, change)
    if stored_variables(program):
        results = run(program, widening, widening.arguments(arrays), observer, iteration)
    else:
        args = [widening.argument(x, position) for position, x in enumerate(arrays)]
        results = run(program, exact, args, observer, iteration)
    return [np.asarray(widening.widened(x)) for x in results]


def free_axes(dot: Equation, side: int) -> dict[int, int]:
    """The axes of a dot's operand that are neither summed nor batched, with their axes in the result."""
    summed, batch = dot.params["dimension_numbers"]
    left, right = (
        [a for a in range(dot.operands[i].ndim) if a not in (*summed[i], *batch[i])] for i in (0, 1)
    )
    first = len(batch[0]) + (len(left) if side else 0)
    return {axis: first + number for number, axis in enumerate(right if side else left)}


def _with_result_shape(equation: Equation, shape: tuple[int, ...]) -> Equation:
    # What is worked out about an equation is cached, so each block must not get a new one.
    if (key := f"block of {shape}") not in equation.cache:
        part = replace(equation, results=[replace(equation.result, shape=shape)])
        part.cache.update(equation.cache)
        equation.cache[key] = part
    return equation.cache[key]


def _are_alike(stored: list[Stored], equation: Equation) -> bool:
    """Whether these are all of its float operands, and may be joined in one stored array."""
    kinds = {(x.dtype, x.position is None, *(c.result.dtype for c in x.casts)) for x in stored}
    return len(kinds) == 1 and len(stored) == sum(x.is_float for x in equation.operands)


def _keeps_values(equation: Equation) -> bool:
    """Whether the results are the values of the float operands, whatever dtype holds those."""
    sizes = [x.size for x in equation.operands if x.is_float]
    # The copies that a broadcast makes of a value must all get the same noise.
    if equation.runs_on_device or any(x.size > sum(sizes) for x in equation.results):
        return False
    if len(sizes) > 1 and equation.name not in ("concatenate", "stack"):
        return False
    rounding = record_of(equation).rounding
    if rounding is Rounding.CAST:
        return equation.result.is_float and not is_quantisation(equation)
    is_move = rounding is Rounding.MOVE and equation.name not in ("sort", "top_k")
    return is_move and all(x.is_float for x in equation.results)
