"""Reads a file of test vectors for `xla-ops replay`.

`read` works out the file's format from its suffix or its lines, and which op it tests from its
name, its lines or `--op`. Tables such as CSV go to `tables`, and the files of C libraries go line
by line to `libraries`. Rows that cannot be replayed are counted, each with its reason.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance.vectors import c_names, libraries, tables
from xla_ops.conformance.vectors.c_names import CName, TestedFunction
from xla_ops.conformance.vectors.columns import Columns
from xla_ops.conformance.vectors.libraries import ParsedLine
from xla_ops.conformance.vectors.rows import Rows
from xla_ops.conformance.vectors.text import lines, with_newlines
from xla_ops.errors import UsageError
from xla_ops.numbers.formats import DType
from xla_ops.records import storage

MAX_BYTES = 128 << 20
MAX_ROWS = 4_000_000
_MAX_REASONS = 40
# A file with an unknown suffix is recognised by a line that starts with one of these patterns.
_LINE_PATTERNS = {
    "musl": r"t *\( *r[nzud] *,",
    "glibc": r"=[ \t]+\w+[ \t]+(tonearest|downward|towardzero|upward)[ \t]",
    "cpython": r"\w\S*+[ \t]+[a-z]\w*+([ \t]+[-+]?([\d.]|inf|s?nan)\S*+)+[ \t]+->[ \t]",
}
_SUFFIXES = {".wc": "core-math", ".h": "musl", ".csv": "table", ".tsv": "table"}


@dataclass(frozen=True)
class Contents:
    groups: list[Rows]
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of rows that were left out for each reason, such as "in long double"."""

    def omissions(self) -> Iterator[str]:
        reasons = list(self.left_out.items())
        if rest := sum(count for _, count in reasons[_MAX_REASONS:]):
            reasons[_MAX_REASONS:] = [("of yet other functions", rest)]
        for reason, count in reasons:
            yield f"{count:,} {'row' if count == 1 else 'rows'} {reason}"


def read(path: Path, name: str | None, dtype: DType | None) -> Contents:
    """If rows name their op and dtype, `name` and `dtype` filter them. Else they supply them."""
    text = storage.read_text(path, MAX_BYTES)
    with storage.errors_prefixed(path):
        kind = _format_of(path, text)
        if kind == "table":
            op, implied = _op_of_table(path, name)
            return Contents(tables.read(text, op, dtype or implied))
        text = text.lower()
        if kind in ("cpython", "glibc"):
            reader = libraries.cpython if kind == "cpython" else libraries.glibc
            resolve = cache(_selecting_resolver(name, dtype))
            return _gather(text, lambda line: reader(line, resolve), "#|--", has_results=True)
        function = _function_of_file(path, name, dtype)
        if kind == "musl":
            text = libraries.without_c_comments(text)
            return _gather(text, lambda line: libraries.musl(line, function), "#", has_results=True)
        return _gather(
            text, lambda line: libraries.core_math(line, function), "#", has_results=False
        )


def _format_of(path: Path, text: str) -> str:
    for suffix in reversed(path.suffixes):
        if suffix.lower() in _SUFFIXES:
            return _SUFFIXES[suffix.lower()]
    patterns = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _LINE_PATTERNS.items())
    match = re.search(rf"(?im)^[ \t]*+(?:{patterns})", with_newlines(text[: 1 << 20]))
    return match.lastgroup if match and match.lastgroup else "table"


def _op_of_table(path: Path, name: str | None) -> tuple[Op, DType | None]:
    """Finds the op by our name, as in `zeta.csv` or `umath-validation-set-exp.csv`, or by C's."""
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


def _c_name(word: str) -> CName:
    """Reads a word as the name of a C function, or else as any name of an op."""
    name = c_names.parse(word)
    try:
        return name if name.is_known else CName(catalog.find(word).name)
    except UsageError:
        return name


def _function_of_file(path: Path, word: str | None, dtype: DType | None) -> TestedFunction:
    name = in_file = _c_name(re.split(r"\W", path.name)[0])
    if word:
        name = _c_name(word)
        if in_file.op and in_file.op.name == name.base:
            name = replace(in_file, suffix=name.suffix)
        name = replace(name, suffix=name.suffix or in_file.suffix)
    function = c_names.resolve(name, dtype or name.part_dtype)
    if name.is_known or word:
        return function
    return replace(
        function, skip_reason=f"{function.skip_reason}; if the file is of another, give --op"
    )


def _selecting_resolver(word: str | None, dtype: DType | None) -> libraries.Resolver:
    """Leaves out the rows not asked for. `acosh` selects `cacoshf` too, but not the reverse."""
    wanted = _c_name(word) if word else None

    def resolve(in_file: str, is_complex: bool, part: DType | None) -> TestedFunction:
        name = c_names.parse(in_file)
        name = replace(name, is_complex=is_complex or name.is_complex)
        function = c_names.resolve(name, part)
        if wanted:
            names = {name.base, name.op.name if name.op else name.base}
            same = wanted.base in names or (wanted.op is not None and wanted.op is name.op)
            if not same or (wanted.is_complex and not name.is_complex):
                return replace(function, skip_reason=f"of other functions than {word}")
        if function.skip_reason:
            return function
        other_dtype = dtype is not None and dtype != function.dtype
        other_suffix = wanted and wanted.suffix and str(wanted.part_dtype) != str(part)
        if other_dtype or other_suffix:
            return replace(function, skip_reason=f"in {function.dtype}, which was not asked for")
        return function

    return resolve


def _gather(
    text: str, reader: Callable[[str], ParsedLine | None], comment: str, *, has_results: bool
) -> Contents:
    left_out: Counter[str] = Counter()
    groups: dict[tuple[str, DType], Columns] = {}

    @cache
    def columns_of(function: TestedFunction) -> Columns:
        assert function.op and function.dtype is not None
        empty = Columns(function.op, function.dtype, has_results=has_results)
        return groups.setdefault((function.op.name, function.dtype), empty)

    for count, (number, line) in enumerate(lines(text, rf"[^\S\n]*+({comment}|$)")):
        if count == MAX_ROWS:
            raise UsageError(f"it has more than the limit of {MAX_ROWS:,} rows")
        try:
            if (parsed := reader(line.strip())) is None:
                continue
            if skip_reason := parsed.function.skip_reason or parsed.skip_reason:
                left_out[skip_reason] += 1
            else:
                columns_of(parsed.function).add(number, parsed)
        except UsageError as error:
            raise UsageError(f"line {number}: {error}") from None
    contents = Contents([], left_out)
    for columns in groups.values():
        rows, unrepresentable = columns.rows()
        if unrepresentable:
            reason = (
                f"with a value that its dtype cannot hold, the first in line {unrepresentable[0]}"
            )
            left_out[reason] = len(unrepresentable)
        if rows.lines.size:
            contents.groups.append(rows)
    if not contents.groups:
        reasons = "".join(f"\n  left out: {reason}" for reason in contents.omissions())
        raise UsageError(f"it has no row that can be replayed{reasons}")
    return contents
