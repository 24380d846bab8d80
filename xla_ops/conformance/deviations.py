"""One known deviation: from its table in a config to the exemptions that it grants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from packaging.specifiers import SpecifierSet

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance import models
from xla_ops.conformance.budget import Exemption, fault_kinds
from xla_ops.conformance.lowerings import LOWERINGS, ArraySymptom
from xla_ops.conformance.symptoms import LIMITS, Symptom
from xla_ops.engine.metrics.allowance import checked_bound
from xla_ops.engine.metrics.regions import OF_LAYOUTS, OPERANDS, Ends, InputRegion, part_names
from xla_ops.engine.targets import accuracy, processor
from xla_ops.engine.targets.elementwise import CONTEXTS
from xla_ops.errors import UsageError, unknown
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import DType
from xla_ops.precision._setting import MODES
from xla_ops.records.storage import naming

# The contexts of a check that judge the derivative in each operand.
GRADIENTS = tuple(f"grad_{name}" for name in OPERANDS)
_OF_VALUES = (*CONTEXTS, *accuracy.MODES, *MODES)

_GROUPS = {
    "default": formats.DTYPES,
    "narrow": tuple(d for d in formats.FORMATS if formats.width(d) <= 16),
    "complex": formats.COMPLEXES,
}


_Box = dict[str, tuple[float | str, float | str] | Literal["nan", "subnormal"]]


class DeviationTable(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    ops: list[str]
    dtypes: list[str]
    contexts: list[str] | None = None
    device_kinds: list[str] = []
    backends: list[str] = []
    systems: list[str] = []
    isas: list[str] = []
    jax: str = ""
    region: list[_Box] | _Box = {}
    max_ulp: float | str = 0
    faults: list[str] = []
    witness: list[str] = []
    published: str = ""
    cause: str = ""
    max_abs: float | str | None = None
    max_rel: float | str | None = None
    values: list[int | float | str] = []
    model: list[str] | str = []
    model_dtype: str | None = None


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name.lower(), pattern.lower()) for pattern in patterns or "*")


@dataclass(frozen=True, kw_only=True)
class Deviation:
    ops: tuple[str, ...]
    exemptions: Mapping[DType, Exemption]
    contexts: tuple[str, ...]
    device_kinds: tuple[str, ...]
    backends: tuple[str, ...]
    systems: tuple[str, ...]
    isas: tuple[str, ...]
    jax: SpecifierSet
    witness: tuple[Any, ...]
    """An input of the first op, dtype and context that shows it."""
    measured_on: tuple[str, ...] = ()

    def holds_on(self, jax_version: str, *names: str) -> bool:
        """`names` are a device's kind and, as far as given, a backend, a system and an ISA."""
        patterns = self.device_kinds, self.backends, self.systems, self.isas
        named = all(map(matches, names, patterns))
        return named and self.jax.contains(jax_version, prereleases=True)

    def seen_from(self, system: str) -> "Deviation":
        if matches(system, self.measured_on):
            return self
        remark = f" Measured on {' and '.join(self.measured_on)}, and not on {system}."
        marked = {d: replace(e, cause=e.cause + remark) for d, e in self.exemptions.items()}
        return replace(self, exemptions=marked)

    def exemption(self, op: str, dtype: DType, context: str) -> Exemption | None:
        if op not in self.ops or dtype not in self.exemptions or context not in self.contexts:
            return None
        is_first = (op, dtype, context) == (
            self.ops[0],
            next(iter(self.exemptions)),
            self.contexts[0],
        )
        return replace(self.exemptions[dtype], witness=self.witness if is_first else ())


def _context(name: str) -> str:
    if name.strip().lower() not in (*_OF_VALUES, *GRADIENTS):
        raise unknown("context", name, (*_OF_VALUES, *GRADIENTS))
    return name.strip().lower()


def _isa(name: str) -> str:
    if name.strip().upper() not in processor.ISAS:
        raise unknown("instruction set", name, processor.ISAS)
    return name.strip().upper()


def flushable(name: str) -> DType:
    dtype = formats.dtype_named(name)
    if dtype not in formats.FORMATS:
        raise UsageError(f"{dtype} is not a float dtype; a complex one follows its parts")
    return dtype


def dtypes_named(name: str) -> tuple[DType, ...]:
    return _GROUPS.get(name.strip().lower()) or (formats.dtype_named(name),)


def _excused_dtypes(name: str) -> list[DType]:
    """A group leaves out the rare dtypes, so that a new format never gets an old excuse."""
    named = dtypes_named(name)
    return [dtype for dtype in named if len(named) == 1 or dtype not in formats.RARE]


def _excused_ops(name: str) -> list[Op]:
    """Likewise, `convert` and `saturate` stand for those that give a common float."""
    named = catalog.members(name)
    return [op for op in named if len(named) == 1 or op.target in formats.COMMON_FLOATS]


def _box(box: _Box, dtype: DType) -> dict[str, Ends]:
    """With each end that is a formula, such as "2 * tiny", worked out for `dtype`."""

    def end(value: float | str) -> float:
        if not isinstance(value, str):
            return value
        if not formats.is_inexact(dtype):
            raise UsageError(f"an end of an interval of {dtype} must be a number, got {value!r}")
        nothing = {"x": np.zeros((1, 1))}
        return float(models.parse(value, [], {}).estimate(nothing, formats.format_of(dtype))[0])

    return {
        name: ends if isinstance(ends, str) else (end(ends[0]), end(ends[1]))
        for name, ends in box.items()
    }


def parse_deviation(
    table: DeviationTable, named: Mapping[str, str], path: Path, key: str
) -> Deviation:
    with naming(path, f"{key}.ops"):
        listed = (op for name in table.ops for op in _excused_ops(name))
        ops = [op if op.formula or op.whole else catalog.find(op.name) for op in listed]
        if not ops:
            raise UsageError("name at least one op")
        if len({op.elementwise for op in ops}) > 1:
            raise UsageError("elementwise ops and those on whole arrays need entries of their own")
    elementwise = ops[0].elementwise
    with naming(path, f"{key}.dtypes"):
        dtypes = [dtype for name in table.dtypes for dtype in _excused_dtypes(name)]
        if not dtypes:
            raise UsageError("name at least one dtype")
        for op in ops:
            for dtype in dtypes:
                if len(ops) == 1 or op.target is None or op.target != dtype:
                    op.require([dtype])
    with naming(path, f"{key}.region"):
        boxes = table.region if isinstance(table.region, list) else [table.region]
        regions = {
            dtype: InputRegion.parse([_box(box, dtype) for box in boxes], dtype) for dtype in dtypes
        }
        names = (*(OPERANDS[: min(op.arity for op in ops)] if elementwise else OF_LAYOUTS), "want")
        for condition in regions[dtypes[0]].conditions():
            if condition.name not in names:
                what = "operand" if elementwise and condition.name in OPERANDS else "quantity"
                raise UsageError(f"there is no {what} {condition.name}, only {', '.join(names)}")
    with naming(path, f"{key}.contexts"):
        contexts = _OF_VALUES if table.contexts is None else tuple(map(_context, table.contexts))
    with naming(path, f"{key}.isas"):
        isas = tuple(map(_isa, table.isas))
    with naming(path, f"{key}.jax"):
        versions = SpecifierSet(table.jax)
    with naming(path, f"{key}.faults"):
        faults = fault_kinds(table.faults)
    symptoms = {
        dtype: _symptom(table, named, ops, dtype, f"{path}: {key}")
        if elementwise
        else _array_symptom(table, ops, dtype, f"{path}: {key}")
        for dtype in dtypes
    }
    with naming(path, f"{key}.max_ulp"):
        max_ulp = 0.0 if symptoms[dtypes[0]] else checked_bound(table.max_ulp)  # type: ignore[arg-type]
        if not (max_ulp or faults or symptoms[dtypes[0]]):
            raise UsageError(
                "say how bad it is, with max_ulp, max_abs, max_rel, values, a model or faults"
            )
    with naming(path, f"{key}.witness"):
        needed = table.witness or not (table.published or ops[0].whole)
        witness = _witness(table.witness, ops[0], dtypes[0]) if needed else ()
    with naming(path, f"{key}.cause"):
        if not table.cause.strip() and not table.published:
            raise UsageError("say why it happens")
    source = table.published and f"Published, not measured: {table.published}"
    cause = " ".join(f"{table.cause} {source}".split())
    return Deviation(
        ops=tuple(op.name for op in ops),
        exemptions={
            dtype: Exemption(
                region=region, max_ulp=max_ulp, faults=faults, cause=cause, symptom=symptoms[dtype]
            )
            for dtype, region in regions.items()
        },
        contexts=contexts,
        device_kinds=tuple(table.device_kinds),
        backends=tuple(table.backends),
        systems=tuple(table.systems),
        isas=isas,
        jax=versions,
        witness=witness,
    )


def _witness(texts: Sequence[str], op: Op, dtype: DType) -> tuple[Any, ...]:
    if op.elementwise:
        if len(texts) != op.arity:
            raise UsageError(f"give one value for each of {op.name}'s {op.arity} operand(s)")
        return tuple(map(notation.parse, texts, op.operands(dtype)))
    if op.whole:
        raise UsageError(f"{op.name} has no layouts to name, so its entries take no witness")
    found = tuple(layout for layout in op.layouts if [str(layout)] == texts)
    if not found:
        raise UsageError(f'give one layout as a failure names it, such as "{op.layouts[0]}"')
    return found


def _array_symptom(
    table: DeviationTable, ops: Sequence[Op], dtype: DType, key: str
) -> ArraySymptom | None:
    names = [table.model] if isinstance(table.model, str) else table.model
    with naming(f"{key}.model"):
        for name in names:
            if name not in LOWERINGS:
                raise unknown("model of an op on whole arrays", name, LOWERINGS)
            if any(op.name not in LOWERINGS[name].ops for op in ops):
                raise UsageError(f"{name} is a model of {', '.join(LOWERINGS[name].ops)} only")
    with naming(f"{key}.ops"):
        described, sized = names or table.values, table.max_ulp or table.faults
        if table.max_abs or table.max_rel or table.model_dtype or (described and sized):
            raise UsageError(
                "an op on whole arrays takes `model` and `values`, or else `max_ulp` and `faults`"
            )
    with naming(f"{key}.values"):
        values = [notation.parse(str(value), ops[0].result(dtype)) for value in table.values]
    return ArraySymptom(values=values, lowerings=names) if described else None


def _symptom(
    table: DeviationTable, named: Mapping[str, str], ops: Sequence[Op], dtype: DType, key: str
) -> Symptom | None:
    """None if a number of ULPs and the kinds of fault are all that the table says."""
    given = {name: limit for name in LIMITS if (limit := getattr(table, name))}
    texts = [table.model] if isinstance(table.model, str) else table.model
    if not (texts or table.values or given.keys() - {"max_ulp"} or isinstance(table.max_ulp, str)):
        return None
    result = ops[0].result(dtype)
    with naming(f"{key}.ops"):
        if any(op.result(dtype) != result for op in ops):
            raise UsageError("their results differ in dtype, so give each an entry of its own")
        modelled = formats.is_integer(result) and result == dtype
        if (given or (texts and not modelled)) and not formats.is_inexact(result):
            keys = "`model`, " * modelled + "`values` or `faults`"
            raise UsageError(f"a result of {result} takes {keys}, and nothing else")
    dtypes = dict.fromkeys(OPERANDS[: min(op.arity for op in ops)], dtype) | {"want": result}
    names = [part for quantity in dtypes.items() for part in part_names(*quantity)]

    def model(text: str, parts: int, *more_names: str) -> models.Model:
        if len((parsed := models.parse(text, [*names, *more_names], named)).parts) != parts:
            raise UsageError(
                "the result must be " + ("one value" if parts == 1 else "a pair: real, imag")
            )
        return parsed

    limits: dict[str, float | models.Model] = {}
    for name, limit in given.items():
        with naming(f"{key}.{name}"):
            if not isinstance(limit, str) and not 0 < limit < math.inf:
                raise UsageError(f"it must be a positive, finite number or a formula, got {limit}")
            # A limit may look at the result, to tell rounding noise from other errors of its size.
            got = part_names("got", result)
            limits[name] = model(limit, 1, *got) if isinstance(limit, str) else limit
    with naming(f"{key}.values"):
        values = tuple(notation.parse(str(value), result) for value in table.values)
    with naming(f"{key}.model_dtype"):
        steps_in = None if table.model_dtype is None else flushable(table.model_dtype)
    with naming(f"{key}.model"):
        parsed = tuple(model(text, 2 if result.kind == "c" else 1) for text in texts)
    return Symptom(limits=limits, values=values, models=parsed, steps_in=steps_in)
