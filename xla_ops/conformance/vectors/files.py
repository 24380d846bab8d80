"""Tells what kind of file holds the vectors, which op they are of, and which rows are left out."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance.vectors import c_names, libraries, tables
from xla_ops.conformance.vectors.c_names import CName, Function
from xla_ops.conformance.vectors.columns import Columns
from xla_ops.conformance.vectors.libraries import Entry
from xla_ops.conformance.vectors.rows import Rows
from xla_ops.conformance.vectors.text import lines, with_newlines
from xla_ops.errors import UsageError
from xla_ops.numbers.formats import DType
from xla_ops.records import storage

MAX_BYTES = 128 << 20
MAX_ROWS = 4_000_000
_MOST_REASONS = 40
_SIGNS = {
    "musl": r"t *\( *r[nzud] *,",
    "glibc": r"=[ \t]+\w+[ \t]+(tonearest|downward|towardzero|upward)[ \t]",
    "cpython": r"\w\S*+[ \t]+[a-z]\w*+([ \t]+[-+]?([\d.]|inf|s?nan)\S*+)+[ \t]+->[ \t]",
}
_SUFFIXES = {".wc": "core-math", ".h": "musl", ".csv": "table", ".tsv": "table"}


@dataclass(frozen=True)
class Contents:
    groups: list[Rows]
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of rows, by the end of a sentence that says why."""

    def omissions(self) -> Iterator[str]:
        reasons = list(self.left_out.items())
        if rest := sum(count for _, count in reasons[_MOST_REASONS:]):
            reasons[_MOST_REASONS:] = [("of yet other functions", rest)]
        return (f"{count:,} row{'s' * (count != 1)} {reason}" for reason, count in reasons)


def read(path: Path, name: str | None, dtype: DType | None) -> Contents:
    """`name` and `dtype` select among rows that name their own, and else say what the rows are."""
    text = storage.read_text(path, MAX_BYTES)
    with storage.naming(path):
        kind = _kind(path, text)
        if kind == "table":
            op, implied = _op_of_table(path, name)
            return Contents(tables.read(text, op, dtype or implied))
        text = text.lower()
        if kind in ("cpython", "glibc"):
            reader = libraries.cpython if kind == "cpython" else libraries.glibc
            naming = cache(_selection(name, dtype))
            return _gather(text, lambda line: reader(line, naming), "#|--", has_results=True)
        function = _only_function(path, name, dtype)
        if kind == "musl":
            text = libraries.without_c_comments(text)
            return _gather(text, lambda line: libraries.musl(line, function), "#", has_results=True)
        return _gather(
            text, lambda line: libraries.core_math(line, function), "#", has_results=False
        )


def _kind(path: Path, text: str) -> str:
    for suffix in reversed(path.suffixes):
        if suffix.lower() in _SUFFIXES:
            return _SUFFIXES[suffix.lower()]
    signs = "|".join(f"(?P<{kind}>{sign})" for kind, sign in _SIGNS.items())
    match = re.search(rf"(?im)^[ \t]*+(?:{signs})", with_newlines(text[: 1 << 20]))
    return match.lastgroup if match and match.lastgroup else "table"


def _op_of_table(path: Path, name: str | None) -> tuple[Op, DType | None]:
    """By our own name, as in `zeta.csv` or `umath-validation-set-exp.csv`, or else by C's."""
    word = name or path.stem.lower().removeprefix("umath-validation-set-")
    try:
        return catalog.find(word), None
    except UsageError:
        c_name = c_names.parse(word)
        if c_name.op and c_name.part_dtype is not None:
            return c_name.op, c_names.dtype_of(c_name, c_name.part_dtype)
        if name:
            raise
        raise UsageError("its name is not that of an op, so give --op") from None


def _named(word: str) -> CName:
    """By C's name, or else by any name of an op."""
    name = c_names.parse(word)
    try:
        return name if name.is_known else CName(catalog.find(word).name)
    except UsageError:
        return name


def _only_function(path: Path, word: str | None, dtype: DType | None) -> Function:
    name = own = _named(re.split(r"\W", path.name)[0])
    if word:
        name = _named(word)
        if own.op and own.op.name == name.base:
            name = replace(own, suffix=name.suffix)
        name = replace(name, suffix=name.suffix or own.suffix)
    function = c_names.function(name, dtype or name.part_dtype)
    if name.is_known or word:
        return function
    return replace(function, lack=f"{function.lack}; if the file is of another, give --op")


def _selection(word: str | None, dtype: DType | None) -> libraries.Naming:
    """A C name selects as far as it says: `acosh` takes in `cacoshf`, but not the other way round."""
    wanted = _named(word) if word else None

    def naming(own: str, is_complex: bool, part: DType | None) -> Function:
        name = c_names.parse(own)
        name = replace(name, is_complex=is_complex or name.is_complex)
        function = c_names.function(name, part)
        if wanted:
            names = {name.base, name.op.name if name.op else name.base}
            same = wanted.base in names or (wanted.op is not None and wanted.op is name.op)
            if not same or wanted.is_complex > name.is_complex:
                return replace(function, lack=f"of other functions than {word}")
        if function.lack:
            return function
        if (dtype is not None and dtype != function.dtype) or (
            wanted and wanted.suffix and str(wanted.part_dtype) != str(part)
        ):
            return replace(function, lack=f"in {function.dtype}, which was not asked for")
        return function

    return naming


def _gather(
    text: str, reader: Callable[[str], Entry | None], comment: str, *, has_results: bool
) -> Contents:
    left_out: Counter[str] = Counter()
    groups: dict[tuple[str, DType], Columns] = {}

    @cache
    def columns_of(function: Function) -> Columns:
        assert function.op and function.dtype is not None
        fresh = Columns(function.op, function.dtype, has_results=has_results)
        return groups.setdefault((function.op.name, function.dtype), fresh)

    for count, (number, line) in enumerate(lines(text, rf"[^\S\n]*+({comment}|$)")):
        if count == MAX_ROWS:
            raise UsageError(f"it has more than the limit of {MAX_ROWS:,} rows")
        try:
            if (entry := reader(line.strip())) is None:
                continue
            if lack := entry.function.lack or entry.lack:
                left_out[lack] += 1
            else:
                columns_of(entry.function).add(number, entry)
        except UsageError as error:
            raise UsageError(f"line {number}: {error}") from None
    contents = Contents([], left_out)
    for columns in groups.values():
        rows, lost = columns.rows()
        if lost:
            reason = f"with a value that its dtype cannot hold, the first in line {lost[0]}"
            left_out[reason] = len(lost)
        if rows.lines.size:
            contents.groups.append(rows)
    if not contents.groups:
        reasons = "".join(f"\n  left out: {reason}" for reason in contents.omissions())
        raise UsageError(f"it has no row that can be replayed{reasons}")
    return contents
