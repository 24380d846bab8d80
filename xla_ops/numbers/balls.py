"""Evaluates a function in Arb, raising the precision until its rounding is decided.

`Reference.settle` calls this with a function's exact form. Arb computes with *balls*: a midpoint
and a radius that enclose the exact value. Where a ball is too wide to say how its value rounds,
`Undecided` is raised, and that input is tried again at the next of `PRECISIONS`.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx

from xla_ops.numbers import reals
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.reals import Undecided

# The last is enough for hypot(1e308, 1e-323), whose second operand first shows after 4,200 bits.
PRECISIONS = (128, 640, 2400, 5120)
# A ball is rounded only if it is accurate to this many bits beyond the format's precision.
_GUARD_BITS = 40
# Stands for a distance, in ULPs, that is known not to be zero but is too small to matter.
_EPSILON_ULPS = 2.0**-200
_INTEGERS = (int, np.integer, np.bool_)
_lock = threading.RLock()


class _Rounded(NamedTuple):
    """One value, in the terms of the fields of `ExactValues`."""

    units: float
    residue: float
    ulp: float
    margin: float = 0.0
    either_sign: bool = False


_UNDECIDED = _Rounded(math.nan, 0.0, 1.0, margin=math.inf)
# A row with no accuracy, which `_round_easy_cases` leaves to `_round`.
_SKIPPED = (0.0, 0.0, 0.0)


@contextmanager
def precision(bits: int) -> Iterator[None]:
    # Arb's working precision belongs to the process, not to a thread.
    with _lock, ctx.workprec(bits):
        yield


def _as_reals(operand: Array) -> list[object]:
    """Converts each element to a `Real`, or to a pair of them if it is complex."""
    if operand.dtype.kind == "c":
        return [*zip(_as_reals(operand.real), _as_reals(operand.imag), strict=True)]
    if operand.dtype.kind == "f":
        return [arb(x) if x and x - x == 0 else x for x in operand.tolist()]
    # A float would lose the low bits of a 64-bit integer.
    return [arb(x) if isinstance(x, int) and x else reals.lift(float(x)) for x in operand.tolist()]


def evaluate(
    function: Callable[..., object],
    operands: Sequence[Array],
    decide: Callable[[Any, bool], Any],
    precisions: Sequence[int] = PRECISIONS,
) -> list[Any]:
    """Returns `decide(function(*input), is_last_try)` for each input, or None if undecided."""
    inputs = list(zip(*map(_as_reals, operands), strict=True))
    results: list[Any] = [None] * len(inputs)
    pending: Sequence[int] = range(len(inputs))
    for bits in precisions:
        retry = []
        with precision(bits):
            for index in pending:
                try:
                    results[index] = decide(function(*inputs[index]), bits == PRECISIONS[-1])
                except Undecided:
                    retry.append(index)
        pending = retry
    return results


def settle(
    function: Callable[..., object],
    operands: Sequence[Array],
    fmt: FloatFormat,
    *,
    parts: int,
    bounds: tuple[float, float],
    thorough: bool,
) -> ExactValues:
    """Returns the exact values of a function whose results lie within `bounds`.

    `parts` is 2 for complex results and otherwise 1. A value such as sin(1e-300) lies extremely
    near a float, and only if `thorough` is the precision raised to learn on which side.
    """

    def rounded(value: Any, is_last_try: bool) -> list[_Rounded]:
        return [_round(part, fmt, bounds, is_last_try, thorough) for part in split(value)]

    def split(value: Any) -> Sequence[Any]:
        return value if parts == 2 else (value,)

    first_tries = evaluate(function, operands, lambda value, _: split(value), PRECISIONS[:1])
    with precision(PRECISIONS[0]):
        values = [part for row in first_tries for part in row or [None] * parts]
        table, easy = _round_easy_cases(values, fmt, thorough)
        slow, rows, undecided = np.flatnonzero(~easy).tolist(), [], set()
        for index in slow:
            try:
                rows.append(_round(values[index], fmt, bounds, False, thorough))
            except Undecided:
                rows.append(_UNDECIDED)
                undecided.add(index // parts)
    table[slow] = _stacked(rows)
    table, retried = table.reshape(-1, parts, len(_Rounded._fields)), sorted(undecided)
    later_tries = evaluate(function, [x[retried] for x in operands], rounded, PRECISIONS[1:])
    rows = [part for row in later_tries for part in row or [_UNDECIDED] * parts]
    table[retried] = _stacked(rows).reshape(-1, *table.shape[1:])
    units, residue, ulp, margin, either_sign = np.ascontiguousarray(table.T)
    with np.errstate(all="ignore"):
        want = units * ulp
    return ExactValues(
        want=want,
        ulp=ulp,
        units=units,
        residue=residue,
        margin=margin,
        either_sign=either_sign != 0,
    ).fitted(fmt)


def _stacked(rows: Sequence[_Rounded]) -> Array:
    return np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, len(_Rounded._fields))


@np.errstate(all="ignore")
def _round_easy_cases(
    values: Sequence[Any], fmt: FloatFormat, thorough: bool
) -> tuple[Array, Array]:
    """Does the work of `_round` in NumPy, which is faster, and says for which values that is valid.

    Each ball is read as the sum of two floats. The easy ones are accurate, well inside the format's
    range, and either exact or away from a tie and from a power of two. Zeros, infinities and NaN are
    easy too.
    """
    flat: list[float] = []
    for value in values:
        if type(value) is arb:
            first = float(value)
            bits = math.inf if value.is_exact() else value.rel_accuracy_bits()
            flat += first, float(value - first), bits
        elif type(value) is float:
            flat += value, 0.0, math.nan
        else:
            flat += _SKIPPED
    high, low, accuracy = np.array(flat, np.float64).reshape(-1, 3).T.copy()
    ulp = fmt.ulp(high)
    units = np.rint(high / ulp)
    residue = (high / ulp - units) + low / ulp
    # An exact ball has at most the working precision, so its second float does not underflow.
    exact = np.isinf(accuracy) & (residue == 0)
    near = np.abs(residue) < 2.0 ** (4 - _GUARD_BITS)
    at_edge = np.abs(np.frexp(units)[0]) == 0.5
    easy = (accuracy >= fmt.precision + _GUARD_BITS) & (np.abs(residue) < 0.5 - 2.0**-30)
    easy &= (np.abs(high) > max(fmt.tiny, 2.0**-800)) & (np.abs(high) < fmt.max)
    easy &= exact | ~(at_edge | (near & thorough))
    margin = (near & ~exact) * 2.0 ** (5 - _GUARD_BITS)
    table, is_special = (
        np.stack([units, residue, ulp, margin, np.zeros(ulp.size)], axis=1),
        np.isnan(accuracy),
    )
    table[is_special] = _Rounded(0.0, 0.0, fmt.smallest)
    table[is_special, 0] = high[is_special]
    return table, easy | is_special


def _round(
    value: Any,
    fmt: FloatFormat,
    bounds: tuple[float, float],
    is_last_try: bool,
    thorough: bool,
) -> _Rounded:
    """Rounds one value in integer arithmetic, or raises `Undecided` if its ball is too wide."""
    if value is None:
        raise Undecided
    if isinstance(value, _INTEGERS):
        value = arb(int(value))
    if isinstance(value, float):
        return _Rounded(value, 0.0, fmt.smallest, either_sign=isinstance(value, reals.EitherSign))
    accuracy = value.rel_accuracy_bits()
    if accuracy < fmt.precision + _GUARD_BITS or value.is_zero():
        return _round_out_of_range(value, fmt, bounds, is_last_try)

    mantissa, exponent = map(int, value.mid().man_exp())
    sign, mantissa = (1.0, mantissa) if mantissa > 0 else (-1.0, -mantissa)
    binade = mantissa.bit_length() + exponent - 1
    if not fmt.emin - fmt.precision - 100 < binade <= fmt.emax + 2:
        return _round_out_of_range(value, fmt, bounds, is_last_try)

    # Find the nearest value or tie, `halves` half-ULPs from zero, and the `excess` over it.
    quantum = min(max(binade, fmt.emin), fmt.emax) - fmt.precision + 1
    shift = quantum - 1 - exponent
    if shift < 1:
        mantissa, shift = mantissa << (1 - shift), 1
    halves = (mantissa + (1 << (shift - 1))) >> shift
    excess = mantissa - (halves << shift)
    offset = math.ldexp(excess / (1 << shift), -1)
    if not value.is_exact() and abs(excess) <= mantissa >> max(accuracy - 2, 0):
        if not thorough and halves % 2 == 0 and halves & (halves - 1):
            return _Rounded(
                sign * (halves // 2), 0.0, 2.0**quantum, margin=2.0 ** (4 - _GUARD_BITS)
            )
        offset = sign * _side(value, arb((int(sign) * halves, quantum - 1)), bounds, is_last_try)
    elif excess and not offset:
        offset = _EPSILON_ULPS if excess > 0 else -_EPSILON_ULPS

    if offset < 0 and halves == 1 << fmt.precision and binade > fmt.emin:
        halves, quantum = 2 * halves, quantum - 1
    elif offset >= 0 and halves == 2 << fmt.precision and binade < fmt.emax:
        halves, quantum = halves // 2, quantum + 1
    if (halves, offset) >= (4 << fmt.precision, 0):
        return _Rounded(sign * math.inf, 0.0, 2.0**quantum)
    units = halves // 2
    if halves % 2 and (offset > 0 or (offset == 0 and units % 2)):
        units += 1
    return _Rounded(sign * units, sign * ((halves - 2 * units) / 2 + offset), 2.0**quantum)


def _side(value: arb, point: arb, bounds: tuple[float, float], is_last_try: bool) -> float:
    """Returns a tiny offset, or zero, for the side of `point` on which the ball's exact value lies."""
    # No precision separates tanh(1e30) from 1, but tanh's range does.
    if point == bounds[0]:
        return _EPSILON_ULPS
    if point == bounds[1]:
        return -_EPSILON_ULPS
    if isinstance(value, reals.Beside) and value.side and point == value.anchor:
        return value.side * _EPSILON_ULPS
    # Nor does any separate log10(1000) from 3, since they are equal.
    if is_last_try and value.rel_accuracy_bits() > PRECISIONS[1]:
        return 0.0
    raise Undecided


@cache
def _power_of_two(exponent: int) -> arb:
    return arb((1, exponent))


def _round_out_of_range(
    value: arb, fmt: FloatFormat, bounds: tuple[float, float], is_last_try: bool
) -> _Rounded:
    """Rounds a ball that is too large or too small to need any accuracy."""
    if value.is_zero():
        return _Rounded(0.0, 0.0, fmt.smallest)
    if (size := abs(value)) > _power_of_two(fmt.emax + 2):
        return _Rounded(reals.sign(value) * math.inf, 0.0, 2.0 ** (fmt.emax - fmt.precision + 1))
    if not size < _power_of_two(fmt.emin - fmt.precision - 90):
        raise Undecided
    if bounds[0] == 0 or not value.contains(0):
        sign = 1.0 if bounds[0] == 0 else reals.sign(value)
        return _Rounded(sign * 0.0, sign * _EPSILON_ULPS, fmt.smallest)
    if not is_last_try:
        raise Undecided
    return _Rounded(0.0, 0.0, fmt.smallest, either_sign=True)
