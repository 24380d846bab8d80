"""The elementwise derivative, as a function to test and as a reference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from xla_ops import catalog
from xla_ops.engine.hosts import Host
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.program import jaxprs


@dataclass(frozen=True)
class Derivative:
    of: Any
    """A function. As `like`, it may be the name of a record."""
    argnum: int
    probing: bool = False
    """Whether a `custom_vjp` rule is also given the cotangent -1, which it could ignore."""

    @property
    def __name__(self) -> str:
        name = getattr(self.of, "__name__", "function")
        return f"derivative({name}, {self.argnum})" if self.argnum else f"derivative({name})"

    def __call__(self, *operands: jax.Array) -> jax.Array:
        if self.argnum >= len(operands):
            raise UsageError(f"argnum is {self.argnum}, but there are {len(operands)} operand(s)")
        shape = jnp.broadcast_shapes(*map(jnp.shape, operands))

        def along(x: jax.Array) -> jax.Array:
            result = self.of(*operands[: self.argnum], x, *operands[self.argnum + 1 :])
            # Of the two results of frexp, only the first is a float.
            return result[0] if self.of is jnp.frexp else result

        x = jnp.broadcast_to(operands[self.argnum], shape)
        result, pull_back = jax.vjp(along, x)
        (slope,) = pull_back(jnp.ones_like(result))
        if self.probing and jaxprs.has_own_backward_pass(jax.make_jaxpr(along)(x)):
            mirrored = -pull_back(-jnp.ones_like(result))[0]
            return jnp.where((mirrored == slope) | jnp.isnan(slope), slope, mirrored)
        return slope


def derivative(fn: str | Callable[..., Any], argnum: int = 0) -> Callable[..., jax.Array]:
    """The derivative of an op, its name or an elementwise function, in operand `argnum`.

    Called, or measured as `fn`, it is what `jax.grad` computes. As `like` it is the true
    derivative of the formula, which owes nothing to JAX's rules or to a custom one. Where there is
    no derivative, as at a kink or a pole, any result is right. For a complex function it is what
    `jax.vjp` gives for a cotangent of 1, which is the complex derivative if there is one.
    """
    function = catalog.named(fn)
    op = catalog.lookup(function)
    if op and op.target is None:
        function = op.implementation or op.function
    if isinstance(function, Host):
        raise UsageTypeError("a host function has no known derivative; wrap the derivative itself")
    if not callable(function):
        raise UsageTypeError(f"fn must be an op, its name or a function, got {fn!r}")
    if not isinstance(argnum, int) or argnum < 0:
        raise UsageError(f"argnum must be an integer from 0 up, got {argnum!r}")
    return Derivative(function, argnum)
