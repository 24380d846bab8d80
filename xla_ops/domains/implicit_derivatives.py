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
from xla_ops.program.implicit_equations import Arrays, ImplicitEquation

_Linear = Callable[[jax.Array], jax.Array]
# After a wrong guess, a system of up to this size is written out as a matrix. A larger one gets so
# many steps of conjugate gradients.
_MOST_UNKNOWNS = _MOST_STEPS = 256
# A solver with a `while` loop stops at a tolerance, which is meant. JAX's default is 1e-5.
_LOOSEST_TOLERANCE = 1e-4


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
    residual = b - operator(x)
    is_iterative = any(e.primitive.name == "while" for e in jaxprs.walk(jaxprs.trace(guess, b)[0]))

    def refined() -> jax.Array:
        return x if is_iterative else x + guess(residual)

    def afresh() -> jax.Array:
        if b.size <= _MOST_UNKNOWNS:
            matrix = jax.vmap(operator, out_axes=1)(jnp.eye(b.size, dtype=b.dtype))
            return jnp.linalg.solve(matrix, b)
        return cg(lambda v: transpose(operator(v)), transpose(b), tol=eps, maxiter=_MOST_STEPS)[0]

    # One refinement squares the residual.
    tolerance = _LOOSEST_TOLERANCE if is_iterative else eps**0.5
    return lax.cond(
        abs(residual).max(initial=0) <= tolerance * abs(b).max(initial=0), refined, afresh
    )


def _as_real_vector(arrays: Arrays) -> tuple[jax.Array, Callable[[jax.Array], Arrays]]:
    """With the way back. A function of complex numbers may be linear only over the reals."""
    vector, unravel = ravel_pytree([(x.real, x.imag) if jnp.iscomplexobj(x) else x for x in arrays])
    return vector, lambda v: [lax.complex(*x) if isinstance(x, tuple) else x for x in unravel(v)]
