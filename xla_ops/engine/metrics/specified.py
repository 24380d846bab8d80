"""The metric for a form of a structural op, whose results the specification fixes.

Where the op only moves or picks values, every bit must be right. Where it may round, the inputs are
benign, and the noise is the unit roundoff of float32 or float64, times the root of the number of
terms, times the largest result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import jax
import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.domains.complex_parts import in_parts
from xla_ops.domains.reals import Reals, dtype_for
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally
from xla_ops.engine.metrics.zones import ArrayResults, tally_by_zone
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats, quad
from xla_ops.numbers.formats import Array
from xla_ops.program import jaxprs, reader
from xla_ops.program.expansions import expanded
from xla_ops.program.interpreter import run
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import Unit, Witness


@np.errstate(all="ignore")
def true_results(function: Callable[..., Any], *operands: Array) -> list[Array]:
    """What a JAX function means, worked out in NumPy and rounded to the dtypes of its results."""
    closed, results = jaxprs.trace(function, *operands)
    program = in_parts(reader.read(expanded(closed)))
    domain = Reals(dtype_for(program))
    pairs = (np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in operands)
    values = run(program, domain, [*map(domain.value, pairs)])

    def rounded(value: Array, dtype: formats.DType) -> Array:
        if dtype.kind == "c":
            return formats.join(np.moveaxis(quad.cast(value, formats.FLOAT64), -1, 0), dtype)
        return quad.cast(value, dtype)

    return [
        rounded(x, each.dtype) for x, each in zip(values, jax.tree.leaves(results), strict=True)
    ]


@dataclass(frozen=True)
class Specified:
    layout: Layout
    """Its `length` is the number of terms, or 0 if nothing may round."""
    meaning: Callable[..., Sequence[Array]]
    operands: Sequence[Array]
    """Also those that the function holds as constants."""
    unit: ClassVar[Unit] = "noise"

    @cached_property
    def want(self) -> list[Array]:
        return [*map(np.asarray, self.meaning(*self.operands))]

    @np.errstate(all="ignore")
    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        want, got = self.want[outcome.output], outcome.got
        if (got.dtype, outcome.shape) != (want.dtype, want.shape):
            given, wanted = f"{got.dtype}{list(outcome.shape)}", f"{want.dtype}{list(want.shape)}"
            raise ValueError(f"for {self.layout}, the result is {given} and not {wanted}")
        want = want.ravel()
        errors, faults = self._judged(got, want)

        def witness(index: int, error: float | None) -> Witness:
            result = f" of result {outcome.output}" if outcome.output else ""
            place = f"element {list(outcome.index(index))}{result}, for {self.layout}"
            return Witness(inputs=(), got=got[index], want=want[index], ulp=error, place=place)

        def misread(change: Callable[[Array], Array]) -> Array:
            return self.meaning(*map(change, self.operands))[outcome.output]

        results = ArrayResults(outcome, self.layout, lambda: want, misread)
        return tally_by_zone(results, errors, faults, witness, focus)

    def _judged(self, got: Array, want: Array) -> tuple[Array, dict[FaultKind, Array]]:
        """The error of each element in units of the noise, and the faults."""
        if not formats.is_inexact(got.dtype):
            return np.where(got == want, 0, NO_DISTANCE), {"wrong": got != want}
        ours, theirs = formats.split(got), formats.split(want)
        is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        faults: dict[FaultKind, Array] = {"nan": (np.isnan(ours) & ~is_same).any(0)}
        if self.layout.length:
            roundoff = 2.0 ** -max(formats.format_of(got.dtype).precision, 24)
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            distance = np.where(is_same, 0, np.abs(ours - theirs)).max(0) / largest
            errors = distance / (roundoff * math.sqrt(self.layout.length))
            # An error that costs half of the bits is no rounding.
            is_wrong = ~(distance < math.sqrt(roundoff))
        else:
            errors, is_wrong = np.zeros(got.size), ~is_same.all(0)
            faults["zero_sign"] = ~is_wrong & ~formats.identical(ours, theirs).all(0)
        faults["wrong"] = is_wrong & ~faults["nan"]
        return np.where(is_wrong, NO_DISTANCE, errors), faults
