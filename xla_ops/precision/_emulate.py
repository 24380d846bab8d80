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

from xla_ops import jaxprs
from xla_ops.errors import UsageError
from xla_ops.precision._primitives import LINEAR_ALGEBRA
from xla_ops.precision._products import find
from xla_ops.precision._request import Request
from xla_ops.precision._rounding import ROUNDINGS, SIGNIFICAND_BITS, round_p
from xla_ops.precision._setting import MODES, tensor_float_32_execution_enabled
from xla_ops.precision._tracing import of_arrays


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
    flat, arrays = of_arrays(fn, args, kwargs)
    # Not `jaxprs.trace`, whose result has lost some custom derivatives.
    closed, shapes = jax.make_jaxpr(flat, return_shape=True)(*arrays)
    # What `fn` closes over is passed along as well, since a gradient may be taken of it.
    inputs, count = [*closed.consts, *arrays], len(closed.consts)

    def original(values: list[Any]) -> list[Any]:
        return jaxprs.evaluate(closed.jaxpr, values[:count], values[count:])

    expanded, rewriter = jaxprs.trace(original, inputs)[0], _Rewriter(params)
    rewritten = rewriter.jaxpr(expanded.jaxpr)
    if rewriter.unreached:
        names = ", ".join(sorted(rewriter.unreached))
        warnings.warn(
            f"emulate cannot round operands inside: {names}. They run as they are", stacklevel=3
        )

    # Differentiating the rewritten jaxpr would leave cotangents and custom rules unrounded. So the
    # original is differentiated, and both passes are emulated in their turn.
    def forward(primals: list[Any]) -> tuple[list[Any], Any]:
        def linearize(live: list[Any], fixed: list[Any]) -> Any:
            return jax.vjp(
                lambda live: original(
                    [b if a is None else a for a, b in zip(live, fixed, strict=True)]
                ),
                live,
            )

        live = [primal.value if primal.perturbed else None for primal in primals]
        return _call(params, linearize, live, [primal.value for primal in primals])

    def backward(pull_back: Any, cotangents: list[Any]) -> Any:
        return _call(
            params, lambda f, values: f(values), pull_back, [*map(_instantiated, cotangents)]
        )

    run = jax.custom_vjp(lambda values: jaxprs.evaluate(rewritten, expanded.consts, values))
    run.defvjp(forward, backward, symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), run(inputs))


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

    def _equation(self, eqn: core.JaxprEqn) -> list[core.JaxprEqn]:
        name = eqn.primitive.name
        if jaxprs.is_kernel(eqn):
            # Our primitive has no lowering in a kernel.
            inside = (e for jaxpr in jaxprs.inner(eqn) for e, _ in jaxprs.walk(jaxpr))
            if any(isinstance(found, str) or found.cut for e in inside for found in find(e)):
                self.unreached.add("a Pallas kernel")
            return [eqn]
        if name == "custom_vmap_call":
            self.unreached.add("the rule of a custom_vmap")
        for found in find(eqn):
            if isinstance(found, str):
                if name not in LINEAR_ALGEBRA or tensor_float_32_execution_enabled():
                    self.unreached.add(found)
            elif name in ("dot_general", "conv_general_dilated"):
                return self._product(eqn, found)
            elif found.cut:
                self.unreached.add(name)
        return [jaxprs.map_inner(eqn, self.jaxpr)]

    def _product(self, eqn: core.JaxprEqn, request: Request) -> list[core.JaxprEqn]:
        roundings, operands = [], list(eqn.invars)
        for index in request.cut:
            operand, asked = operands[index], request.precisions[index]
            if asked not in MODES:
                self.unreached.add(f"a {request.kind} that asks for {asked}")
            elif request.dtypes[index] == "complex64":
                self.unreached.add(f"a complex {request.kind}")
            else:
                operands[index] = rounded = core.Var(operand.aval)
                roundings.append(
                    eqn.replace(
                        primitive=round_p, invars=[operand], outvars=[rounded], params=self.params
                    )
                )
        return [*roundings, eqn.replace(invars=operands)]
