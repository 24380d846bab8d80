"""What a metric is, and what it is told to look out for."""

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

# An input that beats the worst error by less than this need not be found.
SLACK = 0.009
# The zone of the results within the tolerance.
NEGLIGIBLE = -1


@dataclass(frozen=True)
class Section:
    """Results that are tallied apart: those in a region, and of them only those that `picks` does."""

    region: InputRegion
    picks: Callable[[Any, Array], Array] | None = None
    """From some results, as their metric judged them, and which of them lie in the region."""


@dataclass(frozen=True)
class Focus:
    """What is tallied apart, and which errors are too small to matter any more."""

    sections: Sequence[Section] = ()
    thresholds: Sequence[float] = ()
    """Whether a zone's worst error exceeds one of these is exact, with no slack."""
    allowance: Allowance = field(default_factory=Allowance)
    leaders: bool = False
    marks: bool = False
    """Whether each input's faults are kept, for `FixedInputs`."""
    detailed: bool = False
    """Whether peaks, regions and a histogram are wanted."""
    survey: Survey | None = None
    """What gathers those. The experiment sets it."""
    found: Mapping[int, float] = field(default_factory=dict)
    """The worst error of each zone so far."""
    peaks: Mapping[str, float] = field(default_factory=dict)
    """The survey's peaks so far."""

    def after(self, tally: Tally) -> "Focus":
        worst = {key: max(zone.error, self.worst(key)) for key, zone in tally.zones.items()}
        reached = tally.details.peaks.items() if tally.details else ()
        peaks = {name: max(peak.value, self.peaks.get(name, 0)) for name, peak in reached}
        return replace(self, found={**self.found, **worst}, peaks={**self.peaks, **peaks})

    def worst(self, zone: int) -> float:
        return self.found.get(zone, NO_DISTANCE)

    def harmless(self, worst: float) -> float:
        """The error up to which a result changes nothing that is reported, once `worst` is known."""
        if worst == NO_DISTANCE:
            return NO_DISTANCE
        return min([worst + max(SLACK, worst * 9e-4), *(t for t in self.thresholds if t >= worst)])


class Metric(Protocol):
    """How far results are from a reference, which it holds."""

    unit: ClassVar[Unit]

    def tally(self, outcome: Outcome, focus: Focus) -> Tally: ...
