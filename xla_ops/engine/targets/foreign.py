"""Lets a compiler other than XLA stand where a JAX device would.

`find_backend` turns the `backend` argument into a `Foreign`. Its `jit` lowers a function to
portable StableHLO, has the backend compile that, and checks the shapes and dtypes of what comes
back. A program that the backend cannot take is `Refused`, and a broken backend is `Faulted`.
"""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from xla_ops.backends import Backend
from xla_ops.backends.interpreter import Interpreter
from xla_ops.backends.iree import Iree
from xla_ops.engine import loading
from xla_ops.engine.targets import modules
from xla_ops.errors import UsageError, UsageTypeError, unknown
from xla_ops.numbers.formats import Array

XLA = "xla"
_BUILT_IN = {"stablehlo": Interpreter, "iree": Iree}
# These errors mean that a backend's own code or its machine is broken, whatever the program.
_BROKEN_BACKEND_ERRORS = (
    NameError,
    AttributeError,
    TypeError,
    ImportError,
    SyntaxError,
    OSError,
    MemoryError,
    SystemExit,
)


class Refused(UsageError):
    """A backend cannot take a program, which says nothing of its accuracy."""


class Faulted(UsageError):
    """A backend broke its protocol, or failed in a run."""


@dataclass(frozen=True, eq=False)
class Foreign:
    """A backend in the role of a device. XLA's CPU makes its inputs and screens its results."""

    name: str
    backend: Backend
    version: str = ""
    max_inputs: int | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)
    """A sweep has several threads, and a backend is never called on two at once."""
    has_run: threading.Event = field(default_factory=threading.Event)
    platform = device_kind = "cpu"

    @property
    def digest(self) -> str:
        """A hash of the source files of a user's backend, which shows whether it was edited."""
        code = getattr(self.backend.compile, "__code__", None)
        named = Path(self.name.rpartition(":")[0]), Path(code.co_filename if code else "")
        sources = b"".join(path.read_bytes() for path in named if path.is_file())
        return "" if self.name in _BUILT_IN else hashlib.sha256(sources).hexdigest()[:12]

    def jit(self, function: Callable[..., object]) -> Callable[..., Any]:
        """As `jax.jit`, for flat arguments. The results are NumPy's, so XLA never touches them."""
        programs: dict[str, Callable[..., object]] = {}

        def call(*operands: object) -> object:
            arrays = [*map(np.asarray, operands)]
            with self.lock:
                if (key := _signature(arrays)) not in programs:
                    programs[key] = self.compiled(function, arrays)
                return programs[key](arrays)

        return call

    def compiled(
        self, function: Callable[..., object], arrays: Sequence[Array]
    ) -> Callable[..., object]:
        jitted = jax.jit(lambda *operands: function(*operands), keep_unused=True)
        traced = jitted.trace(*arrays)
        wanted, tree = jax.tree.flatten(traced.out_info)
        try:
            module = modules.portable(jitted, traced, arrays)
        except (NotImplementedError, ValueError) as error:
            raise Refused(
                f"JAX cannot write it as portable StableHLO: {first_line(error)}"
            ) from error
        try:
            run = self.backend.compile(module)
        except _BROKEN_BACKEND_ERRORS as error:
            raise Faulted(f"{self.name} is broken: {type(error).__name__}: {error}") from error
        except Exception as error:
            raise Refused(f"{self.name} cannot compile it: {first_line(error)}") from error

        def call(arrays: Sequence[Array]) -> object:
            try:
                # Copies, since a backend may write to its arguments, or give one buffer each time.
                given = run(*map(np.array, arrays))
                got = [*map(np.array, [given] if isinstance(given, np.ndarray) else given)]
            except (Exception, SystemExit) as error:
                raise Faulted(f"{self.name} failed: {type(error).__name__}: {error}") from error
            if _signature(got) != _signature(wanted):
                raise Faulted(
                    f"{self.name} gave ({_signature(got)}) where the module gives ({_signature(wanted)})"
                )
            self.has_run.set()
            return jax.tree.unflatten(tree, got)

        return call


def first_line(error: Exception) -> str:
    text = repr(error) if isinstance(error, KeyError) else str(error).strip()
    return (text or type(error).__name__).splitlines()[0][:200]


def _signature(arrays: Sequence[Array | jax.ShapeDtypeStruct]) -> str:
    return ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)


def name_of(spec: object) -> str:
    """Returns the name that reports and commands use for a backend."""
    if spec is None:
        return XLA
    if isinstance(spec, str):
        return spec.strip() if ":" in spec else spec.strip().lower()
    kind = spec if isinstance(spec, type) else type(spec)
    return f"{kind.__module__}:{kind.__qualname__}"


def is_xla(spec: object) -> bool:
    return name_of(spec) == XLA


def is_built_in(spec: object) -> bool:
    return name_of(spec) in (XLA, *_BUILT_IN)


def find_backend(spec: Any) -> Foreign:
    """Loads a backend from a built-in name, `module:object`, `file.py:object`, an object or a
    class.
    """
    name, source = name_of(spec), spec
    if isinstance(spec, str):
        if ":" not in name and name not in _BUILT_IN:
            raise unknown("backend", spec, [XLA, *_BUILT_IN, "module:object", "file.py:object"])
        source = _BUILT_IN.get(name) or loading.load(name, "backend")
    if not callable(getattr(source, "compile", None)):
        raise UsageTypeError(f"a backend needs a method `compile(module)`, and {spec!r} has none")
    try:
        backend = source() if isinstance(source, type) else source
        version, max_inputs = getattr(backend, "version", ""), getattr(backend, "max_inputs", None)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot make a {name}: {type(error).__name__}: {error}") from error
    if callable(version):
        raise UsageError(f"version of {name} must be a value or a property, not a method")
    if max_inputs is not None and not (
        isinstance(max_inputs, int | np.integer) and max_inputs >= 64
    ):
        raise UsageError(f"max_inputs of {name} must be an integer from 64 up, got {max_inputs!r}")
    return Foreign(name, backend, str(version), None if max_inputs is None else int(max_inputs))
