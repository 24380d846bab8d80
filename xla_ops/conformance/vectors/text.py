"""Splits a file of test vectors into numbered lines, and parses numbers as C spells them.

Both the tables and the files of C libraries use this. Numbers are read into float64 first, and
`narrowed` converts an array of them to the op's dtype. Signalling NaNs survive both stages.
"""

import math
import re
from collections.abc import Iterator

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import Array, DType

_MAX_LINE = 20_000
_NAN = re.compile(r"(?P<sign>[-+]?)(?P<kind>[qs]?)nan(_value|\(\w*\))?")
# Nearly every value has this form: at most 53 bits and a small exponent, so float64 holds it.
_PLAIN_HEX = re.compile(
    r"[-+]?0x([01]\.[0-9a-f]{13}|[0-9a-f](\.[0-9a-f]{0,12})?|[23]\.[0-9a-f]{12}[02468ace]"
    r"|[4-7]\.[0-9a-f]{12}[048c]|[89a-f]\.[0-9a-f]{12}[08])p[-+]?[0-9]{1,3}"
)
_SUFFIXED = re.compile(r"([-+]?(?:0x[0-9a-f.]+p[-+]?\d+|[\d.]+(?:e[-+]?\d+)?))(?:f|ll?)")
_MACROS = {"plus_infty": math.inf, "minus_infty": -math.inf, "huge_val": math.inf} | {
    f"{prefix}_{name}": value
    for prefix, dtype in (("flt", formats.FLOAT32), ("dbl", formats.FLOAT64))
    for fmt in [formats.FORMATS[dtype]]
    for name, value in (
        ("max", fmt.max),
        ("min", fmt.tiny),
        ("true_min", fmt.smallest),
        ("epsilon", 2.0 ** (1 - fmt.precision)),
    )
}


def lines(text: str, skipped: str) -> Iterator[tuple[int, str]]:
    """Yields each line with its number, except empty ones and those that start with `skipped`."""
    text = "\n" + with_newlines(text)
    number = end = 0
    for match in re.finditer(rf"\n(?!{skipped})(?P<line>.+)", text, re.MULTILINE):
        number, end = number + text.count("\n", end, match.end()), match.end()
        if len(line := match["line"]) > _MAX_LINE:
            raise UsageError(f"line {number} is longer than the limit of {_MAX_LINE:,} characters")
        yield number, line


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def nan(word: str) -> float | None:
    """The float64 NaN, signalling or quiet, that a lower-case word spells."""
    if not (match := _NAN.fullmatch(word)):
        return None
    value = float(_signalling(formats.FLOAT64)[0]) if match["kind"] == "s" else math.nan
    return -value if match["sign"] == "-" else value


def number(word: str, dtype: DType) -> float | None:
    """Parses a lower-case C constant into float64, or gives None if it is outside `dtype`.

    A decimal is rounded to `dtype`. A hex float is not, and `narrowed` tells whether it fits.
    """
    if dtype.kind == "i":
        value = int(notation.parse(word.rstrip("l"), np.dtype(np.int64)))
        return float(value) if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None
    if _PLAIN_HEX.fullmatch(word):
        return float.fromhex(word)
    if (special := nan(word)) is not None:
        return special
    unsigned = word[1:] if word.startswith(("-", "+")) else word
    if macro := _MACROS.get(unsigned):
        return -macro if word.startswith("-") else macro
    if suffixed := _SUFFIXED.fullmatch(word):
        word = suffixed[1]
    try:
        return float(notation.parse(word, dtype, strict=True))
    except UsageError:
        # This raises for what is no number at all, and would for a hex float beyond float64.
        if not re.fullmatch(r"[-+]?0x[0-9a-f]+\.?[0-9a-f]*p[-+]?\d+", word):
            notation.parse(word, dtype)
        return None


@np.errstate(all="ignore")
def narrowed(wide: Array, dtype: DType) -> tuple[Array, Array]:
    """Converts to a real `dtype` without quieting NaNs, and marks the values that fit exactly."""
    values = wide.astype(dtype)
    fits = (values.astype(np.float64) == wide) | np.isnan(wide)
    if (signals := formats.is_signalling(wide)).any() and formats.FORMATS[dtype].has_inf:
        values[signals] = _signalling(dtype)[np.signbit(wide[signals]).astype(int)]
    return values, fits


def _signalling(dtype: DType) -> Array:
    """A positive and a negative signalling NaN, with the bit below the quiet bit set."""
    infinities = formats.bits(np.array([np.inf, -np.inf]).astype(dtype))
    return np.asarray(infinities | 1 << formats.FORMATS[dtype].precision - 3).view(dtype)
