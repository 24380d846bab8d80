"""Finds the matrix products of one equation, and names what may hide more."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from xla_ops.precision import _stablehlo
from xla_ops.precision._primitives import LINEAR_ALGEBRA, NO_PRODUCT
from xla_ops.precision._request import MODE_OF, SCALED, Request, algorithm_named
from xla_ops.program import jaxprs
from xla_ops.program.primitives import PRIMITIVES


def find(eqn: core.JaxprEqn) -> Iterator[Request | str]:
    """An equation's products, and a name for each opaque part. Inner jaxprs are left out."""
    name = eqn.primitive.name.removeprefix(jaxprs.ON_UNIT)
    if name in PRIMITIVES:
        if kind := PRIMITIVES[name].matrix_product:
            yield _request(eqn, kind)
    elif name == "call_exported":
        module = _stablehlo.Module(eqn.params["exported"])
        yield from (request for request, _ in module.products)
        yield from module.unseen
    elif _may_hide_product(eqn):
        yield eqn.params["target_name"] if name == "ffi_call" else name


def _may_hide_product(eqn: core.JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name in NO_PRODUCT or jaxprs.only_nests(eqn):
        return False
    # No mode changes the products in these.
    if name in LINEAR_ALGEBRA or name.startswith(jaxprs.ROUNDED):
        return False
    if name in ("io_callback", "pure_callback") and not eqn.outvars:
        return False
    dtypes = [getattr(v.aval, "dtype", None) for v in (*eqn.invars, *eqn.outvars)]
    return any(dtype is None or jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes)


def _request(eqn: core.JaxprEqn, kind: str) -> Request:
    if eqn.params.get("block_scaling_config"):
        kind = "scaled dot"
    avals: list[Any] = [operand.aval for operand in eqn.invars]
    result: Any = eqn.outvars[0].aval
    asked = eqn.params.get("precision")
    if kind == "scaled dot":
        precisions = (SCALED,) * len(avals)
    else:
        avals, precisions = avals[:2], _precisions(asked, kind)
    return Request(
        kind=kind,
        dtypes=tuple(str(aval.dtype) for aval in avals),
        shapes=tuple(aval.shape for aval in avals),
        precisions=precisions,
        result=str(result.dtype),
        fast_accumulation=precisions[0].endswith("FAST_ACCUM")
        or getattr(asked, "allow_imprecise_accumulation", False),
    )


def _precisions(asked: Any, kind: str) -> tuple[str, ...]:
    if isinstance(asked, lax.DotAlgorithmPreset | lax.DotAlgorithm) and kind == "convolution":
        asked = None  # Algorithms do not reach convolutions.
    if isinstance(asked, lax.DotAlgorithm):
        types = (asked.lhs_precision_type, asked.rhs_precision_type, asked.accumulation_type)
        names = [np.dtype(dtype).name for dtype in types]
        return (algorithm_named(names, asked.num_primitive_operations),) * 2
    pair = asked if isinstance(asked, tuple) else (asked, asked)
    return tuple(
        "default" if precision is None else MODE_OF.get(precision.name, precision.name)
        for precision in pair
    )
