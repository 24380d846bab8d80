"""The kind of record for a function of JAX's own library, such as `jax.nn.gelu`.

Such a function is tested as users call it, with no wrapper from `ops`.
"""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy import special

from xla_ops.catalog.record import Domains, Formula, Op
from xla_ops.numbers.formats import FLOATS, FORMATS, DType, FloatFormat, is_inexact, is_integer
from xla_ops.numbers.reference import Reference
from xla_ops.ops._operands import compiled

_SHORT = {"jnp": "jax.numpy", "lax": "jax.lax"}


@dataclass(frozen=True, kw_only=True)
class LibraryFunction(Op):
    path: str
    """The dotted name, such as `jnp.sinc`."""
    installed: bool = True
    """False if this jax lacks the function. The reference still works, and a check skips it."""
    definition: Formula | None = None
    """The meaning for floats, in terms of other ops. It stands in for the `Calculus` and `real`."""
    ends: tuple[float, float] | None = None
    """The limits at -inf and inf, if the `definition` is NaN at one of them."""
    is_approximated: bool = False
    """Whether JAX's code is an approximation even over the reals, so that no formula may read it."""
    open_integers: Formula | None = None
    """A condition that holds for the integers whose result JAX leaves to the device."""
    counts: tuple[int, ...] = ()
    """The operands that are int32, whatever the dtype of the others."""
    output: int | None = None
    """Which result the record is for, if the function has several."""
    domain: Domains | Callable[[FloatFormat], Domains] = ()
    """Where each operand is tried, if JAX or Arb cannot evaluate everywhere in a useful time."""
    integer_domain: Callable[[DType], Domains] | None = None
    sample: int | None = None
    """How many inputs a search takes, if the function or its reference is expensive."""

    def reference(self, dtypes: Sequence[DType]) -> Reference:
        reference = super().reference(dtypes)
        if is_inexact(self.require(dtypes)):
            return reference
        return replace(reference, unspecified=self.open_integers)

    def domains(self, dtype: DType, /) -> Domains:
        if dtype not in FORMATS:
            return self.integer_domain(dtype) if self.integer_domain and is_integer(dtype) else ()
        return self.domain(FORMATS[dtype]) if callable(self.domain) else self.domain


def full_path(path: str) -> str:
    head, dot, rest = path.partition(".")
    return _SHORT.get(head, head) + dot + rest


def resolved(path: str) -> Callable[..., Any] | None:
    """The function of a dotted name, or None if the installed jax lacks it."""
    try:
        return pkgutil.resolve_name(full_path(path))
    except (AttributeError, ImportError, ValueError):
        return None


def named_call(name: str) -> Callable[..., Any]:
    """A special function for use in `slopes`. Those are traced and never run, so jax may lack it."""
    return compiled(name, resolved(f"jax.scipy.special.{name}") or (lambda *operands: operands[-1]))


def library(
    path: str, meaning: str, *, arity: int = 1, takes: tuple[DType, ...] = FLOATS, **facts: Any
) -> Op:
    """A record named by the last part of `path`. The `facts` are fields of `LibraryFunction`."""

    def absent(*_: object) -> None:
        raise AttributeError(f"the installed jax has no {path}")

    facts = {"listed_as": path.rpartition(".")[2]} | facts
    function = resolved(path)
    return LibraryFunction(
        function or absent,
        path=path,
        meaning=meaning,
        arity=arity,
        takes=takes,
        installed=bool(function),
        **facts,
    )


def special_function(name: str, meaning: str, real: Reference | None = None, **facts: Any) -> Op:
    """A record for a function of `jax.scipy.special`. On arrays it means SciPy's of that name."""
    facts.setdefault("on_arrays", getattr(special, name, None))
    return library(f"jax.scipy.special.{name}", meaning, real=real, **facts)
