"""Digests of a run's inputs and outputs, so that comparing two reports shows one changed bit.

The plain path hashes the arrays themselves. A sweep's results never leave the device, so the device
reduces them to checksums, and those are hashed.
"""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

# The results in one checksum. It is the same on every platform, so that equal results give equal
# digests.
_PER_CHECKSUM = 1 << 20
_FOLDS = 16
_GOLDEN = np.uint32(0x9E3779B1)


class Digest:
    """A running hash, which does no work unless it is `wanted`."""

    def __init__(self, wanted: bool):
        self.wanted, self._hash = wanted, hashlib.blake2b(digest_size=8)

    @np.errstate(all="ignore")
    def add(self, *arrays: Array) -> None:
        """Hashes the arrays' bits, with all NaNs counting as one."""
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
    """Returns a uint32 for each 2^20 results. Changing any one result changes its checksum."""
    return jnp.stack(
        [_checksum(piece) for piece in jnp.split(results, results.size // _PER_CHECKSUM)]
    )


def _checksum(results: jax.Array) -> jax.Array:
    width = results.size // _FOLDS
    total = jnp.zeros(width, np.uint32)
    for fold in range(_FOLDS):
        piece = results[fold * width : (fold + 1) * width]
        if formats.width(piece.dtype) < 8:
            piece = piece.astype(np.float32)
        if piece.dtype != np.bool_:
            patterns = lax.bitcast_convert_type(piece, f"uint{8 * piece.dtype.itemsize}")
            piece = jnp.where(piece != piece, ~np.zeros((), patterns.dtype), patterns)
        if piece.dtype.itemsize == 8:
            piece = piece ^ piece >> 32
        words = piece.astype(np.uint32)
        # An odd factor loses no bit, and differs from place to place.
        total += (words ^ words >> 15) * (
            (2 * (lax.iota(np.uint32, width) + fold * width) + 1) * _GOLDEN
        )
    return total.sum()
