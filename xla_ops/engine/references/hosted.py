"""A reference made from a user's NumPy or mpmath function, which is trusted and not verified.

NumPy's float64 result counts as exact. Mpmath runs at two precisions, whose difference bounds its error.
"""

import importlib
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flint import arb, ctx

from xla_ops.engine.hosts import Host
from xla_ops.errors import UsageError
from xla_ops.numbers import balls, formats, reals
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reals import EitherSign, Real, Undecided
from xla_ops.numbers.reference import Reference

# Mpmath is slow at the highest of Arb's precisions, and few functions gain from them.
_MAX_BITS = balls.PRECISIONS[1]


def note(like: Host, result: DType) -> str:
    if like.numbers == "mpmath":
        return f"the reference is the user's own: {like.__name__} in mpmath, not verified"
    text = f"the reference is the user's own: {like.__name__} in float64, not verified"
    wide = formats.is_inexact(result) and formats.needs_x64(result)
    return f"{text}, and its own error is of the size that is measured" if wide else text


def default_result(like: Host, dtypes: Sequence[DType], usual: DType) -> DType:
    """The dtype of the result: `usual`, unless the function gives another kind of number."""
    if like.numbers == "mpmath":
        return usual
    gives = _in_float64(like, *(formats.widen(np.ones(1, dtype)) for dtype in dtypes)).dtype
    if not (formats.is_inexact(gives) and formats.is_inexact(usual)):
        return gives
    return (
        np.result_type(usual, np.complex64) if gives.kind == "c" else formats.format_of(usual).dtype
    )


def hosted(like: Host, result: DType) -> Reference:
    if like.numbers == "numpy":
        fast = partial(_values_for, result, like)
        # Nothing is known of its shape, so a sweep takes one of its values for each input.
        return _Trusted(fast=fast, exact=fast, lossless=True, smooth=lambda low, _: low != low)
    if not formats.is_inexact(result):
        raise UsageError(f"an mpmath reference judges floats, but the function gives {result}")
    return Reference(
        fast=lambda *operands: np.zeros(
            operands[0].shape, complex if result.kind == "c" else float
        ),
        error=lambda value, *_: np.full(value.shape, np.inf),
        exact=partial(_in_mpmath, like, result.kind == "c"),
    )


@dataclass(frozen=True, kw_only=True)
class _Trusted(Reference):
    """A reference whose float64 values are taken as exact."""

    def settle(
        self, operands: Sequence[Array], dtype: DType, *, thorough: bool = True
    ) -> ExactValues:
        return self.estimate(operands, dtype)

    def rounded_exactly(self, operands: Sequence[Array], dtype: DType) -> Array:
        return self.rounded(operands, dtype)


def _in_float64(like: Host, *operands: Array) -> Array:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            values = np.asarray(like(*(operand.copy() for operand in operands)))
    except Exception as error:
        raise UsageError(
            f"like={like.__name__} must take {len(operands)} NumPy array(s), but it raised "
            f"{type(error).__name__}: {error}\n"
            'Use np.vectorize for a function of scalars, or numbers="mpmath" for one of mpmath'
        ) from error
    if values.shape != operands[0].shape or values.dtype not in formats.DTYPES:
        raise UsageError(
            f"like={like.__name__} must give one number for each input, but gave {values.dtype}{list(values.shape)}"
        )
    if formats.is_inexact(values.dtype) and not formats.needs_x64(values.dtype):
        raise UsageError(
            f"like={like.__name__} must compute in float64 to be a reference, but gave {values.dtype}"
        )
    return values


def _values_for(result: DType, like: Host, *operands: Array) -> Array:
    if not operands[0].size:
        return formats.widen(np.zeros(0, result))
    # NumPy would compute a function of small integers in a small float, and their sum in their dtype.
    wider = [
        x.astype(np.int64) if formats.is_integer(x.dtype) and x.itemsize < 8 else x
        for x in operands
    ]
    values = _in_float64(like, *wider)
    if values.dtype.kind == "c" and result.kind != "c":
        raise UsageError(
            f"like={like.__name__} gives complex numbers, but the function gives {result}"
        )
    if formats.is_inexact(result):
        return values.astype(complex if result.kind == "c" else float, copy=False)
    return (
        values if formats.is_integer(result) and values.dtype.kind == "f" else values.astype(result)
    )


def _in_mpmath(like: Host, is_complex: bool, *operands: Any) -> Any:
    """A ball that spans mpmath's results at two precisions.

    Both have extra bits for the operands' exponents, so that 1 + x keeps a tiny x.
    """
    mp = importlib.import_module("mpmath")
    flat = [part for z in operands for part in (z if isinstance(z, tuple) else (z,))]
    extra_bits = 2 * max(abs(math.frexp(float(part))[1]) for part in flat)
    if any(map(reals.is_nan, flat)):
        return (math.nan, math.nan) if is_complex else math.nan
    if ctx.prec > _MAX_BITS + 2 * extra_bits and ctx.prec < balls.PRECISIONS[-1]:
        raise Undecided

    def at(bits: int) -> Any:
        with mp.workprec(bits):
            point = (
                mp.mpc(*map(float, z)) if isinstance(z, tuple) else _mpf(mp, z) for z in operands
            )
            try:
                return mp.mpmathify(like(*point))
            except (ArithmeticError, ValueError, mp.libmp.NoConvergence) as error:
                # At a pole mpmath raises, and says nothing of the sign.
                raise Undecided from error
            except Exception as error:
                raise UsageError(
                    f"like={like.__name__} must take {len(operands)} mpmath number(s), but it raised "
                    f"{type(error).__name__}: {error}"
                ) from error

    bits = min(ctx.prec, _MAX_BITS + 64) + extra_bits
    coarse, fine = at(bits), at(bits + 64)
    # Both precisions may have lost the same term, as 1 + exp(-700) does.
    agree = fine.real == coarse.real or (is_complex and fine.imag == coarse.imag)
    if agree or ctx.prec >= balls.PRECISIONS[-1]:
        coarse, fine = (at(balls.PRECISIONS[-1] + extra_bits + extra) for extra in (0, 64))
    if is_complex:
        return _ball(mp, coarse.real, fine.real), _ball(mp, coarse.imag, fine.imag)
    return math.nan if fine.imag else _ball(mp, coarse.real, fine.real)


def _mpf(mp: Any, x: Real) -> Any:
    return mp.mpf(x if isinstance(x, float) else tuple(map(int, x.man_exp())))


def _ball(mp: Any, coarse: Any, fine: Any) -> Real:
    if not (mp.isfinite(fine) and fine):
        # Mpmath's zero has no sign.
        return float(fine) if fine else EitherSign(0)
    if not mp.isfinite(coarse):
        raise Undecided
    centre, other = (arb((int(mp.sign(v)) * int(v.man), int(v.exp))) for v in (fine, coarse))
    return centre if fine == coarse else centre.union(other)
