"""Multiplies quad matrices with float64's BLAS, which is several times as fast as quad's own.

This is Ozaki's scheme. Each row or column is cut into slices of so few bits that their products sum
without error in float64.
"""

import numpy as np

from xla_ops.numbers.formats import Array

# The slices reach so many bits below the largest element of a row. That keeps all of quad's 113 bits of
# a sum whose terms are up to `_SPARE_BITS` smaller than the largest could be.
_BITS, _SPARE_BITS = 160, 40
# Within this power of two and its reciprocal, no slice or product leaves float64's range.
_RANGE = 300
# With a shorter side, cutting takes longer than the product.
_SHORTEST = 16


@np.errstate(all="ignore")
def product(a: Array, b: Array) -> Array | None:
    """`a @ b` for two quad matrices, or None if this method would be slow or lose accuracy."""
    if min(*a.shape, *b.shape) < _SHORTEST:
        return None
    rounded = [x.astype(float) for x in (a, b)]
    sizes = [abs(x) for x in rounded]
    for x, size in zip((a, b), sizes, strict=True):
        if not (size < 2.0**_RANGE).all() or (x[size < 2.0**-_RANGE] != 0).any():
            return None
    rows = np.frexp(sizes[0].max(1, keepdims=True))[1]
    columns = np.frexp(sizes[1].max(0, keepdims=True))[1]
    terms = sizes[0] @ sizes[1]
    if ((terms > 0) & (terms < np.ldexp(1.0, rows + columns - _SPARE_BITS))).any():
        return None
    # A slice is below 2^(width + 1), and up to 16 products of slices are added.
    width = (53 - 2 - 4 - len(b).bit_length()) // 2
    if 16 * width < _BITS:
        return None
    left, right = _slices(a, rounded[0], rows, width), _slices(b, rounded[1], columns, width)
    total = [np.zeros(terms.shape) for _ in range(3)]
    for level in range(len(left)):
        integers = np.sum([left[i] @ right[level - i] for i in range(level + 1)], 0)
        total[0], error = _two_sum(total[0], integers * 2.0 ** (-width * (level + 2)))
        total[1], error = _two_sum(total[1], error)
        total[2] += error
    high, middle, low = (np.ldexp(part, rows + columns).astype(a.dtype) for part in total)
    return high + (middle + low)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and its exact error."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def _slices(x: Array, high: Array, exponents: Array, width: int) -> list[Array]:
    """Integers in float64. The one at index k counts units of 2^(exponent - width (k + 1)).

    `high` is `x` rounded to float64.
    """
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
    return slices
