"""Sets and reads the matmul mode. It is kept only in JAX's `jax_default_matmul_precision`."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax

from xla_ops.errors import UsageError

MODES = ("default", "tensorfloat32", "highest")
# The modes and algorithms that keep all 24 bits of a float32 operand.
# Six bfloat16 passes are a TPU's "highest".
FULL = ("highest", "F32_F32_F32", "F64_F64_F64", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9")
OPTION = "jax_default_matmul_precision"

_JAX_SYNONYMS = {
    None: "default",
    "bfloat16": "default",
    "DEFAULT": "default",
    "high": "tensorfloat32",
    "float32": "highest",
}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def mode_named(mode: str) -> str:
    if not isinstance(mode, str) or mode.strip().lower() not in MODES:
        raise UsageError(f"unknown matmul mode {mode!r}; choose from {', '.join(MODES)}")
    return mode.strip().lower()


def current() -> str:
    """The mode in force on this thread, or the name of an algorithm preset set through JAX."""
    value = jax.config.values[OPTION]
    return _JAX_SYNONYMS.get(value, value)


def set_default(mode: str) -> None:
    """Sets "default", "tensorfloat32" or "highest" for the whole process. A `scope` wins over it."""
    mode = mode_named(mode)
    jax.config.update(OPTION, None if mode == "default" else mode)


class _Scope(contextlib.ContextDecorator):
    def __init__(self, mode: str):
        self._mode = mode
        self._entered: list[AbstractContextManager[object]] = []

    def _recreate_cm(self) -> "_Scope":
        # A decorated function may run on several threads at once.
        return _Scope(self._mode)

    def __enter__(self) -> None:
        self._entered.append(jax.default_matmul_precision(self._mode))
        self._entered[-1].__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)

    def __call__(self, function: _Function) -> _Function:
        if isinstance(function, type):
            # It would turn into a function, and a test runner would pass over it in silence.
            raise TypeError(
                "scope decorates a function; for a class of tests, set `matmul_precision` on a testing.TestCase"
            )
        return super().__call__(function)


def scope(mode: str) -> _Scope:
    """A context manager or decorator that sets the mode for this thread, and then restores it."""
    return _Scope(mode_named(mode))


def enable_tensor_float_32_execution(on: bool) -> None:
    """TensorFlow's switch: True sets "default" for the process, and False sets "highest"."""
    if on not in (True, False):
        raise TypeError(f"the switch takes True or False, got {on!r}")
    set_default("default" if on else "highest")


def tensor_float_32_execution_enabled() -> bool:
    """Whether the mode in force lets a device use TF32."""
    return current() not in FULL
