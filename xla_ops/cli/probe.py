"""Measure what this device does with subnormals, a * b + c, each matmul mode and each accuracy.

This is `xla-ops probe`, which prints what `xla_ops.probe` returns.
"""

import argparse

from xla_ops.cli.options import PLATFORM, option
from xla_ops.engine.targets.probe import probe
from xla_ops.records import serialization
from xla_ops.reporting.probe import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option(parser, *PLATFORM)
    option(parser, "--json", "print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    result = probe(args.platform)
    print(serialization.to_json(result).decode().rstrip() if args.json else describe(result))
    return 0
