"""Lists the matrix products of a function, and the precision that each asks for."""

import contextlib
import functools
import linecache
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from jax.extend import core

from xla_ops.precision._tracing import FULL, PRODUCTS, dtype_of, is_single, requested, trace

_LIBRARY = (
    *(f"{folder}{os.sep}" for folder in (Path(jax.__file__).parent, Path(__file__).parent.parent)),
    contextlib.__file__,
    functools.__file__,
)


@dataclass(frozen=True, kw_only=True)
class Product:
    kind: str
    """"dot", "convolution" or "ragged dot"."""
    dtypes: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    precision: str
    """A mode or an algorithm's name; two of them if the operands differ."""
    reduced: bool
    """Whether a device may compute it below float32, though an operand is float32 or complex64."""
    source: str
    """`file:line` in the user's code."""
    code: str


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
    """
    return Audit(_products(trace(fn, args, kwargs)[0].jaxpr, None))


def _products(jaxpr: Any, caller: Any) -> Iterator[Product]:
    for eqn in jaxpr.eqns:
        is_product = eqn.primitive.name in PRODUCTS
        # Of a linear solve's jaxprs, the others run only in its derivatives.
        params = (
            {"solve": eqn.params["jaxprs"].solve}
            if eqn.primitive.name == "custom_linear_solve"
            else eqn.params
        )
        inner = list(core.jaxprs_in_params(params))
        if not is_product and not inner:
            continue
        # Inside a jitted library function an equation has no frame of the user's.
        frames = eqn.source_info.traceback.frames if eqn.source_info.traceback else []
        frame = next(
            (frame for frame in frames if not frame.file_name.startswith(_LIBRARY)), caller
        )
        if is_product:
            yield _product(eqn, frame)
        for body in inner:
            yield from _products(body, frame)


def _product(eqn: core.JaxprEqn, frame: Any) -> Product:
    operands: list[Any] = eqn.invars[:2]
    asked = requested(eqn)
    file = frame and frame.file_name.removeprefix(f"{Path.cwd()}{os.sep}")
    return Product(
        kind=PRODUCTS[eqn.primitive.name],
        dtypes=tuple(str(dtype_of(operand)) for operand in operands),
        shapes=tuple(operand.aval.shape for operand in operands),
        precision=", ".join(dict.fromkeys(asked)),
        reduced=any(
            is_single(operand) and mode not in FULL
            for operand, mode in zip(operands, asked, strict=True)
        ),
        source=f"{file}:{frame.line_num}" if frame else "unknown",
        code=linecache.getline(frame.file_name, frame.line_num).strip() if frame else "",
    )
