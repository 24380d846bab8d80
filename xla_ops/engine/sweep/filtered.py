"""What a sweep's filter leaves of a batch, and how that is tallied.

A filter hands on unclear results, which must be judged one by one, and screened blocks, for which
it has only bounds on the error. A screened block is a suspect if its bound could change what is
reported, such as the worst error. `Sweep.run` calls `FilteredBatch.tally`, which judges the
suspects, worst first, until none is left.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.distances import Distances
from xla_ops.engine.metrics.metric import NEGLIGIBLE, SLACK, Focus
from xla_ops.engine.metrics.survey import Survey
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK, Chunk
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

# A result that beats a peak by less than this fraction of it, or by `SLACK`, need not be found.
PEAK_SLACK = 0.01
_FORMAT = formats.FORMATS[formats.FLOAT32]


@dataclass(frozen=True, kw_only=True)
class BlockBounds:
    """What a screen has found out about some blocks. Each array has an entry per block."""

    holds: Array
    """Whether the other fields are valid for the block."""
    error: Array
    """About the largest error, in ULPs; -inf where no result has a distance."""
    ceiling: Array
    """An upper bound on the errors, in ULPs."""
    wants: Array
    """The lowest and the highest right result."""
    exacts: Array
    """The lowest and the highest exact value."""
    peaks: Mapping[str, Array] = field(default_factory=dict)
    """Tight upper bounds on "abs", "rel" and "margin", if the screen looked at each result."""


@dataclass(frozen=True, kw_only=True)
class UnjudgedBlocks:
    """What `Revisit` needs of blocks that were only screened. Each array has an entry per block."""

    starts: Array
    severity: Array
    """A lower bound on the worst error or, under a tolerance, on its share of the allowance."""
    over: Array
    """Whether the severity is over the survey's bound."""
    unsure: Array
    """Whether it is not, and yet a result could be over by more than the slack."""
    ceilings: Mapping[str, Array]
    """An upper bound on each peak, after `SLACK` ULPs are taken off the error."""

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        names, peaks = vars(parts[0]).keys() - {"ceilings"}, parts[0].ceilings
        return cls(
            ceilings={name: np.concatenate([p.ceilings[name] for p in parts]) for name in peaks},
            **{name: np.concatenate([getattr(p, name) for p in parts]) for name in names},
        )


class ScreenedBlocks:
    """A batch's blocks that need not be judged input by input, unless they could hold the worst."""

    def __init__(self, starts: Array, shape: tuple[int, ...], exacts: Array):
        self.starts, self.shape = starts, shape
        self.no_derivative = 0
        """How many inputs lie in blocks where the function has no derivative."""
        self.error, self.ceiling = np.full((2, starts.size), -np.inf)
        self.exacts = exacts.copy()
        self.peaks = {name: np.full(starts.size, np.nan) for name in ("abs", "rel", "margin")}
        """`error`, `ceiling`, `exacts` and `peaks` are as in `BlockBounds`."""
        self.zones = np.zeros(starts.size, np.int64)
        self.worst_of_chunk, self.uniform = np.zeros((2, starts.size), bool)
        """In a uniform block all results have the same fault or none, as the first one has."""
        self.first_results = np.empty(starts.size, np.float32)
        self.results: dict[int, Array] = {}
        """All results of each suspect, by its row."""

    def suspects(self, focus: Focus, rows: Array | slice) -> Array:
        """Marks the blocks among `rows` that could change what is reported."""
        zones, ceiling = self.zones[rows], self.ceiling[rows]
        worst, harmless = np.empty((2, zones.size))
        for zone in np.unique(zones).tolist() if focus.sections else [0]:
            inside = zones == zone
            worst[inside], harmless[inside] = focus.worst(zone), focus.harmless(focus.worst(zone))
        # The slack is not granted to a chunk's worst block, so the very worst input is mostly found.
        suspect = (ceiling > harmless) | (
            self.worst_of_chunk[rows] & (self.error[rows] > worst + 1e-4)
        )
        if focus.allowance.tolerant:
            negligible = focus.harmless(focus.worst(NEGLIGIBLE))
            allowed = self._ceilings(focus.allowance, rows)["margin"] <= 1
            suspect &= ~allowed | (ceiling > negligible)
        return suspect

    def tally(self, metric: Ulps, focus: Focus) -> Tally:
        total = Tally(no_derivative=self.no_derivative)
        if (uniform := np.flatnonzero(self.uniform)).size:
            firsts = metric.judge(self._outcome(self.starts[uniform], self.first_results[uniform]))
            total += metric.tally_judged(firsts, focus) * BLOCK
            if total.details:
                total = replace(total, details=total.details.with_faults_throughout(BLOCK))
            without_distance = uniform[firsts.judged.error < 0]
            self.error[without_distance] = self.ceiling[without_distance] = -np.inf
        rows = np.array(list(self.results), np.intp)
        rows, step = rows[np.argsort(-self.error[rows], kind="stable")], 1
        while rows.size and (rows := rows[self.suspects(focus.after(total), rows)]).size:
            # The results of a uniform block have been counted already.
            for weight in (0, 1):
                if (chosen := rows[:step][self.uniform[rows[:step]] != weight]).size:
                    patterns = np.add.outer(self.starts[chosen], IN_BLOCK).ravel()
                    got = np.concatenate([self.results[row] for row in chosen.tolist()])
                    total += metric.tally(self._outcome(patterns, got), focus.after(total)) * weight
            self.error[rows[:step]] = -np.inf
            rows, step = rows[step:], step * 4
        severity = self._severity(focus.allowance)
        return total + Tally(cells=metric.grid.cells([self.starts.view(np.float32)], severity, {}))

    def unjudged(self, survey: Survey) -> UnjudgedBlocks:
        """Describes the blocks that `tally`, which must be called first, did not judge."""
        rows, allowance = np.flatnonzero(self.error >= 0), survey.allowance
        ceilings = self._ceilings(allowance, rows, SLACK)
        severity = self._severity(allowance, SLACK / 2)[rows]
        if allowance.tolerant:
            over, may_be = severity > 1, ceilings["margin"] > 1 + PEAK_SLACK
        else:
            over = severity > survey.bound
            may_be = self.ceiling[rows] > survey.bound * (1 + PEAK_SLACK) + SLACK
        return UnjudgedBlocks(
            starts=self.starts[rows],
            severity=severity,
            over=over,
            unsure=may_be & ~over,
            ceilings=ceilings,
        )

    def _ceilings(
        self, allowance: Allowance, rows: Array | slice, slack: float = 0.0
    ) -> dict[str, Array]:
        """Bounds each peak, by the largest error at the largest ULP and the smallest exact value."""
        least, most = extreme_sizes(self.exacts[rows])
        error = np.maximum(self.ceiling[rows] - slack, 0)
        bounds = Distances.at(error, _FORMAT.ulp(most), least, _FORMAT, most < _FORMAT.tiny)
        return {k: np.fmin(v, self.peaks[k][rows]) for k, v in allowance.peaks(bounds).items()}

    def _severity(self, allowance: Allowance, slack: float = 0.0) -> Array:
        """Estimates each block's largest error or, under a tolerance, its share of the allowance."""
        error = self.error - slack
        if not allowance.tolerant:
            return error
        least, most = extreme_sizes(self.exacts)
        floors = Distances.at(
            np.maximum(error, 0), _FORMAT.ulp(least), most, _FORMAT, least < _FORMAT.tiny
        )
        share = np.fmax(allowance.share(floors), self.peaks["margin"] * (1 - slack))
        return np.where(error < 0, -np.inf, share)

    def _outcome(self, patterns: Array, got: Array) -> Outcome:
        return Outcome([patterns.view(np.float32)], got, patterns, self.shape)


def extreme_sizes(bounds: Array) -> tuple[Array, Array]:
    """Returns the least and the largest magnitude in each interval, given as a row (low, high)."""
    low, high = bounds.T
    return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)


@dataclass
class FilteredBatch:
    unclear: list[Outcome] = field(default_factory=list)
    """Results that must be judged."""
    screened: ScreenedBlocks | None = None
    samples: list[Outcome] = field(default_factory=list)
    counted: Tally = field(default_factory=Tally)
    """The faults that the filter counted itself, and that need no judging."""
    postponed: dict[Chunk, float] = field(default_factory=dict)
    """For each chunk, a bound on the errors that can wait until the worst of all is known."""

    def tally(self, metric: Ulps, focus: Focus) -> Tally:
        """Judges on the host what still matters."""
        total = Tally()
        for outcome in self.unclear:
            total += metric.tally(outcome, focus.after(total))
        total += self.counted
        if self.screened:
            total += self.screened.tally(metric, focus.after(total))
        return total
