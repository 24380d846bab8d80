"""Turns a `[[deviation]]` table of a config into the exemptions that it grants.

A deviation is a known fault of a backend. It names the cases and machines that it applies to, a
region of inputs, what the wrong results look like, and a *witness*: one input that shows the fault.
`config.load` calls `parse_deviation`, which checks every key and names the one that is wrong.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from xla_ops import catalog
from xla_ops.catalog.layouts import Layout
from xla_ops.catalog.record import Op
from xla_ops.conformance import models
from xla_ops.conformance.budget import Exemption, WitnessInput, fault_kinds
from xla_ops.conformance.lowerings import LOWERINGS, ArraySymptom
from xla_ops.conformance.selectors import (
    VALUE_CONTEXTS,
    Scope,
    attributes_of,
    context_named,
    dtypes_named,
    matches,
    parse_scope,
)
from xla_ops.conformance.symptoms import LIMITS, Symptom
from xla_ops.engine.metrics.allowance import checked_bound
from xla_ops.engine.metrics.regions import (
    LAYOUT_QUANTITIES,
    OPERANDS,
    Ends,
    InputRegion,
    part_names,
)
from xla_ops.errors import UsageError, unknown
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import DType
from xla_ops.records.storage import errors_prefixed

# One table of a region: for each quantity, an interval or a class of values.
_Box = dict[str, tuple[float | str, float | str] | Literal["nan", "subnormal"]]


class DeviationTable(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    ops: list[str]
    dtypes: list[str]
    contexts: list[str] | None = None
    attributes: list[str] = []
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


@dataclass(frozen=True, kw_only=True)
class Deviation:
    ops: tuple[str, ...]
    exemptions: Mapping[DType, Exemption]
    contexts: tuple[str, ...]
    scope: Scope
    witness: WitnessInput
    """An input that shows the fault in the first op, dtype and context."""
    measured_on: tuple[str, ...] = ()

    def with_caveat(self, system: str) -> "Deviation":
        """Adds a remark to the cause if the deviation was not measured on this system."""
        if matches(system, self.measured_on):
            return self
        remark = f" Measured on {' and '.join(self.measured_on)}, and not on {system}."
        marked = {d: replace(e, cause=e.cause + remark) for d, e in self.exemptions.items()}
        return replace(self, exemptions=marked)

    def exemption(self, op: str, dtype: DType, context: str) -> Exemption | None:
        if op not in self.ops or dtype not in self.exemptions or context not in self.contexts:
            return None
        first_case = self.ops[0], next(iter(self.exemptions)), self.contexts[0]
        witness = self.witness if (op, dtype, context) == first_case else ()
        return replace(self.exemptions[dtype], witness=witness)


def float_dtype(name: str) -> DType:
    dtype = formats.dtype_named(name)
    if dtype not in formats.FORMATS:
        raise UsageError(f"{dtype} is not a float dtype; a complex one follows its parts")
    return dtype


def _excused_dtypes(name: str) -> list[DType]:
    """A group leaves out the rare dtypes, so that a new format never gets an old excuse."""
    named = dtypes_named(name)
    return [dtype for dtype in named if len(named) == 1 or dtype not in formats.RARE]


def _excused_ops(name: str) -> list[Op]:
    """For the same reason, `convert` and `saturate` mean only the conversions to common floats."""
    named = catalog.members(name)
    return [op for op in named if len(named) == 1 or op.target in formats.COMMON_FLOATS]


def _evaluated_box(box: _Box, dtype: DType) -> dict[str, Ends]:
    """Evaluates for `dtype` each end of an interval that is a formula, such as "2 * tiny"."""

    def end(value: float | str) -> float:
        if not isinstance(value, str):
            return value
        if not formats.is_inexact(dtype):
            raise UsageError(f"an end of an interval of {dtype} must be a number, got {value!r}")
        no_operands = {"x": np.zeros((1, 1))}
        return float(models.parse(value, [], {}).estimate(no_operands, formats.format_of(dtype))[0])

    return {
        name: ends if isinstance(ends, str) else (end(ends[0]), end(ends[1]))
        for name, ends in box.items()
    }


def parse_deviation(
    table: DeviationTable, shared_models: Mapping[str, str], path: Path, key: str
) -> Deviation:
    with errors_prefixed(path, f"{key}.ops"):
        ops = [op for name in table.ops for op in _excused_ops(name)]
        if not ops:
            raise UsageError("name at least one op")
        if len({op.elementwise for op in ops}) > 1:
            raise UsageError("elementwise ops and ops on arrays need entries of their own")
    elementwise = ops[0].elementwise
    with errors_prefixed(path, f"{key}.dtypes"):
        dtypes = [dtype for name in table.dtypes for dtype in _excused_dtypes(name)]
        if not dtypes:
            raise UsageError("name at least one dtype")
        for op in ops:
            for dtype in dtypes:
                # A group of conversions may include one to this very dtype, which has no case.
                if len(ops) == 1 or op.target is None or op.target != dtype:
                    op.require([dtype])
    with errors_prefixed(path, f"{key}.region"):
        boxes = table.region if isinstance(table.region, list) else [table.region]
        regions = {
            dtype: InputRegion.parse([_evaluated_box(box, dtype) for box in boxes], dtype)
            for dtype in dtypes
        }
        arity = min(op.arity for op in ops)
        names = (*OPERANDS[:arity], "want") if elementwise else (*LAYOUT_QUANTITIES, "want")
        for condition in regions[dtypes[0]].conditions():
            if condition.name not in names:
                what = "operand" if elementwise and condition.name in OPERANDS else "quantity"
                raise UsageError(f"there is no {what} {condition.name}, only {', '.join(names)}")
    with errors_prefixed(path, f"{key}.contexts"):
        contexts = VALUE_CONTEXTS
        if table.contexts is not None:
            contexts = tuple(map(context_named, table.contexts))
    with errors_prefixed(path, f"{key}.attributes"):
        attributes = attributes_of(ops, table.attributes)
    scope = parse_scope(table, path, key)
    with errors_prefixed(path, f"{key}.faults"):
        faults = fault_kinds(table.faults)
    symptoms = {
        dtype: _symptom(table, shared_models, ops, dtype, f"{path}: {key}")
        if elementwise
        else _array_symptom(table, ops, dtype, f"{path}: {key}")
        for dtype in dtypes
    }
    with errors_prefixed(path, f"{key}.max_ulp"):
        max_ulp = 0.0 if symptoms[dtypes[0]] else checked_bound(table.max_ulp)  # type: ignore[arg-type]
        if not (max_ulp or faults or symptoms[dtypes[0]]):
            raise UsageError(
                "say how bad it is, with max_ulp, max_abs, max_rel, values, a model or faults"
            )
    with errors_prefixed(path, f"{key}.witness"):
        needed = table.witness or not (table.published or ops[0].rounded_product)
        witness = _witness(table.witness, ops[0], dtypes[0]) if needed else ()
    with errors_prefixed(path, f"{key}.cause"):
        if not table.cause.strip() and not table.published:
            raise UsageError("say why it happens")
    source = f"Published, not measured: {table.published}" if table.published else ""
    cause = " ".join(f"{table.cause} {source}".split())
    return Deviation(
        ops=tuple(op.name for op in ops),
        exemptions={
            dtype: Exemption(
                region=region,
                max_ulp=max_ulp,
                faults=faults,
                cause=cause,
                symptom=symptoms[dtype],
                attributes=attributes,
            )
            for dtype, region in regions.items()
        },
        contexts=contexts,
        scope=scope,
        witness=witness,
    )


def _witness(texts: Sequence[str], op: Op, dtype: DType) -> WitnessInput:
    if op.elementwise:
        if len(texts) != op.arity:
            raise UsageError(f"give one value for each of {op.name}'s {op.arity} operand(s)")
        return tuple(map(notation.parse, texts, op.operands(dtype)))
    if op.rounded_product:
        raise UsageError(f"{op.name} has no layouts to name, so its entries take no witness")
    if op.has_forms:
        return (Layout.parse(" ".join(texts)),)
    layouts = tuple(layout for layout in op.layouts if [str(layout)] == texts)
    if not layouts:
        raise UsageError(f'give one layout as a failure names it, such as "{op.layouts[0]}"')
    return layouts


def _array_symptom(
    table: DeviationTable, ops: Sequence[Op], dtype: DType, key: str
) -> ArraySymptom | None:
    names = [table.model] if isinstance(table.model, str) else table.model
    with errors_prefixed(f"{key}.model"):
        for name in names:
            if name not in LOWERINGS:
                raise unknown("model of an op on arrays", name, LOWERINGS)
            if any(op.name not in LOWERINGS[name].ops for op in ops):
                raise UsageError(f"{name} is a model of {', '.join(LOWERINGS[name].ops)} only")
    with errors_prefixed(f"{key}.ops"):
        is_exact, is_bounded = names or table.values, table.max_ulp or table.faults
        if table.max_abs or table.max_rel or table.model_dtype or (is_exact and is_bounded):
            raise UsageError(
                "an op on arrays takes `model` and `values`, or else `max_ulp` and `faults`"
            )
    with errors_prefixed(f"{key}.values"):
        values = [notation.parse(str(value), ops[0].result(dtype)) for value in table.values]
    return ArraySymptom(values=values, lowerings=names) if is_exact else None


def _symptom(
    table: DeviationTable,
    shared_models: Mapping[str, str],
    ops: Sequence[Op],
    dtype: DType,
    key: str,
) -> Symptom | None:
    """The symptom of an elementwise op, or None if the table has only `max_ulp` and `faults`."""
    given_limits = {name: limit for name in LIMITS if (limit := getattr(table, name))}
    texts = [table.model] if isinstance(table.model, str) else table.model
    if not (
        texts or table.values or given_limits.keys() - {"max_ulp"} or isinstance(table.max_ulp, str)
    ):
        return None
    result = ops[0].result(dtype)
    with errors_prefixed(f"{key}.ops"):
        if any(op.result(dtype) != result for op in ops):
            raise UsageError("their results differ in dtype, so give each an entry of its own")
        takes_model = formats.is_integer(result) and result == dtype
        if (given_limits or (texts and not takes_model)) and not formats.is_inexact(result):
            keys = "`model`, `values` or `faults`" if takes_model else "`values` or `faults`"
            raise UsageError(f"a result of {result} takes {keys}, and nothing else")
    dtypes = dict.fromkeys(OPERANDS[: min(op.arity for op in ops)], dtype) | {"want": result}
    names = [part for quantity in dtypes.items() for part in part_names(*quantity)]

    def model(text: str, parts: int, *extra_names: str) -> models.Model:
        parsed = models.parse(text, [*names, *extra_names], shared_models)
        if len(parsed.parts) != parts:
            raise UsageError(
                "the result must be " + ("one value" if parts == 1 else "a pair: real, imag")
            )
        return parsed

    limits: dict[str, float | models.Model] = {}
    for name, limit in given_limits.items():
        with errors_prefixed(f"{key}.{name}"):
            if not isinstance(limit, str) and not 0 < limit < math.inf:
                raise UsageError(f"it must be a positive, finite number or a formula, got {limit}")
            # A limit may look at the result, to tell rounding noise from other errors of its size.
            got = part_names("got", result)
            limits[name] = model(limit, 1, *got) if isinstance(limit, str) else limit
    with errors_prefixed(f"{key}.values"):
        values = tuple(notation.parse(str(value), result) for value in table.values)
    with errors_prefixed(f"{key}.model_dtype"):
        model_dtype = None if table.model_dtype is None else float_dtype(table.model_dtype)
    with errors_prefixed(f"{key}.model"):
        parsed = tuple(model(text, 2 if result.kind == "c" else 1) for text in texts)
    return Symptom(limits=limits, values=values, models=parsed, model_dtype=model_dtype)
