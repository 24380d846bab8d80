"""sin and cos, over the whole range.

For x = m 2^e a table has the fraction of 2^e / 2π in 128 bits, so m times that is x's part of a turn,
to 2^-95. No float32 comes nearer than 2^-32 turns to a zero, which leaves 63 bits. That is folded
into u in [0, 1], and sin(π u / 2) is u times a series in u². Its twelve steps add up to 2^-57.

In float64 the table is in half turns and in three parts, of which two are multiplied exactly.
"""

from typing import Any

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
    is_negative,
    packed,
    pattern,
    real,
    sign_of,
    size_of,
)
from xla_ops.rounded._words import TOP, Word, signed, where

# Below it sin rounds to x, and cos to 1.
_SMALL = pattern(2.0**-13)


def _whole_and_row(x: Word) -> tuple[Word, Word]:
    return x & TINY - 1 | TINY, size_of(x) >> 23


def _sine(x: Word, quarters: int, dtype: DType) -> Word:
    """Of |x| and so many quarter turns."""
    whole, row = _whole_and_row(x)
    _, *turn = words.product([whole], tables.looked_up(tables.fractions("turns"), row, 4), 4)
    turn[0] = turn[0] + np.uint32(quarters << 30)
    u = words.flipped(words.moved_left(turn, 2), is_negative(turn[0] << 1))
    square = words.product(u, u, 2)
    slope = words.series(tables.fractions("half_sine"), square, small=0, bits=62, negative=True)
    fraction, exponent = real(u, 1)
    return packed(real(words.product(fraction, slope, 2), exponent), dtype) | sign_of(turn[0])


def _fast_sine(x: Word, quarters: int, nudge: Any) -> Word:
    whole, row = _whole_and_row(x)
    m = signed(whole).astype(np.float64)
    parts = tables.doubles("fast_half_turns").reshape(-1, 3).T
    first, second, third = (m * words.entry(np.ascontiguousarray(part), row) for part in parts)
    k = jnp.rint(first + second + quarters / 2)
    near = float64.fenced(first - float64.fenced(k - quarters / 2))
    u = float64.fenced(near + second) + third
    value = u * float64.polynomial(tables.doubles("fast_sine"), u * u)
    return float64.nearest_normal(value, nudge) ^ words.unsigned(k.astype(np.int32)) << 31


def _finished(result: Word, x: Word, near_zero: Word) -> Word:
    return where(size_of(x) >= INF, NAN, where(size_of(x) < _SMALL, near_zero, result))


def sin(x: Word, dtype: DType) -> Word:
    return _finished(_sine(x, 0, dtype) ^ x & TOP, x, x)


def cos(x: Word, dtype: DType) -> Word:
    return _finished(_sine(x, 1, dtype), x, ONE)


def fast_sin(x: Word, nudge: Any) -> Word:
    return _finished(_fast_sine(x, 0, nudge) ^ x & TOP, x, x)


def fast_cos(x: Word, nudge: Any) -> Word:
    return _finished(_fast_sine(x, 1, nudge), x, ONE)


SIN = float64.Function(sin, fast_sin, 6)
COS = float64.Function(cos, fast_cos, 6)
