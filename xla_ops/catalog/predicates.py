"""Records of the comparisons, and of tests such as `is_nan`."""

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xla_ops import ops
from xla_ops.catalog.record import Op, at_ties, boolean, lossless, spread
from xla_ops.numbers import intervals, reals
from xla_ops.numbers.enclosures import directly
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.reference import Reference
from xla_ops.ops._isclose import ATOL, RTOL


def _comparison(
    function: Callable[..., Any],
    holds: Callable[[Any, Any], Any],
    alias: str,
    on_intervals: Callable[..., Any],
) -> Op:
    def exact_complex(z: Any, w: Any) -> bool:
        return bool(holds(sum(abs(reals.compare(a, b)) for a, b in zip(z, w, strict=True)), 0))

    return Op(
        function,
        lossless(holds, lambda x, y: holds(reals.compare(x, y), 0)),
        (alias,),
        primitives=(alias.lower(),),
        enclose=directly(on_intervals),
        integer=holds,
        complex=lossless(holds, exact_complex),
        result=boolean,
        hard=lambda fmt, rng: [spread(fmt, rng)] * 2,
        flat=True,
        breaks=(at_ties, at_ties),
    )


def _isclose(*operands: Any) -> bool:
    """The op is defined by float64 arithmetic, which Python's scalars do."""
    x, y = (
        complex(*map(float, z)) if isinstance(z, tuple) else complex(float(z)) for z in operands
    )
    distance, size = (math.hypot(z.real, z.imag) for z in (x - y, y))
    return x == y or (cmath.isfinite(x) and cmath.isfinite(y) and distance <= ATOL + RTOL * size)


def _at_the_tolerance(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    y = np.concatenate(
        [spread(fmt, rng), fmt.round(rng.normal(0, 1e-3, 256)).astype(float), [0, 0]]
    )
    return [y + (ATOL + RTOL * np.abs(y)) * np.resize([1, -1], y.size), y]


def _around_the_tolerance(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    y = spread(fmt, rng) / 2 * np.exp(1j * rng.uniform(0, 7, 256))
    return [
        y
        + (ATOL + RTOL * np.abs(y))
        * rng.uniform(0.5, 1.5, 256)
        * np.exp(1j * rng.uniform(0, 7, 256)),
        y,
    ]


_ISCLOSE = Reference(
    fast=lambda x, y: np.isclose(x, y, RTOL, ATOL) & (np.isfinite(x) | (x == y)), exact=_isclose
)
_predicate = partial(Op, result=boolean, flat=True)

OPS = (
    _predicate(
        ops.is_finite,
        lossless(np.isfinite, reals.is_finite, monotonic=True),
        enclose=directly(intervals.is_finite),
    ),
    _predicate(
        ops.is_nan,
        lossless(np.isnan, lambda x: not reals.is_finite(x) and reals.is_nan(x), monotonic=True),
        enclose=directly(intervals.is_nan),
    ),
    _predicate(
        ops.is_inf,
        lossless(np.isinf, lambda x: not reals.is_finite(x) and reals.is_inf(x), monotonic=True),
        enclose=directly(intervals.is_inf),
    ),
    _comparison(ops.equal, operator.eq, "Eq", intervals.equal),
    _comparison(
        ops.not_equal, operator.ne, "Ne", lambda a, b: intervals.negate(intervals.equal(a, b))
    ),
    _comparison(ops.greater, operator.gt, "Gt", lambda a, b: intervals.less(b, a)),
    _comparison(ops.greater_equal, operator.ge, "Ge", lambda a, b: intervals.less_equal(b, a)),
    _comparison(ops.less, operator.lt, "Lt", intervals.less),
    _comparison(ops.less_equal, operator.le, "Le", intervals.less_equal),
    Op(
        ops.isclose,
        _ISCLOSE,
        complex=_ISCLOSE,
        result=boolean,
        hard=_at_the_tolerance,
        hard_complex=_around_the_tolerance,
        in_formulas=False,
        arity=2,
    ),
)
