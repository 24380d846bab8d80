"""Finds, among traced steps, those that one function of JAX's made.

Most of them leave no call in a jaxpr. So each is traced alone, and its steps are looked for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xla_ops.domains.symbolic.expressions import Expression, in_order
from xla_ops.numbers.formats import DType


@dataclass(frozen=True)
class Call:
    takes: DType
    """That of its first operand."""
    gives: DType
    params: Mapping[str, Any]
    is_record: bool = False
    """Whether its name is that of a record of the catalogue, and not of a primitive."""
    output: int = 0


@dataclass(frozen=True)
class Pattern:
    name: str
    arity: int
    root: Expression
    call: Call


def replaced(root: Expression, patterns: Sequence[Pattern]) -> Expression:
    """With one step in the place of each match. The outermost and then the longest wins."""
    steps = [pattern for pattern in patterns if pattern.root.args]
    steps.sort(key=lambda pattern: -len(in_order(pattern.root)))
    new: dict[Expression, Expression] = {}
    for step in in_order(root) if steps else ():
        name, args, value = step.op, step.args, step.value
        for pattern in steps:
            if operands := _operands(pattern, step):
                name, args, value = pattern.name, operands, pattern.call
                break
        new[step] = Expression(name, tuple(new[arg] for arg in args), value)
    return new.get(root, root)


def _operands(pattern: Pattern, root: Expression) -> tuple[Expression, ...] | None:
    """The steps that stand for the pattern's inputs, if it ends in `root`."""
    bound: dict[int, Expression] = {}
    pairs, seen = [(pattern.root, root)], set()
    while pairs:
        pair = wanted, step = pairs.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if wanted.op == "input":
            first = bound.setdefault(wanted.value, step)
            if first is not step and not (step.op == "literal" and _alike(first, step)):
                return None
        elif _alike(wanted, step):
            pairs += zip(wanted.args, step.args, strict=True)
        else:
            return None
    return tuple(bound[i] for i in range(pattern.arity)) if len(bound) == pattern.arity else None


def _alike(a: Expression, b: Expression) -> bool:
    if (a.op, len(a.args)) != (b.op, len(b.args)):
        return False
    if a.op == "literal":
        return bool(a.value.dtype == b.value.dtype and a.value.tobytes() == b.value.tobytes())
    return bool(_settings(a.value) == _settings(b.value))


def _settings(call: Call) -> tuple[Any, ...]:
    plain = {k: v for k, v in call.params.items() if isinstance(v, int | np.dtype)}
    return call.gives, call.output, {k: v for k, v in plain.items() if k != "weak_type"}
