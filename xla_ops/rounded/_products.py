"""The correctly rounded matrix product, to which the primitive `dot_p` is lowered.

A few of the device's own products enclose each element, which decides how nearly all of them round.
The others are summed exactly, term by term. So the time depends on the values, and the bits do not
depend on how the enclosure was found.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _enclosures as enclosures
from xla_ops.rounded import _sums
from xla_ops.rounded._elementwise import float_of, pattern_of
from xla_ops.rounded._enclosures import Estimate, dot
from xla_ops.rounded._floats import INF, NAN, is_negative, magnitude_of
from xla_ops.rounded._words import TOP, Mask, Word, signed, unsigned, where

# One iteration of the exact sums takes about this many terms, which bounds its memory.
_TERMS_PER_STEP = 1 << 16
# Summing an element exactly costs about this many times as much as enclosing it (calibrated).
_EXACT_COST = 128
_BRANCHES = 32


def _finder(mask: Mask) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    """Returns how many elements are set, and a function from k to the flat index of the k-th.

    The function descends a tree of counts. For thin matrices, `jnp.nonzero` would cost more than
    the product itself.
    """
    dtype = np.int32 if mask.size < 1 << 30 else np.int64
    counts, levels = mask.ravel().astype(dtype), []
    while counts.size > 1:
        levels.append(jnp.pad(counts, (0, -counts.size % _BRANCHES)).reshape(-1, _BRANCHES))
        counts = levels[-1].sum(1, dtype)

    def find(ranks: jax.Array) -> jax.Array:
        index = jnp.zeros_like(ranks)
        for level in reversed(levels):
            branches = level.at[index].get(mode="clip")
            before = branches.cumsum(1) <= ranks[:, None]
            ranks -= (branches * before).sum(1, dtype)
            index = _BRANCHES * index + before.sum(1, dtype)
        return index

    return counts[0], find


def _settled(estimate: Estimate, a: Word, b: Word, dtype: DType) -> Word:
    """Puts the exact sum in place of each element whose rounding is in doubt."""
    count, find = _finder(estimate.in_doubt)
    _, rows, columns = shape = estimate.result.shape
    width = max(min(_TERMS_PER_STEP // a.shape[2], math.prod(shape) // _EXACT_COST), 1)
    # IREE cannot compile a loop that holds unsigned integers.
    a, b = signed(a), signed(b)

    def step(state: tuple[jax.Array, Word]) -> tuple[jax.Array, Word]:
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
    """Corrects the elements that have a term that is not finite.

    Such an element is infinite if all those terms are infinities of one sign, and otherwise NaN.
    """

    def signs(x: Word) -> tuple[jax.Array, jax.Array]:
        sign = jnp.where(is_negative(x), np.int8(-1), np.int8(1)) * ((magnitude_of(x) - 1) < INF)
        return sign, sign * (magnitude_of(x) == INF)

    (a_sign, a_infinite), (b_sign, b_infinite) = signs(a), signs(b)
    votes = dot(a_infinite, b_sign, np.int32) + dot(a_sign, b_infinite, np.int32)
    in_rows = (magnitude_of(a) >= INF).sum(2, np.int32)
    in_columns = (magnitude_of(b) >= INF).sum(1, np.int32)
    count = in_rows[..., None] + in_columns[:, None]
    not_finite = where(votes == count, INF, where(votes == -count, INF | TOP, NAN))
    return where(count == 0, result, not_finite)


def _stacked(a: Word, b: Word, dtype: DType, *, fast: bool) -> Word:
    """Multiplies float32 patterns shaped [batch, rows, terms] and [batch, terms, columns].

    This is traced when the primitive is lowered, after `vmap`, so no branch turns into a `select`.
    """
    finite = (magnitude_of(a).max(2) < INF)[..., None] & (magnitude_of(b).max(1) < INF)[:, None]
    result, in_doubt = (enclosures.in_float64 if fast else enclosures.in_digits)(a, b, dtype)
    estimate = Estimate(result, in_doubt & finite)

    def tightened(first: Estimate) -> Estimate:
        second = enclosures.in_split_float64(a, b, dtype)
        result = where(first.in_doubt, second.result, first.result)
        return Estimate(result, first.in_doubt & second.in_doubt)

    def completed(estimate: Estimate) -> Word:
        if fast:
            worth_tightening = estimate.in_doubt.sum() * _EXACT_COST > finite.size
            estimate = lax.cond(worth_tightening, tightened, lambda same: same, estimate)
        return _settled(estimate, a, b, dtype)

    result = lax.cond(estimate.in_doubt.any(), completed, lambda known: known.result, estimate)
    return lax.cond(finite.all(), lambda result, *_: result, _with_infinities, result, a, b)


@np.errstate(over="ignore")
def contracted(
    a: jax.Array, b: jax.Array, numbers: lax.DotDimensionNumbers, *, fast: bool
) -> jax.Array:
    """Computes `lax.dot_general` with these dimension numbers, correctly rounded."""
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    rows = [axis for axis in range(a.ndim) if axis not in (*a_summed, *a_batch)]
    columns = [axis for axis in range(b.ndim) if axis not in (*b_summed, *b_batch)]
    shape = [*(a.shape[axis] for axis in (*a_batch, *rows)), *(b.shape[axis] for axis in columns)]
    if not (a.size and b.size):
        return jnp.zeros(shape, a.dtype)

    def arranged(x: jax.Array, *groups: Sequence[int]) -> jax.Array:
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([*itertools.chain(*groups)]).reshape(sizes)

    left, right = arranged(a, a_batch, rows, a_summed), arranged(b, b_batch, b_summed, columns)
    with jax.enable_x64(True):
        result = _stacked(pattern_of(left), pattern_of(right), a.dtype, fast=fast)
    return float_of(result, a.dtype).reshape(shape)
