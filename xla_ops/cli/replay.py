"""Run a table of inputs on the device and through the reference."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xla_ops.cli.options import CONFIG, PLATFORM, option
from xla_ops.conformance import config
from xla_ops.conformance.vectors import files
from xla_ops.conformance.vectors.replay import VectorResults, replay
from xla_ops.engine.targets.devices import find_device
from xla_ops.numbers import formats, notation
from xla_ops.numbers.formats import is_signalling

_MOST_LINES = 20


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


def _show(found: VectorResults) -> bool:
    """Prints it, and says whether anything is amiss."""
    rows = found.rows
    wrong, known, undecided, unspecified = (
        found.verdicts == verdict for verdict in ("fail", "known", "undecided", "unspecified")
    )
    largest = (
        f", max error {notation.ulps(found.error.max())} ULP" if found.error.max() >= 0 else ""
    )
    print(f"{rows.op.name}, {rows.dtype}: {rows.lines.size:,} rows{largest}")
    print(
        f"  the device is wrong on {wrong.sum():,}"
        + f", and deviates as known on {known.sum():,}" * bool(known.any())
    )
    print(*_lines(found, wrong), sep="", end="")
    if rows.has_expected.any():
        print(f"  the file is wrong on {found.file_wrong.sum():,}")
        print(*_lines(found, found.file_wrong), sep="", end="")
    if undecided.any():
        print(f"  the reference cannot decide {undecided.sum():,}")
        print(*_lines(found, undecided), sep="", end="")
    if unspecified.any():
        print(f"  JAX leaves the result open on {unspecified.sum():,}")
    return bool((wrong | undecided | found.file_wrong).any())


def _lines(found: VectorResults, mask: formats.Array) -> Iterator[str]:
    rows, indices = found.rows, np.flatnonzero(mask)
    for index in indices[:_MOST_LINES]:
        values = {"device": found.got[index]}
        if found.verdicts[index] != "undecided":
            values["right"] = found.want[index]
        if rows.has_expected[index]:
            values["file"] = rows.expected[index]
        said = ", ".join(f"{name} {_spelled(value)}" for name, value in values.items())
        inputs = ", ".join(_spelled(operand[index]) for operand in rows.operands)
        yield f"    line {rows.lines[index]}: at {inputs}: {said}\n"
    if indices.size > _MOST_LINES:
        yield f"    and {indices.size - _MOST_LINES:,} more\n"


def _spelled(value: Any) -> str:
    return "snan" if is_signalling(np.array([value]))[0] else notation.decimal(value)
