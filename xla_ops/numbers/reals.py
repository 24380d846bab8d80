"""Arithmetic on the real numbers, extended with IEEE 754's signed zeros, infinities and NaN.

The exact forms of ops are written in these functions. A `Real` is an Arb *ball* (a midpoint and a
radius that enclose the value), or a Python float for the five special values that a ball cannot
hold. A function raises `Undecided` if a ball is too wide for a decision, and `balls` then retries
at a higher precision.
"""

import math
from collections.abc import Callable, Mapping
from math import inf, nan
from typing import TypeAlias

from flint import arb

Real: TypeAlias = arb | float


class Undecided(Exception):
    """The balls are too wide to take a decision. More precision may help."""


class EitherSign(float):
    """A zero or an infinity that is right with either sign."""


class Beside(arb):  # type: ignore[misc]
    """A ball that may hold the number `anchor`, though its value is known to lie on one `side`."""

    anchor: float
    side: float


def beside(anchor: float, offset: arb) -> arb:
    """Returns anchor + offset in a form that can be rounded however small the offset is."""
    total = Beside(anchor + offset)
    total.anchor, total.side = anchor, float(offset > 0) - float(offset < 0)
    return total


def lift(value: float) -> Real:
    return arb(value) if value and math.isfinite(value) else value


def ball(x: Real) -> arb:
    """A finite `x` as a ball. A zero loses its sign."""
    return arb(x) if isinstance(x, float) else x


def is_nan(x: Real) -> bool:
    return isinstance(x, float) and x != x


def is_inf(x: Real) -> bool:
    return isinstance(x, float) and math.isinf(x)


def is_zero(x: Real) -> bool:
    return isinstance(x, float) and x == 0


def is_finite(x: Real) -> bool:
    if isinstance(x, float):
        return x == 0
    if not x.is_finite():
        raise Undecided
    return True


def sign(x: Real) -> float:
    """Returns 1 or -1 for a ball, and a special value unchanged, as IEEE 754's special cases need."""
    if isinstance(x, float):
        return x
    if x > 0:
        return 1.0
    if x < 0:
        return -1.0
    raise Undecided


def signum(x: Real) -> Real:
    return lift(math.copysign(1, x) if is_inf(x) else sign(x))


def is_negative(x: Real) -> bool:
    """Whether the sign bit is set."""
    return math.copysign(1, sign(x)) < 0


def is_integer(x: arb) -> bool:
    if not x.is_exact() and x.contains_integer():
        raise Undecided
    return bool(x.is_integer())


def signed(result: arb, zero: float = 0.0) -> Real:
    """Returns `result`, or the given signed zero if it is exactly zero."""
    return zero if result.is_zero() else result


def neg(x: Real) -> Real:
    return x if isinstance(x, EitherSign) else -x


def absolute(x: Real) -> Real:
    return abs(x)


def with_sign_of(x: Real, source: Real) -> Real:
    return -abs(x) if is_negative(source) else abs(x)


def add(x: Real, y: Real) -> Real:
    if isinstance(x, float):
        if isinstance(y, float):
            return x + y
        return y if (x == 0 and is_finite(y)) or not is_finite(y) else x
    return add(y, x) if isinstance(y, float) else signed(x + y)


def sub(x: Real, y: Real) -> Real:
    return add(x, -y)


def mul(x: Real, y: Real) -> Real:
    if isinstance(x, float) or isinstance(y, float):
        return nan if is_nan(x) or is_nan(y) else sign(x) * sign(y)
    return x * y


def square(x: Real) -> Real:
    return mul(x, x)


def div(x: Real, y: Real) -> Real:
    if isinstance(y, float):
        return mul(x, 1 / y if y else math.copysign(inf, y))
    return mul(x, y) if isinstance(x, float) else x / y


def compare(x: Real, y: Real) -> float:
    """A number with the sign of x - y, or NaN if they are unordered."""
    return 0.0 if is_inf(x) and is_inf(y) and x == y else sign(sub(x, y))


def maximum(x: Real, y: Real) -> Real:
    if isinstance(x, arb) and isinstance(y, arb) and x.overlaps(y):
        return x.max(y)
    order = compare(x, y)
    if order != order:
        return nan
    return x if order > 0 or (order == 0 and not is_negative(x)) else y


def minimum(x: Real, y: Real) -> Real:
    return -maximum(-x, -y)


def to_integer(rounding: Callable[[arb], arb]) -> Callable[[Real], Real]:
    """Extends a rounding of balls to keep special values, and the sign of what rounds to zero."""

    def exact(x: Real) -> Real:
        if isinstance(x, float):
            return x
        result = rounding(x)
        if not result.is_exact():
            raise Undecided
        return with_sign_of(0.0, x) if result.is_zero() else result

    return exact


floor = to_integer(arb.floor)
ceil = to_integer(arb.ceil)
trunc = to_integer(lambda x: abs(x).floor() * x.sgn())
round_half_away = to_integer(lambda x: (abs(x) + 0.5).floor() * x.sgn())
round_half_even = to_integer(lambda x: ((x + 0.5) / 2).floor() + ((x - 0.5) / 2).ceil())


def analytic(
    function: Callable[[arb], arb],
    *,
    limits: tuple[float, float] = (nan, nan),
    domain: tuple[float, float] = (-inf, inf),
    poles: Mapping[int, float] | None = None,
) -> Callable[[Real], Real]:
    """Extends a function of balls: `limits` at -inf and +inf, `poles`, and NaN outside `domain`.

    Where f(0) is 0, the result has the sign of the operand.
    """

    # Comparing a ball with a float takes longer than many a function does.
    is_bounded = domain != (-inf, inf)

    def exact(x: Real) -> Real:
        if isinstance(x, float) and x != 0:
            return nan if x != x else lift(float(limits[x > 0]))
        if is_bounded and (x < domain[0] or x > domain[1]):
            return nan
        for place, value in (poles or {}).items():
            if x == place:
                return value
        return signed(function(ball(x)), x if isinstance(x, float) else 0.0)

    return exact


exp = analytic(arb.exp, limits=(0.0, inf))
log = analytic(arb.log, limits=(nan, inf), domain=(0, inf), poles={0: -inf})
sqrt = analytic(arb.sqrt, limits=(nan, inf), domain=(0, inf))


def hypot(x: Real, y: Real) -> Real:
    if is_inf(x) or is_inf(y):
        return inf
    return sqrt(add(square(x), square(y)))


def remainder(x: Real, y: Real) -> Real:
    """C's fmod."""
    if not is_finite(x) or is_nan(y) or is_zero(y):
        return nan
    if isinstance(x, float) or isinstance(y, float):
        return x
    return with_sign_of(sub(x, mul(y, trunc(x / y))), x)


def floor_mod(x: Real, y: Real) -> Real:
    rest = remainder(x, y)
    if isinstance(rest, float):
        return with_sign_of(rest, y)
    return rest if is_negative(rest) == is_negative(y) else add(rest, y)


def atan2(y: Real, x: Real) -> Real:
    if isinstance(y, arb) and isinstance(x, arb):
        return arb.atan2(y, x)
    # With a special operand the angle is an integer of eighths of a turn.
    angle = math.atan2(sign(y), sign(x))
    return arb.pi() * round(angle / math.pi * 4) / 4 if abs(angle) > 0 else angle


def power(x: Real, y: Real) -> Real:
    """C99's pow."""
    if is_zero(y) or x == 1:
        return arb(1)
    if is_nan(x) or is_nan(y):
        return nan
    if isinstance(y, float):
        side = compare(abs(x), arb(1))
        if side == 0:
            return arb(1)
        return inf if side * y > 0 else 0.0
    if is_negative(x):
        if not is_integer(y):
            return power(-x, y) if isinstance(x, float) else nan
        return power(-x, y) if is_integer(y / 2) else -power(-x, y)
    if isinstance(x, float):
        return x if sign(y) > 0 else div(arb(1), x)
    return x**y
