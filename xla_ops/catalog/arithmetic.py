"""Arithmetic, signs and roundings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from flint import arb

from xla_ops import ops
from xla_ops.catalog.record import Op, both_signs, spread
from xla_ops.formats import Array, FloatFormat
from xla_ops.oracle import reals
from xla_ops.oracle.meaning import Meaning


def lossless(fast: Callable[..., Array], exact: Callable[..., Any]) -> Meaning:
    """The meaning of an op that NumPy computes without error in any float dtype."""
    return Meaning(fast=fast, exact=exact, lossless=True, native=fast)


def _add(x: Array, y: Array) -> Array:
    """The sum rounded to odd, which a second rounding cannot spoil."""
    total = x + y
    y_share = total - x
    lost = (x - (total - y_share)) + (y - y_share)
    inexact = (np.abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    return np.nextafter(total, lost * np.inf, out=total, where=inexact)


def _maximum(x: Array, y: Array) -> Array:
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


def _round_half_away(x: Array) -> Array:
    return np.trunc(x + np.copysign(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)), x))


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


def quotients(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    y, quotient = _results_at_limits(fmt, rng)
    return [quotient * y, y]


OPS = (
    Op(ops.abs, lossless(np.abs, reals.absolute)),
    Op(ops.neg, lossless(np.negative, reals.neg), ("Negate",)),
    Op(
        ops.sign,
        lossless(
            lambda x: np.copysign(np.sign(x), x),
            lambda x: reals.lift(reals.sign(x)) if not reals.is_inf(x) else arb(1 if x > 0 else -1),
        ),
    ),
    Op(ops.floor, lossless(np.floor, reals.floor), hard=_halves),
    Op(ops.ceil, lossless(np.ceil, reals.ceil), hard=_halves),
    Op(
        ops.round,
        lossless(_round_half_away, reals.to_integer(lambda x: (abs(x) + 0.5).floor() * x.sgn())),
        ("RoundNearestAfz",),
        hard=_halves,
    ),
    Op(
        ops.add,
        Meaning(fast=_add, exact=reals.add, error=None, native=np.add),
        ("AddV2",),
        hard=_sums,
    ),
    Op(
        ops.sub,
        Meaning(fast=lambda x, y: _add(x, -y), exact=reals.sub, error=None, native=np.subtract),
        ("Subtract",),
        hard=_sums,
    ),
    # Float64 has over twice the bits of the narrower formats, so these two are safe to round again.
    Op(
        ops.mul,
        Meaning(fast=np.multiply, exact=reals.mul, error=None, native=np.multiply),
        ("Multiply",),
        hard=_products,
    ),
    Op(
        ops.div,
        Meaning(fast=np.divide, exact=reals.div, error=None, native=np.divide),
        ("Divide",),
        hard=quotients,
    ),
    Op(ops.maximum, lossless(_maximum, reals.maximum), ("Max",), hard=_sums),
    Op(ops.minimum, lossless(lambda x, y: -_maximum(-x, -y), reals.minimum), ("Min",), hard=_sums),
)
