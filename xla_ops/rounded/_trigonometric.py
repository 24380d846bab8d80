"""The integer and float64 forms of sin and cos over the full range, with their error analysis.

The ops take and return float32 bit patterns. `_float64` explains the nudge.

For x = m 2^e a table has the fraction of 2^e / 2π in 128 bits, so m times that is x's part of a turn,
to 2^-95. No float32 comes nearer than 2^-32 turns to a zero, which leaves 63 bits. That is folded
into u in [0, 1], and sin(π u / 2) is u times a series in u². The errors of its twelve steps add up
to 2^-57.

In float64 the table is in half turns and in three parts, of which two are multiplied exactly.
"""

import jax.numpy as jnp
import numpy as np

from xla_ops.numbers.formats import DType
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _tables as tables
from xla_ops.rounded import _words as words
from xla_ops.rounded._floats import (
    INF,
    NAN,
    ONE,
    TINY,
    from_fixed_point,
    is_negative,
    magnitude_of,
    packed,
    pattern,
    sign_of,
)
from xla_ops.rounded._words import TOP, Word, signed, where

# Below this magnitude, sin rounds to x, and cos to 1.
_SMALL = pattern(2.0**-13)


def _significand_and_row(x: Word) -> tuple[Word, Word]:
    return x & TINY - 1 | TINY, magnitude_of(x) >> 23


def _sine(x: Word, quarters: int, dtype: DType) -> Word:
    """Returns the sine of |x| plus `quarters` quarter turns."""
    significand, row = _significand_and_row(x)
    _, *turn = words.product([significand], tables.looked_up(tables.fractions("turns"), row, 4), 4)
    turn[0] = turn[0] + np.uint32(quarters << 30)
    u = words.flipped(words.shifted_left(turn, 2), is_negative(turn[0] << 1))
    square = words.product(u, u, 2)
    slope = words.series(tables.fractions("half_sine"), square, small=0, bits=62, negative=True)
    fraction, exponent = from_fixed_point(u, 1)
    magnitude = packed(from_fixed_point(words.product(fraction, slope, 2), exponent), dtype)
    return magnitude | sign_of(turn[0])


def _fast_sine(x: Word, quarters: int, nudge: float64.Nudge) -> Word:
    significand, row = _significand_and_row(x)
    m = signed(significand).astype(np.float64)
    parts = tables.doubles("fast_half_turns").reshape(-1, 3).T
    first, second, third = (m * words.entry(np.ascontiguousarray(part), row) for part in parts)
    k = jnp.rint(first + second + quarters / 2)
    near = float64.fenced(first - float64.fenced(k - quarters / 2))
    u = float64.fenced(near + second) + third
    value = u * float64.polynomial(tables.doubles("fast_sine"), u * u)
    # An odd k flips the sign. Adding 2^52 moves k to the last bits, faster than a cast does.
    sign = float64.bits_of(k + 2.0**52) << 63
    return float64.nearest_normal(float64.from_bits(float64.bits_of(value) ^ sign), nudge)


def _special_cases(result: Word, x: Word, near_zero: Word) -> Word:
    return where(magnitude_of(x) >= INF, NAN, where(magnitude_of(x) < _SMALL, near_zero, result))


def sin(x: Word, dtype: DType) -> Word:
    return _special_cases(_sine(x, 0, dtype) ^ x & TOP, x, x)


def cos(x: Word, dtype: DType) -> Word:
    return _special_cases(_sine(x, 1, dtype), x, ONE)


def fast_sin(x: Word, nudge: float64.Nudge) -> Word:
    return _special_cases(_fast_sine(x, 0, nudge) ^ x & TOP, x, x)


def fast_cos(x: Word, nudge: float64.Nudge) -> Word:
    return _special_cases(_fast_sine(x, 1, nudge), x, ONE)


SIN = float64.UnaryForms(sin, fast_sin, error_ulps=6)
COS = float64.UnaryForms(cos, fast_cos, error_ulps=6)
