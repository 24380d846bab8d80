"""A backend that runs the reference interpreter of the StableHLO specification, from jaxlib.

The interpreter exchanges arrays as MLIR attributes, and Python can read only a few element types
from those. So `@main` is rewritten to return its results' bits, which are then viewed in their
dtypes.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import func, stablehlo

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

_KNOWN_DIALECTS = ("stablehlo.", "func.", "builtin.")
# The interpreter aborts the process at an op that it lacks.
_UNSUPPORTED_OPS = {
    f"stablehlo.{name}"
    for name in (
        *("custom_call", "cholesky", "triangular_solve", "fft", "rng", "rng_bit_generator"),
        *("batch_norm_grad", "batch_norm_inference", "batch_norm_training", "create_token"),
    )
}
_SCALARS = {"i1": "bool", "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


class Interpreter:
    max_inputs = 1 << 12

    @property
    def version(self) -> str:
        return stablehlo.get_current_version()

    def compile(self, module: str) -> Callable[..., Sequence[Array]]:
        stablehlo.register_stablehlo_passes()
        with mlir.make_ir_context() as context, ir.Location.unknown():
            parsed: Any = ir.Module.parse(module)
            legalize = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
            passmanager.PassManager.parse(legalize).run(parsed.operation)
            _require_known(parsed.operation)
            arguments, results = _return_bits(parsed)

        def run(*arrays: Array) -> list[Array]:
            with context, ir.Location.unknown():
                attributes = [*map(attribute, arrays, arguments)]
                parts = iter([np.array(part) for part in stablehlo.eval_module(parsed, attributes)])
            return [_read_result(parts, dtype) for dtype in results]

        return run


def _require_known(op: Any) -> None:
    if op.name in _UNSUPPORTED_OPS or not op.name.startswith(_KNOWN_DIALECTS):
        called = "call_target_name" in op.attributes
        raise NotImplementedError(
            f"it has no {op.name}" + (f" {op.attributes['call_target_name']}" if called else "")
        )
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                _require_known(inner.operation)


def _return_bits(module: Any) -> tuple[list[Any], list[DType]]:
    """Makes `@main` return unsigned integers. Gives its argument types and old result dtypes."""
    main: Any = ir.SymbolTable(module.operation)["main"]
    end = main.entry_block.operations[len(main.entry_block.operations) - 1]
    dtypes, words = [_dtype(str(value.type.element_type)) for value in end.operands], []
    with ir.InsertionPoint(end):
        for value, dtype in zip(end.operands, dtypes, strict=True):
            parts = [stablehlo.real(value), stablehlo.imag(value)] if dtype.kind == "c" else [value]
            words += [part if dtype.kind == "b" else _as_word(part) for part in parts]
        func.ReturnOp(words)
    end.erase()
    arguments = [*main.type.inputs]
    signature = ir.FunctionType.get(arguments, [word.type for word in words])
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    if "res_attrs" in main.attributes:
        del main.attributes["res_attrs"]
    return arguments, dtypes


def _as_word(value: Any) -> Any:
    def unsigned(width: int) -> Any:
        return ir.RankedTensorType.get(value.type.shape, ir.IntegerType.get_unsigned(width))

    width = value.type.element_type.width
    if width == 6:
        # StableHLO has no integer of six bits.
        return stablehlo.convert(ir.RankedTensorType.get(value.type.shape, ir.F32Type.get()), value)
    bits = stablehlo.bitcast_convert(unsigned(width), value)
    return bits if width >= 8 else stablehlo.convert(unsigned(8), bits)


def _dtype(name: str) -> DType:
    if name.startswith("complex"):
        return np.dtype(np.complex64 if "32" in name else np.complex128)
    spelt = re.sub(r"^f(\d)E", r"float\1_E", re.sub(r"^(u?)i", r"\1int", name)).lower()
    return formats.dtype_named(_SCALARS.get(name, spelt))


def attribute(array: Array, tensor_type: ir.Type) -> ir.Attribute:
    dense: Any = ir.DenseElementsAttr
    if array.dtype.kind == "b":
        return dense.get(np.array(array, order="C"))
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    width = formats.width(array.dtype)
    return dense.get(raw if width >= 8 else raw % (1 << width), type=tensor_type)


def _read_result(parts: Iterator[Array], dtype: DType) -> Array:
    if dtype.kind != "c":
        return next(parts).astype(dtype) if formats.width(dtype) == 6 else next(parts).view(dtype)
    return np.stack([next(parts), next(parts)], axis=-1).view(dtype)[..., 0]
