"""Writes JAX functions as portable StableHLO, for other compilers and for their engineers."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import mlir
from jaxlib.mlir import ir

from xla_ops.backends.interpreter import attribute
from xla_ops.numbers.formats import Array

# JAX has no rules of its own for this name, so it writes no custom call into a platform's library.
_PORTABLE = ("portable",)


def portable(jitted: Any, traced: jax.stages.Traced, arrays: Sequence[Array]) -> str:
    text = traced.lower(lowering_platforms=_PORTABLE).as_text()
    if "{jax.const = true}" not in text:
        return text
    # Newer JAX makes hidden arguments of large constants, but an export holds them.
    return jax.export.export(jitted, platforms=_PORTABLE)(*arrays).mlir_module()


def stand_alone(
    title: str, function: Callable[..., Any], arguments: Sequence[Array], want: Sequence[Array]
) -> str:
    """A module whose `@main` is the function. `@inputs` gives its arguments, and `@expected` its results."""
    jitted = jax.jit(lambda *operands: function(*operands), keep_unused=True)
    traced = jitted.trace(*arguments)
    try:
        module = portable(jitted, traced, arguments)
    except (NotImplementedError, ValueError):
        # Some factorisations exist only as calls into the device's libraries.
        module = traced.lower().as_text()
    body, _, end = module.rpartition("\n}")
    data = "\n".join([_giving("inputs", arguments), _giving("expected", want)])
    header = (
        f"// {title}\n// @main, called on the results of @inputs, must give those of @expected."
    )
    return f"{header}\n{body}\n{textwrap.indent(data, '  ')}\n}}{end}"


def _giving(name: str, arrays: Sequence[Array]) -> str:
    """The text of a function that returns these constants."""
    with mlir.make_ir_context(), ir.Location.unknown():
        types = [ir.RankedTensorType.get(x.shape, mlir.dtype_to_ir_type(x.dtype)) for x in arrays]
        values = [str(attribute(x, kind)) for x, kind in zip(arrays, types, strict=True)]
        listed = ", ".join(map(str, types))
    names = [f"%{number}" for number in range(len(arrays))]
    lines = [f"  {x} = stablehlo.constant {value}" for x, value in zip(names, values, strict=True)]
    returned = f"  return {', '.join(names)} : {listed}" if arrays else "  return"
    return "\n".join([f"func.func public @{name}() -> ({listed}) {{", *lines, returned, "}"])
