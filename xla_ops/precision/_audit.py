"""Lists the matrix products of a function, and the precision that each asks for."""

import linecache
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from xla_ops.errors import UsageError
from xla_ops.precision._flow import Flow
from xla_ops.precision._request import Request
from xla_ops.precision._tracing import of_arrays
from xla_ops.precision._unseen import accepted_names, unseen_message
from xla_ops.precision._values import Value
from xla_ops.program import jaxprs, reader
from xla_ops.program.origins import Origin


@dataclass(frozen=True, kw_only=True)
class Product:
    kind: str
    """"dot", "convolution", "ragged dot" or "scaled dot"."""
    dtypes: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    precision: str
    """A mode or an algorithm's name; two of them if the operands differ."""
    reduced: bool
    """Whether float32 operands may lose bits in or before the product, or its sum may keep fewer."""
    source: str
    """`file:line` in the user's code."""
    code: str
    library: str = ""
    """`file:line` in an installed package, such as Flax, if the user's line went through one."""
    cause: str = ""
    """Why it is reduced, if a cast of an operand or fast accumulation is to blame."""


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
            if product.cause:
                source += f"  ({product.cause})"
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


def audit(
    fn: Callable[..., object], *args: object, accept: Iterable[str] | str = (), **kwargs: object
) -> Audit:
    """Every dot and convolution of `fn(*args, **kwargs)`, which is traced but not run.

    A `jax.ShapeDtypeStruct` can stand for an array. For the backward pass, audit `jax.grad(fn)`.

    Raises:
      ValueError: If `fn` holds code that may hide a product, such as a callback, an FFI call or an
        unknown primitive, and `accept` does not name its primitive, its target or its kernel.
    """
    products, unseen = audit_call(fn, args, kwargs, accept)
    if unseen:
        raise UsageError(unseen)
    return products


def audit_call(
    fn: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    accept: Iterable[str] | str,
) -> tuple[Audit, str]:
    """The products that can be seen, and a message if code that was not accepted may hide more."""
    accepted = accepted_names(accept)
    flat, arrays = of_arrays(fn, args, kwargs)
    flow = Flow(reader.read(jaxprs.trace(flat, *arrays)[0]))
    headline = "the audit cannot see inside these, and products there may run below float32"
    products = Audit(_product(*product) for product in flow.products)
    return products, unseen_message(headline, flow.unseen, accepted)


def _cause(request: Request, operands: Sequence[Value]) -> str:
    factors = operands[: len(request.dtypes)]
    for factor in factors:
        if loss := factor.loss():
            return f"an operand is {loss}"
    # At default precision XLA lets a GPU's float8 unit keep the whole sum, in 13 fraction bits.
    is_default = set(request.precisions) == {"default"}
    if request.fast_accumulation or (is_default and all(f.is_float8() for f in factors)):
        return "float8 with fast accumulation"
    return ""


def _product(request: Request, operands: Sequence[Value], origin: Origin) -> Product:
    line, cause = origin.line, _cause(request, operands)
    return Product(
        kind=request.kind,
        dtypes=request.dtypes,
        shapes=request.shapes,
        precision=", ".join(dict.fromkeys(request.precisions)),
        reduced=request.reduced or bool(cause),
        cause=cause,
        source=str(line or "unknown"),
        code=linecache.getline(*line).strip() if line else "",
        library=str(origin.library) if origin.user and origin.library else "",
    )
