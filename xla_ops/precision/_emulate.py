"""Runs a function as a device's matrix unit would, or as hardware that only rounds its operands.

The function's jaxpr is rewritten, in both passes, by one of the two rules in `_emulation_rules`.
"""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from xla_ops.errors import UsageError
from xla_ops.precision._emulation_rules import OperandRounding, Rule, ThroughUnit
from xla_ops.precision._rounding import ROUNDINGS, SIGNIFICAND_BITS
from xla_ops.precision._tracing import of_arrays
from xla_ops.precision._units import BY_NAME, NAMES
from xla_ops.precision._unseen import accepted_names, unseen_message
from xla_ops.program import jaxprs, rewriter

_NewRule = Callable[[], Rule]


class _Usual(str):
    """A default that the caller did not choose, so that a device's own takes its place."""


_NEAREST_EVEN = _Usual("nearest_even")


def emulate(
    fn: Callable[..., Any],
    format: str = "tensorfloat32",
    rounding: str = _NEAREST_EVEN,
    *,
    accept: Iterable[str] | str = (),
) -> Callable[..., Any]:
    """`fn` with its matrix products computed as a device would, on any backend.

    Gradients are emulated too, but a forward-mode derivative taken outside raises. A call raises
    `ValueError` if it holds a product that cannot be reached, or code that may hide one.

    Args:
      fn: Any function that can be jitted. Arguments that are not arrays are static.
      format: A device that `mma` takes, such as "H100": each product goes through the unit that its
        dtypes and precision would get there, with k in order. Or "tensorfloat32" or "bfloat16": the
        float32 operands of a product are rounded to that, unless it asks for "highest".
      rounding: Of float32 operands: "nearest_even", "nearest_away" or "toward_zero". The default is
        the first, and for a GPU's TF32 the second, but in a Pallas kernel the third.
      accept: Names of primitives, custom-call targets or kernels that may run as they are.
    """
    is_chosen = not isinstance(rounding, _Usual)
    name, rounding = (str(text).strip().lower() for text in (format, rounding))
    if rounding not in ROUNDINGS:
        raise UsageError(f"unknown rounding {rounding!r}; choose from {', '.join(ROUNDINGS)}")
    if name in SIGNIFICAND_BITS:
        new_rule: _NewRule = partial(OperandRounding, SIGNIFICAND_BITS[name], rounding)
    elif name in BY_NAME:
        new_rule = partial(ThroughUnit, BY_NAME[name], rounding if is_chosen else None)
    else:
        raise UsageError(
            f"unknown format {format!r}; choose from {', '.join([*SIGNIFICAND_BITS, *NAMES])}"
        )
    accepted = accepted_names(accept)

    @wraps(fn, updated=())
    def emulated(*args: object, **kwargs: object) -> Any:
        return _call(new_rule, accepted, fn, *args, **kwargs)

    return emulated


def _call(
    new_rule: _NewRule,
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

    expanded, rule = jaxprs.trace(original, inputs)[0], new_rule()
    rewritten = rewriter.rewrite(expanded.jaxpr, rule.replacement)
    headline = "emulate cannot reach the products in these"
    if message := unseen_message(headline, rule.unreached, accepted):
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
        return _call(new_rule, accepted, linearize, varying, [primal.value for primal in primals])

    def backward(pull_back: object, cotangents: list[object]) -> Any:
        return _call(
            new_rule,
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
