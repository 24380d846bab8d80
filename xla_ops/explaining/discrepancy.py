"""The failure that is to be explained: which elements are off, and by how much.

An explanation reruns the function in many ways, and asks of each run how much of this failure it
shows. `Discrepancy.share_in` is that measure.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from xla_ops.engine.references import array_formula
from xla_ops.engine.targets.devices import x64_for
from xla_ops.numbers import formats, notation, quad
from xla_ops.numbers.formats import Array
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.records.comparisons import FailureCause

# Of one output, the worst so many elements are followed.
_FOLLOWED = 4096


@dataclass(frozen=True)
class Failure:
    """The failing elements of one output, by flat index."""

    output: int
    places: Array
    got: Array
    want: Array
    weights: Array
    """How much each element counts, from 0 to 1. The worst counts most."""


@dataclass(frozen=True, kw_only=True)
class Discrepancy:
    function: Callable[..., list[Any]]
    """The function under test, from its arrays to a list of its outputs."""
    name: str
    operands: Sequence[Any]
    device: Any
    failures: Sequence[Failure]
    summary: str
    cause: FailureCause | None = None
    """Why `compare` fails it, if it does."""
    quantises: bool = False
    """Whether the formula has casts to 8 bits or fewer. If not, the function's count as errors."""
    has_own_formula: bool = False
    """Whether the function is held against its own equations."""

    @contextmanager
    def scope(self) -> Iterator[None]:
        dtypes = (x.dtype for x in self.operands if isinstance(x.dtype, np.dtype))
        with x64_for(*dtypes), jax.default_device(self.device):
            yield

    @cached_property
    def traced(self) -> Jaxpr:
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self.operands]
        with self.scope():
            return array_formula.traced(self.function, specs, self.name)[0]

    @property
    def worst_element(self) -> tuple[int, int]:
        """Its output, and its flat index there."""
        worst = max(self.failures, key=lambda failure: failure.weights[0], default=None)
        return (worst.output, int(worst.places[0])) if worst else (0, 0)

    def at_failures(self, results: Sequence[Any]) -> Array:
        """The values of some results at the failing elements, as one flat array."""
        parts = (formats.widen(np.asarray(results[f.output]).flat[f.places]) for f in self.failures)
        with np.errstate(all="ignore"):
            return np.concatenate([*map(quad.wide, parts)])

    def _joined(self, field: str) -> Array:
        return np.concatenate([quad.wide(getattr(failure, field)) for failure in self.failures])

    @property
    def got(self) -> Array:
        return self._joined("got")

    @property
    def want(self) -> Array:
        return self._joined("want")

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self._joined("weights")))

    @np.errstate(all="ignore")
    def share_in(self, results: Sequence[Any], base: Array | None = None) -> float:
        """How much of the error is in some other results, from 0 to 1."""
        values, got, base = self.at_failures(results), self.got, self.want if base is None else base
        size = np.where(np.isfinite(got), abs(got - base), abs(base))
        parts = np.nan_to_num(np.minimum(abs(values - base) / size, 1).astype(float), nan=1)
        return self.mean(np.where(values == base, 0, parts))

    def measured_from(self, results: Sequence[Any]) -> "Discrepancy":
        """The same failure, with these results taken for the right ones."""
        failures = [
            replace(f, want=np.asarray(results[f.output]).flat[f.places]) for f in self.failures
        ]
        return replace(self, failures=failures)


def worst_of(
    outputs: Sequence[tuple[str, Array, Array, Array]],
) -> tuple[list[Failure], str]:
    """The worst elements of each output, and a sentence about the very worst.

    Each output is its name, the result, the right result, and scores that are 0 where it passes.
    """
    top = max(float(score.max(initial=0)) for *_, score in outputs)
    failures, summary = [], ""
    for number, (name, got, want, score) in enumerate(outputs):
        weights = (score == top) * 1.0 if np.isinf(top) else score / (top or 1)
        places = np.flatnonzero(weights)
        places = places[np.argsort(-weights.flat[places], kind="stable")[:_FOLLOWED]]
        if not places.size:
            continue
        picks = (formats.widen(x.flat[places]) for x in (got, want, weights))
        failures.append(Failure(number, places, *picks))
        if not summary and score.max() == top:
            index = np.unravel_index(places[0], got.shape)
            right = (
                formats.rounded(want[index], got.dtype)[()]
                if got.dtype in formats.FORMATS
                else want[index]
            )
            place = f"{name} at {[*map(int, index)]}" if index else name
            summary = f"{place} is {notation.decimal(got[index])}"
            if np.isfinite(right):
                summary += f", and should be {notation.decimal(right)}"
    return failures, summary
