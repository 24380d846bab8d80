"""The integer operations of a formula.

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
    return _integer_op("add", [number(float(high << 32)), number(float(low))], np.dtype(np.int64))


def applied(name: str, args: Sequence[Expression], dtype: DType) -> Expression:
    """Applies the op of this name, or one of `PRIMITIVES`, to integers."""
    name, width = _OPS.get(name, name), formats.width(dtype)
    if name in _OF_UNSIGNED_BITS or name == "shift_right_arithmetic":
        sign = "u" if name in _OF_UNSIGNED_BITS else ""
        args = [wrapped(args[0], formats.dtype_named(f"{sign}int{width}")), *args[1:]]
        return wrapped(_integer_op(name, args, dtype), dtype)
    if name in _OF_BITS and formats.integer_range(dtype)[0] == 0:
        args = [wrapped(arg, dtype) for arg in args]
    result = _integer_op(name, args, dtype)
    return wrapped(result, dtype) if name in _WRAPPED else result


def wrapped(value: Expression, dtype: DType) -> Expression:
    return _integer_op("wrap", [value], dtype)


def cast(value: Expression, takes: DType, gives: DType) -> Expression:
    """A cast to an integer or a bool. A float out of the integer's range is left open."""
    if gives.kind == "b":
        return node("not_equal", value, ZERO)
    low, high = formats.integer_range(gives)
    if not formats.is_inexact(takes):
        fits = low <= formats.integer_range(takes)[0] and formats.integer_range(takes)[1] <= high
        return value if fits else wrapped(value, gives)
    truncated = node("select", node("less", value, ZERO), node("ceil", value), node("floor", value))
    inside = both(
        node("greater_equal", truncated, number(float(low))),
        node("less", truncated, number(float(high + 1))),
    )
    # An integer has no negative zero.
    return node("select", inside, node("add", truncated, ZERO), OPEN)


def _integer_op(name: str, args: Sequence[Expression], dtype: DType) -> Expression:
    return shared("integer", tuple(args), (name, dtype))


def _function(name: str, dtype: DType) -> Callable[..., Array]:
    """The operation, as a function on arrays of Python's integers."""
    (low, high), width = formats.integer_range(dtype), formats.width(dtype)
    without_record: dict[str, Callable[..., Any]] = {
        "wrap": lambda x: (x - low) % (high - low + 1) + low,
        "shift_right_logical": integers.right_shift,
        "shift_right_arithmetic": integers.right_shift,
        "population_count": np.frompyfunc(int.bit_count, 1, 1),
        "clz": np.frompyfunc(lambda x: width - x.bit_length(), 1, 1),
    }
    function = without_record.get(name) or catalog.ALL[name].integer
    assert function is not None
    return function


def exact(name: str, dtype: DType) -> Callable[..., Real]:
    function = _function(name, dtype)

    def evaluate(*args: Real) -> Real:
        operands = (np.array([integer(arg)], object) for arg in args)
        return reals.signed(arb(int(function(*operands)[0])))

    return evaluate


def integer(value: Real) -> int:
    if (number_in_ball := reals.ball(value).unique_fmpz()) is None:
        raise Undecided
    return int(number_in_ball)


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
