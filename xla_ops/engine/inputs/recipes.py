"""Kinds of arrays on which kernels go wrong: how each *family* is made from a normal sample."""

from collections.abc import Callable, Sequence

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat


def _offset(fmt: FloatFormat) -> float:
    """Large enough to cancel, and small enough to leave a unit normal some bits."""
    return min(4096, 0.375 * 2**fmt.precision)


def _underflowing(fmt: FloatFormat) -> float:
    """The exponential of minus this is zero."""
    return 760 if fmt.bits == 64 else min(112, 2 * _offset(fmt))


def _ramp(normal: Array) -> Array:
    steps = np.meshgrid(*(np.linspace(-6, 6, n) for n in normal.shape), indexing="ij", sparse=True)
    return sum(steps, normal / 16)


def _outliers(normal: Array, size: float) -> Array:
    rows = np.atleast_1d(normal)
    return np.where(rows == rows.max(-1, keepdims=True), size, rows).reshape(normal.shape)


def shifted(sign: int, normal: Array, fmt: FloatFormat, strength: float) -> Array:
    """The product of two is past float16's range."""
    return normal + sign * min(300, _offset(fmt)) * strength


def spread(normal: Array, fmt: FloatFormat, _: float) -> Array:
    """So large that a domain shrinks it to its ends."""
    return normal * min(fmt.max, 2.0**1000)


def _masked(normal: Array, axis: int) -> Array:
    """Each row starts with a run of -inf, long enough to fill a kernel's first block."""
    rows = np.moveaxis(normal, axis, -1)
    n = rows.shape[-1]
    runs = np.resize([3 * n // 4, n // 2, n - 1, n // 4], (*rows.shape[:-1], 1))
    return np.moveaxis(np.where(np.arange(n) < runs, -np.inf, rows), -1, axis)


def _with_first_row(normal: Array, value: float) -> Array:
    rows = np.atleast_1d(normal).copy()
    rows[(0,) * (rows.ndim - 1)] = value
    return rows.reshape(normal.shape)


def at_thresholds(normal: Array, thresholds: Sequence[float], fmt: FloatFormat) -> Array:
    """Half of the values are a constant of the program, a neighbour of one, or twice one."""
    sizes = np.clip(thresholds, 0, fmt.max / 4)
    ranks = fmt.rank(fmt.round(sizes))
    sizes = np.concatenate([2 * sizes, *(formats.widen(fmt.unrank(ranks + k)) for k in (-1, 0, 1))])
    # The low digits of a normal sample are as good as uniform.
    picks = (abs(normal) * 2**20).astype(np.int64) % (2 * sizes.size)
    return np.where(picks < sizes.size, np.sign(normal) * sizes[picks % sizes.size], normal)


def _nan_at(normal: Array, place: int) -> Array:
    values = normal.copy()
    values.flat[place] = np.nan
    return values


# Each is made from a unit normal sample.
TOGETHER: dict[str, Callable[[Array], Array]] = {
    "normal": lambda normal: normal,
    "positive": np.abs,
    "tiny": lambda normal: normal / 1024,
    "constant": lambda normal: np.full(normal.shape, 0.3 + abs(normal.flat[0])),
    "sparse": lambda normal: np.where(abs(normal) > 1.5, normal, 0),
    "ramp": _ramp,
}
# For a function of the user's. Our own ops get rows of their own along their axis instead.
ALSO_TOGETHER: dict[str, Callable[[Array], Array]] = {
    "zero row": lambda normal: _with_first_row(normal, 0),
    "halves and integers": lambda normal: np.rint(normal * 4) / 2,
    # The rest of a softmax is then below float32's rounding, and not yet below its range.
    "dominant element": lambda normal: _outliers(normal, 24),
    # The exponential of the difference underflows, so each row needs its own maximum.
    "one low row": lambda normal: normal + _with_first_row(0 * normal, -112),
}
# Float64 has a finer rounding and a wider range, so those two go further there.
IN_FLOAT64: dict[str, Callable[[Array], Array]] = {
    "dominant element": lambda normal: _outliers(normal, 44),
    "one low row": lambda normal: normal + _with_first_row(0 * normal, -760),
}
TIED = ("constant", "sparse", "zero row", "halves and integers", "constants of the program")
Large = Callable[[Array, FloatFormat, float], Array]
LARGE: dict[str, Large] = {
    "offset": lambda normal, fmt, strength: normal + _offset(fmt) * strength,
    "negative offset": lambda normal, fmt, strength: normal - _underflowing(fmt) * strength,
    "large": lambda normal, _, strength: normal * max(32 * strength, 2),
    "outlier": lambda normal, _, strength: _outliers(normal, 1024 * strength),
}
# With the fewest axes that each needs.
SPECIAL: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "leading -inf": (1, lambda normal: _masked(normal, -1)),
    "top rows -inf": (2, lambda normal: _masked(normal, -2)),
    "first NaN": (0, lambda normal: _nan_at(normal, 0)),
    "last NaN": (0, lambda normal: _nan_at(normal, -1)),
}
ALSO_SPECIAL = {"masked row": (2, lambda normal: _with_first_row(normal, -np.inf))}
