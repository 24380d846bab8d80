"""The metric for a matrix product: its error as a fraction of the componentwise forward bound.

ULPs of the result mean nothing under cancellation. The bound is a multiple of |a| @ |b| that covers
the operand bits which a precision mode may drop, the rounding of each addition, and the final
rounding. `check` uses it for the matmul cases, where an error over 1 is over the bound.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xla_ops.catalog.layouts import Layout
from xla_ops.engine.metrics.metric import Focus
from xla_ops.engine.metrics.tally import NO_DISTANCE, Tally
from xla_ops.engine.metrics.zones import ArrayResults, tally_by_zone
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers import formats, products
from xla_ops.numbers.formats import Array
from xla_ops.records.error_grid import FaultKind
from xla_ops.records.measurements import Unit, Witness

# The fewest significand bits that a platform documents for an operand narrower than float64. Any
# other mode or platform, the CPU among them, is held to float32. A TPU's three passes lose as
# much as a cut to 15 bits: see `_TPU_PASSES`.
_OPERAND_BITS = {
    ("gpu", "default"): 11,
    ("gpu", "tensorfloat32"): 11,
    ("tpu", "default"): 8,
    ("tpu", "tensorfloat32"): 15,
}
# A TPU splits an operand x into bfloat16 parts x1 + x2 + x3, and multiplies some pairs of parts. A
# truncating split is the worst: |x2 + x3| < 2^-7 |x| and |x3| < 2^-15 |x|. A float16 has no x3. For
# each mode and significand width, this has the number of passes and the share of |a b| they drop.
_TPU_PASSES = {
    # Three passes keep a1 b1 + a1 b2 + a2 b1, and drop a2 b2 + a3 b + (a1 + a2) b3.
    ("tensorfloat32", 24): (3, 2.0**-14 + 2 * 2.0**-15),
    ("tensorfloat32", 11): (3, 2.0**-14),
    # Six passes also keep a2 b2 + a1 b3 + a3 b1, and drop a2 b3 + a3 (b2 + b3).
    ("highest", 24): (6, 2 * 2.0**-7 * 2.0**-15),
    ("highest", 11): (4, 0.0),
}


def operand_bits(platform: str, mode: str) -> int:
    """Returns the fewest significand bits of an operand that a precision mode may keep."""
    return _OPERAND_BITS.get((platform, mode), 24)


def forward_bound(a: Array, b: Array, mode: str, platform: str) -> Array:
    """Returns the absolute error that each element of a @ b may have."""
    bits, kept = formats.format_of(a.dtype).precision, operand_bits(platform, mode)
    passes, dropped = 1, 2 * 2.0 ** (1 - kept) if kept < bits < 53 else 0.0
    if platform == "tpu":
        passes, dropped = _TPU_PASSES.get((mode, bits), (passes, dropped))
    left, right = (np.abs(formats.widen(matrix)) for matrix in (a, b))
    terms = np.sign(left) @ np.sign(right) * (2 if a.dtype.kind == "c" else 1)
    # Sums are kept in float32 at least. Each addition may lose a full ULP: some hardware truncates.
    # The passes may share one accumulator, so each of their products is one addition.
    summation = (passes * terms + 2) * 2.0 ** (1 - max(bits, 24))
    return (dropped + summation + 2.0**-bits) * (left @ right)


@dataclass(frozen=True)
class ForwardBound:
    platform: str
    mode: str
    unit: ClassVar[Unit] = "forward_bound"

    @np.errstate(all="ignore")
    def tally(self, outcome: Outcome, focus: Focus) -> Tally:
        left, right = (operand.shape for operand in outcome.operands)
        a, b = products.as_matrices(*outcome.operands)
        if (outcome.got.dtype, outcome.shape) != (a.dtype, left[:-1] + right[len(left) - 1 :]):
            given = f"{outcome.got.dtype}{list(outcome.shape)}"
            raise ValueError(f"the product of {a.dtype} shapes {(left, right)} is {given}")
        got = outcome.got.reshape(*a.shape[:-1], -1)

        def witness(flat_index: int, error: float | None) -> Witness:
            index = tuple(map(int, np.unravel_index(flat_index, got.shape)))
            want: Any = products.rounded(a[index[:-1]], b[index[:-2]][:, index[-1]])[()]
            place = f"element {list(index)} of {left} @ {right}"
            return Witness(inputs=(), got=got[index], want=want, ulp=error, place=place)

        wide = formats.widen(outcome.got)
        faults: dict[FaultKind, Array] = {
            "nan": np.isnan(wide),
            "inf": np.isinf(wide) & ~np.isnan(wide),
        }
        errors = products.distance(a, b, got) / forward_bound(a, b, self.mode, self.platform)
        errors = np.where(np.isfinite(wide), errors.ravel(), NO_DISTANCE)
        layout = Layout((left, right), {}, axis=len(left) - 1, length=left[-1])
        results = ArrayResults(outcome, layout, lambda: formats.widen(a) @ formats.widen(b))
        return tally_by_zone(results, errors, faults, witness, focus)
