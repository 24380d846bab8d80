"""Finds the matrix products of an exported function, which has StableHLO and no jaxpr."""

import re
from collections.abc import Iterator
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from xla_ops.precision._request import MODE_OF, SCALED, SINGLE, Request, algorithm_named

_PRODUCTS = {
    "stablehlo.dot": "dot",
    "stablehlo.dot_general": "dot",
    "stablehlo.convolution": "convolution",
    "stablehlo.dynamic_conv": "convolution",
    "chlo.ragged_dot": "ragged dot",
}
# The operation set is versioned, and these are its only other members that multiply matrices.
_OPAQUE = re.compile(r"stablehlo\.(cholesky|triangular_solve|einsum)|.*dot.*|.*convolution.*")
_LINEAR_ALGEBRA = re.compile(r"lapack_.*|(cu|hip)solver_.*|stablehlo\.(cholesky|triangular_solve)")
_NO_PRODUCT = re.compile(
    r"Sharding|SPMD\w+|xla\.sdy\..*|LayoutConstraint|annotate_device_placement|AllocateBuffer"
    r"|shape_assertion|(Approx)?TopK|(cu|hip)_threefry2x32\w*|mhlo\.(topk|erf|tan|a?(sin|cos|tan)h?)"
    r"|stablehlo\.dynamic_(reduce_window|rng_bit_generator|top_k|approx_top_k)"
)
_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "i1": "bool"}
_DTYPES |= {"complex<f32>": "complex64", "complex<f64>": "complex128"}


def find(exported: Any) -> list[Request | str]:
    """Its products, and the name of each operation that cannot be seen into."""
    with mlir.make_ir_context():
        module = exported.mlir_module(serialized=False)
        functions = ir.SymbolTable(module.operation)
        return list(_inside(functions["main"].operation, functions))


def _inside(parent: Any, functions: Any) -> Iterator[Request | str]:
    for op in (view.operation for region in parent.regions for block in region for view in block):
        attributes = op.attributes
        if op.name in _PRODUCTS:
            yield _request(op, _PRODUCTS[op.name])
        elif op.name == "stablehlo.composite" and "scaled_dot" in attributes["name"].value:
            yield _request(op, "scaled dot")
            continue
        elif op.name == "stablehlo.custom_call":
            target = attributes["call_target_name"].value
            if not _NO_PRODUCT.fullmatch(target) and _may_hide_one(op, target):
                yield target
        elif _OPAQUE.fullmatch(op.name) and _may_hide_one(op, op.name):
            yield op.name
        for key in ("callee", "decomposition"):
            if key in attributes:
                yield from _inside(functions[attributes[key].value].operation, functions)
        yield from _inside(op, functions)


def _may_hide_one(op: Any, name: str) -> bool:
    if _LINEAR_ALGEBRA.fullmatch(name):
        return any(_dtype(value) in SINGLE for value in op.operands)
    # A debug print gives nothing back.
    return "callback" not in name or any("tensor" in str(value.type) for value in op.results)


def _request(op: Any, kind: str) -> Request:
    operands, attributes = list(op.operands)[:2], op.attributes
    precisions: tuple[str, ...] = ("default", "default")
    if kind == "scaled dot":
        operands = list(op.operands)
        precisions = (SCALED,) * len(operands)
    elif "algorithm" in attributes:
        asked = stablehlo.DotAlgorithm(attributes["algorithm"])
        types = (asked.lhs_precision_type, asked.rhs_precision_type, asked.accumulation_type)
        precisions = (algorithm_named([*map(_name, types)], asked.num_primitive_operations),) * 2
        # JAX casts the operands to the algorithm's types.
        operands = [*map(_before_cast, operands)]
    elif "precision_config" in attributes:
        names = re.findall(r"precision (\w+)", str(attributes["precision_config"]))
        precisions = tuple(MODE_OF.get(name, name) for name in names) or precisions
    return Request(
        kind=kind,
        dtypes=tuple(map(_dtype, operands)),
        # A symbolic size reads -1.
        shapes=tuple(tuple(max(size, -1) for size in value.type.shape) for value in operands),
        precisions=precisions,
        result=_dtype(op.results[0]),
    )


def _before_cast(value: Any) -> Any:
    maker = getattr(value.owner, "operation", None)
    return maker.operands[0] if maker is not None and maker.name == "stablehlo.convert" else value


def _dtype(value: Any) -> str:
    return _name(getattr(value.type, "element_type", value.type))


def _name(element_type: Any) -> str:
    name = str(element_type)
    return _DTYPES.get(name) or re.sub(r"^(u?)i", r"\1int", name).replace("f8E", "float8_e").lower()
