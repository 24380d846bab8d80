"""Inputs at ever larger and ever smaller scales, to find the range in which a function holds."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from xla_ops.numbers.formats import FloatFormat

# The scales to try, as powers of two. 2^17 is beyond float16, the square of 2^66 is beyond float32, and
# 2^-17, 2^-27 and 2^-40 are near the usual epsilons 1e-5, 1e-8 and 1e-12.
_UPWARD, _DOWNWARD = (17, 40, 66, 122), (-17, -27, -40, -70, -110)
# Float64 goes on, to where squares leave its range and then to near its ends.
_FURTHER = {1: (520, 1018), -1: (-540, -1000)}
# The ordinary families cover these scales.
_ORDINARY = {1: 5, -1: -10}
# The upper end is worth knowing to a factor of four, and the lower one only roughly.
_RESOLUTION = {1: 2, -1: 15}


@dataclass
class ScaleRange:
    """The scales at which a function was seen to hold, and what ended them."""

    exponents: dict[int, int] = field(default_factory=dict)
    """For the directions 1 and -1, the furthest power of two that holds."""
    limits: dict[int, str] = field(default_factory=dict)
    """For each direction in which the function broke, how it did."""


def climb(
    fmt: FloatFormat, direction: int, found: ScaleRange, limit_at: Callable[[int], str | None]
) -> Iterator[int]:
    """Yields the exponents to try in one direction, and fills in `found`.

    After each, `limit_at` must say how the function broke there. That is empty if it held, and None if
    the reference could not tell.
    """
    # Normal samples reach about 2^2.
    end = fmt.emax - 3 if direction > 0 else fmt.emin
    rungs = [min(e, end) for e in _UPWARD] if direction > 0 else [max(e, end) for e in _DOWNWARD]
    resolution = _RESOLUTION[direction]
    if fmt.bits == 64:
        rungs, resolution = [*rungs, *_FURTHER[direction]], 8 * resolution
    holds, breaks = _ORDINARY[direction], None
    pending = [*dict.fromkeys(rungs)]
    while pending:
        yield (exponent := pending.pop(0))
        if (limit := limit_at(exponent)) is None:
            reference = "quad" if fmt.bits == 64 else "float64"
            found.limits.setdefault(direction, f"the formula leaves {reference}'s range")
            break
        if limit:
            breaks, found.limits[direction] = exponent, limit
        else:
            holds = exponent
        if breaks is not None:
            pending = [math.trunc((holds + breaks) / 2)] if abs(breaks - holds) > resolution else []
    found.exponents[direction] = holds
