"""Number formats: their names, bit patterns, order, rounding and ULPs.

Each float dtype has one `FloatFormat` record in `FORMATS`, and the rest of the package learns what
a format can hold from that record alone. Values are computed in float64 and rounded here, since a
cast would round some formats twice. A value's *rank* is its position in the format's order.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from xla_ops.errors import unknown

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]


@dataclass(frozen=True, kw_only=True)
class FloatFormat:
    """A binary format with `precision` significand bits and normal exponents `emin` to `emax`."""

    dtype: DType
    short_names: tuple[str, ...]
    bits: int
    """The width, which in the smallest formats is less than the byte that stores a value."""
    precision: int
    emin: int
    emax: int
    max: float
    has_inf: bool = True
    has_nan: bool = True
    has_zero: bool = True
    has_negative_zero: bool = True
    signed: bool = True
    rare: bool = False
    """Whether a quick check tries only a few ops in this format."""

    @cached_property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0**self.emin

    @cached_property
    def smallest(self) -> float:
        """The smallest positive number."""
        return 2.0 ** (self.emin - self.precision + 1)

    @property
    def min(self) -> float:
        """The lowest finite number."""
        if self.signed:
            return -self.max
        return 0.0 if self.has_zero else self.smallest

    @property
    def ranks(self) -> tuple[int, int]:
        """The first and the last rank. NaNs lie at the ends."""
        first = -(1 << self.bits - 1) if self.signed else 0
        return first, first + (1 << self.bits) - 1

    def ulp(self, values: Array) -> Array:
        """Returns 2^(clamp(floor(log2|v|), emin, emax) - precision + 1) for float64 values v."""
        binade = (values.view(np.int64) & (0x7FF << 52)).view(np.float64)
        return np.clip(binade, self.tiny, 2.0**self.emax) * 2.0 ** (1 - self.precision)

    def overflow(self, values: Array) -> Array:
        """Fits values that were rounded as if the format had both zeros, both signs and no end.

        Beyond `max` lies infinity, or else NaN, or else `max` itself. Without a zero, the
        smallest number takes the place of +0.
        """
        edge = np.inf if self.has_inf else self.max
        beyond = np.nan if self.has_nan and not self.has_inf else np.copysign(edge, values)
        fitted = np.where(np.abs(values) > self.max, beyond, values)
        if not self.signed:
            fitted = np.where(np.signbit(values), np.nan, np.maximum(fitted, self.min))
        return fitted if self.has_negative_zero else np.where(fitted == 0, 0.0, fitted)

    def lacks(self, values: Array) -> Array:
        """Marks the float64 values that have no rounding, as the format has no NaN, sign or zero."""
        lacking = np.isnan(values) & (not self.has_nan)
        if not self.signed:
            lacking |= np.signbit(values) & ~np.isnan(values)
        return lacking if self.has_zero else lacking | (values == 0)

    @np.errstate(all="ignore")
    def in_range(self, values: Array) -> Array:
        """Marks the float64 values that the format holds, or rounds to within half a ULP."""
        rounded = self.round(values).astype(np.float64)
        return identical(rounded, values) | (np.abs(rounded - values) <= self.ulp(values) / 2)

    @np.errstate(all="ignore")
    def nearest(self, values: npt.ArrayLike) -> Array:
        """Rounds to nearest, ties to even, in float64. A value that the format `lacks` gives NaN."""
        wide = np.asarray(values, np.float64)
        ulp = self.ulp(wide)
        fitted = self.overflow(np.rint(wide / ulp) * ulp)
        return fitted if self.has_zero else np.where(wide == 0, np.nan, fitted)

    @np.errstate(all="ignore")
    def round(self, values: npt.ArrayLike) -> Array:
        """Rounds as `nearest` does, into the format's dtype. A cast would round some formats twice."""
        wide = np.asarray(values, np.float64)
        return (wide if self.dtype == np.float32 else self.nearest(wide)).astype(self.dtype)

    def rank(self, values: Array) -> Array:
        """Returns each value's position in order: +0 is 0, -0 is -1, and neighbours differ by 1."""
        if not self.signed:
            return bits(values).astype(np.int64)
        unused = 8 * self.dtype.itemsize - self.bits
        return self._flip_negatives(
            values.view(f"i{self.dtype.itemsize}") << unused >> unused
        ).astype(np.int64)

    def unrank(self, ranks: Array) -> Array:
        """Inverts `rank`. Ranks beyond the last wrap around."""
        unused = 8 * self.dtype.itemsize - self.bits
        signed = np.asarray(ranks.astype(f"i{self.dtype.itemsize}") << unused >> unused)
        patterns = bits(self._flip_negatives(signed) if self.signed else signed)
        return np.asarray(patterns & (1 << self.bits) - 1).view(self.dtype)

    def _flip_negatives(self, signed: Array) -> Array:
        """Converts between sign-and-magnitude patterns and ranks, in either direction."""
        magnitude = (1 << self.bits - 1) - 1
        if self.has_negative_zero:
            return np.where(signed < 0, signed ^ magnitude, signed)
        # The pattern of -0 is then the NaN, which stays lowest.
        return np.where(signed < 0, np.negative(signed) | ~magnitude, signed)


def float_format(scalar_type: type, *short_names: str, **facts: bool) -> FloatFormat:
    info = ml_dtypes.finfo(scalar_type)
    return FloatFormat(
        dtype=np.dtype(scalar_type),
        short_names=short_names,
        bits=info.bits,
        precision=info.nmant + 1,
        emin=info.minexp,
        emax=info.maxexp - 1,
        max=float(info.max),
        **facts,
    )


_NUMBERS_ONLY = {"has_inf": False, "has_nan": False, "rare": True}
_ONE_ZERO = {"has_inf": False, "has_negative_zero": False, "rare": True}
_UNSIGNED = {**_ONE_ZERO, "signed": False}

FORMATS = {
    fmt.dtype: fmt
    for fmt in (
        float_format(ml_dtypes.float8_e4m3fn, "f8e4m3fn", has_inf=False),
        float_format(ml_dtypes.float8_e5m2, "f8e5m2"),
        float_format(ml_dtypes.float8_e3m4, "f8e3m4", rare=True),
        float_format(ml_dtypes.float8_e4m3, "f8e4m3", rare=True),
        float_format(ml_dtypes.float8_e4m3fnuz, "f8e4m3fnuz", **_ONE_ZERO),
        float_format(ml_dtypes.float8_e4m3b11fnuz, "f8e4m3b11fnuz", **_ONE_ZERO),
        float_format(ml_dtypes.float8_e5m2fnuz, "f8e5m2fnuz", **_ONE_ZERO),
        float_format(ml_dtypes.float8_e5m3fnu, "f8e5m3fnu", **_UNSIGNED),
        float_format(ml_dtypes.float8_e8m0fnu, "f8e8m0fnu", **_UNSIGNED, has_zero=False),
        float_format(ml_dtypes.float6_e2m3fn, "f6e2m3fn", **_NUMBERS_ONLY),
        float_format(ml_dtypes.float6_e3m2fn, "f6e3m2fn", **_NUMBERS_ONLY),
        float_format(ml_dtypes.float4_e2m1fn, "f4e2m1fn", **_NUMBERS_ONLY),
        float_format(np.float16, "f16", "half"),
        float_format(ml_dtypes.bfloat16, "bf16"),
        float_format(np.float32, "f32", "single"),
        float_format(np.float64, "f64", "double"),
    )
}

# The floats that are stored in 8 bits, of which some use only 4 or 6.
FLOAT8S = tuple(dtype for dtype in FORMATS if dtype.itemsize == 1)
FLOATS = tuple(dtype for dtype in FORMATS if dtype.itemsize > 1)
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "bfloat16", "float32", "float64"))
COMPLEXES: tuple[DType, ...] = (np.dtype(np.complex64), np.dtype(np.complex128))
INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)
)
INT4S: tuple[DType, ...] = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))
ALL_INTEGERS = (*INTEGERS, *INT4S)
BOOL: DType = np.dtype(np.bool_)
DTYPES = (*FORMATS, *COMPLEXES, *ALL_INTEGERS, BOOL)
RARE = frozenset([*(dtype for dtype, fmt in FORMATS.items() if fmt.rare), *INT4S])
COMMON_FLOATS = frozenset(FORMATS) - RARE

_INTEGER_INFO = {dtype: ml_dtypes.iinfo(dtype) for dtype in ALL_INTEGERS}

# Short names count bits, as XLA's do. NumPy's count bytes, so they are never passed on to it.
_NAMES = {dtype.name: dtype for dtype in DTYPES}
_NAMES |= {name: fmt.dtype for fmt in FORMATS.values() for name in fmt.short_names}
_NAMES |= {f"c{8 * d.itemsize}": d for d in COMPLEXES} | {"pred": BOOL}
_NAMES |= {
    f"{prefix}{info.bits}": dtype
    for dtype, info in _INTEGER_INFO.items()
    for prefix in (("i", "s") if info.min else ("u",))
}


def dtype_named(spec: Any) -> DType:
    """The dtype for a dtype object, a scalar type, or a name in any letter case."""
    try:
        name = spec.strip().lower() if isinstance(spec, str) else np.dtype(spec).name
    except TypeError:
        name = ""
    if name not in _NAMES:
        raise unknown("dtype", spec, (dtype.name for dtype in DTYPES))
    return _NAMES[name]


def names_of(dtype: DType) -> list[str]:
    return [name for name, named in _NAMES.items() if named == dtype]


def is_inexact(dtype: DType) -> bool:
    return dtype in FORMATS or dtype.kind == "c"


def is_integer(dtype: DType) -> bool:
    """Tests for an integer dtype, which bool is not. `dtype.kind` cannot, since int4's is "V"."""
    return dtype in _INTEGER_INFO


def integer_range(dtype: DType) -> tuple[int, int]:
    """The lowest and the highest value of an integer dtype, or of bool."""
    if dtype == BOOL:
        return 0, 1
    return int(_INTEGER_INFO[dtype].min), int(_INTEGER_INFO[dtype].max)


def integer(value: int, dtype: DType) -> Array:
    """Makes an integer scalar. Raises OverflowError where ml_dtypes would wrap the value around."""
    low, high = integer_range(dtype)
    if not low <= value <= high:
        raise OverflowError(f"{value} does not fit {dtype}")
    return np.asarray(value, dtype)


def format_of(dtype: DType) -> FloatFormat:
    """The format of a float dtype, or of each part of a complex one."""
    return FORMATS[np.finfo(dtype).dtype if dtype.kind == "c" else dtype]


def width(dtype: DType) -> int:
    """Returns the number of bits that a value uses."""
    facts = FORMATS.get(dtype) or _INTEGER_INFO.get(dtype)
    return facts.bits if facts else 8 * dtype.itemsize


def needs_x64(dtype: DType) -> bool:
    return dtype.itemsize == (16 if dtype.kind == "c" else 8)


def bits(values: Array) -> Array:
    """The bit patterns of real values, as unsigned integers."""
    return values.view(f"u{values.dtype.itemsize}")


@np.errstate(all="ignore")
def widen(values: Array) -> Array:
    """The same values in float64 or complex128. Integers keep at least 8 bits, and bools stay."""
    if values.dtype in INT4S:
        return values.astype(np.int8)
    if not is_inexact(values.dtype):
        return values
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def split(values: Array) -> Array:
    """Returns the values in float64, with a new first axis of one row if real and two if complex."""
    wide = widen(values)
    return np.stack([wide.real, wide.imag]) if wide.dtype.kind == "c" else wide[np.newaxis]


@np.errstate(all="ignore")
def join(parts: Array, dtype: DType) -> Array:
    """The inverse of `split`, for parts that `dtype` can hold."""
    if dtype.kind != "c":
        return np.asarray(parts[0]).astype(dtype)
    values = np.empty(parts.shape[1:], dtype)
    values.real, values.imag = parts
    return values


@np.errstate(all="ignore")
def rounded(values: npt.ArrayLike, dtype: DType) -> Array:
    """Float64 or complex128 values, correctly rounded to a float or complex dtype."""
    wide = np.asarray(values, np.complex128 if dtype.kind == "c" else np.float64)
    return join(format_of(dtype).round(split(wide)), dtype)


@np.errstate(all="ignore")
def reduced(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    """What `reduce_precision` makes of float64 values. Its format has infinities, and no subnormals."""
    kept, emax = mantissa_bits + 1, 2 ** (exponent_bits - 1) - 1
    significand, exponent = np.frexp(x)
    x = np.ldexp(np.rint(significand * 2**kept), exponent - kept)
    x = np.where(abs(x) < 2.0 ** (1 - emax), x * 0, x)
    return np.where(abs(x) >= 2.0 ** (emax + 1), x * np.inf, x)


@np.errstate(all="ignore")
def is_signalling(values: Array) -> Array:
    if not (fmt := FORMATS.get(values.dtype)) or not fmt.has_inf:
        return np.zeros(values.shape, bool)
    return np.asarray(np.isnan(values) & (bits(values) >> fmt.precision - 2 & 1 == 0))


def identical(a: Array, b: Array) -> Array:
    """Marks where two real arrays of one dtype hold the same bits. All NaNs count as the same."""
    return (bits(a) == bits(b)) | ((a != a) & (b != b))
