"""The `xla-ops` command, which parses its arguments and runs one subcommand.

Each subcommand is a module with `add_arguments` and `run`, and the first line of its docstring is
its help. `main` turns errors into exit statuses, so that a wrong call (2) is never taken for a
failed check (1).
"""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import TextIO

from xla_ops.cli import check, compare, diff, listing, measure, merge, probe, replay, show
from xla_ops.errors import UsageError
from xla_ops.numbers.notation import printable
from xla_ops.records import storage

_COMMANDS = {
    "check": check,
    "measure": measure,
    "compare": compare,
    "probe": probe,
    "list": listing,
    "show": show,
    "diff": diff,
    "merge": merge,
    "replay": replay,
}
_NEGATIVE_NUMBER = re.compile(r"-(\d|\.\d|inf|nan)", re.IGNORECASE)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(argv)
        finally:
            _flush(sys.stdout)
    except KeyboardInterrupt:
        return 130  # As a shell reports SIGINT.
    except BrokenPipeError:
        return 141  # As a shell reports SIGPIPE.
    except (UsageError, OSError) as error:
        with suppress(OSError):
            print(f"xla-ops: {printable(str(error))}", file=sys.stderr)
        return 2
    finally:
        with suppress(OSError):
            _flush(sys.stderr)


def _flush(stream: TextIO | None) -> None:
    """Flushes now, so that a closed pipe or a full disk can still set the exit status."""
    if stream:
        try:
            stream.flush()
        except OSError:
            # Python flushes once more on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            raise


def _run(argv: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(
        prog="xla-ops",
        description="What does an op, or your own function, really compute on this device?",
        epilog="Exit status: 0 all is well, 1 a check failed, 2 the call or a file is wrong.",
    )
    parser.add_argument("--version", action="version", version=metadata.version("xla_ops"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    # argparse takes -1e-5 and -inf for flags, unless they start with a space.
    words = [
        f" {word}" if _NEGATIVE_NUMBER.match(word) else word
        for word in (sys.argv[1:] if argv is None else argv)
    ]
    try:
        args = parser.parse_args(words)
    except SystemExit as stop:
        # A mistyped option must not leave the old report to pass for this run's.
        if stop.code and words and words[0] in ("check", "measure", "compare", "merge"):
            storage.set_aside_early(words, "--report")
        raise
    args.words = [word.strip() for word in words]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(_COMMANDS[args.command].run(args))
    except SystemExit as error:
        # Its status would pass for a verdict.
        raise UsageError(f"the code under test called exit({error.code!r})") from None
