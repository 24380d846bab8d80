"""Evaluates a formula in interval arithmetic: quickly, with a bound on the error.

Over a block of inputs the same evaluation shows whether the formula is smooth.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from xla_ops.formats import Array
from xla_ops.oracle import intervals
from xla_ops.oracle.intervals import LARGE, SLOW, SMALL, UNKNOWN, Interval
from xla_ops.oracle.reference import Reference, library_error
from xla_ops.references.formulas.graph import Node, in_order


def _always(_: Interval) -> bool:
    return True


def _one_side(a: Interval) -> Array:
    return (a.low >= 0) | (a.high <= 0)


def _no_turn(slope: Callable[[Array], Array]) -> Callable[[Interval], Array]:
    return lambda a: (a.width < 1) & (slope(a.low) * slope(a.high) > 0)


def _unit_scale(a: Interval) -> Array:
    return a.width <= SLOW


def _beside(*singular: float) -> Callable[[Interval], Array]:
    return lambda a: a.slow_beside(*singular)


def _own_scale(a: Interval) -> Array:
    return a.width <= SLOW * np.maximum(a.distance(0), 1)


# For unary ops: where each is monotonic, and where it varies slowly. Any other op is evaluated only
# at exact operands.
_SHAPES: dict[str, tuple[Callable[[Interval], Any], Callable[[Interval], Any]]] = {
    **dict.fromkeys(
        ("exp", "exp2", "expm1", "logistic", "sinh", "tanh", "erf", "erfc"), (_always, _unit_scale)
    ),
    **dict.fromkeys(("log", "log2", "log10", "sqrt", "rsqrt", "cbrt"), (_one_side, _beside(0))),
    **dict.fromkeys(("asin", "acos", "atanh", "erf_inv", "acosh"), (_one_side, _beside(-1, 1))),
    **dict.fromkeys(("atan", "asinh"), (_always, _own_scale)),
    **dict.fromkeys(
        ("floor", "ceil", "round", "round_nearest_even", "sign"), (_always, lambda _: False)
    ),
    "log1p": (_always, _beside(-1)),
    "cosh": (_one_side, _unit_scale),
    "sin": (_no_turn(np.cos), _unit_scale),
    "cos": (_no_turn(np.sin), _unit_scale),
    "tan": (_no_turn(np.cos), lambda a: a.width <= SLOW * np.abs(np.cos(a.low))),
    "lgamma": (lambda a: a.low > 1.5, _beside(0)),
    "digamma": (lambda a: a.low > 0, _beside(0)),
}
# These are zero only at zero.
_KEEP_SIGN = {
    *("expm1", "log1p", "sqrt", "cbrt", "erf", "erf_inv"),
    *("asin", "atan", "sinh", "tanh", "asinh", "atanh"),
}


def _relative_error(
    reference: Reference, corners: Sequence[Array], points: Sequence[Sequence[Any]]
) -> Any:
    if reference.lossless:
        return 0.0
    if reference.error is None:
        return intervals.ROUNDING
    if reference.error is library_error:
        return 2 * float(library_error(np.ones(())))
    errors = [reference.error(value, *point) for value, point in zip(corners, points, strict=True)]
    return 2 * reduce(
        np.maximum,
        (np.where(e == 0, 0, e / np.abs(v)) for e, v in zip(errors, corners, strict=True)),
    )


def _at_corners(
    reference: Reference,
    args: Sequence[Interval],
    valid: Any,
    *,
    nonzero: Any = False,
    calm: Any = True,
) -> Interval:
    points: list[Sequence[Any]] = [()]
    for arg in args:
        points = [
            (*point, end)
            for point in points
            for end in ((arg.low,) if np.all(arg.exact) else (arg.low, arg.high))
        ]
    points = [
        [np.array(end, np.float64, ndmin=1) for end in np.broadcast_arrays(*point)]
        for point in points
    ]
    corners = []
    for point in points:
        value = reference.fast(*point)
        if reference.error is not None and len(args) > 1:
            # An infinity from ordinary operands may be an overflow, and is not exact.
            valid = valid & ~(
                np.isinf(value) & np.all([np.isfinite(end) & (end != 0) for end in point], axis=0)
            )
        corners.append(value)
    error = _relative_error(reference, corners, points)
    result = intervals.hull(args, corners, error=np.minimum(error, 0.5), nonzero=nonzero, calm=calm)
    if not reference.lossless:
        low, high = (
            np.nextafter(end, way) if end % 1 > 0 else end
            for end, way in zip(reference.range, (-np.inf, np.inf), strict=True)
        )
        result = Interval(
            np.where(result.low < low, low, result.low),
            np.where(result.high > high, high, result.high),
            result.nonzero,
            result.calm,
        )
    return intervals.select(~(valid & (error < 0.5)), UNKNOWN, result)


def _unary(step: Node, a: Interval) -> Interval:
    reference, (monotonic, slow) = step.reference, _SHAPES[step.op]
    nonzero = (
        a.nonzero
        if step.op in _KEEP_SIGN
        else ~a.infinite & (step.op in ("exp", "exp2", "logistic", "erfc"))
    )
    result = _at_corners(reference, [a], a.exact | monotonic(a), nonzero=nonzero)
    # Where a function has levelled off, its argument may move as fast as it likes.
    size = result.distance(0)
    level = (
        (result.width <= size * 2.0**-38) | (result.width <= SMALL) | (size >= LARGE) | result.exact
    )
    return Interval(result.low, result.high, result.nonzero, result.calm & (level | slow(a)))


def _power(step: Node, base: Interval, exponent: Interval) -> Interval:
    valid = (base.exact & exponent.exact) | (base.low > 0) | ((base.high < 0) & exponent.exact)
    result = _at_corners(step.reference, [base, exponent], valid)
    calm = result.calm & result.slow_beside(0) & base.slow_beside(0)
    return Interval(result.low, result.high, result.nonzero, calm)


def _step(step: Node, args: Sequence[Interval]) -> Interval:
    if step.op == "number":
        return intervals.between(np.float64(step.value), np.float64(step.value))
    if step.op == "constant":
        return intervals.hull(
            [intervals.between(np.float64(0), np.float64(0))],
            [np.float64(step.value[-1])],
            error=4 * intervals.ROUNDING,
        )
    if step.op in intervals.OPERATIONS:
        return intervals.OPERATIONS[step.op](*args)
    if step.op in _SHAPES:
        return _unary(step, *args)
    if step.op == "pow":
        return _power(step, *args)
    return _at_corners(step.reference, args, reduce(np.logical_and, (arg.exact for arg in args)))


@np.errstate(all="ignore")
def enclose(root: Node, lows: Sequence[Array], highs: Sequence[Array]) -> Interval:
    """What the formula can be while each operand stays from its low to its high."""
    values: dict[Node, Interval] = {}
    for step in in_order(root):
        if step.op == "input":
            values[step] = intervals.between(lows[step.value], highs[step.value])
        else:
            values[step] = _step(step, [values[arg] for arg in step.args])
    return Interval(
        *(np.broadcast_to(field, lows[0].shape) for field in vars(values[root]).values())
    )
