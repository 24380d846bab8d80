"""Finds inputs at which one run, `bad`, has a fault or a large error and another, `good`, had none.

`shortfalls` uses this, since a fault that moved is a loss even if the count of faults fell. Three
parts of a result tell where its faults lie. The *marks* of the fixed inputs are exact, but need
both runs to have started from the same inputs. Regions and witnesses give exact ends. The grid is
coarse, but checks and older reports have it too.

Two samples of one function differ by luck, and the heuristics here keep that luck from showing as a
regression. Their thresholds are calibrated, not derived.
"""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np

from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import Axis, FaultKind
from xla_ops.records.measurements import FixedInputs, Region, RegionKind, Witness
from xla_ops.records.results import Result

_BITS = {kind: 1 << index for index, kind in enumerate(get_args(FaultKind))}
# Repairing a NaN often lays bare the device's own flushing. These are no loss in a graver fault's place.
_MILD_FAULTS = ("flushed", "zero_sign")
# A cell's largest error must grow this many times, since other roundings alone can double it.
_GROWTH = 4
# If another sample lacks a fault in this many separate patches of cells, it is hit only by luck.
_SCATTERED_PATCHES = 3
# So is a fault that a sample hits at most this many times in the average faulty cell.
_RARE_HITS_PER_CELL = 4
# A sample is thin if it has fewer inputs than this to a cell, or few values of its last operand.
_THIN_INPUTS_PER_CELL, _THIN_CONTEXTS = 8, ("literal", "broadcast")


def by_chance(error: Any) -> Any:
    """The largest error that another sample may find in a function that showed `error`.

    A large error mostly lies beside a zero or a pole, and depends on how near a sample comes.
    """
    with np.errstate(over="ignore"):
        return error * np.maximum(1.5, np.sqrt(error)) + 0.25


class _Grids(NamedTuple):
    good_errors: Array
    good_faults: Array
    bad_errors: Array
    bad_faults: Array


@dataclass(frozen=True)
class Pair:
    """Two runs of one case. Each method asks what `bad` has that `good` lacks."""

    good: Result
    bad: Result

    @property
    def same_inputs(self) -> bool:
        return self.good.inputs_digest == self.bad.inputs_digest

    @property
    def same_fixed_inputs(self) -> bool:
        good, bad = self.good.fixed_inputs, self.bad.fixed_inputs
        return good is not None and bad is not None and good.digest == bad.digest

    @property
    def _good_tried_all(self) -> bool:
        """Whether `good` tried every input that `bad` did, so that luck plays no part."""
        return self.same_inputs or self.good.exhaustive

    def new_fault(self, kind: FaultKind) -> object:
        """Returns a witness or a place in words where only `bad` has this fault, or else None."""
        fault, before = self.bad.faults[kind], self.good.faults.get(kind)
        excuses = _excuses(kind)
        if not excuses & self.good.faults.keys():
            return fault.witness
        bits = sum(_BITS[excuse] for excuse in excuses)
        count = 0
        if marks := self._marks:
            good_marks, bad_marks = marks
            is_new = (bad_marks & _BITS[kind] > 0) & (good_marks & bits == 0)
            count = int(np.count_nonzero(is_new))
        cells = self._new_fault_cells(kind, bits)
        if count or self._good_tried_all or cells is not None:
            if place := next(self._outside(kind, excuses), None) or self._in_words(cells):
                return place
        elif place := next(self._beyond_reach(kind, excuses), None):
            return place
        if count:
            return f"at {count:,} of the inputs that both runs tried"
        if self.same_inputs and len(excuses & self.good.faults.keys()) == 1 and before:
            # As many faults with another first one cannot all be old ones.
            moved = _input_bits(fault.witness) != _input_bits(before.witness)
            if fault.count > before.count or (fault.count == before.count and moved):
                return f"the first is {fault.witness}"
        return None

    def new_large_error(self) -> object:
        """Returns a witness or a place in words where only `bad` errs far beyond rounding."""
        if self.good.allowance != self.bad.allowance and (self.good.margin or self.bad.margin):
            return None
        count = 0
        if marks := self._marks:
            before, after = marks
            was_small = before & FixedInputs.OVER_4_ULP == 0
            count = int(np.count_nonzero(was_small & (after & FixedInputs.OVER_16_ULP > 0)))
            # Amid large errors some results are accurate by luck, but more still are in between.
            if count <= np.count_nonzero(~was_small & (before & FixedInputs.OVER_16_ULP == 0)):
                count = 0
        cells = self._new_error_cells()
        if self.good.bound == self.bad.bound:
            is_sure = count or cells is not None or self._good_tried_all
            search = self._outside if is_sure else self._beyond_reach
            if place := next(search("ulp", {"ulp"}), None):
                return place
        if count and cells is None:
            return f"at {count:,} of the inputs that both runs tried"
        return self._in_words(cells)

    def was_faulty(self, witness: Witness | None) -> bool:
        """Whether an ordinary error of `bad`'s is one that a fault hid in `good`."""
        if witness is None or not witness.inputs:
            return False
        if self.bad.margin is None and (witness.ulp or 0) > self.large:
            return False
        repaired = {
            kind
            for kind, fault in self.good.faults.items()
            if kind not in self.bad.faults or self.bad.faults[kind].count < fault.count
        }
        return self._may_have_had(repaired, witness.inputs)

    @cached_property
    def _marks(self) -> tuple[Array, Array] | None:
        good, bad = self.good.fixed_inputs, self.bad.fixed_inputs
        return (good.marks(), bad.marks()) if good and bad and self.same_fixed_inputs else None

    @property
    def large(self) -> float:
        """The error in the grid's unit from which on it counts as large."""
        if self.bad.margin is not None:
            return 1
        dtype = self.bad.worst.got.dtype if self.bad.worst else formats.FLOAT32
        return 4 if formats.width(dtype) <= 16 else 16

    def _may_have_had(self, kinds: Set[RegionKind], inputs: tuple[np.generic, ...]) -> bool:
        """Whether `good` has one of these faults around an input, going by its finest record."""
        if self.good.histogram:
            return any(r.kind in kinds and _contains(r, inputs) for r in self.good.regions)
        if self.good.profile is None or "ulp" in kinds:
            return bool(kinds)
        parts = _parts([value for value in inputs if formats.is_inexact(value.dtype)])
        axes = zip(self.good.profile.axes, parts, strict=False)
        cell = tuple(axis.cell(np.array([part]))[0] for axis, part in axes)
        return bool(np.any(self.good.profile.grids()[1][cell] & sum(_BITS[k] for k in kinds)))

    def _regions(self, kind: RegionKind) -> list[Region]:
        """Returns `bad`'s regions of one kind, less those that another rounding could explain."""
        regions = [region for region in self.bad.regions if region.kind == kind]
        if kind != "ulp":
            return regions
        threshold = _GROWTH * self.large
        return [
            region for region in regions if (region.margin or region.witness.ulp or 0) > threshold
        ]

    def _outside(self, kind: RegionKind, excuses: Set[RegionKind]) -> Iterator[object]:
        """`bad`'s witnesses, and then its regions, that lie outside of `good`'s faults."""
        regions = self._regions(kind)
        witnesses = [region.witness for region in regions]
        if kind != "ulp":
            witnesses += [finding.witness for finding in self.bad.findings if finding.kind == kind]
            witnesses.append(self.bad.faults[kind].witness)
        for witness in witnesses:
            if witness.inputs and not self._may_have_had(excuses, witness.inputs):
                yield witness
        for region in regions if self.good.histogram else ():
            if not _is_within(region, [r for r in self.good.regions if r.kind in excuses]):
                yield f"in {region}"

    def _beyond_reach(self, kind: RegionKind, excuses: Set[RegionKind]) -> Iterator[object]:
        """`bad`'s regions that end further out than the gaps in `good`'s sample can explain."""
        known = [region for region in self.good.regions if region.kind in excuses]
        reaches = [_parts(region.reach) for region in known if region.reach]
        # Many regions are the sign of scattered faults, which another sample finds elsewhere.
        if not reaches or sum(region.kind == kind for region in known) > 2 * _SCATTERED_PATCHES:
            return
        for region in self._regions(kind):
            if region.reach:
                ends = _parts(region.lows + region.highs)
                # A reach that runs into the NaNs has no end on that side.
                if any(all(end < low or end > high for low, high in reaches) for end in ends):
                    yield f"in {region}"

    def _new_fault_cells(self, kind: FaultKind, excuses: int) -> Array | None:
        if not (grids := self._grids):
            return None
        before, after = grids.good_faults & excuses > 0, grids.bad_faults & _BITS[kind] > 0
        had, gained = grids.good_faults & _BITS[kind] > 0, after & ~self._neighbourhood_max(before)
        count = self.good.faults[kind].count if kind in self.good.faults else 0
        is_rare = had.sum() >= _SCATTERED_PATCHES and count <= _RARE_HITS_PER_CELL * had.sum()
        if is_rare and not self._good_tried_all and gained.sum() <= had.sum():
            return None
        return self._unless_luck(gained, had & ~after)

    def _new_error_cells(self) -> Array | None:
        if not (grids := self._grids):
            return None
        before, after = np.nan_to_num(grids.good_errors), np.nan_to_num(grids.bad_errors)
        limit = before if self._good_tried_all else by_chance(self._neighbourhood_max(before))
        grown = (after > self.large) & (after / _GROWTH > limit)
        return self._unless_luck(grown, (before > self.large) & (before / _GROWTH > after))

    def _neighbourhood_max(self, values: Array) -> Array:
        """Gives each cell its largest neighbour, since a sample may miss the edge of a region."""
        if self._good_tried_all:
            return values
        is_thin = (
            self.good.count < _THIN_INPUTS_PER_CELL * values.size
            or self.good.context in _THIN_CONTEXTS
        )
        radius = 4 if is_thin else 1
        shape = (2 * radius + 1,) * values.ndim
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, radius), shape)
        return np.asarray(windows.max(axis=tuple(range(-values.ndim, 0))))

    def _unless_luck(self, gained: Array, lost: Array) -> Array | None:
        """Returns the cells that `bad` gained, unless it lost about as many scattered ones.

        Two samples of scattered faults each hit cells that the other misses.
        """
        starts = lost.copy()
        for axis in range(lost.ndim):
            starts &= np.diff(lost.astype(int), axis=axis, prepend=0) > 0
        is_scattered = not self._good_tried_all and starts.sum() >= _SCATTERED_PATCHES
        return gained if gained.sum() > (2 * lost.sum() if is_scattered else 0) else None

    @cached_property
    def _grids(self) -> _Grids | None:
        """The grids of both runs, with `good`'s resampled to the cells of `bad`'s."""
        good, bad = self.good.profile, self.bad.profile
        if good is None or bad is None or len(good.axes) != len(bad.axes):
            return None
        errors, faults = good.grids()
        for index, (source, target) in enumerate(zip(good.axes, bad.axes, strict=True)):
            if source != target:
                spans = _overlaps(source, target)
                errors = np.stack(
                    [np.fmax.reduce(errors.take(s, index), index) for s in spans], index
                )
                faults = np.stack(
                    [np.bitwise_or.reduce(faults.take(s, index), index) for s in spans], index
                )
        return _Grids(errors, faults, *bad.grids())

    def _in_words(self, cells: Array | None) -> str | None:
        if cells is None or self.bad.profile is None:
            return None
        first = zip(self.bad.profile.axes, np.argwhere(cells)[0], strict=True)
        spans = (f"{a.name} from {a.edge(i):.4g} to {a.edge(i + 1):.4g}" for a, i in first)
        return f"for {' and '.join(spans)}" + (", and elsewhere" if cells.sum() > 1 else "")


def _excuses(kind: FaultKind) -> set[FaultKind]:
    """Returns the kinds of fault in whose place a fault of this kind is nothing new."""
    return {kind, *(_BITS.keys() - _MILD_FAULTS)} if kind in _MILD_FAULTS else {kind}


def _overlaps(source: Axis, target: Axis) -> list[Array]:
    """For each cell of `target`, the cells of `source` that it meets."""
    edges = source.cell(np.array([target.edge(cell) for cell in range(target.cells + 1)]))
    return [np.arange(edges[cell], edges[cell + 1] + 1) for cell in range(target.cells)]


def _input_bits(witness: Witness) -> list[str]:
    return [witness.place or "", *map(notation.hexadecimal, witness.inputs)]


def _parts(values: Iterable[np.generic]) -> list[float]:
    """Each real operand, and each part of a complex one, as a Python number."""
    return [part for value in values for part in formats.split(np.array([value]))[:, 0].tolist()]


def _contains(region: Region, inputs: tuple[np.generic, ...]) -> bool:
    """Says whether a region contains an input. Inputs with a NaN have regions of their own."""
    point = _parts(inputs)
    has_nan = [
        any(part != part for part in values) for values in (point, _parts(region.witness.inputs))
    ]
    if any(has_nan):
        return all(has_nan)
    ends = zip(_parts(region.lows), point, _parts(region.highs), strict=False)
    return all(low <= part <= high for low, part, high in ends)


def _is_within(region: Region, others: list[Region]) -> bool:
    """Whether the others reach each end of a region. A corner need not be a faulty input."""
    others = [other for other in others if not np.isnan(_parts(other.witness.inputs)).any()]
    if np.isnan(_parts(region.witness.inputs)).any():
        return True
    boxes = [(_parts(other.lows), _parts(other.highs)) for other in others]
    return all(
        any(lows[axis] <= end <= highs[axis] for lows, highs in boxes if axis < len(lows))
        for corner in (region.lows, region.highs)
        for axis, end in enumerate(_parts(corner))
    )
