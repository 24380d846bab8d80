"""Collects the parsed lines of one op and dtype into the arrays of a `Rows`.

A C library's file may have millions of lines, so `files` adds them one at a time to a compact
buffer of float64 values. `Columns.rows` converts that to the op's dtypes at the end, and leaves out
each line with a value that its dtype cannot hold exactly.
"""

from array import array

import numpy as np

from xla_ops.catalog.record import Op
from xla_ops.conformance.vectors import text
from xla_ops.conformance.vectors.libraries import ParsedLine
from xla_ops.conformance.vectors.rows import Rows
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType


class Columns:
    def __init__(self, op: Op, dtype: DType, *, has_results: bool):
        self._op, self._dtype, self._has_results = op, dtype, has_results
        self._dtypes = [*op.operands(dtype)]
        self._result_words = 0
        if has_results:
            self._dtypes.append(op.result(dtype))
            self._result_words = len(_parts(op.result(dtype)))
        self._parts = [part for column in self._dtypes for part in _parts(column)]
        self._operand_words = len(self._parts) - self._result_words
        self._lines, self._values = array("q"), array("d")
        self._any_sign: list[tuple[int, int]] = []
        self._unrepresentable_lines: list[int] = []

    def add(self, line: int, parsed: ParsedLine) -> None:
        if len(parsed.operands) != self._operand_words or len(parsed.result) != self._result_words:
            expected, actual = f"takes {self._operand_words} number(s)", str(len(parsed.operands))
            if self._has_results:
                expected += f" and gives {self._result_words}"
                actual += f" and {len(parsed.result)}"
            raise UsageError(
                f"{self._op.name} of {self._dtype} {expected}, but the row has {actual}"
            )
        values = [*map(text.number, (*parsed.operands, *parsed.result), self._parts)]
        if None in values:
            self._unrepresentable_lines.append(line)
            return
        for part in parsed.any_sign:
            self._any_sign.append((part, len(self._lines)))
        self._lines.append(line)
        self._values.extend(values)  # type: ignore[arg-type]

    def rows(self) -> tuple[Rows, list[int]]:
        """The rows, and the lines of those with a value that the dtype cannot hold."""
        lines = np.array(self._lines)
        table = np.array(self._values).reshape(-1, len(self._parts))
        narrow, fits = zip(*map(text.narrowed, table.T, self._parts), strict=True)
        kept = np.all(fits, axis=0)
        remaining = iter(narrow)
        columns = [
            _joined([next(remaining)[kept] for _ in _parts(dtype)], dtype) for dtype in self._dtypes
        ]
        any_sign = np.zeros((2, lines.size), bool)
        for place in self._any_sign:
            any_sign[place] = True
        count, result = int(kept.sum()), self._op.result(self._dtype)
        rows = Rows(
            op=self._op,
            dtype=self._dtype,
            lines=lines[kept],
            operands=columns[: self._op.arity],
            has_expected=np.full(count, self._has_results),
            expected=columns[-1] if self._has_results else np.zeros(count, result),
            tolerance=np.full(count, np.nan),
            resolution=np.zeros(count),
            any_sign=any_sign[: len(_parts(result)), kept],
            signed_zeros=True,
        )
        return rows, sorted(self._unrepresentable_lines + lines[~kept].tolist())


def _parts(dtype: DType) -> list[DType]:
    return [formats.format_of(dtype).dtype] * 2 if dtype.kind == "c" else [dtype]


def _joined(parts: list[Array], dtype: DType) -> Array:
    return formats.join(np.array(parts), dtype) if dtype.kind == "c" else parts[0]
