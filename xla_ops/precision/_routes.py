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
from xla_ops.precision._adders import Adder, Truncating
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
    rounding: str | None = None
    """How float32 operands are narrowed, if not as XLA does it."""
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
        is_tf32 = self.dtypes[0] == "float32"
        is_narrowed = formats.FLOAT32 in (a.dtype, b.dtype) and self.dtypes[0] == "bfloat16"
        if self.passes > 1 or is_narrowed or is_tf32:
            dtype, a, b = np.dtype(self.dtypes[0]), a.astype(np.float32), b.astype(np.float32)
            rounding = self.rounding or ("nearest_away" if is_tf32 else "nearest_even")
            return in_passes(self.adder, dtype, self.passes, rounding, a, b, zeros)
        return accumulate(
            self.adder, a.astype(self.dtypes[0]), b.astype(self.dtypes[1]), zeros, self.interval
        )


def route_of(unit: Unit, request: Request) -> Route | None:
    """None if the product runs outside of the matrix unit. It raises for an algorithm that is not modelled."""
    left, right, result = (
        name.replace("complex64", "float32") for name in (*request.dtypes[:2], request.result)
    )
    asked = max(request.precisions[:2], key=lambda name: (name == "highest", name != "default"))
    if preset := _PRESET.fullmatch(asked):
        dtype = _PRESET_DTYPES[preset[1]]
        # AMD's units have no float16 accumulator.
        in_float16 = isinstance(unit.adder(dtype, dtype), Truncating) and preset[2] == "F16"
        return Route(
            unit=unit,
            dtypes=(dtype, dtype),
            passes=int(preset[3] or 1),
            accumulator="float16" if in_float16 else "float32",
        )
    if asked.startswith(("F32", "F64")):
        return None
    is_float8 = left.startswith("float8") and right.startswith("float8")
    if asked not in MODES and not (asked.startswith("ANY_F8") and is_float8):
        raise UsageError(f"the algorithm {asked} is not modelled for {left} and {right}")
    if is_float8 and {left, right} <= unit.adders.keys():
        is_fast = request.fast_accumulation or asked == "default"
        return Route(unit=unit, dtypes=(left, right), interval=None if is_fast else FLOAT8_INTERVAL)
    dtype = _common_dtype(unit, left, right, result)
    if unit.platform == "tpu" and dtype in ("float16", "float32"):
        return Route(unit=unit, dtypes=("bfloat16", "bfloat16"), passes=_TPU_PASSES[asked])
    if dtype not in unit.adders or (dtype == "float32" and asked == "highest"):
        return None
    return Route(unit=unit, dtypes=(dtype, dtype))


def _common_dtype(unit: Unit, left: str, right: str, result: str) -> str:
    """The dtype in which two operands are multiplied, unless the unit takes both as float8."""
    if all(name.startswith(("float4", "float6", "float8")) for name in (left, right)):
        largest = max(float(jnp.finfo(name).max) for name in (left, right))
        fits = "float16" in unit.adders and largest <= formats.FORMATS[formats.FLOAT16].max
        return "float16" if fits else "bfloat16"
    # JAX casts operands of two dtypes to that of the result, even if one is an integer.
    return left if left == right else result
