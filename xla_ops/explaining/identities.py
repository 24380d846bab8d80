"""Pairs of expressions that are equal over the reals, of which the second loses less in floating point.

Both are JAX code in the operands `a` and `b`. The first is traced, as a pattern. The second is both what
is run and what is shown, so the advice cannot differ from what was tried.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.program import jaxprs, origins, rewriter
from xla_ops.program.terms import Term, Terms

_MODULES = {"jax": jax, "jnp": jnp, "lax": jax.lax}


def evaluate(expression: str, values: Mapping[str, object]) -> Any:
    """The value of an expression. Only the text of the tables below is ever passed here."""
    return eval(expression, {**_MODULES, **values})


@dataclass(frozen=True)
class Identity:
    unstable: str
    stable: str
    """It may use the `axis` and the `keepdims` of the first one's reductions."""

    @cached_property
    def pattern(self) -> tuple[Term, dict[object, str]]:
        """The tree of the unstable side, and the name of each of its inputs."""
        vector, terms = jax.ShapeDtypeStruct((3,), np.float32), Terms()
        closed, _ = jaxprs.trace(
            lambda a, b: evaluate(self.unstable, {"a": a, "b": b}), vector, vector
        )
        jaxpr = rewriter.rewrite(closed.jaxpr, rewriter.inline_jit)
        for eqn in jaxpr.eqns:
            terms.add(eqn, origins.NOWHERE)
        return terms.of(jaxpr.outvars[0]), dict(zip(jaxpr.invars, "ab", strict=True))


_ROOT = "jnp.sqrt(a**2 + b)"
_SQUARED_DISTANCE = "jnp.sum((a - b) ** 2, axis, keepdims=keepdims)"
_COVARIANCE = (
    "jnp.mean((a - a.mean(axis, keepdims=True)) * (b - b.mean(axis, keepdims=True)),"
    " axis, keepdims=keepdims)"
)

# They are tried in this order, so a pattern comes before those that are a part of it. A sum also matches
# with the opposite sign, and an operand may be negated: `log(1 + a)` covers `log(1 - x)`.
IDENTITIES = (
    # A shift by the maximum, which these functions make.
    Identity("jnp.log(jnp.exp(a) / jnp.exp(a).sum())", "jax.nn.log_softmax(a, axis)"),
    Identity("jnp.exp(a) / jnp.exp(a).sum()", "jax.nn.softmax(a, axis)"),
    Identity("jnp.log(jnp.exp(a).sum())", "jax.nn.logsumexp(a, axis, keepdims=keepdims)"),
    Identity("jnp.log(jnp.exp(a) + jnp.exp(b))", "jnp.logaddexp(a, b)"),
    Identity("jnp.log(1 + jnp.exp(a))", "jax.nn.softplus(a)"),
    Identity("jnp.log1p(jnp.exp(a))", "jax.nn.softplus(a)"),
    Identity("jnp.log(lax.logistic(a))", "jax.nn.log_sigmoid(a)"),
    Identity("jnp.log(1 / (1 + jnp.exp(a)))", "-jax.nn.softplus(a)"),
    Identity("jnp.log(1 - lax.logistic(a))", "jax.nn.log_sigmoid(-a)"),
    Identity("jnp.exp(a) / (1 + jnp.exp(a))", "jax.nn.sigmoid(a)"),
    Identity("jnp.sqrt(a**2 + b**2)", "jnp.hypot(a, b)"),
    Identity("jnp.sqrt(a**2 + 1)", "jnp.hypot(a, 1)"),
    # A function near 1, or a logarithm of such a value.
    Identity("jnp.log(1 + a)", "jnp.log1p(a)"),
    Identity("jnp.log(a + b) - jnp.log(a)", "jnp.log1p(b / a)"),
    Identity("jnp.exp(a) - 1", "jnp.expm1(a)"),
    Identity("jnp.exp(a) - jnp.exp(-a)", "2 * jnp.sinh(a)"),
    Identity("1 - jnp.cos(a)", "2 * jnp.sin(a / 2) ** 2"),
    Identity("1 - lax.erf(a)", "lax.erfc(a)"),
    Identity("1 + lax.erf(a)", "lax.erfc(-a)"),
    Identity("1 - lax.logistic(a)", "jax.nn.sigmoid(-a)"),
    Identity("1 + jnp.tanh(a)", "2 * jax.nn.sigmoid(2 * a)"),
    Identity("1 - jnp.tanh(a)", "2 * jax.nn.sigmoid(-2 * a)"),
    Identity("1 - jnp.tanh(a) ** 2", "4 * jax.nn.sigmoid(2 * a) * jax.nn.sigmoid(-2 * a)"),
    # The difference before the square.
    Identity("(a**2).mean() - a.mean() ** 2", "jnp.var(a, axis, keepdims=keepdims)"),
    Identity("(a * b).mean() - a.mean() * b.mean()", _COVARIANCE),
    Identity("(a**2).sum() + (b**2).sum() - 2 * (a * b).sum()", _SQUARED_DISTANCE),
    Identity("(a**2).sum() - 2 * (a * b).sum() + (b**2).sum()", _SQUARED_DISTANCE),
    Identity("a**2 - b**2", "(a - b) * (a + b)"),
    Identity("1 - a**2", "(1 - a) * (1 + a)"),
    # A conjugate. The absolute value keeps the branch that is not taken from dividing by zero.
    Identity("jnp.sqrt(a + b) - jnp.sqrt(a)", "b / (jnp.sqrt(a + b) + jnp.sqrt(a))"),
    Identity("jnp.sqrt(1 + a) - 1", "a / (jnp.sqrt(1 + a) + 1)"),
    Identity(f"{_ROOT} - a", f"jnp.where(a > 0, b / ({_ROOT} + abs(a)), {_ROOT} - a)"),
    Identity(f"{_ROOT} + a", f"jnp.where(a < 0, b / ({_ROOT} + abs(a)), {_ROOT} + a)"),
)

_AT_LEAST_TINY, _POSITIVE = "jnp.maximum(a, jnp.finfo(a.dtype).tiny)", "jnp.where(a > 0, a, 1)"

# For a primitive, what may stand for its last operand `a`, so that its value and its slope are finite.
# That helps if the result is masked later, since the backward pass multiplies the slope by zero there.
# A clamp comes first, because it hardly changes a result that is not masked.
GUARDS = {
    "sqrt": (_AT_LEAST_TINY, _POSITIVE),
    "log": (_AT_LEAST_TINY, _POSITIVE),
    "rsqrt": (_POSITIVE,),
    "exp": ("jnp.minimum(a, jnp.log(jnp.finfo(a.dtype).max) - 1)",),
    "div": ("jnp.where(a == 0, 1, a)",),
}
