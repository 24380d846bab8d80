"""Finds the matrix products of an exported function, which has StableHLO and no jaxpr."""

import re
from collections.abc import Sequence
from typing import Any

from jax import export
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from xla_ops.precision._request import MODE_OF, SCALED, Request, algorithm_named
from xla_ops.precision._values import OPERAND_WISE, Value, connect, drops_bits

_PRODUCTS = {
    "stablehlo.dot": "dot",
    "stablehlo.dot_general": "dot",
    "stablehlo.convolution": "convolution",
    "stablehlo.dynamic_conv": "convolution",
    "chlo.ragged_dot": "ragged dot",
}
# The operation set is versioned. Linear algebra aside, only these others multiply matrices.
_OPAQUE = re.compile(r".*(einsum|dot|convolution).*")
# What JAX's own linear algebra is lowered to, on CPUs, GPUs and TPUs.
_LINEAR_ALGEBRA = re.compile(
    r"lapack_\w+|(cu|hip)(solver|hybrid)_\w+|(cu|hip)sparse_gtsv2\w*|tridiagonal_solve\w*"
    r"|(cu|hip)_(lu_pivots_to_permutation|cholesky_update\w*)"
    r"|Eigh|Qr|LuDecomposition|ProductOfElementaryHouseholderReflectors"
)
_NO_PRODUCT = re.compile(
    r"Sharding|SPMD\w+|xla\.sdy\..*|LayoutConstraint|annotate_device_placement|AllocateBuffer"
    r"|shape_assertion|(Approx)?TopK|(cu|hip)_threefry2x32\w*|mhlo\.(topk|erf|tan|a?(sin|cos|tan)h?)"
    r"|stablehlo\.dynamic_(reduce_window|rng_bit_generator|top_k|approx_top_k)"
)
_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "i1": "bool"}
_DTYPES |= {"complex<f32>": "complex64", "complex<f64>": "complex128"}


class Module:
    """An export's products with their operands, its opaque operations, and its results.

    `operands` are the values that the export is called with, and `line` is the line of that call.
    """

    def __init__(self, exported: export.Exported, operands: Sequence[Value] = (), line: str = ""):
        self.products: list[tuple[Request, Sequence[Value]]] = []
        self.unseen: list[str] = []
        self._line = line
        kept = [value for i, value in enumerate(operands) if i in exported.module_kept_var_idx]
        with mlir.make_ir_context():
            module = exported.mlir_module(serialized=False)
            self._functions = ir.SymbolTable(module.operation)
            self.results = self._call("main", kept)

    def _call(self, name: str, operands: Sequence[Value]) -> list[Value]:
        return self._block(self._functions[name].operation.regions[0].blocks[0], operands, {})

    def _block(
        self, block: ir.Block, passed: Sequence[Value], values: dict[object, Value]
    ) -> list[Value]:
        arguments = [Value(_dtype(argument)) for argument in block.arguments]
        # Tokens and the index of the platform come before the arguments of `main`.
        connect(arguments[::-1], passed[::-1])
        values.update(zip(block.arguments, arguments, strict=True))
        *operations, terminator = (view.operation for view in block)
        for op in operations:
            values.update(zip(op.results, self._operation(op, values), strict=True))
        return [values[operand] for operand in terminator.operands]

    def _operation(self, op: Any, values: dict[object, Value]) -> list[Value]:
        name, attributes = op.name.partition(".")[2], op.attributes
        operands, dtypes = [values[v] for v in op.operands], [*map(_dtype, op.results)]
        if name in OPERAND_WISE:
            return [operand.moved() for operand in operands]
        is_scaled = name == "composite" and "scaled_dot" in attributes["name"].value
        if kind := "scaled dot" if is_scaled else _PRODUCTS.get(op.name):
            self.products.append((_request(op, kind), operands))
            return [*map(Value.fresh, dtypes)]
        for key in ("callee", "decomposition"):
            if key in attributes:
                return self._call(attributes[key].value, operands)
        if hidden := _unseen_name(op):
            self.unseen.append(hidden)
        if op.regions:
            # As for the carry of a loop, each result stands for its operand too.
            results = [*map(Value, dtypes)]
            connect(results, operands)
            passed = results if name == "while" else operands
            for block in (block for region in op.regions for block in region):
                connect(results, self._block(block, passed, values))
            return results
        if name == "constant" and getattr(attributes["value"], "is_splat", False):
            return [*map(Value, dtypes)]
        rounds = name == "reduce_precision" and drops_bits(
            attributes["exponent_bits"].value, attributes["mantissa_bits"].value
        )
        is_scalar = not any(getattr(result.type, "shape", ()) for result in op.results)
        return [
            Value.computed(name, dtype, operands, self._line, rounds=rounds, is_scalar=is_scalar)
            for dtype in dtypes
        ]


def _unseen_name(op: Any) -> str | None:
    if op.name != "stablehlo.custom_call":
        return op.name if _OPAQUE.fullmatch(op.name) else None
    target = op.attributes["call_target_name"].value
    # A debug print gives nothing back.
    only_prints = "callback" in target and not any("tensor" in str(v.type) for v in op.results)
    is_known = only_prints or _NO_PRODUCT.fullmatch(target) or _LINEAR_ALGEBRA.fullmatch(target)
    return None if is_known else target


def _request(op: Any, kind: str) -> Request:
    operands, attributes = list(op.operands)[:2], op.attributes
    precisions: tuple[str, ...] = ("default", "default")
    fast_accumulation = False
    if kind == "scaled dot":
        operands = list(op.operands)
        precisions = (SCALED,) * len(operands)
    elif "algorithm" in attributes:
        asked = stablehlo.DotAlgorithm(attributes["algorithm"])
        types = (asked.lhs_precision_type, asked.rhs_precision_type, asked.accumulation_type)
        precisions = (algorithm_named([*map(_name, types)], asked.num_primitive_operations),) * 2
        fast_accumulation = asked.allow_imprecise_accumulation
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
        fast_accumulation=fast_accumulation,
    )


def _before_cast(value: Any) -> Any:
    maker = getattr(value.owner, "operation", None)
    return maker.operands[0] if maker is not None and maker.name == "stablehlo.convert" else value


def _dtype(value: Any) -> str:
    return _name(getattr(value.type, "element_type", value.type))


def _name(element_type: object) -> str:
    name = str(element_type)
    spelled_out = re.sub(r"^f(\d)E", r"float\1_e", re.sub(r"^(u?)i", r"\1int", name))
    return _DTYPES.get(name) or spelled_out.lower()
