"""The helper with which subcommands declare their options, and the options that several share.

A shared option is a pair of its usage and its help, to be unpacked into `option`.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xla_ops.errors import UsageError
from xla_ops.records import plots, storage

PLATFORM = "--platform P", "cpu, gpu, tpu or another JAX backend (default: JAX's default)"
BACKEND = "--backend B", "xla (the default), stablehlo, iree, module:object or file.py:object"
EXPLAIN = "--explain", "name the line that loses the accuracy at the worst input"
VERBOSE = "--verbose", "list each case, and not only a summary and the failures"
PLOT = "--plot FILE.png", "draw where the error lies"
MODULES = "--modules DIR", "write each failure of a structural op as a StableHLO module"
CONFIG = "--config FILE", "a TOML file or a built-in config (default: the platform's)"


def option(parser: "argparse._ActionsContainer", usage: str, purpose: str, **settings: Any) -> None:
    """Adds an option that reads like `usage` in the help. If that names no value, it is a switch."""
    flag, *names = usage.split()
    if not names:
        settings.setdefault("action", "store_true")
    elif len(names) == 1:
        settings["metavar"] = names[0]
    else:
        settings |= {"metavar": tuple(names), "nargs": len(names)}
    parser.add_argument(flag, help=purpose, **settings)


def plot_path(name: str | None) -> Path | None:
    """Returns where a plot goes, and raises now if it could not be written after the run."""
    if name is None:
        return None
    plots.require_matplotlib()
    if (path := Path(name)).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"a plot's file must end in .png, .svg or .pdf, unlike {path}")
    storage.require_writable(path, plots.PLOT)
    return path


def print_explanation(args: argparse.Namespace, explanation: Callable[[], object]) -> str:
    """Prints an explanation, to stderr if stdout has JSON. It never changes the exit status."""
    try:
        text = str(explanation())
    except UsageError as error:
        text = f"It could not be explained: {error}"
    print(f"\n{text}", file=sys.stderr if args.json else sys.stdout)
    return text
