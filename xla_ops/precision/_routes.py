"""Which of a unit's adders a product goes through, given its dtypes and the precision that it asks for.

This follows XLA. Operands of 16 bits are summed in float32. Float32 becomes TF32 on a GPU unless the
product asks for `highest`, and takes one, three or six passes of bfloat16 on a TPU. A float8 type that
the unit lacks is widened to 16 bits.
"""

import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.precision._adders import Adder
from xla_ops.precision._mma import accumulate, in_passes
from xla_ops.precision._request import Request
from xla_ops.precision._setting import MODES
from xla_ops.precision._units import Unit

# Without fast accumulation a float8 sum moves into float32 at intervals. This is DeepSeek-V3's, and
# the k of the usual tile. A library's own is not published.
FLOAT8_INTERVAL = 128
_TPU_PASSES = {"default": 1, "tensorfloat32": 3, "highest": 6}
_PRESET = re.compile(r"(BF16|F16|TF32)_\1_(BF16|F16|F32)(?:_X(\d))?")
_PRESET_DTYPES = {"BF16": "bfloat16", "F16": "float16", "TF32": "float32"}


@dataclass(frozen=True, kw_only=True)
class Route:
    unit: Unit
    dtypes: tuple[str, str]
    """Of the operands, as the unit gets them."""
    rounding: str
    """How float32 operands are narrowed."""
    passes: int = 1
    accumulator: str = "float32"
    interval: int | None = None
    """After how many terms the unit's sum is added to one in float32."""

    def __repr__(self) -> str:
        return f"{self.dtypes[0]} on the {self.unit}"

    @property
    def adder(self) -> Adder:
        return self.unit.adder(*self.dtypes)

    @property
    def is_narrow(self) -> bool:
        """Whether the unit's sum has fewer bits than float32."""
        return self.adder.loss > 2.0**-20

    def matmul(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The product of two stacks of matrices, in the accumulator's dtype."""
        if jnp.iscomplexobj(a) or jnp.iscomplexobj(b):
            real = self.matmul(a.real, b.real) - self.matmul(a.imag, b.imag)
            imag = self.matmul(a.real, b.imag) + self.matmul(a.imag, b.real)
            return jax.lax.complex(real.astype(np.float32), imag.astype(np.float32))
        zeros = jnp.zeros((*a.shape[:-1], b.shape[-1]), self.accumulator)
        is_single = formats.FLOAT32 in (a.dtype, b.dtype) and self.dtypes[0] == "bfloat16"
        if self.passes > 1 or is_single or self.dtypes[0] == "float32":
            dtype, a, b = np.dtype(self.dtypes[0]), a.astype(np.float32), b.astype(np.float32)
            return in_passes(self.adder, dtype, self.passes, self.rounding, a, b, zeros)
        return accumulate(
            self.adder, a.astype(self.dtypes[0]), b.astype(self.dtypes[1]), zeros, self.interval
        )


def route_of(unit: Unit, request: Request, rounding: str = "nearest_away") -> Route | None:
    """None if the product runs outside of the matrix unit. It raises for an algorithm that is not modelled."""
    left, right = (name.replace("complex64", "float32") for name in request.dtypes[:2])
    asked, _ = sorted(request.precisions[:2], key=lambda name: name != "highest")
    if preset := _PRESET.fullmatch(asked):
        dtype, accumulator = (
            _PRESET_DTYPES[preset[1]],
            "float16" if preset[2] == "F16" else "float32",
        )
        unit.adder(dtype, dtype)
        rounding = rounding if dtype == "float32" else "nearest_even"
        passes = int(preset[3] or 1)
        return Route(
            unit=unit,
            dtypes=(dtype, dtype),
            rounding=rounding,
            passes=passes,
            accumulator=accumulator,
        )
    if asked.startswith(("F32", "F64")):
        return None
    if asked not in MODES and not asked.startswith("ANY_F8"):
        raise UsageError(f"the algorithm {asked} is not modelled")
    if not all(
        name.startswith(("float", "bfloat")) and name != "float64" for name in (left, right)
    ):
        return None
    if (
        {left, right} <= unit.adders.keys()
        and left.startswith("float8")
        and right.startswith("float8")
    ):
        is_fast = request.fast_accumulation or asked == "default"
        return Route(
            unit=unit,
            dtypes=(left, right),
            rounding=rounding,
            interval=None if is_fast else FLOAT8_INTERVAL,
        )
    dtype = _common_dtype(unit, left, right, request.result.replace("complex64", "float32"))
    if unit.platform == "tpu":
        passes = 1 if dtype == "bfloat16" else _TPU_PASSES[asked]
        return Route(unit=unit, dtypes=("bfloat16",) * 2, rounding="nearest_even", passes=passes)
    if dtype not in unit.adders or (dtype == "float32" and asked == "highest"):
        return None
    return Route(
        unit=unit,
        dtypes=(dtype, dtype),
        rounding=rounding if dtype == "float32" else "nearest_even",
    )


def _common_dtype(unit: Unit, left: str, right: str, result: str) -> str:
    wide = {name for name in (left, right) if np.dtype(name) in formats.FLOATS}
    if not wide:
        return "float16" if "float16" in unit.adders else "bfloat16"
    # JAX casts operands of two dtypes to that of the result.
    return left if left == right else result
