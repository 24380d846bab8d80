"""Configs: the bounds that ops must meet, and a backend's known deviations from them."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from xla_ops import catalog, formats, notation
from xla_ops.accuracy.contexts import CONTEXTS
from xla_ops.accuracy.regions import OPERANDS, Interval, Region
from xla_ops.catalog.record import Op
from xla_ops.conformance.budget import Budget, Exemption, checked_bound, fault_kinds
from xla_ops.errors import UsageError, unknown
from xla_ops.formats import DType

MAX_BYTES = 1 << 20
# A zone's key has one bit for each.
MAX_DEVIATIONS_PER_CASE = 60

# The contexts of a check that judge the derivative in the first and in the second operand.
GRADIENTS = ("grad_x", "grad_y")

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
BUILT_IN = {path.stem: path for path in _FOLDER.glob("*.toml")}

_GROUPS = {
    "default": formats.DTYPES,
    "narrow": (*formats.FLOAT8S, formats.FLOAT16, formats.BFLOAT16),
    "complex": formats.COMPLEXES,
}


class _DeviationTable(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    ops: list[str]
    dtypes: list[str]
    contexts: list[str] | None = None
    jax: str = ""
    region: list[dict[str, Interval]] | dict[str, Interval] = {}
    max_ulp: float = 0
    faults: list[str] = []
    witness: list[str]
    cause: str


class _ConfigFile(msgspec.Struct, forbid_unknown_fields=True):
    extends: str = "standard"
    flush: list[str] | None = None
    bounds: dict[str, Any] = {}
    gradient_bounds: dict[str, Any] = {}
    deviation: list[_DeviationTable] = []


@dataclass(frozen=True, kw_only=True)
class Deviation:
    ops: tuple[str, ...]
    exemptions: Mapping[DType, Exemption]
    contexts: tuple[str, ...]
    jax: SpecifierSet
    witness: tuple[Any, ...]
    """An input of the first op and dtype that shows it."""

    def applies(self, op: str, dtype: DType, context: str) -> bool:
        in_version = self.jax.contains(jax.__version__, prereleases=True)
        return (
            op in self.ops and dtype in self.exemptions and context in self.contexts and in_version
        )


@dataclass(frozen=True, kw_only=True)
class Config:
    name: str = ""
    bounds: Mapping[tuple[str, str, DType], float] = field(default_factory=dict)
    """By table, op and dtype."""
    flush: frozenset[DType] = frozenset()
    deviations: tuple[Deviation, ...] = ()

    def bound(self, op: Op, dtype: DType, context: str = "jit") -> float | None:
        """In ULPs; None for integer and bool results, which must be exact."""
        if not formats.is_inexact(op.result(dtype)):
            return None
        table = "gradient_bounds" if context in GRADIENTS else "bounds"
        if (table, op.name, dtype) not in self.bounds:
            raise UsageError(f"{self.name}: {table}.{op.name} has no bound for {dtype}")
        return self.bounds[table, op.name, dtype]

    def flushes(self, *dtypes: DType) -> bool:
        """Whether flushing is expected where these dtypes meet: the narrowest range decides."""
        involved = [formats.format_of(dtype) for dtype in dtypes if formats.is_inexact(dtype)]
        emin = max((fmt.emin for fmt in involved), default=0)
        return any(fmt.dtype in self.flush for fmt in involved if fmt.emin == emin)

    def budget(self, op: Op, dtype: DType, context: str = "jit") -> Budget:
        exemptions = [
            d.exemptions[dtype] for d in self.deviations if d.applies(op.name, dtype, context)
        ]
        if len(exemptions) > MAX_DEVIATIONS_PER_CASE:
            raise UsageError(
                f"{self.name}: {op.name} has over {MAX_DEVIATIONS_PER_CASE} deviations for {dtype}"
            )
        return Budget(
            max_ulp=self.bound(op, dtype, context) or 0.0,
            faults=frozenset(["flushed"] if self.flushes(dtype, op.result(dtype)) else []),
            exemptions=exemptions,
        )


def for_platform(platform: str) -> Config:
    """The built-in config of a platform, or the standard if it has none."""
    return load(platform if platform in BUILT_IN else "standard")


def load(source: str | os.PathLike[str], _extended_by: tuple[Path, ...] = ()) -> Config:
    """Reads a built-in config by its name, or a file."""
    folder = _extended_by[-1].parent if _extended_by else Path()
    built_in = BUILT_IN.get(source.lower()) if isinstance(source, str) else None
    path = built_in or folder / source
    if any(path.resolve() == other.resolve() for other in _extended_by):
        raise UsageError(f"{path} extends itself")
    with _naming(path):
        file = _read(path)
    with _naming(path, "extends"):
        is_root = path.resolve() == BUILT_IN["standard"].resolve()
        base = Config() if is_root else load(file.extends, (*_extended_by, path))
    with _naming(path, "flush"):
        flush = base.flush if file.flush is None else frozenset(map(_flushable, file.flush))
    bounds = dict(base.bounds)
    for table in ("bounds", "gradient_bounds"):
        for name, entry in getattr(file, table).items():
            with _naming(path, f"{table}.{name}"):
                for op in catalog.members(name):
                    bounds |= {
                        (table, op.name, dtype): bound for dtype, bound in _bounds(entry).items()
                    }
    deviations = [
        _deviation(table, path, f"deviation[{i}]") for i, table in enumerate(file.deviation)
    ]
    return Config(
        name=path.stem if built_in else str(path),
        bounds=bounds,
        flush=flush,
        deviations=(*base.deviations, *deviations),
    )


@contextmanager
def _naming(path: Path, key: str = "") -> Iterator[None]:
    """Puts the file and the key in front of what goes wrong."""
    try:
        yield
    except (
        UsageError,
        msgspec.ValidationError,
        tomllib.TOMLDecodeError,
        InvalidSpecifier,
        UnicodeError,
        OSError,
    ) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        if isinstance(error, UnicodeError):
            cause = "not UTF-8 text, which TOML requires"
        raise UsageError(f"{path}: {key}: {cause}" if key else f"{path}: {cause}") from None


def _read(path: Path) -> _ConfigFile:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UsageError(f"larger than the limit of {MAX_BYTES:,} bytes for a config")
    return msgspec.convert(tomllib.loads(data.decode("utf-8-sig")), _ConfigFile)


def _context(name: str) -> str:
    if name.strip().lower() not in (*CONTEXTS, *GRADIENTS):
        raise unknown("context", name, (*CONTEXTS, *GRADIENTS))
    return name.strip().lower()


def _flushable(name: str) -> DType:
    dtype = formats.dtype_named(name)
    if dtype not in formats.FORMATS:
        raise UsageError(f"{dtype} is not a float dtype; a complex one follows its parts")
    return dtype


def _dtypes(name: str) -> tuple[DType, ...]:
    return _GROUPS.get(name.strip().lower()) or (formats.dtype_named(name),)


def _bounds(entry: Any) -> dict[DType, float]:
    table = entry if isinstance(entry, dict) else {"default": entry}
    narrowest_last = sorted(table, key=lambda name: -len(_dtypes(name)))
    return {
        dtype: checked_bound(msgspec.convert(table[name], float))
        for name in narrowest_last
        for dtype in _dtypes(name)
    }


def _deviation(table: _DeviationTable, path: Path, key: str) -> Deviation:
    with _naming(path, f"{key}.ops"):
        ops = [catalog.find(op.name) for name in table.ops for op in catalog.members(name)]
        if not ops:
            raise UsageError("name at least one op")
    with _naming(path, f"{key}.dtypes"):
        dtypes = [dtype for name in table.dtypes for dtype in _dtypes(name)]
        if not dtypes:
            raise UsageError("name at least one dtype")
        for op in ops:
            for dtype in dtypes:
                op.meaning([dtype])
    with _naming(path, f"{key}.region"):
        boxes = table.region if isinstance(table.region, list) else [table.region]
        regions = {dtype: Region.parse(boxes, dtype) for dtype in dtypes}
        for condition in regions[dtypes[0]].conditions():
            if condition.name in OPERANDS[min(op.arity for op in ops) :]:
                raise UsageError(f"there is no operand {condition.name}")
    with _naming(path, f"{key}.contexts"):
        contexts = CONTEXTS if table.contexts is None else tuple(map(_context, table.contexts))
    with _naming(path, f"{key}.jax"):
        versions = SpecifierSet(table.jax)
    with _naming(path, f"{key}.faults"):
        faults = fault_kinds(table.faults)
    with _naming(path, f"{key}.max_ulp"):
        if not checked_bound(table.max_ulp) and not faults:
            raise UsageError("say how bad it is, with max_ulp or faults")
    with _naming(path, f"{key}.witness"):
        if len(table.witness) != ops[0].arity:
            raise UsageError(
                f"give one value for each of {ops[0].name}'s {ops[0].arity} operand(s)"
            )
        witness = tuple(notation.parse(text, dtypes[0]) for text in table.witness)
    with _naming(path, f"{key}.cause"):
        if not table.cause.strip():
            raise UsageError("say why it happens")
    cause = " ".join(table.cause.split())
    return Deviation(
        ops=tuple(op.name for op in ops),
        exemptions={
            dtype: Exemption(region=region, max_ulp=table.max_ulp, faults=faults, cause=cause)
            for dtype, region in regions.items()
        },
        contexts=contexts,
        jax=versions,
        witness=witness,
    )
