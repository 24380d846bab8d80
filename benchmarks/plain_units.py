"""The matrix units in exact fractions, one result at a time: the slow twin of `precision.mma`."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from xla_ops.precision._adders import LateAccumulator, Pairwise, Truncating
from xla_ops.precision._units import unit_named


def exponent_of(x, dtype) -> int:
    """As it is stored: a subnormal has that of the smallest normal."""
    return max(math.frexp(x)[1] - 1, ml_dtypes.finfo(dtype).minexp)


def on_grid(x: Fraction, exponent: int, to_integer=math.trunc) -> Fraction:
    step = Fraction(2) ** exponent
    return to_integer(x / step) * step


def rounded(x: Fraction, dtype, fraction_bits: int, to_integer) -> float:
    if x:
        length = math.floor(abs(x) * 2**400).bit_length() - 401
        x = on_grid(x, max(length, ml_dtypes.finfo(dtype).minexp) - fraction_bits, to_integer)
    return math.copysign(math.inf, x) if abs(x) >= 2 ** ml_dtypes.finfo(dtype).maxexp else float(x)


def products(a, b) -> list[tuple[Fraction, int]]:
    """Each that is not zero, with its exponent."""
    pairs = [(float(x), float(y)) for x, y in zip(a, b, strict=True)]
    return [
        (Fraction(x) * Fraction(y), exponent_of(x, a.dtype) + exponent_of(y, b.dtype))
        for x, y in pairs
        if x and y
    ]


def aligned(terms, kept: int, lowest: int = -999) -> tuple[Fraction, int]:
    top = max([lowest, *(exponent for _, exponent in terms)])
    return sum(on_grid(value, top - kept) for value, _ in terms), top


def truncating(adder: Truncating, a, b, c: float, dtype) -> float:
    terms = products(a, b) + ([(Fraction(c), exponent_of(c, dtype))] if c else [])
    total, _ = aligned(terms, adder.kept, adder.lowest_exponents[int(dtype == np.float16)])
    if dtype == np.float16:
        return rounded(total, dtype, 10, round)
    return rounded(total, dtype, min(adder.kept, 23), math.trunc)


def late_accumulator(adder: LateAccumulator, a, b, c: float, dtype) -> float:
    step = adder.lanes
    lanes = [aligned(products(a[i::step], b[i::step]), 24) for i in range(step)]
    of_products, of_c = max(top for _, top in lanes), exponent_of(c, dtype) if c else -126
    total = sum(on_grid(Fraction(value), of_products - 24, math.floor) for value, _ in lanes)
    top = max(of_products, of_c)
    addend = 0 if step > 1 and of_c < top - 25 else on_grid(Fraction(c), top - 24, math.floor)
    total = on_grid(total, top - 32, math.floor) + addend
    return rounded(Fraction(rounded(total, np.float64, 31, math.floor)), dtype, 23, round)


def pairwise(adder: Pairwise, a, b, c: float, dtype) -> float:
    def flushed(x):
        return np.where(abs(x) < ml_dtypes.finfo(x.dtype).smallest_normal, 0 * x, x)

    def read(x):
        return flushed(x).astype(np.float32) + np.float32(0)

    terms = flushed(
        read(np.pad(a, (0, adder.block - a.size))) * read(np.pad(b, (0, adder.block - b.size)))
    )
    while terms.size > 1:
        terms = flushed(terms[::2] + terms[1::2])
    return float(flushed(read(np.float32(c)) + terms[0]))


_BLOCKS = {Truncating: truncating, LateAccumulator: late_accumulator, Pairwise: pairwise}


@np.errstate(all="ignore")
def dot(adder, a, b, c):
    """`a @ b + c` for two vectors and a scalar."""
    if a.dtype == np.float32:
        a, b = (np.where(x != x, x, (x.view(np.int32) & ~0x1FFF).view(np.float32)) for x in (a, b))
    total = float(c)
    for start in range(0, a.size, adder.block):
        x, y = a[start : start + adder.block], b[start : start + adder.block]
        plain = (x.astype(float) * y.astype(float)).sum() + total
        is_special = not (math.isfinite(plain) or isinstance(adder, Pairwise))
        total = plain if is_special else _BLOCKS[type(adder)](adder, x, y, total, c.dtype)
    return c.dtype.type(total)


def mma(a, b, c, *, device):
    adder = unit_named(device).adder(a.dtype.name, b.dtype.name)
    results = [dot(adder, a[i], b[:, j], c[i, j]) for i, j in np.ndindex(c.shape)]
    return np.array(results, c.dtype).reshape(c.shape)
