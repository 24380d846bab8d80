"""Records of `convert`: a plain one and a saturating one for each target dtype."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from xla_ops import ops
from xla_ops.catalog.record import Op, both_signs, spread
from xla_ops.numbers import formats, reals
from xla_ops.numbers.formats import FLOAT64, FORMATS, Array, DType, FloatFormat, widen
from xla_ops.numbers.reals import Real
from xla_ops.numbers.reference import Reference
from xla_ops.ops._convert import CONVERTIBLE, finite_range

_Value = TypeVar("_Value")


@dataclass(frozen=True, kw_only=True)
class Conversion(Op):
    target: DType


def _ties(target: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Every tie of a format of up to 16 bits. Float32 has 2^32, so some from each binade."""
    if target.bits <= 16:
        values = widen(target.unrank(np.arange(target.ranks[1] + 1)))
        values = values[np.isfinite(values)]
    else:
        low = target.smallest * np.rint(2.0 ** rng.uniform(-2, target.precision, 512))
        values = np.concatenate([np.abs(spread(target, rng, 8192)), low, [target.max]])
    return both_signs(values + target.ulp(values) / 2)


def _halves(target: DType) -> list[Array]:
    """Integers and ties: the small ones, and those around each power of two."""
    powers = 2.0 ** np.arange(formats.width(target) + 2)
    return both_signs(np.arange(0, 258, 0.5), np.add.outer(powers, np.arange(-2, 2, 0.5)))


def _hard(target: DType, _: FloatFormat, rng: np.random.Generator) -> list[Array]:
    return _ties(FORMATS[target], rng) if target in FORMATS else _halves(target)


def _identity(x: _Value) -> _Value:
    return x


def _cast(target: DType, before: Callable[[Array], Array]) -> Callable[[Array], Array] | None:
    """NumPy's cast, if it is right for every input. A sweep passes any result that equals it."""
    fmt = FORMATS.get(target)
    return (lambda x: before(x).astype(target)) if fmt and fmt.has_nan and fmt.signed else None


def _plain(target: DType) -> Reference:
    return Reference(
        fast=_identity,
        exact=_identity,
        error=None,
        lossless=target == FLOAT64 or target not in FORMATS,
        native=_cast(target, _identity),
        monotonic=True,
    )


def _saturating_to_float(fmt: FloatFormat) -> Reference:
    def fast(x: Array) -> Array:
        x = x.astype(np.float64, copy=False)
        return np.where(x <= fmt.min, fmt.min, np.where(x > fmt.max, fmt.max, x))

    def exact(x: Real) -> Real:
        low, high = reals.lift(fmt.min), reals.lift(fmt.max)
        return low if reals.compare(x, low) <= 0 else high if reals.compare(x, high) > 0 else x

    return Reference(
        fast=fast,
        exact=exact,
        error=None,
        lossless=fmt.dtype == FLOAT64,
        native=_cast(fmt.dtype, fast),
        monotonic=True,
    )


def _saturating_to_integer(target: DType) -> Reference:
    low, high = formats.integer_range(target)

    def fast(x: Array) -> Array:
        nearest = np.maximum(np.rint(np.where(np.isnan(x), 0, x).astype(np.float64)), float(low))
        above, wide = nearest >= float(high), np.int64 if low else np.uint64
        return np.where(above, wide(high), np.where(above, 0, nearest).astype(wide))

    def exact(x: Real) -> int:
        number = float(x)
        return 0 if math.isnan(number) else round(min(max(number, low), high))

    return Reference(
        fast=fast, exact=exact, native=lambda x: fast(x).astype(target), monotonic=True
    )


def _record(target: DType, real: Reference, meaning: str, **facts: Any) -> Op:
    return Conversion(
        ops.convert,
        real,
        result=lambda _: target,
        hard=None if target == FLOAT64 else partial(_hard, target),
        target=target,
        takes=tuple(dtype for dtype in CONVERTIBLE if dtype != target),
        meaning=meaning,
        arity=1,
        in_formulas=False,
        **facts,
    )


def _conversion(target: DType) -> Op:
    if fmt := FORMATS.get(target):
        beyond = "infinity" if fmt.has_inf else "NaN" if fmt.has_nan else f"{fmt.max:g} in size"
        meaning = f"x rounded once, ties to even. Overflow gives {beyond}."
    else:
        meaning = "A float without its fraction, if that fits. An integer wraps around."
    return _record(
        target,
        _plain(target),
        meaning,
        integer=_identity,
        implementation=lambda x: ops.convert(x, target),
    )


def _saturation(target: DType) -> Op:
    fmt, (low, high) = FORMATS.get(target), finite_range(target)
    nan = "" if fmt else " NaN gives 0."
    if fmt and fmt.has_nan:
        nan = " NaN stays NaN."
    return _record(
        target,
        _saturating_to_float(fmt) if fmt else _saturating_to_integer(target),
        f"x clamped to the finite range and rounded once, ties to even.{nan}",
        integer=lambda x: np.clip(x.astype(object), low, high),
        implementation=lambda x: ops.convert(x, target, saturate=True),
        listed_as=f"saturate_to_{target}",
        aliases=("saturate",),
    )


OPS = (*map(_conversion, CONVERTIBLE), *map(_saturation, CONVERTIBLE))
