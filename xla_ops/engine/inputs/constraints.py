"""What a `domain` may say of an argument, and how any values are brought into it."""

import math
import re
from numbers import Real
from typing import Any

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers.formats import Array

MATRIX_DOMAINS = (
    *("symmetric", "positive definite"),
    *("triangular", "lower triangular", "upper triangular"),
)
_NAMES = ("probabilities", *MATRIX_DOMAINS)
# The ends of an interval, or one of the names.
Constraint = tuple[float, float] | str


def parse_domain(domain: Any) -> Constraint:
    if (
        isinstance(domain, str)
        and (name := " ".join(re.split(r"[\s_-]+", domain.strip().lower()))) in _NAMES
    ):
        return name
    ends = domain if isinstance(domain, tuple | list) else ()
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] <= ends[1]:
        names = ", ".join(f'"{name}"' for name in _NAMES)
        raise UsageError(
            f"a domain is (low, high) with low <= high, or one of {names}; got {domain!r}"
        )
    return float(ends[0]), float(ends[1])


def inside(values: Array, domain: Constraint) -> Array:
    if domain in MATRIX_DOMAINS:
        return _structured(values, domain)
    size = np.abs(values)
    if isinstance(domain, str):
        size = np.atleast_1d(size) + ~np.atleast_1d(size).any(-1, keepdims=True)
        return (size / size.sum(-1, keepdims=True)).reshape(values.shape)
    low, high = domain
    if math.isinf(low) or math.isinf(high):
        return values if low == -high else low + size if math.isinf(high) else high - size
    if low < 0 < high:
        return values / max(1, values.max() / high, values.min() / low)
    near, far = sorted(domain, key=abs)
    return near + (far - near) * size / max(1, size.max() * (1 + 2.0**-6))


def _structured(values: Array, domain: Constraint) -> Array:
    """Square matrices of about the same size. Those that are not symmetric become well-conditioned."""
    n = values.shape[-1]
    if domain == "symmetric":
        return np.tril(values) + np.tril(values, -1).mT
    size = np.sqrt(np.mean(values**2, (-2, -1), keepdims=True))
    size = np.where(size > 0, size, 1)
    if domain == "positive definite":
        return _structured(values @ values.mT / (n * size) + size / 8 * np.eye(n), "symmetric")
    # The condition number of a random triangular matrix grows as 2^n, unless its diagonal is large.
    matrix = values + np.eye(n) * np.where(values < 0, -size, size) * math.sqrt(n)
    return triangle(matrix, domain)


def triangle(matrix: Array, domain: Constraint) -> Array:
    return np.tril(matrix) if domain == "lower triangular" else np.triu(matrix)
