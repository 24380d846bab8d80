"""Integer steps of a formula.

Arithmetic never overflows on the way. A value wraps only where its bits are asked for: in a
narrowing cast, in a left shift, in an op on the bits of an unsigned integer, and at the end.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from flint import arb

from xla_ops import catalog
from xla_ops.domains.symbolic.expressions import OPEN, ZERO, Expression, both, node, number, shared
from xla_ops.numbers import formats, integers, intervals, reals
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.intervals import Interval
from xla_ops.numbers.reals import Real, Undecided

_EXACT_BELOW = 2**53
_OPS = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "bitwise_not"}
_OPS |= {"shift_left": "left_shift"}
_OF_UNSIGNED_BITS = ("shift_right_logical", "population_count", "clz")
PRIMITIVES = {*_OPS, *_OF_UNSIGNED_BITS, "shift_right_arithmetic"}
_OF_BITS = {*_OPS.values(), "right_shift"}
_WRAPPED = {"left_shift", "bitwise_not", "pow", "jnp.power", "shift_right_logical"}


def constant(value: int) -> Expression:
    if abs(value) < _EXACT_BELOW:
        return number(float(value))
    high, low = divmod(value, 1 << 32)
    return _step("add", [number(float(high << 32)), number(float(low))], np.dtype(np.int64))


def applied(name: str, args: Sequence[Expression], dtype: DType) -> Expression:
    """A record or one of `PRIMITIVES`."""
    name, width = _OPS.get(name, name), formats.width(dtype)
    if name in _OF_UNSIGNED_BITS or name == "shift_right_arithmetic":
        sign = "u" * (name in _OF_UNSIGNED_BITS)
        args = [wrapped(args[0], formats.dtype_named(f"{sign}int{width}")), *args[1:]]
        return wrapped(_step(name, args, dtype), dtype)
    if name in _OF_BITS and formats.integer_range(dtype)[0] == 0:
        args = [wrapped(arg, dtype) for arg in args]
    result = _step(name, args, dtype)
    return wrapped(result, dtype) if name in _WRAPPED else result


def wrapped(value: Expression, dtype: DType) -> Expression:
    return _step("wrap", [value], dtype)


def cast(value: Expression, takes: DType, gives: DType) -> Expression:
    """To an integer or a bool. A float out of the integer's range is left open."""
    if gives.kind == "b":
        return node("not_equal", value, ZERO)
    low, high = formats.integer_range(gives)
    if not formats.is_inexact(takes):
        holds = low <= formats.integer_range(takes)[0] and formats.integer_range(takes)[1] <= high
        return value if holds else wrapped(value, gives)
    cut = node("select", node("less", value, ZERO), node("ceil", value), node("floor", value))
    inside = both(
        node("greater_equal", cut, number(float(low))), node("less", cut, number(float(high + 1)))
    )
    # An integer has no negative zero.
    return node("select", inside, node("add", cut, ZERO), OPEN)


def _step(name: str, args: Sequence[Expression], dtype: DType) -> Expression:
    return shared("whole", tuple(args), (name, dtype))


def _function(name: str, dtype: DType) -> Callable[..., Array]:
    """On arrays of Python's integers."""
    (low, high), width = formats.integer_range(dtype), formats.width(dtype)
    own: dict[str, Callable[..., Any]] = {
        "wrap": lambda x: (x - low) % (high - low + 1) + low,
        "shift_right_logical": integers.right_shift,
        "shift_right_arithmetic": integers.right_shift,
        "population_count": np.frompyfunc(int.bit_count, 1, 1),
        "clz": np.frompyfunc(lambda x: width - x.bit_length(), 1, 1),
    }
    function = own.get(name) or catalog.ALL[name].integer
    assert function is not None
    return function


def exact(name: str, dtype: DType) -> Callable[..., Real]:
    function = _function(name, dtype)

    def step(*args: Real) -> Real:
        operands = (np.array([integer(arg)], object) for arg in args)
        return reals.signed(arb(int(function(*operands)[0])))

    return step


def integer(value: Real) -> int:
    if (found := reals.ball(value).unique_fmpz()) is None:
        raise Undecided
    return int(found)


def enclosed(name: str, dtype: DType, *args: Interval) -> Interval:
    """Exact where float64 holds the operands and the result, and otherwise unknown."""
    known = reduce(np.logical_and, (a.exact & (np.abs(a.low) < _EXACT_BELOW) for a in args))
    operands = (np.atleast_1d(np.where(known, a.low, 1)).astype(np.int64) for a in args)
    result = _function(name, dtype)(*(operand.astype(object) for operand in operands))
    value = np.clip(result + 0, -_EXACT_BELOW, _EXACT_BELOW).astype(np.float64)
    smooth = reduce(np.logical_and, (arg.smooth for arg in args))
    return intervals.select(
        ~(known & (np.abs(value) < _EXACT_BELOW)),
        intervals.UNKNOWN,
        intervals.between(value, value, smooth=smooth),
    )
