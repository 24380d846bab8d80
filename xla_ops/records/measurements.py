"""The `Measurement` that `measure` returns, its parts, and their text.

The engine fills these records, and reports store them. A *witness* is one input with the result
that the function gave and the right result. A *fault* is a wrong result that no distance in ULPs
describes, such as an unexpected NaN. A *context* says how the function was compiled: alone under
`jit`, or for example with one operand as a literal.
"""

import os
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import msgspec
import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import notation
from xla_ops.numbers.formats import Array
from xla_ops.records import plots
from xla_ops.records.error_grid import ErrorGrid, FaultKind

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_OPERANDS = 16

Unit = Literal["ulp", "forward_bound", "noise"]
UNITS = {
    "ulp": "ULP",
    "forward_bound": "times the forward bound",
    "noise": "times the rounding noise",
}
RegionKind = Literal["nan", "inf", "wrong", "ulp", "range", "zero_sign", "flushed"]
PropertyName = Literal["monotonic", "odd", "even", "exact", "eager"]
_REGIONS_SHOWN = 4
# msgspec holds these limits when it decodes.
Count = Annotated[int, msgspec.Meta(ge=0)]
Distance = Annotated[float, msgspec.Meta(ge=0)]


class Witness(msgspec.Struct, frozen=True, kw_only=True):
    """One input with what the function gave and the correctly rounded result."""

    inputs: Annotated[tuple[np.generic, ...], msgspec.Meta(max_length=MAX_OPERANDS)]
    got: np.generic
    want: np.generic
    ulp: Distance | None = None
    """The error, if a distance describes this result."""
    context: str | None = None
    size: Count | None = None
    """The length of the arrays that the function was given, or 0 for scalars."""
    index: tuple[int, ...] | None = None
    """The position of the input in those arrays, in the shape that the function was given."""
    place: str | None = None
    """The element and the shapes, if the op combines many elements and so has no `inputs`."""

    def __str__(self) -> str:
        inputs = self.place or ", ".join(map(notation.decimal, self.inputs))
        size = f" ({self.setting})" if self.context == "sizes" else ""
        return f"at {inputs}{size}: got {notation.decimal(self.got)}, want {notation.decimal(self.want)}"

    @property
    def setting(self) -> str:
        return f"size {self.size:,}" if self.size else "a scalar"


class Fault(msgspec.Struct, frozen=True, kw_only=True):
    """How many results had one kind of fault, and the first of them."""

    count: Count
    witness: Witness


class Unspecified(msgspec.Struct, frozen=True, kw_only=True):
    """What came out where JAX promises nothing, as for a float out of an integer's range."""

    MAX_EXAMPLES: ClassVar[int] = 6
    count: Count
    examples: tuple[Witness, ...]
    """The first input for each of the first few results. Their `want` means nothing."""

    def __add__(self, other: "Unspecified") -> "Unspecified":
        by_result: dict[str, Witness] = {}
        for example in self.examples + other.examples:
            by_result.setdefault(notation.decimal(example.got), example)
        examples = tuple(by_result.values())[: self.MAX_EXAMPLES]
        return Unspecified(count=self.count + other.count, examples=examples)

    def __mul__(self, weight: int) -> "Unspecified":
        return Unspecified(count=weight * self.count, examples=self.examples)

    def __str__(self) -> str:
        examples = [
            f"{notation.decimal(w.got)} at {', '.join(map(notation.decimal, w.inputs))}"
            for w in self.examples
        ]
        if len(examples) == self.MAX_EXAMPLES:
            examples.append("and so on")
        return f"{self.count:,} more, where JAX promises nothing: got {'; '.join(examples)}"


class Region(msgspec.Struct, frozen=True, kw_only=True):
    """An interval of inputs, or for several operands a box, whose results fall short in one way.

    Good results may lie between its ends.
    """

    kind: RegionKind
    """A kind of fault, or "ulp" for errors over the bound and the tolerance."""
    lows: tuple[np.generic, ...]
    highs: tuple[np.generic, ...]
    witness: Witness
    """The worst result in the region."""
    limit: Distance | None = None
    """The bound in ULPs that the witness exceeds."""
    margin: Distance | None = None
    """Under a tolerance, the witness's error over the allowed error. `limit` is then None."""
    reach: tuple[np.generic, np.generic] | None = None
    """For a sample of one real operand, how far another sample might find the region to extend."""

    def __post_init__(self) -> None:
        if not len(self.lows) == len(self.highs) == len(self.witness.inputs):
            raise ValueError("a region needs two ends for each operand")

    @property
    def low(self) -> np.generic | tuple[np.generic, ...]:
        """The lower end: a value, or a tuple with one per operand."""
        return self.lows if len(self.lows) > 1 else self.lows[0]

    @property
    def high(self) -> np.generic | tuple[np.generic, ...]:
        return self.highs if len(self.highs) > 1 else self.highs[0]

    def __str__(self) -> str:
        ends = zip(*(map(notation.decimal, end) for end in (self.lows, self.highs)), strict=True)
        box = " x ".join(f"[{low}]" if low == high else f"[{low}, {high}]" for low, high in ends)
        if self.margin is not None:
            return f"{box}: {notation.ulps(self.margin, 1)} times the allowance {self.witness}"
        if self.kind == "ulp":
            return f"{box}: {notation.ulps(self.witness.ulp or 0, self.limit)} ULP {self.witness}"
        return f"{box}: {self.kind} {self.witness}"


class Histogram(msgspec.Struct, frozen=True, kw_only=True):
    """The number of results in each bin of error. A bin ends at its edge, which is in ULPs."""

    edges: tuple[Distance, ...]
    counts: tuple[Count, ...]
    """The first bin holds the correctly rounded results, and the last those beyond every edge."""
    faulty: Count
    estimated: bool
    """Whether only a sample of the results was counted."""

    def __post_init__(self) -> None:
        if len(self.counts) != len(self.edges) + 1 or not self.edges or not self.total:
            raise ValueError("the histogram's counts do not match its edges")

    @property
    def total(self) -> int:
        return sum(self.counts) + self.faulty

    def __str__(self) -> str:
        names = [" correctly rounded", *(f" to {edge:g}" for edge in self.edges[1:]), " beyond"]
        bins = [self._percent(n) + name for n, name in zip(self.counts, names, strict=True) if n]
        parts = [bins.pop(0)] if self.counts[0] else []
        if bins:
            parts.append(f"by ULPs {', '.join(bins)}")
        if self.faulty:
            parts.append(f"{self._percent(self.faulty)} faulty")
        caveat = f" (an estimate, from {self.total:,} results)" if self.estimated else ""
        return "; ".join(parts) + caveat

    def _percent(self, count: int) -> str:
        if 0 < self.total - count < self.total / 1000:
            return "over 99.9%"
        percent = 100 * count / self.total
        if percent >= 1:
            return f"{percent:.3g}%"
        return f"{percent:.2g}%" if percent >= 0.1 else f"{percent:.1g}%"


class Property(msgspec.Struct, frozen=True, kw_only=True):
    """How many results break a property, and the first of them."""

    count: Count
    tried: Count
    """How many results could have broken it. For "exact", nearly representable ones count too."""
    witness: Witness | None = None
    """Its `want` is the value that the result was held against."""
    beside: tuple[np.generic, ...] = ()
    """The input before the witness's, or its first operand negated, if that gave `want`."""

    def __add__(self, other: "Property") -> "Property":
        count, tried = self.count + other.count, self.tried + other.tried
        return msgspec.structs.replace(self if self.witness else other, count=count, tried=tried)

    def describe(self, name: str) -> str:
        if not self.witness:
            return f"holds at {self.tried:,} inputs" if self.tried else "no input could break it"
        inputs = ", ".join(map(notation.decimal, self.witness.inputs))
        got, want = map(notation.decimal, (self.witness.got, self.witness.want))
        beside = "".join(map(notation.decimal, self.beside))
        if name == "monotonic":
            against = f"after {want} at {beside}"
        elif name == "eager":
            against = f"under jit, and {want} op by op"
        else:
            against = f"for {want}, going by {beside}" if beside else f"for {want}"
        return f"broken at {self.count:,} of {self.tried:,} inputs, first at {inputs}: got {got} {against}"


class FixedInputs(msgspec.Struct, frozen=True, kw_only=True):
    """What a run found before its search, on the inputs that do not depend on the function.

    Two runs with the same `digest` can be compared input by input, wherever their searches led.
    """

    MAX_MARKS: ClassVar[int] = 1 << 17
    # A mark has a bit for each kind of fault, as in an `ErrorGrid`, and then these two.
    OVER_4_ULP: ClassVar[int] = 1 << 6
    OVER_16_ULP: ClassVar[int] = 1 << 7

    digest: str
    worst: Witness | None
    packed_marks: bytes
    """A byte for each of the first `MAX_MARKS` inputs, compressed with zlib."""

    def __post_init__(self) -> None:
        try:
            self.marks()
        except zlib.error as error:
            raise ValueError(f"the marks are damaged: {error}") from None

    def marks(self) -> Array:
        unpacked = zlib.decompressobj().decompress(self.packed_marks, self.MAX_MARKS)
        return np.frombuffer(unpacked.ljust(self.MAX_MARKS, b"\0"), np.uint8)


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """How far a function is from the exact one over the inputs that were judged."""

    op: str
    dtype: str
    result_dtype: str | None = None
    """The dtype of the result, or None if that is the operands' dtype."""
    note: str | None = None
    """What a reader must know of the reference or of the inputs."""
    context: str = "jit"
    backend: str = "xla"
    count: Count = 0
    exhaustive: bool = False
    undecided: Count = 0
    no_derivative: Count = 0
    """How many more inputs were not judged, since the formula has no derivative there."""
    unspecified: Unspecified | None = None
    max_ulp: Distance = 0.0
    unit: Unit = "ulp"
    """The unit of `max_ulp`. A matrix product's error is a fraction of its forward bound."""
    worst: Witness | None = None
    faults: dict[FaultKind, Fault] = {}
    bound: Distance | None = None
    """The largest error that was allowed, in `unit`."""
    inputs_digest: str | None = None
    outputs_digest: str | None = None
    """Changes with any bit of any result, all NaNs counting as one. Only a report has digests."""
    fixed_inputs: FixedInputs | None = None
    profile: ErrorGrid | None = None
    """The errors by input: in ULPs, or as shares of the allowance if there is a `margin`."""
    max_abs: Distance | None = None
    """The largest |got - exact|. A check leaves out this field and those after it."""
    worst_abs: Witness | None = None
    max_rel: Distance | None = None
    """The largest |got - exact| / max(|exact|, smallest normal). Exact zeros are left out."""
    worst_rel: Witness | None = None
    atol: Distance = 0.0
    rtol: Distance = 0.0
    margin: Distance | None = None
    """Under a tolerance, the largest share of its allowance that a result uses. Over 1 fails."""
    worst_margin: Witness | None = None
    regions: tuple[Region, ...] = ()
    histogram: Histogram | None = None
    correctly_rounded: Distance | None = None
    """The share of the results in `histogram` that are correctly rounded."""
    properties: dict[str, Property] = {}

    @property
    def allowance(self) -> str:
        """The error that a result may have, in words: a bound in ULPs, a tolerance, or either."""
        terms = [f"{self.atol:g}"] if self.atol else []
        if self.rtol:
            terms.append(f"{self.rtol:g} * |exact|")
        alternatives = [] if self.bound is None else [f"{self.bound:g} ULP"]
        if terms:
            alternatives.append(" + ".join(terms))
        return " or ".join(alternatives)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """A matplotlib figure of error against input, also saved to `path` if that is given."""
        if self.profile is None:
            raise UsageError("a plot needs a float or complex operand")
        counts = {kind: fault.count for kind, fault in self.faults.items()}
        if self.margin is None:
            peak, worst, unit = self.max_ulp, self.worst, "ULP"
        else:
            peak, worst, unit = self.margin, self.worst_margin, "of the allowance"
        bound = self.bound if self.margin is None else 1
        size = f"{'' if self.exhaustive else 'at least '}{notation.ulps(peak, bound)} {unit}"
        judged = coverage(self.count, self.exhaustive)
        title = f"{label(self.op, self.context)}, {self.dtype}: {size} over {judged} inputs"
        inputs = worst.inputs if worst else ()
        allowance = None if self.margin is None else self.allowance
        return plots.Plot(self.profile, peak, inputs, bound, counts, allowance).draw(title, path)

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        coverage = "1 input" if self.count == 1 else f"{self.count:,} inputs"
        if self.exhaustive:
            coverage = f"all {coverage}"
        if self.no_derivative:
            coverage += " with a derivative"
        context = "" if self.context == "jit" else f", {self.context}"
        gives = f" to {self.result_dtype}" if self.result_dtype else ""
        on = "" if self.backend == "xla" else f", on {self.backend}"
        lines = [notation.one_line(f"{self.op}, {self.dtype}{gives}{context}{on}: {coverage}")]
        lines += self._error_lines()
        for kind, fault in self.faults.items():
            lines.append(f"  {kind:<9}  {fault.count:,}, first {fault.witness}")
        if self.undecided:
            lines.append(
                f"  undecided  {self.undecided:,} more, where the formula's exact value is not known"
            )
        if self.no_derivative:
            lines.append(f"  not judged {self.no_derivative:,} more, where there is no derivative")
        if self.unspecified:
            lines.append(f"  not judged {self.unspecified}")
        if self.count and not self.faults:
            lines.append("  no faults")
        lines += self._region_lines()
        lines += [
            f"  {name:<9}  {outcome.describe(name)}" for name, outcome in self.properties.items()
        ]
        if self.note:
            lines.append(f"  note       {notation.one_line(self.note)}")
        return "\n".join(lines)

    def _error_lines(self) -> Iterator[str]:
        caveat = "" if self.exhaustive else " (a lower bound: not every input was tried)"
        error = f"{notation.ulps(self.max_ulp, self.bound)} {UNITS[self.unit]}"
        if self.margin is not None:
            share = notation.ulps(self.margin, 1)
            yield f"  margin     uses {share} of the allowance, {self.allowance}{caveat}"
            yield f"  worst      {self.worst_margin}"
        elif self.worst:
            yield f"  max error  {error}{caveat}"
            yield f"  worst      {self.worst}"
        if self.max_abs:
            yield f"  max abs    {self.max_abs:.3g} {self.worst_abs}"
        if self.max_rel:
            yield f"  max rel    {self.max_rel:.3g} {self.worst_rel}"
        if self.margin is not None and self.max_ulp:
            yield f"  max ULP    {notation.ulps(self.max_ulp)} {self.worst}"
        if self.histogram and self.worst:
            yield f"  results    {self.histogram}"

    def _region_lines(self) -> Iterator[str]:
        """Lists the worst few regions of each kind, except where a fault's own line says as much."""
        for kind, group in groupby(self.regions, lambda region: region.kind):
            regions = sorted(group, key=lambda region: -(region.margin or region.witness.ulp or 0))
            fault = None if kind == "ulp" else self.faults.get(kind)
            if kind == "flushed" or (fault and fault.count == 1):
                continue
            limit = "the allowance" if regions[0].limit is None else f"{regions[0].limit:g} ULP"
            what = f"over {limit}" if kind == "ulp" else f"{kind} faults"
            number = "1 region" if len(regions) == 1 else f"{len(regions)} regions"
            if len(regions) > _REGIONS_SHOWN:
                number += f", the {'first' if fault else 'worst'} {_REGIONS_SHOWN}"
            yield f"  where      {what} in {number}"
            yield from (f"    {region}" for region in regions[:_REGIONS_SHOWN])


def coverage(count: int, exhaustive: bool) -> str:
    """Says how many inputs were judged, such as "all 2^32" or "65,000"."""
    number = (
        f"2^{count.bit_length() - 1}" if count > 10**6 and count.bit_count() == 1 else f"{count:,}"
    )
    return f"all {number}" if exhaustive else number


def label(op: str, context: str) -> str:
    """Names an op, with its context unless that is the usual one."""
    return notation.one_line(op if context == "jit" else f"{op} {context}")


# In a call from Python, a finding's `command` is no shell command. It is the first of these
# followed by arguments for that call, or else the second.
AGAIN_WITH = "again with "
PASSES_ALONE = "alone it passes, so it depends on other places of the array, or on a NaN's bits"


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One way in which a case falls short of its bound."""

    kind: FaultKind | Unit
    witness: Witness
    limit: Distance | None = None
    """The bound in ULPs that the witness exceeds."""
    cause: str | None = None
    """The cause that a known deviation gives. A finding without one is a failure."""
    command: str | None = None
    module: str | None = None
    """For a structural op: a StableHLO module that shows the failure, with inputs and results."""
