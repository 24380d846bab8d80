"""Multiplies quad matrices with float64's BLAS, which is several times as fast as quad's own.

This is Ozaki's scheme. Each row or column is cut into slices of so few bits that their products sum
without error in float64.
"""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from xla_ops.numbers.formats import Array, DType

# The slices reach so many bits below the largest element of a row. That keeps all of quad's 113 bits of
# a sum whose terms are up to `_SPARE_BITS` smaller than the largest could be.
_BITS, _SPARE_BITS = 140, 20
# Within this power of two and its reciprocal, no slice or product leaves float64's range.
_RANGE = 300
# With a shorter side, cutting takes longer than the product.
_SHORTEST = 40
# The slices of a matrix of up to so many elements are kept for the next products.
_MOST_KEPT = 1 << 14


class _Rows(NamedTuple):
    sizes: Array
    exponents: Array
    """Of the largest element of each row."""
    slices: list[Array]
    """Integers in float64. The one at index k counts units of 2^(exponent - width (k + 1))."""


@np.errstate(all="ignore")
def product(a: Array, b: Array) -> Array | None:
    """`a @ b` for two quad matrices, or None if this method would be slow or lose accuracy."""
    if min(*a.shape, *b.shape) < _SHORTEST:
        return None
    # A slice is below 2^(width + 1), and up to 16 products of slices are added.
    width = (53 - 2 - 4 - len(b).bit_length()) // 2
    if 16 * width < _BITS:
        return None
    cut = _cut if max(a.size, b.size) <= _MOST_KEPT else _cut.__wrapped__
    of_a, of_b = (cut(x.tobytes(), x.dtype, len(x), width) for x in (a, b.T))
    if of_a is None or of_b is None:
        return None
    terms, exponents = of_a.sizes @ of_b.sizes.T, of_a.exponents + of_b.exponents.T
    if ((terms > 0) & (terms < np.ldexp(1.0, exponents - _SPARE_BITS))).any():
        return None
    total = [np.zeros(terms.shape) for _ in range(3)]
    for level in range(len(of_a.slices)):
        integers = reduce(
            np.add, (of_a.slices[i] @ of_b.slices[level - i].T for i in range(level + 1))
        )
        total[0], error = _two_sum(total[0], integers * 2.0 ** (-width * (level + 2)))
        total[1], error = _two_sum(total[1], error)
        total[2] += error
    high, middle, low = (np.ldexp(part, exponents).astype(a.dtype) for part in total)
    return high + (middle + low)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and its exact error."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


@lru_cache(maxsize=8)
def _cut(data: bytes, dtype: DType, rows: int, width: int) -> _Rows | None:
    """The matrix comes as bytes so that it can be remembered: a complex product uses each part twice."""
    x = np.frombuffer(data, np.uint8).view(dtype).reshape(rows, -1)
    high = x.astype(float)
    sizes = abs(high)
    if not (sizes < 2.0**_RANGE).all() or (x[sizes < 2.0**-_RANGE] != 0).any():
        return None
    exponents = np.frexp(sizes.max(1, keepdims=True))[1]
    rest = x - high.astype(x.dtype)
    middle = rest.astype(float)
    low = (rest - middle.astype(x.dtype)).astype(float)
    parts = np.stack([high, middle, low]) * np.ldexp(1.0, -exponents)
    slices = []
    for _ in range(-(-_BITS // width)):
        parts *= 2.0**width
        digits = np.rint(parts)
        parts -= digits
        slices.append(digits.sum(0))
    return _Rows(sizes, exponents, slices)
