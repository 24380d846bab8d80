"""The keys that say which cases and which machines an entry of a config applies to.

Known deviations and unsupported cases share these keys. They name dtypes and contexts, and their
`Scope` narrows them to some versions of jax and some kinds of machine.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Protocol

from packaging.specifiers import SpecifierSet

from xla_ops.catalog.record import Op
from xla_ops.engine.metrics.regions import OPERANDS
from xla_ops.engine.targets import accuracy, processor
from xla_ops.engine.targets.elementwise import CONTEXTS
from xla_ops.errors import UsageError, unknown
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.precision._setting import MODES
from xla_ops.records.storage import errors_prefixed

# The contexts that judge the derivative in one operand, and those that judge the op's own value.
GRADIENTS = tuple(f"grad_{name}" for name in OPERANDS)
VALUE_CONTEXTS = (*CONTEXTS, "fused", *accuracy.MODES, *MODES)

_DTYPE_GROUPS = {
    "default": formats.DTYPES,
    "narrow": tuple(d for d in formats.FORMATS if formats.width(d) <= 16),
    "complex": formats.COMPLEXES,
}


class _ScopeKeys(Protocol):
    device_kinds: list[str]
    backends: list[str]
    systems: list[str]
    isas: list[str]
    jax: str


@dataclass(frozen=True)
class Scope:
    jax: SpecifierSet
    patterns: tuple[Sequence[str], ...]
    """The patterns for the device's kind, the backend, the system and the instruction set."""

    def includes(self, jax_version: str, *names: str) -> bool:
        """`names` come in the order of `patterns`. Those left off the end are not tested."""
        names_match = all(map(matches, names, self.patterns))
        return names_match and self.jax.contains(jax_version, prereleases=True)


def parse_scope(table: _ScopeKeys, path: Path, key: str) -> Scope:
    with errors_prefixed(path, f"{key}.isas"):
        isas = [_one_of(processor.ISAS, "instruction set", name) for name in table.isas]
    with errors_prefixed(path, f"{key}.jax"):
        versions = SpecifierSet(table.jax)
    return Scope(versions, (table.device_kinds, table.backends, table.systems, isas))


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether `name` fits a shell pattern, in either case. With no patterns, every name fits."""
    return not patterns or any(fnmatch(name.lower(), pattern.lower()) for pattern in patterns)


def dtypes_named(name: str) -> tuple[DType, ...]:
    """The dtypes of a group such as "narrow", or else the one dtype of that name."""
    return _DTYPE_GROUPS.get(name.strip().lower()) or (formats.dtype_named(name),)


def attributes_of(ops: Sequence[Op], attributes: Sequence[str]) -> tuple[str, ...]:
    """The attributes that narrow an entry to some forms of these ops. See `Layout.has`."""
    if attributes and not (ops and all(op.has_forms for op in ops)):
        raise UsageError("only an entry for structural ops, such as pad, has attributes")
    cleaned = tuple(" ".join(attribute.split()) for attribute in attributes)
    for attribute in cleaned:
        if not re.fullmatch(r"(not )?[a-z_]+( ?=.+| ?< ?0)?", attribute):
            raise UsageError(
                f'write "name", "name=value", "name<0" or "not name", and not {attribute!r}'
            )
    return cleaned


def context_named(name: str) -> str:
    return _one_of((*VALUE_CONTEXTS, *GRADIENTS), "context", name)


def _one_of(choices: Sequence[str], what: str, name: str) -> str:
    for choice in choices:
        if choice.lower() == name.strip().lower():
            return choice
    raise unknown(what, name, choices)
