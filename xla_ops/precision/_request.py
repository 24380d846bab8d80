"""What one matrix product asks for, whether a jaxpr or StableHLO holds it."""

from dataclasses import dataclass

from jax import lax

from xla_ops.precision._setting import FULL, MODES
from xla_ops.precision._values import WIDE

SINGLE = ("float32", "complex64")
_DOUBLE = ("float64", "complex128")
_PRESET_TYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32", "float64": "F64"}

MODE_OF = {"DEFAULT": "default", "HIGH": "tensorfloat32", "HIGHEST": "highest"}
# A scaled dot takes no mode, and a device may multiply its operands in bfloat16 or less.
SCALED = "block scaled"


@dataclass(frozen=True, kw_only=True)
class Request:
    kind: str
    dtypes: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    precisions: tuple[str, ...]
    """A mode or an algorithm's name for each operand."""
    result: str
    fast_accumulation: bool = False
    """Whether the algorithm lets the matrix unit accumulate in fewer bits than float32 has."""

    @property
    def reduced_operands(self) -> list[int]:
        """The operands that may lose bits which float32 holds. Modes leave float64 alone."""
        return [
            index
            for index, (dtype, asked) in enumerate(zip(self.dtypes, self.precisions, strict=True))
            if asked not in FULL and (dtype in SINGLE or (dtype in _DOUBLE and asked not in MODES))
        ]

    @property
    def reduced(self) -> bool:
        wide = set(WIDE)
        return bool(self.reduced_operands) or (
            self.result not in wide and not wide.isdisjoint(self.dtypes)
        )


def algorithm_named(types: list[str], passes: int) -> str:
    """The preset with these types of left operand, right operand and sum, or else "algorithm"."""
    name = "_".join(_PRESET_TYPES.get(dtype, dtype.upper()) for dtype in types)
    name += f"_X{passes}" if passes > 1 else ""
    return name if name in lax.DotAlgorithmPreset.__members__ else "algorithm"
