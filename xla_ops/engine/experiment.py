"""The one loop: runs a target on inputs, has a metric judge the results, and tallies them.

`measure`, `compare`, `explain` and `check` each build an `Experiment` and run it. For every input of
an elementwise function there is a fast path, the sweep, which gives the same tally.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from xla_ops.engine import progress
from xla_ops.engine.inputs.choices import CHUNK, Given, Inputs, Sample
from xla_ops.engine.inputs.search import Search
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.metric import Focus, Metric
from xla_ops.engine.metrics.ruler import Ruler
from xla_ops.engine.metrics.survey import Survey
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.sweep.run import Sweep
from xla_ops.engine.targets.devices import backend_of
from xla_ops.engine.targets.digests import Digest
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import Target
from xla_ops.errors import UsageError
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import ErrorGrid
from xla_ops.records.measurements import FixedInputs, Measurement

_SAMPLED = "correctly rounded results enter max abs, max rel and a margin only through a sample"


class NothingJudged(UsageError):
    """No result was held against a right one."""


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """What runs, on what, and how its distance from the reference is told."""

    target: Target
    inputs: Inputs
    metric: Metric
    search: Search | None = None
    digests: bool = False
    note: str | None = None
    also: "Experiment | None" = None
    """On a second result of the same function. Its errors and faults are added to these."""
    at_other_shapes: Callable[[], Iterable["Experiment"]] = tuple
    """Makes the experiments of the same array function at further shapes. They run after this one,
    into the same tally."""
    at_witness: Callable[..., "Experiment"] | None = None
    """Makes the experiment for a deviation's witness, if that is no scalar input."""
    tally_of: Callable[[Metric, Outcome, Focus], Tally] = lambda metric, *args: metric.tally(*args)
    """Has the metric judge an outcome. A check may remember the answer from an earlier run."""

    def run(
        self,
        focus: Focus,
        *,
        host_only: bool = False,
    ) -> Tally:
        """Runs the target on the inputs, and adds up what the metric makes of the results.

        Args:
          focus: What the metric is to keep apart.
          host_only: Takes the plain path, which the tests hold the sweep against.
        """
        sweep = None if host_only else Sweep.of(self.target, self.inputs, self.metric)
        metric = sweep.metric if sweep else self.metric
        progress.announce_if_long(self.target, self.inputs, metric, on_device=bool(sweep))
        if focus.detailed:
            focus = replace(focus, survey=self._survey(focus.allowance, sweep))
        inputs, outputs = Digest(self.digests), Digest(self.digests)
        with self.target.scope(), progress.bar(self.target.name, self.inputs.count) as advance:
            if sweep:
                tally = sweep.run(focus, advance, inputs, outputs)
            else:
                tally = Tally()
                for experiment in chain([self], self.at_other_shapes()):
                    tally = experiment._on_host(tally, focus, advance, inputs, outputs)
        assert tally.seen >= self.inputs.count
        if self.also:
            second = replace(self.also, inputs=self.inputs).run(
                replace(focus, detailed=False, survey=None)
            )
            tally += Tally(zones=second.zones)
        return replace(tally, digests=(str(inputs), str(outputs)) if self.digests else None)

    def at(self, values: Sequence[Any], size: int | None = None) -> "Experiment":
        """The experiment on one input, in every place of arrays of `size`."""
        if self.at_witness:
            return self.at_witness(*values)
        usual = self.inputs.length if isinstance(self.inputs, Sample) else CHUNK
        inputs = Given([np.array([value]) for value in values], repeat_to=size or usual)
        return replace(self, inputs=inputs, search=None, digests=False)

    def _survey(self, allowance: Allowance, sweep: Sweep | None) -> Survey | None:
        if not isinstance(self.metric, Ulps):
            return None
        spaces = self.metric.grid.spaces or [*map(Space, self.target.dtypes)]
        return Survey(
            allowance=allowance,
            ruler=Ruler(spaces, self.inputs),
            result_dtype=self.target.result_dtype,
            everything=self.inputs.count if self.inputs.exhaustive else None,
            note=_SAMPLED if sweep and sweep.samples_rounding else None,
        )

    def _on_host(
        self,
        tally: Tally,
        focus: Focus,
        advance: Callable[[int], None],
        inputs: Digest,
        outputs: Digest,
    ) -> Tally:
        """`tally`, with this experiment's results added."""
        call = self.target.caller(self.inputs.length)
        focus = replace(focus, leaders=bool(self.search))

        def judged(operands: Sequence[Array], focus: Focus) -> Tally:
            found = Tally()
            inputs.add(*operands)
            for outcome in call(operands):
                outputs.add(outcome.got)
                found += self.tally_of(self.metric, outcome, focus.after(found))
            return found

        for operands in self.inputs.chunks():
            has_room = len(tally.marks) < FixedInputs.MAX_MARKS
            tally += judged(operands, replace(focus.after(tally), marks=self.digests and has_room))
            advance(operands[0].size if operands else 0)
        if tally.marks:
            packed = zlib.compress(tally.marks[: FixedInputs.MAX_MARKS].rstrip(b"\0"))
            fixed = FixedInputs(digest=str(inputs), worst=tally.total.worst, packed_marks=packed)
            tally = replace(tally, fixed_inputs=fixed)
        for nearby in self.search.rounds() if self.search else ():
            if tally.leaders and (operands := nearby(tally.leaders.operands))[0].size:
                tally += judged(operands, focus.after(tally))
        return tally

    def summary(self, tally: Tally) -> Measurement:
        if tally.undecided == tally.seen:
            raise NothingJudged(
                f"nothing was judged: the right result is undecided at all {tally.undecided:,} inputs"
            )
        result = self.target.result_dtype
        total, cells, digests = tally.total, tally.cells, tally.digests or (None, None)
        notes, more = [self.note], {}
        if (details := tally.details) and isinstance(self.metric, Ulps):
            notes.append(details.survey.note)
            more = details.survey.conclude(
                details, self.metric.confirm, self.target.context, tally.count
            )
        return Measurement(
            op=self.target.name,
            dtype=",".join(dict.fromkeys(dtype.name for dtype in self.target.dtypes)),
            result_dtype=None if {result} == set(self.target.dtypes) else result.name,
            note="; ".join(filter(None, notes)) or None,
            context=self.target.context,
            backend=backend_of(self.target.device),
            count=tally.count,
            exhaustive=self.inputs.exhaustive and self.target.covers(self.inputs.count),
            undecided=tally.undecided,
            no_derivative=tally.no_derivative,
            unspecified=tally.unspecified,
            max_ulp=max(total.error, 0.0),
            unit=self.metric.unit,
            worst=total.worst,
            faults=total.faults,
            inputs_digest=digests[0],
            outputs_digest=digests[1],
            fixed_inputs=tally.fixed_inputs,
            profile=ErrorGrid.of(cells.axes, cells.errors, cells.faults) if cells else None,
            **more,
        )

    def measure(
        self, allowance: Allowance | None = None, *, host_only: bool = False
    ) -> Measurement:
        focus = Focus(allowance=allowance or Allowance(), detailed=True)
        return self.summary(self.run(focus, host_only=host_only))
