"""Conversion between float formats."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from xla_ops import formats
from xla_ops.formats import DType
from xla_ops.ops._operands import Operand, checked, compiled, require_x64


def convert(x: Operand, dtype: Any) -> jax.Array:
    """x in another float format, rounded once, ties to even. Overflow in float8_e4m3fn is NaN."""
    target = formats.dtype_named(dtype)
    if target not in formats.FORMATS:
        raise TypeError(f"convert gives {', '.join(map(str, formats.FORMATS))}; not {target}")
    require_x64("convert", target)
    return _converter(target)(*checked("convert", [x], tuple(formats.FORMATS)))


@functools.cache
def _converter(target: DType) -> Callable[..., jax.Array]:
    return compiled(f"convert_to_{target}", lambda x: lax.convert_element_type(x, target))
