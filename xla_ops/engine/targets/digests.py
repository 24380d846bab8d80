"""Digests of a run's inputs and outputs, so that one changed bit shows."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

# The same on every platform, so that equal results give equal digests.
_SUMMED = 1 << 20
_FOLDS = 16
_GOLDEN = np.uint32(0x9E3779B1)


class Digest:
    def __init__(self, wanted: bool):
        self.wanted, self._hash = wanted, hashlib.blake2b(digest_size=8)

    @np.errstate(all="ignore")
    def add(self, *arrays: Array) -> None:
        """Takes in values, with all NaNs alike."""
        for values in map(np.ascontiguousarray, arrays if self.wanted else ()):
            if formats.is_inexact(values.dtype):
                parts = values.view(formats.format_of(values.dtype).dtype)
                nan = ~np.zeros((), f"u{parts.itemsize}")
                values = np.where(parts != parts, nan, formats.bits(parts))
            self._hash.update(values.tobytes())

    def __str__(self) -> str:
        return self._hash.hexdigest()


@jax.jit
def checksums(results: jax.Array) -> jax.Array:
    """For a sweep, whose results never leave the device. Any one changed result changes one."""
    return jnp.stack([_checksum(some) for some in jnp.split(results, results.size // _SUMMED)])


def _checksum(results: jax.Array) -> jax.Array:
    width = results.size // _FOLDS
    total = jnp.zeros(width, np.uint32)
    for fold in range(_FOLDS):
        some = results[fold * width : (fold + 1) * width]
        if formats.width(some.dtype) < 8:
            some = some.astype(np.float32)
        if some.dtype != np.bool_:
            patterns = lax.bitcast_convert_type(some, f"uint{8 * some.dtype.itemsize}")
            some = jnp.where(some != some, ~np.zeros((), patterns.dtype), patterns)
        if some.dtype.itemsize == 8:
            some = some ^ some >> 32
        words = some.astype(np.uint32)
        # An odd factor loses no bit, and differs from place to place.
        total += (words ^ words >> 15) * (
            (2 * (lax.iota(np.uint32, width) + fold * width) + 1) * _GOLDEN
        )
    return total.sum()
