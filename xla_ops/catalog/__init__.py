"""The catalogue: one record for each op and each primitive, and their look-up by name or function.

An op's record gives its exact meaning, its dtypes and the inputs on which it tends to go wrong.
"""

from itertools import chain
from typing import Any

from xla_ops.catalog import (
    activations,
    arithmetic,
    arrays,
    bitwise,
    complex_functions,
    conversion,
    division,
    entropies,
    exponential,
    forms,
    hypergeometric,
    library,
    named_functions,
    numpy_functions,
    parametric,
    predicates,
    primitives,
    reductions,
    special,
    spellings,
    trigonometric,
)
from xla_ops.catalog.primitives import from_ops
from xla_ops.catalog.record import Op
from xla_ops.errors import UsageError, unknown
from xla_ops.program.primitives import PRIMITIVES, Primitive

_FAMILIES = (
    *(arithmetic, division, predicates, bitwise, exponential, trigonometric, special),
    *(complex_functions, conversion, arrays, reductions, forms),
    *(numpy_functions, activations, entropies, named_functions, parametric, hypergeometric),
)
ALL: dict[str, Op] = {}


def register(record: Op | Primitive) -> None:
    """Makes a record known to `measure`, `compare`, `explain`, `check` and `precision`."""
    if isinstance(record, Op):
        ALL[record.name] = record
    for primitive in from_ops.records(record) if isinstance(record, Op) else [record]:
        PRIMITIVES[primitive.name] = primitive


# A primitive's own record comes last, since it wins over that of an op with the same name.
for _record in chain(*(family.OPS for family in _FAMILIES), primitives.RECORDS):
    register(_record)


def elementwise() -> list[Op]:
    return [op for op in ALL.values() if op.elementwise]


def key(name: str) -> str:
    """What all the spellings of a name have in common."""
    return name.strip().lower().replace("_", "").replace("-", "")


def named(spec: Any) -> Any:
    """The function of JAX's that a dotted name stands for. Anything else stays as it is."""
    if not isinstance(spec, str) or "." not in spec:
        return spec
    path = library.full_path(spec.strip())
    if path.startswith("jax.") and callable(function := library.resolved(path)):
        return function
    return spec


def members(spec: Any) -> list[Op]:
    """The records for an op or its name: one, or several for `convert`. None for other functions."""
    if isinstance(spec, str) and spec in ALL:
        return [ALL[spec]]
    if not isinstance(function := named(spec), str):
        by_function = [op for op in ALL.values() if op.function is function]
        if by_function or not isinstance(spec, str):
            return by_function
        # A spelling's name stands for the op that it means.
        if isinstance(meaning := spellings.meaning_of(function), str):
            return [ALL[meaning]]
    records = [
        op
        for op in ALL.values()
        if key(spec) in map(key, (op.name, op.path or op.listed_as or op.family, *op.aliases))
    ]
    if not records:
        raise unknown(
            "op", spec, [*ALL, *(op.path for op in ALL.values() if op.path and "." in spec)]
        )
    return records


def namesakes(spec: object) -> list[Op]:
    """The ops whose function has this name although they are listed under another, as `max` is."""
    wanted = key(spec) if isinstance(spec, str) else None
    return [op for op in ALL.values() if op.listed_as and not op.path and key(op.family) == wanted]


def lookup(spec: object) -> Op | None:
    """The record for an elementwise op or its name; None for any other function."""
    records = members(spec)
    if len(records) > 1 and records[0].output is None:
        raise UsageError(
            f"{records[0].family} has a record for each dtype it gives: {', '.join(op.name for op in records)}"
        )
    if records and not records[0].elementwise:
        name = records[0].name
        kind = (
            "a structural op, with no single function"
            if records[0].has_forms
            else "not elementwise"
        )
        raise UsageError(
            f"{name} is {kind}; it is measured by `xla-ops check --op {name}`. "
            "Compare a function of arrays with its formula using `xla_ops.compare`"
        )
    return records[0] if records else None


def find(spec: object) -> Op:
    """The record for an elementwise op or its name."""
    op = lookup(spec)
    if op is None:
        raise UsageError(f"{getattr(spec, '__name__', spec)} is not an op")
    return op
