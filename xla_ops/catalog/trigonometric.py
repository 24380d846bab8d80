"""Circular and hyperbolic functions, and their inverses."""

import numpy as np
from flint import arb

from xla_ops import ops
from xla_ops.catalog.arithmetic import quotients
from xla_ops.catalog.record import Op, both_signs, everywhere
from xla_ops.formats import Array, FloatFormat
from xla_ops.oracle import reals
from xla_ops.oracle.meaning import Meaning, beside


def short_of(value: Array, limit: float, x: Array) -> Array:
    """For a function that reaches `limit` only at infinity: keeps finite inputs short of it."""
    return beside(value, limit, np.isfinite(x) * -np.sign(limit))


def _within_a_period(low: Array, high: Array) -> Array:
    return ~(np.abs(high - low) > 0.125)


def _quarter_turns(_: FloatFormat, rng: np.random.Generator) -> list[Array]:
    turns = np.concatenate([np.arange(1, 65) / 2, np.rint(2.0 ** rng.uniform(5, 40, 128))])
    # The float32 and the float64 that come closest to a multiple of pi / 2.
    closest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    return both_signs(turns * np.pi / 2, closest)


def saturation(_: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Hard inputs of a function that levels off, where approximations are cut short."""
    return both_signs(rng.uniform(2, 20, 256))


OPS = (
    Op(
        ops.sin,
        Meaning(fast=np.sin, exact=reals.analytic(arb.sin), range=(-1, 1), smooth=_within_a_period),
        ("Sine",),
        hard=_quarter_turns,
    ),
    Op(
        ops.cos,
        Meaning(
            fast=lambda x: beside(np.cos(x), 1, -np.abs(np.sign(x))),
            exact=reals.analytic(arb.cos),
            range=(-1, 1),
            smooth=_within_a_period,
        ),
        ("Cosine",),
        hard=_quarter_turns,
    ),
    Op(
        ops.atan2,
        Meaning(fast=np.arctan2, exact=reals.atan2, range=(-np.pi, np.pi)),
        hard=quotients,
    ),
    Op(
        ops.tanh,
        Meaning(
            fast=lambda x: np.copysign(short_of(np.tanh(np.abs(x)), 1, x), x),
            exact=reals.analytic(arb.tanh, limits=(-1, 1)),
            range=(-1, 1),
            smooth=everywhere,
        ),
        hard=saturation,
    ),
)
