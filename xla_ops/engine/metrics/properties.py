"""Metrics that count the results which break a property, however accurate those results are.

There is a class for each way to test one: `Steps` for monotonicity, `Symmetry` for odd and even
functions, `SameBits` for eager against jitted, and `Exactness`. `engine/properties.py` runs them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xla_ops.engine.metrics.flushing import Flushing
from xla_ops.engine.metrics.judge import Rerun
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.metrics.witnesses import witness_of
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.records.measurements import Property, Unit


class _PropertyMetric(ABC):
    unit: ClassVar[Unit] = "ulp"

    @np.errstate(all="ignore")
    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        return Tally(
            count=0 if outcome.repeat else outcome.got.size, properties=self._properties(outcome)
        )

    @abstractmethod
    def _properties(self, outcome: Outcome) -> dict[str, Property]: ...


class Steps(_PropertyMetric):
    """Counts the steps "up" and "down" between the results of ascending inputs, NaNs aside."""

    def __init__(self) -> None:
        self._last: list[Array] = []

    def _properties(self, outcome: Outcome) -> dict[str, Property]:
        (x,), got = outcome.operands, outcome.got
        outcome = outcome.at((x == x) & (got == got))
        if outcome.repeat or not outcome.got.size:
            return {}
        now = [*outcome.operands, outcome.got]
        x_before, got_before = (
            np.concatenate([last, values[:-1]])
            for last, values in zip(self._last or [v[:1] for v in now], now, strict=True)
        )
        self._last = [values[-1:] for values in now]
        # The two zeros are one point, at which a pole has two sides.
        further = now[0] > x_before
        return {
            direction: _property(outcome, further & moves, further, got_before, x_before)
            for direction, moves in (("up", now[1] > got_before), ("down", now[1] < got_before))
        }


@dataclass(frozen=True)
class Symmetry(_PropertyMetric):
    """Tests that a function is odd or even in its first operand. The two zeros count as equal."""

    name: str
    rerun: Rerun

    def _properties(self, outcome: Outcome) -> dict[str, Property]:
        x, *others = outcome.operands
        mirrored = self.rerun([-x, *others])
        want = -mirrored if self.name == "odd" else mirrored
        # NaN and the lowest integer have no opposite.
        tried = (x == x) & ((x == 0) | (x != -x))
        got, wanted = formats.split(outcome.got), formats.split(want)
        differs = ((got != wanted) & ((got == got) | (wanted == wanted))).any(axis=0)
        return {self.name: _property(outcome, tried & differs, tried, want, -x)}


@dataclass(frozen=True)
class SameBits(_PropertyMetric):
    """Compares the bits with those from another way to run the function. All NaNs are equal."""

    name: str
    rerun: Rerun

    def _properties(self, outcome: Outcome) -> dict[str, Property]:
        want = self.rerun(outcome.operands)
        same = formats.identical(formats.split(outcome.got), formats.split(want))
        differs = np.asarray(~same.all(axis=0))
        return {self.name: _property(outcome, differs, np.ones_like(differs), want)}


@dataclass(frozen=True)
class Exactness(_PropertyMetric):
    """Tests that a finite, representable exact value is returned as it is, unless it is flushed."""

    ulps: Ulps
    flushing: Flushing | None
    """If given, only the device's flushing is excused."""

    def _properties(self, outcome: Outcome) -> dict[str, Property]:
        results = self.ulps.judge(outcome)
        judged, got = results.judged, formats.split(outcome.got)
        tried = ~(judged.undecided | judged.unspecified | judged.faults.get("flushed", False))
        if self.flushing:
            tried |= self.flushing.own(self.ulps.reference, results)
        broken, want = (got != judged.want).any(axis=0), judged.want
        if values := judged.exact_values:
            near = np.isfinite(want) & (np.abs(values.residue) <= values.margin)
            tried &= near.all(axis=0)
            # Only the exact form tells log2(8192), which is 13, from tanh(100), which is not 1.
            if (suspects := np.flatnonzero(tried & broken)).size:
                exact = self.ulps.confirm(outcome.at(suspects)).judged.exact_values
                assert exact is not None
                tried[suspects] = ((exact.residue == 0) & (exact.margin == 0)).all(axis=0)
            want = formats.join(want, outcome.got.dtype)
        return {"exact": _property(outcome, tried & broken, tried, want)}


def _property(
    outcome: Outcome, broken: Array, tried: Array, want: Array, beside: Array | None = None
) -> Property:
    broken_count = int(np.count_nonzero(broken))
    tried_count = 0 if outcome.repeat else int(np.count_nonzero(tried))
    if not broken_count:
        return Property(count=0, tried=tried_count)
    first = int(broken.argmax())
    return Property(
        count=broken_count,
        tried=tried_count,
        witness=witness_of(outcome, first, want[first]),
        beside=() if beside is None else (beside[first],),
    )
