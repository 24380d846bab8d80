"""Writes the shell commands that reproduce a finding or run a test again.

Each command starts with the environment variables that can change a result, so that it gives the
same result in a fresh shell.
"""

import os
import shlex
from collections.abc import Iterable, Mapping

# The environment variables that are known to change a result.
_SETTINGS = (
    "XLA_FLAGS",
    "LIBTPU_INIT_ARGS",
    "NVIDIA_TF32_OVERRIDE",
    "JAX_DEFAULT_MATMUL_PRECISION",
    "JAX_DISABLE_JIT",
    "JAX_DISABLE_MOST_OPTIMIZATIONS",
    "JAX_ENABLE_X64",
)


def settings(environment: Mapping[str, str] = os.environ) -> str:
    """Returns the variable assignments that go before a command, each followed by a space."""
    return "".join(f"{k}={shlex.quote(environment[k])} " for k in _SETTINGS if environment.get(k))


def command(words: Iterable[str]) -> str:
    return settings() + shlex.join(words)
