"""What to judge in the place of results that are the factors of a matrix.

A factor is unique only up to signs, and at repeated values not even that. It may also be
ill-conditioned where the factorisation is not. So, as in LAPACK's tests, the factors are judged by
their product and by their orthogonality. A factor that comes alone is judged by its magnitudes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from xla_ops.catalog.primitives import linalg
from xla_ops.engine.arguments import parts_of
from xla_ops.engine.inputs.constraints import MATRIX_DOMAINS
from xla_ops.engine.inputs.families import Slot
from xla_ops.engine.inputs.hard_matrices import side_of_triangle
from xla_ops.program import reader
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.program import Equation, Variable

Judged = dict[str, jax.Array]


def _product(*factors: jax.Array) -> jax.Array:
    return reduce(partial(jnp.matmul, precision=lax.Precision.HIGHEST), factors)


def _adjoint(x: jax.Array) -> jax.Array:
    return x.conj().mT


def _gram(x: jax.Array) -> jax.Array:
    return _product(_adjoint(x), x)


def _qr(
    _: Equation,
    q: jax.Array | None = None,
    r: jax.Array | None = None,
    order: jax.Array | None = None,
) -> Judged:
    if r is None:
        assert q is not None
        return {"Q.T @ Q": _gram(q), "abs(Q)": abs(q)}
    if q is None:
        return {"R.T @ R": _gram(r), "abs(triu(R))": abs(jnp.triu(r))}
    products = {"Q @ R": _product(q, r), "Q @ triu(R)": _product(q, jnp.triu(r))}
    if order is None:
        return {"Q.T @ Q": _gram(q), **products}
    inverse = jnp.argsort(order)[..., None, :]
    unpivoted = {
        f"{k}, unpivoted": jnp.take_along_axis(x, inverse, -1) for k, x in products.items()
    }
    return {"Q.T @ Q": _gram(q), "abs(diag(R))": abs(jnp.diagonal(r, 0, -2, -1)), **unpivoted}


def _eigh(_: Equation, v: jax.Array | None = None, w: jax.Array | None = None) -> Judged:
    if v is None:
        return {}
    if w is None:
        return {"V.T @ V": _gram(v), "abs(V)": abs(v)}
    return {
        "the eigenvalues": w,
        "V.T @ V": _gram(v),
        "V @ diag(w) @ V.T": _product(v * w[..., None, :], _adjoint(v)),
    }


def _eig(equation: Equation, w: jax.Array | None = None, *vectors: jax.Array | None) -> Judged:
    """Complex eigenvalues have no order, and sorting them would jump where real parts are tied. But their
    sorted projections on a line move smoothly, and those on three lines tell one set from another."""
    sides = [side for side in ("left", "right") if equation.params[f"compute_{side}_eigenvectors"]]
    judged = {}
    for side, v in zip(sides, vectors, strict=True):
        if v is not None:
            judged[f"V @ V.T, {side}"] = _product(v, _adjoint(v))
        if v is not None and w is not None:
            judged[f"V @ diag(w) @ V.T, {side}"] = _product(v * w[..., None, :], _adjoint(v))
    if w is None:
        return judged
    lines = {f"sort(w.real {k:+} * w.imag)": w.real + k * w.imag for k in (-2, 0.25, 1)}
    return judged | {label: jnp.sort(x) for label, x in lines.items()}


def _svd(
    equation: Equation,
    s: jax.Array | None = None,
    u: jax.Array | None = None,
    vh: jax.Array | None = None,
) -> Judged:
    count = equation.result.shape[-1]
    sides = {"U": u, "V": None if vh is None else _adjoint(vh)}
    vectors = {name: x for name, x in sides.items() if x is not None}
    judged = {f"{name}.T @ {name}": _gram(x) for name, x in vectors.items()}
    if s is not None and vectors:
        judged["the singular values"] = s
    if s is not None and u is not None and vh is not None:
        product = _product(u[..., :count] * s[..., None, :], vh[..., :count, :])
        return judged | {"U @ diag(s) @ V.T": product}
    if u is not None and vh is not None:
        judged["U @ V.T"] = _product(u[..., :count], vh[..., :count, :])
    return judged | {f"abs({name})": abs(x[..., :count]) for name, x in vectors.items()}


def _lu(
    _: Equation,
    packed: jax.Array | None = None,
    pivots: jax.Array | None = None,
    order: jax.Array | None = None,
) -> Judged:
    if packed is None or (pivots is None and order is None):
        return {}
    rows, count = packed.shape[-2], min(packed.shape[-2:])
    lower = jnp.tril(packed[..., :count], -1) + jnp.eye(rows, count, dtype=packed.dtype)
    product = _product(lower, jnp.triu(packed[..., :count, :]))
    swapped = None if pivots is None else lax.linalg.lu_pivots_to_permutation(pivots, rows)
    return {
        f"P @ L @ U, by the {name}": jnp.take_along_axis(product, jnp.argsort(x)[..., None], -2)
        for name, x in (("pivots", swapped), ("permutation", order))
        if x is not None
    }


def _cholesky(_: Equation, lower: jax.Array) -> Judged:
    """The bare primitive leaves its upper triangle unspecified."""
    return {"tril(L)": jnp.tril(lower)}


def _schur(_: Equation, t: jax.Array | None = None, z: jax.Array | None = None) -> Judged:
    if t is None or z is None:
        return {}
    # A real form has 2 x 2 blocks on its diagonal, and no two of those overlap.
    below = jnp.diagonal(t, -1, -2, -1)
    overlaps = jnp.minimum(abs(below[..., 1:]), abs(below[..., :-1])).sum(-1)
    return {
        "Z.T @ Z": _gram(z),
        "Z @ T @ Z.T": _product(z, t, _adjoint(z)),
        "the norm of T, plus what is below its blocks": jnp.linalg.norm(t, axis=(-2, -1))
        + abs(jnp.tril(t, -2)).sum((-2, -1))
        + overlaps,
    }


# Each takes the results of its primitive, with None for those that the function does not return.
# It gives nothing if those that it has are unique.
_INVARIANTS: Mapping[str, Callable[..., Judged]] = {
    "cholesky": _cholesky,
    "qr": _qr,
    "eigh": _eigh,
    "eig": _eig,
    "svd": _svd,
    "lu": _lu,
    "schur": _schur,
}


def moving_in_domains(
    function: Callable[..., Any], slots: Sequence[Slot], closed: Jaxpr
) -> Callable[..., Any]:
    """The same function, with gradients only in the directions that keep each matrix in its domain.

    Two solvers of symmetric systems need not agree on what a matrix that is not symmetric gives.
    """
    if not any(slot.domain in MATRIX_DOMAINS for slot in slots):
        return function
    equations = linalg.equations_in(reader.read(closed))

    def held(x: jax.Array, slot: Slot) -> jax.Array:
        if slot.domain not in MATRIX_DOMAINS:
            return x
        fixed, domain = lax.stop_gradient(x), slot.domain
        if domain in ("symmetric", "positive definite"):
            change = x - fixed
            mirrored = (
                jnp.swapaxes(change, -2, -3) * jnp.array([1, -1], x.dtype)
                if slot.is_complex
                else change.mT
            )
            return fixed + (change + mirrored) / 2
        side = side_of_triangle(slot.given_sizes, equations) if domain == "triangular" else domain
        is_lower = jnp.tri(slot.given_shape[-1], dtype=bool)
        moves = is_lower if side == "lower triangular" else is_lower.T
        return jnp.where(moves[..., None] if slot.is_complex else moves, x, fixed)

    return lambda *arrays: function(*map(held, arrays, slots))


def _complex_source(result: Variable, producers: Mapping[Variable, Equation]) -> Variable | None:
    """The complex array whose real and imaginary parts a result holds along its last axis."""

    def source(variable: Variable, part: str) -> Variable | None:
        equation = producers.get(variable)
        if equation and equation.name == "broadcast_in_dim":
            return source(equation.operands[0], part)
        return equation.operands[0] if equation and equation.name == part else None

    stack = producers.get(result)
    if not stack or stack.name not in ("stack", "concatenate") or len(stack.operands) != 2:
        return None
    real, imaginary = map(source, stack.operands, ("real", "imag"))
    return real if real and real is imaginary and result.shape == (*real.shape, 2) else None


def invariants(closed: Jaxpr) -> Callable[[Sequence[jax.Array]], Judged] | None:
    """A function from a formula's flat results to what is judged in their place, by its label.

    None if no result is a factor. The other results are passed on, as "output[i]".
    """
    program = reader.read(closed)
    producers = {result: equation for equation in program.equations for result in equation.results}
    wholes = [_complex_source(result, producers) for result in program.results]
    variables = [whole or result for whole, result in zip(wholes, program.results, strict=True)]
    places = {variable: place for place, variable in enumerate(variables)}
    found = []
    for equation in program.equations:
        if equation.name in _INVARIANTS and not places.keys().isdisjoint(equation.results):
            returned = [places.get(variable) for variable in equation.results]
            judge = partial(_INVARIANTS[equation.name], equation)
            specs = [
                jax.ShapeDtypeStruct(x.shape, x.dtype) if x in places else None
                for x in equation.results
            ]
            if all(x.size for x in equation.results) and jax.eval_shape(judge, *specs):
                found.append((judge, returned))

    def judged(results: Sequence[jax.Array]) -> Judged:
        labelled: Judged = {}
        rest = dict(enumerate(results))
        results = [
            lax.complex(x[..., 0], x[..., 1]) if whole else x
            for x, whole in zip(results, wholes, strict=True)
        ]
        for judge, returned in found:
            used = [place for place in returned if place is not None]
            suffix = f" of output{used}" if len(found) > 1 else ""
            values = judge(*(None if place is None else results[place] for place in returned))
            labelled |= {
                label + suffix: parts_of(value) if jnp.iscomplexobj(value) else value
                for label, value in values.items()
            }
            rest = {place: x for place, x in rest.items() if place not in used}
        return labelled | {f"output[{place}]": x for place, x in rest.items()}

    return judged if found else None
