"""Compare two reports, across versions, devices or flags. Exits 1 if any case is worse."""

import argparse
from pathlib import Path

from xla_ops import storage
from xla_ops.errors import UsageError
from xla_ops.reporting import diff


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD")
    parser.add_argument("new", type=Path, metavar="NEW")
    parser.add_argument(
        "--same-cases", action="store_true", help="exit 1 also if a case is in one report only"
    )


def run(args: argparse.Namespace) -> int:
    old, new = storage.read_report(args.old), storage.read_report(args.new)
    changes = diff.compare(old, new)
    if not any(change.old and change.new for change in changes):
        raise UsageError(f"{args.old} and {args.new} have no case in common")
    print(diff.describe(old, new, changes))
    failing = ("worse", "gone", "new") if args.same_cases else ("worse",)
    return int(any(change.status in failing for change in changes))
