"""Records of the circular and hyperbolic functions, and of their inverses."""

from collections.abc import Callable
from functools import partial
from math import inf, pi

import numpy as np
from flint import arb

from xla_ops import ops
from xla_ops.catalog import complex_functions
from xla_ops.catalog.arithmetic import quotients
from xla_ops.catalog.exponential import EXP_LIMIT, clamped, growth_limits
from xla_ops.catalog.record import HardInputs, Op, at_unit_size, both_signs, smooth
from xla_ops.numbers import reals, strides
from xla_ops.numbers.enclosures import (
    ODD,
    Curve,
    always,
    away_from,
    no_extremum,
    one_side,
    relative_scale,
    unit_scale,
)
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.intervals import SLOW
from xla_ops.numbers.reference import Reference, beside, short_of


def _is_narrow_block(low: Array, high: Array) -> Array:
    return ~(np.abs(high - low) > 0.125)


def _quarter_turns(_: FloatFormat, rng: np.random.Generator) -> list[Array]:
    turns = np.concatenate([np.arange(1, 65) / 2, np.rint(2.0 ** rng.uniform(5, 40, 128))])
    # The float32 and the float64 that come closest to a multiple of pi / 2.
    closest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    return both_signs(turns * np.pi / 2, closest)


def saturation(inverse: Callable[[Array], Array]) -> HardInputs:
    """Hard inputs of a function that levels off at 1: where approximations overshoot or are cut short."""

    def hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
        return both_signs(
            inverse(2.0 ** (rng.uniform(-2, min(5, fmt.precision - 1), 384) - fmt.precision))
        )

    return hard


def near_one(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Hard inputs of a function with a pole or a branch point at 1 or -1."""
    steps = 2.0 ** -rng.uniform(1, fmt.precision, 256)
    return both_signs(1 - steps, 1 + steps)


def _cos(x: Array) -> Array:
    return beside(np.cos(x), 1, -np.abs(np.sign(x)))


_wave = partial(Reference, range=(-1, 1), smooth=_is_narrow_block)
_FROM_ONE = Curve(one_side, away_from(-1, 1))
ODD_WITHIN_ONE = Curve(one_side, away_from(-1, 1), "at_zero")
_ends_at_one = partial(Op, breaks=(at_unit_size,), hard=near_one)

OPS = (
    Op(
        ops.sin,
        _wave(fast=np.sin, exact=reals.analytic(arb.sin), in_strides=strides.sin),
        ("Sine",),
        hard=_quarter_turns,
        complex=complex_functions.SIN,
        hard_complex=complex_functions.rotated(complex_functions.periods),
        slopes=(ops.cos,),
        enclose=Curve(no_extremum(np.cos), unit_scale),
    ),
    Op(
        ops.cos,
        _wave(fast=_cos, exact=reals.analytic(arb.cos), in_strides=strides.cos),
        ("Cosine",),
        hard=_quarter_turns,
        complex=complex_functions.COS,
        hard_complex=complex_functions.rotated(complex_functions.periods),
        slopes=(lambda x: -ops.sin(x),),
        enclose=Curve(no_extremum(np.sin), unit_scale),
        on_arrays=np.cos,
    ),
    Op(
        ops.tan,
        Reference(
            fast=np.tan,
            exact=reals.analytic(arb.tan),
            smooth=_is_narrow_block,
            in_strides=strides.tan,
        ),
        hard=_quarter_turns,
        complex=complex_functions.TAN,
        hard_complex=complex_functions.rotated(complex_functions.periods),
        slopes=(lambda x: 1 + ops.tan(x) ** 2,),
        enclose=Curve(no_extremum(np.cos), lambda a: a.width <= SLOW * np.abs(np.cos(a.low))),
    ),
    _ends_at_one(
        ops.asin,
        smooth(np.arcsin, reals.analytic(arb.asin, domain=(-1, 1)), -pi / 2, pi / 2),
        aliases=("Arcsin",),
        complex=complex_functions.ASIN,
        hard_complex=complex_functions.cuts,
        slopes=(lambda x: ops.rsqrt((1 - x) * (1 + x)),),
        enclose=ODD_WITHIN_ONE,
    ),
    _ends_at_one(
        ops.acos,
        smooth(np.arccos, reals.analytic(arb.acos, domain=(-1, 1)), 0, pi),
        aliases=("Arccos",),
        complex=complex_functions.ACOS,
        hard_complex=complex_functions.cuts,
        slopes=(lambda x: -ops.rsqrt((1 - x) * (1 + x)),),
        enclose=_FROM_ONE,
    ),
    Op(
        ops.atan,
        smooth(np.arctan, lambda x: reals.atan2(x, arb(1)), -pi / 2, pi / 2),
        aliases=("Arctan",),
        hard=near_one,
        complex=complex_functions.ATAN,
        hard_complex=complex_functions.rotated(complex_functions.cuts),
        slopes=(lambda x: 1 / (1 + x**2),),
        enclose=Curve(always, relative_scale, "at_zero"),
    ),
    Op(
        ops.atan2,
        Reference(fast=np.arctan2, exact=reals.atan2, range=(-np.pi, np.pi)),
        aliases=("Arctan2",),
        hard=quotients,
        breaks=(lambda x, y: (x == 0) & (y <= 0), lambda x, y: (x == 0) & (y == 0)),
        slopes=(lambda x, y: y / (x**2 + y**2), lambda x, y: -x / (x**2 + y**2)),
    ),
    Op(
        ops.sinh,
        smooth(
            lambda x: np.sinh(clamped(x, EXP_LIMIT)), reals.analytic(arb.sinh, limits=(-inf, inf))
        ),
        hard=growth_limits(np.log(2)),
        complex=complex_functions.SINH,
        hard_complex=complex_functions.periods,
        slopes=(ops.cosh,),
        enclose=ODD,
        on_arrays=np.sinh,
    ),
    Op(
        ops.cosh,
        smooth(
            lambda x: beside(np.cosh(clamped(x, EXP_LIMIT)), 1, np.abs(np.sign(x))),
            reals.analytic(arb.cosh, limits=(inf, inf)),
            1,
        ),
        hard=growth_limits(np.log(2)),
        complex=complex_functions.COSH,
        hard_complex=complex_functions.periods,
        slopes=(ops.sinh,),
        enclose=Curve(one_side, unit_scale),
        on_arrays=np.cosh,
    ),
    Op(
        ops.tanh,
        smooth(
            lambda x: np.copysign(short_of(np.tanh(np.abs(x)), 1, x), x),
            reals.analytic(arb.tanh, limits=(-1, 1)),
            -1,
            1,
        ),
        hard=saturation(lambda gap: np.log(2 / gap) / 2),
        complex=complex_functions.TANH,
        hard_complex=complex_functions.periods,
        slopes=(lambda x: 4 * ops.logistic(2 * x) * ops.logistic(-2 * x),),
        enclose=ODD,
        on_arrays=np.tanh,
    ),
    Op(
        ops.asinh,
        smooth(np.arcsinh, reals.analytic(arb.asinh, limits=(-inf, inf))),
        aliases=("Arcsinh",),
        hard=near_one,
        complex=complex_functions.ASINH,
        hard_complex=complex_functions.rotated(complex_functions.cuts),
        slopes=(lambda x: ops.rsqrt(x**2 + 1),),
        enclose=Curve(always, relative_scale, "at_zero"),
    ),
    _ends_at_one(
        ops.acosh,
        smooth(np.arccosh, reals.analytic(arb.acosh, limits=(np.nan, inf), domain=(1, inf)), 0),
        aliases=("Arccosh",),
        complex=complex_functions.ACOSH,
        hard_complex=complex_functions.cuts,
        slopes=(lambda x: ops.rsqrt((x - 1) * (x + 1)),),
        enclose=_FROM_ONE,
    ),
    _ends_at_one(
        ops.atanh,
        smooth(np.arctanh, reals.analytic(arb.atanh, domain=(-1, 1), poles={-1: -inf, 1: inf})),
        aliases=("Arctanh",),
        complex=complex_functions.ATANH,
        hard_complex=complex_functions.cuts,
        slopes=(lambda x: 1 / ((1 - x) * (1 + x)),),
        poles=True,
        enclose=ODD_WITHIN_ONE,
    ),
)
