"""Run a table of inputs on the device and through the reference."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from xla_ops import catalog, formats, notation
from xla_ops.cli.options import CONFIG, PLATFORM, option
from xla_ops.conformance import config
from xla_ops.execution.devices import find_device
from xla_ops.vectors import tables
from xla_ops.vectors.replay import Replay, replay

_MOST_LINES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(option, parser)
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="plain CSV, or one of NumPy's umath-validation-set files",
    )
    add("--op NAME", "default: from the file's name")
    add("--dtype D", "of the operands (default: the file's dtype column, else float32)")
    add(*CONFIG)
    add(*PLATFORM)


def run(args: argparse.Namespace) -> int:
    op = catalog.find(args.op) if args.op else tables.op_for(args.file)
    groups = tables.read(args.file, op, args.dtype and formats.dtype_named(args.dtype))
    device = find_device(args.platform)
    budgets = config.for_device(device, args.config)
    status = 0
    for dtype, rows in groups.items():
        found = replay(op, dtype, rows, budgets, device)
        wrong, known = found.verdicts == "fail", found.verdicts == "known"
        largest = (
            f", max error {notation.ulps(found.error.max())} ULP" if found.error.max() >= 0 else ""
        )
        print(f"{op.name}, {dtype}: {len(rows):,} rows{largest}")
        print(
            f"  the device is wrong on {wrong.sum():,}"
            + f", and deviates as known on {known.sum():,}" * bool(known.any())
        )
        print(*_lines(found, wrong), sep="", end="")
        if any(row.expected is not None for row in rows):
            print(f"  the file is wrong on {found.file_wrong.sum():,}")
            print(*_lines(found, found.file_wrong), sep="", end="")
        status |= int(wrong.any() or found.file_wrong.any())
    return status


def _lines(found: Replay, mask: formats.Array) -> Iterator[str]:
    indices = np.flatnonzero(mask)
    for index in indices[:_MOST_LINES]:
        row = found.rows[index]
        values = {"device": found.got[index], "right": found.want[index], "file": row.expected}
        said = ", ".join(
            f"{name} {notation.decimal(value)}"
            for name, value in values.items()
            if value is not None
        )
        yield f"    line {row.line}: at {', '.join(map(notation.decimal, row.inputs))}: {said}\n"
    if indices.size > _MOST_LINES:
        yield f"    and {indices.size - _MOST_LINES:,} more\n"
