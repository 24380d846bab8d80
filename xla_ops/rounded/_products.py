"""The correctly rounded matrix product.

A few of the device's own products enclose each element, which decides how nearly all of them round.
The others are summed exactly, term by term. So the time depends on the values, and the bits do not
depend on how the enclosure was found.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _enclosures as enclosures
from xla_ops.rounded import _sums
from xla_ops.rounded._elementwise import float_of, pattern_of
from xla_ops.rounded._enclosures import Estimate, dot
from xla_ops.rounded._floats import INF, NAN, is_negative, size_of
from xla_ops.rounded._words import TOP, Mask, Word, signed, unsigned, where

# A step of the exact sums takes about so many terms, which bounds its memory.
_TERMS_PER_STEP = 1 << 16
# Summing one element in so many exactly takes about as long as one more enclosure of them all.
_EXACT_COST = 128
_BRANCHES = 32


def _finder(mask: Mask) -> tuple[Any, Callable[[Any], Any]]:
    """How many elements are set, and a function from their ranks to their flat indices.

    It descends a tree of counts. `jnp.nonzero` would cost more than the whole product of thin matrices.
    """
    dtype = np.int32 if mask.size < 1 << 30 else np.int64
    counts, levels = mask.ravel().astype(dtype), []
    while counts.size > 1:
        levels.append(jnp.pad(counts, (0, -counts.size % _BRANCHES)).reshape(-1, _BRANCHES))
        counts = levels[-1].sum(1, dtype)

    def find(ranks: Any) -> Any:
        index = jnp.zeros_like(ranks)
        for level in reversed(levels):
            branches = level.at[index].get(mode="clip")
            before = branches.cumsum(1) <= ranks[:, None]
            ranks -= (branches * before).sum(1, dtype)
            index = _BRANCHES * index + before.sum(1, dtype)
        return index

    return counts[0], find


def _settled(estimate: Estimate, a: Word, b: Word, dtype: DType) -> Word:
    """With the exact sum in place of each element that is in doubt."""
    count, find = _finder(estimate.in_doubt)
    _, rows, columns = shape = estimate.result.shape
    width = max(min(_TERMS_PER_STEP // a.shape[2], math.prod(shape) // _EXACT_COST), 1)
    # IREE cannot compile a loop that holds unsigned integers.
    a, b = signed(a), signed(b)

    def step(state: tuple[Any, Word]) -> tuple[Any, Word]:
        done, result = state
        # The last step fills up with repeats.
        index = find(jnp.minimum(done + lax.iota(count.dtype, width), count - 1))
        batch, row, column = index // (rows * columns), index // columns % rows, index % columns
        factors = a.at[batch, row].get(mode="clip"), b.at[batch, :, column].get(mode="clip")
        exact = _sums.of_products(unsigned(factors[0]), unsigned(factors[1]), dtype)
        return done + width, result.at[index].set(signed(exact), mode="clip")

    start = jnp.zeros_like(count), signed(estimate.result).ravel()
    return unsigned(lax.while_loop(lambda state: state[0] < count, step, start)[1]).reshape(shape)


def _with_infinities(result: Word, a: Word, b: Word) -> Word:
    """It is infinite if all its terms that are not finite are so, with one sign. Else it is NaN."""

    def signs(x: Word) -> tuple[Any, Any]:
        sign = jnp.where(is_negative(x), np.int8(-1), np.int8(1)) * ((size_of(x) - 1) < INF)
        return sign, sign * (size_of(x) == INF)

    (a_sign, a_infinite), (b_sign, b_infinite) = signs(a), signs(b)
    votes = dot(a_infinite, b_sign, np.int32) + dot(a_sign, b_infinite, np.int32)
    in_rows, in_columns = (size_of(a) >= INF).sum(2, np.int32), (size_of(b) >= INF).sum(1, np.int32)
    count = in_rows[..., None] + in_columns[:, None]
    return where(
        count == 0, result, where(votes == count, INF, where(votes == -count, INF | TOP, NAN))
    )


def _stacked(a: Word, b: Word, dtype: DType, *, fast: bool) -> Word:
    """For [batch, rows, terms] and [batch, terms, columns].

    It is traced when the primitive is lowered, after `vmap`, so no branch turns into a `select`.
    """
    finite = (size_of(a).max(2) < INF)[..., None] & (size_of(b).max(1) < INF)[:, None]
    result, in_doubt = (enclosures.in_float64 if fast else enclosures.in_digits)(a, b, dtype)
    estimate = Estimate(result, in_doubt & finite)

    def tightened(first: Estimate) -> Estimate:
        second = enclosures.in_split_float64(a, b, dtype)
        result = where(first.in_doubt, second.result, first.result)
        return Estimate(result, first.in_doubt & second.in_doubt)

    def completed(estimate: Estimate) -> Word:
        if fast:
            many = estimate.in_doubt.sum() * _EXACT_COST > finite.size
            estimate = lax.cond(many, tightened, lambda same: same, estimate)
        return _settled(estimate, a, b, dtype)

    result = lax.cond(estimate.in_doubt.any(), completed, lambda known: known.result, estimate)
    return lax.cond(finite.all(), lambda result, *_: result, _with_infinities, result, a, b)


@np.errstate(over="ignore")
def contracted(a: jax.Array, b: jax.Array, numbers: Any, *, fast: bool) -> jax.Array:
    """As `lax.dot_general`."""
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    rows = [axis for axis in range(a.ndim) if axis not in (*a_summed, *a_batch)]
    columns = [axis for axis in range(b.ndim) if axis not in (*b_summed, *b_batch)]
    shape = [*(a.shape[axis] for axis in (*a_batch, *rows)), *(b.shape[axis] for axis in columns)]
    if not (a.size and b.size):
        return jnp.zeros(shape, a.dtype)

    def arranged(x: jax.Array, *groups: Any) -> jax.Array:
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([*itertools.chain(*groups)]).reshape(sizes)

    left, right = arranged(a, a_batch, rows, a_summed), arranged(b, b_batch, b_summed, columns)
    with jax.enable_x64(True):
        result = _stacked(pattern_of(left), pattern_of(right), a.dtype, fast=fast)
    return float_of(result, a.dtype).reshape(shape)
