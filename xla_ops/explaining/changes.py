"""The changes that might cure a function at its blamed lines, and the function with such changes made.

A change is tied to lines of source and not to equations. So it applies at any shape, as an edit would.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from xla_ops import rounded
from xla_ops.explaining import wording
from xla_ops.explaining.identities import GUARDS, IDENTITIES, Identity, evaluate
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.precision._emulation_rules import ThroughUnit
from xla_ops.precision._rounding import round_p
from xla_ops.precision._tracing import of_arrays
from xla_ops.program import jaxprs, origins, rewriter
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Line, Origin
from xla_ops.program.program import is_float
from xla_ops.program.terms import Match, Term, Terms, is_same, matches
from xla_ops.program.widening import Widening
from xla_ops.records.explanations import Cause

Lines = frozenset[Line]
_Replacement = list[core.JaxprEqn] | None


@dataclass(frozen=True)
class Change:
    text: str
    lines: Lines
    """The blamed lines that it concerns."""
    new_rule: Callable[[], rewriter.Rule]
    widens_to: str | None = None
    """The name of a dtype."""
    casts_arguments: bool = False
    """Whether the function is traced in float32, which spares its literals a rounding too."""
    is_exact: bool = True
    """Whether it leaves the function the same over the reals, at every input."""


def lines_of(cause: Cause) -> Lines:
    return frozenset(Line(each.file, each.line) for each in (cause, cause.amplifier) if each)


def _line(eqn: core.JaxprEqn, origin: Origin) -> Line | None:
    return origin.line or origins.line_in_jax(eqn)


def applied(
    fn: Callable[..., Any], changes: Sequence[Change], caller: Origin
) -> Callable[..., Any]:
    """`fn` with the changes made. `caller` is the origin of equations that have no line of the user's."""
    needs_x64 = any(change.widens_to == "float64" for change in changes)

    @wraps(fn, updated=())
    def fixed(*args: object, **kwargs: object) -> Any:
        flat, arrays = of_arrays(fn, args, kwargs)
        closed, shapes = jax.make_jaxpr(flat, return_shape=True)(*arrays)
        dtypes = [each.dtype for each in jax.tree.leaves(shapes)]
        arrays = [*map(jnp.asarray, arrays)]
        if any(change.casts_arguments for change in changes):
            arrays = [x.astype(formats.FLOAT32) if _is_narrow(x.dtype) else x for x in arrays]
            closed = jax.make_jaxpr(flat)(*arrays)
        with jax.enable_x64(True) if needs_x64 else nullcontext():
            jaxpr = rewriter.rewrite(closed.jaxpr, rewriter.inline_jit, caller)
            for change in changes:
                jaxpr = rewriter.rewrite(jaxpr, change.new_rule(), caller)
            results = jaxprs.evaluate(jaxpr, closed.consts, arrays)
        results = [
            x.astype(d) if _is_narrow(d) else x for x, d in zip(results, dtypes, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return fixed


def _is_narrow(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < formats.FLOAT32.itemsize


def local_changes(jaxpr: Jaxpr, causes: Sequence[Cause], caller: Origin) -> list[Change]:
    """The changes to single expressions that fit the blamed lines, the most specific first."""
    lines = frozenset[Line]().union(*map(lines_of, causes))
    terms, found = Terms(), []

    def note(eqn: core.JaxprEqn, origin: Origin) -> None:
        if term := terms.add(eqn, origin):
            found.append(term)

    rewriter.rewrite(rewriter.rewrite(jaxpr, rewriter.inline_jit, caller), note, caller)
    changes = []
    for identity in IDENTITIES:
        if fits := [fit for term in found if (fit := _fit(identity, term, lines))]:
            text = ", and ".join(dict.fromkeys(fit.text() for fit in fits))
            touched = lines.intersection(line for fit in fits for line in fit.lines)
            changes.append(Change(text, touched, partial(_identity_rule, identity, lines)))
    for cause in causes:
        for term in found:
            if term.made_by and _line(*term.made_by) == Line(cause.file, cause.line):
                changes += _changes_to(term, cause)
    return [*{(change.text, change.lines): change for change in changes}.values()]


def widenings(causes: Sequence[Cause], dtype: DType) -> Iterator[Change]:
    """From the lines where the errors arise, and failing that from the start of the function."""
    lines = frozenset(Line(cause.file, cause.line) for cause in causes)
    rest = f"in {dtype}, and cast only the result"
    if dtype == formats.FLOAT64:
        rest += " (under `jax.enable_x64`)"
    places = " and ".join(map(str, sorted(lines)))
    from_lines = partial(Widening, dtype, lambda eqn, origin: _line(eqn, origin) in lines)
    yield Change(f"from {places} on, compute {rest}", lines, from_lines, dtype.name)
    throughout = partial(Widening, dtype, lambda eqn, origin: True)
    yield Change(f"compute the whole function {rest}", lines, throughout, dtype.name)
    if dtype == formats.FLOAT32:
        text = "cast the arguments to float32, and the result back"
        yield Change(text, lines, lambda: rewriter.inline_jit, dtype.name, casts_arguments=True)


@dataclass(frozen=True)
class _Fit:
    """A place where an identity applies."""

    identity: Identity
    root: Term
    match: Match
    is_negated: bool

    @property
    def lines(self) -> set[Line | None]:
        return {_line(*term.made_by) for term in self.match.inside if term.made_by}

    @property
    def holes(self) -> dict[str, Term]:
        names = self.identity.pattern[1]
        return {names[variable]: term for variable, term in self.match.holes.items()}

    @property
    def stable(self) -> str:
        return f"-({self.identity.stable})" if self.is_negated else self.identity.stable

    @property
    def reduction(self) -> dict[str, object]:
        """The `axis` and the `keepdims` of the identity."""
        axes = self.match.axes
        if not isinstance(axes, tuple):
            return {}
        ndim = max(_atom(term).aval.ndim for term in self.holes.values() if term.name != "number")
        axis = tuple(int(each) - ndim for each in axes)
        keepdims = _atom(self.root).aval.ndim == ndim
        return {"axis": axis[0] if len(axis) == 1 else axis, "keepdims": keepdims}

    def text(self) -> str:
        assert self.root.made_by
        origin = self.root.made_by[1]
        names = {name: wording.name_of(term) for name, term in self.holes.items()}
        known = {name: text or name for name, text in names.items()}
        dtype = _atom(self.root).aval.dtype
        casts = {
            name: f"({known[name]}).astype('{dtype}')"
            for name, term in self.holes.items()
            if term.name != "number" and _atom(term).aval.dtype != dtype
        }
        reduction = {name: str(value) for name, value in self.reduction.items()}
        new = wording.filled(self.stable, known | casts | reduction)
        # A name may mean something else on another line, so say where it was read.
        read_at = {names[name]: _read_at(term) for name, term in self.holes.items()}
        far = "".join(
            f", with `{name}` as on line {at.number}"
            for name, at in read_at.items()
            if name and at and at != origin.line
        )
        node = wording.expression_at(origin)
        inner = [term.made_by[1] for term in self.match.inside[1:] if term.made_by]
        is_library = isinstance(node, ast.Call) and node in map(wording.expression_at, inner)
        if node and all(names.values()) and not is_library:
            return f"write `{new}` for `{ast.unparse(node)}` at {origin.line}{far}"
        old = f"-({self.identity.unstable})" if self.is_negated else self.identity.unstable
        where = f"inside `{ast.unparse(node)}` " if node else ""
        line = _line(*self.root.made_by)
        return f"write `{new}` for `{wording.filled(old, known)}` {where}at {line}{far}"

    def replacement(self, eqn: core.JaxprEqn) -> core.JaxprEqn:
        numbers = {name: term.detail for name, term in self.holes.items() if term.name == "number"}
        arrays = {name: term for name, term in self.holes.items() if name not in numbers}
        result: Any = eqn.outvars[0].aval

        def stable(*operands: jax.Array) -> list[jax.Array]:
            values = {name: jnp.asarray(x, result.dtype) for name, x in numbers.items()}
            for (name, term), x in zip(arrays.items(), operands, strict=True):
                values[name] = (x if term.atom else -x).astype(result.dtype)
            value = evaluate(self.stable, {**values, **self.reduction})
            return [jnp.broadcast_to(value, result.shape).astype(result.dtype)]

        return rewriter.as_call(eqn.replace(invars=[*map(_atom, arrays.values())]), stable)


def _atom(term: Term) -> Any:
    """What holds the value of a term, or else its negative."""
    return term.atom or term.operands[0].atom


def _read_at(term: Term) -> Line | None:
    used_by = term.used_by or next((each.used_by for each in term.operands), None)
    return used_by[0].line if used_by and term.name != "number" else None


def _fit(identity: Identity, term: Term, lines: Lines) -> _Fit | None:
    forms = [term]
    if term.name == "add":
        forms.append(replace(term, operands=tuple(each.negated() for each in term.operands)))
    for form in forms:
        for match in matches(identity.pattern[0], form, Match()):
            fit = _Fit(identity, term, match, is_negated=form is not term)
            if not lines.isdisjoint(fit.lines):
                return fit
    return None


def _identity_rule(identity: Identity, lines: Lines) -> rewriter.Rule:
    terms = Terms()

    def rule(eqn: core.JaxprEqn, origin: Origin) -> _Replacement:
        term = terms.add(eqn, origin)
        fit = term and _fit(identity, term, lines)
        return [fit.replacement(eqn)] if fit else None

    return rule


def _changes_to(term: Term, cause: Cause) -> Iterator[Change]:
    """The changes to one of the equations at the line where an error arises."""
    assert term.made_by
    (eqn, origin), line = term.made_by, Line(cause.file, cause.line)
    name, lines = jaxprs.meaning(eqn), frozenset([line])
    if "precision" in eqn.params:
        text = f'give the product at {line} `precision="highest"`'
        yield Change(text, lines, lambda: partial(_at_highest, line))
    is_blamed = cause.step.startswith((f"{name}(", f"{name} "))
    if is_blamed and cause.kind == "only under jit":
        text = f"pass the operands of `{name}` at {line} through `lax.optimization_barrier`"
        yield Change(text, lines, lambda: partial(_calling, _behind_barrier, name, line))
    if is_blamed and cause.kind == "inaccurate primitive" and name in rounded.__all__:
        text = f"call `xla_ops.rounded.{name}` for `{name}` at {line}"
        yield Change(text, lines, lambda: partial(_calling, _correctly_rounded, name, line))
    node = wording.expression_at(origin)
    # Many derivatives hold a division, which the user did not write and so cannot guard.
    is_written = not origin.is_backward and not (name == "div" and isinstance(node, ast.Call))
    if is_written and cause.kind in ("NaN", "infinity", "overflow"):
        operand = wording.name_of(term.operands[-1]) or "a"
        where = f" in `{ast.unparse(node)}`" if node else ""
        for guard in GUARDS.get(name, ()):
            new = wording.filled(guard, {"a": operand})
            text = f"write `{new}` for the operand `{operand}` of `{name}`{where} at {line}"
            yield Change(text, lines, partial(_guard_rule, guard, name, line, node), is_exact=False)


def _guard_rule(guard: str, name: str, line: Line, node: ast.expr | None) -> rewriter.Rule:
    """The function may be a gradient already, so the equations of the derivative get the guard too."""
    terms, guarded = Terms(), list[Term]()

    def rule(eqn: core.JaxprEqn, origin: Origin) -> _Replacement:
        terms.add(eqn, origin)
        if _line(eqn, origin) != line or wording.expression_at(origin) is not node:
            return None
        if eqn.primitive.name == name and not origin.is_backward:
            guarded.append(terms.of(eqn.invars[-1]))
        before, operands = [], list(eqn.invars)
        for index, operand in enumerate(eqn.invars):
            if any(is_same(terms.of(operand), each) for each in guarded):
                operands[index] = safe = core.Var(operand.aval)
                unary = eqn.replace(invars=[operand], outvars=[safe])
                before.append(rewriter.as_call(unary, lambda a: [evaluate(guard, {"a": a})]))
        return [*before, eqn.replace(invars=operands)] if before else None

    return rule


def _calling(
    function: Callable[..., Any], name: str, line: Line, eqn: core.JaxprEqn, origin: Origin
) -> _Replacement:
    if eqn.primitive.name != name or _line(eqn, origin) != line:
        return None
    return [rewriter.as_call(eqn, lambda *operands: [function(eqn, *operands)])]


def _behind_barrier(eqn: core.JaxprEqn, *operands: jax.Array) -> Any:
    return eqn.primitive.bind(*lax.optimization_barrier(operands), **eqn.params)


def _correctly_rounded(eqn: core.JaxprEqn, *operands: jax.Array) -> Any:
    return getattr(rounded, eqn.primitive.name)(*operands)


def _at_highest(line: Line, eqn: core.JaxprEqn, origin: Origin) -> _Replacement:
    """A product under `precision.emulate` becomes what that would have made of one at "highest"."""
    if _line(eqn, origin) != line:
        return None
    if eqn.primitive is round_p:
        return [rewriter.as_copy(eqn, eqn.invars[0], eqn.outvars[0])]
    if "precision" not in eqn.params:
        return None
    params = {**eqn.params, "precision": (lax.Precision.HIGHEST,) * 2}
    route, primitive = params.pop("route", None), params.pop("plain", eqn.primitive)
    plain = eqn.replace(primitive=primitive, params=params)
    return (ThroughUnit(route.unit, None).replacement(plain, origin) if route else None) or [plain]
