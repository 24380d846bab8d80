"""Options that several commands share."""

import argparse


def add_platform(parser: argparse.ArgumentParser) -> None:
    purpose = "cpu, gpu, tpu or another JAX backend (default: JAX's default)"
    parser.add_argument("--platform", metavar="P", help=purpose)


def add_config(parser: argparse.ArgumentParser) -> None:
    purpose = "a TOML file or a built-in config (default: the platform's)"
    parser.add_argument("--config", metavar="FILE", help=purpose)
