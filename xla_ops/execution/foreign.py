"""A backend other than XLA, standing where a JAX device would."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from xla_ops import loading
from xla_ops.backends import Backend
from xla_ops.backends.interpreter import Interpreter
from xla_ops.backends.iree import Iree
from xla_ops.errors import UsageError, UsageTypeError, unknown
from xla_ops.formats import Array

XLA = "xla"
_BUILT_IN = {"stablehlo": Interpreter, "iree": Iree}
# JAX has no rules of its own for this name, so it writes no custom call into a platform's library.
_PORTABLE = ("portable",)
# From these a backend's own code is broken, or its machine, whatever the module.
_MISTAKES = (NameError, AttributeError, TypeError, ImportError, SyntaxError, OSError, MemoryError)


class Refused(UsageError):
    """A backend cannot take a program, which says nothing of its accuracy."""


class Faulted(UsageError):
    """A backend broke its protocol, or failed in a run."""


@dataclass(frozen=True, eq=False)
class Foreign:
    """The host's CPU makes its inputs, and screens its results."""

    name: str
    backend: Backend
    lock: Any = field(default_factory=threading.Lock)
    """A sweep has several threads, and a backend is never called on two at once."""
    has_run: threading.Event = field(default_factory=threading.Event)
    platform = device_kind = "cpu"

    @property
    def version(self) -> str:
        return str(getattr(self.backend, "version", ""))

    @property
    def max_inputs(self) -> int | None:
        return getattr(self.backend, "max_inputs", None)

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """As `jax.jit`, for flat arguments. The results are NumPy's, so XLA never touches them."""
        programs: dict[str, Callable[..., Any]] = {}

        def call(*operands: Any) -> Any:
            arrays = [*map(np.asarray, operands)]
            with self.lock:
                if (key := _signature(arrays)) not in programs:
                    programs[key] = self.compiled(function, arrays)
                return programs[key](arrays)

        return call

    def compiled(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        jitted = jax.jit(lambda *operands: function(*operands), keep_unused=True)
        traced = jitted.trace(*arrays)
        wanted, tree = jax.tree.flatten(traced.out_info)
        try:
            module = _module(jitted, traced, arrays)
        except (NotImplementedError, ValueError) as error:
            raise Refused(
                f"JAX cannot write it as portable StableHLO: {_first_line(error)}"
            ) from error
        try:
            run = self.backend.compile(module)
        except _MISTAKES as error:
            raise Faulted(f"{self.name} is broken: {type(error).__name__}: {error}") from error
        except Exception as error:
            raise Refused(f"{self.name} cannot compile it: {_first_line(error)}") from error

        def call(arrays: Sequence[Array]) -> Any:
            try:
                # Copies, since a backend may write to its arguments, or give one buffer each time.
                given = run(*map(np.array, arrays))
                got = [*map(np.array, [given] if isinstance(given, np.ndarray) else given)]
            except Exception as error:
                raise Faulted(f"{self.name} failed: {type(error).__name__}: {error}") from error
            if _signature(got) != _signature(wanted):
                raise Faulted(
                    f"{self.name} gave ({_signature(got)}) where the module gives ({_signature(wanted)})"
                )
            self.has_run.set()
            return jax.tree.unflatten(tree, got)

        return call


def _module(jitted: Any, traced: Any, arrays: Sequence[Array]) -> str:
    text = traced.lower(lowering_platforms=_PORTABLE).as_text()
    if "{jax.const = true}" not in text:
        return text
    # Newer JAX makes hidden arguments of large constants, but an export holds them.
    return jax.export.export(jitted, platforms=_PORTABLE)(*arrays).mlir_module()


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def _signature(arrays: Sequence[Any]) -> str:
    return ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)


def name_of(spec: Any) -> str:
    """As reports and commands name a backend."""
    if spec is None:
        return XLA
    if isinstance(spec, str):
        return spec.strip() if ":" in spec else spec.strip().lower()
    kind = spec if isinstance(spec, type) else type(spec)
    return f"{kind.__module__}:{kind.__qualname__}"


def is_xla(spec: Any) -> bool:
    return name_of(spec) == XLA


def find_backend(spec: Any) -> Foreign:
    """From a built-in name, `module:object`, `file.py:object`, a backend or its class."""
    name, found = name_of(spec), spec
    if isinstance(spec, str):
        if ":" not in name and name not in _BUILT_IN:
            raise unknown("backend", spec, [XLA, *_BUILT_IN, "module:object", "file.py:object"])
        found = _BUILT_IN.get(name) or loading.load(name, "backend")
    if not callable(getattr(found, "compile", None)):
        raise UsageTypeError(f"a backend needs a method `compile(module)`, and {spec!r} has none")
    try:
        foreign = Foreign(name, found() if isinstance(found, type) else found)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot make a {name}: {type(error).__name__}: {error}") from error
    if (most := foreign.max_inputs) is not None and not (isinstance(most, int) and most >= 64):
        raise UsageError(f"max_inputs of {name} must be a whole number from 64 up, got {most!r}")
    return foreign
