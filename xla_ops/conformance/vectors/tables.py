"""Reads a table of test vectors: one of NumPy's validation sets, or plain CSV.

Tables often come from a spreadsheet, so `read` has to guess the separator, the decimal mark, the
header and each column's *role*: an operand, the expected result, a tolerance or a dtype. Where a
guess could change a value, it raises an error that says what to write instead.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

import numpy as np

from xla_ops.catalog.record import Op
from xla_ops.conformance.vectors.rows import Rows
from xla_ops.conformance.vectors.text import lines, nan, narrowed
from xla_ops.engine.measure import reference
from xla_ops.engine.metrics.regions import OPERANDS
from xla_ops.errors import UsageError
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import DType
from xla_ops.records import storage

MAX_BYTES = 16 << 20
MAX_ROWS = 200_000
_MAX_TITLES = 1_000
_MAX_COLUMNS = 1_000
# The separator is guessed from the last lines, which are surely data, and the width from the first.
_SEPARATOR_LINES = 200
_WIDTH_LINES = 50

_ROLES = {
    **dict.fromkeys(("x", "x1", "a", "in", "input", "input1", "lhs"), "x"),
    **dict.fromkeys(("y", "x2", "b", "q", "other", "input2", "rhs"), "y"),
    **{"z": "z", "x3": "z", "input3": "z", "w": "w", "x4": "w", "input4": "w"},
    **dict.fromkeys(("expected", "out", "output", "result", "want"), "expected"),
    **dict.fromkeys(("tol", "tolerance", "ulp", "ulps", "ulperrortol"), "tolerance"),
    "dtype": "dtype",
}
_NUMPY_COLUMNS = ["dtype", "input", "output", "ulperrortol"]
# A spreadsheet's error, such as #DIV/0!, is a bad value to name, and no comment or title to skip.
_SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
_SKIPPED = rf'[ "]*+(sep=|(?!{_SHEET_ERROR}(["\t;|,]|[^\S\n]*$))#)|[ \t,;|"]*+$'
_VALUE = re.compile(
    rf"[-+(]*(\.?\d\S*|inf\S*j|nan\S*j|inf|infinity|[qs]?nan|true|false)|{_SHEET_ERROR}",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

# A line's number and its cells.
Cells = tuple[int, list[str]]


@dataclass(frozen=True)
class _Row:
    line: int
    inputs: tuple[np.generic, ...]
    expected: np.generic | None
    tolerance: float | None
    """The tolerance in ULPs, if the file gives one."""
    resolution: float
    """Half a unit in the last digit that was written of `expected`."""


def read(text: str, op: Op, dtype: DType | None) -> list[Rows]:
    """The rows by dtype. `dtype` filters rows that name theirs, and is given to all others."""
    if len(text) > MAX_BYTES:
        raise UsageError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    header, data = _split(lines(text, _SKIPPED))
    data = _with_decimal_points(data)
    roles = _roles(header, data, op)
    rows = defaultdict(list)
    for number, cells in data:
        with storage.errors_prefixed(f"line {number}"):
            if len(cells) > len(roles):
                raise UsageError(
                    f"it has {len(cells)} values, but the columns are {', '.join(roles)}"
                )
            named = {role: cell for role, cell in zip(roles, cells, strict=False) if cell}
            row_dtype = (
                formats.dtype_named(named["dtype"].split(".")[-1])
                if "dtype" in named
                else dtype or formats.FLOAT32
            )
            if row_dtype == (dtype or row_dtype):
                rows[row_dtype].append(
                    _row(number, named, op, row_dtype, raw_bits=header == _NUMPY_COLUMNS)
                )
    if not rows:
        raise UsageError(f"it has no row of {dtype}")
    return [_as_arrays(group, op, row_dtype) for row_dtype, group in rows.items()]


def _as_arrays(rows: Sequence[_Row], op: Op, dtype: DType) -> Rows:
    blank = np.zeros((), op.result(dtype))[()]
    return Rows(
        op=op,
        dtype=dtype,
        lines=np.array([row.line for row in rows]),
        operands=[*map(np.array, zip(*(row.inputs for row in rows), strict=True))],
        has_expected=np.array([row.expected is not None for row in rows]),
        expected=np.array([blank if row.expected is None else row.expected for row in rows]),
        tolerance=np.array([row.tolerance for row in rows], np.float64),
        resolution=np.array([row.resolution for row in rows]),
        any_sign=np.zeros((1, len(rows)), bool),
        signed_zeros=False,
    )


def _split(source: Iterator[tuple[int, str]]) -> tuple[list[str], list[Cells]]:
    """The header, if there is one, and the rows below it, without empty outer columns."""
    numbered = list(islice(source, _MAX_TITLES + MAX_ROWS + 1))
    last = [line for _, line in numbered[-_SEPARATOR_LINES:]]
    # A comma may be a decimal mark, so any other separator wins.
    separator = next((m for m in "\t;|," if 2 * sum(m in line for line in last) > len(last)), " ")
    parsed = ((number, _cells(number, line, separator)) for number, line in numbered)
    titles: list[Cells] = []
    for first in islice(parsed, _MAX_TITLES):
        if any(map(_VALUE.fullmatch, first[1])):
            break
        titles.append(first)
    else:
        where = f" in its first {_MAX_TITLES:,} lines" if len(numbered) > _MAX_TITLES else ""
        raise UsageError(f"it has no row of values{where}")
    if len(numbered) - len(titles) > MAX_ROWS:
        raise UsageError(f"it has more than the limit of {MAX_ROWS:,} rows")
    titles = [title for title in titles if title[1]]
    # Text below a line that names an operand is a bad row, and no header.
    header_indices = [
        i
        for i, (_, cells) in enumerate(titles)
        if len(cells) >= len(titles[-1][1]) and "x" in (_ROLES.get(c.lower()) for c in cells)
    ]
    start = header_indices[-1] if header_indices else -1
    rows = [row for row in (*titles[start:], first, *parsed) if row[1]]
    margin = min(next(i for i, cell in enumerate(cells) if cell) for _, cells in rows)
    rows = [(number, cells[margin:]) for number, cells in rows]
    header = [cell.lower() for cell in rows[0][1]] if titles else []
    return header, [row for row in rows if [cell.lower() for cell in row[1]] != header]


def _cells(number: int, line: str, separator: str) -> list[str]:
    line = (line.strip() if separator == " " else line).rstrip(separator)
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip().removeprefix("'").replace("\N{MINUS SIGN}", "-") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    if len(cells) > _MAX_COLUMNS:
        raise UsageError(f"line {number} has more than the limit of {_MAX_COLUMNS:,} columns")
    return cells


def _with_decimal_points(rows: Sequence[Cells]) -> list[Cells]:
    """Turns decimal commas into points, unless a comma could just as well group thousands."""
    commas = [
        (number, cell)
        for number, cells in rows
        for cell in cells
        if "," in cell and _VALUE.fullmatch(cell)
    ]
    has_points = any(
        "." in cell and "x" not in cell and _VALUE.fullmatch(cell)
        for _, cells in rows
        for cell in cells
    )
    if commas and (has_points or all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        number, cell = commas[0]
        raise UsageError(
            f"line {number}: the comma in {cell!r} could be a decimal mark or group digits; use a point and no groups"
        )
    return [(number, [cell.replace(",", ".") for cell in cells]) for number, cells in rows]


def _roles(header: list[str], data: Sequence[Cells], op: Op) -> list[str]:
    """What each column holds: by the header if that names the operands, else by position."""
    operands = OPERANDS[: op.arity]
    known = (
        _ROLES
        | dict.fromkeys(map(str.lower, (op.name, *op.aliases)), "expected")
        | ({"y": "expected"} if op.arity == 1 else {})
    )
    roles = [known.get(name, name or "index") for name in header]
    if set(operands) <= set(roles):
        _refuse_nameless(header, data, has_results="expected" in roles)
        if repeated := [role for role in set(known.values()) if roles.count(role) > 1]:
            raise UsageError(
                f"more than one of the columns {', '.join(header)} would be {repeated[0]}"
            )
        others = [
            i
            for i, role in enumerate(roles)
            if role not in (*operands, "expected", "tolerance", "dtype", "index")
        ]
        if "expected" not in roles and others:
            if len(others) > 1:
                raise UsageError(
                    f"name the column of results `expected`; it could be any of {', '.join(header[i] for i in others)}"
                )
            roles[others[0]] = "expected"
        return roles
    width = max(len(cells) for _, cells in data[:_WIDTH_LINES])
    if width > op.arity + 1 or (len(header) == width and "expected" in roles[:-1]):
        raise UsageError(
            f"its {width} columns need a header that names {', '.join(operands)} and expected"
        )
    return [*operands, "expected"]


def _refuse_nameless(header: list[str], data: Sequence[Cells], *, has_results: bool) -> None:
    """A column without a name may hold only the row labels that pandas and R write first."""
    for column in (i for i, name in enumerate(header) if not name):
        cells = [row[column] for _, row in data if column < len(row) and row[column]]
        numbers = [cell for cell in cells if _VALUE.fullmatch(cell)]
        # Unless the results have a column of their own, labels must count the rows.
        labels = (
            all(map(str.isdecimal, numbers))
            if has_results
            else any(cells == [str(first + i) for i in range(len(data))] for first in (0, 1))
        )
        if numbers and (column or not labels):
            raise UsageError(
                f"column {column + 1} has values, such as {numbers[0]}, but a blank header; name it `expected` or `index`"
            )


def _row(number: int, cells: dict[str, str], op: Op, dtype: DType, *, raw_bits: bool) -> _Row:
    op.require([dtype])
    operands = OPERANDS[: op.arity]
    if missing := [name for name in operands if name not in cells]:
        raise UsageError(f"it has no value for {missing[0]}")
    expected = cells.get("expected")
    tolerance = None
    if "tolerance" in cells:
        tolerance = float(notation.parse(cells["tolerance"], formats.FLOAT64, strict=True))
        if not tolerance >= 0:
            raise UsageError(f"a tolerance must be from 0 up, got {tolerance}")
    inputs = tuple(
        _operand(cells[name], operand_dtype, raw_bits)
        for name, operand_dtype in zip(operands, op.operands(dtype), strict=True)
    )
    return _Row(
        line=number,
        inputs=inputs,
        expected=None if expected is None else _expected(expected, op, dtype, inputs, raw_bits),
        tolerance=tolerance,
        resolution=_resolution(expected or ""),
    )


def _operand(text: str, dtype: DType, raw_bits: bool) -> np.generic:
    """An integer is meant exactly to its last nonzero digit: 16777217 is no float32, but 1e11 is."""
    value = _value(text, dtype, raw_bits)
    words = notation.parts(text.lower(), dtype) if formats.is_inexact(dtype) else ()
    for word, read in zip(words, (value.real, value.imag), strict=False):
        digits = len(word.strip("+-0"))
        is_integer = digits and word.lstrip("+-").isdecimal()
        if is_integer and Decimal(f"{float(read):.{digits - 1}e}") != Decimal(word):
            raise UsageError(
                f"{text!r} has too many digits for {dtype}; write {notation.decimal(value)}, or give a wider dtype"
            )
    return value


def _expected(
    text: str, op: Op, dtype: DType, inputs: tuple[np.generic, ...], raw_bits: bool
) -> np.generic:
    """A decimal beyond the dtype's range stands for infinity or zero only if it is the true result."""
    dtype = op.result(dtype)
    try:
        return _value(text, dtype, raw_bits)
    except UsageError:
        with suppress(UsageError, TypeError):
            if formats.is_inexact(dtype) and "x" not in text.lower():
                right = reference(op.name, *(formats.widen(np.array([x])) for x in inputs))
                given = np.array([notation.parse(text, right.dtype, strict=True)])
                if np.allclose(formats.split(given), formats.split(right), rtol=1e-3, atol=0):
                    return notation.parse(text, dtype)
        raise


def _value(text: str, dtype: DType, raw_bits: bool) -> np.generic:
    value: np.generic
    if dtype in formats.FORMATS and (special := nan(text.lower())) is not None:
        value = narrowed(np.array([special]), dtype)[0][0]
        if np.isnan(formats.widen(np.array(value))):
            return value
    if formats.is_inexact(dtype) and re.fullmatch(r"0x[0-9a-f]+", text, re.IGNORECASE):
        if not raw_bits or dtype.kind == "c":
            raise UsageError(
                f"{text!r} could be a bit pattern or a number; write a hex float, such as 0x1.8p+1"
            )
        if int(text, 16) >> formats.width(dtype):
            raise UsageError(f"{text!r} has more bits than {dtype}")
        value = np.array([int(text, 16)], f"u{dtype.itemsize}").view(dtype)[0]
        return value
    return notation.parse(text, dtype, strict=True)


def _resolution(text: str) -> float:
    """A value with under six digits, such as 1.0 or 0.5, is taken to be meant exactly."""
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", text, re.IGNORECASE):
        return 0.0
    _, digits, exponent = Decimal(text).as_tuple()
    return float(Decimal(5).scaleb(int(exponent) - 1)) if len(digits) >= 6 else 0.0
