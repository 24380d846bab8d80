"""Random errors of a given size for arrays, drawn quickly and the same for each seed."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from xla_ops.numbers import quad
from xla_ops.numbers.formats import Array

POOL = 1 << 16
# It is a prime, so that the rows of an array start at different places in the pool.
_PERIOD = 65521


@cache
def _unit_noise() -> Array:
    """Of mean 0 and variance 1. No value is near 0, so that few samples seldom understate it."""
    rng = np.random.default_rng(0)
    noise = rng.choice([-1, 1], POOL) * rng.uniform(0.5, 1.44, POOL)
    return np.tile(noise, 2)


@lru_cache(maxsize=32)
def _factors(size: float, in_quad: bool) -> Array:
    errors = size * _unit_noise()[:POOL]
    return np.tile(1 + (errors.astype(quad.QUAD) if in_quad else errors), 2)


class RandomErrors:
    """Errors of a given root mean square. They are runs from a pool, since drawing so many random
    numbers would be most of the time."""

    def __init__(self, seed: int | Sequence[int]):
        self._rng = np.random.default_rng(seed)

    def relative(self, x: Array, size: float, *, in_place: bool = False) -> Array:
        if not size or not quad.is_real(x):
            return x
        return self._times(x, _factors(size, x.dtype == quad.QUAD), in_place)

    def absolute(self, x: Array, size: Array | float) -> Array:
        is_finite = np.isfinite(size)
        spread = np.broadcast_to(size if is_finite.all() else np.where(is_finite, size, 0), x.shape)
        errors = self._times(spread, _unit_noise()).astype(x.dtype, copy=False)
        return np.add(x, errors, out=errors)

    def _times(self, x: Array, pool: Array, in_place: bool = False) -> Array:
        x = np.asarray(x)
        if x.size <= POOL:
            start = int(self._rng.random() * POOL)
            return np.asarray(x * pool[start : start + x.size].reshape(x.shape))
        if x.flags.f_contiguous and not x.flags.c_contiguous:
            return self._times(x.T, pool, in_place).T
        flat = x.reshape(-1)
        result = flat if in_place else np.empty(x.size, x.dtype)
        for first in range(0, flat.size, POOL):
            run, start = flat[first : first + POOL], int(self._rng.random() * POOL)
            np.multiply(run, pool[start : start + run.size], out=result[first : first + POOL])
        return result.reshape(x.shape)


class ErrorsByPlace(RandomErrors):
    """Errors for the values of a view, which depend only on where each lies in the whole array.

    So an element gets the same error in every slice, block or transpose that it is seen in.
    """

    def __init__(self, seed: Sequence[int], view: Array, whole: Array):
        super().__init__(seed)
        self._view, self._first = view, int(self._rng.random() * _PERIOD)
        if np.may_share_memory(view, whole):
            self._first += (view.ctypes.data - whole.ctypes.data) // view.itemsize

    def _times(self, x: Array, pool: Array, in_place: bool = False) -> Array:
        order = np.argsort([-abs(stride) for stride in self._view.strides], kind="stable")
        view = self._view.transpose(order)
        steps = [stride // view.itemsize for stride in view.strides]
        # Where the last axis is contiguous, each row's errors are one run of the pool.
        has_runs = steps[-1:] == [1] and view.shape[-1] <= _PERIOD
        shape = view.shape[:-1] if has_runs else view.shape
        indices: Sequence[Array] = np.indices(shape, sparse=True)
        places = sum((i * step for i, step in zip(indices, steps, strict=False)), self._first)
        runs = quad.sliding_windows(np.tile(pool[:_PERIOD], 2), view.shape[-1] if has_runs else 1)
        factors = runs[places % _PERIOD].reshape(view.shape).transpose(np.argsort(order))
        has_room = factors.flags.writeable and x.dtype != quad.QUAD
        return np.asarray(np.multiply(x, factors, out=factors if has_room else None))
