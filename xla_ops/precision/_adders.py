"""How a matrix unit adds one block of products to its accumulator.

Each adder takes bit patterns and gives bit patterns: the blocks of the two operands, `[..., k, m, 1]`
and `[..., k, 1, n]`, and the accumulator, `[..., m, n]`. They work in 32-bit integers, or flush
subnormals themselves, so their results are the same on every backend.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers import formats
from xla_ops.numbers.formats import FloatFormat

FLOAT32 = formats.FORMATS[formats.FLOAT32]
# The exponent of a zero: so low that it takes no part in an alignment.
_NO_EXPONENT = -(1 << 12)
# A sum may need more than 32 bits, so it is a pair: `high * 2**_LOW_BITS + low`.
_LOW_BITS = 8
# So many aligned products fit an int32: each is below 4, with up to 25 fraction bits.
_SAFE_TERMS = 8


class Bits(NamedTuple):
    patterns: jax.Array
    """As int32."""
    fmt: FloatFormat


class _Fields(NamedTuple):
    """Floats as `sign * significand * 2**exponent`. The significand has one bit before the point."""

    sign: jax.Array
    """0 or -1."""
    significand: jax.Array
    exponent: jax.Array
    is_inf: jax.Array
    is_nan: jax.Array


def _fields(x: Bits, fraction_bits: int, read: int = 23) -> _Fields:
    """At most `read` fraction bits are read, and they are then cut or padded to `fraction_bits`."""
    fmt, stored_bits = x.fmt, x.fmt.precision - 1
    sign, magnitude = -(x.patterns >> fmt.bits - 1 & 1), x.patterns & (1 << fmt.bits - 1) - 1
    biased, largest = magnitude >> stored_bits, int(formats.bits(fmt.round(fmt.max)))
    significand = magnitude & (1 << stored_bits) - 1 | jnp.minimum(biased, 1) << stored_bits
    significand >>= max(stored_bits - read, 0)
    shift = fraction_bits - min(stored_bits, read)
    significand = significand << shift if shift >= 0 else significand >> -shift
    exponent = jnp.where(significand == 0, _NO_EXPONENT, jnp.maximum(biased, 1) - 1 + fmt.emin)
    is_inf = (magnitude == largest + 1) & fmt.has_inf
    is_nan = (
        (magnitude > largest) & ~is_inf if fmt.has_negative_zero else (magnitude == 0) & (sign < 0)
    )
    return _Fields(sign, significand, exponent, is_inf, is_nan)


def _operand_fields(a: Bits, b: Bits, kept: int) -> tuple[_Fields, _Fields]:
    """Those of two operands, whose product has `kept` fraction bits. Of float32, TF32's are read."""
    of_b = min(b.fmt.precision - 1, 10)
    # Decoded once, and not again for each element of the result.
    return lax.optimization_barrier((_fields(a, kept - of_b, read=10), _fields(b, of_b, read=10)))


def _signed(magnitude: jax.Array, sign: jax.Array) -> jax.Array:
    return (magnitude ^ sign) - sign


def _total(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(operator.add, terms)


def _exponents(a: _Fields, b: _Fields, places: Iterable[int]) -> list[jax.Array]:
    """A product is not normalised, so its exponent is the sum of its operands'."""
    return [a.exponent[..., k, :, :] + b.exponent[..., k, :, :] for k in places]


def _aligned(a: _Fields, b: _Fields, places: Sequence[int], exponent: jax.Array) -> jax.Array:
    """The sum of some products, after each is shifted to `exponent` and cut toward zero."""
    terms = []
    for k, own in zip(places, _exponents(a, b, places), strict=True):
        product = a.significand[..., k, :, :] * b.significand[..., k, :, :]
        sign = a.sign[..., k, :, :] ^ b.sign[..., k, :, :]
        terms.append(_signed(lax.shift_right_logical(product, exponent - own), sign))
    return _total(terms)


def _largest(values: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.maximum, values)


def _length(x: jax.Array) -> jax.Array:
    return 32 - lax.clz(x)


def _magnitude(high: jax.Array, low: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The magnitude of a pair in 30 bits, and its shift. The last bit tells if any were lost."""
    is_negative, mask = high < 0, (1 << _LOW_BITS) - 1
    high, low = (
        jnp.where(is_negative, ~high + (low == 0), high),
        jnp.where(is_negative, -low & mask, low),
    )
    shift = jnp.maximum(_length(high) + _LOW_BITS - 30, 0)
    return high << _LOW_BITS - shift | low >> shift | (low & (1 << shift) - 1 != 0), shift


def _rounded(
    high: jax.Array, low: jax.Array, unit: jax.Array, fmt: FloatFormat, cut_to: int | None
) -> jax.Array:
    """The bits of a pair times `2**unit`: cut toward zero to some fraction bits, or rounded to even.

    A zero is positive, and what is beyond the format's last binade is infinite.
    """
    stored_bits = fmt.precision - 1
    fraction_bits = cut_to or stored_bits
    magnitude, shift = _magnitude(high, low)
    exponent = jnp.maximum(_length(magnitude) - 1 + unit + shift, fmt.emin)
    excess = exponent - fraction_bits - unit - shift
    dropped = jnp.clip(excess, 0, 31)
    if cut_to is None:
        magnitude += jnp.where(dropped > 0, (1 << dropped - 1) - 1 + (magnitude >> dropped & 1), 0)
    significand = magnitude >> dropped << jnp.maximum(-excess, 0) << stored_bits - fraction_bits
    # The leading bit of the significand adds one to the biased exponent.
    bits = (jnp.minimum(exponent, fmt.emax) - fmt.emin << stored_bits) + significand
    bits = jnp.where(exponent > fmt.emax, _infinity(fmt), bits)
    return jnp.where(significand == 0, 0, bits | (high < 0).astype(np.int32) << fmt.bits - 1)


def _infinity(fmt: FloatFormat) -> int:
    return fmt.emax - fmt.emin + 2 << fmt.precision - 1


def _with_specials(
    finite: jax.Array, a: _Fields, b: _Fields, c: _Fields, fmt: FloatFormat
) -> jax.Array:
    """Infinities and NaN follow IEEE 754. Each kind of operand is a mask with a bit for each k."""

    def masks(x: _Fields) -> dict[str, jax.Array]:
        is_zero, places = x.significand == 0, jnp.arange(x.sign.shape[-3], dtype=np.int32)
        kinds = {"negative": x.sign < 0, "inf": x.is_inf, "nan": x.is_nan, "zero": is_zero}
        weights = (1 << places)[:, None, None]
        return {name: jnp.where(kind, weights, 0).sum(-3, np.int32) for name, kind in kinds.items()}

    left, right = lax.optimization_barrier((masks(a), masks(b)))
    infinite, negative = left["inf"] | right["inf"], left["negative"] ^ right["negative"]
    goes_up = (infinite & ~negative != 0) | (c.is_inf & (c.sign == 0))
    goes_down = (infinite & negative != 0) | (c.is_inf & (c.sign < 0))
    invalid = left["nan"] | right["nan"] | infinite & (left["zero"] | right["zero"])
    result = jnp.where(
        goes_up | goes_down, _infinity(fmt) | goes_down.astype(np.int32) << fmt.bits - 1, finite
    )
    return jnp.where(
        (invalid != 0) | c.is_nan | (goes_up & goes_down), (1 << fmt.bits - 1) - 1, result
    )


@dataclass(frozen=True)
class Truncating:
    """NVIDIA's. It aligns the products and c to the largest exponent, cuts each, and adds exactly.

    A float32 result is cut toward zero, to no more fraction bits than `kept`. A float16 result is
    rounded to nearest even.
    """

    block: int
    kept: int
    """How many bits after the point each term keeps."""
    lowest_exponents: tuple[int, int]
    """The alignment goes no lower than this, for a float32 and for a float16 result."""

    @property
    def loss(self) -> float:
        """The most that one term can cost, as a share of the largest term or partial sum."""
        return 2.0**-self.kept + 2.0 ** -min(self.kept, 23) / self.block

    def __call__(self, left: Bits, right: Bits, accumulator: Bits) -> jax.Array:
        (a, b), c = _operand_fields(left, right, self.kept), _fields(accumulator, self.kept)
        fmt, places = accumulator.fmt, range(self.block)
        lowest = self.lowest_exponents[fmt is not FLOAT32]
        exponent = jnp.maximum(_largest([c.exponent, *_exponents(a, b, places)]), lowest)
        sums = [
            _aligned(a, b, places[k : k + _SAFE_TERMS], exponent) for k in places[::_SAFE_TERMS]
        ]
        sums.append(_signed(lax.shift_right_logical(c.significand, exponent - c.exponent), c.sign))
        low = _total(each & (1 << _LOW_BITS) - 1 for each in sums)
        high = _total(each >> _LOW_BITS for each in sums) + (low >> _LOW_BITS)
        cut_to = min(self.kept, 23) if fmt is FLOAT32 else None
        result = _rounded(high, low & (1 << _LOW_BITS) - 1, exponent - self.kept, fmt, cut_to)
        return _with_specials(result, a, b, c, fmt)


@dataclass(frozen=True)
class LateAccumulator:
    """The MI300's. It adds the products as NVIDIA's does, then c, and rounds to nearest even.

    Where the two sums meet, bits are cut downward: c keeps 24, the products 32, and the total 31.
    """

    block: int
    lanes: int = 1
    """With 2, the products at even and at odd k are added apart, and a far smaller c is dropped."""
    kept = 24

    @property
    def loss(self) -> float:
        return 2.0**-self.kept

    def __call__(self, left: Bits, right: Bits, accumulator: Bits) -> jax.Array:
        (a, b), c = _operand_fields(left, right, self.kept), _fields(accumulator, self.kept)
        lanes = [range(first, self.block, self.lanes) for first in range(self.lanes)]
        of_lanes = [_largest(_exponents(a, b, places)) for places in lanes]
        of_products = _largest(of_lanes)
        products = _total(
            _aligned(a, b, places, own) >> of_products - own
            for places, own in zip(lanes, of_lanes, strict=True)
        )
        exponent = jnp.maximum(jnp.maximum(of_products, c.exponent), FLOAT32.emin)
        shift, below = exponent - of_products, exponent - c.exponent
        addend = _signed(c.significand, c.sign) >> below
        if self.lanes > 1:
            addend = jnp.where(below > self.kept + 1, 0, addend)
        high = (products >> shift) + addend
        low = jnp.where(
            shift < _LOW_BITS, products << _LOW_BITS - shift, products >> shift - _LOW_BITS
        )
        low &= (1 << _LOW_BITS) - 1
        excess = _length(jnp.where(high < 0, ~high + (low == 0), high)) + _LOW_BITS - 32
        low &= -1 << jnp.maximum(excess, 0)
        result = _rounded(high, low, exponent - self.kept - _LOW_BITS, FLOAT32, None)
        return _with_specials(result, a, b, c, FLOAT32)


def flushed(x: jax.Array) -> jax.Array:
    """Float32 values, with a zero of the same sign for each subnormal."""
    bits = lax.bitcast_convert_type(x, np.int32)
    return lax.bitcast_convert_type(
        jnp.where(bits & _infinity(FLOAT32) == 0, bits >> 31 << 31, bits), x.dtype
    )


@dataclass(frozen=True)
class Pairwise:
    """Float32 additions, of a block's products in a tree and then of that to c. Subnormals are flushed."""

    block: int
    loss = 2.0**-24

    def __call__(self, left: Bits, right: Bits, accumulator: Bits) -> jax.Array:
        a, b, c = map(self._float32, (left, right, accumulator))
        terms = [flushed(a[..., k, :, :] * b[..., k, :, :]) for k in range(self.block)]
        while len(terms) > 1:
            terms = [flushed(x + y) for x, y in zip(terms[::2], terms[1::2], strict=True)]
        result = flushed(c + terms[0])
        return jnp.where(jnp.isnan(result), 0x7FFFFFFF, lax.bitcast_convert_type(result, np.int32))

    @staticmethod
    def _float32(x: Bits) -> jax.Array:
        patterns = jnp.where(x.patterns & _infinity(x.fmt) == 0, 0, x.patterns)
        return lax.bitcast_convert_type(patterns.astype(f"int{x.fmt.bits}"), x.fmt.dtype).astype(
            np.float32
        )


Adder = Truncating | LateAccumulator | Pairwise
