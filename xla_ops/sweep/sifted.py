"""What is left of a batch once it is sifted, and its tally."""

from dataclasses import dataclass, field

import numpy as np

from xla_ops.execution.outcome import Outcome
from xla_ops.formats import Array
from xla_ops.judging.metric import NEGLIGIBLE, Focus
from xla_ops.judging.tally import Tally
from xla_ops.judging.ulps import Ulps
from xla_ops.sweep.chunks import BLOCK, IN_BLOCK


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


class Screened:
    """A batch's blocks that need not be judged input by input, unless they could hold the worst."""

    def __init__(self, starts: Array, shape: tuple[int, ...]):
        self.starts, self.shape = starts, shape
        self.no_derivative = 0
        """How many inputs lie in blocks that have none."""
        self.error, self.ceiling, self.gap = np.full((3, starts.size), -np.inf)
        """`gap` is the ceiling as an absolute error."""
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
        if focus.atol:
            negligible = focus.harmless(focus.worst(NEGLIGIBLE))
            suspect &= (self.gap[rows] > focus.atol) | (ceiling > negligible)
        return suspect

    def tally(self, metric: Ulps, focus: Focus) -> Tally:
        found = Tally(no_derivative=self.no_derivative)
        if (alike := np.flatnonzero(self.alike)).size:
            firsts = metric.judge(self._outcome(self.starts[alike], self.first_results[alike]))
            found += metric.tally_judged(firsts, focus) * BLOCK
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
        return found + Tally(
            cells=metric.grid.cells([self.starts.view(np.float32)], self.error, {})
        )

    def _outcome(self, patterns: Array, got: Array) -> Outcome:
        return Outcome([patterns.view(np.float32)], got, patterns, self.shape)


@dataclass
class Sifted:
    unclear: list[Outcome] = field(default_factory=list)
    """Results that must be judged."""
    screened: Screened | None = None

    def tally(self, metric: Ulps, focus: Focus) -> Tally:
        """Judges on the host what still matters."""
        found = Tally()
        for outcome in self.unclear:
            found += metric.tally(outcome, focus.after(found))
        return found + self.screened.tally(metric, focus.after(found)) if self.screened else found
