"""Restores the literals that a trace in a narrow dtype has rounded.

A literal is the number in the same place of the float64 trace, if that rounds to it. Otherwise it
depends on the dtype. Then it is the one number in the formula's code that rounds to it, as for
`1e-3 if x.dtype == float16 else 1e-6`, or else its own value, as for `finfo(x.dtype).eps`.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from xla_ops.domains.symbolic.domain import literal
from xla_ops.domains.symbolic.expressions import CONSTANTS
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32, FLOAT64, DType
from xla_ops.program.patterns import Dataflow
from xla_ops.program.program import Constant, Variable

_LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "xla_ops")
_WELL_KNOWN = [
    sign * float(value()) * 2.0**power
    for value in CONSTANTS.values()
    for power in range(-8, 9)
    for sign in (1, -1)
]


def as_written(
    function: Callable[..., Any], flow: Dataflow, wide: Dataflow | None, dtypes: Sequence[DType]
) -> Callable[[Constant], complex]:
    """The value of each literal of a formula. `wide` is the float64 trace, if there is one."""
    twins = _twins(flow, wide) if wide else {}
    unrounded = map(literal, filter(_is_unrounded, _constants(wide) if wide else ()))
    in_wide = {value for value in unrounded if isinstance(value, float)}
    floats = [dtype for dtype in dtypes if dtype in formats.FORMATS]
    in_code = functools.cache(lambda: {s * n for n in _numbers(function) for s in (1, -1)})

    def value_of(constant: Constant) -> Any:
        value, dtype = literal(constant), np.asarray(constant.value).dtype
        if dtype.kind == "c":
            wider = (literal(twin) for twin in twins.get(constant, ()))
            return next((complex(z) for z in wider if dtype.type(z) == value), value)
        if dtype not in formats.FORMATS or set(dtypes) == {dtype} == {FLOAT64}:
            return value
        value = value.real

        def matching(numbers: Any) -> set[float]:
            return _that_round_to(value, list(numbers), [dtype, *floats])

        if found := matching(map(literal, twins.get(constant, ()))):
            if value not in found and found <= in_code():
                # A branch on the dtype may choose between numbers that round alike.
                found |= matching(n for n in in_code() if not {n, -n} & in_wide) - {value}
        elif dtype != FLOAT64:
            found = matching(in_code() | in_wide)
            if not found and dtype == FLOAT32:
                found = set(sorted(_that_round_to(value, _WELL_KNOWN, [dtype]))[:1])
            if abs(math.frexp(value)[0]) in (0, 0.5):
                # JAX's own functions are full of these.
                found.add(value)
        if len(found) > 1:
            raise UsageError(
                f"the formula depends on its dtype, and its literal {value} in {dtype} could be "
                f"{' or '.join(map(str, sorted(found)))}. Write a formula for this dtype alone"
            )
        return found.pop() if found else value

    return value_of


@np.errstate(all="ignore")
def _that_round_to(value: float, numbers: list[float], dtypes: Sequence[DType]) -> set[float]:
    exact = np.array(numbers, np.float64)
    match = np.zeros(exact.shape, bool)
    for dtype in dtypes:
        # With x64 off, JAX may round to float32 first.
        for source in (exact, exact.astype(FLOAT32)):
            rounded = source.astype(dtype).astype(FLOAT64)
            match |= formats.identical(rounded, np.array(value))
    return {math.nan if math.isnan(number) else number for number in exact[match].tolist()}


def _constants(flow: Dataflow) -> list[Constant]:
    operands = (each for equation in flow.program.equations for each in equation.operands)
    return [each for each in (*operands, flow.result) if isinstance(each, Constant)]


def _is_unrounded(constant: Constant) -> bool:
    dtype = np.asarray(constant.value).dtype
    return constant.size == 1 and (formats.needs_x64(dtype) or dtype.kind in "iu")


def _twins(flow: Dataflow, wide: Dataflow) -> dict[Variable, list[Constant]]:
    """The float64 literals that stand where each literal does, as far as the two traces agree."""
    twins: dict[Variable, list[Constant]] = {}
    pending, seen = [(flow.result, wide.result)], set()
    while pending:
        pair = ours, theirs = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        first, second = flow.producers.get(ours), wide.producers.get(theirs)
        if first and second:
            if (first.name, len(first.operands)) == (second.name, len(second.operands)):
                pending += zip(flow.operands(first), wide.operands(second), strict=True)
        elif isinstance(ours, Constant) and isinstance(theirs, Constant) and _is_unrounded(theirs):
            twins.setdefault(ours, []).append(theirs)
    return twins


def _numbers(function: Any) -> Iterator[float]:
    """The numbers in a function's code, and in all that it names."""
    stack, seen = [function], {}
    while stack:
        if id(item := stack.pop()) not in seen:
            seen[id(item)] = item
            if isinstance(item, float) or (type(item) is int and abs(item) < 2**1000):
                yield float(item)
            stack += _parts(item)


def _parts(item: Any) -> list[Any]:
    if isinstance(item, dict | tuple | list):
        return [*(item.values() if isinstance(item, dict) else item)]
    if isinstance(item, CodeType):
        return [item.co_consts]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, MethodType):
        return [item.__func__, getattr(item.__self__, "__dict__", None)]
    if not callable(item) or isinstance(item, type):
        return []
    if hasattr(item, "__wrapped__"):
        return [item.__wrapped__]
    if not isinstance(item, FunctionType):
        return [item.__call__] if isinstance(item.__call__, MethodType) else []
    parts = [item.__code__, item.__defaults__, item.__kwdefaults__]
    if str(item.__module__).partition(".")[0] in _LIBRARIES:
        return parts
    for cell in item.__closure__ or ():
        with suppress(ValueError):
            parts.append(cell.cell_contents)
    names, spaces = set(_names(item.__code__)), [item.__globals__]
    for space in spaces:
        for value in (space[name] for name in names.intersection(space)):
            parts.append(value)
            if isinstance(value, ModuleType) and not any(vars(value) is s for s in spaces):
                spaces.append(vars(value))
    return parts


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from _names(const)
