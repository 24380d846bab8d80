"""The cases that a config lists as unsupported: a backend may refuse these, and no others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance.deviations import GRADIENTS, dtypes_named, matches
from xla_ops.engine.targets import accuracy, processor
from xla_ops.engine.targets.elementwise import CONTEXTS
from xla_ops.errors import UsageError, unknown
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.precision._setting import MODES
from xla_ops.records.measurements import Result
from xla_ops.records.storage import naming

_CONTEXTS = (*CONTEXTS, *accuracy.MODES, *GRADIENTS, *MODES)


class UnsupportedTable(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    ops: list[str] | None = None
    dtypes: list[str] | None = None
    contexts: list[str] | None = None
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
    patterns: tuple[Sequence[str], ...]
    """For the device's kind, the backend, the system and the instruction set."""
    jax: SpecifierSet
    run: bool
    """False if the cases crash or hang the backend, so that they must not be tried."""
    reason: str

    def holds_on(self, jax_version: str, *names: str) -> bool:
        named = all(map(matches, names, self.patterns))
        return named and self.jax.contains(jax_version, prereleases=True)

    def covers(self, op: Op, dtype: DType, context: str) -> bool:
        # An entry without ops is about the dtypes themselves, so it covers conversions to them too.
        involved = {dtype} if self.ops else {dtype, op.result(dtype)}
        return (
            (not self.ops or op.name in self.ops)
            and (not self.dtypes or bool(involved & self.dtypes))
            and (not self.contexts or context in self.contexts)
        )


def parse(table: UnsupportedTable, path: Path, key: str) -> Unsupported:
    with naming(path, key):
        if [] in (table.ops, table.dtypes, table.contexts):
            raise UsageError("an empty list matches nothing. Leave the key out to match all")
        if not (table.ops or table.dtypes or table.contexts):
            raise UsageError("name the ops, the dtypes or the contexts that are unsupported")
    with naming(path, f"{key}.ops"):
        ops = [op for name in table.ops or () for op in catalog.members(name)]
    with naming(path, f"{key}.dtypes"):
        dtypes = [dtype for name in table.dtypes or () for dtype in dtypes_named(name)]
    with naming(path, f"{key}.contexts"):
        contexts = [_one_of(_CONTEXTS, "context", name) for name in table.contexts or ()]
    with naming(path, f"{key}.isas"):
        isas = [_one_of(processor.ISAS, "instruction set", name) for name in table.isas]
    with naming(path, f"{key}.jax"):
        versions = SpecifierSet(table.jax)
    with naming(path, f"{key}.reason"):
        if not table.reason.strip():
            raise UsageError("say why it is unsupported")
    return Unsupported(
        ops=frozenset(op.name for op in ops),
        dtypes=frozenset(dtypes),
        contexts=frozenset(contexts),
        patterns=(table.device_kinds, table.backends, table.systems, isas),
        jax=versions,
        run=table.run,
        reason=" ".join(table.reason.split()),
    )


def _one_of(choices: Sequence[str], what: str, name: str) -> str:
    for choice in choices:
        if choice.lower() == name.strip().lower():
            return choice
    raise unknown(what, name, choices)


def is_refused(result: Result) -> bool:
    """Whether a case fails because it was refused. No other failure has a `reason`."""
    return result.verdict == "fail" and bool(result.reason)


def draft(results: Sequence[Result]) -> Iterator[tuple[dict[str, list[str]], str]]:
    """The selectors and the reason of a few entries that cover the refused cases and no others.

    A dtype in which every case was refused gets one entry. The other cases are grouped by op,
    and ops that were refused in the same dtypes and contexts share an entry.
    """
    left = [*filter(is_refused, results)]
    for dtype in formats.DTYPES:
        involved = [r for r in results if _involves(r, dtype) and r.verdict != "skipped"]
        # A run of a single op says nothing of the dtype as a whole.
        is_lacking = all(map(is_refused, involved)) and len({r.op for r in involved}) > 1
        if is_lacking and (covered := [r for r in left if _involves(r, dtype)]):
            yield {"dtypes": [dtype.name]}, _reason(covered)
            left = [r for r in left if not _involves(r, dtype)]
    by_dtype: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in left:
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
    said = " ".join(str(refused[0].reason).splitlines()[:-1])
    return said if len(refused) == 1 else f"For {refused[0].id}, {said}"
