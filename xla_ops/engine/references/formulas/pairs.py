"""Evaluates a formula at all pairs of 16-bit floats, for the sweep (`sweep/rows.py`).

Each part of the formula that has only one operand is tabulated once, at all 65,536 values. The pairs
are cut into square tiles. Intervals over entire tiles show which subexpressions are as good as
constant there, as most are that overflow, underflow, saturate or choose a branch. Only the others
are evaluated for each pair, with a running bound on the error. Where that bound is too wide, the
form for the tile's regime is tried.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from xla_ops.domains.symbolic import enclosure
from xla_ops.domains.symbolic.expressions import Expression, in_order, operand, shared
from xla_ops.engine.references.formulas import running_errors
from xla_ops.engine.references.formulas.estimates import REACH, Estimates, Estimator
from xla_ops.engine.references.formulas.running_errors import NEGLIGIBLE, Approximation
from xla_ops.numbers import formats, intervals
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.intervals import ROUNDING, SMALL, Interval
from xla_ops.numbers.reference import ROWS_AT_ONCE as SIDE
from xla_ops.numbers.reference import UNSURE

_TILES_IN_ROW = (1 << 16) // SIDE
# The temporaries of this many tiles stay in cache.
_TILES_AT_ONCE = 128
# With its rounding to float32, a value with this relative error is as good as `in_rows` promises.
_ENOUGH = 2.0**-25


@dataclass(frozen=True)
class _Table:
    """A subexpression of one operand, at each bit pattern and over each side of a tile."""

    operand: int
    points: Interval
    sides: Interval
    middles: Estimates

    @classmethod
    def of(cls, expr: Expression, index: int, every: Array, left_out: Array) -> Self:
        reach = REACH**2
        found = Estimator(_unary(expr), signless=False, reach=reach).at([every], 2.0**-38)
        size = np.abs(found.value)
        # `Estimator.part_from_anchors` moves a value a hair further than its error says.
        error = np.where(found.error > 0, 1.02 * found.error + ROUNDING * size, 0)
        # The reach, or its reciprocal, stands for any value that is further out.
        least = np.where(size == 1 / reach, 0, size - error)
        most = np.where(size == reach, np.inf, size + error)
        low, high = np.where(np.signbit(found.value), [-most, -least], [least, most])
        points = enclosure.broadcast(intervals.between(low, high, size > error), every.size)

        # At the operands that are left out, the next pattern stands in.
        inner = _taken(points, (np.arange(every.size) + left_out).reshape(-1, SIDE))
        low, high = inner.low.min(1), inner.high.max(1)
        # Interval arithmetic takes an interval that is not zero to have one sign.
        sides = intervals.between(low, high, inner.nonzero.all(1) & ((low >= 0) | (high <= 0)))
        # No interval holds a zero's sign, an infinity or a NaN together with other values.
        special = (inner.zero | inner.infinite | inner.nan).any(axis=1)
        same = formats.identical(inner.low, inner.low[:, :1]) & inner.exact
        sides = intervals.select(np.asarray(special & ~same.all(1)), intervals.UNKNOWN, sides)
        return cls(index, points, enclosure.broadcast(sides, _TILES_IN_ROW), Estimates.of(inner))


class Pairs:
    @np.errstate(all="ignore")
    def __init__(self, estimator: Estimator, dtype: DType):
        self._estimator, self._dtype = estimator, dtype
        operands: dict[Expression, set[int]] = {}
        for expr in in_order(estimator.root):
            own = {expr.value} if expr.op == "input" else set()
            operands[expr] = own.union(*(operands[arg] for arg in expr.args))
        parts = [arg for expr in operands if len(operands[expr]) == 2 for arg in expr.args]
        indices = {e: min(operands[e]) for e in [*parts, estimator.root] if len(operands[e]) == 1}
        indices |= {operand(0): 0, operand(1): 1}
        every = formats.widen(np.arange(1 << 16, dtype=np.uint16).view(dtype))
        # These are left to the judge, since they would spoil the intervals of their tiles.
        self._left_out = (every == 0) | np.isinf(every)
        self._tables = {e: _Table.of(e, i, every, self._left_out) for e, i in indices.items()}

    @np.errstate(all="ignore")
    def at(self, operands: Sequence[Array]) -> Estimates:
        """Estimates the formula at any pairs, in intervals that start from the tables."""
        patterns = [formats.bits(values.astype(self._dtype)) for values in operands]
        known = {e: _taken(t.points, patterns[t.operand]) for e, t in self._tables.items()}
        found = enclosure.enclose_each(self._estimator.root, (), (), known)[self._estimator.root]
        estimates = self._estimator.as_written(enclosure.broadcast(found, operands[0].size))
        self._estimator.part_from_anchors(estimates, operands, operands)
        return estimates

    @np.errstate(all="ignore")
    def rows(self, ys: Array) -> Array:
        """For `Reference.in_rows`."""
        found = np.full((ys.size // SIDE, SIDE, _TILES_IN_ROW, SIDE), UNSURE)
        pending = np.ones(len(found) * _TILES_IN_ROW, bool)
        down, across = np.divmod(np.arange(pending.size), _TILES_IN_ROW)
        sides, estimator = np.array([across, ys[::SIDE][down] // SIDE]), self._estimator

        def fill(tiles: _Tiles, places: Array, whole: Estimates, among: Array) -> None:
            constant = whole.within(_ENOUGH) & among
            done = places[constant]
            found[down[done], :, across[done]] = whole.value[constant, np.newaxis, np.newaxis]
            pending[done] = False
            for group in tiles.groups(among & ~constant):
                some, result = places[group], tiles.evaluated(tiles.root, group, {})
                strip, shape = found[down[some[0]]], (-1, some.size, SIDE)
                value, pending[some] = result.value.astype(np.float32), False
                value = np.broadcast_to(value, (SIDE, some.size * SIDE)).reshape(shape)
                if not np.all(sure := result.is_within(_ENOUGH)):
                    sure = np.broadcast_to(sure, (SIDE, some.size * SIDE)).reshape(shape)
                    value = np.where(sure, value, strip[:, across[some]])
                    pending[some] = ~sure.all(axis=(0, 2))
                strip[:, across[some]] = value

        every, as_written = np.arange(pending.size), _Tiles(estimator.root, self._tables, sides)
        overall = as_written.enclosures[estimator.root]
        whole = estimator.as_written(overall)
        # Where a tile's interval leaves even the sign open, a form is the likelier to succeed.
        promising = overall.nonzero | overall.exact
        fill(as_written, every, whole, promising)
        x, y = (as_written.enclosures[operand(index)] for index in range(2))
        for form, places in estimator.forms([x.low, y.low], [x.high, y.high], every[pending]):
            tiles = _Tiles(form, self._tables, sides[:, places])
            fill(tiles, places, estimator.of_form(tiles.enclosures[form]), pending[places])
        fill(as_written, every, whole, pending & ~promising)
        rows = found.reshape(ys.size, -1)
        rows[self._left_out[ys]] = rows[:, self._left_out] = UNSURE
        return rows


class _Tiles:
    """An expression over some tiles. `sides` has a row for each operand, with each tile's side."""

    def __init__(self, root: Expression, tables: dict[Expression, _Table], sides: Array):
        self.root, self._tables, self._sides = root, tables, sides
        known = {expr: _taken(table.sides, sides[table.operand]) for expr, table in tables.items()}
        self.enclosures = {
            expr: enclosure.broadcast(value, sides.shape[1])
            for expr, value in enclosure.enclose_each(root, (), (), known).items()
        }
        self._middles, self._constant, self._in_range = {}, {}, {}
        for expr, value in self.enclosures.items():
            self._middles[expr] = middle = Estimates.of(value)
            vanishes = np.abs(middle.value) + middle.error <= 2 * SMALL
            self._constant[expr] = middle.within(NEGLIGIBLE) | vanishes
            self._in_range[expr] = (value.distance(0) > 0) & np.isfinite(value.low + value.high)

    def groups(self, among: Array) -> Iterator[Array]:
        """Yields small groups of tiles with the same y, in which the same parts are constant."""
        tiles = np.flatnonzero(among)
        flags = [*self._constant.values(), *(value.zero for value in self.enclosures.values())]
        keys = np.vstack([np.packbits(flags, axis=0), self._sides[1]])[:, tiles]
        order = np.lexsort(keys)
        changes = np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1
        for alike in np.split(tiles[order], changes):
            for first in range(0, alike.size, _TILES_AT_ONCE):
                yield alike[first : first + _TILES_AT_ONCE]

    def evaluated(
        self, expr: Expression, group: Array, known: dict[Expression, Approximation]
    ) -> Approximation:
        """Evaluates a group of tiles side by side, with y along the first axis and x the second."""
        if expr in known:
            return known[expr]
        first = group[0]
        if self._constant[expr][first]:
            value, error = self._middles[expr].value[group], self._middles[expr].error[group]
            found = Approximation.within(value.repeat(SIDE), error.repeat(SIDE))
        elif table := self._tables.get(expr):
            sides = self._sides[1, first] if table.operand else self._sides[0, group]
            shape = (SIDE, 1) if table.operand else (-1,)
            value, error = table.middles.value[sides], table.middles.error[sides]
            found = Approximation.within(value.reshape(shape), error.reshape(shape))
        elif expr.op == "select" and self._constant[expr.args[0]][first]:
            branch = expr.args[2 if self.enclosures[expr.args[0]].zero[first] else 1]
            found = self.evaluated(branch, group, known)
        else:
            found = running_errors.apply(expr, [self.evaluated(a, group, known) for a in expr.args])
        known[expr] = found if self._in_range[expr][group].all() else found.beside_limits()
        return known[expr]


def _taken(interval: Interval, which: Array) -> Interval:
    return Interval(*(field[which] for field in vars(interval).values()))


def _unary(value: Expression) -> Expression:
    new: dict[Expression, Expression] = {}
    for step in in_order(value):
        args = tuple(new[arg] for arg in step.args)
        new[step] = operand(0) if step.op == "input" else shared(step.op, args, step.value)
    return new[value]
