"""Records of JAX's own functions, which are tested as users call them."""

import pkgutil
from collections.abc import Callable
from typing import Any

from scipy import special

from xla_ops.catalog.record import Op
from xla_ops.numbers.formats import FLOATS, DType
from xla_ops.ops._operands import compiled

_SHORT = {"jnp": "jax.numpy", "lax": "jax.lax"}


def full_path(path: str) -> str:
    head, dot, rest = path.partition(".")
    return _SHORT.get(head, head) + dot + rest


def resolved(path: str) -> Callable[..., Any] | None:
    """The function of a dotted name, or None if the installed jax lacks it."""
    try:
        return pkgutil.resolve_name(full_path(path))
    except (AttributeError, ImportError, ValueError):
        return None


def step(name: str) -> Callable[..., Any]:
    """A record's function for use in `slopes`, which are only ever read. So it need not exist."""
    return compiled(name, resolved(f"jax.scipy.special.{name}") or (lambda *operands: operands[-1]))


def library(
    path: str, meaning: str, *, arity: int = 1, takes: tuple[DType, ...] = FLOATS, **facts: Any
) -> Op:
    """It is named by the last part of `path`. Other arguments are those of `Op`."""

    def absent(*_: Any) -> Any:
        raise AttributeError(f"the installed jax has no {path}")

    facts = {"listed_as": path.rpartition(".")[2]} | facts
    module, _, name = path.rpartition(".")
    if module == "jax.scipy.special":
        facts.setdefault("on_arrays", getattr(special, name, None))
    function = resolved(path)
    return Op(
        function or absent,
        path=path,
        meaning=meaning,
        arity=arity,
        takes=takes,
        installed=bool(function),
        **facts,
    )
