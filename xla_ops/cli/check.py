"""Hold the catalogue's ops against their bounds on this device."""

import argparse
from pathlib import Path

from xla_ops import records
from xla_ops.conformance.cases import DEPTHS
from xla_ops.conformance.run import plan
from xla_ops.reporting import files, terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--op",
        action="append",
        metavar="NAME",
        help="an op to check; may be repeated (default: all)",
    )
    add(
        "--dtype",
        action="append",
        metavar="D",
        help="a dtype to check; may be repeated (default: all)",
    )
    add(
        "--depth",
        choices=DEPTHS,
        type=str.lower,
        default="quick",
        help="full tries every input of each unary float32 op",
    )
    add(
        "--config",
        metavar="FILE",
        help="a TOML file or a built-in config (default: the platform's)",
    )
    add(
        "--platform",
        metavar="P",
        help="cpu, gpu, tpu or another JAX backend (default: JAX's default)",
    )
    add("--strict", action="store_true", help="fail on known deviations too, and list them")
    add("--report", type=Path, metavar="FILE.json", help="write the results as JSON")


def run(args: argparse.Namespace) -> int:
    planned = plan(args.op, args.dtype, args.depth, args.config, args.platform, args.strict)
    if args.report:
        files.require_writable(args.report)
    table = terminal.Table()
    table.header(planned.environment)
    report = planned.execute(table.row)
    if args.report:
        files.write(args.report, records.to_json(report))
    table.footer(report)
    return 0 if report.ok else 1
