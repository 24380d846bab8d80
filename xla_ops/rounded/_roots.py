"""The integer and float64 forms of div, sqrt and rsqrt, on float32 bit patterns.

The integer forms share one Newton iteration on 32-bit words. `_float64` explains the nudge.

`div` and `sqrt` correct an estimate by its exact remainder. `rsqrt` has no ties, and is within 2^-56.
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
    Unpacked,
    from_fixed_point,
    magnitude_of,
    packed,
    sign_of,
    unpacked,
)
from xla_ops.rounded._words import ONES, Mask, Wide, Word, unsigned, where


def inverse_root(b: Wide, degree: int, length: int) -> Wide:
    """r = b^(-1 / degree) / 2, from below, for a fraction b of at least 2^-degree.

    The table is within 2^-8. With b r^degree = 2^-degree - gap, a step adds 2 r gap, and about
    squares the error. It takes off what its truncated products may add, so the gap stays positive.
    One word ends within 2^-28, and two within 2^-56.
    """
    r = tables.looked_up(tables.fractions(f"inverse_root_{degree}"), b[0] >> 23, 1)
    for step_length in (1, 1, 2)[: length + 1]:
        power = r if degree == 1 else words.product(r, r, step_length)
        gap = words.flipped(words.product(b, power, step_length))
        gap[0] = gap[0] & ONES >> degree
        step = words.shifted_left(words.product(r, gap, step_length), 1)
        margin = [*[ONES] * (step_length - 1), ONES - np.uint32(2 * degree * (2 * step_length - 1))]
        r = words.add(step, r, margin)
    return r


def corrected(estimate: Word, remainder: Word, step: Word, lost: Mask = False) -> Word:
    """Corrects an integer estimate that is right or one too small, and appends a sticky bit."""
    short = remainder >= step
    inexact = (remainder != where(short, step, 0)) | lost
    return (estimate + unsigned(short)) << 1 | unsigned(inexact)


def _special_quotient(magnitude: Word, x: Word, y: Word) -> Word:
    a, b = magnitude_of(x), magnitude_of(y)
    magnitude = where((a == INF) | (b == 0), INF, where((a == 0) | (b == INF), 0, magnitude))
    invalid = (words.maximum(a, b) > INF) | ((a == b) & ((a == 0) | (a == INF)))
    return where(invalid, NAN, magnitude | sign_of(x ^ y))


def div(x: Word, y: Word, dtype: DType) -> Word:
    ([a], a_exponent), ([b], b_exponent) = unpacked(magnitude_of(x)), unpacked(magnitude_of(y))
    # It is 2^26 a / b, and the remainder is small enough to be known from its last 32 bits.
    estimate = words.high_product(a, *inverse_root([b], 1, 1)) >> 5
    quotient = corrected(estimate, (a << 18) - estimate * (b >> 8), b >> 8)
    magnitude = packed(from_fixed_point([quotient], a_exponent - b_exponent + 5), dtype)
    return _special_quotient(magnitude, x, y)


def fast_div(x: Word, y: Word) -> Word:
    """Divides in float64, where a quotient is either a float32 tie or at least 16 ULPs from one.

    Rounding it to a multiple of 8 ULPs restores a tie even if the compiler multiplies by a
    reciprocal.

    Float32 has over twice the bits of the 16-bit formats, so for those it is safe to round again.
    """
    a, b = (float64.value_of(words.clip(magnitude_of(z), 1, INF - 1)) for z in (x, y))
    value, offset = float64.lifted(float64.quotient(a, b))
    snapped = float64.from_bits((float64.bits_of(value) + 4) & -8)
    return _special_quotient(float64.nearest_normal(snapped, 0) - offset, x, y)


def _with_even_exponent(x: Word) -> Unpacked:
    """Unpacks |x| with an even exponent, and a fraction of at least 1/4."""
    [fraction], exponent = unpacked(magnitude_of(x))
    return Unpacked([fraction >> unsigned(exponent & 1)], exponent + (exponent & 1))


def _special_sqrt(magnitude: Word, x: Word) -> Word:
    return where((magnitude_of(x) == 0) | (x == INF), x, where(x > INF, NAN, magnitude))


def sqrt(x: Word, dtype: DType) -> Word:
    [b], exponent = _with_even_exponent(x)
    estimate = words.high_product(b, *inverse_root([b], 2, 1)) >> 5
    root = corrected(estimate, (b << 20) - estimate * estimate, 2 * estimate + 1)
    return _special_sqrt(packed(Unpacked([root << 5], exponent >> 1), dtype), x)


def fast_sqrt(x: Word, nudge: float64.Nudge) -> Word:
    """Needs no nudge, since a square root is over 2 float64 ULPs from any float32 tie."""
    value = jnp.sqrt(float64.value_of(magnitude_of(x)))
    return _special_sqrt(float64.nearest_normal(value, nudge), x)


def _special_rsqrt(magnitude: Word, x: Word) -> Word:
    return where((magnitude_of(x) == 0) | (x == INF), x ^ INF, where(x > INF, NAN, magnitude))


def rsqrt(x: Word, dtype: DType) -> Word:
    fraction, exponent = _with_even_exponent(x)
    root = from_fixed_point(inverse_root(fraction, 2, 2), 1 - (exponent >> 1))
    return _special_rsqrt(packed(root, dtype), x)


def fast_rsqrt(x: Word, nudge: float64.Nudge) -> Word:
    """XLA would turn 1 / sqrt into its own float64 rsqrt, which is slow on some CPUs."""
    value = jnp.sqrt(1 / float64.value_of(words.clip(magnitude_of(x), 1, INF - 1)))
    return _special_rsqrt(float64.nearest_normal(value, nudge), x)


def _place_in_two_binades(x: Word) -> Word:
    return _with_even_exponent(x).fraction[0]


SQRT = float64.UnaryForms(sqrt, fast_sqrt, 0)
RSQRT = float64.UnaryForms(rsqrt, fast_rsqrt, 3, _place_in_two_binades)
