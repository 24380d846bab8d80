"""Exact algebra on quotients of polynomials in numbered variables, for `regimes`."""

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
    """A polynomial has outgrown `_MAX_TERMS`, so rewriting would cost more than it saves."""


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
    numerator: Polynomial
    denominator: tuple[Polynomial, ...] = ()
    """The denominator's factors, kept apart so that a sum finds those that its terms share."""

    @classmethod
    def of(cls, number: float | Fraction, monomial: Monomial = ()) -> Self:
        return cls(((monomial, Fraction(number)),) if number else ())

    @property
    def number(self) -> Fraction | None:
        """The quotient's value, or None if it has a variable."""
        if self.denominator or any(monomial for monomial, _ in self.numerator):
            return None
        return sum((coefficient for _, coefficient in self.numerator), Fraction())

    def __add__(self, other: "Quotient | float") -> "Quotient":
        other = _lifted(other)
        common = Counter(self.denominator) | Counter(other.denominator)
        first, second = (
            reduce(product, (common - Counter(addend.denominator)).elements(), addend.numerator)
            for addend in (self, other)
        )
        return _reduced(collected(first + second), common.elements())

    def __mul__(self, other: "Quotient | float | Fraction") -> "Quotient":
        other = _lifted(other)
        return _reduced(
            product(self.numerator, other.numerator), self.denominator + other.denominator
        )

    def __neg__(self) -> "Quotient":
        return self * -1

    def __sub__(self, other: "Quotient | float") -> "Quotient":
        return self + -other

    def divided_by(self, term: Term) -> "Quotient":
        return self * Quotient(inverse(term))

    def reciprocal(self, lead: Term) -> "Quotient":
        """1 / self. The new denominator is scaled so that its term `lead` is 1."""
        rest = product(self.numerator, inverse(lead))
        return _reduced(
            reduce(product, self.denominator, inverse(lead)), [rest] if len(rest) > 1 else []
        )


def _lifted(value: Quotient | float | Fraction) -> Quotient:
    return value if isinstance(value, Quotient) else Quotient.of(value)


def _reduced(numerator: Polynomial, denominator: Iterable[Polynomial]) -> Quotient:
    """Cancels a factor of which the numerator is a multiple by one term."""
    factors = sorted(denominator) if numerator else []
    for factor in factors:
        for term in numerator if len(factor) == len(numerator) else ():
            if product(numerator, inverse(term)) == factor:
                factors.remove(factor)
                return Quotient((term,), tuple(factors))
    return Quotient(numerator, tuple(factors))
