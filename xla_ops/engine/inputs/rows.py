"""More kinds of arrays, for an op that is known to work along one axis."""

from collections.abc import Iterator

import numpy as np

from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType


def rows(
    shape: tuple[int, ...], axis: int, dtype: DType, rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    """Each with the name of its family."""
    place = np.broadcast_to(np.indices(shape, sparse=True)[axis], shape)
    last = place == shape[axis] - 1
    somewhere = place == rng.integers(shape[axis], size=np.min(place, axis, keepdims=True).shape)
    signs = rng.choice([-1, 1], shape)
    yield "tied", (signs * rng.integers(0, 2, shape)).astype(dtype)
    # Each row's last element decides, so a tail that is dropped shows at any length.
    yield "heavy tail", np.where(last, 4096 * signs, signs).astype(dtype)
    if dtype not in formats.FORMATS:
        info = np.iinfo(dtype)
        # A product of even numbers soon wraps to zero.
        yield "odd", rng.integers(info.min, info.max, shape, dtype) | 1
        yield "lowest", np.where(somewhere, info.min + 1, info.min).astype(dtype)
        yield "highest", np.where(somewhere, info.max - 1, info.max).astype(dtype)
        return
    fmt = formats.FORMATS[dtype]
    # A sum that is kept in 16 bits absorbs each of the ones. One in float32 is allowed to.
    yield "heavy head", fmt.round(np.where(place == 0, 2.0 ** min(fmt.precision, 11), 1))
    # A long product of these stays in range.
    near_one = signs * np.exp(rng.normal(size=shape) / 64)
    yield "near one", fmt.round(near_one)
    yield "inner NaN", fmt.round(np.where(somewhere, np.nan, near_one))
    yield "inner inf", fmt.round(np.where(somewhere, signs * np.inf, near_one))
