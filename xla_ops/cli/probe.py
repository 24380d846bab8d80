"""Measure what this device does with subnormals, a * b + c, each matmul mode and each accuracy."""

import argparse

from xla_ops import record_json
from xla_ops.cli.options import PLATFORM, option
from xla_ops.execution.probe import probe
from xla_ops.reporting.probe import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option(parser, *PLATFORM)
    option(parser, "--json", "print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    found = probe(args.platform)
    print(record_json.to_json(found).decode().rstrip() if args.json else describe(found))
    return 0
