"""What is left of a batch once it is sifted, and its tally."""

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
from xla_ops.engine.sweep.chunks import BLOCK, IN_BLOCK
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

# A result that beats a peak by less than this share of it, or by `SLACK`, need not be found.
PEAK_SLACK = 0.01
_FORMAT = formats.FORMATS[formats.FLOAT32]


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """What a screen can say of some blocks. Arrays have an entry per block."""

    holds: Array
    """Whether it can say anything."""
    error: Array
    """About the largest error, in ULPs; -inf where no result has a distance."""
    ceiling: Array
    """No error is larger."""
    wants: Array
    """The lowest and the highest right result."""
    exacts: Array
    """The same, before rounding."""
    peaks: Mapping[str, Array] = field(default_factory=dict)
    """Tight ceilings, from a screen that looks at each result."""


@dataclass(frozen=True, kw_only=True)
class Unjudged:
    """What a survey must know of blocks that were only screened. Arrays have an entry for each."""

    starts: Array
    severity: Array
    """A floor of the worst result's."""
    over: Array
    """Whether that is over the bound."""
    unsure: Array
    """Whether it is not, and yet a result could be over by more than the slack."""
    ceilings: Mapping[str, Array]
    """Of each peak, less the slack in ULPs."""

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        names, peaks = vars(parts[0]).keys() - {"ceilings"}, parts[0].ceilings
        return cls(
            ceilings={name: np.concatenate([p.ceilings[name] for p in parts]) for name in peaks},
            **{name: np.concatenate([getattr(p, name) for p in parts]) for name in names},
        )


class Screened:
    """A batch's blocks that need not be judged input by input, unless they could hold the worst."""

    def __init__(self, starts: Array, shape: tuple[int, ...], exacts: Array):
        self.starts, self.shape = starts, shape
        self.no_derivative = 0
        """How many inputs lie in blocks that have none."""
        self.error, self.ceiling = np.full((2, starts.size), -np.inf)
        self.exacts = exacts.copy()
        self.peaks = {name: np.full(starts.size, np.nan) for name in ("abs", "rel", "margin")}
        """These four are as in `Bounds`."""
        self.zones = np.zeros(starts.size, np.int64)
        self.leads, self.alike = np.zeros((2, starts.size), bool)
        """Whether it has its chunk's largest error, and whether its first result speaks for all."""
        self.first_results = np.empty(starts.size, np.float32)
        self.results: dict[int, Array] = {}
        """Of the suspects, by row."""

    def suspects(self, focus: Focus, rows: Array | slice) -> Array:
        """Which of some blocks could change what is reported."""
        zones, ceiling = self.zones[rows], self.ceiling[rows]
        worst, harmless = np.empty((2, zones.size))
        for zone in np.unique(zones).tolist() if focus.sections else [0]:
            inside = zones == zone
            worst[inside], harmless[inside] = focus.worst(zone), focus.harmless(focus.worst(zone))
        # The slack is not spent on a leader, so that the very worst input is mostly found.
        suspect = (ceiling > harmless) | (self.leads[rows] & (self.error[rows] > worst + 1e-4))
        if focus.allowance.tolerant:
            negligible = focus.harmless(focus.worst(NEGLIGIBLE))
            allowed = self._ceilings(focus.allowance, rows)["margin"] <= 1
            suspect &= ~allowed | (ceiling > negligible)
        return suspect

    def tally(self, metric: Ulps, focus: Focus) -> Tally:
        found = Tally(no_derivative=self.no_derivative)
        if (alike := np.flatnonzero(self.alike)).size:
            firsts = metric.judge(self._outcome(self.starts[alike], self.first_results[alike]))
            found += metric.tally_judged(firsts, focus) * BLOCK
            if found.details:
                found = replace(found, details=found.details.with_faults_throughout(BLOCK))
            without_distance = alike[firsts.judged.error < 0]
            self.error[without_distance] = self.ceiling[without_distance] = -np.inf
        rows = np.array(list(self.results), np.intp)
        rows, step = rows[np.argsort(-self.error[rows], kind="stable")], 1
        while rows.size and (rows := rows[self.suspects(focus.after(found), rows)]).size:
            # The results of a block that is alike have been counted already.
            for weight in (0, 1):
                if (some := rows[:step][self.alike[rows[:step]] != weight]).size:
                    patterns = np.add.outer(self.starts[some], IN_BLOCK).ravel()
                    got = np.concatenate([self.results[row] for row in some.tolist()])
                    found += metric.tally(self._outcome(patterns, got), focus.after(found)) * weight
            self.error[rows[:step]] = -np.inf
            rows, step = rows[step:], step * 4
        severity = self._severity(focus.allowance)
        return found + Tally(cells=metric.grid.cells([self.starts.view(np.float32)], severity, {}))

    def unjudged(self, survey: Survey) -> Unjudged:
        """To be asked after `tally`."""
        rows, allowance = np.flatnonzero(self.error >= 0), survey.allowance
        ceilings = self._ceilings(allowance, rows, SLACK)
        severity = self._severity(allowance, SLACK / 2)[rows]
        if allowance.tolerant:
            over, may_be = severity > 1, ceilings["margin"] > 1 + PEAK_SLACK
        else:
            over = severity > survey.bound
            may_be = self.ceiling[rows] > survey.bound * (1 + PEAK_SLACK) + SLACK
        return Unjudged(
            starts=self.starts[rows],
            severity=severity,
            over=over,
            unsure=may_be & ~over,
            ceilings=ceilings,
        )

    def _ceilings(
        self, allowance: Allowance, rows: Array | slice, slack: float = 0.0
    ) -> dict[str, Array]:
        """Of each peak: the largest error, at the largest ULP and the smallest exact value."""
        least, most = extreme_sizes(self.exacts[rows])
        error = np.maximum(self.ceiling[rows] - slack, 0)
        bounds = Distances.at(error, _FORMAT.ulp(most), least, _FORMAT, most < _FORMAT.tiny)
        return {k: np.fmin(v, self.peaks[k][rows]) for k, v in allowance.peaks(bounds).items()}

    def _severity(self, allowance: Allowance, slack: float = 0.0) -> Array:
        """About each block's largest error, or under a tolerance its share of the allowance."""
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
    """The least and the largest size of the values between two columns."""
    low, high = bounds.T
    return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)


@dataclass
class Sifted:
    unclear: list[Outcome] = field(default_factory=list)
    """Results that must be judged."""
    screened: Screened | None = None
    picks: list[Outcome] = field(default_factory=list)
    counted: Tally = field(default_factory=Tally)
    """Faults that are like some of the unclear results."""

    def tally(self, metric: Ulps, focus: Focus) -> Tally:
        """Judges on the host what still matters."""
        found = Tally()
        for outcome in self.unclear:
            found += metric.tally(outcome, focus.after(found))
        found += self.counted
        return found + self.screened.tally(metric, focus.after(found)) if self.screened else found
