"""Finds the device that a caller names, and tests what it can do with a dtype.

A device is one of JAX's, or a `Foreign` backend that stands in its place. `jit_on` and `placed`
hide that difference from the targets. The other functions run tiny programs to learn whether a
device lacks a dtype, refuses a function or flushes subnormals, so that `check` can tell a case that
is unsupported from one that fails.
"""

import re
import textwrap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeAlias

import jax
import numpy as np

from xla_ops.engine.targets.foreign import XLA, Foreign, Refused, find_backend, is_built_in, is_xla
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.ops._operands import ABORTING_DTYPES

Device: TypeAlias = jax.Device | Foreign

# XLA's words for a dtype that a device lacks.
_REFUSALS = ("unimplemented", "unsupported", "not supported")
# jaxlib's words for a dtype that `jax.numpy` names, but that it can pass to or from no device yet.
_UNKNOWN_TO_JAXLIB = ("unknown numpy dtype", "invalid xla primitivetype")
# The places in its own sources and in a program that XLA's messages name.
_SOURCE_LOCATIONS = re.compile(r"\(\S+\.cc:\d+\) |<unknown>:0: error: loc\(.*?\): ")


def find_device(spec: object, backend: object = None) -> Any:
    """Returns the given device, the first of a platform, or JAX's default.

    A platform that is absent is an error. A backend other than XLA is returned as a `Foreign`.
    """
    if not is_xla(backend):
        require_no_device(spec, backend)
        return find_backend(backend)
    if isinstance(spec, Foreign):
        return spec
    if spec is None:
        spec = jax.config.values["jax_default_device"]
    if isinstance(spec, jax.Device):
        return spec
    if not isinstance(spec, str | None):
        raise UsageTypeError(f"device must be a JAX device or a platform name, got {spec!r}")
    if spec and is_built_in(spec):
        raise UsageError(f"{spec} is a backend, not a platform: give it as backend= or --backend")
    try:
        return jax.local_devices(backend=spec and spec.strip().lower())[0]
    except (RuntimeError, AssertionError) as error:
        # JAX asserts when JAX_PLATFORMS names only platforms that it skips.
        platform = spec or jax.config.values["jax_platforms"]
        raise UsageError(f"platform {platform!r} is not available. {error}".strip()) from None


def require_no_device(spec: object, backend: object) -> None:
    named = str(getattr(spec, "platform", spec or "cpu")).strip().lower()
    if named != "cpu" and not is_xla(backend):
        raise UsageError(f"{spec} is one of XLA's platforms, so it cannot go with another backend")


def backend_of(device: Device) -> str:
    return device.name if isinstance(device, Foreign) else XLA


def device_count(device: Device | None) -> int:
    """How many devices like this one the process has."""
    return jax.local_device_count(device.client) if isinstance(device, jax.Device) else 1


def max_inputs(device: Device) -> int | None:
    """How many inputs a slow backend takes, in a sample or in one call."""
    return device.max_inputs if isinstance(device, Foreign) else None


def array_device(device: Device) -> jax.Device:
    """Returns the JAX device that holds a device's arrays, which is the CPU for a foreign backend."""
    return find_device("cpu") if isinstance(device, Foreign) else device


def jit_on(device: Device, function: Callable[..., object]) -> Callable[..., Any]:
    """Jits a function. On a JAX device, its arguments or the default device decide where it runs."""
    if isinstance(device, Foreign):
        return device.jit(function)
    # A new function object each time, so that a changed closure is never served from a cache.
    return jax.jit(lambda *operands: function(*operands))


def placed(arrays: Sequence[Array], device: Device) -> Sequence[Array | jax.Array]:
    return [*arrays] if isinstance(device, Foreign) else jax.device_put([*arrays], device)


def x64_for(*dtypes: DType) -> AbstractContextManager[object]:
    """Returns a scope in which JAX does not narrow these dtypes to 32 bits."""
    return jax.enable_x64(True) if any(map(formats.needs_x64, dtypes)) else nullcontext()


@cache
def jax_lacks(dtype: DType, device: Device | None = None) -> bool:
    """Whether the installed jax has no such dtype, or names it but cannot work with its arrays."""
    if dtype not in formats.RARE:
        return False
    if not hasattr(jax.numpy, dtype.name) or dtype in ABORTING_DTYPES:
        return True
    if isinstance(device, jax.Device):
        try:
            np.asarray(_reverse(jax.device_put(np.array([0, 1], dtype), device)))
        except RuntimeError as error:
            return any(words in str(error).lower() for words in _UNKNOWN_TO_JAXLIB)
    return False


@cache
def why_unsupported(device: Device, dtype: DType) -> str | None:
    """Says why a device cannot hold and move values of a dtype, or None if it can."""
    if jax_lacks(dtype, device):
        return f"the installed jax has no {dtype}"
    if isinstance(device, Foreign):
        # A foreign backend shows what it lacks by refusing a program.
        return None
    values = np.array([0, 1], dtype)
    try:
        with x64_for(dtype):
            np.asarray(_reverse(jax.device_put(values, device)))
            if dtype in (np.float64, np.complex128) and not _keeps_float64(device):
                return f"{device.device_kind} only emulates float64, with less range or precision"
    except RuntimeError as error:
        # Any other failure, such as a lost device, must show as an error of the case.
        if any(words in str(error).lower() for words in _REFUSALS):
            return _reason(f"{device.device_kind} lacks {dtype}", error)
    return None


def _keeps_float64(device: jax.Device) -> bool:
    """Tells real float64 from a TPU's emulation, which loses range or bits in any arithmetic.

    One op that keeps them is enough, so that a fault in the other is a failure and not a skip.
    """
    values = np.array([2.0**1000, 2.0**-1000, np.pi, 4 / 3, 2 - 2.0**-52])
    return any(
        np.array_equal(jit_on(device, op)(*placed([values, np.full(5, identity)], device)), values)
        for op, identity in ((jax.lax.add, 0.0), (jax.lax.mul, 1.0))
    )


def refusal(device: Device, function: Callable[..., object], dtypes: Sequence[DType]) -> str | None:
    """Says why a device's compiler refuses an elementwise function, or None if it does not."""
    if isinstance(device, Foreign) or not _responds(device):
        return None
    operands = [jax.ShapeDtypeStruct((64,), dtype) for dtype in dtypes]
    try:
        with jax.enable_x64(True), jax.default_device(device):
            jax.jit(function).lower(*operands).compile()
    except jax.errors.JaxRuntimeError as error:
        return _reason(f"{device.device_kind} cannot compile it", error)
    except Exception:
        # It never reached the compiler, so the fault is the function's.
        return None
    return None


def _responds(device: jax.Device) -> bool:
    """Whether the device still works. A GPU that fails every call would seem to refuse everything."""
    try:
        np.asarray(_reverse(jax.device_put(np.zeros(2, np.float32), device)))
    except RuntimeError:
        return False
    return True


def _reason(what: str, error: Exception) -> str:
    message = _SOURCE_LOCATIONS.sub("", str(error).splitlines()[0])
    return textwrap.fill(f"{what}: {message}", 96)


@jax.jit
def _reverse(values: jax.Array) -> jax.Array:
    return values[::-1]


def flushes(device: Device, dtype: DType) -> bool:
    """Whether a multiplication on a device reads or writes a subnormal of `dtype` as zero."""
    return flushes_operands(device, dtype) or flushes_results(device, dtype)


def flushes_operands(device: Device, dtype: DType) -> bool:
    return _product_vanishes(device, dtype, 0.5, 2)


def flushes_results(device: Device, dtype: DType) -> bool:
    return _product_vanishes(device, dtype, 1, 0.5)


@cache
def _product_vanishes(device: Device, dtype: DType, share: float, factor: float) -> bool:
    """Whether `share` of the smallest normal number, multiplied by `factor`, gives zero."""
    fmt = formats.format_of(dtype)
    # XLA has no arithmetic in 6 bits to ask.
    if fmt.smallest == fmt.tiny or fmt.bits == 6:
        return False
    operands = [fmt.round(np.full(64, value)) for value in (share * fmt.tiny, factor)]
    try:
        with x64_for(dtype):
            products = jit_on(device, jax.lax.mul)(*placed(operands, device))
    except Refused:
        return False
    return not formats.widen(np.asarray(products)).all()
