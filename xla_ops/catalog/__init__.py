"""One record per op: the op, its exact meaning, its dtypes and its hard inputs."""

from typing import Any

from xla_ops.catalog import arithmetic, exponential, predicates, special, trigonometric
from xla_ops.catalog.record import Op
from xla_ops.errors import unknown

_FAMILIES = (arithmetic, predicates, exponential, trigonometric, special)
OPS: dict[str, Op] = {op.name: op for family in _FAMILIES for op in family.OPS}


def _key(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


_NAMES = {_key(name): op.name for op in OPS.values() for name in (op.name, *op.aliases)}


def lookup(spec: Any) -> Op | None:
    """The record for an op or its name; None for any other function."""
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
