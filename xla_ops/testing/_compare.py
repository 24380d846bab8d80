"""Compares two arrays of any dtypes for `assertAllClose`, and says where they differ most.

Most elements are judged in float64. Where that would overflow, underflow or round a large integer,
they are judged again with exact fractions, so that no difference is lost in the comparison itself.
"""

import math
import sys
from fractions import Fraction

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array, DType
from xla_ops.testing._numbers import widened


@np.errstate(all="ignore")
def difference(got: Array, want: Array, dtype: DType, atol: float, rtol: float) -> str | None:
    """Returns the message of a failure, or None if all elements are within the tolerances."""
    tolerances = [_tolerance("atol", atol), _tolerance("rtol", rtol)]
    if want.ndim and got.shape != want.shape:
        return f"the shapes differ: got {got.shape}, want {want.shape}"
    shape = got.shape
    got, want, *tolerances = (np.broadcast_to(z, shape).ravel() for z in (got, want, *tolerances))
    failed, gap, allowed = _judge(got, want, *tolerances)
    if not failed.any():
        return None
    inexact = formats.is_inexact(dtype)
    ulp = (
        formats.format_of(dtype).ulp(np.abs(formats.split(widened(want))).max(axis=0))
        if inexact
        else np.ones(want.size)
    )
    excess = gap / np.where(allowed > 0, allowed, ulp)
    worst = np.where(failed, np.nan_to_num(excess, nan=np.inf), -1).argmax()
    apart = f"{gap[worst]:.3g} apart"
    if inexact:
        apart = (
            f"{apart}, {notation.ulps(gap[worst] / ulp[worst])} ULP of {dtype}"
            if np.isfinite(gap[worst])
            else "no finite distance"
        )
    atol, rtol = (values[worst] for values in tolerances)
    tolerance = (
        f"by more than atol={atol:g} + rtol={rtol:g} * |want|" if atol or rtol else "in value"
    )
    return (
        f"{failed.sum():,} of {failed.size:,} elements differ {tolerance}. The worst is at "
        f"{[int(i) for i in np.unravel_index(worst, shape)]}: got {_text(got[worst])}, "
        f"want {_text(want[worst])} ({apart})"
    )


def _tolerance(name: str, given: object) -> Array:
    values = np.asarray(given)
    if values.dtype.kind in "cSU" or not (values.astype(np.float64) >= 0).all():
        raise UsageError(f"{name} must be a number that is zero or more, got {given!r}")
    return values.astype(np.float64)


def _judge(got: Array, want: Array, atol: Array, rtol: Array) -> tuple[Array, Array, Array]:
    """Returns which elements fail, how far apart each pair is, and how far apart it may be."""
    x, y = widened(got), widened(want)
    same = np.all(
        [(a == b) | (np.isnan(a) & np.isnan(b)) for a, b in ((x.real, y.real), (x.imag, y.imag))],
        axis=0,
    )
    gap, size = np.abs(x - y), np.abs(y)
    allowed = atol + np.where((rtol > 0) & (size > 0), rtol * size, 0)
    finite = np.isfinite(x) & np.isfinite(y)
    close = same | (finite & (gap <= allowed))

    # Float64 cannot decide where it overflowed or underflowed, or where it rounded an integer.
    doubtful = ~same & (np.isinf(gap) | np.isinf(size) | (np.maximum(gap, allowed) < 2.0**-1000))
    for values, near in ((got, x), (want, y)):
        if not formats.is_inexact(values.dtype):
            doubtful |= np.abs(near) >= 2.0**53
    (places,) = np.nonzero(doubtful & finite)
    pairs = (formats.widen(values[places]).tolist() for values in (got, want))
    for index, a, b in zip(places, *pairs, strict=True):
        if a != b:
            close[index], gap[index] = _judge_exactly(a, b, atol[index], rtol[index])
    return ~close, gap, allowed


def _judge_exactly(got: complex, want: complex, atol: float, rtol: float) -> tuple[bool, float]:
    real, imag = Fraction(want.real), Fraction(want.imag)
    gap = _modulus(Fraction(got.real) - real, Fraction(got.imag) - imag)
    rtol = rtol if want else 0
    close = math.inf in (atol, rtol) or gap <= Fraction(atol) + Fraction(rtol) * _modulus(
        real, imag
    )
    return close, float(min(gap, Fraction(sys.float_info.max)))


def _modulus(real: Fraction, imag: Fraction) -> Fraction:
    """Returns |real + i imag|: exactly if a part is zero, and else to float64's precision."""
    small, large = sorted((abs(real), abs(imag)))
    return large * Fraction(math.hypot(1, small / large)) if small else large


def _text(value: object) -> str:
    return notation.decimal(value) if isinstance(value, np.generic) else repr(value)
