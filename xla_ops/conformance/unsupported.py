"""The cases that a config lists as unsupported. A backend may refuse these, and no others.

A case is *refused* if the compiler rejects it or the device lacks its dtype. That is a failure
unless an `[[unsupported]]` table covers the case. This module parses those tables for
`config.load`, and drafts new ones from a run's refusals for `check --suggest-config`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance.selectors import (
    Scope,
    attributes_of,
    context_named,
    dtypes_named,
    parse_scope,
)
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.records.results import Result
from xla_ops.records.storage import errors_prefixed


class UnsupportedTable(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    ops: list[str] | None = None
    dtypes: list[str] | None = None
    contexts: list[str] | None = None
    attributes: list[str] = []
    device_kinds: list[str] = []
    backends: list[str] = []
    systems: list[str] = []
    isas: list[str] = []
    jax: str = ""
    run: bool = True
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Unsupported:
    """One entry. An empty set of ops, dtypes or contexts stands for all of them."""

    ops: frozenset[str]
    dtypes: frozenset[DType]
    contexts: frozenset[str]
    attributes: tuple[str, ...]
    """If there are any, it lists only such forms of a structural op. Those are never tried."""
    scope: Scope
    run: bool
    """False if the cases crash or hang the backend, so that they must not be tried."""
    reason: str

    def covers(self, op: Op, dtype: DType, context: str) -> bool:
        # An entry without ops is about the dtypes themselves, so it covers conversions to them too.
        involved = {dtype} if self.ops else {dtype, op.result(dtype)}
        return (
            (not self.ops or op.name in self.ops)
            and (not self.dtypes or bool(involved & self.dtypes))
            and (not self.contexts or context in self.contexts)
        )


def parse(table: UnsupportedTable, path: Path, key: str) -> Unsupported:
    with errors_prefixed(path, key):
        if [] in (table.ops, table.dtypes, table.contexts):
            raise UsageError("an empty list matches nothing. Leave the key out to match all")
        if not (table.ops or table.dtypes or table.contexts):
            raise UsageError("name the ops, the dtypes or the contexts that are unsupported")
    with errors_prefixed(path, f"{key}.ops"):
        ops = [op for name in table.ops or () for op in catalog.members(name)]
    with errors_prefixed(path, f"{key}.dtypes"):
        dtypes = [dtype for name in table.dtypes or () for dtype in dtypes_named(name)]
    with errors_prefixed(path, f"{key}.contexts"):
        contexts = [context_named(name) for name in table.contexts or ()]
    with errors_prefixed(path, f"{key}.attributes"):
        attributes = attributes_of(ops, table.attributes)
    scope = parse_scope(table, path, key)
    with errors_prefixed(path, f"{key}.reason"):
        if not table.reason.strip():
            raise UsageError("say why it is unsupported")
    return Unsupported(
        ops=frozenset(op.name for op in ops),
        dtypes=frozenset(dtypes),
        contexts=frozenset(contexts),
        attributes=attributes,
        scope=scope,
        run=table.run,
        reason=" ".join(table.reason.split()),
    )


def is_refused(result: Result) -> bool:
    """Whether a case fails because it was refused. No other failure has a `reason`."""
    return result.verdict == "fail" and bool(result.reason)


def draft(results: Sequence[Result]) -> Iterator[tuple[dict[str, list[str]], str]]:
    """The selectors and the reason of a few entries that cover the refused cases and no others.

    A dtype in which every case was refused gets one entry. The other cases are grouped by op,
    and ops that were refused in the same dtypes and contexts share an entry.
    """
    remaining = [result for result in filter(is_refused, results) if not result.drafts]
    for result in filter(is_refused, results):
        if result.drafts:
            case = {"ops": [result.op], "dtypes": [result.dtype], "contexts": [result.context]}
            yield case | {"attributes": [*result.drafts]}, _reason([result])
    for dtype in formats.DTYPES:
        involved = [r for r in results if _involves(r, dtype) and r.verdict != "skipped"]
        # A run of a single op says nothing of the dtype in general.
        is_lacking = all(map(is_refused, involved)) and len({r.op for r in involved}) > 1
        if is_lacking and (covered := [r for r in remaining if _involves(r, dtype)]):
            yield {"dtypes": [dtype.name]}, _reason(covered)
            remaining = [r for r in remaining if not _involves(r, dtype)]
    by_dtype: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in remaining:
        by_dtype[result.op, result.dtype].append(result)
    by_op: dict[tuple[str, tuple[str, ...]], list[Result]] = defaultdict(list)
    for (op, name), refused in by_dtype.items():
        tried = [r for r in results if (r.op, r.dtype) == (op, name) and r.verdict != "skipped"]
        contexts = () if len(tried) == len(refused) else tuple(r.context for r in refused)
        by_op[op, contexts] += refused
    shared: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Result]] = defaultdict(list)
    for (_, contexts), refused in by_op.items():
        shared[tuple(dict.fromkeys(r.dtype for r in refused)), contexts] += refused
    for (dtypes, contexts), refused in shared.items():
        selectors = {"ops": [*dict.fromkeys(r.op for r in refused)], "dtypes": [*dtypes]}
        if contexts:
            selectors["contexts"] = [*contexts]
        yield selectors, _reason(refused)


def _involves(result: Result, dtype: DType) -> bool:
    operand = formats.dtype_named(result.dtype)
    return dtype in (operand, catalog.ALL[result.op].result(operand))


def _reason(refused: Sequence[Result]) -> str:
    """What the backend said of the first case, without the advice that follows it."""
    message = " ".join(str(refused[0].reason).splitlines()[:-1])
    return message if len(refused) == 1 else f"For {refused[0].id}, {message}"
