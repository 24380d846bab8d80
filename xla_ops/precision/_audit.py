"""Lists the matrix products of a function, and the precision that each asks for."""

import linecache
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xla_ops import jaxprs
from xla_ops.precision._products import find
from xla_ops.precision._request import Request
from xla_ops.precision._tracing import of_arrays


@dataclass(frozen=True, kw_only=True)
class Product:
    kind: str
    """"dot", "convolution", "ragged dot" or "scaled dot"."""
    dtypes: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    precision: str
    """A mode or an algorithm's name; two of them if the operands differ."""
    reduced: bool
    """Whether a device may compute it below float32, though an operand is at least that wide."""
    source: str
    """`file:line` in the user's code."""
    code: str
    library: str = ""
    """`file:line` in an installed package, such as Flax, if the user's line went through one."""


class Audit(tuple[Product, ...]):
    """A tuple of products that prints as a table."""

    def __str__(self) -> str:
        if not self:
            return "no dots or convolutions"
        rows = [("kind", "operands", "precision", "below float32?", "source")]
        for product in self:
            operands = " x ".join(
                f"{d}{list(s)}" for d, s in zip(product.dtypes, product.shapes, strict=True)
            )
            source = f"{product.source}  {product.code}".strip()
            source += f"  (through {product.library})" if product.library else ""
            rows.append(
                (
                    product.kind,
                    operands,
                    product.precision,
                    "may be" if product.reduced else "-",
                    source,
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    __repr__ = __str__


def audit(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Audit:
    """Every dot and convolution of `fn(*args, **kwargs)`, which is traced but not run.

    A `jax.ShapeDtypeStruct` can stand for an array. For the backward pass, audit `jax.grad(fn)`.
    What may hide a product, such as LAPACK, FFI or an unknown primitive, is named in a warning.
    """
    return audit_call(fn, args, kwargs)


def audit_call(fn: Callable[..., Any], args: Any, kwargs: Any) -> Audit:
    """`audit`, for a public function to call: the warning points at that function's caller."""
    flat, arrays = of_arrays(fn, args, kwargs)
    products, hidden = [], []
    for eqn, origin in jaxprs.walk(jaxprs.trace(flat, *arrays)[0]):
        for found in find(eqn):
            if isinstance(found, Request):
                products.append(_product(found, origin))
            else:
                hidden.append(f"{found} ({origin.user or origin.library or 'unknown'})")
    if hidden:
        warnings.warn(
            f"the audit cannot see inside: {', '.join(dict.fromkeys(hidden))}. Products there may run below float32",
            stacklevel=3,
        )
    return Audit(products)


def _product(request: Request, origin: jaxprs.Origin) -> Product:
    line = origin.user or origin.library
    return Product(
        kind=request.kind,
        dtypes=request.dtypes,
        shapes=request.shapes,
        precision=", ".join(dict.fromkeys(request.precisions)),
        reduced=request.reduced,
        source=str(line or "unknown"),
        code=linecache.getline(*line).strip() if line else "",
        library=str(origin.library) if origin.user and origin.library else "",
    )
