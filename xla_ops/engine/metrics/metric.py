"""The `Metric` protocol, and the `Focus` that tells a metric what to keep.

`Experiment.run` passes each outcome and a focus to `Metric.tally`. A section is a set of results
that is tallied apart, such as those that a known deviation covers. A zone is all the results that
lie in exactly the same sections. The focus also carries the worst errors so far, so that a metric
can skip the expensive confirmation of any result that could not change the report.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.regions import InputRegion
from xla_ops.engine.metrics.survey import Survey
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers.formats import Array
from xla_ops.records.measurements import Unit

# An input that beats the worst error by fewer ULPs than this need not be found.
SLACK = 0.009
# The slack of a large error is this fraction of it.
_RELATIVE_SLACK = 9e-4
# The zone of the results within the tolerance.
NEGLIGIBLE = -1


@dataclass(frozen=True)
class Section:
    """Results that are tallied apart: those in `region`, narrowed by `picks` if it is given."""

    region: InputRegion
    picks: Callable[[Any, Array], Array] | None = None
    """Takes a metric's judged results and a mask of those in the region, and narrows the mask."""


@dataclass(frozen=True)
class Focus:
    """What is tallied apart, and which errors are too small to matter any more."""

    sections: Sequence[Section] = ()
    thresholds: Sequence[float] = ()
    """Whether a zone's worst error exceeds one of these is exact, with no slack."""
    allowance: Allowance = field(default_factory=Allowance)
    leaders: bool = False
    """Whether the inputs with the largest errors are kept, for a search to start from."""
    marks: bool = False
    """Whether each input's faults are kept, for `FixedInputs`."""
    detailed: bool = False
    """Whether peaks, regions and a histogram are wanted."""
    survey: Survey | None = None
    """The survey that gathers them. The experiment sets it."""
    found: Mapping[int, float] = field(default_factory=dict)
    """The worst error of each zone so far."""
    peaks: Mapping[str, float] = field(default_factory=dict)
    """The survey's peaks so far."""

    def after(self, tally: Tally) -> "Focus":
        """Returns this focus, updated with the worst errors and the peaks of `tally`."""
        worst = {key: max(zone.error, self.worst(key)) for key, zone in tally.zones.items()}
        reached = tally.details.peaks.items() if tally.details else ()
        peaks = {name: max(peak.value, self.peaks.get(name, 0)) for name, peak in reached}
        return replace(self, found={**self.found, **worst}, peaks={**self.peaks, **peaks})

    def worst(self, zone: int) -> float:
        return self.found.get(zone, NO_DISTANCE)

    def harmless(self, worst: float) -> float:
        """Returns the error up to which a result changes nothing in the report, given `worst`."""
        if worst == NO_DISTANCE:
            return NO_DISTANCE
        return min(
            [
                worst + max(SLACK, worst * _RELATIVE_SLACK),
                *(t for t in self.thresholds if t >= worst),
            ]
        )


class Metric(Protocol):
    """Measures how far results are from a reference, which the metric holds."""

    unit: ClassVar[Unit]

    def tally(self, outcome: Outcome, focus: Focus) -> Tally: ...
