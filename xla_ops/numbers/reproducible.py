"""The exact sum, mean and matrix product, against which `xla_ops.rounded` is checked.

Each is computed in unbounded integers, and returned in float64 rounded to odd. Rounding that again
to a narrower format gives the correctly rounded result.
"""

import math
from fractions import Fraction

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.numbers.products import as_integers


def _to_odd(exact: Fraction) -> float:
    value = float(exact)
    if value == exact or np.float64(value).view(np.int64) & 1:
        return value
    return math.nextafter(value, math.inf if exact > value else -math.inf)


@np.errstate(all="ignore")
def _product(a: Array, b: Array, divisor: int = 1) -> Array:
    (left, left_scale), (right, right_scale) = as_integers(a), as_integers(b)
    unit = Fraction(2) ** (left_scale + right_scale) / divisor
    return np.reshape([_to_odd(int(n) * unit) for n in (left * right).entries()], (len(a), -1))


@np.errstate(all="ignore")
def total(rows: Array, *, mean: bool = False) -> Array:
    """Returns the sum, or the mean, of each row of a matrix."""
    rows = formats.widen(rows)
    exact = _product(rows, np.ones((rows.shape[1], 1)), rows.shape[1] if mean else 1)[:, 0]
    plain = rows.sum(1, initial=-0.0)
    return np.where(np.isfinite(plain) & rows.any(1), exact, plain)


@np.errstate(all="ignore")
def product(a: Array, b: Array) -> Array:
    """Multiplies two matrices whose terms cannot overflow float64. An exact zero is +0."""
    a, b = formats.widen(a), formats.widen(b)
    plain = np.einsum("ij,jk", a, b)
    return np.where(np.isfinite(plain), _product(a, b), plain)
