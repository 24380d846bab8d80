"""Quotients whose variables are expressions of a formula, ordered by their sizes at one input.

A variable is an expression, or the exponential of a product of them. So exp(x) * exp(-x) is 1, and
log(exp(x)) is x, however large x is. The sizes only choose how a quotient is written. What must hold
for the writing to be an identity is collected in `guards`.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from xla_ops.domains.symbolic import enclosure
from xla_ops.domains.symbolic.expressions import ONE, ZERO, Expression, shared
from xla_ops.domains.symbolic.quotients import Monomial, Polynomial, Quotient, Term, collected
from xla_ops.numbers.intervals import LARGE, SMALL, Interval

_MAX_POWER = 64


class Unclear(Exception):
    """An expression is not finite at the input, or its intervals do not tell what is asked."""


def verbatim(op: str, *args: Expression) -> Expression:
    """An operation without the identities of `node`. Only factors of 1 are dropped."""
    if op in ("mul", "div") and args[1] is ONE:
        return args[0]
    return args[1] if op == "mul" and args[0] is ONE else shared(op, args)


def _number(value: Fraction) -> Expression:
    if not SMALL < abs(value) < LARGE:
        raise Unclear
    exact = Fraction(float(value)) == value
    return shared("number", value=float(value)) if exact else shared("ratio", value=value)


class Scales:
    def __init__(self, point: Sequence[float]):
        self.guards: dict[Expression, None] = {}
        self._point = [np.array([value]) for value in point]
        self._seen: dict[Expression, Interval] = {}
        self._variables: list[Expression | Monomial] = []

    def at_point(self, value: Expression) -> float:
        """The rough value at the input, at most `LARGE` in size. It is zero only if the value is."""
        interval = enclosure.enclose_each(value, self._point, self._point, self._seen)[value]
        low, high = (float(np.ravel(end)[0]) for end in (interval.low, interval.high))
        if low != high and (low >= LARGE or high <= -LARGE):
            return math.copysign(LARGE, low)
        if not math.isfinite(low + high):
            raise Unclear
        return (low + high) / 2 or float(low != high) * SMALL

    def holds(self, condition: Expression) -> bool:
        """Whether the condition is true at the input. The outcome is added to the guards."""
        if (truth := self.at_point(condition)) not in (0, 1):
            raise Unclear
        self.guards[condition if truth else verbatim("equal", condition, ZERO)] = None
        return bool(truth)

    def variable(self, value: Expression) -> Quotient:
        if abs(self.at_point(value)) >= LARGE:
            raise Unclear
        self.guards[verbatim("is_finite", value)] = None
        return Quotient.of(1, ((self._index(value), Fraction(1)),))

    def exp(self, power: Quotient) -> Quotient:
        if power.denominator:
            largest = Quotient.of(self.largest(power.numerator)[1])
            power = largest * self.variable(
                self.expression_of(power.divided_by(largest.numerator[0]))
            )
        return Quotient.of(
            1, collected((self._index(m), c) for m, c in map(self._squared, power.numerator))
        )

    def _squared(self, term: Term) -> Term:
        """The term with the squares of square roots worked out, as erfc(x / sqrt(2)) needs."""
        kept, coefficient = [], term[1]
        for index, power in term[0]:
            root = self._variables[index]
            if isinstance(root, Expression) and root.op == "sqrt" and root.args[0].op == "number":
                coefficient *= Fraction(root.args[0].value) ** (power // 2)
                power %= 2
            kept.append((index, power))
        return collected(kept), coefficient

    def _index(self, variable: Expression | Monomial) -> int:
        if variable not in self._variables:
            self._variables.append(variable)
        return self._variables.index(variable)

    def largest(self, polynomial: Polynomial) -> Term:
        if not polynomial:
            raise Unclear
        return max(polynomial, key=self._log_size) if polynomial[1:] else polynomial[0]

    def _log_size(self, term: Term) -> Fraction:
        """The logarithm of a term's size, as a fraction so that a huge exponent does not absorb the rest."""
        powers, exponent = self.split(term[0])
        logs = [power * math.log(abs(self.at_point(s)) or 1e-300) for s, power in powers]
        logs += [math.log(abs(term[1].numerator)), -math.log(term[1].denominator)]
        sizes = (c * Fraction(self.at_point(self._product(m))) for m, c in exponent.numerator)
        return sum(sizes, Fraction(sum(logs)))

    def split(self, monomial: Monomial) -> tuple[list[tuple[Expression, int]], Quotient]:
        """A monomial's expressions with their powers, and the exponent of its exponential."""
        pairs = [(self._variables[index], power) for index, power in monomial]
        powers = [(base, int(power)) for base, power in pairs if isinstance(base, Expression)]
        return powers, Quotient(
            collected(pair for pair in pairs if not isinstance(pair[0], Expression))
        )

    def reciprocal(self, value: Quotient) -> Quotient:
        self.guards[verbatim("not_equal", self.with_sign_of(value), ZERO)] = None
        return value.reciprocal(self.largest(value.numerator))

    def with_sign_of(self, value: Quotient) -> Expression:
        """An expression of moderate size that has the sign of `value`."""
        if not value.numerator:
            return ZERO
        monomial, _ = self.largest(value.numerator)
        signs = [
            verbatim("sign", base if power % 2 else verbatim("abs", base))
            for base, power in self.split(monomial)[0]
        ]
        rest = self._plain(value.divided_by((monomial, Fraction(1))))
        return reduce(lambda a, b: verbatim("mul", a, b), signs, rest)

    def expression_of(self, value: Quotient) -> Expression:
        """The quotient with its largest term factored out, so that no other term can overflow."""
        if not value.numerator:
            return ZERO
        monomial, _ = self.largest(value.numerator)
        return self._product(monomial, self._plain(value.divided_by((monomial, Fraction(1)))))

    def _plain(self, value: Quotient) -> Expression:
        return reduce(
            lambda a, b: verbatim("div", a, b),
            map(self._sum, (value.numerator, *value.denominator)),
        )

    def _sum(self, polynomial: Polynomial) -> Expression:
        terms = (self._product(monomial, _number(c)) for monomial, c in polynomial)
        return reduce(lambda a, b: verbatim("add", a, b), terms)

    def _product(self, monomial: Monomial, result: Expression = ONE) -> Expression:
        """The exponential comes in parts among the factors, which it may have to outweigh."""
        powers, exponent = self.split(monomial)
        if any(abs(power) > _MAX_POWER for _, power in powers):
            raise Unclear
        factors = [("mul" if n > 0 else "div", base) for base, n in powers for _ in range(abs(n))]
        self.guards |= {
            verbatim("not_equal", base, ZERO): None for op, base in factors if op == "div"
        }
        if exponent.numerator:
            parts = 2 ** ((len(factors) + 3) // 3).bit_length() if factors else 1
            part = ("mul", verbatim("exp", self.expression_of(exponent * Fraction(1, parts))))
            factors = [f for i in range(parts) for f in (*factors[i::parts], part)]
        return reduce(lambda value, factor: verbatim(factor[0], value, factor[1]), factors, result)
