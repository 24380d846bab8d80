"""A formula of two 16-bit floats that is a sum of terms a(x) b(y), from tables of a and b."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Self

import numpy as np

from xla_ops.domains.symbolic.expressions import ONE, Expression, in_order, operand, shared
from xla_ops.engine.references.formulas.estimates import REACH, Estimates, Estimator
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

_MAX_TERMS = 4
# Each factor is within this share of its value, and so a term within `_TERM`, roundings included.
_FACTOR, _TERM = 2.0**-38, 2.0**-36.9


@dataclass(frozen=True)
class _Table:
    """A factor at each bit pattern of its operand."""

    values: Array
    loose: Array
    beyond: Array
    """Where a value only stands for one that is further out than `REACH` squared."""
    extreme: Array
    """Where it is further out than `REACH`, and so could bring such a value back."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, factor: Expression, dtype: DType, *, alone: bool) -> Self:
        every = formats.widen(np.arange(1 << 16, dtype=np.uint16).view(dtype))
        found = Estimator(factor, signless=False, reach=REACH**2).at([every], _FACTOR)
        far = np.where(np.isfinite(found.value), np.abs(np.log(np.abs(found.value))), 0)
        far[found.value == 0] = 0
        beyond = far > 1.99 * np.log(REACH)
        # Two huge terms could cancel.
        loose = ~found.within(_FACTOR) | (beyond & (np.abs(found.value) > 1) & (not alone))
        return cls(found.value, loose, beyond, far > np.log(REACH))


@dataclass(frozen=True)
class Products:
    dtypes: Sequence[DType]
    terms: Sequence[tuple[_Table, _Table]]
    _unsure_rows: dict[Any, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Expression, dtypes: Sequence[DType]) -> Self | None:
        terms = [*_terms(root, 1)]
        factors = [_factors(*term) for term in terms] if len(terms) <= _MAX_TERMS else [None]
        if not all(factors):
            return None
        tables = (
            [_Table.of(f, d, alone=len(terms) == 1) for f, d in zip(pair, dtypes, strict=True)]
            for pair in filter(None, factors)
        )
        return cls(dtypes, [(a, b) for a, b in tables])

    @np.errstate(all="ignore")
    def at(self, operands: Sequence[Array]) -> Estimates:
        x, y = (formats.bits(v.astype(d)) for v, d in zip(operands, self.dtypes, strict=True))
        value, error = self._sum(x, y)
        error[self._unsure(x, y)] = np.inf
        return Estimates(np.where(error < np.inf, value, 0), error)

    @np.errstate(all="ignore")
    def rows(self, ys: Array) -> tuple[Array, Array | None]:
        """For `Reference.in_rows`."""
        found, unsure = np.empty((ys.size, 1 << 16), np.float32), None
        for index, y in enumerate(ys.tolist()):
            kind = tuple((b.loose[y], b.beyond[y], b.extreme[y]) for _, b in self.terms)
            if kind not in self._unsure_rows:
                self._unsure_rows[kind] = self._unsure(slice(None), y)
            doubt = self._unsure_rows[kind]
            if len(self.terms) == 1:
                ((a, b),) = self.terms
                found[index] = a.values * b.values[y]
            else:
                value, error = self._sum(slice(None), y)
                found[index] = value
                doubt = doubt | (error > np.abs(value) * 2.0**-24)
            if doubt.any():
                unsure = np.zeros(found.shape, bool) if unsure is None else unsure
                unsure[index] = doubt
        return found, unsure

    def _sum(self, x: Array | slice, y: Array | int) -> tuple[Array, Array]:
        terms = [a.values[x] * b.values[y] for a, b in self.terms]
        value, size = reduce(np.add, terms), reduce(np.add, map(np.abs, terms))
        # Beside other terms, a tiny one that stands for a tinier one is all error.
        error = size * _TERM + (size > 0) * (len(terms) > 1) / REACH
        return value, np.where(np.isfinite(value), error, 0)

    def _unsure(self, x: Array | slice, y: Array | int) -> Array:
        return reduce(
            np.logical_or,
            (
                a.loose[x]
                | b.loose[y]
                | (a.beyond[x] & b.extreme[y])
                | (a.extreme[x] & b.beyond[y])
                for a, b in self.terms
            ),
        )


def _operands_of(value: Expression) -> set[int]:
    return {step.value for step in in_order(value) if step.op == "input"}


def _terms(value: Expression, sign: int) -> Iterator[tuple[Expression, int]]:
    """A negated sum is not taken apart, since that changes the sign of a zero."""
    if value.op in ("add", "sub") and sign > 0 and len(_operands_of(value)) == 2:
        yield from _terms(value.args[0], 1)
        yield from _terms(value.args[1], 1 if value.op == "add" else -1)
    else:
        yield value, sign


def _factors(term: Expression, sign: int) -> list[Expression] | None:
    """The term's factor in each operand, as formulas of one."""
    found, pending = [ONE, ONE], [("mul", term)]
    while pending:
        op, value = pending.pop()
        if len(operands := _operands_of(value)) < 2:
            index = min(operands, default=0)
            found[index] = shared(op, (found[index], _unary(value)))
        elif value.op in ("mul", "square"):
            pending += [(op, value.args[0]), (op, value.args[-1])]
        elif value.op in ("div", "real_div"):
            pending += [(op, value.args[0]), ("div" if op == "mul" else "mul", value.args[1])]
        elif value.op == "neg":
            sign, pending = -sign, [*pending, (op, value.args[0])]
        else:
            return None
    return [found[0] if sign > 0 else shared("neg", (found[0],)), found[1]]


def _unary(value: Expression) -> Expression:
    new: dict[Expression, Expression] = {}
    for step in in_order(value):
        args = tuple(new[arg] for arg in step.args)
        new[step] = operand(0) if step.op == "input" else shared(step.op, args, step.value)
    return new[value]
