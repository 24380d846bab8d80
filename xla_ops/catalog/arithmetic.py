"""Records of arithmetic, signs and roundings, with the functions that make their hard inputs."""

import math
from functools import partial

import jax
import numpy as np
from flint import arb

from xla_ops import ops
from xla_ops.catalog import complex_functions
from xla_ops.catalog.record import (
    Op,
    at_integers,
    at_ties,
    at_zero,
    both_signs,
    lossless,
    real_part,
    spread,
)
from xla_ops.numbers import formats, intervals, reals
from xla_ops.numbers.enclosures import STEPS, directly
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.reals import Real
from xla_ops.numbers.reference import Reference
from xla_ops.numbers.steps import in_steps
from xla_ops.program.primitives import Rounding


def add_to_odd(x: Array, y: Array) -> Array:
    """The sum rounded to odd, which a second rounding cannot spoil."""
    total = x + y
    y_share = total - x
    lost = (x - (total - y_share)) + (y - y_share)
    inexact = (np.abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    return np.nextafter(total, lost * np.inf, out=total, where=inexact)


def _maximum(x: Array, y: Array) -> Array:
    """The maximum, with +0 above -0. NumPy leaves the order of the zeros open."""
    larger, tied = np.maximum(x, y), x == y
    return np.where(tied, np.where(np.signbit(x), y, x), larger) if np.any(tied) else larger


def _round_half_away(x: Array) -> Array:
    return np.trunc(x + np.copysign(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)), x))


def _at_halves(x: jax.Array) -> jax.Array:
    return at_integers(2 * x) & ~at_integers(x)


def _halves(fmt: FloatFormat, _: np.random.Generator) -> list[Array]:
    powers = 2.0 ** np.arange(min(fmt.emax, 65))
    return both_signs(np.arange(9) + 0.5, powers, powers + 0.5, powers + 1, powers - 0.5)


def _sums(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Pairs that cancel, that tie, and whose sum or difference is subnormal."""
    x = spread(fmt, rng, 64)
    half_ulp, low = fmt.ulp(x) / 2, fmt.tiny * rng.uniform(1, 2, 64)
    left, right = np.concatenate([x, x, low]), np.concatenate([x, half_ulp, low[::-1]])
    return [np.tile(left, 2), np.concatenate([right, -right])]


def _results_at_limits(fmt: FloatFormat, rng: np.random.Generator) -> tuple[Array, Array]:
    limits = [fmt.max, fmt.tiny, fmt.tiny / 3, fmt.smallest, 1, 3]
    return spread(fmt, rng, 64 * len(limits)), np.repeat(limits, 64)


def _products(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    x, product = _results_at_limits(fmt, rng)
    return [x, product / x]


def fused_sums(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Hard inputs of fma: sums that cancel, ties plus a tiny addend, and products of nearly half a ULP."""
    half = fmt.precision // 2
    odd = [
        2.0 * rng.integers(2**bits // 2, 2**bits, 256) + 1
        for bits in (half, fmt.precision - half - 1)
    ]
    tied = [integer * 2.0 ** -rng.integers(half - 2, half + 3, 256) for integer in odd]
    x, y = (fmt.round(rng.uniform(-2, 2, 256)).astype(np.float64) for _ in range(2))
    z, step = (
        spread(fmt, rng),
        rng.integers(1, 2 ** max(half - 2, 1), 256) * 2.0 ** (1 - fmt.precision),
    )
    return [
        np.concatenate([x, tied[0], 1 + step]),
        np.concatenate([y, tied[1], (1 - step) * fmt.ulp(z) / 2]),
        np.concatenate([-x * y, rng.choice([-1, 0, 1], 256) * fmt.tiny, z]),
    ]


def quotients(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    y, quotient = _results_at_limits(fmt, rng)
    return [quotient * y, y]


def _nextafter(fmt: FloatFormat) -> Reference:
    def fast(x: Array, y: Array) -> Array:
        start = np.where(x == 0, np.copysign(0.0, y), x)
        moved = formats.widen(fmt.unrank(fmt.rank(fmt.round(start)) + np.where(y > x, 1, -1)))
        return np.where(x == y, y, np.where(np.isnan(x) | np.isnan(y), np.nan, moved))

    def exact(x: Real, y: Real) -> Real:
        direction = reals.compare(y, x)
        if not direction or direction != direction:
            return direction or y
        if reals.is_inf(x):
            return reals.with_sign_of(arb(fmt.max), x)
        # The gap is the ULP just beside x, on the side of y.
        step = float(fmt.ulp(np.nextafter(np.array([float(x)]), direction * np.inf))[0])
        moved = reals.lift(float(fmt.overflow(np.array(float(x) + math.copysign(step, direction)))))
        return reals.with_sign_of(moved, x) if reals.is_zero(moved) else moved

    return Reference(fast=fast, exact=exact, lossless=True)


# Float64 has over twice the bits of the narrower formats, so a product or a quotient in it is safe
# to round again.
ADD = Reference(fast=add_to_odd, exact=reals.add, error=None, native=np.add)
SUB = Reference(
    fast=lambda x, y: add_to_odd(x, -y), exact=reals.sub, error=None, native=np.subtract
)
MUL = Reference(fast=np.multiply, exact=reals.mul, error=None, native=np.multiply)
FMA = Reference(
    fast=lambda x, y, z: add_to_odd(x * y, z),
    exact=lambda x, y, z: reals.add(reals.mul(x, y), z),
    error=None,
)
SQUARE = Reference(fast=np.square, exact=reals.square, error=None)
FLOOR = lossless(np.floor, reals.floor, monotonic=True)
_rounding = partial(Op, hard=_halves, flat=True, breaks=(at_integers,), jumps=(0,), enclose=STEPS)
_choice = partial(Op, picks=True, breaks=(at_ties, at_ties), hard=_sums)

OPS = (
    Op(
        ops.abs,
        lossless(np.abs, reals.absolute),
        ("ComplexAbs",),
        integer=abs,
        breaks=(at_zero,),
        picks=True,
        complex=complex_functions.ABS,
        result=real_part,
        hard_complex=complex_functions.extremes,
        enclose=directly(intervals.absolute),
    ),
    Op(
        ops.neg,
        lossless(np.negative, reals.neg),
        ("Negate",),
        integer=np.negative,
        complex=complex_functions.NEG,
        slopes=(lambda x: -1.0,),
        enclose=directly(intervals.neg),
    ),
    Op(
        ops.sign,
        lossless(lambda x: np.copysign(np.sign(x), x), reals.signum, monotonic=True),
        integer=np.sign,
        flat=True,
        breaks=(at_zero,),
        enclose=STEPS,
    ),
    _rounding(ops.floor, FLOOR),
    _rounding(ops.ceil, lossless(np.ceil, reals.ceil, monotonic=True)),
    _rounding(
        ops.round,
        lossless(_round_half_away, reals.round_half_away, monotonic=True),
        ("RoundNearestAfz",),
        breaks=(_at_halves,),
    ),
    _rounding(
        ops.round_nearest_even,
        lossless(np.rint, reals.round_half_even, monotonic=True),
        ("Rint",),
        breaks=(_at_halves,),
    ),
    Op(
        ops.add,
        ADD,
        ("AddV2",),
        integer=np.add,
        complex=complex_functions.by_parts(ADD),
        hard=_sums,
        slopes=(lambda x, y: 1.0, lambda x, y: 1.0),
        enclose=directly(intervals.add),
        primitives=("add_any",),
        rounding=Rounding.ADDITION,
    ),
    Op(
        ops.sub,
        SUB,
        ("Subtract",),
        integer=np.subtract,
        complex=complex_functions.by_parts(SUB),
        hard=_sums,
        slopes=(lambda x, y: 1.0, lambda x, y: -1.0),
        enclose=directly(lambda a, b: intervals.add(a, intervals.neg(b))),
        rounding=Rounding.ADDITION,
    ),
    Op(
        ops.mul,
        MUL,
        ("Multiply",),
        integer=np.multiply,
        complex=complex_functions.MUL,
        hard=_products,
        hard_complex=complex_functions.cancelling,
        slopes=(lambda x, y: y, lambda x, y: x),
        enclose=directly(intervals.mul),
    ),
    Op(
        ops.squared_difference,
        in_steps(SUB, SQUARE),
        integer=lambda x, y: (x - y) ** 2,
        hard=_sums,
        slopes=(lambda x, y: 2 * (x - y), lambda x, y: 2 * (y - x)),
    ),
    _choice(
        ops.maximum,
        lossless(_maximum, reals.maximum),
        ("Max",),
        integer=np.maximum,
        enclose=directly(intervals.maximum),
        primitives=("max",),
    ),
    _choice(
        ops.minimum,
        lossless(lambda x, y: -_maximum(-x, -y), reals.minimum),
        ("Min",),
        integer=np.minimum,
        enclose=directly(intervals.minimum),
        primitives=("min",),
    ),
    Op(ops.nextafter, _nextafter, hard=_sums, in_formulas=False),
)
