"""Float64 arithmetic that carries a bound on its error along (a running error analysis).

It is several times as quick as interval arithmetic, since each function is evaluated once, and since
a relative error is mostly one number for an entire array. An op that has no rule here is evaluated
in intervals. `pairs.py` is the caller.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from xla_ops import catalog
from xla_ops.domains.symbolic import enclosure
from xla_ops.domains.symbolic.expressions import Expression
from xla_ops.engine.references.formulas.estimates import Estimates
from xla_ops.numbers import intervals
from xla_ops.numbers.formats import FLOAT64, Array
from xla_ops.numbers.intervals import ROUNDING, Interval
from xla_ops.numbers.reference import FAST_ERROR

# Relative errors below this are too small to be worth keeping for each element.
NEGLIGIBLE = 2.0**-34
# While an operand's error is below this, twice the first-order effect bounds the entire effect.
_FIRST_ORDER = 2.0**-10


@dataclass(frozen=True)
class Approximation:
    """The exact value is within `share * |value| + slack`. A bound that is NaN says nothing."""

    value: Array
    share: float = 0.0
    slack: Any = 0.0

    @classmethod
    def within(cls, value: Array, error: Array) -> Self:
        """Makes one from absolute errors, which become a single share if they are negligible."""
        share = np.where(error == 0, 0, error / np.abs(value)).max()
        return cls(value, share) if share < NEGLIGIBLE else cls(value, 0, error)

    @property
    def has_slack(self) -> bool:
        return bool(np.ndim(self.slack) or self.slack)

    @cached_property
    def error(self) -> Any:
        return self.share * np.abs(self.value) + self.slack if self.share else self.slack

    @cached_property
    def relative(self) -> Any:
        return _small(self.share + (self.slack / np.abs(self.value) if self.has_slack else 0))

    def is_within(self, share: float) -> Any:
        if not self.has_slack:
            return self.share < share
        return self.slack < (share - self.share) * np.abs(self.value)

    def beside_limits(self) -> "Approximation":
        """Allows for a value that may have overflowed or underflowed in float64."""
        lost = np.where(np.isfinite(self.value), 1e-300, np.inf)
        return Approximation(self.value, self.share, self.slack + lost)

    def interval(self, shape: tuple[int, ...]) -> Interval:
        """Returns a flat interval for the values, as broadcast to `shape`."""
        value, error = (np.broadcast_to(x, shape).ravel() for x in (self.value, self.error))
        error = error + ROUNDING * np.abs(value) * (error > 0)
        known = intervals.between(value - error, value + error)
        return intervals.select(~np.isfinite(value + error), intervals.UNKNOWN, known)


def _small(error: Any) -> Any:
    """Makes those errors infinite that are too large for a first-order bound."""
    return error if np.max(error) < _FIRST_ORDER else np.where(error < _FIRST_ORDER, error, np.inf)


def _sum(_: Array, a: Approximation, b: Approximation) -> tuple[Any, Any]:
    if (a.share or b.share) and a.value.min() >= 0 and b.value.min() >= 0:
        return max(a.share, b.share), a.slack + b.slack
    return 0, a.error + b.error


def _product(a: Approximation, b: Approximation) -> tuple[Any, Any]:
    slacks = (p.slack * (np.abs(q.value) + q.error) for p, q in ((a, b), (b, a)) if p.has_slack)
    return a.share + b.share + a.share * b.share, sum(slacks)


def _quotient(_: Array, a: Approximation, b: Approximation) -> tuple[Any, Any]:
    return 2 * (a.share + b.relative), 2 * a.slack / np.abs(b.value) if a.has_slack else 0


def _power(_: Array, a: Approximation, b: Approximation) -> tuple[Any, Any]:
    # A negative base has a power only if the exponent is exactly an integer.
    from_exponent = np.abs(np.log(a.value)) * b.error if b.share or b.has_slack else 0
    return 2 * _small((np.abs(b.value) + 1) * a.relative + from_exponent), 0


# For some ops, a function from the value and the operands to the share and the slack that the errors
# of the operands cause. Each follows from the mean value theorem and a bound on the derivative f'.
_GROUPS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "neg abs": lambda _, a: (a.share, a.slack),
    "add": _sum,
    "sub maximum minimum": lambda _, a, b: (0, a.error + b.error),
    "mul square": lambda _, *args: _product(args[0], args[-1]),
    "div real_div": _quotient,
    "pow": _power,
    # |a f'| <= |f|, in each operand
    "sqrt rsqrt cbrt hypot atan2": lambda _, *args: (2 * sum(a.relative for a in args), 0),
    # |a f'| <= |f| and |f'| < 2
    "tanh atan asinh erf": lambda _, a: (2 * _small(a.share), 2 * a.slack),
    # |f'| <= 1
    "sin cos": lambda _, a: (0, a.error),
    # |f'| <= |f|, then |f| + 1, then (2 |a| + 2) |f|
    "exp exp2 cosh logistic": lambda _, a: (2 * _small(a.error), 0),
    "expm1 sinh": lambda v, a: (0, 2 * _small(a.error) * (np.abs(v) + 1)),
    "erfc": lambda _, a: (4 * _small(a.error * (np.abs(a.value) + 1)), 0),
    # |a f'| < 1.5, or the same with 1 + a
    "log log2 log10": lambda _, a: (0, 2 * a.relative),
    "log1p": lambda _, a: (0, 2 * _small(a.error / np.abs(1 + a.value))),
}
_RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}
# The catalogue's own forms of these spend time on the signs of zeros and on the last bit.
_PLAIN = {"add": np.add, "sub": np.subtract, "maximum": np.maximum, "minimum": np.minimum}


def apply(expr: Expression, args: list[Approximation]) -> Approximation:
    """Evaluates one op. The caller must add `beside_limits` unless the result is well in range."""
    if expr.op not in _RULES:
        shape = np.broadcast_shapes(*(arg.value.shape for arg in args))
        interval = enclosure.enclose_one(expr, [arg.interval(shape) for arg in args])
        found = Estimates.of(enclosure.broadcast(interval, math.prod(shape)))
        return Approximation.within(found.value.reshape(shape), found.error.reshape(shape))
    function, rounding = _evaluator(expr.op)
    value = function(*(arg.value for arg in args))
    share, slack = _RULES[expr.op](value, *args)
    if not (largest := np.max(share)) < NEGLIGIBLE:
        largest, slack = 0, share * np.abs(value) + slack
    # A product of two 16-bit operands is exact, which matters to a function such as sin(x * y).
    is_exact = expr.op == "mul" and all(arg.op == "input" for arg in expr.args)
    return Approximation(value, largest if is_exact else largest + rounding, slack)


@cache
def _evaluator(name: str) -> tuple[Callable[..., Array], float]:
    """Returns an op's function in float64, and a bound on its relative error."""
    op = catalog.ALL[name]
    reference = op.reference([FLOAT64])
    rounding = ROUNDING if reference.error is None else 2 * FAST_ERROR
    return _PLAIN.get(name) or op.on_arrays or reference.fast, 0 if reference.lossless else rounding
