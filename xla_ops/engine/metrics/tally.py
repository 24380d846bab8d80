"""The `Tally`: what is kept of judged results, so that the results themselves can be dropped.

A metric returns a tally for each outcome, and `Experiment.run` adds them up in order. A tally holds
counts and, for each zone (a set of results that the `Focus` keeps apart), the worst error and the
faults. Each of those comes with a witness: one input and result that shows it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, get_args

import numpy as np

from xla_ops.engine.metrics.array_scores import ArrayScores
from xla_ops.engine.metrics.grid import Cells
from xla_ops.engine.metrics.judge import NO_DISTANCE as NO_DISTANCE
from xla_ops.engine.metrics.survey import Details
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import Fault, FixedInputs, Property, Unspecified, Witness

_MAX_LEADERS = 24
_Key = TypeVar("_Key")


def _merged(first: Mapping[_Key, Any], second: Mapping[_Key, Any]) -> dict[_Key, Any]:
    return {**first} | {k: first[k] + value if k in first else value for k, value in second.items()}


@dataclass(frozen=True)
class Zone:
    """The worst error and the faults of the results that lie in exactly the same sections."""

    error: float = NO_DISTANCE
    worst: Witness | None = None
    counts: Mapping[FaultKind, int] = field(default_factory=dict)
    firsts: Mapping[FaultKind, Witness] = field(default_factory=dict)

    def __add__(self, other: "Zone") -> "Zone":
        worse = other if other.error > self.error else self
        firsts = {**other.firsts, **self.firsts}
        return Zone(worse.error, worse.worst, _merged(self.counts, other.counts), firsts)

    @property
    def faults(self) -> dict[FaultKind, Fault]:
        kinds = (kind for kind in get_args(FaultKind) if self.counts.get(kind))
        return {kind: Fault(count=self.counts[kind], witness=self.firsts[kind]) for kind in kinds}


@dataclass(frozen=True)
class Leaders:
    """The inputs with the largest errors, for a search to start from."""

    errors: Array
    operands: Sequence[Array]

    def __add__(self, other: "Leaders") -> "Leaders":
        errors = np.concatenate([self.errors, other.errors])
        order = np.argsort(-errors, kind="stable")[:_MAX_LEADERS]
        pairs = zip(self.operands, other.operands, strict=True)
        return Leaders(errors[order], [np.concatenate(pair)[order] for pair in pairs])

    @classmethod
    def among(cls, errors: Array, operands: Sequence[Array]) -> "Leaders":
        least = (
            np.partition(errors, -_MAX_LEADERS)[-_MAX_LEADERS] if errors.size > _MAX_LEADERS else 0
        )
        best = np.flatnonzero((errors >= least) & (errors > 0))
        best = best[np.argsort(-errors[best], kind="stable")[:_MAX_LEADERS]]
        return cls(errors[best], [operand[best] for operand in operands])


@dataclass(frozen=True, kw_only=True)
class Tally:
    count: int = 0
    undecided: int = 0
    no_derivative: int = 0
    undefined: int = 0
    """Elements of an array for which the formula has no value."""
    unspecified: Unspecified | None = None
    zones: Mapping[int, Zone] = field(default_factory=dict)
    """Bit i of a key says that the zone lies in section i of the `Focus`."""
    cells: Cells | None = None
    leaders: Leaders | None = None
    details: Details | None = None
    array_scores: ArrayScores | None = None
    properties: Mapping[str, Property] = field(default_factory=dict)
    marks: bytes = b""
    """A byte for each input, as `FixedInputs` describes them."""
    fixed_inputs: FixedInputs | None = None
    digests: tuple[str, str] | None = None
    """Of an entire run's inputs and outputs. A sum has none."""

    def __add__(self, other: "Tally") -> "Tally":
        def add_optional(a: Any, b: Any) -> Any:
            return a + b if a and b else a or b

        return Tally(
            count=self.count + other.count,
            undecided=self.undecided + other.undecided,
            no_derivative=self.no_derivative + other.no_derivative,
            undefined=self.undefined + other.undefined,
            unspecified=add_optional(self.unspecified, other.unspecified),
            zones=_merged(self.zones, other.zones),
            cells=add_optional(self.cells, other.cells),
            leaders=add_optional(self.leaders, other.leaders),
            details=add_optional(self.details, other.details),
            array_scores=add_optional(self.array_scores, other.array_scores),
            properties=_merged(self.properties, other.properties),
            marks=self.marks + other.marks,
            fixed_inputs=self.fixed_inputs or other.fixed_inputs,
        )

    def __mul__(self, weight: int) -> "Tally":
        """Counts each result `weight` times. With 0 the errors are kept, and nothing is counted."""

        def weighted(zone: Zone) -> Zone:
            counts = {kind: weight * count for kind, count in zone.counts.items()}
            return replace(zone, counts=counts, firsts=zone.firsts if weight else {})

        return replace(
            self,
            count=weight * self.count,
            undecided=weight * self.undecided,
            no_derivative=weight * self.no_derivative,
            unspecified=self.unspecified and self.unspecified * weight,
            zones={key: weighted(zone) for key, zone in self.zones.items()},
        )

    @property
    def seen(self) -> int:
        """How many inputs were run, whether or not they could be judged."""
        unspecified = self.unspecified.count if self.unspecified else 0
        return self.count + self.undecided + self.no_derivative + self.undefined + unspecified

    @property
    def total(self) -> Zone:
        return sum((self.zones[key] for key in sorted(self.zones)), Zone())
