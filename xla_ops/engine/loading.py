"""Loads the function or the backend that `module:name` or `file.py:name` names.

The command line uses it for the function under test and for `--like`, and `targets/foreign.py` for
a user's backend. Any failure of the user's module becomes a `UsageError` that names the cause.
"""

import importlib
import runpy
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from xla_ops.errors import UsageError, unknown


def load_function(spec: str) -> Any:
    """Loads the function that `spec` names. The name of an op is returned as it is."""
    if ":" not in spec and spec.endswith(".py"):
        raise UsageError(f"name the function too: {spec}:FUNCTION")
    return load(spec, "function") if ":" in spec else spec


def load(spec: str, what: str) -> Any:
    """Loads the object that `spec` names. `what` is the word for it in an error message."""
    source, _, name = spec.rpartition(":")
    is_file = source.endswith(".py")
    # As Python itself would for `python file.py` and `python -m module`.
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        names = (
            runpy.run_path(source, run_name=Path(source).stem)
            if is_file
            else vars(importlib.import_module(source))
        )
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {source}: {type(error).__name__}: {error}") from error
    first, *rest = name.split(".")
    try:
        return reduce(getattr, rest, names[first])
    except (KeyError, AttributeError):
        known = (k for k, v in names.items() if callable(v) or hasattr(v, "compile"))
        raise unknown(f"{what} in {source},", name, known) from None
