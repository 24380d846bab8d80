"""Asymptotic expansions of a function of t as t falls to 0 from above.

Formulas use them to find a limit at an input where direct evaluation gives NaN, such as 0 / 0.

A series is a finite sum of terms c t^a s^b plus a remainder O(t^A s^B), where s = -1 / log(t), c is
a ball, and the exponents are rational. Since s falls to 0 more slowly than any power of t, one term
dwarfs another exactly when its (a, b) comes first in dictionary order. So the first term gives the
function's sign and limit, and a series without terms gives neither.

No ball can show that two numbers are equal. Work at `BITS` bits: a coefficient is taken for zero if
its ball holds zero and is narrower than 2^(-BITS / 2).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from flint import arb

from xla_ops.numbers import balls, reals
from xla_ops.numbers.reals import Undecided

BITS = balls.PRECISIONS[-1]
# How many Taylor coefficients of each function are used.
TERMS = 10

# The exponents (a, b) of a term c t^a s^b.
Order = tuple[Fraction | int, Fraction | int]
UNIT: Order = (0, 0)


def vanishes(value: arb) -> bool:
    return bool(value.contains(0) and value.rad() < arb((1, -BITS // 2)))


def rational(value: arb) -> Fraction:
    if not value.is_exact():
        raise Undecided
    mantissa, exponent = map(int, value.man_exp())
    if abs(exponent) > BITS:
        raise Undecided
    return mantissa * Fraction(2) ** exponent


def _times(p: Order, q: Order) -> Order:
    return p[0] + q[0], p[1] + q[1]


@dataclass(frozen=True)
class Series:
    terms: tuple[tuple[Order, arb], ...]
    """Pairs of an order and a coefficient, the largest first. Each term dwarfs the remainder."""
    remainder: Order | None = None

    @property
    def size(self) -> Order | None:
        """The order that bounds the function, or None if the function is zero."""
        return self.terms[0][0] if self.terms else self.remainder

    @property
    def lead(self) -> tuple[Order, arb]:
        if not self.terms or self.terms[0][1].contains(0):
            raise Undecided
        return self.terms[0]

    @property
    def sign(self) -> float:
        """The sign that the function has for all small t."""
        return 0.0 if self.size is None else reals.sign(self.lead[1])

    @property
    def diverges(self) -> bool:
        return bool(self.terms) and self.terms[0][0] < UNIT and self.sign != 0

    @property
    def limit(self) -> arb:
        """The limit as t falls to 0. Raises `Undecided` unless it is known and finite."""
        if self.diverges or (self.remainder is not None and self.remainder <= UNIT):
            raise Undecided
        return dict(self.terms).get(UNIT, arb(0))

    @property
    def tail(self) -> "Series":
        """The part that tends to zero."""
        return Series(tuple(term for term in self.terms if term[0] > UNIT), self.remainder)

    def __add__(self, other: "Series") -> "Series":
        return collect(self.terms + other.terms, self.remainder, other.remainder)

    def __neg__(self) -> "Series":
        return Series(tuple((order, -c) for order, c in self.terms), self.remainder)

    def __sub__(self, other: "Series") -> "Series":
        return self + -other

    def __mul__(self, other: "Series") -> "Series":
        return collect(
            ((_times(p, q), c * d) for p, c in self.terms for q, d in other.terms),
            *(
                _times(a.remainder, b.size)
                for a, b in ((self, other), (other, self))
                if a.remainder and b.size
            ),
        )

    def __truediv__(self, other: "Series") -> "Series":
        return self * power(other, Fraction(-1))


def collect(terms: Iterable[tuple[Order, arb]], *remainders: Order | None) -> Series:
    """Adds up terms of equal order, and drops those that vanish or that a remainder dwarfs."""
    sums: dict[Order, arb] = {}
    for order, c in terms:
        sums[order] = sums.get(order, 0) + c
    orders = sorted(order for order, c in sums.items() if not vanishes(c))
    remainder = min(filter(None, (*remainders, *orders[2 * TERMS :])), default=None)
    return Series(
        tuple((order, sums[order]) for order in orders if remainder is None or order < remainder),
        remainder,
    )


def constant(value: arb | float) -> Series:
    return collect([(UNIT, arb(value))])


T = Series((((1, 0), arb(1)),))
BOUNDED = Series((), UNIT)
# Stands for a function such as exp(-1 / t), which is smaller than any power of t.
FLAT = Series((), (1000, 0))


def compose(coefficients: Sequence[arb], small: Series) -> Series:
    """Returns f(small), where `small` tends to 0, from f's first Taylor coefficients at 0."""
    total = BOUNDED
    for c in reversed(coefficients):
        total = total * small + constant(c)
    return total


def _factored(u: Series) -> tuple[Order, arb, Series]:
    """Writes u as c t^a s^b (1 + small), and returns (a, b), c and small."""
    (a, b), c = u.lead
    return (a, b), c, (u * Series((((-a, -b), 1 / c),))).tail


def power(u: Series, exponent: Fraction) -> Series:
    """Returns u^exponent. u must be positive, unless the exponent is an integer."""
    if not u.terms and u.remainder and exponent > 0:
        return Series((), (u.remainder[0] * exponent, u.remainder[1] * exponent))
    (a, b), c, small = _factored(u)
    p = arb(exponent.numerator) / exponent.denominator
    binomials = [arb(1)]
    for k in range(1, TERMS):
        binomials.append(binomials[-1] * (p - (k - 1)) / k)
    scale = abs(c) ** p * (-1 if c < 0 and exponent % 2 else 1)
    if scale.contains(0):
        raise Undecided
    return Series((((a * exponent, b * exponent), scale),)) * compose(binomials, small)


def log(u: Series) -> Series:
    """Returns the logarithm of u, which must be positive."""
    (a, b), c, small = _factored(u)
    if b:
        raise Undecided
    mercator = [c.log(), *(arb(-((-1) ** k)) / k for k in range(1, TERMS))]
    return collect([((0, -1), arb(-a.numerator) / a.denominator)]) + compose(mercator, small)


def exp(u: Series) -> Series:
    if u.diverges:
        order, c = u.lead
        if order == (0, -1):
            return Series((((-rational(c), 0), arb(1)),)) * exp(Series(u.terms[1:], u.remainder))
        if order < (0, -1) and c < 0:
            return FLAT
    first = u.limit.exp()
    return compose([first / arb.fac_ui(k) for k in range(TERMS)], u.tail)
