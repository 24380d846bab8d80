"""Matches the values of two programs, and finds where each parts from the other for good.

A value *agrees* if the other program has one with the same moments. A value that agrees *clears* what
it was made from, so a harmless rewrite heals. From a wrong result, a walk goes back through the values
that neither agree nor are cleared. It ends at the first difference.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from xla_ops.domains.reals import is_quantisation
from xla_ops.explaining.fingerprints import Fingerprint, distances
from xla_ops.explaining.sides import PARTIAL, SLICES, Side
from xla_ops.explaining.traces import Value, ancestors
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Constant, Variable

_MOVES = (
    "transpose",
    "reshape",
    "squeeze",
    "broadcast_in_dim",
    "convert_element_type",
    "copy",
    "stop_gradient",
)
# A literal moves a value along a straight line, but for this share of the way.
_CURVATURE = 1 / 32
_AXES = ("dimension_numbers", "axes", "axis")


class Agreement:
    def __init__(self, own: Side, reference: Side, tolerance: float):
        self.own, self.reference, self.tolerance = own, reference, tolerance
        ours, theirs = [*own.groups(reference)], [*reference.groups(own)]
        table = np.array([moments for _, moments in theirs]).reshape(-1, 4)
        doubts = np.array([reference.doubts[values[0]] for values, _ in theirs])
        order = np.argsort(table[:, 0])
        sizes, widest, matched = (
            table[order, 0].astype(float),
            doubts.max(initial=0),
            np.zeros(len(theirs), bool),
        )
        self._matches: dict[Value, Array] = {}
        self._theirs = [values for values, _ in theirs]
        for values, moments in ours:
            allowed = tolerance + own.doubts[values[0]]
            reach = moments[0] * min(2 * (allowed + widest), 1)
            lowest, highest = float(moments[0] - reach), float(moments[0] + reach)
            near = order[
                slice(
                    sizes.searchsorted(lowest),
                    sizes.searchsorted(highest, "right"),
                )
            ]
            near = (
                near[distances(moments, table[near]) <= allowed + doubts[near]]
                if near.size
                else near
            )
            if len(values) == 1:
                self._matches[values[0]] = near
                if near.size and (widest or own.doubts[values[0]] or own.is_a_choice(values[0])):
                    near = near[[self._is_borne_out(values[0], theirs[i][0]) for i in near]]
            if near.size:
                own.agreeing.update(values)
                matched[near] = True
        reference.agreeing.update(x for i in np.flatnonzero(matched) for x in self._theirs[i])
        for side in (own, reference):
            _clear(side)

    def _is_borne_out(self, ours: Value, theirs: Sequence[Value]) -> bool:
        """Whether values with the same moments agree on a closer look."""
        if len(theirs) > 1:
            return not self.own.is_a_choice(ours)
        if not self.own.is_a_choice(ours):
            return self._differs_as_literals_would(ours, theirs[0])
        a, b = self.own.prints[ours], self.reference.prints[theirs[0]]
        return a.has_arrangement_of(b, self.tolerance) or a.has_order_of(b, self.tolerance)

    def _differs_as_literals_would(self, ours: Value, theirs: Value) -> bool:
        """A mean averages a fault away, and not the error of a literal. So a fault can be well within the
        doubt, as that of a GELU with 1.702 is, but it seldom moves all moments in the same proportions."""
        directions = [*self.own.directions[ours], *self.reference.directions[theirs]]
        if not directions:
            return True
        a, b = self.own.prints[ours].moments, self.reference.prints[theirs].moments
        sizes = np.append(np.maximum(a[[0, 1, 0]].astype(float), 1e-300), 1)
        gap, table = (
            (a - b).astype(float) / sizes,
            np.nan_to_num(np.stack(directions, 1) / sizes[:, None]),
        )
        left = gap - table @ np.linalg.lstsq(table, np.nan_to_num(gap))[0]
        return bool(abs(left).max() <= self.tolerance + _CURVATURE * abs(gap).max())

    def first_difference(
        self, side: Side, output: int, theirs: Value | None = None
    ) -> Value | None:
        """None if the output agrees, as it does if only its order is wrong, or if it stops short.

        `theirs` is the other program's first difference, if that is known.
        """
        path: list[Value] = []
        passed_by: list[Value] = []
        suspects = [*filter(side.is_suspect, side.makers[output])]
        while suspects:
            # Beside the main stream lie masks, tables and scaled weights, which the other program may
            # build in another way. Those are followed only where the stream itself agrees.
            path.append(max(suspects, key=lambda value: value.depth))
            passed_by += [
                x for x in suspects if x is not path[-1] and x.depth and not _is_of_arguments(x)
            ]
            if not (suspects := [*filter(side.is_suspect, path[-1].parents)]):
                # Its operands agree only by chance if they come from a suspect, such as the residual.
                earlier = ancestors(path[-1].parents)
                suspects = [x for x in passed_by if x in earlier]
        if not path:
            return None
        if theirs and (idle := self._idle_step(path[-1], theirs)):
            return idle
        # A rewrite that heals in the other layers is not the fault of this one.
        healed = {_signature(value) for value in side.cleared - side.agreeing}
        taken: Counter[Variable] = Counter()
        for value in side.run_of:
            if value.equation.name in SLICES:
                taken[value.equation.operands[0]] += value.variable.size
        unhealed = [x for x in path if _signature(x) not in healed and not _only_moves(x, taken)]
        return (unhealed or path)[-1]

    def _idle_step(self, ours: Value, theirs: Value) -> Value | None:
        """An operand that takes the reference's step with a number that does nothing, as in `* 1.0` or
        `+ 1e-12`. It agrees with what came before that step, and yet it is the line to change."""
        prints = self.own.prints
        for value in ours.parents:
            if is_same_step(value, theirs) and value.scalars and value in prints and value.depth:
                before = (prints[x].moments for x in value.parents if x in prints)
                if any(distances(prints[value].moments, x) <= self.tolerance for x in before):
                    return value
        return None

    def reordered(
        self, operands: Sequence[Value], theirs: Sequence[Value], *, same_axes: bool
    ) -> tuple[Value, Value] | None:
        """Where one of some agreeing operands first held the reference's values in other places, with
        the reference's value there. If both programs go on to use the `same_axes`, a transpose counts."""
        for value in operands:
            is_paired = any(x in theirs for x in self._alike(value, in_shape=True))
            in_shape = same_axes and is_paired
            found, pending = None, [value]
            while misplaced := [
                (x, match) for x in pending if (match := self._misplaced(x, in_shape))
            ]:
                found = max(misplaced, key=lambda pair: pair[0].depth)
                pending = found[0].parents
            if found:
                return found
        return None

    def _alike(self, value: Value, in_shape: bool) -> list[Value]:
        """The reference's values with the same moments and the same axes, in the same order if `in_shape`."""
        key = tuple if in_shape else sorted
        singles = (self._theirs[i] for i in self._matches.get(value, ()))
        return [
            x
            for x, *more in singles
            if not more and key(self.reference.prints[x].shape) == key(self.own.prints[value].shape)
        ]

    def _misplaced(self, value: Value, in_shape: bool) -> Value | None:
        """The reference's counterpart of a value, if it has one, and none with the elements in the same places."""
        alike = self._alike(value, in_shape)
        test = Fingerprint.has_order_of if in_shape else Fingerprint.has_arrangement_of
        for other in alike:
            # Single elements are further off than their mean is.
            tolerance = math.sqrt(self.tolerance) + 16 * (
                self.own.doubts[value] + self.reference.doubts[other]
            )
            if test(self.own.prints[value], self.reference.prints[other], tolerance):
                return None
        return min(alike, key=lambda other: other.number, default=None)


def is_same_step(ours: Value, theirs: Value) -> bool:
    names = {ours.equation.name, theirs.equation.name}
    return len(names) == 1 or names in ({"add", "sub"}, {"mul", "div"})


def use_the_same_axes(ours: Value, theirs: Value) -> bool:
    return all(ours.equation.params.get(name) == theirs.equation.params.get(name) for name in _AXES)


def _clear(side: Side) -> None:
    for value in reversed(side.run_of):
        is_witness = (
            value in side.agreeing
            and not side.prints[value].is_uniform
            and value.equation.name != "broadcast_in_dim"
        )
        if (is_witness or value in side.cleared) and value.equation.name not in PARTIAL:
            # A comparison or an index keeps almost nothing of a float.
            side.cleared.update(
                x for x in value.parents if value.variable.is_float or not x.variable.is_float
            )


def _only_moves(value: Value, taken: Mapping[Variable, int]) -> bool:
    """Whether it holds the very values of an operand, or one of the parts that an argument is cut into.
    That may have no counterpart to agree with, and yet is no difference.

    `taken` counts the elements that slices take from each variable.
    """
    equation = value.equation
    if equation.name in SLICES:
        return _is_of_arguments(value) and taken[equation.operands[0]] >= equation.operands[0].size
    if equation.name not in _MOVES or is_quantisation(equation):
        return False
    operand = equation.operands[0]
    is_literal = isinstance(operand, Constant) and operand.size == 1
    return not is_literal and (value.variable.is_float or not operand.is_float)


def _is_of_arguments(value: Value) -> bool:
    floats = (x for x in value.parents if x.variable.is_float)
    return value.equation.name in (*SLICES, *_MOVES) and all(map(_is_of_arguments, floats))


def _signature(value: Value) -> Hashable:
    """What is the same for the same step in each layer."""
    equation = value.equation
    options = [str(equation.params.get(name)) for name in (*_AXES, "start_indices", "strides")]
    return equation.origin.line, equation.name, value.variable.shape, value.scalars, *options
