"""Where the operands of a product come from, which tells whether they lost bits on the way.

Values form a graph. A loop is a cycle in it, and a product's result starts afresh, so that a cast is
blamed on the first product that it reaches and no later one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

WIDE = ("float32", "complex64", "float64", "complex128")
# XLA looks through these for float8 operands, and then multiplies in float8. The names are those of
# JAX's primitives and of StableHLO's operations.
_DEQUANTIZING = {
    *("convert_element_type", "convert", "mul", "multiply", "div", "divide"),
    *("transpose", "reshape", "squeeze", "broadcast_in_dim", "slice", "dynamic_slice", "copy"),
}
# These take several arrays, and each result holds the values of the operand in its place only.
OPERAND_WISE = ("optimization_barrier", "sort", "device_put")


@dataclass(eq=False)
class Value:
    """An array of a traced program. One that was given only a dtype just passes on its sources."""

    dtype: str
    sources: list["Value"] = field(default_factory=list)
    brings_float32: bool = False
    """Whether data of float32's precision or more enters the program here."""
    rounding: str = ""
    """If it is rounded below float32 here, how and on which line."""
    same_data: bool = True
    """Whether the value holds its sources' data, at most cast, moved or scaled."""

    @classmethod
    def fresh(cls, dtype: str) -> Self:
        """An argument, a constant array, or the result of a product."""
        return cls(dtype, brings_float32=dtype in WIDE)

    @classmethod
    def computed(
        cls,
        op: str,
        dtype: str,
        operands: Sequence["Value"],
        line: str,
        *,
        rounds: bool,
        is_scalar: bool,
    ) -> Self:
        """The result of any other operation. `rounds` says that it drops bits but keeps the dtype."""
        if op.startswith("bitcast") and not all(_is_float(operand.dtype) for operand in operands):
            # The integers may be new data, or floats that were packed.
            return cls(dtype, [*operands], brings_float32=dtype in WIDE, same_data=False)
        if not _is_float(dtype):
            bits = [
                operand
                for operand in operands
                if op.startswith("bitcast") or "int" in operand.dtype
            ]
            return cls(dtype, bits if "int" in dtype else [], same_data=False)
        floats = [operand for operand in operands if _is_float(operand.dtype)]
        if not floats:
            # Pixels and random numbers are made from integers. A mask or a count has no bits to lose.
            is_mask = any(operand.dtype == "bool" for operand in operands)
            is_data = not op.startswith("convert") or not (is_mask or is_scalar)
            return cls.fresh(dtype) if is_data else cls(dtype)
        rounding = ""
        if rounds:
            rounding = f"rounded by {op} at {line}"
        elif dtype not in WIDE and any(operand.dtype in WIDE for operand in floats):
            rounding = f"cast to {dtype} at {line}"
        return cls(dtype, floats, rounding=rounding, same_data=op in _DEQUANTIZING)

    def moved(self) -> "Value":
        """The same numbers, after an operation that XLA does not look through for float8."""
        return Value(self.dtype, [self], same_data=False)

    def loss(self) -> str:
        """The rounding by which float32 data lost bits on its way here, if there is one."""
        pending, seen = [(self, "")], set()
        while pending:
            value, rounding = pending.pop()
            if rounding and value.brings_float32:
                return rounding
            if (key := (value, bool(rounding))) not in seen:
                seen.add(key)
                pending += [(source, value.rounding or rounding) for source in value.sources]
        return ""

    def is_float8(self) -> bool:
        """Whether it is float8, or was before it was widened and scaled."""
        pending, seen = [self], set()
        while pending:
            value = pending.pop()
            if value.dtype.startswith("float8"):
                return True
            if value.same_data and value not in seen:
                seen.add(value)
                pending += value.sources
        return False


def connect(targets: Sequence[Value], sources: Sequence[Value]) -> None:
    """Passes values by position, as into a call or around a loop. Any left over are not passed."""
    for target, source in zip(targets, sources, strict=False):
        target.sources.append(source)


def drops_bits(exponent_bits: int, mantissa_bits: int) -> bool:
    """Whether `reduce_precision` to these keeps less than float32 does."""
    return exponent_bits < 8 or mantissa_bits < 23


def _is_float(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))
