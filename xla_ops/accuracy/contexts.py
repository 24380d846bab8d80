"""The ways in which a function can be compiled and called."""

from xla_ops.errors import unknown

CONTEXTS = ("jit", "broadcast")


def context_named(name: str) -> str:
    if str(name).strip().lower() not in CONTEXTS:
        raise unknown("context", name, CONTEXTS)
    return name.strip().lower()
