"""What a `domain` may say of an argument, and how any values are brought into it."""

import math
from numbers import Real
from typing import Any, Literal

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers.formats import Array

Constraint = tuple[float, float] | Literal["probabilities"]


def parse_domain(domain: Any) -> Constraint:
    if isinstance(domain, str) and domain.strip().lower() == "probabilities":
        return "probabilities"
    ends = domain if isinstance(domain, tuple | list) else ()
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] <= ends[1]:
        raise UsageError(
            f'a domain is (low, high) with low <= high, or "probabilities"; got {domain!r}'
        )
    return float(ends[0]), float(ends[1])


def inside(values: Array, domain: Constraint) -> Array:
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
