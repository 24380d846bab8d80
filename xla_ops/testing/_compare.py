"""Compares two arrays of any dtypes, and says where they differ most."""

from typing import Any

import numpy as np

from xla_ops import formats, notation
from xla_ops.formats import Array, DType


def arrays(got: Any, want: Any) -> tuple[Array, Array, DType]:
    """Both as arrays, and the less precise dtype. Python floats take the other side's dtype."""
    pair = [np.asarray(got), np.asarray(want)]
    for index, given in enumerate((got, want)):
        other = pair[1 - index].dtype
        is_plain = isinstance(given, float | complex | list | tuple) and not isinstance(
            given, np.generic
        )
        if (
            is_plain
            and formats.is_inexact(other)
            and formats.needs_x64(pair[index].dtype)
            and pair[index].dtype.kind in ("f", other.kind)
        ):
            pair[index] = formats.rounded(pair[index], other)
    dtypes = [formats.dtype_named(array.dtype) for array in pair]
    inexact = [dtype for dtype in dtypes if formats.is_inexact(dtype)]
    return (
        pair[0],
        pair[1],
        min(inexact, key=lambda d: formats.format_of(d).precision, default=dtypes[0]),
    )


@np.errstate(all="ignore")
def difference(got: Array, want: Array, dtype: DType, atol: float, rtol: float) -> str | None:
    if want.ndim and got.shape != want.shape:
        return f"the shapes differ: got {got.shape}, want {want.shape}"
    shape, got, want = got.shape, got.ravel(), np.broadcast_to(want, got.shape).ravel()
    inexact = formats.is_inexact(dtype)
    # Python's integers keep all 64 bits.
    x, y = (formats.widen(z) if inexact else z.astype(object) * 1 for z in (got, want))
    gap, size = np.abs(x - y).astype(np.float64), np.abs(y).astype(np.float64)
    same = (x == y) | _same_specials(x, y) if inexact else x == y
    allowed = atol + (rtol * size if rtol else 0)
    failed = ~(same | (np.isfinite(gap) & (gap <= allowed)))
    if not failed.any():
        return None
    ulp = (
        formats.format_of(dtype).ulp(np.abs(formats.split(y)).max(axis=0))
        if inexact
        else np.ones(y.size)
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
    tolerance = (
        f"by more than atol={atol:g} + rtol={rtol:g} * |want|" if atol or rtol else "in value"
    )
    return (
        f"{failed.sum():,} of {failed.size:,} elements differ {tolerance}. The worst is at "
        f"{[int(i) for i in np.unravel_index(worst, shape)]}: got {notation.decimal(got[worst])}, "
        f"want {notation.decimal(want[worst])} ({apart})"
    )


def _same_specials(x: Array, y: Array) -> Array:
    return np.all(
        [(a == b) | (np.isnan(a) & np.isnan(b)) for a, b in ((x.real, y.real), (x.imag, y.imag))],
        axis=0,
    )
