"""Writes scalars as text and reads them back, for reports, configs and the command line.

Both directions are exact in every dtype: text is rounded once, and a written value reads back as
itself. The last functions make paths and users' text fit to print.
"""

import math
import os
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType, FloatFormat

_COMPLEX = re.compile(r"\(?(?:(?P<real>.*?[^ep])(?=[+-]))?(?P<imag>[+-]?[^()]*)j\)?")
_BOOLS = {"true": True, "1": True, "false": False, "0": False}


def decimal(value: Any) -> str:
    """The shortest decimal that reads back as the same value of its dtype."""
    if value.dtype.kind == "c":
        return _complex(decimal(value.real), decimal(value.imag))
    if value.dtype not in formats.FORMATS:
        return str(value)
    fmt, wide = formats.FORMATS[value.dtype], float(value)
    is_short_integer = 1 <= abs(wide) < 1e7 and wide % 1 == 0
    # Without a NaN to overflow to, 8 would read back as 7.5. Such a format's values are all short.
    for digits in range(1, 17) if fmt.has_nan else ():
        short = float(f"{wide:.{digits}g}")
        # A short integer is written in full: 65504, not 65500.
        if float(fmt.round(short)) == wide and (short == wide or not is_short_integer):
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


def ulps(error: float, bound: float | None = None) -> str:
    """An error in ULPs, in at most nine characters, that reads as on its own side of `bound`."""
    return beside(f"{error:.3f}" if error < 1e4 else f"{error:.3g}", error, bound)


def beside(usual: str, error: float, bound: float | None) -> str:
    """Returns `usual`, the text of `error`, unless rounding has carried that across `bound`.

    The error then gets more digits. If nine characters do not show that it is over, it reads ">0.5".
    """
    if bound is None:
        return usual
    longer = (f"{error:.{digits}g}" for digits in range(3, 9))
    for text in (usual, *(text for text in longer if len(text) <= 9)):
        if (float(text) > bound) == (error > bound):
            return text
    return f">{bound:g}" if error > bound else f"{bound:g}"


def parse(text: str, dtype: DType, *, strict: bool = False) -> Any:
    """Reads a decimal or hex number as a scalar of `dtype`, correctly rounded.

    `strict` refuses what is more than the rounding of a decimal: overflow, underflow to zero and
    the loss of hex digits.
    """
    word = text.strip().lower()
    try:
        if dtype.kind == "b":
            return np.bool_(_BOOLS[word.removeprefix("0x")])
        if formats.is_integer(dtype):
            return formats.integer(int(word, 16 if "x" in word else 10), dtype)[()]
        words = parts(word, dtype)
        values = [_parse_float(part, formats.format_of(dtype)) for part in words]
    except (ArithmeticError, KeyError, ValueError):
        raise UsageError(f"{_quoted(text)} is not a value of {dtype}") from None
    value = formats.join(np.array(values), dtype)[()] if dtype.kind == "c" else values[0]
    if not strict:
        return value
    for part, read in zip(words, values, strict=True):
        if loss := _loss(part, float(read), formats.format_of(dtype)):
            raise UsageError(
                f"{_quoted(text)} {loss} {dtype}, and would be read as {decimal(value)}; write that, or give a wider dtype"
            )
    return value


def parts(word: str, dtype: DType) -> tuple[str, ...]:
    """Splits a complex number's text into its two parts. A real number is one part."""
    if dtype.kind != "c":
        return (word,)
    match = _COMPLEX.fullmatch(word)
    return (match["real"] or "0", match["imag"]) if match else (word, "0")


def _quoted(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 80 else f"{text[:80]}...")


def _float64(word: str) -> Any:
    return np.float64(float.fromhex(word) if "x" in word else float(word))


def _parse_float(word: str, fmt: FloatFormat) -> Any:
    wide = _float64(word)
    if fmt.lacks(wide):
        raise ValueError(word)
    if fmt.precision < 53 and wide != 0 and np.isfinite(wide) and not int(wide.view(np.int64)) & 1:
        # Round to odd first, so that a number just beside a tie is not rounded twice.
        excess = _exact(word) - Fraction(float(wide))
        if excess:
            wide = np.nextafter(wide, np.inf if excess > 0 else -np.inf)
    return fmt.round(wide)[()]


def _exact(word: str) -> Fraction:
    """The value of a number within float64's range, where the exponent cannot be enormous."""
    if "x" not in word:
        return Fraction(Decimal(word))
    digits, _, exponent = word.strip().partition("p")
    integer_part, _, fraction = digits.partition(".")
    return int(integer_part + fraction, 16) * Fraction(2) ** (
        int(Decimal(exponent or 0)) - 4 * len(fraction)
    )


def _loss(word: str, read: float, fmt: FloatFormat) -> str | None:
    """Says what was lost in reading `word` as `read`, unless that is only a decimal's rounding."""
    if "nan" in word or ("inf" in word and math.isinf(read)):
        return None
    if not math.isfinite(read):
        return "is too large for"
    if not fmt.in_range(wide := _float64(word)):
        return "is too large for" if abs(wide) > 1 else "is too small for"
    if not read:
        significand = word.partition("p" if "x" in word else "e")[0]
        return "is too small for" if _exact(significand) else None
    return "has too many bits for" if "x" in word and _exact(word) != read else None


def path(file: str) -> str:
    """Returns a file's path relative to the working directory, if it lies inside that."""
    return file.removeprefix(f"{os.getcwd()}{os.sep}")


def printable(text: str) -> str:
    """Spells out the control characters in `text`, so that a terminal only shows them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """Spells out newlines as well, so that a name cannot start a line of its own."""
    return printable(text).replace("\n", "\\n")
