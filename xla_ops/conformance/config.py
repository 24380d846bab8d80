"""Loads a config: the bounds that ops must meet, and a backend's known deviations from them.

A config is a TOML file that extends another, down to `standard.toml`; docs/configs.md has the
format. `load` reads the entire chain into one `Config`, and `Config.on` drops the entries for other
machines and versions of jax. A check then asks it for the `Budget` of each case.
"""

import hashlib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax
import msgspec

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance import unsupported
from xla_ops.conformance.budget import Budget
from xla_ops.conformance.deviations import Deviation, DeviationTable, float_dtype, parse_deviation
from xla_ops.conformance.selectors import GRADIENTS, dtypes_named, matches
from xla_ops.conformance.symptoms import Symptom
from xla_ops.conformance.unsupported import Unsupported, UnsupportedTable
from xla_ops.engine.metrics.allowance import checked_bound
from xla_ops.engine.targets import accuracy, processor
from xla_ops.engine.targets.devices import Device, backend_of
from xla_ops.engine.targets.foreign import XLA
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.records import storage
from xla_ops.records.storage import errors_prefixed

MAX_BYTES = 1 << 20
# Each deviation takes one bit in the key of a tally's zone, which limits their number.
MAX_DEVIATIONS_PER_CASE = 60

# The contexts of `xla_ops.rounded` start with this. No config can excuse anything in them.
ROUNDED = "rounded"

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
BUILT_IN = {path.stem: path for path in _FOLDER.glob("*.toml")}
_BUILT_IN_PARTS = {f"{path.parent.name}/{path.stem}" for path in _FOLDER.glob("*/*.toml")}
_File = TypeVar("_File")


class _Part(msgspec.Struct, forbid_unknown_fields=True):
    """The keys that an included file may have."""

    bounds: dict[str, Any] = {}
    gradient_bounds: dict[str, Any] = {}
    deviation: list[DeviationTable] = []
    unsupported: list[UnsupportedTable] = []
    models: dict[str, str] = {}


class _ConfigFile(_Part):
    extends: str = "standard"
    include: list[str] = []
    flush: list[str] | None = None
    measured_on: list[str] = []


@dataclass(frozen=True, kw_only=True)
class Config:
    name: str = ""
    digest: str = ""
    """A hash of the contents of this config and of all that it extends."""
    bounds: Mapping[tuple[str, str, DType], float] = field(default_factory=dict)
    """The key is "bounds" or "gradient_bounds", the op's name and the dtype."""
    flush: frozenset[DType] = frozenset()
    deviations: tuple[Deviation, ...] = ()
    unsupported: tuple[Unsupported, ...] = ()
    models: Mapping[str, str] = field(default_factory=dict)

    def bound(self, op: Op, dtype: DType, context: str = "jit") -> float | None:
        """The bound in the op's unit. It is None for integer and bool results, which must be exact."""
        if not formats.is_inexact(op.result(dtype)):
            return None
        if context.startswith(ROUNDED):
            return 0.5
        if context == accuracy.ONE_ULP:
            return 1.0
        table = "gradient_bounds" if context in GRADIENTS else "bounds"
        if (table, op.name, dtype) not in self.bounds:
            raise UsageError(f"{self.name}: {table}.{op.name} has no bound for {dtype}")
        return self.bounds[table, op.name, dtype]

    def on(self, jax_version: str, *names: str) -> "Config":
        """Keeps only the entries for a version of jax and a machine.

        `names` are the device's kind and, as far as given, the backend, the system and the
        instruction set.
        """
        deviations = [d for d in self.deviations if d.scope.includes(jax_version, *names)]
        if len(names) > 2:
            deviations = [d.with_caveat(system=names[2]) for d in deviations]
        listed = [entry for entry in self.unsupported if entry.scope.includes(jax_version, *names)]
        return replace(self, deviations=tuple(deviations), unsupported=tuple(listed))

    def listing(self, op: Op, dtype: DType, context: str = "jit") -> Unsupported | None:
        """The entry that lists a case as unsupported. One that forbids running it comes first."""
        if context.startswith(ROUNDED):
            return None
        entries = [entry for entry in self.unsupported if entry.covers(op, dtype, context)]
        whole = (entry for entry in entries if not entry.attributes)
        return min(whole, key=lambda entry: entry.run, default=None)

    def left_out(self, op: Op, dtype: DType, context: str) -> tuple[tuple[str, ...], ...]:
        """The attributes of each kind of form of a structural op that is listed as unsupported."""
        entries = (entry for entry in self.unsupported if entry.covers(op, dtype, context))
        return tuple(entry.attributes for entry in entries if entry.attributes)

    def caveat(self, system: str) -> str:
        """A warning if some deviations were measured on other systems only, and else ""."""
        others = {
            s for d in self.deviations if not matches(system, d.measured_on) for s in d.measured_on
        }
        if not others:
            return ""
        return (
            f"Its deviations were measured on {' and '.join(sorted(others))}, and not on {system}."
        )

    def of(self, op: str) -> "Config":
        """Keeps only what concerns one op, so that less is sent to its worker."""
        bounds = {key: bound for key, bound in self.bounds.items() if key[1] == op}
        return replace(
            self, bounds=bounds, deviations=tuple(d for d in self.deviations if op in d.ops)
        )

    def flushes(self, *dtypes: DType) -> bool:
        """Whether an op on these dtypes may flush. The dtype with the narrowest range decides."""
        involved = [formats.format_of(dtype) for dtype in dtypes if formats.is_inexact(dtype)]
        emin = max((fmt.emin for fmt in involved), default=0)
        return any(fmt.dtype in self.flush for fmt in involved if fmt.emin == emin)

    def budget(self, op: Op, dtype: DType, context: str = "jit") -> Budget:
        if context.startswith(ROUNDED):
            return Budget(max_ulp=0.5)
        exemptions = [e for d in self.deviations if (e := d.exemption(op.name, dtype, context))]
        if len(exemptions) > MAX_DEVIATIONS_PER_CASE:
            raise UsageError(
                f"{self.name}: {op.name} has over {MAX_DEVIATIONS_PER_CASE} deviations for {dtype}"
            )
        return Budget(
            max_ulp=self.bound(op, dtype, context) or 0.0,
            faults=frozenset(["flushed"] if self.flushes(dtype, op.result(dtype)) else []),
            exemptions=[
                replace(e, symptom=replace(e.symptom, flushing=self.flush))
                if isinstance(e.symptom, Symptom)
                else e
                for e in exemptions
            ],
        )


def for_device(device: Device, source: Config | str | os.PathLike[str] | None = None) -> Config:
    """The entries of a config that apply to a device here. The default is its platform's config."""
    if source is None:
        source = for_platform(device.platform, backend_of(device))
    elif not isinstance(source, Config):
        source = load(source)
    names = device.device_kind, backend_of(device), processor.system(), processor.isa()
    return source.on(jax.__version__, *names)


@cache
def for_platform(platform: str, backend: str = XLA) -> Config:
    """The built-in config of one of XLA's platforms or of another backend, or else the base."""
    name = platform if backend == XLA else backend
    return load(name if name in BUILT_IN else "base")


def load(source: str | os.PathLike[str], _extended_by: tuple[Path, ...] = ()) -> Config:
    """Reads a built-in config by its name, or a file."""
    folder = _extended_by[-1].parent if _extended_by else Path()
    built_in = BUILT_IN.get(source.lower()) if isinstance(source, str) else None
    path = built_in or folder / source
    if any(path.resolve() == other.resolve() for other in _extended_by):
        raise UsageError(f"{path} extends itself")
    file = _read(path, _ConfigFile)
    with errors_prefixed(path, "extends"):
        is_root = path.resolve() == BUILT_IN["standard"].resolve()
        base = Config() if is_root else load(file.extends, (*_extended_by, path))
    with errors_prefixed(path, "flush"):
        flush = base.flush if file.flush is None else frozenset(map(float_dtype, file.flush))
    parts: dict[Path, _Part] = {}
    for name in file.include:
        with errors_prefixed(path, "include"):
            part_path = _FOLDER / f"{name}.toml" if name in _BUILT_IN_PARTS else path.parent / name
            parts[part_path] = _read(part_path, _Part)
    parts[path] = file
    bounds, models, deviations = dict(base.bounds), dict(base.models), [*base.deviations]
    listed = [*base.unsupported]
    for part in parts.values():
        models |= part.models
    for part_path, part in parts.items():
        bounds |= _tables_of_bounds(part, part_path)
        deviations += (
            replace(
                parse_deviation(table, models, part_path, f"deviation[{i}]"),
                measured_on=(*file.measured_on,),
            )
            for i, table in enumerate(part.deviation)
        )
        listed += (
            unsupported.parse(table, part_path, f"unsupported[{i}]")
            for i, table in enumerate(part.unsupported)
        )
    return Config(
        name=path.stem if built_in else str(path),
        digest=hashlib.blake2b(
            base.digest.encode() + repr([*parts.values()]).encode(), digest_size=8
        ).hexdigest(),
        bounds=bounds,
        flush=flush,
        models=models,
        deviations=tuple(deviations),
        unsupported=tuple(listed),
    )


def _read(path: Path, kind: type[_File]) -> _File:
    text = storage.read_text(path, MAX_BYTES)
    with errors_prefixed(path):
        try:
            return msgspec.convert(tomllib.loads(text), kind)
        except (msgspec.ValidationError, RecursionError) as error:
            raise UsageError(str(error)) from None


def _tables_of_bounds(part: _Part, path: Path) -> dict[tuple[str, str, DType], float]:
    bounds: dict[tuple[str, str, DType], float] = {}
    for table in ("bounds", "gradient_bounds"):
        for name, entry in getattr(part, table).items():
            with errors_prefixed(path, f"{table}.{name}"):
                for op in catalog.members(name):
                    bounds |= {(table, op.name, d): bound for d, bound in _bounds(entry).items()}
    return bounds


def _bounds(entry: Any) -> dict[DType, float]:
    table = entry if isinstance(entry, dict) else {"default": entry}
    # Where several keys name a dtype, the one that names the fewest dtypes wins.
    most_specific_last = sorted(table, key=lambda name: -len(dtypes_named(name)))
    return {
        dtype: checked_bound(table[name])
        for name in most_specific_last
        for dtype in dtypes_named(name)
    }
