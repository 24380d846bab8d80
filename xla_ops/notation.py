"""Scalars as text, and back."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from xla_ops import formats
from xla_ops.errors import UsageError
from xla_ops.formats import DType, FloatFormat

_COMPLEX = re.compile(r"\(?(?:(?P<real>.*?[^ep])(?=[+-]))?(?P<imag>[+-]?[^()]*)j\)?")
_BOOLS = {"true": True, "1": True, "false": False, "0": False}


def decimal(value: Any) -> str:
    """The shortest decimal that reads back as the same value of its dtype."""
    if value.dtype.kind == "c":
        return _complex(decimal(value.real), decimal(value.imag))
    if value.dtype not in formats.FORMATS:
        return str(value)
    fmt, wide = formats.FORMATS[value.dtype], float(value)
    for digits in range(1, 17):
        short = float(f"{wide:.{digits}g}")
        # A whole number is written in full while that is no longer: 65504, not 65500.
        if float(fmt.round(short)) == wide and (
            short == wide or not 1 <= abs(wide) < 1e7 or wide % 1
        ):
            return repr(short)
    return repr(wide)


def hexadecimal(value: Any) -> str:
    """The value as a C99 hex float, or as a hex integer."""
    if value.dtype.kind == "c":
        return _complex(hexadecimal(value.real), hexadecimal(value.imag))
    if value.dtype not in formats.FORMATS:
        return hex(int(value))
    return re.sub(r"\.?0*p", "p", float(value).hex())


def _complex(real: str, imag: str) -> str:
    return f"{real}{'' if imag.startswith('-') else '+'}{imag}j"


def ulps(error: float) -> str:
    """An error in ULPs, in at most nine characters."""
    return f"{error:.3f}" if error < 1e4 else f"{error:.3g}"


def parse(text: str, dtype: DType) -> Any:
    """Reads a decimal or hex number as a scalar of `dtype`, correctly rounded."""
    word = text.strip().lower()
    try:
        if dtype.kind == "b":
            return np.bool_(_BOOLS[word.removeprefix("0x")])
        if dtype.kind in "iu":
            return dtype.type(int(word, 16 if "x" in word else 10))
        fmt = formats.format_of(dtype)
        if dtype.kind != "c":
            return _parse_float(word, fmt)
        match = _COMPLEX.fullmatch(word)
        parts = (match["real"] or "0", match["imag"]) if match else (word, "0")
        return formats.join(np.array([_parse_float(part, fmt) for part in parts]), dtype)[()]
    except (ArithmeticError, KeyError, ValueError):
        raise UsageError(f"{text.strip()!r} is not a value of {dtype}") from None


def _parse_float(word: str, fmt: FloatFormat) -> Any:
    if "x" in word:
        return fmt.round(float.fromhex(word))[()]
    wide = np.float64(float(word))
    if fmt.precision < 53 and wide != 0 and np.isfinite(wide) and not int(wide.view(np.int64)) & 1:
        # Round to odd first, so that a decimal just beside a tie is not rounded twice.
        excess = Fraction(Decimal(word)) - Fraction(float(wide))
        if excess:
            wide = np.nextafter(wide, np.inf if excess > 0 else -np.inf)
    return fmt.round(wide)[()]
