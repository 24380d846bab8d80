"""Number formats: names, bit patterns, order, rounding and ULPs."""

from dataclasses import dataclass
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
    """Its width, which is less than its storage in the smallest formats."""
    precision: int
    emin: int
    emax: int
    max: float
    has_inf: bool

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0**self.emin

    @property
    def smallest(self) -> float:
        """The smallest subnormal number."""
        return 2.0 ** (self.emin - self.precision + 1)

    def ulp(self, values: Array) -> Array:
        """2^(clamp(floor(log2|v|), emin, emax) - precision + 1) for float64 values."""
        binade = (values.view(np.int64) & (0x7FF << 52)).view(np.float64)
        return np.clip(binade, self.tiny, 2.0**self.emax) * 2.0 ** (1 - self.precision)

    def overflow(self, values: Array) -> Array:
        """Replaces what lies beyond `max` by infinity, or by NaN where the format has none."""
        beyond = np.copysign(np.inf, values) if self.has_inf else np.nan
        return np.where(np.abs(values) > self.max, beyond, values)

    @np.errstate(all="ignore")
    def round(self, values: npt.ArrayLike) -> Array:
        """Rounds float64 values to nearest, ties to even. A cast would round some formats twice."""
        wide = np.asarray(values, np.float64)
        ulp = self.ulp(wide)
        return self.overflow(np.rint(wide / ulp) * ulp).astype(self.dtype)

    def rank(self, values: Array) -> Array:
        """Each value's place in the format's order: +0 is 0, -0 is -1, neighbours differ by 1."""
        unused = 8 * self.dtype.itemsize - self.bits
        return self._mirrored(values.view(f"i{self.dtype.itemsize}") << unused >> unused).astype(
            np.int64
        )

    def unrank(self, ranks: Array) -> Array:
        """The inverse of `rank`."""
        patterns = bits(self._mirrored(ranks.astype(f"i{self.dtype.itemsize}")))
        return np.asarray(patterns & (1 << self.bits) - 1).view(self.dtype)

    def _mirrored(self, signed: Array) -> Array:
        return np.where(signed < 0, signed ^ (1 << self.bits - 1) - 1, signed)


def float_format(scalar_type: type, *short_names: str, has_inf: bool = True) -> FloatFormat:
    info = ml_dtypes.finfo(scalar_type)
    return FloatFormat(
        dtype=np.dtype(scalar_type),
        short_names=short_names,
        bits=info.bits,
        precision=info.nmant + 1,
        emin=info.minexp,
        emax=info.maxexp - 1,
        max=float(info.max),
        has_inf=has_inf,
    )


FORMATS = {
    fmt.dtype: fmt
    for fmt in (
        float_format(ml_dtypes.float8_e4m3fn, "f8e4m3fn", has_inf=False),
        float_format(ml_dtypes.float8_e5m2, "f8e5m2"),
        float_format(np.float16, "f16", "half"),
        float_format(ml_dtypes.bfloat16, "bf16"),
        float_format(np.float32, "f32", "single"),
        float_format(np.float64, "f64", "double"),
    )
}

FLOAT8S = tuple(dtype for dtype, fmt in FORMATS.items() if fmt.bits == 8)
FLOATS = tuple(dtype for dtype, fmt in FORMATS.items() if fmt.bits >= 16)
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "bfloat16", "float32", "float64"))
COMPLEXES: tuple[DType, ...] = (np.dtype(np.complex64), np.dtype(np.complex128))
INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)
)
BOOL: DType = np.dtype(np.bool_)
DTYPES = (*FORMATS, *COMPLEXES, *INTEGERS, BOOL)

# Short names count bits, as XLA's do. NumPy's count bytes, so they are never passed on to it.
_NAMES = {dtype.name: dtype for dtype in DTYPES}
_NAMES |= {name: fmt.dtype for fmt in FORMATS.values() for name in fmt.short_names}
_NAMES |= {f"{d.kind}{8 * d.itemsize}": d for d in (*COMPLEXES, *INTEGERS)}
_NAMES |= {f"s{8 * d.itemsize}": d for d in INTEGERS if d.kind == "i"} | {"pred": BOOL}


def dtype_named(spec: Any) -> DType:
    """The dtype for a dtype object, a scalar type, or a name in any letter case."""
    try:
        name = spec.strip().lower() if isinstance(spec, str) else np.dtype(spec).name
    except TypeError:
        name = ""
    if name not in _NAMES:
        raise unknown("dtype", spec, (dtype.name for dtype in DTYPES))
    return _NAMES[name]


def is_inexact(dtype: DType) -> bool:
    return dtype in FORMATS or dtype.kind == "c"


def format_of(dtype: DType) -> FloatFormat:
    """The format of a float dtype, or of each part of a complex one."""
    return FORMATS[np.finfo(dtype).dtype if dtype.kind == "c" else dtype]


def width(dtype: DType) -> int:
    """In bits."""
    return FORMATS[dtype].bits if dtype in FORMATS else 8 * dtype.itemsize


def needs_x64(dtype: DType) -> bool:
    return dtype.itemsize == (16 if dtype.kind == "c" else 8)


def bits(values: Array) -> Array:
    """The bit patterns of real values, as unsigned integers."""
    return values.view(f"u{values.dtype.itemsize}")


@np.errstate(all="ignore")
def widen(values: Array) -> Array:
    """The same values in float64 or complex128. Integers and bools stay as they are."""
    if not is_inexact(values.dtype):
        return values
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def split(values: Array) -> Array:
    """Float64 values with a new first axis: one row if real, two if complex."""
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


def rounded(values: npt.ArrayLike, dtype: DType) -> Array:
    """Float64 or complex128 values, correctly rounded to a float or complex dtype."""
    wide = np.asarray(values, np.complex128 if dtype.kind == "c" else np.float64)
    return join(format_of(dtype).round(split(wide)), dtype)


def identical(a: Array, b: Array) -> Array:
    """Where two real arrays of one dtype hold the same bits, all NaNs counting as one."""
    return (bits(a) == bits(b)) | ((a != a) & (b != b))


def is_integer(dtype: DType) -> bool:
    return dtype in INTEGERS


def integer_range(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
