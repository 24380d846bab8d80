"""Show a stored report, or write it in another form.

This is `xla-ops show`. It runs nothing, and its exit status is the verdict of the report.
"""

import argparse
from pathlib import Path

from xla_ops.cli import outputs
from xla_ops.cli.options import MODULES, VERBOSE, option
from xla_ops.records import storage
from xla_ops.reporting import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="REPORT")
    option(parser, *VERBOSE)
    outputs.add_arguments(parser)
    option(parser, *MODULES, type=Path)


def run(args: argparse.Namespace) -> int:
    report = storage.read_report(args.source)
    with outputs.claimed(args, inputs=[args.source], new_results=False) as paths:
        outputs.write(args, report)
    if args.verbose or not paths:
        terminal.View(len(report.results), verbose=args.verbose).show(report)
    return 0 if report.ok else 1
