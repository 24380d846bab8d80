"""Runs a function as hardware that rounds the operands of its matrix products would.

The function's jaxpr is rewritten to pass each such operand through `round_p`, in both passes.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.extend import core

from xla_ops.errors import UsageError
from xla_ops.precision._products import find
from xla_ops.precision._request import Request
from xla_ops.precision._rounding import ROUNDINGS, SIGNIFICAND_BITS, round_p
from xla_ops.precision._setting import MODES
from xla_ops.precision._tracing import of_arrays
from xla_ops.precision._unseen import Unseen, accepted_names, unseen_message
from xla_ops.program import jaxprs, rewriter
from xla_ops.program.origins import Origin

# The products whose operands are rounded. Any other that may lose bits is reported as unreached.
_ROUNDED_PRODUCTS = ("dot_general", "conv_general_dilated")


def emulate(
    fn: Callable[..., Any],
    format: str = "tensorfloat32",
    rounding: str = "nearest_even",
    *,
    accept: Iterable[str] | str = (),
) -> Callable[..., Any]:
    """`fn` with the float32 operands of its dots and convolutions rounded, on any backend.

    A product that asks for "highest" is left alone. Gradients are emulated too, but a forward-mode
    derivative taken outside raises. A call raises `ValueError` if it holds a product that cannot be
    reached, as in a Pallas kernel, or code that may hide one.

    Args:
      fn: Any function that can be jitted. Arguments that are not arrays are static.
      format: "tensorfloat32" or "bfloat16".
      rounding: "nearest_even", "nearest_away" or "toward_zero".
      accept: Names of primitives, custom-call targets or kernels that may run as they are.
    """
    for what, name, known in (
        ("format", format, SIGNIFICAND_BITS),
        ("rounding", rounding, ROUNDINGS),
    ):
        if str(name).lower() not in known:
            raise UsageError(f"unknown {what} {name!r}; choose from {', '.join(known)}")
    params = {"bits": SIGNIFICAND_BITS[format.lower()], "rounding": rounding.lower()}
    accepted = accepted_names(accept)

    @functools.wraps(fn, updated=())
    def emulated(*args: object, **kwargs: object) -> Any:
        return _call(params, accepted, fn, *args, **kwargs)

    return emulated


def _call(
    params: dict[str, object],
    accepted: frozenset[str],
    fn: Callable[..., Any],
    /,
    *args: object,
    **kwargs: object,
) -> Any:
    flat, arrays = of_arrays(fn, args, kwargs)
    # Not `jaxprs.trace`, whose result has lost some custom derivatives.
    closed, shapes = jax.make_jaxpr(flat, return_shape=True)(*arrays)
    # What `fn` closes over is passed along as well, since a gradient may be taken of it.
    inputs, count = [*closed.consts, *arrays], len(closed.consts)

    def original(values: list[jax.Array]) -> list[jax.Array]:
        return jaxprs.evaluate(closed.jaxpr, values[:count], values[count:])

    expanded, rounding = jaxprs.trace(original, inputs)[0], _OperandRounding(params)
    rewritten = rewriter.rewrite(expanded.jaxpr, rounding.replacement)
    headline = "emulate cannot round the operands of products in these"
    if message := unseen_message(headline, rounding.unreached, accepted):
        raise UsageError(message)

    # Differentiating the rewritten jaxpr would leave cotangents and custom rules unrounded. So the
    # original is differentiated, and both passes are emulated in their turn.
    def forward(primals: list[CustomVJPPrimal]) -> tuple[list[jax.Array], object]:
        def linearize(varying: list[jax.Array | None], fixed: list[jax.Array]) -> Any:
            return jax.vjp(
                lambda varying: original(
                    [b if a is None else a for a, b in zip(varying, fixed, strict=True)]
                ),
                varying,
            )

        varying = [primal.value if primal.perturbed else None for primal in primals]
        return _call(params, accepted, linearize, varying, [primal.value for primal in primals])

    def backward(pull_back: object, cotangents: list[object]) -> Any:
        return _call(
            params,
            accepted,
            lambda f, values: f(values),
            pull_back,
            [*map(_instantiated, cotangents)],
        )

    run = jax.custom_vjp(lambda values: jaxprs.evaluate(rewritten, expanded.consts, values))
    run.defvjp(forward, backward, symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), run(inputs))


def _instantiated(cotangent: object) -> object:
    if not isinstance(cotangent, SymbolicZero):
        return cotangent
    library = np if cotangent.dtype == jax.dtypes.float0 else jnp
    return library.zeros(cotangent.shape, cotangent.dtype)


@dataclass
class _OperandRounding:
    """The rule that rounds the operands of each product, and notes those that it cannot reach."""

    params: dict[str, object]
    unreached: list[Unseen] = field(default_factory=list)

    def replacement(self, eqn: core.JaxprEqn, origin: Origin) -> list[core.JaxprEqn] | None:
        name = eqn.primitive.name
        if names := jaxprs.kernel_names(eqn):
            # Our primitive has no lowering in a kernel.
            inside = (e for jaxpr in jaxprs.inner(eqn) for e in jaxprs.walk(jaxpr))
            for finding in (finding for e in inside for finding in find(e)):
                what = f"the Pallas kernel {names[0]} ({name})"
                if isinstance(finding, str):
                    self.unreached.append(Unseen(f"{finding} in {what}", (*names, finding), origin))
                elif finding.reduced_operands:
                    self.unreached.append(Unseen(what, names, origin))
            return [eqn]
        if name == "custom_vmap_call":
            self.unreached.append(Unseen("the rule of a custom_vmap", (name,), origin))
        for finding in find(eqn):
            if isinstance(finding, str):
                self.unreached.append(Unseen(finding, (finding, name), origin))
            elif name in _ROUNDED_PRODUCTS:
                return self._product(eqn, finding, origin)
            elif finding.reduced_operands:
                self.unreached.append(Unseen(name, (name,), origin))
        return None

    def _product(self, eqn: core.JaxprEqn, request: Request, origin: Origin) -> list[core.JaxprEqn]:
        rounded, names = [], (eqn.primitive.name,)
        for index in request.reduced_operands:
            asked = request.precisions[index]
            if asked not in MODES:
                what = f"a {request.kind} that asks for {asked}"
                self.unreached.append(Unseen(what, names, origin))
            elif request.dtypes[index] == "complex64":
                self.unreached.append(Unseen(f"a complex {request.kind}", names, origin))
            else:
                rounded.append(index)
        return rewriter.with_operands_through(eqn, rounded, round_p, self.params)
