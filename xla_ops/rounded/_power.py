"""The integer and float64 forms of pow, on float32 bit patterns, with their error analysis.

Both compute 2^t with t = y log2 |x|. The integer form works in fixed point, in three 32-bit words
for float32 and in two for the 16-bit formats. A *unit* is the weight of the last bit.

In three words the logarithm is within 2^-86 of itself, and within 2^-92 outside (1/2, 2). The
exponent is at most 150 in size, so the result is within 2^-79, and mostly within 2^-90. That decides
all but a fraction of one pair among the 2^64, as an estimate. It is no proof.

An exact tie needs y = n / 8 <= 16, or a power of two as x. The latter is computed exactly. For the
former the error is under 2^14 units, so a result that near to a short number is taken to be it.

There are too many pairs to list the hard ones, so the float64 form takes no nudge. It marks each
result that its error could carry across a tie, about one in 2^18, for the integer form to replace.
"""

import jax
import jax.numpy as jnp
from jax import lax

from xla_ops.numbers.formats import FLOAT32, DType
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _words as words
from xla_ops.rounded._exponential import float64_exp2, power_of_two
from xla_ops.rounded._floats import (
    INF,
    NAN,
    ONE,
    TINY,
    Unpacked,
    is_nan,
    is_negative,
    magnitude_of,
    packed,
    sign_of,
    unpacked,
)
from xla_ops.rounded._logarithm import binary_logarithm, float64_log2
from xla_ops.rounded._words import ONES, TOP, ZERO, Mask, Wide, Word, signed, unsigned, where

# At this scale, |y log2 x| is at least 256, so the result overflows or underflows.
_OUT_OF_RANGE = 10
# The bound, in units, on the error of a result that may be exact.
_NEAR = 1 << 14
# The bound on the float64 form's error. With u = 2^-53, ln m is within 3.5 u of itself: 2 u for a
# quotient of exact operands, u for the sum, and 0.5 u for the series, which is 1% of that sum. The
# constant log2(e), its product, the sum with the exponent and the product with y add u each. So t
# is within 7.5 u |t|, and moves 2^t by 5.2 |t| ULPs at most. Computing 2^t adds 4 ULPs. That makes
# 790 at |t| = 151, beyond which the result is zero or infinite by a wide margin.
_ERROR_ULPS = 1 << 10
# Numbers of this many bits are 2^13 float64 ULPs apart, which is more than twice that bound.
_SHORT_BITS = 40
# The mark of a result in doubt. It is a NaN that no op gives, and that setting the sign leaves alone.
_IN_DOUBT = ONES
# The integer form runs on this many elements at a time. Shorter blocks spend longer in the loop.
_BLOCK = 1024


def _snapped(fraction: Wide, may_be_exact: Mask) -> Wide:
    """Rounds a fraction to its first word, where it may be exact and is within `_NEAR` units."""
    first, *between, last = words.add(fraction, [*[ZERO] * (len(fraction) - 1), ZERO + _NEAR])
    near = may_be_exact & (first >= TOP) & ~words.any_set([*between, last & ONES - (2 * _NEAR - 1)])
    return words.choose(near, words.padded([first], len(fraction)), fraction)


def pow(x: Word, y: Word, dtype: DType) -> Word:
    length, base, y_magnitude = 3 if dtype == FLOAT32 else 2, magnitude_of(x), magnitude_of(y)
    logarithm, below_one = binary_logarithm(unpacked(words.maximum(base, 1)), length)
    factor = unpacked(y_magnitude)
    extreme = (base == 0) | (base == INF) | (y_magnitude == INF)
    scale = words.minimum(logarithm.exponent + factor.exponent, _OUT_OF_RANGE)
    t = words.product(factor.fraction, logarithm.fraction, length + 1)
    t = words.scaled_down(t, 32 - where(extreme, _OUT_OF_RANGE, scale))
    fraction, exponent = power_of_two(t, below_one ^ is_negative(y))
    magnitude = packed(Unpacked(_snapped(fraction, y & 0xFFFF == 0), exponent), dtype)
    return _special_cases(magnitude, x, y)


def _special_cases(magnitude: Word, x: Word, y: Word) -> Word:
    """Gives |x|^y its sign, and C's special values."""
    factor = unpacked(magnitude_of(y))
    shift = words.clip(32 - factor.exponent, 0, 63)
    _, *after_point = words.scaled_down([*factor.fraction, ZERO], shift, sticky=True)
    y_is_integer = ~words.any_set(after_point)
    from_units_bit = factor.fraction[0] << unsigned(words.clip(factor.exponent - 1, 0, 31))
    y_is_odd = y_is_integer & (from_units_bit == TOP)
    invalid = is_nan(x) | is_nan(y) | ((x > TOP) & (x < INF | TOP) & ~y_is_integer)
    result = where(invalid, NAN, magnitude | where(y_is_odd, sign_of(x), 0))
    return where((x == ONE) | (magnitude_of(y) == 0), ONE, result)


def _is_short(base: Word, y: jax.Array) -> Mask:
    """Tells where base^y is sure to have at most `_SHORT_BITS` significant bits.

    If the base is an odd w times a power of two, those are the bits of w^y. That is an integer for
    a positive integer y, and also for half of one if the base is a square. A root that comes out
    with 12 bits is exact, since its square is a float32 too.
    """
    significand = base | TINY
    bits_of_w = signed(words.leading_zeros(significand & -significand)) - 7
    is_square = float64.bits_of(jnp.sqrt(float64.value_of(base))) << 23 == 0
    factors = jnp.where(is_square, 2 * y, y)
    return (y > 0) & (jnp.rint(factors) == factors) & (bits_of_w.astype(y.dtype) * y <= _SHORT_BITS)


def _pow_or_doubt(x: Word, y: Word) -> Word:
    """Computes a float32 power in float64, and gives `_IN_DOUBT` where that cannot decide it."""
    base = words.clip(magnitude_of(x), 1, INF - 1)
    factor = float64.value_of_normal(words.minimum(magnitude_of(y), INF - 1) | sign_of(y))
    t = jnp.clip(factor * float64_log2(float64.value_of(base)), -200, 200)
    value, offset = float64.lifted(float64_exp2(t))
    down, up = (float64.nearest_normal(value, nudge) for nudge in (-_ERROR_ULPS, _ERROR_ULPS))
    # A short number this near to a tie is that tie, and goes to the even neighbour. Such ties are
    # common among squares and cubes. The rule does not hold for a subnormal, whose ULPs are larger.
    at_tie = where(_is_short(base, factor) & (offset == 0), up >> 1 << 1, _IN_DOUBT)
    magnitude = where(down == up, up - offset, at_tie)
    # Where the base was clipped, x is zero or infinite, and so is its power.
    limit = where((magnitude_of(x) == 0) == is_negative(y), INF, 0)
    return _special_cases(where(base == magnitude_of(x), magnitude, limit), x, y)


def fast_pow(x: Word, y: Word) -> Word:
    """Computes float32 powers in float64, and then in integers in each block that has a doubt.

    This is traced when the primitive is lowered, after `vmap`, so no branch turns into a `select`.
    """
    if x.size < _BLOCK:
        # So few elements would not repay the time to compile both forms.
        return pow(x, y, FLOAT32)
    # IREE cannot compile a loop that holds unsigned integers.
    estimates = signed(_pow_or_doubt(x, y)).ravel()
    # As floats these are the caller's own arrays, and need no copy.
    operands = [lax.bitcast_convert_type(z, FLOAT32).ravel() for z in (x, y)]

    def settle(index: jax.Array, results: jax.Array) -> jax.Array:
        # JAX moves the last block back until it fits, both to read it and to write it.
        def block(z: jax.Array) -> jax.Array:
            return lax.dynamic_slice_in_dim(z, index * _BLOCK, _BLOCK)

        def in_integers() -> jax.Array:
            bases, exponents = (lax.bitcast_convert_type(block(z), ZERO.dtype) for z in operands)
            # The other results stay, so that a test of the whole op tests the float64 form too.
            return where(in_doubt, signed(pow(bases, exponents, FLOAT32)), block(results))

        in_doubt = block(results) == signed(_IN_DOUBT)
        settled = lax.cond(in_doubt.any(), in_integers, lambda: block(results))
        return lax.dynamic_update_slice_in_dim(results, settled, index * _BLOCK, 0)

    return unsigned(lax.fori_loop(0, -(-x.size // _BLOCK), settle, estimates)).reshape(x.shape)
