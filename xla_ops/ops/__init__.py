"""Jitted XLA computations with stated meanings.

Each works called directly and under `jit`, `vmap` and `grad`. Operands broadcast and must have one
dtype, which a Python scalar takes from the array beside it. Nothing is promoted or narrowed.
"""

from xla_ops.ops._arithmetic import (
    abs,
    add,
    ceil,
    div,
    floor,
    maximum,
    minimum,
    mul,
    neg,
    round,
    sign,
    sub,
)
from xla_ops.ops._elementary import atan2, cos, erf, exp, log, pow, sin, tanh
from xla_ops.ops._predicates import (
    equal,
    greater,
    greater_equal,
    is_finite,
    less,
    less_equal,
    not_equal,
)

__all__ = [
    "abs",
    "add",
    "atan2",
    "ceil",
    "cos",
    "div",
    "equal",
    "erf",
    "exp",
    "floor",
    "greater",
    "greater_equal",
    "is_finite",
    "less",
    "less_equal",
    "log",
    "maximum",
    "minimum",
    "mul",
    "neg",
    "not_equal",
    "pow",
    "round",
    "sign",
    "sin",
    "sub",
    "tanh",
]
