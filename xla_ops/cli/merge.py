"""Join reports, such as those of shards, into one.

This is `xla-ops merge`. `reporting.merge` does the work, and the exit status is the verdict of the
joined report.
"""

import argparse
from pathlib import Path

from xla_ops.cli import outputs
from xla_ops.cli.options import MODULES, VERBOSE, option
from xla_ops.records import storage
from xla_ops.reporting import terminal
from xla_ops.reporting.merge import merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", type=Path, nargs="+", metavar="REPORT")
    option(parser, *VERBOSE)
    outputs.add_arguments(parser)
    option(parser, *MODULES, type=Path)


def run(args: argparse.Namespace) -> int:
    with outputs.claimed(args, inputs=args.sources):
        report = merge([(str(path), storage.read_report(path)) for path in args.sources])
        outputs.write(args, report)
    terminal.View(len(report.results), verbose=args.verbose).show(report)
    return 0 if report.ok else 1
