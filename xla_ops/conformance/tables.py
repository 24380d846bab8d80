"""Reads a table of test vectors: one of NumPy's validation sets, or plain CSV."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from xla_ops import catalog, formats, notation, storage
from xla_ops.catalog.record import Op
from xla_ops.errors import UsageError
from xla_ops.formats import DType

MAX_BYTES = 16 << 20
MAX_ROWS = 200_000

_ROLES = {
    **dict.fromkeys(("x", "x1", "a", "in", "input", "input1", "lhs"), "x"),
    **dict.fromkeys(("y", "x2", "b", "q", "other", "input2", "rhs"), "y"),
    **dict.fromkeys(("expected", "out", "output", "result", "want"), "expected"),
    **dict.fromkeys(("tol", "tolerance", "ulp", "ulps", "ulperrortol"), "tolerance"),
    "dtype": "dtype",
}
_NUMPY_COLUMNS = ["dtype", "input", "output", "ulperrortol"]
# A spreadsheet's error, such as #DIV/0!, is a bad value to name, and no comment or title to skip.
_SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
_SKIPPED = re.compile(rf'[ "]*(sep=|(?!{_SHEET_ERROR}(["\t;|,]|\s*$))#)')
_VALUE = re.compile(
    rf"[-+(]*(\.?\d\S*|inf\S*j|nan\S*j|inf|infinity|nan|true|false)|{_SHEET_ERROR}", re.IGNORECASE
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Cells = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    line: int
    inputs: tuple[Any, ...]
    expected: Any | None
    tolerance: float | None
    """In ULPs, if the file gives one."""
    resolution: float
    """Half a unit in the last digit that was written of `expected`."""


def op_for(path: Path) -> Op:
    """The op that a file is named after: `zeta.csv`, `umath-validation-set-exp.csv`."""
    try:
        return catalog.find(path.stem.lower().removeprefix("umath-validation-set-"))
    except UsageError:
        raise UsageError(f"{path}: its name is not that of an op, so give --op") from None


def read(path: Path, op: Op, dtype: DType | None) -> dict[DType, list[Row]]:
    """The rows by dtype. `dtype` is that of all rows, or selects among those that name their own."""
    text = storage.read_text(path, MAX_BYTES)
    with storage.naming(path):
        lines = list(_cells(text))
        start = next(
            (i for i, (_, cells) in enumerate(lines) if any(map(_VALUE.fullmatch, cells))),
            len(lines),
        )
        if start == len(lines):
            raise UsageError("it has no row of values")
        if len(lines) - start > MAX_ROWS:
            raise UsageError(f"it has more than the limit of {MAX_ROWS:,} rows")
        header = [cell.lower() for cell in lines[start - 1][1]] if start else []
        data = _with_decimal_points(
            [line for line in lines[start:] if [c.lower() for c in line[1]] != header]
        )
        roles = _roles(header, max(len(cells) for _, cells in data[:50]), op)
    rows = defaultdict(list)
    for number, cells in data:
        with storage.naming(path, f"line {number}"):
            if len(cells) > len(roles):
                raise UsageError(
                    f"it has {len(cells)} values, but the columns are {', '.join(roles)}"
                )
            named = {role: cell for role, cell in zip(roles, cells, strict=False) if cell}
            own = (
                formats.dtype_named(named["dtype"].split(".")[-1])
                if "dtype" in named
                else dtype or formats.FLOAT32
            )
            if own == (dtype or own):
                rows[own].append(_row(number, named, op, own, raw_bits=header == _NUMPY_COLUMNS))
    if not rows:
        raise UsageError(f"{path}: it has no row of {dtype}")
    return dict(rows)


def _cells(text: str) -> Iterator[Cells]:
    """Each line's number and cells, without comments, empty rows and empty outer columns."""
    lines = ["" if _SKIPPED.match(line) else line for line in io.StringIO(text, newline=None)]
    filled = [line for line in lines if line.strip()][-200:]
    # A comma may be a decimal mark, so any other separator wins.
    delimiter = next(
        (mark for mark in "\t;|," if 2 * sum(mark in line for line in filled) > len(filled)), None
    )
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            cells = next(
                csv.reader(
                    [line.strip() if not delimiter else line],
                    delimiter=delimiter or " ",
                    skipinitialspace=True,
                ),
                [],
            )
        except csv.Error as error:
            raise UsageError(f"line {number}: {error}") from None
        cells = [cell.strip().removeprefix("'").replace("\N{MINUS SIGN}", "-") for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    margin = min((next(i for i, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return ((number, cells[margin:]) for number, cells in rows)


def _with_decimal_points(rows: Sequence[Cells]) -> list[Cells]:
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


def _roles(header: list[str], width: int, op: Op) -> list[str]:
    """What each column holds: by the header if that names the operands, else by position."""
    operands = ["x", "y"][: op.arity]
    known = (
        _ROLES
        | dict.fromkeys(map(str.lower, (op.name, *op.aliases)), "expected")
        | ({"y": "expected"} if op.arity == 1 else {})
    )
    roles = [known.get(name, name or "index") for name in header]
    if set(operands) <= set(roles):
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
    if width > op.arity + 1 or (len(header) == width and "expected" in roles[:-1]):
        raise UsageError(
            f"its {width} columns need a header that names {', '.join(operands)} and expected"
        )
    return [*operands, "expected"]


def _row(number: int, cells: dict[str, str], op: Op, dtype: DType, *, raw_bits: bool) -> Row:
    op.meaning([dtype])
    operands = ["x", "y"][: op.arity]
    if missing := [name for name in operands if name not in cells]:
        raise UsageError(f"it has no value for {missing[0]}")
    expected = cells.get("expected")
    tolerance = (
        float(notation.parse(cells["tolerance"], formats.FLOAT64)) if "tolerance" in cells else None
    )
    if tolerance is not None and not tolerance >= 0:
        raise UsageError(f"a tolerance must be from 0 up, got {tolerance}")
    return Row(
        line=number,
        inputs=tuple(_value(cells[name], dtype, raw_bits) for name in operands),
        expected=None if expected is None else _value(expected, op.result(dtype), raw_bits),
        tolerance=tolerance,
        resolution=_resolution(expected or ""),
    )


def _value(text: str, dtype: DType, raw_bits: bool) -> Any:
    if dtype in formats.FORMATS and re.fullmatch(r"0x[0-9a-f]+", text, re.IGNORECASE):
        if not raw_bits:
            raise UsageError(
                f"{text!r} could be a bit pattern or a number; write a hex float, such as 0x1.8p+1"
            )
        if int(text, 16) >> 8 * dtype.itemsize:
            raise UsageError(f"{text!r} has more bits than {dtype}")
        return np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)[()]
    return notation.parse(text, dtype)


def _resolution(text: str) -> float:
    """A value with under six digits, such as 1.0 or 0.5, is taken to be meant exactly."""
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", text, re.IGNORECASE):
        return 0.0
    _, digits, exponent = Decimal(text).as_tuple()
    return float(Decimal(5).scaleb(int(exponent) - 1)) if len(digits) >= 6 else 0.0
