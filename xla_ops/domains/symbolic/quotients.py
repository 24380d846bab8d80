"""Exact algebra on quotients of polynomials, whose variables are numbered."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Self

# Variables with their powers, which may be negative or fractions.
Monomial = tuple[tuple[int, Fraction], ...]
Term = tuple[Monomial, Fraction]
Polynomial = tuple[Term, ...]

_MAX_TERMS = 96


class TooLong(Exception):
    pass


def collected(pairs: Iterable[tuple[object, Fraction]]) -> tuple:  # type: ignore[type-arg]
    """Sorted, with the numbers of equal keys added up, and zeros left out."""
    sums: dict[object, Fraction] = {}
    for key, number in pairs:
        sums[key] = sums.get(key, 0) + number
    if len(sums) > _MAX_TERMS:
        raise TooLong
    return tuple(sorted(pair for pair in sums.items() if pair[1]))


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected((collected(m + n), c * d) for m, c in a for n, d in b)


def inverse(term: Term) -> Polynomial:
    return ((tuple((variable, -power) for variable, power in term[0]), 1 / term[1]),)


@dataclass(frozen=True)
class Quotient:
    top: Polynomial
    below: tuple[Polynomial, ...] = ()
    """The denominator's factors, kept apart so that a sum finds those that its terms share."""

    @classmethod
    def of(cls, number: float | Fraction, monomial: Monomial = ()) -> Self:
        return cls(((monomial, Fraction(number)),) if number else ())

    @property
    def number(self) -> Fraction | None:
        """Its value, if it has no variable."""
        if self.below or any(monomial for monomial, _ in self.top):
            return None
        return sum((coefficient for _, coefficient in self.top), Fraction())

    def __add__(self, other: "Quotient | float") -> "Quotient":
        other = _lifted(other)
        common = Counter(self.below) | Counter(other.below)
        first, second = (
            reduce(product, (common - Counter(each.below)).elements(), each.top)
            for each in (self, other)
        )
        return _reduced(collected(first + second), common.elements())

    def __mul__(self, other: "Quotient | float | Fraction") -> "Quotient":
        other = _lifted(other)
        return _reduced(product(self.top, other.top), self.below + other.below)

    def __neg__(self) -> "Quotient":
        return self * -1

    def __sub__(self, other: "Quotient | float") -> "Quotient":
        return self + -other

    def without(self, term: Term) -> "Quotient":
        """Divided by one term."""
        return self * Quotient(inverse(term))

    def reciprocal(self, lead: Term) -> "Quotient":
        """Its numerator becomes a factor in which the term `lead` is 1."""
        rest = product(self.top, inverse(lead))
        return _reduced(reduce(product, self.below, inverse(lead)), [rest] * (len(rest) > 1))


def _lifted(value: Quotient | float | Fraction) -> Quotient:
    return value if isinstance(value, Quotient) else Quotient.of(value)


def _reduced(top: Polynomial, below: Iterable[Polynomial]) -> Quotient:
    """Cancels a factor of which the numerator is a multiple by one term."""
    factors = sorted(below) if top else []
    for factor in factors:
        for term in top if len(factor) == len(top) else ():
            if product(top, inverse(term)) == factor:
                factors.remove(factor)
                return Quotient((term,), tuple(factors))
    return Quotient(top, tuple(factors))
