"""How commands declare their options, and those that several share."""

from typing import Any

PLATFORM = "--platform P", "cpu, gpu, tpu or another JAX backend (default: JAX's default)"
CONFIG = "--config FILE", "a TOML file or a built-in config (default: the platform's)"


def option(parser: Any, usage: str, purpose: str, **more: Any) -> None:
    """Adds one that reads like `usage` in the help. Without a value there, it is a switch."""
    flag, *names = usage.split()
    shape = (
        {"metavar": names[0]} if len(names) == 1 else {"metavar": (*names,), "nargs": len(names)}
    )
    parser.add_argument(flag, help=purpose, **(shape if names else {"action": "store_true"}) | more)
