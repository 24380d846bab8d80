"""The true derivative of the solution of an equation, by the implicit function theorem.

That needs a solve with the transposed Jacobian. JAX leaves it to the user's `tangent_solve` or
`transpose_solve`. Here their answer is only a guess, which is checked by its residual.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from xla_ops.program import jaxprs
from xla_ops.program.expansions import with_longer_loops
from xla_ops.program.implicit_equations import Arrays, ImplicitEquation

_Linear = Callable[[jax.Array], jax.Array]
# After a wrong guess, a system of up to this size is written out as a matrix. A larger one gets so
# many steps of conjugate gradients.
_MOST_UNKNOWNS = _MOST_STEPS = 256
# A solver with a `while` loop may stop at a tolerance of up to this size. JAX's default is 1e-5.
_LOOSEST_TOLERANCE = 1e-4
# It has done so if this many more steps leave at most this share of its residual. A wrong solver's stays.
_FURTHER_STEPS, _SHARE_LEFT = 16, 0.75


def with_implicit_derivative(
    equation: ImplicitEquation, operands: Arrays, solution: Arrays
) -> Arrays:
    """The same solution, which now moves with the operands."""
    fixed, (x, unravel) = lax.stop_gradient(operands), _as_real_vector(solution)

    def residual(operands: Arrays, x: jax.Array) -> jax.Array:
        return _as_real_vector(equation.residual(operands, unravel(x)))[0]

    def times_jacobian(v: jax.Array) -> jax.Array:
        return jax.jvp(partial(residual, fixed), (x,), (v,))[1]

    def users_solve(b: jax.Array) -> jax.Array:
        return _as_real_vector(equation.solve_linearised(fixed, solution, unravel(b)))[0]

    def guess(b: jax.Array) -> jax.Array:
        return jax.vjp(users_solve, jnp.zeros_like(x))[1](b)[0]

    # This is a step of Newton's method. Its value is taken as zero, and only its derivative counts.
    step = lax.custom_linear_solve(
        times_jacobian,
        residual(operands, x),
        solve=lambda _, b: jnp.zeros_like(b),
        transpose_solve=partial(_checked_solve, guess, times_jacobian),
    )
    return unravel(x - step)


def _checked_solve(
    guess: _Linear, transpose: _Linear, operator: _Linear, b: jax.Array
) -> jax.Array:
    """The x for which `operator(x)` is `b`."""
    x, eps = guess(b), float(jnp.finfo(b.dtype).eps)

    def share_missed(x: jax.Array) -> jax.Array:
        return abs(b - operator(x)).max(initial=0) / abs(b).max(initial=jnp.finfo(b.dtype).tiny)

    def corrected() -> jax.Array:
        # One refinement squares the residual.
        return lax.cond(share_missed(x) <= eps**0.5, lambda: x + guess(b - operator(x)), afresh)

    def afresh() -> jax.Array:
        if b.size <= _MOST_UNKNOWNS:
            matrix = jax.vmap(operator, out_axes=1)(jnp.eye(b.size, dtype=b.dtype))
            return jnp.linalg.solve(matrix, b)
        return cg(lambda v: transpose(operator(v)), transpose(b), tol=eps, maxiter=_MOST_STEPS)[0]

    closed = jaxprs.trace(guess, b)[0]
    if not any(eqn.primitive.name == "while" for eqn in jaxprs.walk(closed)):
        return corrected()
    longer = with_longer_loops(jaxprs.opened(closed), _FURTHER_STEPS)
    (further,) = jaxprs.evaluate(longer, closed.consts, [b])
    converges = share_missed(further) <= _SHARE_LEFT * share_missed(x)
    return lax.cond(converges & (share_missed(x) <= _LOOSEST_TOLERANCE), lambda: x, corrected)


def _as_real_vector(arrays: Arrays) -> tuple[jax.Array, Callable[[jax.Array], Arrays]]:
    """With the way back. A function of complex numbers may be linear only over the reals."""
    vector, unravel = ravel_pytree([(x.real, x.imag) if jnp.iscomplexobj(x) else x for x in arrays])
    return vector, lambda v: [lax.complex(*x) if isinstance(x, tuple) else x for x in unravel(v)]
