"""One record per op: the op, its exact meaning, its dtypes and its hard inputs."""

from typing import Any

from xla_ops.catalog import (
    arithmetic,
    bitwise,
    conversion,
    division,
    exponential,
    planar,
    predicates,
    special,
    trigonometric,
)
from xla_ops.catalog.record import Op
from xla_ops.errors import UsageError, unknown

_FAMILIES = (
    arithmetic,
    division,
    predicates,
    bitwise,
    exponential,
    trigonometric,
    special,
    planar,
    conversion,
)
OPS: dict[str, Op] = {op.name: op for family in _FAMILIES for op in family.OPS}


def _key(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


_NAMES = {_key(name): op.name for op in OPS.values() for name in (op.name, *op.aliases)}


def family(spec: Any) -> list[Op]:
    """All records of a function in `ops`, or of its name."""
    key = _key(spec) if isinstance(spec, str) else None
    return [op for op in OPS.values() if op.function is spec or _key(op.family) == key]


def lookup(spec: Any) -> Op | None:
    """The record for an op or its name; None for any other function."""
    if len(members := family(spec)) > 1:
        raise UsageError(
            f"{members[0].family} has a record for each dtype it gives: {', '.join(op.name for op in members)}"
        )
    if not isinstance(spec, str):
        return next((op for op in OPS.values() if op.function is spec), None)
    if _key(spec) not in _NAMES:
        raise unknown("op", spec, OPS)
    return OPS[_NAMES[_key(spec)]]


def find(spec: Any) -> Op:
    """The record for an op or its name."""
    op = lookup(spec)
    if op is None:
        raise unknown("op", getattr(spec, "__name__", spec), OPS)
    return op


def members(spec: Any) -> list[Op]:
    """The same, where `convert` stands for all of its records."""
    return family(spec) or [find(spec)]
