"""Tallies the errors and faults of an array's elements, apart for each zone of a `Focus`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally, Zone
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import Witness


@dataclass(frozen=True)
class ArrayResults:
    """One result of an op on arrays, in the form that `Section.picks` receives."""

    outcome: Outcome
    layout: Layout
    want: Callable[[], Array]
    misread: Callable[[Callable[[Array], Array]], Array] | None = None
    """For a structural op, gives the result that would be right if each operand were changed so."""

    @cached_property
    def quantities(self) -> dict[str, Array]:
        """The values that a region's conditions can refer to, with an entry per element."""
        want = formats.split(self.want().ravel())
        facts = self.layout.quantities.items()
        return {"want": want} | {name: np.full(want.shape, value) for name, value in facts}


def tally_by_zone(
    results: ArrayResults,
    errors: Array,
    faults: Mapping[FaultKind, Array],
    witness: Callable[[int, float | None], Witness],
    focus: Focus,
) -> Tally:
    """`errors` and `faults` are flat. `witness` describes an element, given its index and error."""
    keys = np.zeros(errors.size, np.int64)
    for index, section in enumerate(focus.sections):
        inside = section.region.contains(results.quantities)
        if section.picks and inside.any():
            inside = section.picks(results, inside)
        keys |= inside.astype(np.int64) << index

    def zone(inside: Array) -> Zone:
        zone_errors = np.where(inside, errors, NO_DISTANCE)
        error = min(float(zone_errors.max()), sys.float_info.max)
        found = {kind: mask & inside for kind, mask in faults.items() if mask[inside].any()}
        return Zone(
            error,
            witness(int(zone_errors.argmax()), error) if error != NO_DISTANCE else None,
            counts={kind: int(mask.sum()) for kind, mask in found.items()},
            firsts={kind: witness(int(mask.argmax()), None) for kind, mask in found.items()},
        )

    zones = {key: zone(keys == key) for key in np.unique(keys).tolist()}
    return Tally(count=errors.size, zones=zones)
