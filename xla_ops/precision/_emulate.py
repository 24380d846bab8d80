"""Runs a function as hardware that rounds the operands of its products would."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from xla_ops.errors import UsageError
from xla_ops.precision._rounding import ROUNDINGS, SIGNIFICAND_BITS, round_p
from xla_ops.precision._setting import MODES, tensor_float_32_execution_enabled
from xla_ops.precision._tracing import FULL, PRODUCTS, dtype_of, is_single, requested, trace

# Primitives that may multiply matrices where a jaxpr does not show it.
_OPAQUE = {
    *(
        "cholesky",
        "cholesky_update",
        "eig",
        "eigh",
        "geqp3",
        "geqrf",
        "hessenberg",
        "householder_product",
    ),
    *("lu", "ormqr", "qr", "schur", "svd", "symmetric_product", "triangular_solve", "tridiagonal"),
    *(
        "ffi_call",
        "call_exported",
        "pure_callback",
        "io_callback",
        "bcoo_dot_general",
        "bcsr_dot_general",
    ),
}


def emulate(
    fn: Callable[..., Any], format: str = "tensorfloat32", rounding: str = "nearest_even"
) -> Callable[..., Any]:
    """`fn` with the float32 operands of its dots and convolutions rounded, on any backend.

    A product that asks for "highest" is left alone. Gradients are emulated too. What cannot be
    reached is named in a warning, and a forward-mode derivative taken outside raises.

    Args:
      fn: Any function that can be jitted. Arguments that are not arrays are static.
      format: "tensorfloat32" or "bfloat16".
      rounding: "nearest_even", "nearest_away" or "toward_zero".
    """
    for what, name, known in (
        ("format", format, SIGNIFICAND_BITS),
        ("rounding", rounding, ROUNDINGS),
    ):
        if str(name).lower() not in known:
            raise UsageError(f"unknown {what} {name!r}; choose from {', '.join(known)}")
    params = {"bits": SIGNIFICAND_BITS[format.lower()], "rounding": rounding.lower()}

    @functools.wraps(fn, updated=())
    def emulated(*args: Any, **kwargs: Any) -> Any:
        return _call(params, fn, *args, **kwargs)

    return emulated


def _call(params: dict[str, Any], fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    closed, arrays, structure = trace(fn, args, kwargs)
    rewriter = _Rewriter(params)
    rewritten = rewriter.jaxpr(closed.jaxpr)
    if rewriter.unreached:
        names = ", ".join(sorted(rewriter.unreached))
        warnings.warn(
            f"emulate cannot round operands inside: {names}. They run as they are", stacklevel=3
        )

    # What `fn` closes over is passed along as well, since a gradient may be taken of it.
    def evaluate(jaxpr: Any, values: list[Any]) -> list[Any]:
        count = len(closed.consts)
        return list(core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, values[:count]))(*values[count:]))

    # Differentiating the rewritten jaxpr would leave cotangents and custom rules unrounded. So the
    # original is differentiated, and both passes are emulated in their turn.
    def forward(primals: list[Any]) -> tuple[list[Any], Any]:
        def linearize(live: list[Any], fixed: list[Any]) -> Any:
            return jax.vjp(
                lambda live: evaluate(
                    closed.jaxpr, [b if a is None else a for a, b in zip(live, fixed, strict=True)]
                ),
                live,
            )

        live = [primal.value if primal.perturbed else None for primal in primals]
        return _call(params, linearize, live, [primal.value for primal in primals])

    def backward(pull_back: Any, cotangents: list[Any]) -> Any:
        return _call(
            params, lambda f, values: f(values), pull_back, [*map(_instantiated, cotangents)]
        )

    run = jax.custom_vjp(lambda values: evaluate(rewritten, values))
    run.defvjp(forward, backward, symbolic_zeros=True)
    return structure.unflatten(run([*closed.consts, *arrays]))


def _instantiated(cotangent: Any) -> Any:
    if not isinstance(cotangent, SymbolicZero):
        return cotangent
    library = np if cotangent.dtype == jax.dtypes.float0 else jnp
    return library.zeros(cotangent.shape, cotangent.dtype)


@dataclass
class _Rewriter:
    params: dict[str, Any]
    unreached: set[str] = field(default_factory=set)

    def jaxpr(self, jaxpr: Any) -> Any:
        return jaxpr.replace(eqns=[new for eqn in jaxpr.eqns for new in self._equation(eqn)])

    def _inside(self, value: Any) -> Any:
        if isinstance(value, core.Jaxpr):
            return self.jaxpr(value)
        if isinstance(value, core.ClosedJaxpr):
            return value.replace(jaxpr=self.jaxpr(value.jaxpr))
        if isinstance(value, tuple) and any(
            isinstance(v, core.Jaxpr | core.ClosedJaxpr) for v in value
        ):
            return getattr(type(value), "_make", tuple)(map(self._inside, value))
        return value

    def _equation(self, eqn: core.JaxprEqn) -> list[core.JaxprEqn]:
        name = eqn.primitive.name
        if name in PRODUCTS:
            return self._product(eqn)
        if name == "pallas_call":
            # Our primitive has no lowering in a kernel. Rewriting a copy shows if it is needed.
            if round_p.name in str(self.jaxpr(eqn.params["jaxpr"])):
                self.unreached.add("a Pallas kernel")
            return [eqn]
        if name == "custom_vmap_call":
            self.unreached.add("the rule of a custom_vmap")
        elif (
            name in _OPAQUE
            and any(map(is_single, eqn.invars))
            and tensor_float_32_execution_enabled()
        ):
            self.unreached.add(name)
        return [eqn.replace(params={key: self._inside(value) for key, value in eqn.params.items()})]

    def _product(self, eqn: core.JaxprEqn) -> list[core.JaxprEqn]:
        roundings, operands = [], list(eqn.invars)
        for index, (operand, asked) in enumerate(zip(operands[:2], requested(eqn), strict=True)):
            kind = PRODUCTS[eqn.primitive.name]
            if not is_single(operand) or asked in FULL:
                continue
            if asked not in MODES:
                self.unreached.add(f"a {kind} that asks for {asked}")
            elif dtype_of(operand) == np.complex64:
                self.unreached.add(f"a complex {kind}")
            elif kind == "ragged dot":
                self.unreached.add("ragged_dot")
            else:
                operands[index] = rounded = core.Var(operand.aval)
                roundings.append(
                    eqn.replace(
                        primitive=round_p,
                        invars=[operand],
                        outvars=[rounded],
                        params=self.params,
                    )
                )
        return [*roundings, eqn.replace(invars=operands)]
