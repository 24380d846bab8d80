"""A `Report`: the results of one run, and the environment that decided them.

`check`, the command line and the test runners make reports, and `reporting` shows them.
docs/reports.md describes the stored format. A change to that format needs a new `FORMAT_VERSION`
and a step in `migrations`.
"""

from datetime import datetime

import msgspec

from xla_ops.records import coverage
from xla_ops.records.results import AnyResult, Result

FORMAT_VERSION = 3


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """The software and the hardware that cases run on."""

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
    """A digest of the backend's source, if the backend is a user's own."""
    max_inputs: int | None = None
    """The most inputs that a case may have, if the backend is slow."""
    runtime: str = ""
    """What an accelerator's client says of itself, such as its version of CUDA or ROCm."""
    libraries: str = ""
    """An accelerator's installed packages with their versions: libtpu, cuBLAS and so on."""
    driver: str = ""
    tf32_override: str = ""
    libtpu_args: str = ""
    system: str = ""
    """The host's operating system and architecture."""
    isa: str = ""
    """The widest vector instructions that XLA may use on the host."""

    @property
    def unreached(self) -> dict[str, str]:
        """The reason for each op of StableHLO that no check reaches here."""
        return coverage.unreached(self.backend, self.platform, self.jax)


class Environment(Machine, frozen=True, kw_only=True):
    """All that decides the results of a run. These fields are empty unless it is a check."""

    config: str
    config_digest: str
    depth: str
    seed: int
    config_note: str = ""
    """A warning, if the config was measured on another kind of host."""


def differences(a: Machine, b: Machine) -> str:
    """Says in words how two environments differ. The text is empty if they do not."""
    # A config's name is a path, which may vary. Its digest speaks for it.
    kind = Environment if getattr(a, "config", "") and getattr(b, "config", "") else Machine
    ignored = {"config", "config_note"}
    if "cpu" not in (a.platform, b.platform):
        ignored |= {"cpu_model", "isa", "system"}
    # Older reports lack these fields.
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
    """When a check started, or when a user's tests ended."""
    environment: Environment
    strict: bool = False
    shard: Shard | None = None
    results: tuple[AnyResult, ...]

    @property
    def measurements(self) -> tuple[Result, ...]:
        """The results that are not comparisons. In the report of a check, that is all of them."""
        return tuple(result for result in self.results if isinstance(result, Result))

    @property
    def coverage(self) -> dict[str, coverage.Status]:
        """How each op of the StableHLO dialect fared. It is empty unless the catalogue was checked."""
        return coverage.statuses(self.results, self.environment.unreached)

    @property
    def ok(self) -> bool:
        """Whether something was judged and nothing failed. If `strict`, `known` is a failure."""
        verdicts = {result.verdict for result in self.results} - {"skipped"}
        if not verdicts:
            # One shard of several may well be left with nothing to judge.
            return self.shard is not None and self.shard.count > 1
        return verdicts <= ({"pass", "measured"} if self.strict else {"pass", "measured", "known"})

    def __repr__(self) -> str:
        environment = self.environment
        where = environment.platform if environment.backend == "xla" else environment.backend
        return f"<Report of {len(self.results)} cases on {where}, ok={self.ok}>"
