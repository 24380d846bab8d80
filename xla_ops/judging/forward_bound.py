"""Measures a matrix product against the componentwise forward bound.

ULPs of the result mean nothing under cancellation, so an error is a fraction of that bound.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from xla_ops import formats, precision
from xla_ops.execution.digests import Digest
from xla_ops.execution.target import x64_for
from xla_ops.formats import Array, DType
from xla_ops.judging.ulps import Tally
from xla_ops.oracle import products
from xla_ops.records import Fault, FaultKind, Measurement, Witness

# Operands with three dimensions go through vmap. Backends pick their kernel by shape.
SHAPES = (
    ((2, 2), (2, 2)),
    ((8, 8), (8, 8)),
    ((7, 13), (13, 5)),
    ((64, 64), (64, 64)),
    ((512, 512), (512, 512)),
    ((512, 512), (512,)),
    ((4, 32, 32), (4, 32, 32)),
)
# The fewest significand bits that a platform documents for an operand narrower than float64. Any
# other mode or platform, the CPU among them, is held to float32. A TPU's three passes drop up to
# 2^-15 of each operand and a cross term of 2^-14, which is the 2 * 2^-14 of a cut to 15 bits.
_OPERAND_BITS = {
    ("gpu", "default"): 11,
    ("gpu", "tensorfloat32"): 11,
    ("tpu", "default"): 8,
    ("tpu", "tensorfloat32"): 15,
}


def forward_bound(a: Array, b: Array, mode: str, platform: str) -> Array:
    """The error that each element of a @ b may have, as a multiple of |a| |b|."""
    bits, kept = formats.format_of(a.dtype).precision, _OPERAND_BITS.get((platform, mode), 24)
    cut = 2.0 ** (1 - kept) if kept < bits < 53 else 0.0
    left, right = (np.abs(formats.widen(matrix)) for matrix in (a, b))
    terms = np.sign(left) @ np.sign(right) * (2 if a.dtype.kind == "c" else 1)
    # Sums are kept in float32 at least. Each step may lose a whole ULP, since some hardware truncates.
    summation = (terms + 2) * 2.0 ** (1 - max(bits, 24))
    return (2 * cut + summation + 2.0**-bits) * (left @ right)


def _operands(
    shapes: tuple[tuple[int, ...], ...], dtype: DType, rng: np.random.Generator
) -> Iterator[list[Array]]:
    def draw(shape: tuple[int, ...]) -> Array:
        # Away from zero, so that no float16 product is subnormal.
        parts = rng.choice([-1, 1], (2, *shape)) * rng.uniform(0.25, 2, (2, *shape))
        return parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]

    a, b = map(draw, shapes)
    # In a long sum, the bound on its rounding would hide lost operand bits. With one term it cannot.
    one_per_row = np.arange(a.shape[-1]) == rng.integers(a.shape[-1], size=(*a.shape[:-1], 1))
    for left in (a, a * one_per_row):
        yield [formats.rounded(left, dtype), formats.rounded(b, dtype)]


def measure_product(
    matmul: Callable[..., Any], dtype: DType, mode: str, device: Any, seed: int
) -> Measurement:
    rng, tally, count = np.random.default_rng(seed), Tally(), 0
    inputs, outputs = Digest(), Digest()
    for shapes in SHAPES:
        run = jax.jit(jax.vmap(matmul) if len(shapes[0]) == 3 else matmul)
        for operands in _operands(shapes, dtype, rng):
            with x64_for(dtype), precision.scope(mode):
                got = np.asarray(run(*jax.device_put(operands, device)))
            if (got.dtype, got.shape) != (dtype, shapes[0][:-1] + shapes[1][len(shapes[0]) - 1 :]):
                raise ValueError(
                    f"the product of {dtype} shapes {shapes} is {got.dtype}{list(got.shape)}"
                )
            a, b = products.as_matrices(*operands)
            bound = forward_bound(a, b, mode, device.platform)
            _judge(tally, a, b, got.reshape(*a.shape[:-1], -1), bound, f"{shapes[0]} @ {shapes[1]}")
            count += got.size
            outputs.add(got)
            for operand in operands:
                inputs.add(operand)
    return Measurement(
        op="matmul",
        dtype=dtype.name,
        context=mode,
        unit="forward_bound",
        count=count,
        max_ulp=max(tally.max_ulp, 0),
        worst=tally.worst,
        faults=tally.faults,
        inputs_digest=str(inputs),
        outputs_digest=str(outputs),
    )


def _judge(tally: Tally, a: Array, b: Array, got: Array, bound: Array, shapes: str) -> None:
    def witness(scores: Array, error: float | None) -> Witness:
        index = tuple(map(int, np.unravel_index(scores.argmax(), got.shape)))
        want: Any = products.rounded(a[index[:-1]], b[index[:-2]][:, index[-1]])[()]
        return Witness(
            inputs=(),
            got=got[index],
            want=want,
            ulp=error,
            place=f"element {list(index)} of {shapes}",
        )

    wide = formats.widen(got)
    masks: dict[FaultKind, Array] = {"nan": np.isnan(wide), "inf": np.isinf(wide) & ~np.isnan(wide)}
    for kind, mask in masks.items():
        if mask.any():
            tally.add_fault(kind, Fault(count=int(mask.sum()), witness=witness(mask, None)))
    errors = np.where(np.isfinite(wide), products.distance(a, b, got) / bound, -1)
    if errors.max() > tally.max_ulp:
        tally.max_ulp = float(errors.max())
        tally.worst = witness(errors, tally.max_ulp)
