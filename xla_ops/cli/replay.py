"""Run a table of inputs on the device and through the reference.

This is `xla-ops replay`. `conformance.vectors` reads and judges the table. This module prints the
rows on which the device is wrong, and those on which the table's own expected value is.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from xla_ops.cli.options import CONFIG, PLATFORM, option
from xla_ops.conformance import config
from xla_ops.conformance.vectors import files
from xla_ops.conformance.vectors.replay import VectorResults, replay
from xla_ops.engine.targets.devices import find_device
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import is_signalling

_MAX_LINES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(option, parser)
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="plain CSV, or a test file of NumPy, CPython, CORE-MATH, musl or glibc",
    )
    add("--op NAME", "ours or C's; picks from a file of several (default: from the file)")
    add("--dtype D", "of the operands (default: from the file or C's name, else float32)")
    add(*CONFIG)
    add(*PLATFORM)


def run(args: argparse.Namespace) -> int:
    contents = files.read(args.file, args.op, args.dtype and formats.dtype_named(args.dtype))
    device = find_device(args.platform)
    budgets = config.for_device(device, args.config)
    status = 0
    for rows in contents.groups:
        status |= _show(replay(rows, budgets, device))
    for omission in contents.omissions():
        print(f"left out: {notation.printable(omission)}")
    return status


def _show(results: VectorResults) -> bool:
    """Prints the results for one op and dtype, and returns whether any row is wrong or undecided."""
    rows = results.rows
    wrong, known, undecided, unspecified = (
        results.verdicts == verdict for verdict in ("fail", "known", "undecided", "unspecified")
    )
    largest = (
        f", max error {notation.ulps(results.error.max())} ULP" if results.error.max() >= 0 else ""
    )
    print(f"{rows.op.name}, {rows.dtype}: {rows.lines.size:,} rows{largest}")
    deviations = f", and deviates as known on {known.sum():,}" if known.any() else ""
    print(f"  the device is wrong on {wrong.sum():,}{deviations}")
    print(*_lines(results, wrong), sep="", end="")
    if rows.has_expected.any():
        print(f"  the file is wrong on {results.file_wrong.sum():,}")
        print(*_lines(results, results.file_wrong), sep="", end="")
    if undecided.any():
        print(f"  the reference cannot decide {undecided.sum():,}")
        print(*_lines(results, undecided), sep="", end="")
    if unspecified.any():
        print(f"  JAX leaves the result open on {unspecified.sum():,}")
    return bool((wrong | undecided | results.file_wrong).any())


def _lines(results: VectorResults, mask: formats.Array) -> Iterator[str]:
    rows, indices = results.rows, np.flatnonzero(mask)
    for index in indices[:_MAX_LINES]:
        values = {"device": results.got[index]}
        if results.verdicts[index] != "undecided":
            values["right"] = results.want[index]
        if rows.has_expected[index]:
            values["file"] = rows.expected[index]
        outputs = ", ".join(f"{name} {_value_text(value)}" for name, value in values.items())
        inputs = ", ".join(_value_text(operand[index]) for operand in rows.operands)
        yield f"    line {rows.lines[index]}: at {inputs}: {outputs}\n"
    if indices.size > _MAX_LINES:
        yield f"    and {indices.size - _MAX_LINES:,} more\n"


def _value_text(value: np.generic) -> str:
    return "snan" if is_signalling(np.array([value]))[0] else notation.decimal(value)
