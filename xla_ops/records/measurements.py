"""What was measured and what it means, as plain data."""

import os
import zlib
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import notation
from xla_ops.numbers.formats import Array
from xla_ops.records import plots
from xla_ops.records.error_grid import ErrorGrid, FaultKind

FORMAT_VERSION = 2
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
Verdict = Literal["pass", "known", "fail", "error", "skipped", "measured"]
# msgspec holds these limits when it decodes.
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Distance = Annotated[float, msgspec.Meta(ge=0)]


class Witness(msgspec.Struct, frozen=True, kw_only=True):
    """One input with what the function gave and the correctly rounded result."""

    inputs: Annotated[tuple[np.generic, ...], msgspec.Meta(max_length=MAX_OPERANDS)]
    got: np.generic
    want: np.generic
    ulp: _Distance | None = None
    """The error, if a distance describes this result."""
    context: str | None = None
    size: _Count | None = None
    """The length of the arrays that gave it; 0 for scalars."""
    index: tuple[int, ...] | None = None
    """Where in those arrays it stood, in the shape that the function was given."""
    place: str | None = None
    """For an op on whole arrays, which has no scalar inputs: the element and the shapes."""

    def __str__(self) -> str:
        inputs = self.place or ", ".join(map(notation.decimal, self.inputs))
        size = f" ({self.setting})" if self.context == "sizes" else ""
        return f"at {inputs}{size}: got {notation.decimal(self.got)}, want {notation.decimal(self.want)}"

    @property
    def setting(self) -> str:
        return f"size {self.size:,}" if self.size else "a scalar"


class Fault(msgspec.Struct, frozen=True, kw_only=True):
    """How many results had one kind of fault, and the first of them."""

    count: _Count
    witness: Witness


class Unspecified(msgspec.Struct, frozen=True, kw_only=True):
    """What came out where JAX promises nothing, as for a float out of an integer's range."""

    MAX_EXAMPLES: ClassVar[int] = 6
    count: _Count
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
        seen = (
            f"{notation.decimal(w.got)} at {', '.join(map(notation.decimal, w.inputs))}"
            for w in self.examples
        )
        more = "; and so on" * (len(self.examples) == self.MAX_EXAMPLES)
        return f"{self.count:,} more, where JAX promises nothing: got {'; '.join(seen)}{more}"


class Region(msgspec.Struct, frozen=True, kw_only=True):
    """An interval of inputs, or for several operands a box, whose results fall short in one way.

    Good results may lie between its ends.
    """

    kind: RegionKind
    """A kind of fault, or "ulp" for errors over the bound and the tolerance."""
    lows: tuple[np.generic, ...]
    highs: tuple[np.generic, ...]
    witness: Witness
    """Its worst result."""
    limit: _Distance | None = None
    """The bound in ULPs that it exceeds."""
    margin: _Distance | None = None
    """Under a tolerance, the witness's share of the allowance in place of that."""
    reach: tuple[np.generic, np.generic] | None = None
    """For a sample of one real operand, how far another sample might find the region to extend."""

    def __post_init__(self) -> None:
        if not len(self.lows) == len(self.highs) == len(self.witness.inputs):
            raise ValueError("a region needs two ends for each operand")

    @property
    def low(self) -> Any:
        """A value, or a tuple with one per operand."""
        return self.lows if len(self.lows) > 1 else self.lows[0]

    @property
    def high(self) -> Any:
        return self.highs if len(self.highs) > 1 else self.highs[0]

    def __str__(self) -> str:
        ends = zip(*(map(notation.decimal, end) for end in (self.lows, self.highs)), strict=True)
        box = " x ".join(f"[{low}]" if low == high else f"[{low}, {high}]" for low, high in ends)
        if self.margin is not None:
            return f"{box}: {notation.ulps(self.margin)} times the allowance {self.witness}"
        if self.kind == "ulp":
            return f"{box}: {notation.ulps(self.witness.ulp or 0)} ULP {self.witness}"
        return f"{box}: {self.kind} {self.witness}"


class Histogram(msgspec.Struct, frozen=True, kw_only=True):
    """How many results have an error up to each edge, in ULPs, and over the one before."""

    edges: tuple[_Distance, ...]
    counts: tuple[_Count, ...]
    """The first is of the correctly rounded results, and the last of those over every edge."""
    faulty: _Count
    estimated: bool
    """Whether it counts only a sample of the results."""

    def __post_init__(self) -> None:
        if len(self.counts) != len(self.edges) + 1 or not self.edges or not self.total:
            raise ValueError("the histogram's counts do not match its edges")

    @property
    def total(self) -> int:
        return sum(self.counts) + self.faulty

    def __str__(self) -> str:
        names = [" correctly rounded", *(f" to {edge:g}" for edge in self.edges[1:]), " beyond"]
        bins = [self._percent(n) + name for n, name in zip(self.counts, names, strict=True) if n]
        rounded, rest = (bins[:1], bins[1:]) if self.counts[0] else ([], bins)
        rounded += [f"by ULPs {', '.join(rest)}"] * bool(rest)
        shares = "; ".join(rounded + [f"{self._percent(self.faulty)} faulty"] * bool(self.faulty))
        return shares + f" (an estimate, from {self.total:,} results)" * self.estimated

    def _percent(self, count: int) -> str:
        if 0 < self.total - count < self.total / 1000:
            return "over 99.9%"
        percent = 100 * count / self.total
        return f"{percent:.{3 if percent >= 1 else 2 if percent >= 0.1 else 1}g}%"


class Property(msgspec.Struct, frozen=True, kw_only=True):
    """How many results break a property, and the first of them."""

    count: _Count
    tried: _Count
    """How many could have. For "exact", true values that are all but representable count too."""
    witness: Witness | None = None
    """Its `want` is the value that the result was held against."""
    beside: tuple[np.generic, ...] = ()
    """The input before the witness's, or its first operand negated, if that gave `want`."""

    def __add__(self, other: "Property") -> "Property":
        first, count, tried = self if self.witness else other, self.count, self.tried
        return msgspec.structs.replace(first, count=count + other.count, tried=tried + other.tried)

    def describe(self, name: str) -> str:
        if not self.witness:
            return f"holds at {self.tried:,} inputs" if self.tried else "no input could break it"
        inputs = ", ".join(map(notation.decimal, self.witness.inputs))
        want, beside = self.witness.want, "".join(map(notation.decimal, self.beside))
        against = {
            "monotonic": f"after {notation.decimal(want)} at {beside}",
            "eager": f"under jit, and {notation.decimal(want)} op by op",
        }.get(name, f"for {notation.decimal(want)}" + f", going by {beside}" * bool(beside))
        got = notation.decimal(self.witness.got)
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
    """If it is not that of the operands."""
    note: str | None = None
    """What a reader must know of the reference or of the inputs."""
    context: str = "jit"
    backend: str = "xla"
    count: _Count = 0
    exhaustive: bool = False
    undecided: _Count = 0
    no_derivative: _Count = 0
    """How many more inputs were not judged, since the formula has no derivative there."""
    unspecified: Unspecified | None = None
    max_ulp: _Distance = 0.0
    unit: Unit = "ulp"
    """Of `max_ulp`. A matrix product's error is a fraction of its forward bound."""
    worst: Witness | None = None
    faults: dict[FaultKind, Fault] = {}
    bound: _Distance | None = None
    """What it was held against, in `unit`."""
    inputs_digest: str | None = None
    outputs_digest: str | None = None
    """Changes with any bit of any result, all NaNs counting as one. Only a report has digests."""
    fixed_inputs: FixedInputs | None = None
    profile: ErrorGrid | None = None
    """Of the errors in ULPs, or if there is a `margin` of the shares of the allowance."""
    max_abs: _Distance | None = None
    """The largest |got - exact|. A check leaves out this field and those after it."""
    worst_abs: Witness | None = None
    max_rel: _Distance | None = None
    """The same over |exact|, or over the smallest normal number. Exact zeros are left out."""
    worst_rel: Witness | None = None
    atol: _Distance = 0.0
    rtol: _Distance = 0.0
    margin: _Distance | None = None
    """Under a tolerance, the largest share of its allowance that a result uses. Over 1 fails."""
    worst_margin: Witness | None = None
    regions: tuple[Region, ...] = ()
    histogram: Histogram | None = None
    correctly_rounded: _Distance | None = None
    """The share of the results that are, going by `histogram`."""
    properties: dict[str, Property] = {}

    @property
    def allowance(self) -> str:
        """In words."""
        terms = [f"{self.atol:g}"] * bool(self.atol) + [f"{self.rtol:g} * |exact|"] * bool(
            self.rtol
        )
        ways = [f"{self.bound:g} ULP"] if self.bound is not None else []
        return " or ".join(ways + [" + ".join(terms)] * bool(terms))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure of error against input, also saved to `path` if that is given."""
        if self.profile is None:
            raise UsageError("a plot needs a float or complex operand")
        counts = {kind: fault.count for kind, fault in self.faults.items()}
        if self.margin is None:
            peak, worst, unit = self.max_ulp, self.worst, "ULP"
        else:
            peak, worst, unit = self.margin, self.worst_margin, "of the allowance"
        size = f"{'' if self.exhaustive else 'at least '}{notation.ulps(peak)} {unit}"
        title = f"{label(self)}, {self.dtype}: {size} over {coverage(self)} inputs"
        inputs = worst.inputs if worst else ()
        if self.margin is None:
            return plots.Plot(self.profile, peak, inputs, self.bound, counts).draw(title, path)
        return plots.Plot(self.profile, peak, inputs, 1, counts, self.allowance).draw(title, path)

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        coverage = f"{'all ' * self.exhaustive}{self.count:,} input{'s' * (self.count != 1)}"
        if self.no_derivative:
            coverage += " with a derivative"
        context = "" if self.context == "jit" else f", {self.context}"
        gives = f" to {self.result_dtype}" if self.result_dtype else ""
        on = f", on {self.backend}" * (self.backend != "xla")
        lines = [notation.one_line(f"{self.op}, {self.dtype}{gives}{context}{on}: {coverage}")]
        lines += self._errors()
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
        lines += self._places()
        lines += [f"  {name:<9}  {found.describe(name)}" for name, found in self.properties.items()]
        if self.note:
            lines.append(f"  note       {notation.one_line(self.note)}")
        return "\n".join(lines)

    def _errors(self) -> Iterator[str]:
        caveat = "" if self.exhaustive else " (a lower bound: not every input was tried)"
        error = f"{notation.ulps(self.max_ulp)} {UNITS[self.unit]}"
        if self.margin is not None:
            share = notation.ulps(self.margin)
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

    def _places(self) -> Iterator[str]:
        """The worst few regions of each kind. Those of flushing and of a lone fault say no more."""
        for kind, group in groupby(self.regions, lambda region: region.kind):
            regions = sorted(group, key=lambda region: -(region.margin or region.witness.ulp or 0))
            fault = None if kind == "ulp" else self.faults.get(kind)
            if kind == "flushed" or (fault and fault.count == 1):
                continue
            limit = "the allowance" if regions[0].limit is None else f"{regions[0].limit:g} ULP"
            what = f"over {limit}" if kind == "ulp" else f"{kind} faults"
            more = f", the first {_REGIONS_SHOWN}" if fault else f", the worst {_REGIONS_SHOWN}"
            number = f"{len(regions)} region{'s' * (len(regions) > 1)}"
            yield f"  where      {what} in {number}{more * (len(regions) > _REGIONS_SHOWN)}"
            yield from (f"    {region}" for region in regions[:_REGIONS_SHOWN])


def coverage(measurement: Measurement) -> str:
    count = measurement.count
    number = (
        f"2^{count.bit_length() - 1}" if count > 10**6 and count.bit_count() == 1 else f"{count:,}"
    )
    return f"all {number}" if measurement.exhaustive else number


def label(measurement: Measurement) -> str:
    """The op, with its context unless that is the usual one."""
    return notation.one_line(
        measurement.op
        if measurement.context == "jit"
        else f"{measurement.op} {measurement.context}"
    )


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One way in which a case falls short of its bound."""

    kind: FaultKind | Unit
    witness: Witness
    limit: _Distance | None = None
    """The bound in ULPs that the witness exceeds."""
    cause: str | None = None
    """The cause that a known deviation gives. A finding without one is a failure."""
    command: str | None = None


class Result(Measurement, frozen=True, kw_only=True):
    """One case: of the catalogue, held against a config, or of a user's test."""

    id: str
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    reason: str | None = None
    """Why the verdict is `error` or `skipped`, or `fail` for a case that was refused."""
    stale: tuple[str, ...] = ()
    """Known deviations whose witness no longer fails, and listings of it as unsupported."""
    drafts: tuple[str, ...] = ()
    """With `--suggest-config`: the region, the size and the witness of each failure, as TOML."""
    seconds: _Distance | None = None
    test: str | None = None
    """The user's test or command that made it. Only such a case has the fields after this."""
    command: str | None = None
    failure: str | None = None
    """Why it fails, as the test said it."""
    explanation: str | None = None
    summary: str | None = None
    """A comparison as text, with its `scores` for each family of inputs."""
    scores: dict[str, _Distance] = {}
    mean_score: _Distance | None = None

    def __str__(self) -> str:
        return self.summary or f"{self.verdict}: {self.reason or Measurement.__str__(self)}"


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """What cases run on."""

    xla_ops: str
    jax: str
    jaxlib: str
    platform: str
    device_kind: str
    cpu_model: str
    xla_flags: str
    backend: str = "xla"
    backend_version: str = ""
    backend_digest: str = ""
    """Of the source of a user's own."""
    max_inputs: int | None = None
    """Of a slow backend."""
    runtime: str = ""
    """What an accelerator's client says of itself, such as its version of CUDA or ROCm."""
    libraries: str = ""
    """An accelerator's installed packages with their versions: libtpu, cuBLAS and so on."""
    driver: str = ""
    tf32_override: str = ""
    libtpu_args: str = ""
    system: str = ""
    """The host's, with its architecture."""
    isa: str = ""
    """The widest vector instructions that XLA may use on the host."""


class Environment(Machine, frozen=True, kw_only=True):
    """All that decides the results of a run. These fields are empty unless it is a check."""

    config: str
    config_digest: str
    depth: str
    seed: int
    config_note: str = ""
    """Says so if the config was measured on another kind of host."""


def differences(a: Machine, b: Machine) -> str:
    """How two environments differ, in words. Empty if they do not."""
    # A config's name is a path, which may vary. Its digest speaks for it.
    kind = Environment if getattr(a, "config", "") and getattr(b, "config", "") else Machine
    on_accelerators = "cpu" not in (a.platform, b.platform)
    ignored = {
        "config",
        "config_note",
        *(("cpu_model", "isa", "system") if on_accelerators else ()),
    }
    # Older reports do not say.
    ignored |= {name for name in ("isa", "system") if not (getattr(a, name) and getattr(b, name))}
    names = [name for name in kind.__struct_fields__ if name not in ignored]
    return "; ".join(
        f"{name} {getattr(a, name)!r} -> {getattr(b, name)!r}"
        for name in names
        if getattr(a, name) != getattr(b, name)
    )


class Shard(msgspec.Struct, frozen=True, kw_only=True):
    index: int
    count: int
    selection: str
    """A digest of the cases that were shared out."""

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise ValueError(f"there is no shard {self.index} of {self.count}")


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """The results of one run."""

    format_version: int = FORMAT_VERSION
    date: datetime | None = None
    """When it started, or for a user's tests when they ended."""
    environment: Environment
    strict: bool = False
    shard: Shard | None = None
    results: tuple[Result, ...]

    @property
    def ok(self) -> bool:
        """Whether something was judged and nothing failed. If `strict`, `known` is a failure."""
        verdicts = {result.verdict for result in self.results} - {"skipped"}
        # One shard of several may well be left with nothing to judge.
        return bool(verdicts or (self.shard and self.shard.count > 1)) and verdicts <= (
            {"pass", "measured"} if self.strict else {"pass", "measured", "known"}
        )

    def __repr__(self) -> str:
        found = self.environment
        where = found.platform if found.backend == "xla" else found.backend
        return f"<Report of {len(self.results)} cases on {where}, ok={self.ok}>"
