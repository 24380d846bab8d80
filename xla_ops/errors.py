"""The errors which mean that a call or a file is wrong.

A function that is inaccurate gives a result with a verdict, and never one of these errors. Every
part of the package raises them, and the command line turns them into exit status 2.
"""

import difflib
import re
from collections.abc import Iterable

USE_COMPARE = "For a function of whole arrays, use `compare`"


class UsageError(ValueError):
    """A mistake in an argument or a file. The command line prints it and exits 2."""

    def __str__(self) -> str:
        # Messages quote names, paths and other errors, none of which may start a line of its own.
        return re.sub(r"\n(?!  )", "\n  ", super().__str__())


class UsageTypeError(UsageError, TypeError):
    """A mistake in the type or dtype of an argument."""


def unknown(what: str, name: object, known: Iterable[str]) -> UsageError:
    """Returns the error for a name that is not among `known`, which suggests the nearest names."""
    names = list(known)
    near = difflib.get_close_matches(str(name).lower(), names, n=3)
    hint = f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(names)}"
    return UsageError(f"unknown {what} {name!r}; {hint}")
