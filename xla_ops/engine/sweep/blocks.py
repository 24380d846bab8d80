"""Fits a cubic to the exact results over each block of 4096 consecutive float32 inputs.

A result's bit pattern, read as an integer, counts ULPs. On that scale, and within one binade, the
exact values of a smooth function over a block are very nearly a cubic in the input's offset.
`smooth.py` sends the cubics to the device, which screens each block: it finds the largest distance
of any result from the cubic. The reference is thus evaluated at 7 inputs of a block only.
"""

from dataclasses import dataclass

import numpy as np

from xla_ops.engine.sweep.chunks import BLOCK
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32, Array
from xla_ops.numbers.reference import Reference

CENTRE = BLOCK // 2

_FORMAT = formats.FORMATS[FLOAT32]
_BINADE = 2**23
_SIGN, _INF = 0x80000000, 0x7F800000
# Four samples fix the cubic. The other three lie where its error peaks.
_OFFSETS = np.array([0, 1024, 3072, BLOCK - 1, 432, CENTRE, 3664], np.uint32)
_POWERS = ((_OFFSETS[:, np.newaxis] - float(CENTRE)) / CENTRE) ** np.arange(4)
_SOLVE = np.linalg.inv(_POWERS[:4])
# In ULPs, calibrated. A block whose cubic or samples are further off is left to the host.
_MAX_MISFIT = 0.004
# How often float32 rounds each term of the cubic on the device, its coefficient included.
_ROUNDINGS = np.array([2.0, 4.0, 6.0, 8.0])


@dataclass(frozen=True, kw_only=True)
class Blocks:
    """The fits of some blocks. Each array has one entry per block."""

    table: Array
    """The eight uint32 that the device needs: a mask for the result's bits, the lowest masked
    pattern that is no fault and how many follow it (the window), the integer part of the cubic, and
    its four float32 coefficients.
    """
    fits: Array
    """Whether the row of `table` is valid for the entire block."""
    bounded: Array
    """Whether `wants` and `exacts` are valid. An infinity in them is then far past overflow."""
    constant: Array
    """Whether the right result is NaN or an infinity throughout, and so has no distance."""
    nan: Array
    """Whether the right result is NaN throughout."""
    margin: Array
    """The true error is at most the screened distance plus this margin, in ULPs."""
    wants: Array
    """Bounds on the right results, in float64: a column for the lower and one for the upper."""
    exacts: Array
    """Bounds on the exact values, in the same form."""
    ulp: Array

    def at(self, rows: Array) -> "Blocks":
        return Blocks(**{name: values[rows] for name, values in vars(self).items()})


def subnormal_blocks(starts: Array) -> Array:
    return starts & _INF == 0


@np.errstate(all="ignore")
def fit(reference: Reference, starts: Array) -> Blocks:
    """Describes the blocks that begin at the bit patterns `starts`.

    Let f(t) be the size of the exact value in ULPs, for t from -1 to 1 over a block, and p the cubic
    through four samples. Then f - p = f⁽⁴⁾(s) w(t) / 24, where w is the quartic that vanishes at
    them. In a smooth block that derivative hardly varies, so |f - p| peaks where |w| does: at the
    three other samples, whose largest residue is `misfit`. With samples that are within
    `uncertainty`, and a Lebesgue constant below 2 for them, the bound that the sweep relies on is

        |got - f| <= screened distance + 2 misfit + 4 uncertainty + 2^-24 sum(_ROUNDINGS[k] |p_k|).

    p is monotonic if |p_1| > 2 |p_2| + 3 |p_3|, and otherwise leaves its chord by at most
    |p_2| + |p_3|. That bounds f from `least` to `most`, and so proves its binade.
    """
    assert reference.smooth is not None
    inputs = (starts + _OFFSETS[:, np.newaxis]).view(np.float32)
    exact_values = reference.estimate([inputs.ravel()], FLOAT32)
    want, ulp, uncertainty = (
        values.reshape(inputs.shape)
        for values in (exact_values.want, exact_values.ulp, exact_values.margin)
    )
    size = np.abs(exact_values.units + exact_values.residue).reshape(inputs.shape)
    first, last = formats.widen(inputs[0]), formats.widen(inputs[3])
    smooth = reference.smooth(np.minimum(first, last), np.maximum(first, last))
    smooth &= np.isnan(first) == np.isnan(last)
    uncertainty = uncertainty.max(axis=0)

    integer_part = np.rint(size[5])
    cubic = _SOLVE @ (size[:4] - integer_part)
    misfit = np.abs(_POWERS[4:] @ cubic - (size[4:] - integer_part)).max(axis=0)
    slope, bend, twist = np.abs(cubic[1:])
    bulge = np.where(slope > 2 * bend + 3 * twist, 0, bend + twist) + 2 * misfit + uncertainty
    least, most = size.min(axis=0) - bulge, size.max(axis=0) + bulge

    negative, unit = np.signbit(want[0]), ulp[0]
    one_scale = (np.signbit(want) == negative).all(axis=0) & (ulp == unit).all(axis=0)
    lowest_binade = unit == _FORMAT.smallest
    zero = lowest_binade & (most < 0.5)
    # Below its binade an exact value has a smaller ULP, and so a larger error than is screened.
    in_binade = (least > np.where(lowest_binade, 0.5, _BINADE)) & (most * unit < _FORMAT.max)
    in_binade |= (least == _BINADE) & (most == _BINADE) & (uncertainty == 0)
    smooth_fit = (
        one_scale & (misfit < _MAX_MISFIT) & (uncertainty < _MAX_MISFIT) & (zero | in_binade)
    )

    nan = np.isnan(want).all(axis=0)
    constant = (nan | (np.isinf(want) & (want == want[0])).all(axis=0)) & (
        uncertainty < _MAX_MISFIT
    )

    # Results outside a window of sizes are left to the host: another binade, zero, out of range.
    low, high = _FORMAT.round(reference.range).astype(np.float64)
    window_low = np.maximum(
        np.where(lowest_binade, 1, _BINADE), np.ceil(np.where(negative, -high, low) / unit)
    )
    window_high = (
        np.minimum(2 * _BINADE, np.minimum(np.where(negative, -low, high), _FORMAT.max) / unit) // 1
    )
    window_low, window_high = np.where(zero, 0, window_low), np.where(zero, 0, window_high)
    first_pattern = formats.bits((window_low * unit).astype(np.float32))

    table = np.empty((starts.size, 8), np.uint32)
    signless = nan | (zero & smooth_fit & reference.partial)
    table[:, 0] = np.where(signless, _SIGN - 1, 0xFFFFFFFF)
    table[:, 1] = np.where(
        nan, _INF + 1, np.where(constant, _INF, first_pattern) | negative * np.uint32(_SIGN)
    )
    table[:, 1] &= table[:, 0]
    table[:, 2] = np.where(nan, _BINADE - 2, np.where(smooth_fit, window_high - window_low, 0))
    table[:, 3] = (
        np.where(smooth_fit, integer_part - window_low, 0).astype(np.int32).view(np.uint32)
    )
    per_step = cubic / float(CENTRE) ** np.arange(4)[:, np.newaxis]
    table[:, 4:] = formats.bits(np.where(smooth_fit, per_step, 0).astype(np.float32)).T

    sizes = np.stack([np.maximum(least, 0), most])
    sizes = np.where(constant, np.abs(want[0]), sizes)
    signed = np.where(negative, -sizes[::-1], sizes).T
    wants = np.rint(signed) * unit[:, np.newaxis]
    fits = smooth & (constant | (smooth_fit & (window_high >= window_low)))
    if (subnormal := subnormal_blocks(starts)).any():
        hides = subnormal.copy()
        hides[subnormal] = _hides_flushing(
            reference, starts[subnormal], table[subnormal], wants[subnormal]
        )
        # Where one result is right throughout, a window of that alone hides nothing.
        one_result = hides & smooth_fit & (wants[:, 0] == wants[:, 1])
        table[one_result, 1] += table[one_result, 3]
        table[one_result, 2:4] = 0
        fits &= ~hides | one_result
    return Blocks(
        table=table,
        fits=fits,
        bounded=smooth & np.where(constant, ~np.isfinite(size).any(axis=0), smooth_fit),
        constant=constant,
        nan=smooth & constant & nan,
        margin=2 * misfit + 4 * uncertainty + 2.0**-24 * (_ROUNDINGS @ np.abs(cubic)),
        wants=wants,
        exacts=signed * unit[:, np.newaxis],
        ulp=unit,
    )


def _hides_flushing(reference: Reference, starts: Array, table: Array, wants: Array) -> Array:
    """Tells for each block whether a wrong result, from reading a subnormal as zero, could pass."""
    at_zero = reference.rounded([np.array([0.0, -0.0], FLOAT32)], FLOAT32)[starts >> 31]
    mask, lowest, span = table[:, :3].T
    passes = (formats.bits(at_zero) & mask) - lowest <= span
    if reference.partial:
        passes |= np.isnan(at_zero)
    return passes & ~formats.identical(wants, formats.widen(at_zero)[:, np.newaxis]).all(axis=1)
