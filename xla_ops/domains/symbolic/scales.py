"""Quotients whose variables are steps of a formula, ordered by their sizes at one input.

A variable is a step, or the exponential of a product of steps. So exp(x) * exp(-x) is 1, and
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
    """A step is not finite at the input, or its intervals do not tell what is asked."""


def step(op: str, *args: Expression) -> Expression:
    """As it is written, but for factors of 1."""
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
        """Roughly, and at most `LARGE` in size. It is zero only if the value is."""
        found = enclosure.each_step(value, self._point, self._point, self._seen)[value]
        low, high = (float(np.ravel(end)[0]) for end in (found.low, found.high))
        if low != high and (low >= LARGE or high <= -LARGE):
            return math.copysign(LARGE, low)
        if not math.isfinite(low + high):
            raise Unclear
        return (low + high) / 2 or float(low != high) * SMALL

    def holds(self, condition: Expression) -> bool:
        """Whether it is true at the input. That becomes a guard."""
        if (truth := self.at_point(condition)) not in (0, 1):
            raise Unclear
        self.guards[condition if truth else step("equal", condition, ZERO)] = None
        return bool(truth)

    def variable(self, value: Expression) -> Quotient:
        if abs(self.at_point(value)) >= LARGE:
            raise Unclear
        self.guards[step("is_finite", value)] = None
        return Quotient.of(1, ((self._index(value), Fraction(1)),))

    def exp(self, power: Quotient) -> Quotient:
        if power.below:
            lead = Quotient.of(self.lead(power.top)[1])
            power = lead * self.variable(self.written(power.without(lead.top[0])))
        return Quotient.of(
            1, collected((self._index(m), c) for m, c in map(self._squared, power.top))
        )

    def _squared(self, term: Term) -> Term:
        """With each square of a number's root worked out, as erfc(x / sqrt(2)) needs."""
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

    def lead(self, polynomial: Polynomial) -> Term:
        """The largest term."""
        if not polynomial:
            raise Unclear
        return max(polynomial, key=self._log_size) if polynomial[1:] else polynomial[0]

    def _log_size(self, term: Term) -> Fraction:
        """A fraction, so that a huge exponent does not absorb the rest."""
        steps, exponent = self.apart(term[0])
        logs = [power * math.log(abs(self.at_point(s)) or 1e-300) for s, power in steps]
        logs += [math.log(abs(term[1].numerator)), -math.log(term[1].denominator)]
        sizes = (c * Fraction(self.at_point(self._product(m))) for m, c in exponent.top)
        return sum(sizes, Fraction(sum(logs)))

    def apart(self, monomial: Monomial) -> tuple[list[tuple[Expression, int]], Quotient]:
        """Its steps with their powers, and the exponent of the rest."""
        pairs = [(self._variables[index], power) for index, power in monomial]
        steps = [(each, int(power)) for each, power in pairs if isinstance(each, Expression)]
        return steps, Quotient(
            collected(pair for pair in pairs if not isinstance(pair[0], Expression))
        )

    def reciprocal(self, value: Quotient) -> Quotient:
        self.guards[step("not_equal", self.signed(value), ZERO)] = None
        return value.reciprocal(self.lead(value.top))

    def signed(self, value: Quotient) -> Expression:
        """A step of moderate size that has its sign."""
        if not value.top:
            return ZERO
        monomial, _ = self.lead(value.top)
        signs = [
            step("sign", each if power % 2 else step("abs", each))
            for each, power in self.apart(monomial)[0]
        ]
        rest = self._plain(value.without((monomial, Fraction(1))))
        return reduce(lambda a, b: step("mul", a, b), signs, rest)

    def written(self, value: Quotient) -> Expression:
        """Its largest term is taken out, so that no other can overflow."""
        if not value.top:
            return ZERO
        monomial, _ = self.lead(value.top)
        return self._product(monomial, self._plain(value.without((monomial, Fraction(1)))))

    def _plain(self, value: Quotient) -> Expression:
        return reduce(lambda a, b: step("div", a, b), map(self._sum, (value.top, *value.below)))

    def _sum(self, polynomial: Polynomial) -> Expression:
        terms = (self._product(monomial, _number(c)) for monomial, c in polynomial)
        return reduce(lambda a, b: step("add", a, b), terms)

    def _product(self, monomial: Monomial, result: Expression = ONE) -> Expression:
        """The exponential comes in parts among the factors, which it may have to outweigh."""
        steps, exponent = self.apart(monomial)
        if any(abs(power) > _MAX_POWER for _, power in steps):
            raise Unclear
        factors = [("mul" if n > 0 else "div", each) for each, n in steps for _ in range(abs(n))]
        self.guards |= {step("not_equal", each, ZERO): None for op, each in factors if op == "div"}
        if exponent.top:
            parts = 2 ** ((len(factors) + 3) // 3).bit_length() if factors else 1
            part = ("mul", step("exp", self.written(exponent * Fraction(1, parts))))
            factors = [f for i in range(parts) for f in (*factors[i::parts], part)]
        return reduce(lambda value, factor: step(factor[0], value, factor[1]), factors, result)
