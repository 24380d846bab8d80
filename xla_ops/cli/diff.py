"""Compare two reports, across versions, devices or flags. Exits 1 if any case is worse.

This is `xla-ops diff`. `reporting.diff` finds the changes, and this module decides which of them
set the exit status.
"""

import argparse
import sys
from pathlib import Path

from xla_ops.cli import outputs
from xla_ops.cli.options import option
from xla_ops.errors import UsageError
from xla_ops.numbers.notation import printable
from xla_ops.records import storage
from xla_ops.reporting import diff, html


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD")
    parser.add_argument("new", type=Path, metavar="NEW")
    option(parser, "--same-cases", "exit 1 also if a case is in one report only")
    option(parser, "--same-bits", "exit 1 unless each case is in both, with the very same results")
    option(parser, "--html FILE.html", "write a page with old and new side by side", type=Path)


def run(args: argparse.Namespace) -> int:
    old, new = storage.read_report(args.old), storage.read_report(args.new)
    for path, report in ((args.old, old), (args.new, new)):
        if not storage.is_complete(report) and storage.aside(path).exists():
            print(f"xla-ops: {printable(storage.missing_run(path))}", file=sys.stderr)
    changes = diff.compare(old, new)
    if not any((change.old and change.new) or change.status == "worse" for change in changes):
        raise UsageError(f"{args.old} and {args.new} have no case in common")
    with outputs.claimed(args, inputs=[args.old, args.new]) as paths:
        for path in paths:
            storage.write(path, html.render_diff(old, new, changes), outputs.PAGE)
    print(diff.describe(old, new, changes))
    failing = {"worse", "gone", "new"} if args.same_cases else {"worse"}
    if args.same_bits:
        failing = {*diff.STATUSES} - {"same"}
    return int(any(change.status in failing for change in changes))
