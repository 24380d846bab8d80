"""The values of a jaxpr as expression trees, in which a pattern can be looked for.

The trees are in a normal form, so that one pattern covers the usual spellings. Casts and NumPy's own
broadcasts are left out, a difference is a sum with a negated term, `x * x` is a square, and a sum over its
count is a mean.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jax.extend import core

from xla_ops.program.origins import Origin
from xla_ops.program.rewriter import Atom

_PASS_ON = ("convert_element_type", "copy")
_RESHAPE = ("broadcast_in_dim", "reshape")
_COMMUTE = ("add", "mul")
# Two trees are compared to this depth. Below it they must be the very same value.
_DEPTH = 4


@dataclass(frozen=True, eq=False)
class Term:
    name: str
    """Of a primitive, or "mean", "number" or "input"."""
    operands: tuple["Term", ...] = field(default=(), repr=False)
    atom: Atom | None = None
    """What holds its value. None for a negation that the normal form brought in."""
    detail: object = None
    """The value of a number, the axes of a reduction, or the variable of an input."""
    made_by: tuple[core.JaxprEqn, Origin] | None = field(default=None, repr=False)
    used_by: tuple[Origin, int] | None = None
    """Where it is an operand, and its position there."""

    def negated(self) -> "Term":
        if isinstance(self.detail, float):
            return Term("number", detail=-self.detail)
        return self.operands[0] if self.name == "neg" else Term("neg", (self,))


class Terms:
    """Is shown equations in order, and keeps a tree for each result."""

    def __init__(self) -> None:
        self._terms: dict[core.Var, Term] = {}

    def of(self, atom: Atom) -> Term:
        if isinstance(atom, core.Literal) and np.ndim(atom.val) == 0 and np.isreal(atom.val):
            return Term("number", atom=atom, detail=float(np.real(atom.val)))
        known = self._terms.get(atom) if isinstance(atom, core.Var) else None
        return known or Term("input", atom=atom, detail=atom)

    def add(self, eqn: core.JaxprEqn, origin: Origin) -> Term | None:
        """The tree of the equation's result, if it computes one value."""
        if len(eqn.outvars) != 1 or not eqn.invars or eqn.effects:
            return None
        (result,), name = eqn.outvars, eqn.primitive.name
        if name in _PASS_ON or (name in _RESHAPE and _is_aligned(self.of(eqn.invars[0]), eqn)):
            self._terms[result] = replace(self.of(eqn.invars[0]), atom=result)
            return None
        operands = [replace(self.of(x), used_by=(origin, i)) for i, x in enumerate(eqn.invars)]
        term = Term(name, tuple(operands), result, eqn.params.get("axes"), (eqn, origin))
        self._terms[result] = _normal(term, eqn.params)
        return self._terms[result]


def _is_aligned(term: Term, eqn: core.JaxprEqn) -> bool:
    """Whether a new shape is one that a pattern takes for granted: by `keepdims`, or with leading ones.

    Any other, as in `x[:, None] * x[None, :]`, decides which elements meet.
    """
    avals: list[Any] = [eqn.invars[0].aval, eqn.outvars[0].aval]
    old, new = (aval.shape for aval in avals)
    if old in ((), new):
        return True
    added = term.detail if isinstance(term.detail, tuple) else range(len(new) - len(old))
    kept = tuple(axis for axis in range(len(new)) if axis not in added)
    return (
        tuple(new[axis] for axis in kept) == old
        and math.prod(new) == math.prod(old)
        and tuple(eqn.params.get("broadcast_dimensions", kept)) == kept
    )


def _normal(term: Term, params: Mapping[str, Any]) -> Term:
    first, last = term.operands[0], term.operands[-1]
    if term.name == "sub":
        return replace(term, name="add", operands=(first, last.negated()))
    is_power_of_two = term.name == "integer_pow" and params["y"] == 2
    if is_power_of_two or (term.name == "mul" and is_same(first, last)):
        return replace(term, name="square", operands=(first,))
    if term.name == "div" and first.name == "reduce_sum" and first.made_by:
        summed: Any = first.made_by[0]
        if last.detail == math.prod(summed.invars[0].aval.shape[i] for i in summed.params["axes"]):
            return replace(term, name="mean", operands=first.operands, detail=first.detail)
    if term.name == "add_any":
        return replace(term, name="add")
    return term


def is_same(a: Term, b: Term, depth: int = _DEPTH) -> bool:
    if a.name != b.name or a.detail != b.detail or len(a.operands) != len(b.operands):
        return False
    if a.made_by and b.made_by:
        if a.made_by[0] is b.made_by[0]:
            return True
        if not depth or str(a.made_by[0].params) != str(b.made_by[0].params):
            return False
    return all(is_same(x, y, depth - 1) for x, y in zip(a.operands, b.operands, strict=True))


@dataclass(frozen=True)
class Match:
    holes: Mapping[object, Term] = field(default_factory=dict)
    """For the variable of each input of the pattern, the term in its place."""
    axes: object = None
    """Those of its reductions, which must agree."""
    inside: tuple[Term, ...] = ()
    """The terms that the pattern's own equations matched."""


def matches(pattern: Term, term: Term, found: Match) -> Iterator[Match]:
    """Each way in which a term fits a pattern, and agrees with what has been `found` so far."""
    if pattern.name == "input":
        if is_same(found.holes.get(pattern.detail, term), term):
            yield replace(found, holes={pattern.detail: term, **found.holes})
    elif pattern.name == "number":
        if term.name == "number" and term.detail == pattern.detail:
            yield found
    elif pattern.name == term.name:
        if pattern.detail is not None:
            if found.axes not in (None, term.detail):
                return
            found = replace(found, axes=term.detail)
        found = replace(found, inside=(*found.inside, term))
        orders = [term.operands, term.operands[::-1]] if term.name in _COMMUTE else [term.operands]
        for operands in orders:
            for partly in matches(pattern.operands[0], operands[0], found):
                if len(operands) == 1:
                    yield partly
                else:
                    yield from matches(pattern.operands[1], operands[1], partly)
