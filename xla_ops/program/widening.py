"""A rule for the rewriter that computes some equations, and all that follows from them, in a wider dtype.

Each widened value keeps a narrow twin, for whatever cannot take the wide one: the function's results,
a kernel's memory, a call with its own derivative. The compiler drops the twins that nothing reads.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from xla_ops.numbers.formats import DType
from xla_ops.program import jaxprs, origins, rewriter
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.origins import Origin
from xla_ops.program.program import is_float
from xla_ops.program.rewriter import Atom

# These are widened as a whole, with their carries.
_NESTING = ("scan", "while", "cond", "remat2", "jit", "closed_call")
# The meaning of these depends on the dtype.
_TYPED = ("bitcast_convert_type", "nextafter", "pure_callback", "ffi_call")


class Widening:
    def __init__(self, dtype: DType, is_chosen: Callable[[core.JaxprEqn, Origin], bool]):
        self._dtype, self._is_chosen = dtype, is_chosen
        self._wide: dict[core.Var, core.Var] = {}
        # A value is cast up only once, so that its cotangents are summed before they are cast down.
        self._cast_up: dict[core.Var, core.Var] = {}

    def __call__(self, eqn: core.JaxprEqn, origin: Origin) -> list[core.JaxprEqn]:
        follows = any(isinstance(x, core.Var) and x in self._wide for x in eqn.invars)
        if not (_can_widen(eqn) and (follows or self._has_chosen(eqn, origin))):
            return [jaxprs.map_inner(eqn, lambda x: rewriter.rewrite(x, self._fresh(), origin))]
        before: list[core.JaxprEqn] = []
        operands: list[Any] = [self._widened(x, before) for x in eqn.invars]
        after, results = self._twins(eqn.outvars)
        if eqn.primitive.name == "reduce_precision":
            return [*before, rewriter.as_copy(eqn, operands[0], results[0]), *after]
        params = {
            name: self._dtype if isinstance(value, np.dtype) and self._is_narrow(value) else value
            for name, value in jaxprs.map_inner(eqn, partial(self._body, origin)).params.items()
        }
        if "preferred_element_type" in params and all(
            x.aval.dtype == self._dtype for x in operands
        ):
            # A backward pass runs outside `jax.enable_x64`, and would cut a named float64 to float32.
            params["preferred_element_type"] = None
        return [*before, eqn.replace(invars=operands, outvars=results, params=params), *after]

    def _fresh(self) -> "Widening":
        """The rule for an inner jaxpr. Several calls may share one, so none may see another's variables."""
        return Widening(self._dtype, self._is_chosen)

    def _has_chosen(self, eqn: core.JaxprEqn, origin: Origin) -> bool:
        inside = (each for jaxpr in jaxprs.inner(eqn) for each in jaxpr.eqns)
        return self._is_chosen(eqn, origin) or any(
            self._has_chosen(each, origins.origin(each, origin)) for each in inside
        )

    def _body(self, origin: Origin, jaxpr: Jaxpr) -> Jaxpr:
        inner = self._fresh()
        eqns, parameters = inner._twins(jaxpr.invars)
        eqns += rewriter.rewrite(jaxpr, inner, origin).eqns
        results = [inner._widened(x, eqns) for x in jaxpr.outvars]
        return jaxpr.replace(invars=parameters, outvars=results, eqns=eqns)

    def _is_narrow(self, dtype: DType) -> bool:
        return is_float(dtype) and dtype.itemsize < self._dtype.itemsize

    def _twins(self, variables: list[Any]) -> tuple[list[core.JaxprEqn], list[core.Var]]:
        """The casts that give the narrow variables their values, and a wide variable for each."""
        narrow = [x for x in variables if self._is_narrow(x.aval.dtype)]
        self._wide.update({x: core.Var(x.aval.update(dtype=self._dtype)) for x in narrow})
        casts = [_cast(self._wide[x], x) for x in narrow]
        return casts, [self._wide.get(x, x) for x in variables]

    def _widened(self, atom: Any, eqns: list[core.JaxprEqn]) -> Atom:
        """The wide form of an operand. If that takes a cast, the cast is added to `eqns`."""
        if not self._is_narrow(atom.aval.dtype):
            return atom
        aval = atom.aval.update(dtype=self._dtype, weak_type=False)
        if isinstance(atom, core.Literal):
            return core.Literal(np.asarray(atom.val).astype(self._dtype), aval)
        if atom in self._wide:
            return self._wide[atom]
        if atom not in self._cast_up:
            self._cast_up[atom] = core.Var(aval)
            eqns.append(_cast(atom, self._cast_up[atom]))
        return self._cast_up[atom]


def _can_widen(eqn: core.JaxprEqn) -> bool:
    dtypes = [getattr(x.aval, "dtype", None) for x in (*eqn.invars, *eqn.outvars)]
    if eqn.effects or any(x is None or jnp.issubdtype(x, jnp.complexfloating) for x in dtypes):
        return False
    name = eqn.primitive.name
    return name in _NESTING or not (jaxprs.inner(eqn) or name.startswith((*_TYPED, "xla_ops")))


def _cast(operand: Any, result: Any) -> core.JaxprEqn:
    convert = partial(lax.convert_element_type, new_dtype=result.aval.dtype)
    eqn: core.JaxprEqn = jaxprs.trace(convert, operand.aval)[0].jaxpr.eqns[0]
    return eqn.replace(invars=[operand], outvars=[result])
