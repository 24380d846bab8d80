"""Says in words how an array differs from the reference's: by a factor, by an offset, or in some places."""

import itertools

import numpy as np

from xla_ops.explaining.fingerprints import sample, unmasked
from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array
from xla_ops.records.comparisons import describe_mask

REORDERED = "the same values as the reference's, in another order"
# More axes have too many orders to try.
MOST_AXES = 5
# A pattern must account for all of the difference but this share.
_LEFT_OVER = 1e-3


def transposes(x: Array) -> list[Array]:
    x = np.squeeze(x)
    return (
        [*map(x.transpose, itertools.permutations(range(x.ndim)))] if x.ndim <= MOST_AXES else [x]
    )


@np.errstate(all="ignore")
def pattern(ours: Array, theirs: Array, tolerance: float) -> str | None:
    """None if the two differ in no simple way. They must have the same size."""
    ours = np.asarray(ours, float)
    return next(filter(None, (_pattern(ours, x, tolerance) for x in _aligned(ours, theirs))), None)


def _pattern(ours: Array, theirs: Array, tolerance: float) -> str | None:
    (a, masks), (b, _) = unmasked(ours), unmasked(theirs)
    has_same_mask = np.array_equal(a == ours, b == theirs)
    change, counts = a - b, (a == ours)
    differs = (abs(change) > tolerance * (abs(b) + abs(b).mean())) | (counts != (b == theirs))
    if a.size == 1 or not differs.any():
        return None
    left_over = _LEFT_OVER * min(abs(change).max(), abs(a).max())
    factor, offset = np.vdot(a, b) / np.vdot(b, b), change.sum() / (a.size - masks)
    if has_same_mask and abs(a - factor * b).max() <= left_over:
        return f"a constant factor: {_near_one(factor)} times the reference's"
    if has_same_mask and abs(change - offset)[counts].max() <= left_over:
        return f"a constant offset: the reference's {'plus' if offset > 0 else 'minus'} {abs(offset):.4g}"
    if differs.mean() < 0.9 and (np.any(b[~differs]) or np.isin(b, (0, 1)).all()):
        return f"they differ in some positions only: {describe_mask(differs)}"
    for axis in (axis for axis, length in enumerate(a.shape) if length > 2):
        factors = (a * b).sum(axis, keepdims=True) / (b * b).sum(axis, keepdims=True)
        if np.ptp(change, axis).max() <= left_over:
            return f"an offset of up to {abs(change).max():.2g}, which is the same all along axis {axis}"
        if abs(a - factors * b).max() <= left_over:
            return f"a factor from {factors.min():.6g} to {factors.max():.6g}, which is the same all along axis {axis}"
    return None


def _near_one(factor: float) -> str:
    return (
        f"{factor:.6g}"
        if abs(factor - 1) > 1e-4
        else f"(1 {'+' if factor > 1 else '-'} {abs(factor - 1):.2g})"
    )


@np.errstate(all="ignore")
def size(ours: Array, theirs: Array) -> str:
    if ours.size == 1:
        digits = 17 if ours.dtype == quad.QUAD else 9
        got, want = (f"{float(x.item()):.{digits}g}" for x in (ours, theirs))
        return f"{got}, where the reference has {want}"
    a, b = unmasked(ours)[0], unmasked(_aligned(ours, theirs)[0])[0]
    relative = np.linalg.norm(a - b) / np.linalg.norm(b)
    return f"off by up to {abs(a - b).max():.2g}, and by {relative:.2g} of their size"


def _aligned(ours: Array, theirs: Array) -> list[Array]:
    """The reference's array in our shape: the transpose that is most like ours, and then the plain one."""
    picks, layouts = sample(unmasked(ours)[0], 256), transposes(np.asarray(theirs, float))
    best = max(layouts, key=lambda x: np.nan_to_num(abs(picks @ sample(unmasked(x)[0], 256))))
    return [x.reshape(ours.shape) for x in ([best] if best is layouts[0] else [best, layouts[0]])]
