"""Rewrites a formula for a regime (the inputs that are like one input), so that float64 suffices.

As written, log(1 + exp(x)) overflows for a large x, so there it becomes x + log1p(exp(-x)). Each rule
is an identity of the finite reals, but for the sign of a zero, wherever the form's guard holds. So a
form that suits an input badly costs time, and never gives a wrong value.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

from xla_ops import catalog
from xla_ops.domains.symbolic.expressions import (
    CONSTANTS,
    NAN,
    ONE,
    ZERO,
    Expression,
    both,
    number,
    shared,
)
from xla_ops.domains.symbolic.quotients import Quotient, TooLong
from xla_ops.domains.symbolic.scales import Scales, Unclear, verbatim

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
# Each is u (1 + d) with |d| < |u| for a small u.
_LIKE_IDENTITY = ("log1p", "expm1", "sin", "tan", "sinh", "tanh", "asin", "atan", "asinh", "atanh")
_ROOTS = {"sqrt": Fraction(1, 2), "rsqrt": Fraction(-1, 2), "cbrt": Fraction(1, 3)}
_BASES = {"2": math.log(2), "10": math.log(10)}
_FAILURES = (Unclear, TooLong)
_KEEP_NAN = ("add", "sub", "mul", "div", "real_div", "square", "maximum", "minimum")


class _NaN(Exception):
    """The expression is NaN wherever the guards so far hold."""


@dataclass(frozen=True)
class Form:
    value: Expression
    guard: Expression


def form_near(root: Expression, point: Sequence[float]) -> Form | None:
    rewriter = _Rewriter(point)
    try:
        value = rewriter.expression_of(rewriter.read(root))
    except _NaN:
        value = NAN
    except (*_FAILURES, RecursionError):
        return None
    return Form(value, reduce(both, rewriter.guards, ONE))


class _Rewriter(Scales):
    def __init__(self, point: Sequence[float]):
        super().__init__(point)
        self._read: dict[Expression, Quotient | Exception] = {}

    def read(self, value: Expression) -> Quotient:
        """The value as a quotient, by the branches that the input takes. What has no rule is a variable."""
        if value not in self._read:
            self._read[value] = Unclear()
            try:
                self._read[value] = self._meaning(value)
            except _NaN as nan:
                self._read[value] = nan
            except _FAILURES:
                self._read[value] = self.variable(value)
        if isinstance(result := self._read[value], Exception):
            raise result
        return result

    def _meaning(self, value: Expression) -> Quotient:
        op, args = value.op, value.args
        if op == "number" and math.isfinite(value.value):
            return Quotient.of(value.value)
        if value is NAN:
            raise _NaN
        if op == "constant":
            name, factor, _ = value.value
            plain = name.removeprefix("1 / ")
            unit = shared("constant", value=(plain, 1.0, float(CONSTANTS[plain]())))
            unit = (
                verbatim("sqrt", number(float(plain[5])))
                if plain in ("sqrt(2)", "sqrt(3)")
                else unit
            )
            return self._repeated(self.variable(unit), 1 if plain == name else -1) * factor
        if op == "select":
            return self.read(args[1] if self._test("not_equal", self.read(args[0])) else args[2])
        if op == "limit" and not self._test("not_equal", self.read(args[0])):
            return self.read(args[1])
        if op == "chain" and not self.read(args[1]).numerator:
            return Quotient.of(0)
        # The sign of a zero decides an angle.
        if op == "atan2" or not (op in catalog.ALL or op in ("chain", "square", "same")):
            raise Unclear
        try:
            operands = [*map(self.read, args)]
        except _NaN:
            if op in (*_COMPARISONS, "same", "is_nan", "is_inf", "is_finite"):
                return Quotient.of(op in ("not_equal", "is_nan"))
            if len(args) == 1 or op in _KEEP_NAN:
                raise
            raise Unclear from None
        return self._apply(op, *operands)

    def _apply(self, op: str, *args: Quotient) -> Quotient:
        u, v = args[0], args[-1]
        rules: dict[str, Callable[[], Quotient]] = {
            "add": lambda: u + v,
            "sub": lambda: u - v,
            "neg": lambda: -u,
            **dict.fromkeys(("mul", "chain", "square"), lambda: u * v),
            **dict.fromkeys(("div", "real_div"), lambda: u * self.reciprocal(v)),
            "squared_difference": lambda: (u - v) * (u - v),
            "abs": lambda: u * self._sign(u),
            "sign": lambda: Quotient.of(self._sign(u)),
            "maximum": lambda: v if self._test("less", u - v) else u,
            "minimum": lambda: u if self._test("less", u - v) else v,
            **dict.fromkeys(_COMPARISONS, lambda: Quotient.of(self._test(op, u - v))),
            "same": lambda: Quotient.of(self._test("equal", u - v)),
            **dict.fromkeys(("is_nan", "is_inf"), lambda: Quotient.of(0)),
            "is_finite": lambda: Quotient.of(1),
            "log": lambda: self._log(u),
            "log1p": lambda: self._log(u + 1),
            **dict.fromkeys(
                ("log2", "log10"), lambda: self._log(u) * self.reciprocal(self._ln(op[3:]))
            ),
            "exp2": lambda: self._apply("exp", u * self._ln("2")),
            **dict.fromkeys(_ROOTS, lambda: self._root(u, _ROOTS[op])),
            "hypot": lambda: self._root(u * u + v * v, _ROOTS["sqrt"]),
            "pow": lambda: self._power(u, v),
            "ndtr": lambda: self._apply("erfc", u * self.read(number(-(0.5**0.5)))) * 0.5,
            "log_ndtr": lambda: self._log(self._apply("ndtr", u)),
        }
        if op in rules:
            return rules[op]()
        result = self._near_zero(op, u) if self._is_below(u, 1) else self._away_from_zero(op, u)
        return result or self._opaque(op, *args)

    def _near_zero(self, op: str, u: Quotient) -> Quotient | None:
        """The value at zero is split off, so that it can cancel exactly."""
        rules: dict[str, Callable[[], Quotient]] = {
            "exp": lambda: self._opaque("expm1", u) + 1,
            "logistic": lambda: (self._opaque("tanh", u * 0.5) + 1) * 0.5,
            "cos": lambda: self._apply("square", self._opaque("sin", u * 0.5)) * -2 + 1,
            "cosh": lambda: self._apply("square", self._opaque("sinh", u * 0.5)) * 2 + 1,
            "erfc": lambda: -self._opaque("erf", u) + 1,
        }
        return rules[op]() if op in rules else None

    def _away_from_zero(self, op: str, u: Quotient) -> Quotient | None:
        """Writes the op in terms of exponentials, which can then cancel exactly."""
        exp, reciprocal = self.exp, self.reciprocal
        rules: dict[str, Callable[[], Quotient]] = {
            "exp": lambda: exp(u),
            "expm1": lambda: exp(u) - 1,
            "logistic": lambda: reciprocal(exp(-u) + 1),
            "sinh": lambda: (exp(u) - exp(-u)) * 0.5,
            "cosh": lambda: (exp(u) + exp(-u)) * 0.5,
            "tanh": lambda: reciprocal(exp(u * 2) + 1) * -2 + 1,
            **dict.fromkeys(
                ("i0", "i1"), lambda: exp(self._apply("abs", u)) * self._opaque(f"{op}e", u)
            ),
            "erf": lambda: -self._apply("erfc", u) + 1,
            "erfc": lambda: (
                -self._apply("erfc", -u) + 2
                if self._test("less", u)
                else exp(-u * u) * self._opaque("erfcx", u)
            ),
        }
        return rules[op]() if op in rules else None

    def _opaque(self, op: str, *args: Quotient) -> Quotient:
        operands = [*map(self.expression_of, args)]
        if op in _LIKE_IDENTITY and self._is_below(args[0], 1e-100):
            self.holds(verbatim("less", verbatim("abs", operands[0]), number(2.0**-52)))
            return args[0] * self.variable(shared("nearly_one", value=verbatim(op, *operands)))
        return self.variable(verbatim(op, *operands))

    def _is_below(self, u: Quotient, size: float) -> bool:
        try:
            return abs(self.at_point(self.expression_of(u))) < size
        except Unclear:
            return False

    def _test(self, comparison: str, u: Quotient) -> bool:
        """Compares `u` with zero at the input, and adds the outcome to the guards."""
        if (known := u.number) is not None:
            return bool(verbatim(comparison).reference.fast(known, 0))
        return self.holds(verbatim(comparison, self.with_sign_of(u), ZERO))

    def _sign(self, u: Quotient) -> int:
        if self._test("greater", u):
            return 1
        return -1 if self._test("less", u) else 0

    def _ln(self, base: str) -> Quotient:
        return self.read(number(_BASES[base]))

    def _factors(self, u: Quotient) -> tuple[list[tuple[Quotient, int]], Quotient, Quotient]:
        """For u > 0: positive factors with their powers, an exponent, and the logarithm of the rest."""
        if not self._test("greater", u):
            raise Unclear
        largest = self.largest(u.numerator)
        powers, exponent = self.split(largest[0])
        factors = [(self._apply("abs", self.variable(base)), power) for base, power in powers]
        if abs(largest[1]) != 1:
            factors.append((Quotient.of(abs(largest[1])), 1))
        rest = u.divided_by(largest)
        if rest.number == 1:
            return factors, exponent, Quotient.of(0)
        if self._is_below(rest - 1, 0.5):
            return factors, exponent, self._opaque("log1p", rest - 1)
        return (
            factors,
            exponent,
            self.variable(verbatim("log", verbatim("abs", self.expression_of(rest)))),
        )

    def _log(self, u: Quotient) -> Quotient:
        if self._test("less", u):
            raise _NaN
        factors, exponent, rest = self._factors(u)
        return sum((self._opaque("log", base) * power for base, power in factors), exponent + rest)

    def _root(self, u: Quotient, power: Fraction) -> Quotient:
        if power.denominator == 2 and self._test("less", u):
            raise _NaN
        factors, exponent, rest = self._factors(u)
        result = self.exp(exponent * power)
        result *= self._apply("exp", rest * power) if rest.numerator else 1
        for base, times in factors:
            integer, part = divmod(times * power, 1)
            result *= self._repeated(base, integer)
            result *= self._repeated(self._plain_root(base, part.denominator), part.numerator)
        return result

    def _plain_root(self, u: Quotient, order: int) -> Quotient:
        if order == 1:
            return u
        if u.number and (root := Fraction(float(u.number) ** (1 / order))) ** order == u.number:
            return Quotient.of(root)
        return self._opaque({2: "sqrt", 3: "cbrt"}[order], u)

    def _repeated(self, u: Quotient, times: int) -> Quotient:
        factor = self.reciprocal(u) if times < 0 else u
        return reduce(Quotient.__mul__, [factor] * abs(times), Quotient.of(1))

    def _power(self, u: Quotient, v: Quotient) -> Quotient:
        if (power := v.number) is None or power.denominator > 2 or abs(power) > 16:
            if not self._test("greater", u):
                raise Unclear
            return self._apply("exp", self._log(u) * v)
        return self._root(u, power) if power.denominator == 2 else self._repeated(u, int(power))
