"""Cuts a large output into pieces, so that it can be judged a few rows at a time.

Judging takes about thirty float64 arrays of the output's size, which for a language model's logits is
far more than the model. So a program is split in two. Its *tail* is the last equations, which can
compute any rows of the output apart from the others. Its *trunk* is the rest. That runs once for each
sample of the noise, and its results are kept for all pieces.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xla_ops import catalog
from xla_ops.catalog.primitives import scalar
from xla_ops.domains.stored import free_axes
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Equation, Program, Variable, is_key

# An output of over LARGE elements is cut into pieces of about PIECE.
LARGE, PIECE = 1 << 23, 1 << 20
# Weights that every piece needs whole are widened for each, so a piece is at least this share of them.
_SHARE_OF_WEIGHTS = 1 / 16

# A variable, and the axis along which a piece takes rows of it. With None it takes all of it.
_Use = tuple[Variable, int | None]


def rows_of(array: Array, axis: int | None, rows: slice) -> Array:
    return array if axis is None else array[(*[slice(None)] * axis, rows)]


class Split:
    """A formula's trunk, and its tail for one axis of one output."""

    def __init__(self, formula: ArrayFormula, output: int, axis: int):
        others = [n for n in range(len(formula.program.results)) if n != output]
        program = formula.without(others).program
        self._results, self._output = program.results, (program.results[output], axis)
        cuttable = _cuttable(program, self._output)
        # The tail starts at the first large values. What is before them is cheap to keep.
        self._tail: dict[Equation, tuple[int, list[_Use]]] = {}
        made: set[Variable] = set()
        for equation in filter(cuttable.__contains__, program.equations):
            sizes = (x.size for x in equation.variables if x not in formula.stored)
            is_large = 4 * max(sizes, default=0) >= self._output[0].size
            if is_large or not made.isdisjoint(equation.operands):
                self._tail[equation] = cuttable[equation]
                made.add(equation.result)
        uses = [self._output, *(use for _, uses in self._tail.values() for use in uses)]
        self.passed = [use for use in dict.fromkeys(uses) if use[0] not in made]
        """What the tail takes from the trunk."""
        rest = [equation for equation in program.equations if equation not in self._tail]
        self.trunk = Program(program.parameters, rest, [x for x, _ in self.passed])
        self.tail = cache(self._tail_of)

    def _tail_of(self, rows: int) -> Program:
        """The tail for so many rows. The program's other outputs are empty."""

        @cache
        def cut(x: Variable, axis: int | None) -> Variable:
            shape = tuple(rows if a == axis else length for a, length in enumerate(x.shape))
            return Variable(shape, x.dtype)

        equations = []
        for whole, (axis, uses) in self._tail.items():
            operands = [cut(*use) for use in uses]
            equations.append(replace(whole, operands=operands, results=[cut(whole.result, axis)]))
            equations[-1].cache.update(whole.cache)
        results = [cut(*self._output) if x is self._output[0] else x for x in self._results]
        return Program([cut(*use) for use in self.passed], equations, results)


@dataclass(frozen=True)
class Pieces:
    """How one output is cut, in the formula and in the function's own program alike."""

    axis: int
    length: int
    """Of that axis."""
    step: int
    """How many rows a piece has."""
    splits: Mapping[ArrayFormula, Split]

    def __iter__(self) -> Iterator[slice]:
        starts = range(0, self.length, self.step)
        return (slice(start, min(start + self.step, self.length)) for start in starts)


def ways_to_cut(formulas: Sequence[ArrayFormula], output: int) -> Iterator[Pieces]:
    """One for each axis, if the output is large."""
    result = formulas[0].program.results[output]
    for axis, length in enumerate(result.shape if result.size > LARGE else ()):
        splits = {formula: Split(formula, output, axis) for formula in formulas}
        passed = splits[formulas[0]].passed
        weights = sum(x.size for x, along in passed if along is None and x in formulas[0].stored)
        size = max(PIECE, int(weights * _SHARE_OF_WEIGHTS))
        yield Pieces(axis, length, min(max(length * size // result.size, 1), length), splits)


def _cuttable(program: Program, output: _Use) -> dict[Equation, tuple[int, list[_Use]]]:
    """The equations of whose result only rows along one axis are needed, with what those need."""
    wanted: dict[Variable, set[int | None]] = defaultdict(set, {output[0]: {output[1]}})
    found = {}
    for equation in reversed(program.equations):
        uses: list[_Use] = [(x, None) for x in equation.operands]
        if len(equation.results) == 1 and len(wanted[equation.result]) == 1:
            (axis,) = wanted[equation.result]
            if axis is not None and (axes := _operand_axes(equation, axis)):
                uses = [*zip(equation.operands, axes, strict=True)]
                found[equation] = axis, uses
        for variable, along in uses:
            wanted[variable].add(along)
    return found


def _operand_axes(equation: Equation, axis: int) -> Sequence[int | None]:
    """For each operand, the axis that becomes this one of the result. Empty if rows are mixed."""
    name, params, shape = equation.name, equation.params, equation.result.shape
    if equation.runs_on_device or any(is_key(x.dtype) for x in equation.variables):
        return []
    if name in _elementwise():
        # Axes are matched from the end, and those of length 1 are broadcast.
        back = axis - len(shape)
        return [
            x.ndim + back if x.ndim >= -back and x.shape[back] > 1 else None
            for x in equation.operands
        ]
    if name == "dot_general":
        _, batch = params["dimension_numbers"]
        if axis < len(batch[0]):
            return [batch[0][axis], batch[1][axis]]
        sides = free_axes(equation, 0), free_axes(equation, 1)
        return [next((a for a in side if side[a] == axis), None) for side in sides]
    if len(equation.operands) != 1:
        return []
    given = equation.operands[0].shape
    if name == "broadcast_in_dim":
        pairs = enumerate(params["broadcast_dimensions"])
        return [next((a for a, to in pairs if to == axis and given[a] > 1), None)]
    if name == "transpose":
        return [params["permutation"][axis]]
    if name == "squeeze" or (name == "reshape" and not params["dimensions"]):
        place = shape[axis], math.prod(shape[:axis])
        return [a for a in range(len(given)) if (given[a], math.prod(given[:a])) == place][:1]
    if name.startswith(("reduce_", "arg")) and "axes" in params:
        return [[a for a in range(len(given)) if a not in params["axes"]][axis]]
    return [axis] if name.startswith("cum") and params["axis"] != axis else []


@cache
def _elementwise() -> set[str]:
    names = {name for op in catalog.elementwise() for name in (op.name, *op.primitives)}
    names.update(record.name for record in scalar.RECORDS)
    moves = {"select_n", "copy", "name", "stop_gradient", "sharding_constraint"}
    return (names | moves) - {"bitcast_convert_type"}
