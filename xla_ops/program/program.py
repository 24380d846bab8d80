"""A jaxpr as steps that Python can run, with the meaning of each step left to the caller."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from xla_ops.errors import UsageError
from xla_ops.program import jaxprs, pallas

MAX_ITERATIONS = 1 << 17
_NOWHERE = jaxprs.Origin(None, None)


class Refusal(UsageError):
    whole: str | None = None
    """The name of a step that could be left to the device, to get past this."""


@dataclass(eq=False)
class Equation:
    eqn: Any
    origin: jaxprs.Origin
    bodies: list["Program"]
    """Of a call, a loop, a choice, a kernel, or an addition to its memory. No other step has any."""
    last_uses: list[Any] = field(default_factory=list)
    memo: dict[Any, Any] = field(default_factory=dict)
    """For what a meaning works out once."""
    used: bool = True
    """False if it is there only for what it writes."""
    is_access: bool = False
    """Whether it uses a kernel's memory or grid. Such a step is not given to `Apply`."""
    is_whole: bool = False
    """Whether it is left to the device, since it has no meaning here."""

    @property
    def name(self) -> str:
        return jaxprs.meaning(self.eqn)

    @property
    def result(self) -> Any:
        """The shape and dtype of the first result."""
        return self.eqn.outvars[0].aval

    def refusal(self, advice: str, detail: str = "") -> Refusal:
        where = f", at {line}" if (line := self.origin.user or self.origin.library) else ""
        refusal = Refusal(f"a formula cannot use `{self.name}`{detail}{where}. {advice}")
        in_kernel = self.name == "pallas_call" or any(map(pallas.is_ref, self.eqn.invars))
        refusal.whole = "pallas_call" if in_kernel else None if detail else self.name
        return refusal


# Gives the results of a step that has no bodies.
Apply = Callable[[Equation, list[Any]], list[Any]]


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def on_host(value: Any) -> Any:
    """As a NumPy array, unless it is a PRNG key."""
    is_key = jnp.issubdtype(getattr(value, "dtype", bool), jax.dtypes.prng_key)
    return value if is_key else np.asarray(value)


class Program:
    """Steps whose results nothing uses are dropped, unless they may write to a kernel's memory."""

    def __init__(
        self,
        closed: Any,
        outer: jaxprs.Origin = _NOWHERE,
        *,
        in_kernel: bool = False,
        whole: Container[str] = (),
    ):
        jaxpr = closed.jaxpr
        self._parameters, self._results = jaxpr.invars, jaxpr.outvars
        self._constants = dict(zip(jaxpr.constvars, map(on_host, closed.consts), strict=True))
        self.steps: list[Equation] = []
        live = {atom for atom in jaxpr.outvars if not is_literal(atom)}
        for eqn in reversed(jaxpr.eqns):
            step = Equation(eqn, outer, [], used=not live.isdisjoint(eqn.outvars))
            writes = step.name not in pallas.LOADS and any(map(pallas.is_ref, eqn.invars))
            if not (step.used or (in_kernel and writes)):
                continue
            step.origin = jaxprs.origin(eqn, outer)
            step.is_access = in_kernel and step.name in pallas.ACCESSES
            step.is_whole = step.name in whole
            of_kernel = step.is_access or step.name == "pallas_call"
            step.bodies = [
                Program(body, step.origin, in_kernel=in_kernel or of_kernel, whole=whole)
                for body in (
                    ()
                    if step.is_whole
                    else pallas.bodies(step)
                    if of_kernel
                    else jaxprs.control_bodies(eqn)
                )
            ]
            step.last_uses = [*({atom for atom in eqn.invars if not is_literal(atom)} - live)]
            live.update(step.last_uses)
            self.steps.append(step)
        self.steps.reverse()

    def leaves(self, times: int = 1) -> Iterator[tuple[Equation, int]]:
        """Each step that `Apply` gets, and how often it runs. A `while` loop counts once."""
        for step in self.steps:
            if not (step.bodies or step.is_access):
                yield step, times
            is_kernel = step.name == "pallas_call" and step.bodies
            repeats = pallas.repeats(step) if is_kernel else step.eqn.params.get("length", 1)
            for body in step.bodies:
                yield from body.leaves(times * repeats)

    def run(
        self,
        args: Sequence[Any],
        apply: Apply,
        lift: Callable[[Any], Any],
        position: pallas.Position | None = None,
    ) -> list[Any]:
        """`lift` makes a value of a constant. `position` is for the body of a kernel."""
        values: dict[Any, Any] = {
            variable: lift(value) for variable, value in self._constants.items()
        }
        values |= zip(self._parameters, args, strict=True)

        def read(atom: Any) -> Any:
            if is_literal(atom):
                return lift(np.asarray(atom.val, atom.aval.dtype))
            return values[atom]

        for step in self.steps:
            operands = [*map(read, step.eqn.invars)]
            bodies = [
                partial(b.run, apply=apply, lift=lift, position=position) for b in step.bodies
            ]
            if step.is_access:
                results = pallas.access(step, operands, position or {}, *bodies)
            elif step.name == "pallas_call" and bodies:
                results = pallas.call(step, operands, lift, *bodies)
            elif bodies:
                control: Any = _CONTROL.get(step.name, _call)
                results = control(step, operands, *bodies)
            else:
                results = apply(step, operands)
            values |= zip(step.eqn.outvars, results, strict=True)
            for variable in step.last_uses:
                del values[variable]
        return [*map(read, self._results)]


_Body = Callable[[list[Any]], list[Any]]


def _call(_: Equation, args: list[Any], body: _Body) -> list[Any]:
    return body(args)


def _cond(_: Equation, args: list[Any], *branches: _Body) -> list[Any]:
    return branches[min(max(int(args[0]), 0), len(branches) - 1)](args[1:])


def _while(step: Equation, args: list[Any], goes_on: _Body, body: _Body) -> list[Any]:
    tests = step.eqn.params["cond_nconsts"]
    fixed = tests + step.eqn.params["body_nconsts"]
    carry = args[fixed:]
    for _ in range(MAX_ITERATIONS):
        (going,) = goes_on([*args[:tests], *carry])
        if not going.any():
            return carry
        pairs = zip(body([*args[tests:fixed], *carry]), carry, strict=True)
        # Under vmap each element has a condition of its own.
        carry = [
            _module(new).where(going.T, new.T, old.T).T if going.ndim else new for new, old in pairs
        ]
    raise UsageError(f"a `while` loop ran for more than the limit of {MAX_ITERATIONS:,} iterations")


def _scan(step: Equation, args: list[Any], body: _Body) -> list[Any]:
    fixed, carried = jaxprs.scan_layout(step.eqn)
    carry, items = args[fixed : fixed + carried], args[fixed + carried :]
    order = range(step.eqn.params["length"])[:: -1 if step.eqn.params["reverse"] else 1]
    rows: list[Any] = [None] * len(order)
    for index in order:
        results = body([*args[:fixed], *carry, *(item[index, ...] for item in items)])
        carry, rows[index] = results[:carried], results[carried:]
    if not rows:
        return [*carry, *(_empty(variable.aval) for variable in step.eqn.outvars[carried:])]
    return [*carry, *(_module(column[0]).stack(column) for column in zip(*rows, strict=True))]


def _module(value: Any) -> Any:
    """Only PRNG keys stay in JAX."""
    return jnp if isinstance(value, jax.Array) else np


def _empty(aval: Any) -> Any:
    return np.zeros(aval.shape) if is_float(aval.dtype) else on_host(jnp.zeros_like(aval))


_CONTROL: dict[str, Callable[..., list[Any]]] = {"cond": _cond, "while": _while, "scan": _scan}
